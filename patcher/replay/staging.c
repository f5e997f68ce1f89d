#include "replay/internal.h"

#define SMALLEST ((size_t)64 << 10)
#define MAX_UPLOADING_BYTES ((size_t)1 << 30)
#define MAX_UPLOADS 4096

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

/* Uploads that have not begun may pile up, since the replayer does not do the program's own work.
 */
struct staging_buffer *staging_take(struct replay *replay, size_t size)
{
    struct staging_buffer *oldest = NULL;
    size_t uploads = 0;
    size_t bytes = 0;
    size = rounded(size);
    ARRAY_EACH (each, &replay->context->staging) {
        if ((*each)->held || (*each)->size != size)
            continue;
        oldest = oldest && oldest->sent < (*each)->sent ? oldest : *each;
        uploads++;
        bytes += size;
    }
    bool is_free = oldest && (!oldest->sent || drive(cuEventQuery, oldest->copied) == 0);
    if (!is_free && (uploads < 2 || (uploads < MAX_UPLOADS && bytes < MAX_UPLOADING_BYTES)))
        return staging_new(replay, size);
    return is_free || staging_wait(replay, oldest) ? oldest : NULL;
}

bool staging_sent(struct replay *replay, struct staging_buffer *buffer, void *stream)
{
    static uint64_t copies;
    buffer->sent = ++copies;
    return must(replay->error, cuEventRecord, buffer->copied, stream);
}

bool staging_wait(struct replay *replay, struct staging_buffer *buffer)
{
    buffer->sent = 0;
    return must(replay->error, cuEventSynchronize, buffer->copied);
}
