#include "api/walk.h"
#include "traces/report/pass.h"

/* CUDA_ERROR_DEINITIALIZED, and cudaErrorCudartUnloading. */
#define SHUT_DOWN 4

static struct thread_profile *thread_of(struct profile_pass *pass, uint32_t id)
{
    if (!pass->thread || pass->thread_id != id)
        pass->thread = owning_map_at(&pass->threads, id, sizeof *pass->thread);
    pass->thread_id = id;
    pass->profile->failed |= !pass->thread;
    return pass->thread ? pass->thread : &pass->spare;
}

/* ---- Calls ---- */

/* NULL when out of memory. */
__attribute__((noinline)) static const struct function_rows *
make_rows(struct profile_pass *pass, const struct cupatch_function *function)
{
    size_t known = pass->functions.count;
    struct function_rows *rows =
        function->id < known || array_extend(&pass->functions, function->id + 1 - known)
            ? &pass->functions.items[function->id]
            : NULL;
    if (rows && !rows->times) {
        const char *name = map_intern(&pass->profile->names, function->symbol);
        rows->times = name
                        ? owning_map_at(&pass->profile->calls, (uintptr_t)name, sizeof *rows->times)
                        : NULL;
        if (rows->times)
            rows->times->name = name;
        rows->selected = pass->selected ? summary_call(pass->selected, function->symbol) : NULL;
    }
    pass->profile->failed |= !rows || !rows->times;
    return rows && rows->times ? rows : NULL;
}

static const struct function_rows *rows_of(struct profile_pass *pass,
                                           const struct cupatch_function *function)
{
    bool is_made =
        function->id < pass->functions.count && pass->functions.items[function->id].times;
    return is_made ? &pass->functions.items[function->id] : make_rows(pass, function);
}

static void add_wait(struct profile_pass *pass, struct thread_profile *thread)
{
    const struct last_call *call = &thread->last;
    cover_host(pass, TIME_WAITING, call->start, call->end);
    bool is_nested = call->start < thread->wait_end;
    thread->wait_end = MAX(thread->wait_end, call->end);
    if (is_nested)
        return;
    struct line_times *line = line_of(pass, call->stack);
    add_occurrence(&line->waits, call->end - call->start, 0);
    line->still_waits |= call->is_open;
    if (phase_at(pass, call->start) == PHASE_STEADY) {
        pass->profile->still_waits |= call->is_open;
        add_occurrence(&line->steady_waits, call->end - call->start, 0);
        add_occurrence(&pass->profile->waits, call->end - call->start, 0);
        thread->outermost->waits++;
    }
}

/* Memory from a pool is cheap, and so is left out. A free is no allocation, but is part of its
 * cost. */
static void add_allocation(struct profile_pass *pass, struct thread_profile *thread,
                           enum meaning meaning)
{
    const struct last_call *call = &thread->last;
    bool allocates = meaning == MEANING_ALLOCATES || meaning == MEANING_ALLOCATES_MANAGED
                  || meaning == MEANING_ALLOCATES_HOST || meaning == MEANING_REGISTERS_HOST
                  || meaning == MEANING_CREATES_ARRAY || meaning == MEANING_CREATES_PHYSICAL;
    if ((!allocates && !(meaning == MEANING_FREES && call->blocks))
        || call->start < thread->allocation_end || phase_at(pass, call->start) != PHASE_STEADY)
        return;
    thread->allocation_end = call->end;
    thread->outermost->allocations += allocates;
    pass->profile->allocations.count += allocates;
    pass->profile->allocations.ns += call->end - call->start;
    if (allocates)
        add_occurrence(&line_of(pass, call->stack)->steady_allocations, call->end - call->start, 0);
}

static void count_call(struct summary_row *row, const struct trace_call *call)
{
    const struct api_encoded_call *encoded = &call->encoded;
    row->count++;
    row->errors += encoded->returned && api_failed(encoded->function, encoded->result);
    row->total_ns += call->duration;
    row->unknown |= call->outcome == TRACE_UNTIMED;
    row->counted |= call->counted;
}

/* A question that fails has been answered, and at exit libraries clean up after CUDA has. */
static void note_failure(struct profile *profile, struct call_times *times,
                         const struct api_encoded_call *call, enum meaning meaning)
{
    if (!call->returned || !api_failed(call->function, call->result) || meaning == MEANING_POLLS
        || only_asks_or_registers(meaning)
        || (call->result == SHUT_DOWN && call->function->api != CUPATCH_NVRTC_API))
        return;
    const char *error = api_enum_name(call->function->result, (int64_t)call->result);
    if (times->failures++ == 0 && error)
        times->first_error = map_intern(&profile->names, error);
}

