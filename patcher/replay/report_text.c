#include "replay/report.h"

#include <inttypes.h>
#include <math.h>

#include "base/demangle.h"
#include "base/text.h"

static void put_duration(struct buffer *out, uint64_t nanoseconds)
{
    struct buffer text = {0};
    text_duration(&text, nanoseconds);
    buffer_printf(out, "%10s", buffer_text(&text));
    buffer_free(&text);
}

static void put_times(struct buffer *out, const struct replay_report *report)
{
    struct kernel_times rows = sorted_times(report->outcome);
    if (rows.count > 0)
        buffer_printf(out, "%10s%10s%10s  kernel\n", "GPU time", "launches", "mean");
    ARRAY_EACH (row, &rows) {
        uint64_t mean = row->nanoseconds / row->launches;
        put_duration(out, row->nanoseconds / report->outcome->repeats);
        buffer_printf(out, "%10" PRIu64, row->launches / report->outcome->repeats);
        put_duration(out, mean);
        buffer_puts(out, "  ");
        describe_kernel(out, row->name ? row->name : GRAPHS);
        uint64_t old = recorded_mean(report, row);
        if (old && mean) {
            buffer_printf(out, "\n%32s%.2f times as fast as recorded: ", "",
                          (double)old / (double)mean);
            text_duration(out, old);
        }
        buffer_putc(out, '\n');
    }
    array_free(&rows);
}

static void put_launch(struct buffer *out, const struct launch_history *history, uint64_t number)
{
    buffer_printf(out, "launch %" PRIu64 ": ", number);
    describe_kernel(out, history->recent[number % RECENT_LAUNCHES]);
}

static void put_values(struct buffer *out, const struct comparison *found)
{
    buffer_printf(out, "recorded 0x%" PRIx64 ", replayed 0x%" PRIx64, found->recorded.bits,
                  found->replayed.bits);
    if (!isnan(found->error))
        buffer_printf(out, "; as %s, %.9g and %.9g, an error of %.3g", found->type,
                      found->recorded.value, found->replayed.value, found->error);
    buffer_putc(out, '\n');
    if (found->passes_as)
        buffer_printf(out,
                      "the type is in doubt: if this readback holds %s, it passes; add :%s to "
                      "--tolerance\n",
                      found->passes_as, found->passes_as);
}

static void put_assumed(struct buffer *out, unsigned types)
{
    const char *before = "--tolerance assumed that the numbers that differ are ";
    for (enum number_type type = 0; type < NUMBER_TYPE_COUNT; type++) {
        if (types & NUMBER_BIT(type)) {
            buffer_printf(out, "%s%s", before, number_formats[type].name);
            before = " and ";
        }
    }
    if (types)
        buffer_putc(out, '\n');
}

static void put_difference(struct buffer *out, const struct difference *first)
{
    buffer_printf(out,
                  "readback %" PRIu64 " differs first, at byte %" PRIu64 " of the %" PRIu64
                  " from 0x%" PRIx64 "%s\n",
                  first->readback, (uint64_t)first->found.offset, first->size, first->address,
                  first->before.launches ? ", after" : "");
    for (uint64_t i = first_recent(&first->before); i <= first->before.launches; i++) {
        buffer_puts(out, "  ");
        put_launch(out, &first->before, i);
        buffer_putc(out, '\n');
    }
    put_values(out, &first->found);
}

static void put_faults(struct buffer *out, const struct replay_outcome *outcome, uint64_t recorded)
{
    if (outcome->fault) {
        buffer_puts(out, outcome->fault == recorded ? "the recorded fault happened again: "
                                                    : "a fault that was not recorded: ");
        buffer_puts(out, result_name(outcome->fault));
        if (outcome->history.launches > 0) {
            buffer_puts(out, outcome->awaited_launch == outcome->history.launches
                                 ? ", at "
                                 : ", at or before ");
            put_launch(out, &outcome->history, outcome->history.launches);
        }
        buffer_putc(out, '\n');
    }
    if (recorded && outcome->fault != recorded)
        buffer_printf(out, "the recorded fault did not happen: %s\n", result_name(recorded));
}

static void put_span(struct buffer *out, const struct launch_span *span)
{
    buffer_printf(out, "  launch %" PRIu64, span->first);
    if (span->first_name) {
        buffer_puts(out, ": ");
        describe_kernel(out, span->first_name);
    }
    if (span->last > span->first) {
        buffer_printf(out, ", or a later one of its stream up to launch %" PRIu64 ": ", span->last);
        describe_kernel(out, span->last_name);
    }
    buffer_putc(out, '\n');
}

static void put_stuck(struct buffer *out, const struct replay_outcome *outcome)
{
    buffer_puts(out, "stuck: the GPU's work did not end within ");
    text_duration(out, outcome->stuck_ns);
    if (outcome->history.launches > 0) {
        buffer_puts(out, ", after ");
        put_launch(out, &outcome->history, outcome->history.launches);
    }
    buffer_puts(out, outcome->unfinished.count ? "\nit may be waiting for\n" : "\n");
    ARRAY_EACH (span, &outcome->unfinished)
        put_span(out, span);
    buffer_puts(out, "if the work is only slow, give it more time with --timeout\n");
}

