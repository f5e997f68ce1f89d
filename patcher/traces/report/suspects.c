/*
 * The launches that may have faulted, or that may still run: those that no successful wait has seen
 * end. One reading of the trace finds how far each stream is known to have come, and a second
 * gathers what follows that. So the counts are exact, and no launch is held in memory.
 */
#include "traces/report/internal.h"

#include <inttypes.h>

#include "base/demangle.h"
#include "base/text.h"
#include "traces/mix.h"
#include "traces/report/stream_order.h"

/* Rows that are kept: of one process, and of all. Each process gets a few in any case. */
#define MAX_ROWS 4096
#define MAX_JOB_ROWS 65536
#define FEW_ROWS 16

#define MAX_KERNEL 60 /* in a line that must have room for the place too */

struct suspect_search {
    struct profile *profile;
    struct trouble *trouble;
    uint64_t until;
    struct ARRAY(uint64_t) ended; /* by stream */
    struct map rows;
};

static void add_suspect(struct suspect_search *search, const struct trace_event *event,
                        const struct sent_launch *launch)
{
    const struct traced_stream *stream = launch->stream;
    const struct place *place = stack_users_place(event->stack);
    const char *kernel = event->counted.kernel;
    const struct place *graph_place = stack_users_place(launch->graph_stack);
    uintptr_t key = mix(mix((uintptr_t)kernel, (uintptr_t)place), (uintptr_t)graph_place);
    key = mix(key, 2 * stream->index + event->counted.failed) >> 1;
    struct suspect *row = owning_map_at(&search->rows, key, sizeof *row);
    if (row && row->launches == 0)
        *row = (struct suspect){
            .kernel = map_intern(&search->profile->names, kernel ? kernel : SUMMARY_UNNAMED_KERNEL),
            .place = place,
            .graph_place = graph_place,
            .returned_fault = event->counted.failed,
            .stream = stream->handle,
            .knows_stream = !stream->is_unknown,
            .first = launch->number,
            .first_ns = launch->start,
        };
    search->profile->failed |= !row || !row->kernel;
    if (!row)
        return;
    row->launches++;
    row->last = launch->number;
    row->last_ns = launch->start;
    search->trouble->launches++;
}

/* Another thread may be inside a launch when the error is returned. Its kernel comes later. */
static void follow(struct suspect_search *search, const char *path, int home_device, bool gathers)
{
    struct error ignored;
    struct stream_order order = {.home_device = home_device};
    struct trace *trace = trace_open(path, TRACE_BY_TIME, &ignored);
    bool *is_late = NULL;
    struct map late_threads = {0};
    for (const struct trace_event *event; trace && (event = trace_next(trace));) {
        struct sent_launch launch;
        if (event->time > search->until) {
            is_late = owning_map_at(&late_threads, event->thread, sizeof *is_late);
            if (!is_late || (*is_late |= event->kind == TRACE_CALL && event->call.depth == 0)
                || event->kind != TRACE_COUNTED)
                continue;
        }
        if (!stream_order_add(&order, event, &launch) || !gathers)
            continue;
        size_t stream = launch.stream->index;
        if (stream >= search->ended.count || launch.number > search->ended.items[stream])
            add_suspect(search, event, &launch);
    }
    for (size_t i = 0; i < order.streams.count && !gathers; i++)
        array_push(&search->ended, stream_ended_until(order.streams.items[i]));
    search->trouble->is_complete &= trace && trace_check(trace, &ignored);
    search->profile->failed |= order.failed;
    owning_map_free(&late_threads, NULL);
    stream_order_free(&order);
    trace_close(trace);
}

/* A launch that returned the error has run only if launches block, so it comes last. */
static int latest_first(const void *left, const void *right)
{
    const struct suspect *a = left;
    const struct suspect *b = right;
    if (a->returned_fault != b->returned_fault)
        return a->returned_fault ? 1 : -1;
    return (a->last < b->last) - (a->last > b->last);
}

static int oldest_first(const void *left, const void *right)
{
    uint64_t a = ((const struct suspect *)left)->first;
    uint64_t b = ((const struct suspect *)right)->first;
    return (a > b) - (a < b);
}

