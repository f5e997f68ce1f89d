/*
 * CUPATCH_RECORD: the observer, which gives each kind of driver call to its handlers.
 *
 * The file must have calls in the order that the driver took them, so threads take turns across a
 * call. A call that blocks may be waiting for another thread's, so no thread waits long for its
 * turn.
 */
#include "api/values.h"
#include "base/lock.h"
#include "base/per_thread.h"
#include "tools/record/host_visible.h"
#include "tools/record/window.h"

#define PATIENCE_NS 2000000000U

struct handlers {
    record_handler *enter;
    record_handler *exit;
};

/* The calls that have records of their own. Those that load, unload or end a context only take
 * their turn, and the model tells what they did. */
static const struct handlers by_meaning[MEANING_COUNT] = {
    [MEANING_GETS_VARIABLE] = {NULL, find_variable_exit},
    [MEANING_GETS_MANAGED_VARIABLE] = {NULL, find_variable_exit},
    [MEANING_LAUNCHES] = {launch_enter, launch_exit},
    [MEANING_LAUNCHES_GRAPH] = {graph_launch_enter, graph_launch_exit},
    [MEANING_COPIES] = {copy_enter, copy_exit},
    [MEANING_ALLOCATES] = {NULL, allocate_exit},
    [MEANING_ALLOCATES_IN_STREAM] = {NULL, allocate_exit},
    [MEANING_ALLOCATES_MANAGED] = {NULL, allocate_host_exit},
    [MEANING_ALLOCATES_HOST] = {NULL, allocate_host_exit},
    [MEANING_REGISTERS_HOST] = {NULL, allocate_host_exit},
    [MEANING_FREES] = {free_enter, free_exit},
    [MEANING_ADDS_MEMORY_NODE] = {NULL, memory_node_exit},
    [MEANING_GETS_DEVICE_POINTER] = {NULL, show_host_exit},
    [MEANING_WAITS] = {wait_enter, wait_exit},
    [MEANING_POLLS] = {wait_enter, wait_exit},
    [MEANING_ORDERS_CONTEXT] = {NULL, wait_exit},
    [MEANING_CREATES_STREAM] = {NULL, green_stream_exit},
    [MEANING_CALLS_BACK] = {callback_enter, callback_exit},
};

static struct lock lock;
static struct lock turn;
static atomic_bool turn_is_overdue;
static struct per_thread threads;
static _Thread_local void *own_thread;
static _Atomic uint64_t thread_count;

void recorder_lock(void)
{
    const struct recorded_call *current = own_thread;
    lock_take(&lock);
    file_use_context(current && current->busy ? current->context_name : 0);
    file_use_stack(current && current->busy ? current->stack : NULL);
}

void recorder_unlock(void)
{
    lock_release(&lock);
}

static bool take_turn(void)
{
    bool patient = !turn_is_overdue;
    bool taken = lock_take_within(&turn, patient ? PATIENCE_NS : 0);
    if (patient && !taken)
        turn_is_overdue = true;
    return taken;
}

static void outside_exit(struct recorded_call *current)
{
    const struct cupatch_function *function = current->call->function;
    emit_gap(0, "%s involves %s", function->name,
             has_trait(function, TRAIT_OUTSIDE_PROCESS)  ? "another process"
             : has_trait(function, TRAIT_OUTSIDE_DEVICE) ? "other devices"
                                                         : "graphics or another external resource");
}

static struct handlers handlers_of(const struct cupatch_function *function)
{
    if (has_trait(function, TRAITS_OUTSIDE))
        return (struct handlers){NULL, outside_exit};
    if (has_trait(function, TRAIT_REPLAYED))
        return (struct handlers){described_enter, described_exit};
    return has_trait(function, TRAIT_HINT) ? (struct handlers){NULL, hint_exit}
                                           : by_meaning[meaning_of(function)];
}

/* The context that a call names, by itself or by a stream; else NULL. */
static struct context *context_given(const struct cupatch_call *call, void *stream)
{
    const struct cupatch_function *function = call->function;
    const struct stream *known = object_of(KIND_STREAM, stream);
    bool names_context = meaning_of(function) == MEANING_WAITS && function->parameter_count == 1;
    if (known)
        return known->context;
    return names_context ? object_of(KIND_CONTEXT, pointer_argument(call, 0)) : NULL;
}

