/* What deserves attention. Each finder appends its sentences, or nothing. */
#include "traces/report/internal.h"

#include <inttypes.h>
#include <string.h>

#include "base/demangle.h"
#include "base/text.h"

/* Fewer than this in the steady state are no habit of the program's loop. */
#define OFTEN 3
#define LARGE_COPIES (1U << 20)
#define NOTABLE_GAP_NS 10000000
#define MANY_LAUNCHES 1000
#define MAX_NAME 60
#define MAX_FAILED 3
#define MAX_PLACES 3

struct evidence {
    const struct report_job *job;
    const struct profile *profile;
    struct phase_times steady; /* the mean of a process */
    uint64_t all_steady_ns;    /* of all processes */
    size_t places;             /* that a sentence may name */
    struct buffer text;
};

/* Appends the lines that `weigh` finds the heaviest, with what `count` says of each. */
static void name_lines(struct evidence *evidence, line_weigher *weigh, line_weigher *count)
{
    struct line_list list = {0};
    rank_lines(&list, evidence->job, weigh);
    size_t named = MIN(list.count, evidence->places);
    for (size_t i = 0; i < named; i++) {
        buffer_printf(&evidence->text, "%s %" PRIu64 " from ",
                      i > 0 ? "," : " By line:", count(list.items[i]));
        append_place(&evidence->text, list.items[i]->place);
    }
    if (named < list.count)
        buffer_printf(&evidence->text, ", and %zu more line%s", list.count - named,
                      plural(list.count - named));
    buffer_puts(&evidence->text, named > 0 ? "." : "");
    array_free(&list);
}

static uint64_t pageable_bytes(const struct line_times *line)
{
    return line->pageable.bytes;
}

static uint64_t pageable_count(const struct line_times *line)
{
    return line->pageable.count;
}

static uint64_t steady_pageable_bytes(const struct line_times *line)
{
    return line->steady_pageable.bytes;
}

static uint64_t steady_pageable_count(const struct line_times *line)
{
    return line->steady_pageable.count;
}

static uint64_t steady_wait_ns(const struct line_times *line)
{
    return line->steady_waits.ns;
}

static uint64_t steady_wait_count(const struct line_times *line)
{
    return line->steady_waits.count;
}

static uint64_t steady_allocation_count(const struct line_times *line)
{
    return line->steady_allocations.count;
}

static void find_failures(struct evidence *evidence)
{
    struct ranking calls = {0};
    struct lines failed = {0};
    rank_calls(&calls, evidence->job);
    ARRAY_EACH (call, &calls) {
        const struct call_times *times = profile_call(evidence->profile, call->name);
        if (times && times->failures > 0)
            lines_add(&failed, "%" PRIu64 " of %.*s (%.*s)", times->failures, MAX_NAME, call->name,
                      MAX_NAME, times->first_error ? times->first_error : "an unknown error");
    }
    if (failed.count > 0) {
        buffer_puts(&evidence->text, "Failed calls: ");
        lines_join(&failed, MAX_FAILED, &evidence->text);
        buffer_puts(&evidence->text, ".");
    }
    lines_free(&failed);
    array_free(&calls);
}

static void find_lag(struct evidence *evidence)
{
    lag_describe(&evidence->text, evidence->job);
}

static void find_pageable(struct evidence *evidence)
{
    const struct occurrences *all = &evidence->profile->pageable;
    const struct occurrences *steady = &evidence->profile->steady_pageable;
    if (steady->count < OFTEN && all->bytes < LARGE_COPIES)
        return;
    buffer_printf(&evidence->text, "Pageable copies: %" PRIu64 ", of %s", all->count,
                  size_text(all->bytes).text);
    if (steady->count > 0 && steady->count < all->count)
        buffer_printf(&evidence->text, "; in the steady state %" PRIu64 ", of %s", steady->count,
                      size_text(steady->bytes).text);
    buffer_printf(&evidence->text, "%s. Pinned memory copies faster, and while the host goes on.",
                  steady->count == 0 ? ", all at start-up" : "");
    if (steady->count >= OFTEN)
        name_lines(evidence, steady_pageable_bytes, steady_pageable_count);
    else
        name_lines(evidence, pageable_bytes, pageable_count);
}

/* Appends the call that made the most waits or allocations. */
static void name_caller(struct evidence *evidence, bool of_waits)
{
    const char *best = "";
    uint64_t most = 0;
    const struct call_times *times = NULL;
    for (size_t cursor = 0; (times = map_next(&evidence->profile->calls, &cursor, NULL));) {
        uint64_t count = of_waits ? times->waits : times->allocations;
        if (count > most || (count == most && strcmp(times->name, best) < 0)) {
            most = count;
            best = times->name;
        }
    }
    buffer_printf(&evidence->text, "%" PRIu64 " are %.*s", most, MAX_NAME, best);
}

