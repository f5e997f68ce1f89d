/*
 * These functions are private to PyTorch, and are called from one of its libraries into another, so
 * their imports can be watched. In a release that lacks one, nothing is learnt from it.
 */
#include "pytorch.h"

#include "attach/attach.h"
#include "model/objects.h"
#include "model/stacks.h"

/* c10::reportMemoryUsageToProfiler(void *block, int64_t change, size_t allocated, size_t reserved,
 * c10::Device device). The name is whole, so another signature does not match. */
#define REPORT_MEMORY "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

/* torch::autograd::Engine::execute and thread_init, whatever their parameters are. */
#define RUN_BACKWARD "_ZN5torch8autograd6Engine7executeE"
#define START_WORKER "_ZN5torch8autograd6Engine11thread_initE"

/* The first call after a backward pass, which runs without the GIL. */
#define TAKE_GIL "PyEval_RestoreThread"

/* The first byte of a c10::Device, as c10::DeviceType::CUDA. */
#define DEVICE_TYPE_CUDA 1

/* The caching allocator calls it for each block, whether a profiler is on or not. */
static void report_memory(const uint64_t *arguments)
{
    if ((uint8_t)arguments[4] != DEVICE_TYPE_CUDA)
        return;
    if ((int64_t)arguments[1] > 0)
        block_add(arguments[0], arguments[1], true);
    else if ((int64_t)arguments[1] < 0)
        block_end(arguments[0]);
}

/* The pass runs on a thread for each device, which has no Python frames. */
static void run_backward(const uint64_t *arguments)
{
    (void)arguments;
    stack_lend();
}

static void take_gil(const uint64_t *arguments)
{
    (void)arguments;
    stack_end_loan();
}

static void start_worker(const uint64_t *arguments)
{
    (void)arguments;
    stack_borrow();
}

void pytorch_follow(void)
{
    static const struct import_watch watches[] = {
        {REPORT_MEMORY, report_memory},
        {RUN_BACKWARD, run_backward},
        {TAKE_GIL, take_gil},
        {START_WORKER, start_worker},
        {0},
    };
    static atomic_bool follows;
    if (!atomic_exchange(&follows, true))
        imports_watch(watches);
}
