#include "replay/internal.h"

#define FIRST_TIMERS 256

static bool add_time(struct replay *replay, const struct launch_timer *timer)
{
    float milliseconds = 0;
    if (!must(replay->error, cuEventSynchronize, timer->end)
        || !must(replay->error, cuEventElapsedTime, &milliseconds, timer->start, timer->end))
        return false;
    timer->row->launches++;
    timer->row->nanoseconds += (uint64_t)(milliseconds * 1e6);
    return true;
}

/* Those that stay in use move to the front. */
static bool collect(struct replay *replay, struct replay_context *context, bool waits)
{
    struct launch_timer *timers = context->timers.items;
    size_t running = 0;
    for (size_t i = 0; i < context->timers_used; i++) {
        const struct launch_timer timer = timers[i];
        if (!waits && drive(cuEventQuery, timer.end) == CUDA_ERROR_NOT_READY) {
            timers[i] = timers[running];
            timers[running++] = timer;
        } else if (!add_time(replay, &timer)) {
            return false;
        }
    }
    context->timers_used = running;
    return true;
}

bool timers_read(struct replay *replay, struct replay_context *context)
{
    return collect(replay, context, true);
}

/* No launch is waited for, since it may itself be waiting for what the replayer has yet to do. */
static bool make_room(struct replay *replay, struct replay_context *context)
{
    size_t count = context->timers.count;
    return collect(replay, context, false)
        && (context->timers_used < count / 2
            || array_extend(&context->timers, count ? count : FIRST_TIMERS)
            || error_set(replay->error, "out of memory"));
}

bool timer_start(struct replay *replay, void *stream)
{
    struct replay_context *context = replay->context;
    if (!replay->timed)
        return true;
    if (context->timers_used == context->timers.count && !make_room(replay, context))
        return false;
    struct launch_timer *timer = &context->timers.items[context->timers_used];
    return (timer->end
            || (must(replay->error, cuEventCreate, &timer->start, CU_EVENT_DEFAULT)
                && must(replay->error, cuEventCreate, &timer->end, CU_EVENT_DEFAULT)))
        && must(replay->error, cuEventRecord, timer->start, stream);
}

bool timer_stop(struct replay *replay, const struct replayed_kernel *kernel, void *stream)
{
    struct replay_context *context = replay->context;
    const char *name = kernel ? kernel->name : NULL;
    if (!replay->timed)
        return true;
    struct launch_timer *timer = &context->timers.items[context->timers_used];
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
