/* CUPATCH_TRACE: its start, its end, and what a fork does to it. */
#include "tools/trace/calls.h"

#include "api/filter.h"

static const char *filter;

static bool wants(void *context, const struct cupatch_function *function)
{
    (void)context;
    store_notice(function);
    return api_filter_selects(filter, function);
}

/* Other threads may still be writing, so only this one's block can be sealed. */
static void stop(void)
{
    define_placements();
    store_finish(!tools_missed_exit);
    struct thread_writer *writer = own_writer ? writer_open() : NULL;
    if (!writer)
        return;
    if (writer_restart(writer, 0) && writer->depth == 0)
        store_seal(writer->block);
    writer_close(writer);
}

/* The trace has no more calls open than there are around this one. A record says so, since this
 * one gets no end of its own if the tool was in the middle of a step. After exit it stays in
 * progress. */
static void call_left(const struct cupatch_call *call)
{
    struct thread_writer *writer = own_writer;
    if (writer)
        writer->offer.function = 0;
    if (writer && writer->depth > call->depth)
        writer->depth = (uint8_t)call->depth;
    if (writer && call->flags & CUPATCH_UNWOUND && writer_open()) {
        struct trace_record record = {0};
        writer_add(writer, TRACE_RECORD_LEFT, &record, sizeof record, trace_clock_ticks());
        writer_close(writer);
    }
}

static void after_fork(void)
{
    store_after_fork();
    define_after_fork();
    writers_after_fork();
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    filter = settings_text(settings, SETTING_FILTER);
    if (!store_init(settings, error))
        return TOOL_FAILED;
    writers_init();
    nvtx_start();
    return TOOL_STARTED;
}

const struct tool trace_tool = {
    .setting = SETTING_TRACE,
    .start = start,
    .stop = stop,
    .after_fork = after_fork,
    .observer = {.wants = wants, .enter = trace_call_enter, .exit = trace_call_exit},
    .fast = {trace_fast_path, count_entry},
    .call_left = call_left,
    .memory_changed = trace_add_memory,
    .pool_found = trace_add_pool,
    .block_changed = trace_add_block,
    .error_found = define_memory_error,
    .copied = trace_add_copy,
    .annotated = trace_add_annotation,
    .read_clock = trace_clock_ticks,
    .work_timed = trace_add_span,
};