/* A fault shows at the next call, while a kernel that hangs holds up all that come after it. */
static void keep_rows(struct report_job *job, struct trouble *trouble, const struct map *rows)
{
    struct suspects all = {0};
    const struct suspect *row = NULL;
    for (size_t cursor = 0; (row = map_next(rows, &cursor, NULL));)
        array_push(&all, *row);
    if (all.count > 0)
        qsort(all.items, all.count, sizeof *row, trouble->call.error ? latest_first : oldest_first);
    size_t room = job->suspect_rows < MAX_JOB_ROWS ? MAX_ROWS : FEW_ROWS;
    for (size_t i = 0; i < MIN(all.count, room); i++)
        array_push(&trouble->suspects, all.items[i]);
    job->suspect_rows += trouble->suspects.count;
    job->profile.failed |= all.failed || trouble->suspects.failed;
    array_free(&all);
}

/* A trace that lacks calls may lack the one with which a thread chose its device. */
static int home_device_of(const struct trace_survey *survey, bool is_whole)
{
    return is_whole                                   ? 0
         : __builtin_popcountll(survey->devices) == 1 ? __builtin_ctzll(survey->devices)
                                                      : NO_DEVICE;
}

void suspects_find(struct report_job *job, const struct trace_input *input,
                   const struct trace_survey *survey, uint64_t shift)
{
    const struct trace_facts *facts = trace_facts(input->trace);
    const struct trace_ending *ending = &survey->ending;
    bool has_fault = ending->fault.function;
    if (!has_fault && !is_stuck_in(&ending->wait, facts))
        return;
    struct trouble *trouble = array_extend(&job->troubles, 1);
    job->profile.failed |= !trouble;
    if (!trouble)
        return;
    *trouble = (struct trouble){
        .process = job->processes.count - 1,
        .shift = shift,
        .call = has_fault ? ending->fault : ending->wait,
        .is_complete = !facts->capped && !*facts->filter,
        .was_watched = has_fault ? facts->watches_faults : facts->watches_stalls,
    };
    noted_call_keep(&trouble->call, &job->profile);

    struct suspect_search search = {&job->profile, trouble,
                                    .until = has_fault ? ending->fault.end : survey->end};
    int home_device = home_device_of(survey, trouble->is_complete);
    follow(&search, input->path, home_device, false);
    follow(&search, input->path, home_device, true);
    keep_rows(job, trouble, &search.rows);
    owning_map_free(&search.rows, NULL);
    array_free(&search.ended);
}

/* ---- As text ---- */

static void append_origin(struct buffer *out, const struct place *place, bool in_full)
{
    if (!place)
        return;
    buffer_puts(out, " from ");
    (in_full ? describe_place : describe_place_briefly)(out, place);
}

static void add_heading(struct lines *lines, const struct report_job *job,
                        const struct trouble *trouble, bool in_full)
{
    const struct noted_call *call = &trouble->call;
    struct buffer text = {0};
    if (job->processes.count > 1)
        buffer_printf(&text, "In %s, ", job->processes.items[trouble->process].label);
    if (!call->error)
        buffer_printf(&text, "%s trace ends inside ", text.size > 0 ? "the" : "The");
    text_escape(&text, call->function);
    if (call->error) {
        buffer_puts(&text, " returned ");
        text_escape(&text, call->error);
        buffer_printf(&text, " at %.3f s", (double)(call->end + trouble->shift) / 1e9);
    }
    buffer_puts(&text, call->place ? ", called" : "");
    append_origin(&text, call->place, in_full);
    lines_add(lines, "%s.", buffer_text(&text));
    buffer_free(&text);

    const char *advice = trouble->was_watched ? ""
                       : !call->error         ? " cupatch run --watch=TIME tells what is running."
                       : trouble->suspects.count > 1 ? " CUPATCH_WATCH=1 tells which."
                                                     : "";
    const char *doubt = trouble->is_complete ? "" : ", as far as the trace has them";
    if (trouble->launches == 0)
        lines_add(lines, "  No launch follows the last good wait%s.", doubt);
    else
        lines_add(lines, "  Suspects: %" PRIu64 " launch%s since the last good wait%s%s.%s",
                  trouble->launches, trouble->launches == 1 ? "" : "es", doubt,
                  trouble->suspects.count == 1 ? ""
                  : call->error                ? ", the latest first"
                                               : ", the oldest first",
                  advice);
}

