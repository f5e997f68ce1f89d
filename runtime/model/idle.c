#include "model/idle.h"

#include <unistd.h>

#include "base/clock.h"

#define POLL_MICROSECONDS 100

/* A stream was destroyed before its work had ended, and nothing can be asked about that work. */
static atomic_bool lost_a_stream;

static bool is_busy(void *stream)
{
    return stream_state(stream) == STREAM_RUNS
        && cuda.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
}

bool idle_needs_streams(void)
{
    return !driver_has(cuda.cuCtxRecordEvent);
}

void idle_stream_ending(struct stream *stream)
{
    stream->is_past_asking = true;
    if (is_busy(stream->object.handle))
        lost_a_stream = true;
}

static bool has_busy_stream(const void *context)
{
    bool busy = false;
    struct cuda_objects streams = objects_list(KIND_STREAM);
    ARRAY_EACH (each, &streams) {
        const struct stream *stream = (struct stream *)*each;
        const struct context *own = stream->context;
        busy = busy
            || (own && own->host->object.handle == context && !stream->is_past_asking
                && is_busy((*each)->handle));
    }
    array_free(&streams);
    return busy;
}

/* The legacy stream follows only the blocking ones. Either call would spoil a capture. */
static bool mark_all_work(void *event, void *context)
{
    bool marked = captures_pause()
               && (idle_needs_streams() ? cuda.cuEventRecord(event, NULL)
                                        : cuda.cuCtxRecordEvent(context, event))
                      == 0;
    captures_resume();
    return marked;
}

static enum idleness wait_for(void *event, void *context, uint64_t deadline)
{
    for (bool is_late = false; !is_late;) {
        is_late = clock_nanoseconds() >= deadline;
        if (cuda.cuEventQuery(event) != CUDA_ERROR_NOT_READY
            && !(idle_needs_streams() && has_busy_stream(context)))
            return lost_a_stream ? PERHAPS_IDLE : IDLE;
        usleep(POLL_MICROSECONDS);
    }
    return BUSY;
}

enum idleness idle_wait(void *context, uint64_t patience_ns)
{
    void *event = NULL;
    if (cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) != 0)
        return PERHAPS_IDLE;
    enum idleness idleness = mark_all_work(event, context)
                               ? wait_for(event, context, clock_nanoseconds() + patience_ns)
                               : PERHAPS_IDLE;
    cuda.cuEventDestroy_v2(event);
    return idleness;
}
