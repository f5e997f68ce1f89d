/* Streams: their names in a recording, and the waits of program and recorder. */
#include <sched.h>
#include <unistd.h>

#include "base/clock.h"
#include "tools/record/host_visible.h"

#define SPIN_NANOSECONDS 2000000U
#define NAP_MICROSECONDS 50
#define LIMIT_SECONDS 20

static bool gave_up;

/* A green context has had work in a default stream. */
static bool green_work_is_hidden;

/* Events of replay's own, behind the work of a green context's streams that were destroyed. */
static struct ARRAY(struct destroyed_stream {
    uint64_t context; /* its serial number */
    uint64_t event;
}) destroyed;

uint64_t stream_named(const struct recorded_call *current, void *handle)
{
    handle = stream_meant(current->call->function, handle);
    return (uintptr_t)handle + (handle == CU_STREAM_PER_THREAD ? current->thread * 4 : 0);
}

void *stream_handle(uint64_t stream)
{
    return stream % 4 == (uintptr_t)CU_STREAM_PER_THREAD ? CU_STREAM_PER_THREAD : (void *)stream;
}

bool recorder_linger(uint64_t *since)
{
    uint64_t now = clock_nanoseconds();
    *since = *since ? *since : now;
    if (gave_up || now - *since > LIMIT_SECONDS * UINT64_C(1000000000)) {
        gave_up = true;
        return emit_gap(RECORD_STOPS, "work that shares host memory did not end within %d s",
                        LIMIT_SECONDS);
    }
    recorder_unlock();
    if (now - *since < SPIN_NANOSECONDS)
        sched_yield();
    else
        usleep(NAP_MICROSECONDS);
    recorder_lock();
    return true;
}

/* Another thread's capture would otherwise forbid the query. */
static int query(uint64_t stream)
{
    recorder_unlock();
    int mode = driver_relax_capture();
    int result = cuda.cuStreamQuery(stream_handle(stream));
    driver_restore_capture(mode);
    recorder_lock();
    return result;
}

bool stream_is_idle(uint64_t stream)
{
    return query(stream) == 0;
}

bool stream_wait(uint64_t stream)
{
    int result = query(stream);
    for (uint64_t since = 0; result == CUDA_ERROR_NOT_READY && recorder_linger(&since);)
        result = query(stream);
    emit_result((uint64_t)result);
    return result == 0;
}

/* Without the lock. NULL if none can be recorded. */
static void *event_behind(const struct recorded_call *current)
{
    void *event = NULL;
    if (!current->context || cuda.cuCtxPushCurrent_v2(current->context->object.handle) != 0)
        return NULL;
    if (cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == 0
        && cuda.cuEventRecord(event, stream_handle(current->stream)) != 0) {
        cuda.cuEventDestroy_v2(event);
        event = NULL;
    }
    cuda.cuCtxPopCurrent_v2(&(void *){NULL});
    return event;
}

/* An idle stream's next work may still follow the legacy stream's, or a blocking stream's. An event
 * does so too, but takes a moment even if nothing is before it. */
bool stream_add_wait(const struct recorded_call *current, const char *cause, bool (*needed)(void))
{
    if (!stream_is_idle(current->stream))
        emit_added_wait(cause);
    recorder_unlock();
    int mode = driver_relax_capture();
    void *event = event_behind(current);
    recorder_lock();
    uint64_t since = 0;
    while (event && (!needed || needed())
           && unlocked(cuda.cuEventQuery(event)) == CUDA_ERROR_NOT_READY
           && recorder_linger(&since)) {
        if (clock_nanoseconds() - since > SPIN_NANOSECONDS)
            emit_added_wait(cause);
    }
    recorder_unlock();
    if (event)
        cuda.cuEventDestroy_v2(event);
    driver_restore_capture(mode);
    recorder_lock();
    return (needed && !needed()) || stream_wait(current->stream);
}

void emit_event_call(const char *symbol, uint64_t event, uint64_t stream)
{
    struct record_call call = {emit_name(symbol), 0, {event, stream}};
    emit(RECORD_CALL, &call, offsetof(struct record_call, arguments[2]), NULL, 0);
}

