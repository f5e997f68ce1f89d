/* What a replay found, as text or JSON. */
#ifndef CUPATCH_REPLAY_REPORT_H
#define CUPATCH_REPLAY_REPORT_H

#include "replay/internal.h"

struct replay_report {
    const char *path;
    const struct recording_index *index;
    const struct replay_outcome *outcome;  /* NULL for a listing */
    const struct replay_outcome *baseline; /* of the recorded kernels, where others replaced them */
    uint64_t min_readbacks;
    bool has_tolerance;
};

/* Whether the recording is whole, and all that it expects came about. */
bool is_reproduced(const struct replay_report *report);

void report_text(struct buffer *out, const struct replay_report *report);
void report_json(struct buffer *out, const struct replay_report *report);

#endif
