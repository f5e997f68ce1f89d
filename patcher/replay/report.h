/* What a replay found, as text or JSON. */
#ifndef CUPATCH_REPLAY_REPORT_H
#define CUPATCH_REPLAY_REPORT_H

#include "replay/find.h"

struct replay_report {
    const char *path;
    const struct recording_index *index;
    const struct replay_outcome *outcome;  /* NULL for a listing */
    const struct replay_outcome *baseline; /* of the recorded kernels, where others replaced them */
    const struct find_results *findings;   /* of --find, or NULL */
    uint64_t min_readbacks;
    bool has_tolerance;
};

/* Whether the recording is whole, and all that it expects came about. */
bool is_reproduced(const struct replay_report *report);

/* For the exit status: whether it is reproduced, and --find has found nothing. */
bool is_in_order(const struct replay_report *report);

/* These are for `diff`, whose findings are the first report's. */
bool are_alike(const struct replay_report reports[2]);
void difference_text(struct buffer *out, const struct replay_report reports[2]);
void difference_json(struct buffer *out, const struct replay_report reports[2]);

void report_text(struct buffer *out, const struct replay_report *report);
void report_json(struct buffer *out, const struct replay_report *report);

/* ---- What those two share ---- */

#define GRAPHS "(graphs)"

struct kernel_times ARRAY(struct kernel_time);

bool is_unjudged(const struct replay_outcome *outcome);

/* Changes of host-visible memory that the recorded kernels make, and those of --kernel do not. */
uint64_t unwritten_bytes(const struct replay_report *report);

/* A hash cannot be held to a tolerance. */
bool unchecked_writes_differ(const struct replay_report *report);

/* The longest first. */
struct kernel_times sorted_times(const struct replay_outcome *outcome);

/* The mean time of the recorded kernel, for a row that may hold a replaced one; else 0. */
uint64_t recorded_mean(const struct replay_report *report, const struct kernel_time *row);

uint64_t first_recent(const struct launch_history *history);

#endif