void wait_enter(struct recorded_call *current)
{
    const struct cupatch_function *function = current->call->function;
    if (meaning_of(function) == MEANING_ORDERS_CONTEXT)
        return;
    if (!has_trait(function, TRAIT_OF_EVENT) && !takes_stream(current))
        current->stream = RECORD_ALL_STREAMS;
    scans_before_wait(current);
}

static bool is_green(const struct context *context)
{
    return context && context->host != context;
}

static void note_destroyed(const struct recorded_call *current)
{
    HOLD_SIGNALS;
    uint64_t event = recorder_new_event();
    emit_event_call("cuEventRecord", event, current->stream);
    green_work_is_hidden |= !array_push(&destroyed, {current->context->object.serial, event});
}

/* False if the call's context has no such stream left. */
static bool take_destroyed(struct recorded_call *current)
{
    HOLD_SIGNALS;
    ARRAY_EACH (each, &destroyed) {
        if (each->context == current->context->object.serial) {
            current->event = each->event;
            *each = destroyed.items[--destroyed.count];
            return true;
        }
    }
    return false;
}

void streams_note_call(struct recorded_call *current)
{
    const struct cupatch_function *function = current->call->function;
    bool of_default = stream_handle(current->stream) <= CU_STREAM_PER_THREAD;
    if (!is_green(current->context))
        return;
    if (meaning_of(function) != MEANING_DESTROYS_STREAM)
        green_work_is_hidden |= of_default && work_kind_of(function);
    else if (!current->captured && stream_is_idle(current->stream))
        emit_value(RECORD_WAIT, current->stream);
    else if (!current->captured)
        note_destroyed(current);
}

/* Replay has a green context's work in the primary one, where a wait for all takes in more. */
static void emit_green_waits(struct recorded_call *current)
{
    struct cuda_objects streams = objects_list(KIND_STREAM);
    ARRAY_EACH (each, &streams) {
        if (((const struct stream *)*each)->context == current->context) {
            emit_value(RECORD_WAIT, current->stream = (uintptr_t)(*each)->handle);
            scans_after_wait(current, true);
        }
    }
    array_free(&streams);
    while (take_destroyed(current)) {
        emit_event_call("cuEventSynchronize", current->event, 0);
        scans_after_wait(current, true);
        emit_event_call("cuEventDestroy_v2", current->event, 0);
    }
}

/* A query that succeeds tells the program as much as a wait does. */
void wait_exit(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    bool of_green =
        is_green(current->context) && (!current->stream || current->stream == RECORD_ALL_STREAMS);
    if (meaning_of(call->function) == MEANING_ORDERS_CONTEXT) {
        emit_value(RECORD_WAIT, RECORD_ALL_CONTEXTS);
    } else if (has_trait(call->function, TRAIT_OF_EVENT)) {
        current->event = number_argument(call, 0);
        emit_event_call("cuEventSynchronize", current->event, 0);
        scans_after_wait(current, true);
    } else if (of_green && current->stream && !green_work_is_hidden) {
        emit_green_waits(current);
    } else {
        emit_value(RECORD_WAIT, current->stream);
        scans_after_wait(current, !of_green);
    }
}

void emit_stream(const struct stream *stream, unsigned flags, int priority)
{
    uint64_t bytes[] = {sizeof(void *), (uintptr_t)stream->object.handle};
    struct record_call record = {emit_name("cuStreamCreateWithPriority"),
                                 0,
                                 {sizeof *bytes,
                                  is_green(stream->context) ? CU_STREAM_NON_BLOCKING : flags,
                                  (uint32_t)priority}};
    file_use_context(context_named(stream->context));
    emit(RECORD_CALL, &record, offsetof(struct record_call, arguments[3]), bytes, sizeof bytes);
}

/* cuGreenCtxStreamCreate(stream, context, flags, priority) */
void green_stream_exit(struct recorded_call *current)
{
    const struct stream *stream = object_of(KIND_STREAM, output_argument(current->call, 0));
    if (stream)
        emit_stream(stream, CU_STREAM_NON_BLOCKING, (int)number_argument(current->call, 3));
}

void streams_forget(void)
{
    gave_up = green_work_is_hidden = false;
    array_clear(&destroyed);
}
