#include "replay/order.h"

#include <string.h>

#include "base/clock.h"
#include "replay/pace.h"

/* A piece of work. In a list of those that may have written, the last is marked. */
struct queued_work {
    struct stream_queue *queue;
    uint64_t work;
    bool is_last;
};

static struct {
    struct map queues, events; /* by their recorded handles */
    struct ARRAY(struct stream_queue *) all;
    LIST_HEAD(, stream_queue) active;
    struct ARRAY(struct queued_work) suspects;
    struct map last_wait;
    struct stream_queue *last_queue;
    uint64_t sent;
    bool has_blocking;
} order;

#define CLOCK_EACH(queue, work, clock)                                                             \
    for (uintptr_t cursor_ = 0, key_ = 0, (work) = 0;                                              \
         ((work) = (uintptr_t)map_next(clock, &cursor_, &key_)) && ((queue) = (void *)key_);)

static void clock_raise(struct map *clock, struct stream_queue *queue, uint64_t work)
{
    if (work > queue->proven && work > (uintptr_t)map_get(clock, (uintptr_t)queue))
        map_put(clock, (uintptr_t)queue, (void *)work);
}

static void clock_join(struct map *clock, struct map *other)
{
    struct stream_queue *queue = NULL;
    CLOCK_EACH (queue, work, other) {
        if (work <= queue->proven)
            map_put(other, (uintptr_t)queue, NULL);
        else if (clock != other)
            clock_raise(clock, queue, work);
    }
}

static void clock_join_queue(struct map *clock, struct stream_queue *queue)
{
    clock_join(clock, &queue->follows);
    clock_raise(clock, queue, queue->sent);
}

static void clock_delete(void *clock)
{
    if (clock)
        map_free(clock);
    free(clock);
}

/* NULL on an error. */
static struct stream_queue *queue_of(struct replay *replay, uint64_t recorded)
{
    uint64_t key = stream_key(recorded);
    struct stream_queue *queue = map_get(&order.queues, key);
    void *stream = NULL;
    unsigned flags = 0;
    if (queue && queue->context)
        return queue;
    map_put(&order.queues, key, NULL);
    if (!stream_for(recorded, &stream, replay->error)
        || (stream && !must(replay->error, cuStreamGetFlags, stream, &flags))
        || !(queue = map_at(&order.queues, key, sizeof *queue, replay->error)))
        return NULL;
    array_push(&order.all, queue);
    queue->context = replay->context;
    queue->is_legacy = !stream;
    queue->is_blocking = stream && !(flags & CU_STREAM_NON_BLOCKING);
    order.has_blocking |= queue->is_blocking;
    return queue;
}

/* The legacy stream and the blocking streams of its context follow each other. */
static void follow_legacy_rule(struct map *clock, const struct stream_queue *queue)
{
    struct stream_queue *other = NULL;
    if (!order.has_blocking)
        return;
    LIST_FOREACH (other, &order.active, link) {
        if (other->context == queue->context
            && (queue->is_legacy ? other->is_blocking : queue->is_blocking && other->is_legacy))
            clock_join_queue(clock, other);
    }
}

static void prune(void)
{
    for (struct stream_queue *queue = LIST_FIRST(&order.active), *next = NULL; queue;
         queue = next) {
        next = LIST_NEXT(queue, link);
        if (queue->proven == queue->sent && queue->seen == queue->sent) {
            LIST_REMOVE(queue, link);
            queue->listed = false;
        }
    }
}

bool order_add_work(struct replay *replay, uint64_t stream, uint64_t launches)
{
    struct stream_queue *queue = queue_of(replay, stream);
    if (queue)
        follow_legacy_rule(&queue->follows, queue);
    if (!queue || (replay->index->has_host_changes && !pace_mark(replay, queue, stream)))
        return false;
    if (!queue->listed)
        LIST_INSERT_HEAD(&order.active, queue, link);
    queue->listed = true;
    queue->sent = ++order.sent;
    queue->seen = replay->host_visible_count == 0 ? queue->sent : queue->seen;
    order.last_queue = queue;
    if (launches == 0)
        return true;

    const struct launch_history *history = &replay->outcome->history;
    const char *name = history->recent[history->launches % RECENT_LAUNCHES];
    if (queue->last_kernel <= queue->waited)
        queue->launches = (struct launch_span){history->launches - launches + 1,
                                               .first_name = launches == 1 ? name : NULL};
    queue->launches.last = history->launches;
    queue->launches.last_name = name;
    queue->last_kernel = queue->sent;
    return true;
}

bool order_add_hold(struct replay *replay, uint64_t stream)
{
    if (!order_add_work(replay, stream, 0))
        return false;
    order.last_queue->last_hold = order.sent;
    return true;
}

bool order_may_be_held(void)
{
    const struct stream_queue *queue = NULL;
    LIST_FOREACH (queue, &order.active, link) {
        if (queue->last_hold > queue->waited)
            return true;
    }
    return false;
}

/* Only the event follows the legacy stream: a wait for its stream alone may return before that. */
bool order_record_event(struct replay *replay, uint64_t event, uint64_t stream)
{
    struct stream_queue *queue = queue_of(replay, stream);
    struct map *clock = queue ? map_at(&order.events, event, sizeof *clock, replay->error) : NULL;
    if (!clock)
        return false;
    map_free(clock);
    follow_legacy_rule(clock, queue);
    clock_join_queue(clock, queue);
    return true;
}

