/*
 * Times work with a pair of the driver's events around it. Events are pooled for each context, and
 * are read only once they have happened, so nothing ever waits for the GPU.
 */
#ifndef CUPATCH_TOOLS_GPU_TIME_TIMER_H
#define CUPATCH_TOOLS_GPU_TIME_TIMER_H

#include "model/tool.h"

void timers_init(void (*finished)(const struct gpu_span *span));

/* Records the first event on `span->stream`. NULL where the work cannot be timed. */
struct timing *timing_start(const struct gpu_span *span, struct context *context);

/* Records the second, or gives up if the work was not sent. */
void timing_end(struct timing *timing, bool sent);

/* Passes on whatever has finished. */
void timers_collect(void);

/* Before a context goes, and again afterwards. What has not finished is lost. */
void timer_close(struct context *context, bool has_gone);

/* How many timings were lost, or are still waiting. */
uint64_t timers_missing(void);

void timers_call_left(const struct cupatch_call *call);
void timers_after_fork(void);

#endif
