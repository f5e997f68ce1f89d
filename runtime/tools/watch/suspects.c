/*
 * Work that has not ended may have been running, unless it is behind a mark that has not been
 * written: one that was sent before its call began, to its own stream or to one that it waits for.
 * That one rule covers threads that share a stream, and calls that have not returned. A wait for
 * an event has a mark too, so what follows it is cleared in the same way.
 */
#include "tools/watch/watch.h"

struct lane_search {
    struct suspect_list found;
    enum context_health health; /* of the contexts to look at */
    bool is_fault;
};

static bool is_searched(const struct lane_search *search, const struct lane *lane)
{
    return lane->page && lane->page->health == search->health;
}

/* The ticket of the first mark in the lane that has not been written, or NEVER. */
static uint64_t first_unwritten(const struct lane *lane)
{
    for (uint64_t number = lane_done(lane) + 1; number <= lane->marked; number++) {
        const struct sent_work *work = lane_work(lane, number);
        if (work && work->marked != NEVER)
            return work->marked;
    }
    return NEVER;
}

static bool waits_for(const struct lane *lane, const struct lane *other)
{
    return other == lane
        || (other->page == lane->page && other->key.context == lane->key.context
            && lane->is_blocking && other->is_blocking
            && (!lane->key.stream || !other->key.stream));
}

/* What was sent to the lane after this ticket has not begun. */
static uint64_t barrier_of(const struct lane *lane)
{
    uint64_t barrier = lane->page->refused;
    for (const struct lane *other = watched_lanes; other; other = other->next) {
        uint64_t ticket = waits_for(lane, other) ? first_unwritten(other) : NEVER;
        barrier = ticket < barrier ? ticket : barrier;
    }
    return barrier;
}

/* NULL if it is of no interest. */
static struct suspect_work *add(struct lane_search *search, const struct lane *lane,
                                const struct sent_work *work, const struct operation *operation)
{
    if (search->is_fault && operation->kind == OPERATION_WAIT)
        return NULL;
    struct suspect_work *suspect = array_extend(&search->found, 1);
    if (suspect)
        *suspect = (struct suspect_work){
            .operation = operation_copy(operation),
            .sent = work->began,
            .device = lane->page->device,
            .stream = lane->key.stream,
            .stream_thread = lane->thread,
            .launch = work->launch,
            .kernel_number = work->kernel_number,
        };
    return suspect;
}

/* ---- Inside a graph ---- */

static uint32_t chain_word(const struct graph_marks *marks, const struct graph_step *step)
{
    return marks->page->words[marks->words.items[step->chain]];
}

/* Between launches every step has ended, or the words are still 0. */
static bool step_may_run(const struct graph_marks *marks, size_t index)
{
    const struct graph_plan *plan = &marks->plan;
    const struct graph_step *step = &plan->steps.items[index];
    bool may_run = chain_word(marks, step) == step->value - 1;
    for (size_t i = step->first_dependency; may_run && i < step_dependencies_end(plan, index);
         i++) {
        const struct graph_step *earlier = &plan->steps.items[plan->dependencies.items[i]];
        may_run = chain_word(marks, earlier) >= earlier->value;
    }
    return may_run;
}

static bool is_behind_same_graph(const struct sent_work *work)
{
    for (const struct lane *lane = watched_lanes; lane; lane = lane->next) {
        for (uint64_t at = lane->page ? lane_done(lane) + 1 : NEVER; at <= lane->sent; at++) {
            const struct sent_work *other = lane_work(lane, at);
            if (other && other->view && other->view->marks == work->view->marks
                && other->began.ticket < work->began.ticket)
                return true;
        }
    }
    return false;
}

static void add_nodes(struct lane_search *search, const struct lane *lane,
                      const struct sent_work *work)
{
    const struct graph_marks *marks = work->view->marks;
    ARRAY_EACH (node, &work->view->nodes) {
        struct suspect_work *suspect =
            step_may_run(marks, node->step) ? add(search, lane, work, &node->operation) : NULL;
        if (suspect) {
            suspect->node = node->step + 1;
            suspect->node_count = marks->plan.steps.count;
            suspect->graph_stack = work->operation.stack;
        }
    }
}

