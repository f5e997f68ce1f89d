/* CUPATCH_STATS: keeps running totals on a sheet, and at exit puts the full ones in their place. */
#include "tools/stats/stats.h"

#include <stdio.h>
#include <string.h>

#include "api/filter.h"
#include "api/values.h"
#include "base/lock.h"
#include "base/per_thread.h"
#include "base/text.h"
#include "format/trace/layout.h"
#include "model/tool.h"
#include "tools/output/tick_clock.h"
#include "tools/stats/sheet.h"

struct thread_stats {
    uint64_t launches; /* for work_is_innermost */
    bool failing;      /* the launch being reported */
};

enum scratch {
    START_TIME,
    TALLY,
    LAUNCHES,
};

enum column {
    COUNT,
    ERRORS,
    TOTAL_NS,
};

static const char *filter;
static bool as_json;
static struct output output;
static struct per_thread threads;
#define own_block (dispatch_thread.stats_block)
static uint64_t newest_changes[MEMORY_DEVICES]; /* their serials, with the lock */

static struct tick_clock call_clock;
static _Atomic uint64_t tick;     /* as tick_clock_measure gives it */
static _Atomic uint64_t tick_due; /* the time at which it is measured again */

/* The tick is measured whenever the clock's age has doubled. So the measure spans at least half of
 * any call, and a long call is timed as exactly as a short one. */
static uint64_t nanoseconds_since(uint64_t start)
{
    uint64_t now = tick_clock_read(&call_clock);
    if (now >= tick_due) {
        tick = tick_clock_measure(&call_clock);
        tick_due = now + (now - call_clock.start_ticks);
    }
    return now > start ? trace_ticks_to_ns(tick, now - start) : 0;
}

static struct tally *copy_tally(enum copy_direction direction)
{
    return sheet_tally(SECTION_COPIES, direction + 1, copy_direction_key(direction), false);
}

static void notice(const struct cupatch_function *function)
{
    for (int i = 0; as_json && output.state == OUTPUT_UNCLAIMED && i < COPY_DIRECTIONS; i++)
        copy_tally(i);
    output_notice(&output, function);
    sheet_open();
}

/* The count goes up here, so that a call that never returns is not lost. */
static void enter(void *context, struct cupatch_call *call)
{
    (void)context;
    const struct cupatch_function *function = call->function;
    notice(function);
    struct thread_stats *stats = per_thread_get(&threads, &own_block);
    struct tally *tally = stats ? sheet_tally(SECTION_CALLS, (uintptr_t)function, function->symbol,
                                              function->flags & CUPATCH_UNKNOWN)
                                : NULL;
    call->scratch[TALLY] = (uintptr_t)tally;
    if (tally) {
        cell_add(&tally->cells[COUNT], 1);
        call->scratch[LAUNCHES] = stats->launches;
        call->scratch[START_TIME] = tick_clock_read(&call_clock);
    }
}

static void count_kernel(void *context, const char *name, const struct stack *stack)
{
    (void)stack;
    struct thread_stats *stats = context;
    name = name ? name : SUMMARY_UNNAMED_KERNEL;
    struct tally *tally = sheet_tally(SECTION_KERNELS, (uintptr_t)name, name, false);
    if (tally) {
        cell_add(&tally->cells[COUNT], 1);
        cell_add(&tally->cells[ERRORS], stats->failing);
    }
}

static void leave(void *context, struct cupatch_call *call)
{
    (void)context;
    struct tally *tally = (struct tally *)call->scratch[TALLY];
    struct thread_stats *stats = own_block;
    if (!tally || !stats)
        return;

    cell_add_roughly(&tally->cells[TOTAL_NS], nanoseconds_since(call->scratch[START_TIME]));
    if (call->flags & CUPATCH_UNWOUND)
        return;
    stats->failing = api_failed(call->function, call->result);
    cell_add(&tally->cells[ERRORS], stats->failing);
    if (runs_kernels(call->function)
        && work_is_innermost(&stats->launches, call->scratch[LAUNCHES]))
        work_each_kernel(work_of(call), count_kernel, stats);
}

static bool wants(void *context, const struct cupatch_function *function)
{
    (void)context;
    notice(function);
    return api_filter_selects(filter, function);
}

static void memory_changed(const struct memory_change *change)
{
    char name[16] = "";
    uint64_t values[TALLY_COLUMNS] = {change->now.peak_bytes, change->now.unfreed_allocations,
                                      change->now.unfreed_bytes};
    global_lock();
    uint64_t *newest = &newest_changes[change->device];
    if (*newest == 0)
        snprintf(name, sizeof name, "%d", change->device);
    struct tally *tally = sheet_tally(SECTION_MEMORY, (uintptr_t)newest, name, false);
    if (tally && change->serial > *newest) {
        *newest = change->serial;
        for (size_t i = 0; i < TALLY_COLUMNS; i++)
            cell_set(&tally->cells[i], values[i]);
    }
    global_unlock();
}

static void copied(enum copy_direction direction, uint64_t bytes, bool pageable)
{
    (void)pageable;
    struct tally *tally = copy_tally(direction);
    if (tally) {
        cell_add(&tally->cells[0], 1);
        cell_add(&tally->cells[1], bytes);
    }
}

static void add_section(struct summary *summary, enum section section,
                        struct summary_row *(*row_of)(struct summary *, const char *))
{
    global_lock();
    ARRAY_EACH (tally, sheet_tallies(section)) {
        struct summary_row *row = row_of(summary, (*tally)->name);
        row->count = (*tally)->cells[COUNT].value;
        row->errors = (*tally)->cells[ERRORS].value;
        row->total_ns = (*tally)->cells[TOTAL_NS].value;
        row->unknown = (*tally)->unknown;
    }
    global_unlock();
}

static void print(struct buffer *out, const struct summary *summary)
{
    if (!as_json) {
        stats_print_heading(out);
        summary_print_table(out, summary);
        return;
    }
    struct json json = {.out = out};
    stats_open_json(&json);
    summary_print_json(&json, summary);
    json_close_object(&json);
}

static void stop(void)
{
    static struct summary summary; /* too large for a small stack */
    if (!output_finish(&output))
        return;
    memset(&summary, 0, sizeof summary);
    add_section(&summary, SECTION_CALLS, summary_call);
    add_section(&summary, SECTION_KERNELS, summary_kernel);
    memory_read(&summary.memory);
    memory_read_leaks(&summary.memory);
    tools_summarize(&summary);

    struct buffer text = {0};
    print(&text, &summary);
    sheet_replace(&text);
    buffer_free(&text);
    summary_free(&summary);
}

bool stats_go_to_stream(void)
{
    return tool_runs(TOOL_STATS) && output_is_stream(&output);
}

void stats_print_early(void)
{
    sheet_print();
}

static void after_fork(void)
{
    sheet_after_fork();
    memset(newest_changes, 0, sizeof newest_changes);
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
    sheet_init(&output, as_json);
    tick_clock_start(&call_clock);
    per_thread_init(&threads, sizeof(struct thread_stats));
    return TOOL_STARTED;
}

const struct tool stats_tool = {
    .setting = SETTING_STATS,
    .start = start,
    .stop = stop,
    .after_fork = after_fork,
    .observer = {.wants = wants, .enter = enter, .exit = leave},
    .memory_changed = memory_changed,
    .copied = copied,
};
