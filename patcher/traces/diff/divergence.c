#include "traces/diff/internal.h"

/* A thread's first call that the other run does not have. */
struct unmatched_call {
    const struct traced_thread *thread;
    uint64_t time;
    uint64_t place; /* how many calls the run had made by then; UINT64_MAX if there is none */
};

/* Of one run, the earliest of each kind. */
struct unmatched_calls {
    struct unmatched_call different;
    struct unmatched_call lost; /* the other trace ends first, though its run need not have */
    size_t threads;             /* that differ, unless their partners will be counted for it */
};

/* The runs' clocks cannot be compared; how many calls each had made by then can. */
static uint64_t calls_before(struct traced_run *run, uint64_t time)
{
    uint64_t count = 0;
    for (size_t i = 0; i < run->order.count; i++) {
        const struct traced_thread *thread = run->order.items[i];
        uint64_t low = 0;
        for (uint64_t high = thread->history.calls; low < high;) {
            uint64_t middle = low + (high - low) / 2;
            if (thread_step(run, thread, middle).time < time)
                low = middle + 1;
            else
                high = middle;
        }
        count += low;
    }
    return count;
}

static bool has_more(const struct traced_thread *thread)
{
    return thread && thread->agreed < thread->history.calls;
}

static struct unmatched_calls find_unmatched(struct traced_run *own, const struct traced_run *other,
                                             bool is_first)
{
    struct unmatched_calls unmatched = {0};
    for (size_t i = 0; i < own->order.count; i++) {
        const struct traced_thread *thread = own->order.items[i];
        if (!has_more(thread))
            continue;
        bool is_lost = !has_more(thread->partner) && trace_lacks_end(&other->coverage->facts);
        struct unmatched_call *call = is_lost ? &unmatched.lost : &unmatched.different;
        uint64_t time = thread_step(own, thread, thread->agreed).time;
        if (!call->thread || time < call->time)
            *call = (struct unmatched_call){.thread = thread, .time = time};
        unmatched.threads += !is_lost && (is_first || !has_more(thread->partner));
    }
    bool loss_matters = unmatched.lost.thread && other->coverage->facts.truncated;
    unmatched.lost.place = loss_matters ? calls_before(own, unmatched.lost.time) : UINT64_MAX;
    unmatched.different.place =
        unmatched.different.thread ? calls_before(own, unmatched.different.time) : UINT64_MAX;
    return unmatched;
}

/* Places are compared within one run, since the other has fewer calls. */
static bool follows_loss(const struct unmatched_calls *unmatched)
{
    return unmatched->different.thread && unmatched->lost.place < unmatched->different.place;
}

struct divergence divergence_find(struct traced_run *first, struct traced_run *second)
{
    struct divergence divergence = {0};
    for (size_t i = 0; i < first->order.count; i++) {
        divergence.equal_calls += first->order.items[i]->agreed;
        divergence.equal_threads += first->order.items[i]->agreed > 0;
    }

    const struct unmatched_calls sides[] = {find_unmatched(first, second, true),
                                            find_unmatched(second, first, false)};
    size_t threads = sides[0].threads + sides[1].threads;
    int side = sides[1].different.place < sides[0].different.place;
    const struct traced_thread *earliest = sides[side].different.thread;
    if (follows_loss(&sides[0]) || follows_loss(&sides[1])) {
        divergence.doubtful_threads = threads;
    } else if (earliest) {
        divergence.differing_threads = threads;
        divergence.threads[side] = earliest;
        divergence.threads[1 - side] = earliest->partner;
        divergence.agreed = earliest->agreed;
    }
    return divergence;
}
