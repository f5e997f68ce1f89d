/* For order.c: keeps the replayed work at least as far as the recorded work was. */
#ifndef CUPATCH_REPLAY_PACE_H
#define CUPATCH_REPLAY_PACE_H

#include "replay/order.h"

/* A stream's work. Pieces of work are numbered from 1, and `follows` is a clock: it maps each other
 * queue to the last of its work that this one follows. */
struct stream_queue {
    LIST_ENTRY(stream_queue) link; /* while it has work that is not proven, or not seen */
    bool listed;
    struct replay_context *context; /* NULL once that has ended */
    bool is_legacy, is_blocking;
    struct map follows;

    uint64_t sent, last_kernel, last_hold;
    uint64_t waited; /* the replayer has waited for this much */
    uint64_t proven; /* and so had the program, when host-visible memory was last checked */
    uint64_t ended;
    uint64_t seen; /* this much had ended when that memory was last read */
    struct launch_span launches;
    size_t marks; /* that gates hold */
    struct ARRAY(void *) marked_events;

    void *event;                                       /* behind its last work */
    uint64_t busy_since, recorded_busy_since, renewed; /* nanoseconds */
};

static inline uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* After work has been sent to the recorded stream, and before the queue counts it. */
bool pace_mark(struct replay *replay, struct stream_queue *queue, uint64_t recorded);

/* Gives the queue's work time, and updates `ended`. `is_last`: it got the latest work of all. */
void pace_let_end(const struct replay *replay, struct stream_queue *queue, bool is_last);

/* The queue's work of that number will be a gate. */
bool pace_add_gate(struct replay *replay, uint64_t id, struct stream_queue *queue, uint64_t work);
void pace_clear(void);

#endif