static void find_waits(struct evidence *evidence)
{
    const struct occurrences *waits = &evidence->profile->waits;
    if (waits->count < OFTEN * evidence->job->working || waits->count == 0)
        return;
    buffer_printf(&evidence->text, "Waits in the steady state: %" PRIu64 ", for %s%s; ",
                  waits->count, evidence->profile->still_waits ? "at least " : "",
                  time_text(waits->ns).text);
    name_caller(evidence, true);
    buffer_puts(&evidence->text, ". After each, the GPU may run out of work.");
    name_lines(evidence, steady_wait_ns, steady_wait_count);
}

static void find_allocations(struct evidence *evidence)
{
    const struct occurrences *made = &evidence->profile->allocations;
    if (made->count < OFTEN * evidence->job->working || made->count == 0)
        return;
    buffer_printf(&evidence->text,
                  "Allocations in the steady state: %" PRIu64 ", for %s with frees; ", made->count,
                  time_text(made->ns).text);
    name_caller(evidence, false);
    buffer_puts(&evidence->text, ". Keep the memory, or use a pool.");
    name_lines(evidence, steady_allocation_count, steady_allocation_count);
}

static void find_gaps(struct evidence *evidence)
{
    const struct occurrences *gaps = &evidence->profile->gaps;
    const struct gpu_gap *longest = &evidence->profile->longest_gap;
    if (!longest->next || !shows_idle(evidence->job, true, PHASE_STEADY)
        || (longest->ns < NOTABLE_GAP_NS && gaps->ns < evidence->all_steady_ns / NOTABLE_SHARE))
        return;
    buffer_printf(
        &evidence->text, "Gaps of over %d ms on the GPU: %" PRIu64 ", for %s. The longest is %s",
        LONG_GAP_NS / 1000000, gaps->count, time_text(gaps->ns).text, time_text(longest->ns).text);
    if (evidence->job->processes.count > 1)
        buffer_printf(&evidence->text, " in %s",
                      evidence->job->processes.items[longest->process].label);
    buffer_printf(&evidence->text, ", at %.3f s, before ", (double)longest->start / 1e9);
    struct buffer name = {0};
    describe_kernel_briefly(&name, longest->next);
    append_cut(&evidence->text, buffer_text(&name), name.size, MAX_NAME);
    if (longest->place) {
        buffer_puts(&evidence->text, " from ");
        append_place(&evidence->text, longest->place);
    }
    buffer_puts(&evidence->text, text_ends_with(buffer_text(&evidence->text), "...") ? "" : ".");
    buffer_free(&name);
}

static void find_slow_host(struct evidence *evidence)
{
    const struct report_job *job = evidence->job;
    const struct phase_times *steady = &evidence->steady;
    uint64_t in_long_gaps = evidence->profile->gaps.ns / MAX(job->working * job->most_devices, 1);
    uint64_t in_short_gaps = idle_ns(steady) - MIN(in_long_gaps, idle_ns(steady));
    if (!shows_idle(job, all_are_timed(job), PHASE_STEADY) || steady->launches < MANY_LAUNCHES
        || in_short_gaps < steady->ns[TIME_WALL] / 3)
        return;
    buffer_printf(&evidence->text,
                  "The host is the limit: it sends a kernel every %s, and the GPU needs %s. Fuse "
                  "kernels, or use CUDA graphs.",
                  time_text((steady->ns[TIME_BUSY] + in_short_gaps) / steady->launches).text,
                  time_text(steady->ns[TIME_BUSY] / steady->launches).text);
}

void findings_list(struct findings *findings, const struct report_job *job, size_t places)
{
    static const struct {
        const char *kind;
        void (*find)(struct evidence *evidence);
    } finders[] = {
        {"rank_behind", find_lag},      {"failed_calls", find_failures},
        {"host_bound", find_slow_host}, {"pageable_copies", find_pageable},
        {"waits", find_waits},          {"allocations", find_allocations},
        {"gpu_gaps", find_gaps},
    };
    struct phase_times phases[PHASE_COUNT];
    size_t processes = job_mean_times(job, phases);
    struct evidence evidence = {job, &job->profile, phases[PHASE_STEADY],
                                .all_steady_ns = phases[PHASE_STEADY].ns[TIME_WALL] * processes,
                                .places = MIN(places, MAX_PLACES)};
    struct buffer escaped = {0};
    for (size_t i = 0; i < COUNT_OF(finders); i++) {
        buffer_truncate(&evidence.text, 0);
        buffer_truncate(&escaped, 0);
        finders[i].find(&evidence);
        text_escape(&escaped, buffer_text(&evidence.text));
        if (escaped.size > 0) {
            lines_add(&findings->kinds, "%s", finders[i].kind);
            lines_add(&findings->texts, "%s", buffer_text(&escaped));
        }
    }
    buffer_free(&evidence.text);
    buffer_free(&escaped);
}

void findings_free(struct findings *findings)
{
    lines_free(&findings->kinds);
    lines_free(&findings->texts);
}
