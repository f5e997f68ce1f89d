/*
 * Which work follows which, and what the program knew to have ended. Streams and events go by their
 * recorded handles. Where the calls do not show an order, none is assumed.
 */
#ifndef CUPATCH_REPLAY_ORDER_H
#define CUPATCH_REPLAY_ORDER_H

#include "replay/internal.h"

/* After work has been sent that is not captured, and its launches have been counted. */
bool order_add_work(struct replay *replay, uint64_t stream, uint64_t launches);

/* The same for a stream's wait for a word of memory. */
bool order_add_hold(struct replay *replay, uint64_t stream);

/* Whether the program had yet to see such a wait end. A later record may be what ends it, so a wait
 * that the replayer adds may last for ever. */
bool order_may_be_held(void);

bool order_record_event(struct replay *replay, uint64_t event, uint64_t stream);
bool order_follow_event(struct replay *replay, uint64_t event, uint64_t stream);
void order_forget_event(uint64_t event);
void order_forget_stream(uint64_t stream);
void order_end_context(const struct replay_context *context);

/* After the replayer's wait. `stream` is as in a WAIT. */
void order_wait(const struct replay *replay, uint64_t stream);
void order_wait_event(const struct replay *replay, uint64_t event);

record_handler play_gate, play_gate_passed;

/* The program's last wait took in all that the replayer's did. */
void order_prove(void);

/* Before host-visible memory is read: gives work the time to end. The result stands
 * for all work that may have written since the last reading, and is 0 if there is none. */
uint32_t order_settle(const struct replay *replay);

/* After a write that work may have been waiting for. */
void order_renew_patience(void);

/* For the latest of those, if it wrote nothing. */
void order_drop_writer(uint32_t writer);

/* Whether the program knew that this work had ended, or was at a host node of its last graph. */
bool order_has_ended(uint32_t writer, bool at_host_node);

/* Whether all work had ended at the last order_settle. */
bool order_is_idle(void);

/* As far as the program knew. */
bool order_has_work_in_flight(void);

/* Appends a span for each stream that may still run a kernel. */
void order_list_unfinished(struct launch_spans *spans);

void order_clear(void);

#endif
