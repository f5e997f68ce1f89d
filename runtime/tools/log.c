/*
 * CUPATCH_LOG: a line for each call. A call's line stands before those of the calls that it made,
 * but needs its result, so a thread gathers lines until its outermost call returns.
 */
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/filter.h"
#include "base/clock.h"
#include "base/per_thread.h"
#include "format/log_line.h"
#include "model/tool.h"
#include "tools/output/describe.h"
#include "tools/output/output.h"

struct thread_log {
    struct buffer gathered;
    struct buffer line;
    uint64_t written; /* bytes so far, so that a place among the lines survives a write */
    unsigned level;
    volatile bool changing; /* `gathered` */
};

enum scratch {
    START_TIME,
    PLACE,
    LEVEL,
};

static const char *filter;
static struct output output;
static struct per_thread threads;
static _Thread_local void *own_block;
static _Thread_local int other_thread_id; /* -1 on the main thread; 0 until known */

static void flush(struct thread_log *log)
{
    if (log->gathered.size > 0)
        output_write(&output, log->gathered.data, log->gathered.size);
    log->written += log->gathered.size;
    buffer_truncate(&log->gathered, 0);
}

static uint32_t other_thread(void)
{
    if (other_thread_id == 0) {
        int id = (int)syscall(SYS_gettid);
        other_thread_id = id == getpid() ? -1 : id;
    }
    return other_thread_id > 0 ? (uint32_t)other_thread_id : 0;
}

static void insert(struct thread_log *log, uint64_t place)
{
    size_t size = log->gathered.size;
    size_t at = place - log->written <= size ? place - log->written : size;
    if (log->line.failed || !buffer_extend(&log->gathered, log->line.size))
        return;
    memmove(log->gathered.data + at + log->line.size, log->gathered.data + at, size - at);
    memcpy(log->gathered.data + at, log->line.data, log->line.size);
}

static void leave(void *context, struct cupatch_call *call)
{
    (void)context;
    uint64_t duration = clock_nanoseconds() - call->scratch[START_TIME];
    struct thread_log *log = own_block;
    if (output.state == OUTPUT_STOPPED)
        tool_stop(TOOL_LOG);
    if (!log || output.state == OUTPUT_STOPPED)
        return;

    log->level = (unsigned)call->scratch[LEVEL];
    buffer_truncate(&log->line, 0);
    log_line_begin(&log->line, log->level);
    describe_call(&log->line, call, call->function->flags & CUPATCH_LAUNCH ? work_of(call) : NULL);
    log_line_end(&log->line, call->function->flags & CUPATCH_UNKNOWN ? NULL : &duration,
                 other_thread());

    log->changing = true;
    insert(log, call->scratch[PLACE]);
    if (log->level == 0 || log->gathered.size > LOG_MAX_GATHERED)
        flush(log);
    log->changing = false;
}

/* Lines that were being moved or written are given up. */
static void call_left(const struct cupatch_call *call)
{
    struct thread_log *log = own_block;
    if (log && log->changing) {
        log->written += log->gathered.size;
        buffer_truncate(&log->gathered, 0);
        log->changing = false;
    }
    if (log && log->level > call->depth)
        log->level = call->depth;
}

static void enter(void *context, struct cupatch_call *call)
{
    output_notice(&output, call->function);
    struct thread_log *log = per_thread_get(&threads, &own_block);
    call->scratch[PLACE] = log ? log->written + log->gathered.size : 0;
    call->scratch[LEVEL] = log ? log->level++ : 0;
    call->scratch[START_TIME] = clock_nanoseconds();
    if (call->function->flags & CUPATCH_UNKNOWN)
        leave(context, call);
}

static bool wants(void *context, const struct cupatch_function *function)
{
    (void)context;
    output_notice(&output, function);
    return api_filter_selects(filter, function);
}

static void after_fork(void)
{
    output_after_fork(&output);
    per_thread_abandon(&threads, &own_block);
    other_thread_id = 0;
}

/* exit may have been called from inside a call. */
static void stop(void)
{
    if (own_block)
        flush(own_block);
    output_finish(&output);
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    filter = settings_text(settings, SETTING_FILTER);
    if (!output_init(&output, SETTING_LOG, settings_text(settings, SETTING_LOG), error))
        return TOOL_FAILED;
    per_thread_init(&threads, sizeof(struct thread_log));
    return TOOL_STARTED;
}

const struct tool log_tool = {
    .setting = SETTING_LOG,
    .start = start,
    .stop = stop,
    .after_fork = after_fork,
    .calls_only = true,
    .call_left = call_left,
    .observer = {.wants = wants, .enter = enter, .exit = leave},
};
