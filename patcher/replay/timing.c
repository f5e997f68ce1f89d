#include "replay/internal.h"

bool timers_read(struct replay *replay)
{
    for (size_t i = 0; i < replay->timers_used; i++) {
        const struct launch_timer *timer = &replay->timers[i];
        float milliseconds = 0;
        if (!must(replay->error, cuEventSynchronize, timer->end)
            || !must(replay->error, cuEventElapsedTime, &milliseconds, timer->start, timer->end))
            return false;
        timer->row->launches++;
        timer->row->nanoseconds += (uint64_t)(milliseconds * 1e6);
    }
    replay->timers_used = 0;
    return true;
}

bool timer_start(struct replay *replay, void *stream)
{
    if (!replay->timed)
        return true;
    if (replay->timers_used == MAX_TIMERS && !timers_read(replay))
        return false;
    struct launch_timer *timer = &replay->timers[replay->timers_used];
    return (timer->end
            || (must(replay->error, cuEventCreate, &timer->start, CU_EVENT_DEFAULT)
                && must(replay->error, cuEventCreate, &timer->end, CU_EVENT_DEFAULT)))
        && must(replay->error, cuEventRecord, timer->start, stream);
}

bool timer_stop(struct replay *replay, const struct replayed_kernel *kernel, void *stream)
{
    struct launch_timer *timer = &replay->timers[replay->timers_used];
    const char *name = kernel ? kernel->name : NULL;
    if (!replay->timed)
        return true;
    if (!must(replay->error, cuEventRecord, timer->end, stream))
        return false;
    timer->row =
        map_at(&replay->outcome->times, (uintptr_t)name + 1, sizeof *timer->row, replay->error);
    if (!timer->row)
        return false;
    timer->row->name = name;
    timer->row->replaced |= kernel && kernel->replaced;
    replay->timers_used++;
    return true;
}