bool order_follow_event(struct replay *replay, uint64_t event, uint64_t stream)
{
    struct stream_queue *queue = queue_of(replay, stream);
    struct map *clock = map_get(&order.events, event);
    if (queue && clock)
        clock_join(&queue->follows, clock);
    return queue != NULL;
}

void order_forget_event(uint64_t event)
{
    clock_delete(map_get(&order.events, event));
    map_put(&order.events, event, NULL);
}

void order_forget_stream(uint64_t stream)
{
    map_put(&order.queues, stream_key(stream), NULL);
}

void order_prove(void)
{
    struct stream_queue *queue = NULL;
    CLOCK_EACH (queue, work, &order.last_wait)
        queue->proven = larger(queue->proven, work);
    prune();
}

/* While no memory is followed, there is nothing to be unsure of. */
static void end_wait(const struct replay *replay)
{
    struct stream_queue *queue = NULL;
    CLOCK_EACH (queue, work, &order.last_wait) {
        queue->waited = larger(queue->waited, work);
        queue->ended = larger(queue->ended, work);
    }
    if (replay->host_visible_count == 0)
        order_prove();
}

void order_wait_event(const struct replay *replay, uint64_t event)
{
    struct map *clock = map_get(&order.events, event);
    map_free(&order.last_wait);
    if (clock)
        clock_join(&order.last_wait, clock);
    end_wait(replay);
}

void order_wait(const struct replay *replay, uint64_t stream)
{
    struct stream_queue *queue =
        stream < RECORD_ALL_CONTEXTS ? map_get(&order.queues, stream_key(stream)) : NULL;
    map_free(&order.last_wait);
    if (queue)
        clock_join_queue(&order.last_wait, queue);
    LIST_FOREACH (queue, &order.active, link) {
        if (stream == RECORD_ALL_CONTEXTS
            || (queue->context == replay->context
                && (stream == RECORD_ALL_STREAMS || (stream == 0 && queue->is_blocking))))
            clock_join_queue(&order.last_wait, queue);
    }
    end_wait(replay);
}

void order_end_context(const struct replay_context *context)
{
    ARRAY_EACH (each, &order.all) {
        struct stream_queue *queue = *each;
        if (queue->context == context) {
            queue->proven = queue->waited = queue->ended = queue->sent;
            queue->context = NULL;
        }
    }
}

bool play_gate(struct replay *replay, const struct record *record)
{
    struct stream_queue *queue = queue_of(replay, record->gate.stream);
    replay->next_gate = record->gate.id;
    return queue && pace_add_gate(replay, record->gate.id, queue, order.sent + 1);
}

void order_renew_patience(void)
{
    struct stream_queue *queue = NULL;
    LIST_FOREACH (queue, &order.active, link) {
        if (queue->ended < queue->sent)
            queue->renewed = clock_nanoseconds();
    }
}

uint32_t order_settle(const struct replay *replay)
{
    size_t first = order.suspects.count;
    struct stream_queue *queue = NULL;
    LIST_FOREACH (queue, &order.active, link) {
        if (queue->event && queue->ended < queue->sent)
            pace_let_end(replay, queue, queue == order.last_queue);
    }
    LIST_FOREACH (queue, &order.active, link) {
        if (queue->seen < queue->sent)
            array_push(&order.suspects, {queue, queue->sent, false});
        queue->seen = larger(queue->seen, queue->ended);
    }
    prune();
    if (order.suspects.count == first)
        return 0;
    order.suspects.items[order.suspects.count - 1].is_last = true;
    return (uint32_t)first + 1;
}

void order_drop_writer(uint32_t writer)
{
    order.suspects.count = writer - 1;
}

static bool leads_to_last(const struct queued_work *work)
{
    return work->queue == order.last_queue
        || (uintptr_t)map_get(&order.last_queue->follows, (uintptr_t)work->queue) >= work->work;
}

bool order_has_ended(uint32_t writer, bool at_host_node)
{
    for (const struct queued_work *each = &order.suspects.items[writer - 1];; each++) {
        if (each->work > each->queue->proven && !(at_host_node && leads_to_last(each)))
            return false;
        if (each->is_last)
            return true;
    }
}

bool order_is_idle(void)
{
    const struct stream_queue *queue = NULL;
    LIST_FOREACH (queue, &order.active, link) {
        if (queue->seen < queue->sent)
            return false;
    }
    return true;
}

bool order_has_work_in_flight(void)
{
    const struct stream_queue *queue = NULL;
    LIST_FOREACH (queue, &order.active, link) {
        if (queue->sent > queue->proven)
            return true;
    }
    return false;
}

void order_list_unfinished(struct launch_spans *spans)
{
    const struct stream_queue *queue = NULL;
    LIST_FOREACH (queue, &order.active, link) {
        if (queue->last_kernel > queue->ended)
            array_push(spans, queue->launches);
    }
}

void order_clear(void)
{
    ARRAY_EACH (queue, &order.all) {
        map_free(&(*queue)->follows);
        array_free(&(*queue)->marked_events);
        free(*queue);
    }
    array_free(&order.all);
    array_free(&order.suspects);
    map_clear(&order.events, clock_delete);
    pace_clear();
    map_free(&order.queues);
    map_free(&order.last_wait);
    memset(&order, 0, sizeof order);
}
