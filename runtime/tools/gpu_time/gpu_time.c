/* Which of the driver's calls are timed, when their times are collected, and the totals. */
#include <inttypes.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/lock.h"
#include "tools/gpu_time/exact.h"
#include "tools/gpu_time/timer.h"

struct total {
    _Atomic uint64_t count;
    _Atomic uint64_t ns;
};

static struct totals {
    struct map kernels; /* by name */
    struct map calls;   /* by function */
    _Atomic uint64_t copy_ns[COPY_DIRECTIONS];
} totals;

static _Thread_local uint32_t own_thread;

static struct total *total_of(struct map *map, const void *key)
{
    struct total *total = map_get(map, (uintptr_t)key);
    if (total)
        return total;
    global_lock();
    if (!(total = map_get(map, (uintptr_t)key)) && (total = calloc(1, sizeof *total)))
        map_put(map, (uintptr_t)key, total);
    global_unlock();
    return total;
}

static void finished(const struct gpu_span *span)
{
    struct total *total =
        span->kind == CUPATCH_WORK_LAUNCH
            ? total_of(&totals.kernels, span->kernel ? span->kernel : SUMMARY_UNNAMED_KERNEL)
            : total_of(&totals.calls, span->function);
    if (total) {
        total->count++;
        total->ns += span->duration_ns;
    }
    if (span->direction < COPY_DIRECTIONS)
        totals.copy_ns[span->direction] += span->duration_ns;
    tools_report_time(span);
}

static void add_total(struct summary_row *row, const struct total *total)
{
    row->timed += total->count;
    row->gpu_ns += total->ns;
}

static void summarize(struct summary *summary)
{
    uintptr_t key = 0;
    const struct total *total = NULL;
    for (size_t cursor = 0; (total = map_next(&totals.kernels, &cursor, &key));)
        add_total(summary_kernel(summary, (const char *)key), total);
    for (size_t cursor = 0; (total = map_next(&totals.calls, &cursor, &key));)
        add_total(summary_call(summary, ((const struct cupatch_function *)key)->symbol), total);
    for (int i = 0; i < COPY_DIRECTIONS; i++)
        summary->memory.copies[i].gpu_ns += totals.copy_ns[i];
}

static void collect_at_exit(void)
{
    exact_close();
    timers_collect();
}

/* The driver, cudart and CUPTI shut down in exit handlers too. One that is added later runs before.
 */
static void watch_exit(void)
{
    static atomic_bool watching;
    if (!watching && !atomic_exchange(&watching, true))
        atexit(collect_at_exit);
}

/* Code that was put off until its first launch would be loaded between the two events. */
static void load_kernel(struct kernel *kernel, struct context *context)
{
    struct kernel *function = kernel ? kernel_function(kernel, context) : NULL;
    int mode = 0;
    if (!function || function->object.slots[TOOL_GPU_TIME]
        || driver_enter_context(context->object.handle, &mode) != 0)
        return;
    cuda.cuFuncLoad(function->object.handle);
    driver_leave_context(mode);
    function->object.slots[TOOL_GPU_TIME] = function;
}

static enum copy_direction direction_of(struct work *work)
{
    if (work->kind != CUPATCH_WORK_COPY || copy_count(work->call) == 0)
        return COPY_DIRECTIONS;
    return copy_direction(work_copy(work, 0));
}

static bool times_are_shown(void)
{
    return tool_runs(TOOL_STATS) || tool_runs(TOOL_TRACE);
}

static void count_kernel(void *count, const char *name, const struct stack *stack)
{
    (void)name, (void)stack;
    ++*(uint64_t *)count;
}

/* In place of a timing, for work that CUPTI times. */
static char timed_exactly;

/* The copies of a batch may differ in direction, and their records tell. */
static void *begin_exactly(struct work *work, struct gpu_span *span)
{
    uint64_t kernels = 0;
    work_each_kernel(work, count_kernel, &kernels);
    if (work->kind == CUPATCH_WORK_COPY && copy_count(work->call) > 1)
        span->direction = COPY_DIRECTIONS;
    if (work->kind == CUPATCH_WORK_GRAPH)
        span->nodes = nodes_stacks(object_of(KIND_GRAPH, pointer_argument(work->call, 0)));
    exact_work_begin(span, kernels);
    return &timed_exactly;
}

