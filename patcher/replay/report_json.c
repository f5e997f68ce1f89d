#include "replay/report.h"

#include "base/json.h"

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

static void json_differing(struct json *json, const struct differing_points *points)
{
    json_open_array(json, "differs_after");
    ARRAY_EACH (point, points) {
        json_open_object(json, NULL);
        json_uint(json, "launch", point->launch);
        json_string(json, "kernel", point->name);
        json_close_object(json);
    }
    json_close_array(json);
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
    json_differing(json, &outcome->differing);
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
    if (report->findings)
        findings_json(json, report->findings, false);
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

void difference_json(struct buffer *out, const struct replay_report reports[2])
{
    struct json json = {.out = out};
    json_open_object(&json, NULL);
    json_uint(&json, "launches", reports->findings->launches);
    json_bool(&json, "compared", reports->findings->launches > 0);
    json_bool(&json, "complete", reports[0].index->gaps.count + reports[1].index->gaps.count == 0);
    json_bool(&json, "reproduced", is_reproduced(&reports[0]) && is_reproduced(&reports[1]));
    findings_json(&json, reports->findings, true);
    json_close_object(&json);
}
