#include "replay/internal.h"

bool timers_read(struct replay *replay, struct replay_context *context)
{
    for (size_t i = 0; i < context->timers_used; i++) {
        const struct launch_timer *timer = &context->timers[i];
        float milliseconds = 0;
        if (!must(replay->error, cuEventSynchronize, timer->end)
            || !must(replay->error, cuEventElapsedTime, &milliseconds, timer->start, timer->end))
            return false;
        timer->row->launches++;
        timer->row->nanoseconds += (uint64_t)(milliseconds * 1e6);
    }
    context->timers_used = 0;
    return true;
}

bool timer_start(struct replay *replay, void *stream)
{
    struct replay_context *context = replay->context;
    if (!replay->timed)
        return true;
    if (context->timers_used == MAX_TIMERS && !timers_read(replay, context))
        return false;
    struct launch_timer *timer = &context->timers[context->timers_used];
    return (timer->end
            || (must(replay->error, cuEventCreate, &timer->start, CU_EVENT_DEFAULT)
                && must(replay->error, cuEventCreate, &timer->end, CU_EVENT_DEFAULT)))
        && must(replay->error, cuEventRecord, timer->start, stream);
}

bool timer_stop(struct replay *replay, const struct replayed_kernel *kernel, void *stream)
{
    struct replay_context *context = replay->context;
    struct launch_timer *timer = &context->timers[context->timers_used];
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
    context->timers_used++;
    return true;
}
