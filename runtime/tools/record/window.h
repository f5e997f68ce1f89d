/* When the window of CUPATCH_RECORD_WINDOW opens and closes. Callers do not hold the recorder's
 * lock, unless a comment says so. */
#ifndef CUPATCH_TOOLS_RECORD_WINDOW_H
#define CUPATCH_TOOLS_RECORD_WINDOW_H

#include "tools/record/recorder.h"

/* ---- window.c ---- */

void window_after_fork(void);

/* It closes at once, and opens at a later call. With true, the lock may be held. */
void window_want(bool is_wanted);
bool window_is_wanted(void);

/* Whether it has closed for good. */
bool window_is_over(void);

/* Around each call. The first may open or close it, and says whether the call is inside. */
bool window_enter(struct recorded_call *current);
void window_exit(struct recorded_call *current);

/* These two with the lock. The second is for the tool's stop, and says so if it never opened. */
void window_call_left(struct recorded_call *current);
void window_finish(void);

/* ---- window_rule.c ---- */

/* `value` is NULL if the whole run is recorded. */
bool rule_init(const char *value, struct error *error);
void rule_after_fork(void);

bool rule_comes_again(void);
bool rule_follows_profiler(const struct cupatch_function *function);

/* The call sends `more` launches, after that many. */
void rule_before_call(uint64_t launches, uint64_t more);
void rule_after_wait(void);

/* Records an NVTX range's beginning or end, also where there is no window. */
void rule_take_annotation(const struct annotation *annotation);

/* These two with the lock. The first records the ranges that began while the window was only
 * wanted, or drops them if there is no file. */
void rule_emit_early_ranges(void);
void rule_say_why_not(struct buffer *text, uint64_t launches);

#endif