static void put_host_visible(struct buffer *out, const struct replay_report *report)
{
    const struct replay_outcome *outcome = report->outcome;
    if (outcome->different && outcome->first.host_visible && !outcome->replacing)
        buffer_puts(out, "host and device share that memory; if the program overwrites results "
                         "there with no CUDA call that waits, record it with "
                         "CUPATCH_RECORD_WAITS=1\n");
    if (outcome->unchecked.bytes > 0) {
        text_size(out, outcome->unchecked.bytes);
        buffer_puts(out, " of host memory were written by work that the program never waited for; "
                         "the recording lacks those values\n");
    }
    if (report->baseline && unwritten_bytes(report) > 0) {
        buffer_puts(out, "the kernels of --kernel do not write ");
        text_size(out, unwritten_bytes(report));
        buffer_puts(out, " of host memory that the recorded ones do\n");
    } else if (outcome->presumed_host_bytes > 0) {
        text_size(out, outcome->presumed_host_bytes);
        buffer_puts(out, " of host memory changed while work ran; no replayed work wrote "
                         "that, so it is taken to be the host's writing\n");
    }
}

static void put_verdict(struct buffer *out, const struct replay_report *report)
{
    const struct replay_outcome *outcome = report->outcome;
    uint64_t readbacks = report->index->readbacks + outcome->host_readbacks;
    if (outcome->different) {
        buffer_printf(out, ", %" PRIu64 " different", outcome->different);
        return;
    }
    if (outcome->readbacks < readbacks)
        buffer_printf(out, " of %" PRIu64, readbacks);
    if (outcome->stuck_ns)
        buffer_puts(out, ", and then stuck");
    else if (unwritten_bytes(report) > 0)
        buffer_puts(out,
                    report->baseline ? ", and writes are missing" : ", and writes may be missing");
    else if (unchecked_writes_differ(report))
        buffer_puts(out, ", and host memory ends otherwise than with the recorded kernels");
    else if (outcome->inexact)
        buffer_printf(out, ", within tolerance; the largest error is %.3g", outcome->largest_error);
    else if (outcome->readbacks == 0)
        buffer_puts(out, ", so nothing was compared");
    else
        buffer_puts(out, outcome->readbacks < readbacks ? ", equal so far" : ", all equal");
    if (is_unjudged(outcome))
        buffer_puts(out, "\nnot judged: no readback follows a kernel of --kernel");
}

/* A finding says more than the last launches before a readback do. */
static void put_findings(struct buffer *out, const struct replay_report *report)
{
    const struct find_results *findings = report->findings;
    findings_text(out, findings, report->path, NULL);
    if (findings->culprits.count > 0 && !findings->culprits.items->launch.stack)
        buffer_puts(out, "for source lines, and for tensors in place of whole allocations, record "
                         "with CUPATCH_STACKS=1\n");
    if (findings->goal == FIND_NAN && findings->handed_on.launch.number && report->index->is_window)
        buffer_puts(out, "if they are older than the window, record an earlier one\n");
    if (report->outcome->different && !findings_differ(findings))
        buffer_puts(out, "but results differ from the recorded ones. --find runs one launch at a "
                         "time, on zeroed memory, so it misses a race between streams, and a read "
                         "of what was never written\n");
}

static void put_window_limits(struct buffer *out, const struct replay_report *report)
{
    const struct recording_index *index = report->index;
    if (index->is_window && report->outcome->fault && !index->fault && index->gaps.count == 0)
        buffer_puts(out, "a window lacks the device heap, and large allocations that no whole, "
                         "aligned pointer leads to; CUPATCH_RECORD_UNREACHED=1 keeps those "
                         "allocations\n");
}

void report_text(struct buffer *out, const struct replay_report *report)
{
    const struct replay_outcome *outcome = report->outcome;
    uint64_t launches = outcome ? outcome->history.launches : report->index->launches;
    uint64_t readbacks = outcome ? outcome->readbacks : report->index->readbacks;
    if (outcome) {
        put_times(out, report);
        put_assumed(out, outcome->assumed);
        if (report->findings)
            put_findings(out, report);
        else if (outcome->different)
            put_difference(out, &outcome->first);
        put_host_visible(out, report);
        put_faults(out, outcome, report->index->fault);
        put_window_limits(out, report);
        if (outcome->stuck_ns)
            put_stuck(out, outcome);
    }
    text_escape(out, report->path);
    buffer_printf(out, ": %" PRIu64 " launch%s, %" PRIu64 " readback%s", launches,
                  launches == 1 ? "" : "es", readbacks, readbacks == 1 ? "" : "s");
    if (outcome)
        put_verdict(out, report);
    if (readbacks < report->min_readbacks)
        buffer_printf(out, "\ntoo few readbacks: --min-readbacks asks for %" PRIu64,
                      report->min_readbacks);
    ARRAY_EACH (cause, &report->index->added_waits) {
        buffer_puts(out, "\nrecorded with added waits: ");
        text_escape(out, *cause);
    }
    ARRAY_EACH (gap, &report->index->gaps) {
        buffer_puts(out, "\nincomplete: ");
        text_escape(out, *gap);
    }
    buffer_putc(out, '\n');
}

void difference_text(struct buffer *out, const struct replay_report reports[2])
{
    struct replay_report first = reports[0];
    findings_text(out, first.findings, first.path, reports[1].path);
    first.findings = NULL;
    report_text(out, &first);
    report_text(out, &reports[1]);
}
