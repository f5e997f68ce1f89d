#include "replay/report.h"

#include <inttypes.h>
#include <math.h>

#include "base/json.h"
#include "base/text.h"

#define GRAPHS "(graphs)"

struct kernel_times ARRAY(struct kernel_time);

static bool is_unjudged(const struct replay_outcome *outcome)
{
    return outcome->replacing
        && (!outcome->first_replaced || outcome->checked_launches < outcome->first_replaced);
}

/* Changes of host-visible memory that the recorded kernels make, and those of --kernel do not. */
static uint64_t unwritten_bytes(const struct replay_report *report)
{
    uint64_t presumed = report->outcome->presumed_host_bytes;
    uint64_t of_host = report->baseline ? report->baseline->presumed_host_bytes : 0;
    return report->outcome->replacing && presumed > of_host ? presumed - of_host : 0;
}

/* A hash cannot be held to a tolerance. */
static bool unchecked_writes_differ(const struct replay_report *report)
{
    const struct unchecked_writes *own = &report->outcome->unchecked;
    const struct unchecked_writes *old = report->baseline ? &report->baseline->unchecked : own;
    return !own->is_partial && !old->is_partial
        && (report->has_tolerance ? own->bytes != old->bytes : own->hash != old->hash);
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

static int by_time(const void *a, const void *b)
{
    const struct kernel_time *left = a;
    const struct kernel_time *right = b;
    return (left->nanoseconds < right->nanoseconds) - (left->nanoseconds > right->nanoseconds);
}

/* The longest first. */
static struct kernel_times sorted_times(const struct replay_outcome *outcome)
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

/* The mean time of the recorded kernel, for a row that may hold a replaced one; else 0. */
static uint64_t recorded_mean(const struct replay_report *report, const struct kernel_time *row)
{
    const struct kernel_time *old = report->baseline && (row->replaced || !row->name)
                                      ? map_get(&report->baseline->times, (uintptr_t)row->name + 1)
                                      : NULL;
    return old && old->launches ? old->nanoseconds / old->launches : 0;
}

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
        list_kernel(out, row->name ? row->name : GRAPHS);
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

static uint64_t first_recent(const struct launch_history *history)
{
    return history->launches < RECENT_LAUNCHES ? 1 : history->launches - RECENT_LAUNCHES + 1;
}

static void put_launch(struct buffer *out, const struct launch_history *history, uint64_t number)
{
    buffer_printf(out, "launch %" PRIu64 ": ", number);
    list_kernel(out, history->recent[number % RECENT_LAUNCHES]);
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
            buffer_puts(out, recorded ? ", at " : ", at or before ");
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
        list_kernel(out, span->first_name);
    }
    if (span->last > span->first) {
        buffer_printf(out, ", or a later one of its stream up to launch %" PRIu64 ": ", span->last);
        list_kernel(out, span->last_name);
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

void report_text(struct buffer *out, const struct replay_report *report)
{
    const struct replay_outcome *outcome = report->outcome;
    uint64_t launches = outcome ? outcome->history.launches : report->index->launches;
    uint64_t readbacks = outcome ? outcome->readbacks : report->index->readbacks;
    if (outcome) {
        put_times(out, report);
        put_assumed(out, outcome->assumed);
        if (outcome->different)
            put_difference(out, &outcome->first);
        put_host_visible(out, report);
        put_faults(out, outcome, report->index->fault);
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

static void json_times(struct json *json, const struct replay_report *report)
{
    struct kernel_times rows = sorted_times(report->outcome);
    json_open_object(json, "kernels");
    ARRAY_EACH (row, &rows) {
        json_open_object(json, row->name ? row->name : GRAPHS);
        json_uint(json, "launches", row->launches / report->outcome->repeats);
        json_uint(json, "gpu_ns", row->nanoseconds / report->outcome->repeats);
        json_uint(json, "mean_ns", row->nanoseconds / row->launches);
        json_bool(json, "replaced", row->replaced);
        if (recorded_mean(report, row))
            json_uint(json, "recorded_mean_ns", recorded_mean(report, row));
        json_close_object(json);
    }
    json_close_object(json);
    array_free(&rows);
}

static void json_launch(struct json *json, const struct launch_history *history, uint64_t number)
{
    json_uint(json, "launch", number);
    json_string(json, "kernel", number ? history->recent[number % RECENT_LAUNCHES] : NULL);
}

static void json_sample(struct json *json, const char *key, struct sample sample)
{
    json_open_object(json, key);
    json_uint(json, "bits", sample.bits);
    json_real(json, "value", sample.value);
    json_close_object(json);
}

static void json_difference(struct json *json, const struct difference *first)
{
    json_open_object(json, "first_difference");
    json_uint(json, "readback", first->readback);
    json_uint(json, "address", first->address);
    json_uint(json, "offset", first->found.offset);
    json_string(json, "type", first->found.type);
    json_sample(json, "recorded", first->found.recorded);
    json_sample(json, "replayed", first->found.replayed);
    json_real(json, "error", first->found.error);
    if (first->found.passes_as)
        json_string(json, "passes_as", first->found.passes_as);
    json_open_array(json, "after");
    for (uint64_t i = first_recent(&first->before); i <= first->before.launches; i++) {
        json_open_object(json, NULL);
        json_launch(json, &first->before, i);
        json_close_object(json);
    }
    json_close_array(json);
    json_close_object(json);
}

static void json_stuck(struct json *json, const struct replay_outcome *outcome)
{
    json_open_object(json, "stuck");
    json_launch(json, &outcome->history, outcome->history.launches);
    json_open_array(json, "unfinished");
    ARRAY_EACH (span, &outcome->unfinished) {
        json_open_object(json, NULL);
        json_uint(json, "launch", span->first);
        json_string(json, "kernel", span->first_name);
        json_uint(json, "last_launch", span->last);
        json_close_object(json);
    }
    json_close_array(json);
    json_close_object(json);
}

static void json_outcome(struct json *json, const struct replay_report *report)
{
    const struct replay_outcome *outcome = report->outcome;
    json_bool(json, "reproduced", is_reproduced(report));
    json_bool(json, "compared", outcome->readbacks > 0 && !is_unjudged(outcome));
    json_uint(json, "elapsed_ns", outcome->nanoseconds / report->outcome->repeats);
    if (outcome->inexact)
        json_real(json, "largest_error", outcome->largest_error);
    json_open_array(json, "assumed_types");
    for (enum number_type type = 0; type < NUMBER_TYPE_COUNT; type++) {
        if (outcome->assumed & NUMBER_BIT(type))
            json_string(json, NULL, number_formats[type].name);
    }
    json_close_array(json);
    if (outcome->different)
        json_difference(json, &outcome->first);
    json_uint(json, "presumed_host_bytes", outcome->presumed_host_bytes - unwritten_bytes(report));
    json_uint(json, "unchecked_bytes", outcome->unchecked.bytes);
    json_uint(json, "unwritten_bytes", unwritten_bytes(report));
    if (outcome->stuck_ns)
        json_stuck(json, outcome);
    if (outcome->fault) {
        json_open_object(json, "fault");
        json_string(json, "error", result_name(outcome->fault));
        json_launch(json, &outcome->history, outcome->history.launches);
        json_close_object(json);
    }
    json_times(json, report);
}

void report_json(struct buffer *out, const struct replay_report *report)
{
    const struct recording_index *index = report->index;
    const struct replay_outcome *outcome = report->outcome;
    struct json json = {.out = out};
    json_open_object(&json, NULL);
    json_uint(&json, "launches", outcome ? outcome->history.launches : index->launches);
    json_uint(&json, "readbacks", outcome ? outcome->readbacks : index->readbacks);
    json_uint(&json, "different", outcome ? outcome->different : 0);
    json_bool(&json, "complete", index->gaps.count == 0);
    json_open_array(&json, "gaps");
    ARRAY_EACH (gap, &index->gaps)
        json_string(&json, NULL, *gap);
    json_close_array(&json);
    json_open_array(&json, "added_waits");
    ARRAY_EACH (cause, &index->added_waits)
        json_string(&json, NULL, *cause);
    json_close_array(&json);
    json_string(&json, "recorded_fault", index->fault ? result_name(index->fault) : NULL);
    if (outcome)
        json_outcome(&json, report);
    else
        json_bool(&json, "compared", false);
    json_close_object(&json);
}
