/* CUPATCH_STATS: totals at exit. Each thread counts for itself, and the counts are added
 * up last. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/filter.h"
#include "api/values.h"
#include "base/clock.h"
#include "base/per_thread.h"
#include "base/text.h"
#include "model/tool.h"
#include "tools/output/output.h"

#define STATS_VERSION 1

/* Written by one thread, and read at exit while that may still run. */
struct tally {
    _Atomic uint64_t count;
    _Atomic uint64_t errors;
    _Atomic uint64_t total_ns;
};

struct thread_stats {
    struct map calls;   /* by function */
    struct map kernels; /* by name */
    uint64_t launches;  /* for work_is_innermost */
    bool failing;       /* the launch being reported */
};

enum scratch {
    START_TIME,
    TALLY,
    LAUNCHES,
};

static const char *filter;
static bool as_json;
static struct output output;
static struct per_thread threads;
static _Thread_local void *own_block;

static void add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static struct tally *new_tally(struct map *tallies, const void *key)
{
    struct tally *tally = calloc(1, sizeof *tally);
    if (tally && map_put(tallies, (uintptr_t)key, tally))
        return tally;
    free(tally);
    return NULL;
}

/* The count goes up here, so that a call that never returns is not lost. */
static void enter(void *context, struct cupatch_call *call)
{
    (void)context;
    output_notice(&output, call->function);
    struct thread_stats *stats = per_thread_get(&threads, &own_block);
    struct tally *tally = stats ? map_get(&stats->calls, (uintptr_t)call->function) : NULL;
    if (stats && !tally)
        tally = new_tally(&stats->calls, call->function);

    call->scratch[TALLY] = (uintptr_t)tally;
    if (tally) {
        add(&tally->count, 1);
        call->scratch[LAUNCHES] = stats->launches;
        call->scratch[START_TIME] = clock_nanoseconds();
    }
}

static void count_kernel(void *context, const char *name)
{
    struct thread_stats *stats = context;
    name = name ? name : SUMMARY_UNNAMED_KERNEL;
    struct tally *tally = map_get(&stats->kernels, (uintptr_t)name);
    if (tally || (tally = new_tally(&stats->kernels, name))) {
        add(&tally->count, 1);
        add(&tally->errors, stats->failing);
    }
}

static void leave(void *context, struct cupatch_call *call)
{
    (void)context;
    struct tally *tally = (struct tally *)call->scratch[TALLY];
    struct thread_stats *stats = own_block;
    if (!tally || !stats)
        return;

    add(&tally->total_ns, clock_nanoseconds() - call->scratch[START_TIME]);
    if (call->flags & CUPATCH_UNWOUND)
        return;
    stats->failing = api_failed(call->function, call->result);
    add(&tally->errors, stats->failing);
    if (runs_kernels(call->function)
        && work_is_innermost(&stats->launches, call->scratch[LAUNCHES]))
        work_each_kernel(work_of(call), count_kernel, stats);
}

static bool wants(void *context, const struct cupatch_function *function)
{
    (void)context;
    output_notice(&output, function);
    return api_filter_selects(filter, function);
}

static void add_tally(struct summary_row *row, const struct tally *tally)
{
    row->count += tally->count;
    row->errors += tally->errors;
    row->total_ns += tally->total_ns;
}

static void add_thread(struct summary *summary, const struct thread_stats *stats)
{
    uintptr_t key = 0;
    const struct tally *tally = NULL;
    for (size_t cursor = 0; (tally = map_next(&stats->calls, &cursor, &key));) {
        const struct cupatch_function *function = (const void *)key;
        struct summary_row *row = summary_call(summary, function->symbol);
        add_tally(row, tally);
        row->unknown |= (function->flags & CUPATCH_UNKNOWN) != 0;
    }
    for (size_t cursor = 0; (tally = map_next(&stats->kernels, &cursor, &key));)
        add_tally(summary_kernel(summary, (const char *)key), tally);
}

static void print(struct buffer *out, const struct summary *summary)
{
    if (!as_json) {
        buffer_puts(out, "CUDA calls of ");
        text_escape(out, program_invocation_short_name);
        buffer_printf(out, ", process %d\n", (int)getpid());
        summary_print_table(out, summary);
        return;
    }
    struct json json = {.out = out};
    json_open_object(&json, NULL);
    json_uint(&json, "version", STATS_VERSION);
    json_string(&json, "program", program_invocation_short_name);
    json_int(&json, "pid", getpid());
    summary_print_json(&json, summary);
    json_close_object(&json);
}

static void stop(void)
{
    if (!output_finish(&output))
        return;
    struct summary summary = {0};
    for (const void *stats = NULL; (stats = per_thread_next(&threads, stats));)
        add_thread(&summary, stats);
    memory_read(&summary.memory);
    tools_summarize(&summary);

    struct buffer text = {0};
    print(&text, &summary);
    output_write(&output, text.data, text.size);
    buffer_free(&text);
    summary_free(&summary);
}

static void after_fork(void)
{
    output_after_fork(&output);
    per_thread_abandon(&threads, &own_block);
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    const char *name = settings_text(settings, SETTING_STATS);
    filter = settings_text(settings, SETTING_FILTER);
    as_json = text_ends_with(name, ".json");
    if (!output_init(&output, SETTING_STATS, name, error))
        return TOOL_FAILED;
    return per_thread_init(&threads, sizeof(struct thread_stats))
             ? TOOL_STARTED
             : tool_lacks_thread_key(SETTING_STATS, error);
}

const struct tool stats_tool = {
    .setting = SETTING_STATS,
    .start = start,
    .stop = stop,
    .after_fork = after_fork,
    .observer = {.wants = wants, .enter = enter, .exit = leave},
    .counts_copies = true,
};
