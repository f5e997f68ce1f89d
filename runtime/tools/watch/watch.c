/* CUPATCH_WATCH: which calls get a mark, and which are looked at for a fault. */
#include "tools/watch/watch.h"

#include "api/values.h"

enum scratch {
    TICKET, /* when a wait began */
};

/* CUDA may have been in use before this tool saw a call, and that work has no marks. */
static void begin(void)
{
    static atomic_bool has_begun;
    if (has_begun || atomic_exchange(&has_begun, true))
        return;
    contexts_meet_primaries();
    context_of_thread();
    struct cuda_objects contexts = objects_list(KIND_CONTEXT);
    if (contexts.count > 0)
        pages_doubt();
    array_free(&contexts);
}

/* ---- Work ---- */

static void *work_begin(struct work *work)
{
    begin();
    if (work_state(work) != STREAM_RUNS)
        return work;
    if (stall_time_ns)
        stall_call_begins(work->call);
    lane_call_begins(work->call, work);
    return work;
}

/* Such a copy has ended when it returns, and the program may expect its stream to be idle. */
static bool has_ended(struct work *work)
{
    if (work->kind != CUPATCH_WORK_COPY || has_role(work->call->function, ROLE_STREAM))
        return false;
    if (copy_count(work->call) != 1)
        return false;
    const struct copy *copy = work_copy(work, 0);
    if (copy->to.type == CU_MEMORYTYPE_HOST)
        return true;
    if (copy->from.type != CU_MEMORYTYPE_HOST)
        return false;
    global_lock();
    const struct allocation *source = allocation_at(copy->from.place);
    bool is_pinned = source && source->kind == CUPATCH_MEMORY_PINNED;
    global_unlock();
    return is_pinned;
}

static void work_end(struct work *work, void *unused)
{
    (void)unused;
    lane_call_ends(work->call, call_succeeded(work->call) && !has_ended(work));
    mailboxes_collect();
    if (stall_time_ns)
        stall_call_ends(work->call);
}

/* ---- All other calls: any of them may return a fault ---- */

static bool wants(void *context, const struct cupatch_function *function)
{
    (void)context;
    return function->api == CUPATCH_DRIVER_API && !work_kind_of(function);
}

/* What can hold up a stream, or fault in it, without being work. */
static bool takes_its_turn(enum meaning meaning)
{
    return meaning == MEANING_WAITS_FOR_EVENT || meaning == MEANING_WAITS_FOR_VALUE
        || meaning == MEANING_ACCESSES_MEMORY || meaning == MEANING_CALLS_BACK;
}

static bool may_block(const struct cupatch_function *function)
{
    return !has_trait(function, TRAIT_INERT) && meaning_of(function) != MEANING_POLLS
        && !only_asks_or_registers(meaning_of(function));
}

/* An unknown function has no exit, and may send anything. */
static void enter(void *context, struct cupatch_call *call)
{
    (void)context;
    enum meaning meaning = meaning_of(call->function);
    if (has_trait(call->function, TRAIT_INERT) && meaning != MEANING_INITIALIZES)
        return;
    begin();
    if (meaning == MEANING_UNKNOWN || meaning == MEANING_LAUNCHES_ON_DEVICES)
        pages_doubt();
    if (meaning == MEANING_WAITS)
        call->scratch[TICKET] = pages_now();
    if (stall_time_ns && meaning != MEANING_UNKNOWN && may_block(call->function))
        stall_call_begins(call);
    if (takes_its_turn(meaning) && stream_state(stream_argument(call)) == STREAM_RUNS)
        lane_call_begins(call, NULL);
}

static struct context *context_awaited(const struct cupatch_call *call)
{
    void *handle = (void *)number_in_role(call, ROLE_CONTEXT);
    return handle ? object_of(KIND_CONTEXT, handle) : context_of_thread();
}

/* A wait for an event may have made its stream join a capture. */
static void leave(void *context, struct cupatch_call *call)
{
    (void)context;
    enum meaning meaning = meaning_of(call->function);
    if (takes_its_turn(meaning))
        lane_call_ends(call,
                       call_succeeded(call) && stream_state(stream_argument(call)) == STREAM_RUNS);
    else if (api_is_sticky(call->result))
        fault_notice(call);
    if (waits_for_context(call->function) && call_succeeded(call))
        page_context_waited(context_awaited(call), call->scratch[TICKET]);
    if (meaning == MEANING_WAITS || meaning == MEANING_POLLS)
        mailboxes_collect();
    if (meaning == MEANING_SHARES && has_trait(call->function, TRAIT_CREATES))
        frees_forget();
    if (meaning == MEANING_INSTANTIATES)
        graph_marks_attach(call);
    if (stall_time_ns)
        stall_call_ends(call);
}

static void call_left(const struct cupatch_call *call)
{
    lane_call_left(call);
    fault_call_left();
    if (stall_time_ns)
        stall_call_ends(call);
}

static void ended(struct cuda_object *object)
{
    const struct allocation *allocation = (const struct allocation *)object;
    if (object->kind == KIND_CONTEXT)
        page_context_ended((struct context *)object);
    else if (object->kind == KIND_GRAPH)
        graph_marks_detach((struct graph *)object);
    else if (object->kind == KIND_ALLOCATION && allocation->space == SPACE_ADDRESSES)
        frees_add(allocation);
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    uint64_t nanoseconds = 0;
    bool on = false;
    const char *value = settings_text(settings, SETTING_WATCH);
    if (value && !watch_parse(value, &on, &nanoseconds, error))
        return TOOL_FAILED;
    if (!on && !checks_are_on)
        return TOOL_OFF;
    lanes_init();
    stall_start(nanoseconds);
    model_follow_stacks();
    return TOOL_STARTED;
}

static void after_fork(void)
{
    pages_after_fork();
    lanes_after_fork();
    frees_after_fork();
    fault_after_fork();
    follow_ups_after_fork();
    stall_after_fork();
}

const struct tool watch_tool = {
    .setting = SETTING_WATCH,
    .needs_driver = true,
    .start = start,
    .stop = stall_stop,
    .after_fork = after_fork,
    .observer = {.place = CUPATCH_INSIDE, .wants = wants, .enter = enter, .exit = leave},
    .call_left = call_left,
    .context_created = page_context_created,
    .ended = ended,
    .fault_met = fault_notice_late,
    .block_changed = frees_add_block,
    .reads_node_arguments = true,
    .source_offering = graph_marks_add,
    .source_offered = graph_marks_remove,
    .work_kinds = WORK_BIT(LAUNCH) | WORK_BIT(GRAPH) | WORK_BIT(COPY) | WORK_BIT(MEMSET),
    .work_begin = work_begin,
    .work_end = work_end,
};