/* In a stall nothing moves, so a launch that is behind another of its graph is waiting for that. At
 * a fault the other may just have ended. */
static void add_work(struct lane_search *search, const struct lane *lane,
                     const struct sent_work *work)
{
    const struct graph_marks *marks = work->view && work->view->is_whole ? work->view->marks : NULL;
    size_t before = search->found.count;
    if (!marks || marks->generation != marks->page->generation || graphs_launch_from_device) {
        add(search, lane, work, &work->operation);
        return;
    }
    if (search->is_fault || !is_behind_same_graph(work))
        add_nodes(search, lane, work);
    struct operation waiting = work->operation;
    waiting.kind = OPERATION_WAIT;
    if (search->found.count == before)
        add(search, lane, work, &waiting);
}

/* ---- Streams and threads ---- */

static void search_lane(struct lane_search *search, const struct lane *lane)
{
    uint64_t done = lane_done(lane);
    uint64_t barrier = done < lane->sent ? barrier_of(lane) : NEVER;
    bool has_lost = lane->lost_overlap > done;
    for (uint64_t number = done + 1; number <= lane->sent; number++) {
        const struct sent_work *work = lane_work(lane, number);
        has_lost |= !work && number == done + 1;
        if (work && work->earliest < barrier)
            add_work(search, lane, work);
    }
    if (has_lost)
        add(search, lane, &(struct sent_work){0}, &(struct operation){.kind = OPERATION_LOST});
}

/* A launch that fails has run only if launches wait. A copy may have. */
static void search_threads(struct lane_search *search, bool failed)
{
    for (const struct watched_thread *thread = NULL; (thread = thread_watched_after(thread));) {
        const struct lane *lane = thread->lane;
        if (!lane || !is_searched(search, lane))
            continue;
        bool is_launch = thread->work.launch != 0;
        bool was_refused = thread->has_failed && !(is_launch && driver_launches_wait());
        if (was_refused == failed && !(was_refused && is_launch)
            && thread->work.earliest < barrier_of(lane))
            add_work(search, lane, &thread->work);
    }
}

static int by_age(const void *left, const void *right)
{
    const struct suspect_work *one = left;
    const struct suspect_work *other = right;
    if (one->sent.ticket != other->sent.ticket)
        return one->sent.ticket < other->sent.ticket ? -1 : 1;
    return (one->node > other->node) - (one->node < other->node);
}

/* Any call returns an earlier fault, so one that failed is never the only suspect. */
static struct suspect_list find(struct lane_search search)
{
    lock_take(&watch_lock);
    for (const struct lane *lane = watched_lanes; lane; lane = lane->next) {
        if (is_searched(&search, lane))
            search_lane(&search, lane);
    }
    search_threads(&search, false);
    bool is_in_doubt = search.found.count == 0;
    search_threads(&search, true);
    for (const struct mark_page *page = mark_pages; page; page = page->next)
        is_in_doubt |= page->context && page->health == search.health && page_is_in_doubt(page);
    lock_release(&watch_lock);

    if (search.found.count > 1)
        qsort(search.found.items, search.found.count, sizeof *search.found.items, by_age);
    if (search.is_fault && is_in_doubt && search.found.count > 0)
        array_push(&search.found, {.operation.kind = OPERATION_UNSEEN});
    if (search.found.failed)
        suspects_free(&search.found);
    return search.found;
}

struct suspect_list suspects_of_fault(void)
{
    return find((struct lane_search){.health = CONTEXT_JUST_DIED, .is_fault = true});
}

struct suspect_list suspects_of_stall(void)
{
    return find((struct lane_search){.health = CONTEXT_LIVES});
}

void suspects_free(struct suspect_list *suspects)
{
    ARRAY_EACH (suspect, suspects)
        array_free(&suspect->operation.pointers);
    array_free(suspects);
}
