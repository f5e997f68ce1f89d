#include "traces/report/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/demangle.h"
#include "base/text.h"

#define MAX_OPEN_CALLS 64 /* in JSON, for one process */

static void print_open_call(struct buffer *out, const struct trace_call *call)
{
    api_print_call(out, &call->encoded);
    if (call->kernel) {
        buffer_puts(out, ", launching ");
        describe_kernel(out, call->kernel);
    }
}

static void add_open_member(struct json *json, const struct trace_event *event)
{
    struct buffer text = {0};
    print_open_call(&text, &event->call);
    json_open_object(json, NULL);
    json_string(json, "function", event->call.encoded.function->symbol);
    json_string(json, "call", buffer_text(&text));
    json_uint(json, "thread", event->thread);
    json_uint(json, "depth", event->call.depth);
    json_uint(json, "start_ns", event->time);
    json_close_object(json);
    buffer_free(&text);
}

static void add_open_line(struct lines *lines, const char *label, const struct trace_event *event)
{
    struct buffer text = {0};
    text_duration(&text, event->time);
    buffer_puts(&text, ": ");
    print_open_call(&text, &event->call);
    lines_add(lines, "%s, thread %" PRIu32 ", since %s", label, event->thread, buffer_text(&text));
    buffer_free(&text);
}

static void survey_trace(struct report_job *job, struct trace_input *input, const char *label,
                         struct trace_survey *survey)
{
    size_t found = 0;
    for (const struct trace_event *event; (event = input_next(input));) {
        survey_add(survey, event);
        if (event->kind != TRACE_CALL || event->call.outcome != TRACE_IN_PROGRESS)
            continue;
        if (job->json && found++ < MAX_OPEN_CALLS)
            add_open_member(job->json, event);
        if (job->open_call_count++ < MAX_OPEN_LINES)
            add_open_line(&job->open_calls, label, event);
    }
}

static void open_process_member(struct json *json, const char *path,
                                const struct trace_facts *facts)
{
    json_open_object(json, NULL);
    json_string(json, "file", path);
    json_string(json, "program", facts->program);
    json_string(json, "host", facts->host);
    json_int(json, "pid", facts->pid);
    if (facts->rank >= 0)
        json_int(json, "rank", facts->rank);
    json_bool(json, "finished", facts->finished);
    json_bool(json, "truncated", facts->truncated || facts->stopped);
    json_bool(json, "stopped", facts->stopped);
    if (*facts->filter)
        json_string(json, "filter", facts->filter);
    json_uint(json, "dropped_calls", facts->dropped_calls);
    json_open_array(json, "in_progress");
}

static void close_process_member(const struct report_job *job, const struct summary *summary,
                                 const struct process_times *process)
{
    struct json *json = job->json;
    uint64_t calls = 0;
    const struct summary_row *row = NULL;
    for (size_t cursor = 0; (row = map_next(&summary->calls, &cursor, NULL));)
        calls += row->count;
    json_close_array(json);
    json_uint(json, "calls", calls);
    phases_print_json(json, job, process->phases, process->has_gpu_times);
    json_close_object(json);
}

static void note_facts(struct report_job *job, const struct trace_facts *facts)
{
    if (job->processes.count == 1) {
        buffer_puts(&job->program, facts->program);
        job->pid = facts->pid;
        if (job->inputs->paths.count == 1)
            describe_process(&job->title, facts);
        else
            buffer_printf(&job->title, "%zu processes", job->inputs->paths.count);
    }
    job->unfinished += !facts->finished;
    job->stopped += facts->stopped;
    job->truncated += facts->truncated;
    job->only_work += facts->only_work;
    job->dropped_calls += facts->dropped_calls;
    if (!*facts->filter)
        return;
    if (job->filtered++ == 0)
        buffer_puts(&job->filter, facts->filter);
    job->filters_differ |= strcmp(facts->filter, buffer_text(&job->filter)) != 0;
}

static bool read_again(struct report_job *job, const char *path, const struct trace_survey *survey,
                       uint64_t shift, struct summary *selected, struct error *error)
{
    struct trace_input input;
    bool done = input_open(&input, job->inputs, path, TRACE_BY_TIME, error);
    if (done)
        profile_read(job, &input, survey, shift, selected);
    done = done && input_check_quietly(&input, error);
    input_close(&input);
    return done;
}

