/* Streams: their names in a recording, and the waits of program and recorder. */
#include <sched.h>
#include <unistd.h>

#include "base/clock.h"
#include "tools/record/recorder.h"

#define SPIN_NANOSECONDS 2000000U
#define NAP_MICROSECONDS 50
#define LIMIT_SECONDS 20

static bool gave_up;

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
bool stream_wait(uint64_t stream)
{
    uint64_t since = 0;
    int result = 0;
    int mode = driver_relax_capture();
    do
        result = unlocked(cuda.cuStreamQuery(stream_handle(stream)));
    while (result == CUDA_ERROR_NOT_READY && recorder_linger(&since));
    driver_restore_capture(mode);
    emit_result((uint64_t)result);
    return result == 0;
}

/* A query that succeeds tells the program as much as a wait does. */
void wait_exit(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    if (has_trait(call->function, TRAIT_OF_EVENT)) {
        struct record_call wait = {emit_name("cuEventSynchronize"), 0, {number_argument(call, 0)}};
        emit(RECORD_CALL, &wait, offsetof(struct record_call, arguments[1]), NULL, 0);
    } else {
        bool of_stream = parameter_with(call->function, ROLE_STREAM) != NO_PARAMETER;
        emit_value(RECORD_WAIT, of_stream ? current->stream : RECORD_ALL_STREAMS);
    }
}
