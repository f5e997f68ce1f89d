#include "tools/gpu_time/exact.h"

#include "api/table.h"
#include "base/clock.h"
#include "cuda/check_kernels.h"
#include "cuda/mark_kernel.h"

/* About a thousand kernels. One that still runs holds back all in its buffer. */
#define BUFFER_BYTES ((size_t)256 << 10)
#define SPARE_BUFFERS 4

/* Two readings of the difference between the clocks may differ by this much, though it is the same.
 */
#define CLOCK_NOISE_NS 2000
#define CLOCK_TRIES 3

/* With CUPTI's number for it, this stands for the handle of a stream that no call has named. */
#define UNNAMED_STREAM ((uintptr_t)1 << 63)

_Atomic enum activity_use activity_use;
_Atomic int64_t activity_kernels_awaited;
_Atomic uint64_t activity_copies_lost;

static const uint32_t kinds[] = {
    ABI_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    ABI_CUPTI_ACTIVITY_KIND_MEMCPY,
    ABI_CUPTI_ACTIVITY_KIND_MEMCPY2,
    ABI_CUPTI_ACTIVITY_KIND_MEMSET,
};

static const struct cupti *cupti;
static void (*pass_on)(const struct gpu_span *span);
static uint8_t *_Atomic spares[SPARE_BUFFERS];
static atomic_int buffers_out;

/* What every kind of record tells. */
struct activity {
    enum cupatch_work_kind kind; /* 0 for a record of another kind */
    uint64_t start, end;
    uint32_t device, stream, correlation;
    const char *name;
    enum copy_direction direction;
    uint64_t node; /* of a kernel in a graph */
};

static enum copy_direction direction_of(const struct cupti_copy *copy)
{
    switch (copy->copyKind) {
    case ABI_CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case ABI_CUPTI_ACTIVITY_MEMCPY_KIND_HTOA:
        return COPY_HOST_TO_DEVICE;
    case ABI_CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case ABI_CUPTI_ACTIVITY_MEMCPY_KIND_ATOH:
        return COPY_DEVICE_TO_HOST;
    case ABI_CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
        return COPY_HOST_TO_HOST;
    default:
        return COPY_DEVICE_TO_DEVICE;
    }
}

#define ACTIVITY(kind, record, name, direction, node)                                              \
    (struct activity)                                                                              \
    {                                                                                              \
        CUPATCH_WORK_##kind, (record).start, (record).end, (record).deviceId, (record).streamId,   \
            (record).correlationId, name, direction, node                                          \
    }

static struct activity decode(const union cupti_record *record)
{
    switch (record->kind) {
    case ABI_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        return ACTIVITY(LAUNCH, record->kernel, record->kernel.name, COPY_DIRECTIONS,
                        record->kernel.graphNodeId);
    case ABI_CUPTI_ACTIVITY_KIND_MEMCPY:
        return ACTIVITY(COPY, record->copy, NULL, direction_of(&record->copy), 0);
    case ABI_CUPTI_ACTIVITY_KIND_MEMCPY2:
        return ACTIVITY(COPY, record->peer_copy, NULL, COPY_DEVICE_TO_DEVICE, 0);
    case ABI_CUPTI_ACTIVITY_KIND_MEMSET:
        return ACTIVITY(MEMSET, record->copy, NULL, COPY_DIRECTIONS, 0);
    default:
        return (struct activity){0};
    }
}

/* Work from a call that cupatch did not see, or has forgotten, goes under the usual function. */
static struct gpu_span span_without_sender(const struct activity *activity)
{
    static const char *const symbols[] = {
        [CUPATCH_WORK_LAUNCH] = "cuLaunchKernel",
        [CUPATCH_WORK_COPY] = "cuMemcpyAsync",
        [CUPATCH_WORK_MEMSET] = "cuMemsetD8Async",
    };
    return (struct gpu_span){
        .function = api_find_symbol(symbols[activity->kind], 0),
        .direction = COPY_DIRECTIONS,
        .stream = (void *)(UNNAMED_STREAM | activity->stream),
        .device = (int)activity->device,
    };
}