/* `summary` gets the totals of the whole trace, or of the part that is selected. */
static bool read_twice(struct report_job *job, struct trace_input *input,
                       struct process_times *process, struct summary *summary, struct error *error)
{
    const struct trace_facts *facts = trace_facts(input->trace);
    uint64_t shift = facts->start_unix_ns - MIN(job->start_unix_ns, facts->start_unix_ns);
    struct trace_survey survey;
    survey_init(&survey, job->options->range);
    struct summary *selected = selects_part(job->options) ? summary : NULL;
    survey_trace(job, input, process->label, &survey);
    process->has_work = survey.has_work;
    process->has_gpu_times = survey.has_gpu_times;
    job->working += survey.has_work;
    job->untimed += survey.has_work && !survey.has_gpu_times;
    job->with_stacks += survey.has_work && facts->has_stacks;
    job->has_stacks |= facts->has_stacks;
    process->rank = facts->rank;
    if (facts->rank >= 0 && survey.has_work) {
        uint64_t end = shift + survey.end;
        job->last_rank_start = MAX(job->last_rank_start, shift);
        job->first_rank_end = job->first_rank_end ? MIN(job->first_rank_end, end) : end;
    }
    job->has_gpu_times |= survey.has_gpu_times;
    job->has_event_times |= facts->event_times;
    job->has_exact_times |= facts->exact_times;
    summary->memory.before_exit = !facts->finished || trace_lacks_end(facts);
    summary->memory.of_selection = selects_by_time(job->options);

    struct summary unselected = {0};
    struct summary *totals = selected ? &unselected : summary;
    bool done = input_total(input, totals, error);
    if (done) {
        progress_note(job, &process->progress, facts, &survey, totals);
        suspects_find(job, input, &survey, shift);
    }
    summary_free(&unselected);
    input_close(input);
    done = done && read_again(job, input->path, &survey, shift, selected, error);
    survey_free(&survey);
    return done;
}

static bool read_process(struct report_job *job, struct trace_input *input, struct error *error)
{
    const struct trace_facts *facts = trace_facts(input->trace);
    struct process_times *process = array_extend(&job->processes, 1);
    if (!process)
        return error_set(error, "out of memory");
    snprintf(process->label, sizeof process->label, facts->rank >= 0 ? "rank %d" : "pid %d",
             facts->rank >= 0 ? facts->rank : facts->pid);
    note_facts(job, facts);

    struct summary summary = {0};
    if (job->json)
        open_process_member(job->json, input->path, facts);
    bool done = read_twice(job, input, process, &summary, error);
    if (job->json)
        close_process_member(job, &summary, process);
    process->peak_bytes = highest_peak(&summary);
    spread_add(&job->spread, &summary, process->label);
    summary_free(&summary);
    return done
        && (!(job->spread.failed || job->profile.failed) || error_set(error, "out of memory"));
}

bool job_read(struct report_job *job, struct error *error)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    job->read_unix_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    job->inputs->bytes_to_read *= 2;
    job->start_unix_ns = UINT64_MAX;
    bool done =
        job->inputs->paths.count == 1 || inputs_start(job->inputs, &job->start_unix_ns, error);
    for (const char *path = NULL; done && (path = lines_next(&job->inputs->paths, path));) {
        struct trace_input input;
        done = input_open(&input, job->inputs, path, TRACE_BY_TIME, error)
            && read_process(job, &input, error);
        input_close(&input);
    }
    lag_find(job);
    const char *range = job->options->range;
    return done
        && (!range || job->profile.found_range
            || error_set(error, "--range %s: no NVTX range has that name; --by range lists them",
                         range));
}

bool process_counts(const struct report_job *job, const struct process_times *process)
{
    return process->has_work || job->working == 0;
}

size_t job_mean_times(const struct report_job *job, struct phase_times phases[PHASE_COUNT])
{
    size_t count = job->working > 0 ? job->working : job->processes.count;
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++) {
        struct phase_times sum = {0};
        ARRAY_EACH (process, &job->processes) {
            for (enum time_kind kind = 0; kind < TIME_KINDS && process_counts(job, process); kind++)
                sum.ns[kind] += process->phases[phase].ns[kind];
            sum.launches += process->phases[phase].launches;
        }
        for (enum time_kind kind = 0; kind < TIME_KINDS; kind++)
            phases[phase].ns[kind] = sum.ns[kind] / MAX(count, 1);
        if (!all_are_timed(job))
            phases[phase].ns[TIME_BUSY] = 0;
        phases[phase].launches = sum.launches / MAX(count, 1);
    }
    return count;
}

void job_free(struct report_job *job)
{
    ARRAY_EACH (trouble, &job->troubles)
        array_free(&trouble->suspects);
    array_free(&job->troubles);
    spread_free(&job->spread);
    profile_free(&job->profile);
    array_free(&job->processes);
    buffer_free(&job->title);
    buffer_free(&job->program);
    buffer_free(&job->filter);
    lines_free(&job->open_calls);
}