void host_add_call(struct profile_pass *pass, const struct trace_event *event)
{
    const struct trace_call *call = &event->call;
    const struct function_note *note = function_note(&pass->notes, call->encoded.function);
    struct thread_profile *thread = thread_of(pass, event->thread);
    uint64_t start = pass->now;
    uint64_t end = MIN(call_end(call, start), MAX(start, pass->bounds[PHASE_COUNT]));
    const struct function_rows *rows =
        ranges_select(&pass->ranges) && selects_call(&pass->selector, event)
            ? rows_of(pass, call->encoded.function)
            : NULL;
    if (rows && rows->selected)
        count_call(rows->selected, call);
    if (call->counted)
        return;
    if (note->meaning == MEANING_LAUNCHES_GRAPH && call->encoded.function->api == CUPATCH_DRIVER_API
        && call->encoded.returned && call->encoded.result == 0)
        launches_now(pass)->graphs++;
    thread->last = (struct last_call){start,
                                      end,
                                      event->stack,
                                      note->sends_work,
                                      !note->has_stream,
                                      rows != NULL,
                                      note->meaning == MEANING_LAUNCHES_GRAPH,
                                      call->outcome == TRACE_IN_PROGRESS};
    if (!rows)
        return;

    if (call->depth == 0 || start >= thread->outermost_end) {
        thread->outermost = rows->times;
        thread->outermost_end = end;
        add_occurrence(phase_at(pass, start) == PHASE_STEADY ? &rows->times->steady
                                                             : &rows->times->other,
                       end - start, 0);
        cover_host(pass, TIME_IN_CALLS, start, end);
        pass->profile->still_calls |= thread->last.is_open;
        if (call->encoded.result != 0)
            note_failure(pass->profile, rows->times, &call->encoded, note->meaning);
        if (pass->ranges.wanted)
            cover_host(pass, TIME_WALL, start, end);
    }
    if (note->meaning == MEANING_WAITS)
        add_wait(pass, thread);
    else if (!note->sends_work)
        add_allocation(pass, thread, note->meaning);
}

/* Their counts have no times, so only a filter can apply to them. */
void host_add_counted_calls(struct profile_pass *pass, const struct trace *trace)
{
    struct trace_count count;
    for (size_t cursor = 0; trace_next_count(trace, &cursor, &count);) {
        if (count.calls == 0 || !selects_function(&pass->selector, count.function))
            continue;
        struct summary_row *row = summary_call(pass->selected, count.function->symbol);
        row->count = count.calls;
        row->counted = true;
    }
}

/* ---- Kernels and copies, as they are sent ---- */

static void add_copy(struct profile_pass *pass, struct thread_profile *thread,
                     const struct trace_counted *copy, struct line_times *line)
{
    const struct last_call *call = &thread->last;
    bool has_call = call->sends_work && call->is_selected;
    if (pass->selected) {
        pass->selected->memory.copies[copy->direction].count++;
        pass->selected->memory.copies[copy->direction].bytes += copy->bytes;
    }
    add_occurrence(&line->copies, 0, copy->bytes);
    if (copy->pageable) {
        add_occurrence(&pass->profile->pageable, 0, copy->bytes);
        add_occurrence(&line->pageable, 0, copy->bytes);
    }
    if (copy->pageable && phase_at(pass, pass->now) == PHASE_STEADY) {
        add_occurrence(&pass->profile->steady_pageable, 0, copy->bytes);
        add_occurrence(&line->steady_pageable, 0, copy->bytes);
    }
    /* Even an asynchronous copy to pageable memory returns only when it is done. */
    bool waits = call->blocks ? copy->direction != COPY_DEVICE_TO_DEVICE
                              : copy->pageable && copy->direction == COPY_DEVICE_TO_HOST;
    if (has_call && waits)
        add_wait(pass, thread);
}

/* CUPATCH_FILTER may have left out the call that sent it. */
void host_add_sent(struct profile_pass *pass, const struct trace_event *event)
{
    struct thread_profile *thread = thread_of(pass, event->thread);
    const struct trace_counted *sent = &event->counted;
    if (sent->direction == COPY_DIRECTIONS && !sent->failed) {
        launches_now(pass)->kernels++;
        launches_now(pass)->graph_kernels += thread->last.launches_graph || pass->lacks_calls;
    }
    if (thread->last.sends_work ? !thread->last.is_selected
                                : pass->selector.selection->filter || !selects_now(pass))
        return;
    struct line_times *line = line_of(pass, event->stack);
    if (sent->direction != COPY_DIRECTIONS) {
        add_copy(pass, thread, sent, line);
        return;
    }
    line->launches++;
    if (pass->job->flames)
        flame_at(pass, event->stack, sent->kernel)->launches++;
    pass->process->phases[phase_at(pass, pass->now)].launches++;
    if (pass->selected) {
        struct summary_row *row = kernel_row(pass, sent->kernel);
        row->count++;
        row->errors += sent->failed;
    }
}
