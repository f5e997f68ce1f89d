/* Runs a link of observers. */
#include "dispatch/observe.h"

#include <stdlib.h>

#include "base/error.h"

static void next_outside_hook(void)
{
    message("CUPATCH_NEXT was called outside its hook, or on another thread");
    abort();
}

const struct link dispatch_dead_end = {.run = next_outside_hook};
const struct link dispatch_idle = {.next = &dispatch_dead_end};
_Thread_local struct thread_state dispatch_thread_state = {.link = &dispatch_idle};

static inline void enter_observers(const struct link *link, struct observation *observation)
{
    struct cupatch_call *call = &observation->observed.call;
    observation->observed.memo.filled = false;
    do {
        const struct cupatch_observer *observer = link->observers[observation->entered];
        call->scratch = observation->scratch[observation->entered];
        if (observer->enter)
            observer->enter(observer->context, call);
    } while (++observation->entered < link->observer_count && !(call->flags & CUPATCH_SKIPPED));
}

static inline void exit_observers(const struct link *link, struct observation *observation)
{
    while (observation->entered > 0) {
        const struct cupatch_observer *observer = link->observers[--observation->entered];
        observation->observed.call.scratch = observation->scratch[observation->entered];
        if (observer->exit)
            observer->exit(observer->context, &observation->observed.call);
    }
}

void dispatch_exit_observers(struct observation *observation)
{
    exit_observers(observation->link, observation);
}

uint64_t dispatch_observe(const struct link *link, struct frame *frame)
{
    return observe_call(link, frame, enter_observers, exit_observers);
}

void dispatch_again(struct cupatch_call *call)
{
    const struct link *link = dispatch_thread.link;
    call->result = pass_on(&dispatch_thread, link, call->frame) & link->binding->result_mask;
}

/* A link's frame names the link that the thread was in before: the one before it in its chain,
 * unless the call came from outside. A tail call returns to a stub, and so to that
 * link's caller. */
const void *dispatch_caller(void)
{
    const struct link *link = dispatch_thread.link;
    for (const struct frame *frame = dispatch_thread.frame; frame; frame = frame->outer_frame) {
        if (frame->outer_link->next != link && !machine_is_stub(frame->caller))
            return frame->caller;
        link = frame->outer_link;
    }
    return link->binding ? *dispatch_thread.entry : NULL;
}

/* The gate's frame stands for the links', so that the thread can be put right if it is left. */
void dispatch_announce(const struct link *link, struct frame *frame)
{
    int kept = errno;
    frame->outer_link = dispatch_thread.link;
    frame->outer_frame = dispatch_thread.frame;
    atomic_signal_fence(memory_order_release);
    dispatch_thread.frame = frame;
    for (; link->observer_count > 0; link = link->next) {
        struct observation observation;
        describe(&dispatch_thread, &observation.observed.call, link, frame);
        observation.entered = 0;
        dispatch_thread.link = link;
        enter_observers(link, &observation);
    }
    dispatch_thread.link = frame->outer_link;
    atomic_signal_fence(memory_order_release);
    dispatch_thread.frame = frame->outer_frame;
    errno = kept;
}

bool dispatch_current_call(struct cupatch_call *call)
{
    const struct link *link = dispatch_thread.link;
    if (!link->binding || link->light)
        return false;
    describe(&dispatch_thread, call, link, dispatch_thread.frame);
    return true;
}