static void *work_begin(struct work *work)
{
    if (!times_are_shown() || work_state(work) != STREAM_RUNS)
        return NULL;
    bool exact = exact_start();
    struct context *context =
        exact || work->kind != CUPATCH_WORK_MEMSET ? work_context(work) : NULL;
    if (!context)
        return NULL;
    if (own_thread == 0)
        own_thread = (uint32_t)syscall(SYS_gettid);
    watch_exit();
    if (!exact)
        load_kernel(work_kernel(work), context);
    struct gpu_span span = {
        .function = work->call->function,
        .kind = work->kind,
        .kernel = work_name(work),
        .direction = direction_of(work),
        .device = context->device,
        .context = context->object.handle,
        .stream = work->stream,
        .thread = own_thread,
        .stack = stack_here(),
        .sent = tools_read_clock(),
    };
    return exact ? begin_exactly(work, &span) : timing_start(&span, context);
}

static void work_end(struct work *work, void *timing)
{
    if (timing == &timed_exactly)
        exact_work_end(call_succeeded(work->call));
    else
        timing_end(timing, call_succeeded(work->call));
}

static void waited(struct cupatch_call *call)
{
    if (!(call->flags & CUPATCH_UNWOUND))
        timers_collect();
}

/* This is late enough for a program to have loaded its own CUPTI, and before any code or graph. */
static void making_context(struct cupatch_call *call)
{
    (void)call;
    if (times_are_shown())
        exact_start();
}

static void instantiated(struct cupatch_call *call)
{
    struct graph *graph =
        call_succeeded(call) ? object_of(KIND_GRAPH, output_argument(call, 0)) : NULL;
    if (graph && stacks_are_followed)
        exact_instantiated(graph);
}

static const struct call_handler calls[MEANING_COUNT] = {
    [MEANING_WAITS] = {NULL, waited},
    [MEANING_INSTANTIATES] = {NULL, instantiated},
    [MEANING_CREATES_CONTEXT] = {making_context, NULL},
    [MEANING_RETAINS_PRIMARY] = {making_context, NULL},
};

static void call_left(const struct cupatch_call *call)
{
    exact_call_left();
    timers_call_left(call);
}

static void ending(struct cuda_object *object)
{
    if (object->kind != KIND_CONTEXT)
        return;
    exact_collect();
    timer_close((struct context *)object, false);
}

static void ended(struct cuda_object *object)
{
    if (object->kind == KIND_CONTEXT)
        timer_close((struct context *)object, true);
    if (object->kind == KIND_GRAPH)
        free(object->slots[TOOL_GPU_TIME]);
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    (void)error;
    timers_init(finished);
    exact_init(gpu_time_mode_of(settings), finished);
    return gpu_time_mode_of(settings) != GPU_TIME_OFF ? TOOL_STARTED : TOOL_OFF;
}

static void stop(void)
{
    uint64_t missing = timers_missing() + exact_missing();
    if (missing > 0)
        message("CUPATCH_GPU_TIME has no time for %" PRIu64 " of the kernels and copies: they "
                "failed, or had not finished when their context or the program ended",
                missing);
}

static void after_fork(void)
{
    totals = (struct totals){.kernels = {NULL}};
    own_thread = 0;
    timers_after_fork();
    exact_after_fork();
}

const struct tool gpu_time_tool = {
    .setting = SETTING_GPU_TIME,
    .needs_driver = true,
    .start = start,
    .stop = stop,
    .after_fork = after_fork,
    .summary = summarize,
    .calls = &calls,
    .call_left = call_left,
    .ending = ending,
    .ended = ended,
    .work_kinds = WORK_BIT(LAUNCH) | WORK_BIT(GRAPH) | WORK_BIT(COPY) | WORK_BIT(MEMSET),
    .work_begin = work_begin,
    .work_end = work_end,
};