/* Before the lock is taken, since the driver may have to be asked. */
static void locate(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    struct work *work = work_kind_of(call->function) ? work_of(call) : NULL;
    void *stream = work ? work->stream : stream_argument(call);
    bool names_stream =
        work_kind_of(call->function) == CUPATCH_WORK_LAUNCH || takes_stream(current);
    current->stream = stream_named(current, stream);
    current->captured =
        names_stream && (work ? work_state(work) : stream_state(stream)) == STREAM_CAPTURES;
    current->context = work ? work_context(work) : context_given(call, stream);
    if (!current->context)
        current->context = context_of_thread();
    current->context_name = context_named(current->context);
    if (work)
        work_kernel(work);
}

static void begin(struct recorded_call *current)
{
    const struct cupatch_function *function = current->call->function;
    bool first = !window_is_set && file_begin();
    if (work_kind_of(function))
        file_claim();
    if (!recorder_writer() || file_has_fault())
        return;
    if (current->context && first)
        emit_gap(0, "CUDA was in use before the recording began");
    if (current->context && current->context->device != NO_DEVICE)
        recorder_accepts_device(current->context->device);
    streams_note_call(current);
    if (function->flags & CUPATCH_UNKNOWN)
        emit_gap(0, "%s is unknown to this cupatch", function->symbol);
    else if (handlers_of(function).enter)
        handlers_of(function).enter(current);
}

/* From a signal handler or a coroutine, or after a way out of a call that cupatch does not see. */
static void note_nested(const struct cupatch_call *call)
{
    if (!work_kind_of(call->function) || lock_is_held(&lock)
        || (window_is_set && !window_is_open()))
        return;
    recorder_lock();
    emit_gap(0, "%s was called while its thread was inside another call", call->function->name);
    recorder_unlock();
}

/* A window has a graph as the list of its work, and none of the calls that made or changed it. */
static bool makes_a_graph(const struct recorded_call *current)
{
    const struct cupatch_function *function = current->call->function;
    enum meaning meaning = meaning_of(function);
    return current->captured || meaning == MEANING_BEGINS_CAPTURE || meaning == MEANING_ENDS_CAPTURE
        || (has_trait(function, TRAIT_OF_GRAPH) && meaning != MEANING_LAUNCHES_GRAPH);
}

static void enter_recorded(struct recorded_call *current)
{
    const struct cupatch_function *function = current->call->function;
    current->stack = stacks_are_followed && gets_stack(function) ? stack_here() : NULL;

    /* A wait changes nothing, and an unknown function has no exit. */
    current->ordered = !(function->flags & CUPATCH_UNKNOWN)
                    && handlers_of(function).exit != wait_exit && take_turn();
    locate(current);
    if (window_is_set && makes_a_graph(current))
        return;
    current->is_recorded = true;
    recorder_lock();
    begin(current);
    recorder_unlock();
}

static void note_unknown(const struct cupatch_function *function)
{
    recorder_lock();
    emit_gap(0, "%s is unknown to this cupatch", function->symbol);
    recorder_unlock();
}

static void enter(void *context, struct cupatch_call *call)
{
    (void)context;
    if (rule_follows_profiler(call->function)) {
        call->scratch[0] = false;
        window_want(meaning_of(call->function) == MEANING_STARTS_PROFILING);
        return;
    }
    struct recorded_call *current = per_thread_get(&threads, &own_thread);
    call->scratch[0] = current && !current->busy;
    if (!call->scratch[0]) {
        note_nested(call);
        return;
    }
    current->call = call;
    atomic_signal_fence(memory_order_release);
    current->stack = NULL;
    current->context_name = current->event = 0;
    current->busy = true;
    current->synchronous = current->dropped = current->is_swapped = current->free_waits =
        current->is_gate = current->is_recorded = current->ordered = false;
    if (!current->thread)
        current->thread = ++thread_count;

    bool is_unknown = call->function->flags & CUPATCH_UNKNOWN;
    if (!window_is_set || window_enter(current))
        enter_recorded(current);
    else if (is_unknown)
        note_unknown(call->function);
    else if (streams_maybe_capturing > 0 && work_kind_of(call->function) == CUPATCH_WORK_LAUNCH)
        work_kernel(work_of(call)); /* cuBLAS shows its CUkernels only here, and a node has none */
    current->busy = !is_unknown;
}

