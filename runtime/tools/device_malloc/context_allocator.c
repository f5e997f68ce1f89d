#include "tools/device_malloc/device_malloc.h"

#include <unistd.h>

#define POLL_MICROSECONDS 1000
#define MAX_POLLS 2000

static const char *const slots[] = {"cupatch_malloc_slot", "cupatch_free_slot"};

bool context_enter(void *context, void **stream, struct error *error)
{
    *stream = NULL;
    if (!driver_did(cuda.cuCtxPushCurrent_v2(context), "enter the context", error))
        return false;
    if (driver_did(cuda.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING), "use the context", error))
        return true;
    cuda.cuCtxPopCurrent_v2(&context);
    return false;
}

void context_leave(void *stream)
{
    cuda.cuStreamDestroy_v2(stream);
    cuda.cuCtxPopCurrent_v2(&(void *){NULL});
}

/* Runs one thread of a kernel that the wrapper's author may have written. */
static int run_if_defined(void *module, const char *name, void *stream)
{
    void *kernel = NULL;
    if (cuda.cuModuleGetFunction(&kernel, module, name) != 0)
        return 0;
    int status = cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
    return status ? status : cuda.cuStreamSynchronize(stream);
}

/* Asking for the anchor makes a lazy driver load the functions that it calls. */
static bool load_wrapper(struct context_allocator *allocator, struct error *error)
{
    const struct linked *wrapper = wrapper_for(driver_architecture(allocator->device), error);
    void *anchor = NULL;
    return wrapper
        && driver_did(cuda.cuModuleLoadDataEx(&allocator->module, wrapper->image.data, 0, 0, 0),
                      "load the wrapper", error)
        && driver_did(cuda.cuModuleGetFunction(&anchor, allocator->module, WRAPPER_ANCHOR),
                      "load the wrapper's code", error);
}

static bool read_addresses(struct context_allocator *allocator, void *stream, struct error *error)
{
    uint64_t table = 0;
    int status = cuda.cuModuleGetGlobal_v2(&table, NULL, allocator->module, "cupatch_addresses");
    if (status == 0)
        status = device_read(allocator->addresses, table, sizeof allocator->addresses, stream);
    return driver_did(status, "find the wrapper's functions", error);
}

bool context_allocator_open(struct context_allocator *allocator, void *stream, struct error *error)
{
    bool is_new = !allocator->module;
    if (is_new && !load_wrapper(allocator, error))
        return false;
    bool set_up = source_allocator() != ALLOCATOR_FILE
                    ? builtin_provide(&allocator->builtin, allocator->module, stream, error)
                    : !is_new
                          || driver_did(run_if_defined(allocator->module, "cupatch_setup", stream),
                                        "run cupatch_setup", error);
    return set_up && (!is_new || read_addresses(allocator, stream, error));
}

bool context_allocator_connect(const struct context_allocator *allocator,
                               const struct module *module, void *stream, struct error *error)
{
    int status = 0;
    for (size_t i = 0; status == 0 && i < COUNT_OF(slots); i++) {
        uint64_t slot = 0;
        size_t size = 0;
        status = (module->is_library ? cuda.cuLibraryGetGlobal : cuda.cuModuleGetGlobal_v2)(
            &slot, &size, module->object.handle, slots[i]);
        if (status == 0)
            status = device_write(slot, &allocator->addresses[i], sizeof(uint64_t), stream);
    }
    return status == CUDA_ERROR_NO_BINARY_FOR_GPU || driver_did(status, "connect a module", error);
}

/* A program may exit while a kernel that never ends is running, so the wait has a limit. */
static bool becomes_idle(void)
{
    for (int polls = 0; cuda.cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY; polls++) {
        if (polls == MAX_POLLS)
            return false;
        usleep(POLL_MICROSECONDS);
    }
    return true;
}

void context_allocator_read(struct context_allocator *allocator)
{
    if (!allocator->addresses[0] || allocator->reported)
        return;
    struct error error;
    void *stream = NULL;
    bool entered = context_enter(allocator->context, &stream, &error);
    bool idle = entered && becomes_idle();
    if (source_allocator() != ALLOCATOR_FILE) {
        allocator->totals = builtin_read(&allocator->builtin, entered ? stream : NULL);
        allocator->totals.incomplete |= !idle;
    } else if (entered && !idle) {
        message("CUPATCH_DEVICE_MALLOC: a kernel is still running, so no cupatch_report is run");
    } else if (!entered
               || !driver_did(run_if_defined(allocator->module, "cupatch_report", stream), "run it",
                              &error)) {
        message("CUPATCH_DEVICE_MALLOC: no cupatch_report: %s", error.text);
    }
    allocator->reported = source_allocator() == ALLOCATOR_FILE;
    if (entered)
        context_leave(stream);
}
