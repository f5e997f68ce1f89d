#include "replay/pace.h"

#include <sched.h>

#include "base/clock.h"

/* Work that is slower than this is taken to be waiting for something that comes later. */
#define PATIENCE_NS 250000000U
#define PATIENCE_FACTOR 3
#define RENEWED_PATIENCE_NS 20000000U

/* An event behind a queue's work of that number. It is NULL if none came before. */
struct work_mark {
    void *event;
    uint64_t work;
};

struct stream_gate {
    struct stream_queue *queue;
    uint64_t work;
    struct map before; /* for each queue with work behind it, a mark of what comes before that */
};

static struct map gates; /* by number, until the recorded work has passed them */

static void begin_patience(const struct replay *replay, struct stream_queue *queue)
{
    queue->busy_since = clock_nanoseconds();
    queue->recorded_busy_since = replay->recorded_ns;
}

/* The gates that the queue's next work is the first to lie behind take over its event. */
static bool stop_at_gates(struct replay *replay, struct stream_queue *queue)
{
    struct stream_gate *gate = NULL;
    size_t marks = queue->marks;
    for (size_t cursor = 0; (gate = map_next(&gates, &cursor, NULL));) {
        bool is_behind = gate->queue == queue
                      || (uintptr_t)map_get(&queue->follows, (uintptr_t)gate->queue) >= gate->work;
        if (!is_behind || map_get(&gate->before, (uintptr_t)queue))
            continue;
        struct work_mark *mark =
            map_at(&gate->before, (uintptr_t)queue, sizeof *mark, replay->error);
        if (!mark)
            return false;
        *mark = (struct work_mark){queue->event, queue->event ? queue->sent : 0};
        queue->marks++;
    }
    if (queue->marks > marks && queue->event) {
        array_push(&queue->marked_events, queue->event);
        queue->event = NULL;
    }
    return true;
}

/* `ended` may be out of date: nothing updates it while no memory is followed. */
static bool is_idle(const struct stream_queue *queue)
{
    return queue->ended == queue->sent || (queue->event && drive(cuEventQuery, queue->event) == 0);
}

/* Its event tells when it has ended, with no question to a stream that may have begun a capture. */
bool pace_mark(struct replay *replay, struct stream_queue *queue, uint64_t recorded)
{
    void *stream = NULL;
    if (is_idle(queue))
        begin_patience(replay, queue);
    return stop_at_gates(replay, queue)
        && (queue->event
            || must(replay->error, cuEventCreate, &queue->event, CU_EVENT_DISABLE_TIMING))
        && stream_for(recorded, &stream, replay->error)
        && must(replay->error, cuEventRecord, queue->event, stream);
}

/* Replay's work is to be at least as far as the recorded work was, at any speed near this GPU's.
 * That had not begun what lay behind a gate. */
void pace_let_end(const struct replay *replay, struct stream_queue *queue, bool is_last)
{
    struct work_mark mark = {queue->event, queue->sent};
    const struct stream_gate *gate = NULL;
    for (size_t cursor = 0; (gate = map_next(&gates, &cursor, NULL));) {
        const struct work_mark *before = map_get(&gate->before, (uintptr_t)queue);
        mark = before && before->work < mark.work ? *before : mark;
    }
    uint64_t deadline = queue->busy_since + PATIENCE_NS
                      + PATIENCE_FACTOR * (replay->recorded_ns - queue->recorded_busy_since);
    deadline = larger(deadline, queue->renewed + RENEWED_PATIENCE_NS);
    while (mark.event && drive(cuEventQuery, mark.event) == CUDA_ERROR_NOT_READY) {
        if ((is_last && host_node_is_held()) || clock_nanoseconds() > deadline)
            return;
        sched_yield();
    }
    queue->ended = larger(queue->ended, mark.work);
}

bool pace_add_gate(struct replay *replay, uint64_t id, struct stream_queue *queue, uint64_t work)
{
    if (!id || map_get(&gates, id))
        return recording_damaged(replay->error, "a gate comes twice");
    struct stream_gate *gate = map_at(&gates, id, sizeof *gate, replay->error);
    if (gate)
        *gate = (struct stream_gate){queue, work, {0}};
    return gate != NULL;
}

static void gate_free(void *gate)
{
    map_clear(&((struct stream_gate *)gate)->before, free);
    free(gate);
}

bool play_gate_passed(struct replay *replay, const struct record *record)
{
    struct stream_gate *gate = map_get(&gates, record->gate.id);
    uintptr_t key = 0;
    if (!gate)
        return recording_damaged(replay->error, "a gate is passed that is not there");
    for (size_t cursor = 0; map_next(&gate->before, &cursor, &key);) {
        struct stream_queue *queue = (void *)key;
        begin_patience(replay, queue);
        if (--queue->marks > 0 || !queue->context)
            continue;
        ARRAY_EACH (event, &queue->marked_events)
            drive(cuEventDestroy_v2, *event);
        array_clear(&queue->marked_events);
    }
    map_put(&gates, record->gate.id, NULL);
    gate_free(gate);
    return host_visible_open_gate(replay, record->gate.id);
}

void pace_clear(void)
{
    map_clear(&gates, gate_free);
}