/* A capture that went wrong ends all the same. */
static void end(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    record_handler *handler = handlers_of(call->function).exit;
    bool happened = !(call->flags & CUPATCH_SKIPPED)
                 && (call->result == 0 || meaning_of(call->function) == MEANING_ENDS_CAPTURE);
    /* A launch that waits for its kernels returns their fault. */
    if (api_is_sticky(call->result) && runs_kernels(call->function) && driver_launches_wait()
        && handler && recorder_writer() && !file_has_fault())
        handler(current);
    emit_result(call->result);
    if (!happened || !handler || !recorder_writer())
        return;
    if (!file_has_fault())
        handler(current);
    else if (runs_kernels(call->function) || handler == copy_exit)
        emit_gap(0, "the program went on after a fault");
}

static void leave(void *context, struct cupatch_call *call)
{
    (void)context;
    struct recorded_call *current = own_thread;
    if (!call->scratch[0] || !current || !current->busy)
        return;
    bool has_ended = window_is_over();
    bool is_noted = window_is_set && call_succeeded(call) && old_objects_want(call->function);
    if (is_noted && !current->is_recorded)
        locate(current);
    if (current->is_recorded || is_noted) {
        recorder_lock();
        if (current->is_recorded) {
            end(current);
            callbacks_restore(current);
            scans_end_call(current);
        }
        if (is_noted)
            old_objects_note(current);
        has_ended |= !window_is_set && !recorder_writer();
        recorder_unlock();
    }
    if (window_is_set)
        window_exit(current);
    if (current->ordered) {
        atomic_store_explicit(&turn_is_overdue, false, memory_order_relaxed);
        lock_release(&turn);
    }
    current->busy = false;
    if (has_ended)
        tool_stop(TOOL_RECORD);
}

/* A wait changes nothing, so the recording lacks nothing if one is left. */
static void call_left(const struct cupatch_call *call)
{
    struct recorded_call *current = own_thread;
    if (lock_is_held(&lock) && recorder_writer())
        recording_recover(recorder_writer());
    lock_abandon(&lock);
    if (!current || !current->busy || current->call != call)
        return;

    snapshot_call_left();
    recorder_lock();
    window_call_left(current);
    if (handlers_of(call->function).exit != wait_exit && recorder_writer())
        emit_gap(0, "the program left %s before it returned, so its effect is not known",
                 call->function->name);
    current->ordered = lock_is_held(&turn);
    scans_end_call(current);
    current->wrapper = NULL;
    current->kept[0] = 0;
    recorder_unlock();
    if (lock_is_held(&turn))
        turn_is_overdue = false;
    lock_abandon(&turn);
    current->busy = false;
}

/* cuInit changes nothing, but begins the recording. */
static bool wants(void *context, const struct cupatch_function *function)
{
    (void)context;
    return rule_follows_profiler(function)
        || (function->api == CUPATCH_DRIVER_API
            && (function->flags & CUPATCH_UNKNOWN || !has_trait(function, TRAIT_INERT)
                || meaning_of(function) == MEANING_INITIALIZES));
}

static void module_loaded(struct module *module, const struct module_load *load)
{
    recorder_lock();
    if (window_is_set || (recorder_writer() && !file_has_fault()))
        modules_keep_image(module, load);
    recorder_unlock();
}

/* The observer sees the program's own call, and this the kernel that the driver gets. */
static void *work_begin(struct work *work)
{
    struct recorded_call *current = own_thread;
    if (current && current->busy && current->is_recorded
        && current->call->function == work->call->function)
        swapped_launch(current, work);
    return NULL;
}

/* Outside a recorded call, the graph's launch is a gap. */
static void node_set(struct graph *graph, const struct graph_node *node,
                     const CUDA_KERNEL_NODE_PARAMS *launch)
{
    struct recorded_call *current = own_thread;
    if (current && current->busy && !lock_is_held(&lock))
        swapped_node(current, graph, node, launch);
}

static void limit_set(int limit, size_t value)
{
    uint64_t context = context_named(context_of_thread());
    recorder_lock();
    old_objects_note_limit(limit);
    emit_limit(context, limit, value);
    recorder_unlock();
}