static void add_row(struct lines *lines, const struct suspect *row, bool with_stream, bool in_full)
{
    struct buffer name = {0};
    struct buffer text = {0};
    (in_full ? describe_kernel : describe_kernel_briefly)(&name, row->kernel);
    append_cut(&text, buffer_text(&name), name.size, in_full ? SIZE_MAX : MAX_KERNEL);
    append_origin(&text, row->place, in_full);
    if (row->graph_place && row->graph_place != row->place) {
        buffer_puts(&text, ", in a graph launched");
        append_origin(&text, row->graph_place, in_full);
    }
    if (with_stream && row->knows_stream)
        buffer_printf(&text, ", in stream %#" PRIx64, row->stream);
    lines_add(lines, "    %" PRIu64 " of %s", row->launches, buffer_text(&text));
    if (row->returned_fault)
        lines_add(lines, "      That launch returned the error, so it ran only if launches block, "
                         "as with CUDA_LAUNCH_BLOCKING=1.");
    buffer_free(&name);
    buffer_free(&text);
}

static void add_trouble(struct lines *lines, const struct report_job *job,
                        const struct trouble *trouble, size_t rows)
{
    uint64_t left = trouble->launches;
    bool has_streams = false;
    ARRAY_EACH (row, &trouble->suspects)
        has_streams |= row->stream != trouble->suspects.items->stream;
    add_heading(lines, job, trouble, rows == SIZE_MAX);
    for (size_t i = 0; i < MIN(rows, trouble->suspects.count); i++) {
        add_row(lines, &trouble->suspects.items[i], has_streams, rows == SIZE_MAX);
        left -= trouble->suspects.items[i].launches;
    }
    if (left > 0)
        lines_add(lines, "    %" PRIu64 " more%s", left,
                  rows < trouble->suspects.count ? "; --all lists them" : "");
}

/* A fault matters more than the waits that it causes, and those more in a rank that is behind. */
static const struct trouble *worst_trouble(const struct report_job *job)
{
    const struct trouble *worst = job->troubles.items;
    ARRAY_EACH (trouble, &job->troubles) {
        bool is_earlier = trouble->call.end + trouble->shift < worst->call.end + worst->shift;
        bool is_behind = job->processes.items[trouble->process].progress.is_behind
                      && !job->processes.items[worst->process].progress.is_behind;
        if (trouble->call.error ? !worst->call.error || is_earlier
                                : !worst->call.error && is_behind)
            worst = trouble;
    }
    return worst;
}

void suspects_list(struct lines *lines, const struct report_job *job, size_t rows)
{
    const struct trouble *worst = worst_trouble(job);
    size_t others = job->troubles.count - 1;
    if (!worst || (worst->launches == 0 && !worst->call.error && others == 0))
        return;
    add_trouble(lines, job, worst, rows);
    ARRAY_EACH (trouble, &job->troubles)
        if (rows == SIZE_MAX && trouble != worst)
            add_trouble(lines, job, trouble, rows);
    if (rows != SIZE_MAX && others > 0)
        lines_add(lines, "  %zu more process%s a fault or ended in a wait; --all lists them.",
                  others, others == 1 ? " had" : "es had");
}

/* ---- As JSON ---- */

static void print_row(struct json *json, const struct suspect *row, uint64_t shift)
{
    json_open_object(json, NULL);
    json_string(json, "kernel", row->kernel);
    if (row->place)
        place_print_json(json, row->place);
    if (row->graph_place) {
        json_open_object(json, "graph_launch");
        place_print_json(json, row->graph_place);
        json_close_object(json);
    }
    if (row->returned_fault)
        json_bool(json, "returned_error", true);
    if (row->knows_stream)
        json_uint(json, "stream", row->stream);
    json_uint(json, "launches", row->launches);
    json_uint(json, "first_ns", row->first_ns + shift);
    json_uint(json, "last_ns", row->last_ns + shift);
    json_close_object(json);
}

void suspects_print_json(struct json *json, const struct report_job *job)
{
    json_open_array(json, "suspects");
    ARRAY_EACH (trouble, &job->troubles) {
        json_open_object(json, NULL);
        json_uint(json, "process", trouble->process);
        json_string(json, "call", trouble->call.function);
        if (trouble->call.error)
            json_string(json, "error", trouble->call.error);
        if (trouble->call.place)
            place_print_json(json, trouble->call.place);
        json_uint(json, "thread", trouble->call.thread);
        json_uint(json, "launches", trouble->launches);
        json_bool(json, "complete", trouble->is_complete);
        json_open_array(json, "kernels");
        ARRAY_EACH (row, &trouble->suspects)
            print_row(json, row, trouble->shift);
        json_close_array(json);
        json_close_object(json);
    }
    json_close_array(json);
}
