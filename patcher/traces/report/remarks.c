#include "traces/report/internal.h"

#include <inttypes.h>

#include "base/text.h"

/* ---- How to read the figures ---- */

static void note_event_times(struct lines *notes, const struct report_job *job)
{
    const struct profile *profile = &job->profile;
    if (profile->by_events.count == 0)
        return;
    struct buffer text = {0};
    buffer_printf(&text,
                  "%s times come from events, which add %d to %d us to each kernel: up to %s of "
                  "these %s. ",
                  job->has_exact_times ? "Some GPU" : "GPU", EVENT_LEAST_US, EVENT_MAX_US,
                  time_text(profile->event_cost_ns).text, time_text(profile->by_events.ns).text);
    if (profile->short_by_events > 0)
        buffer_printf(&text,
                      "The %" PRIu64 " short ones, under %d us, may be several times too long. ",
                      profile->short_by_events, SHORT_KERNEL_US);
    lines_add(notes, "%s%s", buffer_text(&text),
              job->has_exact_times ? "The others are CUPTI's."
                                   : "CUPATCH_GPU_TIME=exact has CUPTI's times.");
    buffer_free(&text);
}

void describe_missing_times(struct buffer *out, const struct report_job *job)
{
    const struct profile *profile = &job->profile;
    if (lacks_many_times(job))
        buffer_printf(
            out,
            "Only %" PRIu64 " of %" PRIu64
            " launches have times, so GPU times are too low, and this order may be wrong.",
            profile->launches - profile->untimed_launches, profile->launches);
}

void notes_list(struct lines *notes, const struct report_job *job)
{
    if (job->profile.still_calls)
        lines_add(notes, "A call in progress took at least the time shown, which ends at the "
                         "trace's last record.");
    note_event_times(notes, job);
    if (job->profile.whole_graphs > 0 && job->profile.by_events.count == 0)
        lines_add(notes,
                  "Events time a graph as a whole; CUPATCH_GPU_TIME=exact times its kernels.");
    if (job->working > 0 && !job->has_gpu_times)
        lines_add(notes, "The trace has no GPU times: CUPATCH_GPU_TIME was off, or a fault or the "
                         "end of the process came before they were collected.");
    if (job->has_gpu_times && job->untimed > 0)
        lines_add(notes,
                  "GPU times are missing for %zu of the %zu processes that sent work, so the mean "
                  "has none.",
                  job->untimed, job->working);
    if (job->with_stacks > 0 && job->with_stacks < job->working)
        lines_add(notes, "Stacks are missing for %zu of the %zu processes that sent work.",
                  job->working - job->with_stacks, job->working);
    if (job->has_gpu_times && job->options->selection.filter)
        lines_add(notes, "--filter keeps GPU work by the driver call that sent it, as in "
                         "cu*Launch*, and cannot tell idle time.");
    memory_lines_note(notes, job);
    if (job->last_rank_start > job->first_rank_end)
        lines_add(notes,
                  "One rank ended before another began, so these traces may be of several jobs.");
    size_t idle = job->processes.count - job->working;
    if (job->working > 0 && idle > 0)
        lines_add(notes, "The phases leave out %zu process%s that sent no work.", idle,
                  idle == 1 ? "" : "es");
    if (job->most_devices > 1)
        lines_add(notes, "Busy and idle times are the mean over a process's GPUs.");
    if (job->only_work > 0 && selects_by_time(job->options))
        lines_add(notes,
                  "Calls that only ask or register were counted with no time, and are left out.");
    if (job->dropped_calls > 0)
        lines_add(notes, "%s only the calls that the size cap kept.",
                  selects_part(job->options) ? "A selection covers"
                  : job->has_stacks          ? "Phases, ranges, lines and host times cover"
                                             : "Phases, ranges and host times cover");
}

/* ---- What the traces lack ---- */

static void note_gap(struct lines *gaps, const struct report_job *job, size_t count,
                     const char *for_one, const char *for_several)
{
    if (count > 0 && job->processes.count > 1)
        lines_add(gaps, "%s: %zu.", for_several, count);
    else if (count > 0)
        lines_add(gaps, "%s.", for_one);
}

void gaps_list(struct lines *gaps, const struct report_job *job, size_t open_calls)
{
    note_gap(gaps, job, job->filtered, "The trace is filtered, so other calls are missing",
             "Traces that are filtered");
    if (job->filtered > 0) {
        struct buffer filter = {0};
        text_escape(&filter, buffer_text(&job->filter));
        lines_add(gaps, "  CUPATCH_FILTER=%s%s", buffer_text(&filter),
                  job->filters_differ ? ", and others; --json lists them" : "");
        buffer_free(&filter);
    }
    if (job->dropped_calls > 0)
        lines_add(gaps, "The size cap dropped the oldest %" PRIu64 " calls.", job->dropped_calls);
    note_gap(gaps, job, job->stopped,
             "The trace stopped early, as on a full disk, so later calls are missing",
             "Traces that stopped early, as on a full disk");
    note_gap(gaps, job, job->truncated, "The trace is truncated, so later calls are missing",
             "Traces that are truncated");
    note_gap(gaps, job, job->unfinished,
             "The process did not reach exit: it crashed, was killed, called _exit or still runs",
             "Processes that did not reach exit, as after _exit, a crash or a kill");

    size_t shown = 0;
    if (job->open_call_count > 0)
        lines_add(gaps, "In progress where the trace ends");
    for (const char *line = NULL; shown < open_calls && (line = lines_next(&job->open_calls, line));
         shown++)
        lines_add(gaps, "  %s", line);
    if (job->open_call_count > shown)
        lines_add(gaps, "  and %zu more; --json lists them by process",
                  job->open_call_count - shown);
}

void describe_job(struct buffer *out, const struct report_job *job)
{
    const struct report_options *options = job->options;
    buffer_puts(out, buffer_text(&job->title));
    if (options->selection.from > 0)
        buffer_printf(out, ", from %.9g s", (double)options->selection.from / 1e9);
    if (options->selection.to != NO_END)
        buffer_printf(out, ", up to %.9g s", (double)options->selection.to / 1e9);
    if (options->range) {
        buffer_puts(out, ", in the range ");
        text_escape(out, options->range);
    }
    if (options->selection.filter) {
        buffer_puts(out, ", only ");
        text_escape(out, options->selection.filter);
    }
}
