#include "replay/order.h"

#include <sched.h>

#include "base/clock.h"

#define SMALLEST ((size_t)64 << 10)
#define MAX_UPLOADING_BYTES ((size_t)1 << 30)
#define MAX_UPLOADS 4096
#define HELD_PATIENCE_NS 250000000U

/* Sizes come in steps of a quarter, so that buffers can be used again. */
static size_t rounded(size_t size)
{
    size_t step = SMALLEST;
    while (step < size / 8)
        step *= 2;
    return (size + step - 1) / step * step;
}

static struct staging_buffer *staging_new(struct replay *replay, size_t size)
{
    struct staging_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer || !array_push(&replay->context->staging, buffer)) {
        free(buffer);
        error_format(replay->error, "out of memory");
        return NULL;
    }
    if (!must(replay->error, cuMemHostAlloc, &buffer->bytes, size, 0)
        || !must(replay->error, cuEventCreate, &buffer->copied, CU_EVENT_DISABLE_TIMING))
        return NULL;
    buffer->size = size;
    buffer->context = replay->context;
    return buffer;
}

/* One of that size whose copy has ended or failed; else NULL, and how many are still uploading. */
static struct staging_buffer *find_idle(const struct replay_context *context, size_t size,
                                        size_t *uploads)
{
    *uploads = 0;
    ARRAY_EACH (each, &context->staging) {
        if ((*each)->held || (*each)->size != size)
            continue;
        if (!(*each)->is_busy || drive(cuEventQuery, (*each)->copied) != CUDA_ERROR_NOT_READY)
            return *each;
        ++*uploads;
    }
    return NULL;
}

/* Uploads that have not begun may pile up, since the replayer does not do the program's own work.
 * When they are too many it waits for whichever ends first, but not for long if all may be held. */
struct staging_buffer *staging_take(struct replay *replay, size_t size)
{
    size = rounded(size);
    for (uint64_t start = clock_nanoseconds();; sched_yield()) {
        size_t uploads = 0;
        struct staging_buffer *idle = find_idle(replay->context, size, &uploads);
        if (idle)
            return idle;
        if (uploads < 2 || (uploads < MAX_UPLOADS && uploads * size < MAX_UPLOADING_BYTES)
            || (order_may_be_held() && clock_nanoseconds() - start > HELD_PATIENCE_NS))
            return staging_new(replay, size);
    }
}

bool staging_sent(struct replay *replay, struct staging_buffer *buffer, void *stream)
{
    buffer->is_busy = true;
    return must(replay->error, cuEventRecord, buffer->copied, stream);
}

bool staging_wait(struct replay *replay, struct staging_buffer *buffer)
{
    buffer->is_busy = false;
    return must(replay->error, cuEventSynchronize, buffer->copied);
}