/* This comes with each tensor, so it takes no lock between windows. */
static void block_changed(const struct block_change *change)
{
    if ((window_is_set && !window_is_open()) || lock_is_held(&lock))
        return;
    recorder_lock();
    emit_block(&change->block, change->has_ended ? BLOCK_ENDED : BLOCK_NEW);
    recorder_unlock();
}

static void annotated(const struct annotation *annotation)
{
    if (!lock_is_held(&lock))
        rule_take_annotation(annotation);
}

static bool is_whole_context(const struct cuda_object *object)
{
    const struct context *context = (const struct context *)object;
    return object->kind == KIND_CONTEXT && context->host == context;
}

static void ending(struct cuda_object *object)
{
    recorder_lock();
    host_visible_mark_ending(NULL, object);
    if (is_whole_context(object)) {
        file_use_context((uintptr_t)object->handle);
        emit_value(RECORD_WAIT, RECORD_ALL_STREAMS);
    }
    recorder_unlock();
}

static void ended(struct cuda_object *object)
{
    bool may_be_old = object->kind == KIND_ALLOCATION && window_is_set && window_is_open();
    if (!object->slots[TOOL_RECORD] && !is_whole_context(object) && !may_be_old)
        return;
    recorder_lock();
    HOLD_SIGNALS;
    if (may_be_old && !object->slots[TOOL_RECORD]) {
        snapshot_allocation_ended((struct allocation *)object);
    } else if (object->kind == KIND_ALLOCATION) {
        file_use_context(context_named(((struct allocation *)object)->context));
        allocation_ended(own_thread, object->slots[TOOL_RECORD]);
    } else if (object->kind == KIND_MODULE) {
        modules_end((struct module *)object);
    } else if (object->kind == KIND_SOURCE_GRAPH) {
        swapped_source_ended(object);
    } else if (is_whole_context(object)) {
        modules_end_context((uintptr_t)object->handle);
        old_objects_end_context((uintptr_t)object->handle);
        emit_value(RECORD_CONTEXT_END, (uintptr_t)object->handle);
        scans_after_other_wait(false);
    } else {
        free(object->slots[TOOL_RECORD]);
    }
    recorder_unlock();
}

static void stop(void)
{
    recorder_lock();
    if (tools_missed_exit)
        emit_gap(0, "the program ended inside a hook, and its last calls went unseen");
    if (window_is_set)
        window_finish();
    file_finish();
    recorder_unlock();
}

static void after_fork(void)
{
    lock = turn = (struct lock){0};
    per_thread_abandon(&threads, &own_thread);
    modules_after_fork();
    host_visible_after_fork();
    scans_forget();
    window_after_fork();
    old_objects_after_fork();
    snapshot_after_fork();
    copies_after_fork();
    gaps_forget();
    file_after_fork();
}

/* That tool leads a module's imports to addresses of this process. */
static bool check_company(const struct settings *settings, struct error *error)
{
    return !settings_text(settings, SETTING_DEVICE_MALLOC)
        || error_set(error, "%s does not work with %s; unset one of them",
                     setting_name(SETTING_RECORD), setting_name(SETTING_DEVICE_MALLOC));
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    if (!check_company(settings, error)
        || !rule_init(settings_text(settings, SETTING_RECORD_WINDOW), error)
        || !file_init(settings_text(settings, SETTING_RECORD), error))
        return TOOL_FAILED;
    scans_init(settings_flag(settings, SETTING_RECORD_WAITS));
    snapshot_init(settings_flag(settings, SETTING_RECORD_UNREACHED));
    nvtx_start();
    per_thread_init(&threads, sizeof(struct recorded_call));
    return TOOL_STARTED;
}

const struct tool record_tool = {
    .setting = SETTING_RECORD,
    .needs_driver = true,
    .start = start,
    .stop = stop,
    .after_fork = after_fork,
    .observer = {.place = CUPATCH_INSIDE, .wants = wants, .enter = enter, .exit = leave},
    .call_left = call_left,
    .limit_set = limit_set,
    .module_loaded = module_loaded,
    .ending = ending,
    .ended = ended,
    .node_set = node_set,
    .reads_node_arguments = true,
    .block_changed = block_changed,
    .annotated = annotated,
    .work_kinds = WORK_BIT(LAUNCH),
    .work_begin = work_begin,
};
