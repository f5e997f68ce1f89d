/*
 * Streams, and their captures. A stream also joins a capture by waiting for an event, so only the
 * driver knows which ones capture. The model counts captures, and asks while there are any.
 */
#include "model/internal.h"

atomic_long streams_maybe_capturing;

static struct lock capture_gate;
static long captures;

struct context *context_of_stream(void *stream)
{
    if ((uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD)
        return context_of_thread();
    const struct stream *known = object_of(KIND_STREAM, stream);
    void *context = NULL;
    if (known && known->context)
        return known->context;
    return cuda.cuStreamGetCtx(stream, &context) == 0 ? context_of_handle(context) : NULL;
}

/* A green context is an argument; any other is the current one. */
void stream_making(struct cupatch_call *call)
{
    bool is_green = call->function->parameters[1].type->kind == CUPATCH_HANDLE;
    call->scratch[0] =
        (uintptr_t)(is_green ? context_of_handle(handle_of_green(pointer_argument(call, 1)))
                             : context_of_thread());
}

void stream_made(struct cupatch_call *call)
{
    void *handle = call_succeeded(call) ? output_argument(call, 0) : NULL;
    object_end_former(KIND_STREAM, handle);
    global_lock();
    struct stream *stream = handle ? object_new(KIND_STREAM, handle) : NULL;
    if (stream) {
        stream->context = (struct context *)call->scratch[0];
        object_set_owner(&stream->object, OWNER_CONTEXT, stream->context);
        object_publish(&stream->object);
    }
    global_unlock();
}

void stream_destroyed(struct cupatch_call *call)
{
    object_destroyed(call, KIND_STREAM);
}

/* The question also fails for the legacy stream while it must not be touched. */
enum stream_state stream_state_asked(void *stream)
{
    int status = CU_STREAM_CAPTURE_STATUS_NONE;
    model_find_driver();
    if (cuda.cuStreamIsCapturing(stream, &status) != 0)
        return driver_has(cuda.cuStreamIsCapturing) ? STREAM_REFUSES : STREAM_RUNS;
    return status == CU_STREAM_CAPTURE_STATUS_NONE ? STREAM_RUNS : STREAM_CAPTURES;
}

static void count_captures(long more)
{
    lock_take(&capture_gate);
    more = captures + more < 0 ? 0 : more;
    captures += more;
    streams_maybe_capturing += more;
    lock_release(&capture_gate);
}

void streams_doubt_captures(void)
{
    streams_maybe_capturing++;
}

bool captures_pause(void)
{
    lock_take(&capture_gate);
    return captures == 0;
}

void captures_resume(void)
{
    lock_release(&capture_gate);
}

static void note_capture(const struct cupatch_call *call, bool began)
{
    struct stream *stream = object_of(KIND_STREAM, stream_argument(call));
    if (stream)
        stream->began_capture = began;
}

void capture_beginning(struct cupatch_call *call)
{
    (void)call;
    count_captures(1);
}

void capture_begun(struct cupatch_call *call)
{
    if (call_succeeded(call))
        note_capture(call, true);
    else
        count_captures(-1);
}

void capture_ending(struct cupatch_call *call)
{
    call->scratch[0] = stream_state(stream_argument(call)) == STREAM_CAPTURES;
}

/* Some errors end a capture, and some do not. */
void capture_ended(struct cupatch_call *call)
{
    if (call_succeeded(call)
        || (call->scratch[0] && stream_state(stream_argument(call)) != STREAM_CAPTURES)) {
        note_capture(call, false);
        count_captures(-1);
    }
}

void stream_release(struct cuda_object *object)
{
    if (((struct stream *)object)->began_capture)
        count_captures(-1);
}

void streams_call_left(void)
{
    lock_abandon(&capture_gate);
}

void streams_after_fork(void)
{
    capture_gate = (struct lock){0};
}