/* A call's own kernel and direction come first, so that its time is found where it is counted. */
static void report(const struct activity *activity, uint64_t clock_offset)
{
    struct gpu_span span;
    if (activity->name
        && (strcmp(activity->name, MARK_KERNEL) == 0
            || text_starts_with(activity->name, CHECK_KERNEL_PREFIX)))
        return;
    if (!senders_find(activity->correlation, &span)) {
        if (activity_use != ACTIVITY_ALL)
            return;
        span = span_without_sender(activity);
    }
    bool is_kernel = activity->kind == CUPATCH_WORK_LAUNCH;
    if (activity->start == 0 || activity->end < activity->start || !span.function) {
        activity_copies_lost += !is_kernel;
        return;
    }
    if (!span.kernel || !is_kernel)
        span.kernel = is_kernel ? kernel_lasting_name(activity->name) : NULL;
    if (span.direction == COPY_DIRECTIONS || activity->kind != CUPATCH_WORK_COPY)
        span.direction = activity->direction;
    const struct stack *captured =
        is_kernel ? nodes_find(span.nodes, activity->node, span.kernel) : NULL;
    span.stack = captured ? captured : span.stack;
    span.kind = activity->kind;
    span.exact = true;
    span.duration_ns = activity->end - activity->start;

    /* Somebody may have set the wall clock since. */
    uint64_t start = activity->start - clock_offset;
    uint64_t now = clock_nanoseconds();
    span.start_ns = start < now ? start : now;
    pass_on(&span);
    activity_kernels_awaited -= is_kernel;
}

/* How far CUPTI's clock is ahead of ours. Giving it our clock would change another profiler's. */
static uint64_t clock_offset(void)
{
    static _Atomic uint64_t offset;
    uint64_t best = offset;
    uint64_t narrowest = UINT64_MAX;
    for (int i = 0; i < CLOCK_TRIES; i++) {
        uint64_t theirs = 0;
        uint64_t before = clock_nanoseconds();
        bool read = cupti->cuptiGetTimestamp(&theirs) == ABI_CUPTI_SUCCESS;
        uint64_t width = clock_nanoseconds() - before;
        if (read && width < narrowest) {
            narrowest = width;
            best = theirs - (before + width / 2);
        }
    }
    if (llabs((int64_t)(best - offset)) > CLOCK_NOISE_NS)
        offset = best;
    return offset;
}

/* CUPTI asks inside a launch, where new pages would cost the most. */
static void lend_buffer(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = NULL;
    *size = *max_records = 0;
    if (activity_use == ACTIVITY_IGNORED)
        return;
    for (size_t i = 0; !*buffer && i < SPARE_BUFFERS; i++)
        *buffer = atomic_exchange(&spares[i], NULL);
    if (*buffer || (*buffer = malloc(BUFFER_BYTES))) {
        *size = BUFFER_BYTES;
        buffers_out++;
    }
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)context, (void)stream, (void)size;
    if (!buffer)
        return;
    uint64_t offset = activity_use != ACTIVITY_IGNORED ? clock_offset() : 0;
    union cupti_record *record = NULL;
    while (activity_use != ACTIVITY_IGNORED
           && cupti->cuptiActivityGetNextRecord(buffer, used, &record) == ABI_CUPTI_SUCCESS) {
        struct activity activity = decode(record);
        if (activity.kind)
            report(&activity, offset);
    }
    for (size_t i = 0; buffer && i < SPARE_BUFFERS; i++)
        buffer = atomic_exchange(&spares[i], buffer);
    free(buffer);
    buffers_out--;
}

uint32_t activity_start(const struct cupti *library, void (*finished)(const struct gpu_span *span))
{
    cupti = library;
    pass_on = finished;
    activity_use = ACTIVITY_ALL;
    uint32_t result = cupti->cuptiActivityRegisterCallbacks(lend_buffer, take_buffer);
    for (size_t i = 0; result == ABI_CUPTI_SUCCESS && i < COUNT_OF(kinds); i++)
        result = cupti->cuptiActivityEnable(kinds[i]);
    if (result != ABI_CUPTI_SUCCESS)
        activity_stop();
    return result;
}

/* CUPTI would put the next profiler's records in a buffer of ours that it still had. cuptiFinalize
 * would be cleaner, but after a graph launch it kills the context. */
void activity_stop(void)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        cupti->cuptiActivityDisable(kinds[i]);
    activity_flush(true);
    activity_use = ACTIVITY_IGNORED;
}

void activity_flush(bool forced)
{
    int mode = driver_relax_capture();
    cupti->cuptiActivityFlushAll(forced ? ABI_CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
    driver_restore_capture(mode);
}

bool activity_has_buffers_out(void)
{
    return buffers_out > 0;
}
