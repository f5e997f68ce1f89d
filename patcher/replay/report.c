#include "replay/report.h"

bool is_unjudged(const struct replay_outcome *outcome)
{
    return outcome->replacing
        && (!outcome->first_replaced || outcome->checked_launches < outcome->first_replaced);
}

uint64_t unwritten_bytes(const struct replay_report *report)
{
    uint64_t presumed = report->outcome->presumed_host_bytes;
    uint64_t of_host = report->baseline ? report->baseline->presumed_host_bytes : 0;
    return report->outcome->replacing && presumed > of_host ? presumed - of_host : 0;
}

bool unchecked_writes_differ(const struct replay_report *report)
{
    const struct unchecked_writes *own = &report->outcome->unchecked;
    const struct unchecked_writes *old = report->baseline ? &report->baseline->unchecked : own;
    bool by_value = !report->has_tolerance && !own->is_partial && !old->is_partial;
    return by_value ? own->hash != old->hash : own->bytes > old->bytes;
}

/* Only a replay can count the others. */
static uint64_t copied_readbacks(const struct replay_outcome *outcome)
{
    return outcome->readbacks - outcome->host_readbacks;
}

bool is_reproduced(const struct replay_report *report)
{
    const struct recording_index *index = report->index;
    const struct replay_outcome *outcome = report->outcome;
    return index->gaps.count == 0 && outcome->different == 0 && outcome->fault == index->fault
        && !outcome->stuck_ns && unwritten_bytes(report) == 0 && !unchecked_writes_differ(report)
        && copied_readbacks(outcome) == index->readbacks
        && outcome->readbacks >= report->min_readbacks && !is_unjudged(outcome);
}

/* A run may vary and have no NaN. */
bool is_in_order(const struct replay_report *report)
{
    const struct find_results *findings = report->findings;
    if (!findings)
        return is_reproduced(report);
    struct replay_outcome outcome = *report->outcome;
    struct replay_report lenient = *report;
    outcome.different = findings->goal == FIND_NAN ? 0 : outcome.different;
    lenient.outcome = &outcome;
    return is_reproduced(&lenient)
        && (findings->goal == FIND_NAN ? findings->culprits.count == 0
                                       : !findings_differ(findings));
}

bool are_alike(const struct replay_report reports[2])
{
    return is_in_order(&reports[0]) && is_reproduced(&reports[1])
        && !findings_part(reports->findings);
}

static int by_time(const void *a, const void *b)
{
    const struct kernel_time *left = a;
    const struct kernel_time *right = b;
    return (left->nanoseconds < right->nanoseconds) - (left->nanoseconds > right->nanoseconds);
}

struct kernel_times sorted_times(const struct replay_outcome *outcome)
{
    struct kernel_times rows = {0};
    const struct kernel_time *row = NULL;
    for (size_t cursor = 0; (row = map_next(&outcome->times, &cursor, NULL));) {
        if (row->launches > 0)
            array_push(&rows, *row);
    }
    if (rows.count > 0)
        qsort(rows.items, rows.count, sizeof *row, by_time);
    return rows;
}

uint64_t recorded_mean(const struct replay_report *report, const struct kernel_time *row)
{
    const struct kernel_time *old = report->baseline && (row->replaced || !row->name)
                                      ? map_get(&report->baseline->times, (uintptr_t)row->name + 1)
                                      : NULL;
    return old && old->launches ? old->nanoseconds / old->launches : 0;
}

uint64_t first_recent(const struct launch_history *history)
{
    return history->launches < RECENT_LAUNCHES ? 1 : history->launches - RECENT_LAUNCHES + 1;
}
