/* Which tools run, and the observers through which they see calls. */
#include "base/exit_handler.h"
#include "dispatch/binding.h"
#include "dispatch/layers.h"
#include "dispatch/leave.h"
#include "model/internal.h"

static const struct running_tools none;
const struct running_tools *_Atomic running_tools = &none;

bool tools_missed_exit;

static const struct tool *const *known;
static _Atomic unsigned started; /* a bit for each tool that has ever run */

bool tool_runs(enum tool_id id)
{
    return running_tools->by_id[id] != NULL;
}

static unsigned running_bits(void)
{
    unsigned bits = 0;
    for (enum tool_id id = 0; id < TOOL_COUNT; id++)
        bits |= (unsigned)tool_runs(id) << id;
    return bits;
}

static void append(const struct tool **list, const struct tool *tool)
{
    while (*list)
        list++;
    *list = tool;
}

/* Whether anything changed. Chains are built anew, so a tool that is off costs a call nothing. */
static bool switch_tools(unsigned on, unsigned off)
{
    global_lock();
    unsigned bits = (running_bits() | on) & ~off;
    struct running_tools *next = bits == running_bits() ? NULL : calloc(1, sizeof *next);
    for (enum tool_id id = 0; next && id < TOOL_COUNT; id++) {
        const struct tool *tool = next->by_id[id] = bits >> id & 1 ? known[id] : NULL;
        if (!tool)
            continue;
        append(next->all, tool);
        for (size_t kind = 0; kind < COUNT_OF(next->by_work); kind++)
            append(next->by_work[kind], tool->work_kinds >> kind & 1 ? tool : NULL);
        next->want_copies |= tool->copied != NULL;
        next->edit_graphs |= tool->edits_graphs;
        next->read_node_arguments |= tool->edits_graphs || tool->reads_node_arguments;
    }
    if (next) {
        running_tools = next;
        bindings_refresh();
    }
    global_unlock();
    return next != NULL;
}

bool tool_start(enum tool_id id, const struct settings *settings, struct error *error)
{
    if (tool_runs(id))
        return true;
    enum tool_outcome outcome = known[id]->start ? known[id]->start(settings, error) : TOOL_STARTED;
    if (outcome != TOOL_STARTED)
        return outcome == TOOL_OFF;
    if (!known[id]->calls_only)
        model_follow_objects();
    started |= 1U << id;
    return switch_tools(1U << id, 0) || error_set(error, "out of memory");
}

bool tool_stop(enum tool_id id)
{
    bool stops = !known[id]->stays && switch_tools(0, 1U << id);
    if (stops && known[id]->stop)
        known[id]->stop();
    return stops;
}

/* Other threads may still be calling, so the tools stay in the chains. */
static void stop_at_exit(void)
{
    tools_missed_exit = leave_at_exit();
    for (enum tool_id id = TOOL_COUNT; id-- > 0;) {
        if (tool_runs(id) && known[id]->stop)
            known[id]->stop();
    }
}

/* A tool that has stopped since the call began may hold a lock too. */
static void call_left(const struct cupatch_call *call)
{
    streams_call_left();
    mailboxes_call_left();
    for (enum tool_id id = 0; id < TOOL_COUNT; id++) {
        if (started >> id & 1 && known[id]->call_left)
            known[id]->call_left(call);
    }
}

/* A child has outputs of its own, so it also runs the tools that its parent has had to stop. */
void tools_after_fork(void)
{
    for (enum tool_id id = 0; id < TOOL_COUNT; id++) {
        if (started >> id & 1 && known[id]->after_fork)
            known[id]->after_fork();
    }
    switch_tools(started, 0);
}

void tools_summarize(struct summary *summary)
{
    checks_summarize(summary);
    for (enum tool_id id = 0; id < TOOL_COUNT; id++) {
        if (started >> id & 1 && known[id]->summary)
            known[id]->summary(summary);
    }
}

void tools_report_time(const struct gpu_span *span)
{
    RAISE(work_timed, span);
}

uint64_t tools_read_clock(void)
{
    const struct tool *trace = running_tools->by_id[TOOL_TRACE];
    return trace ? trace->read_clock() : 0;
}

/* ---- Observers. The context of each is its tool's place in `known`. ---- */

static const struct tool *running_tool(void *place)
{
    return running_tools->by_id[(const struct tool *const *)place - known];
}

static bool observer_wants(void *place, const struct cupatch_function *function)
{
    const struct tool *tool = running_tool(place);
    return tool && tool->observer.wants(place, function);
}

const struct call_handler *handler_for(const struct call_handler (*calls)[MEANING_COUNT],
                                       const struct cupatch_function *function)
{
    const struct call_handler *handler = &(*calls)[meaning_of(function)];
    bool applies = function->api != CUPATCH_RUNTIME_API || has_trait(function, TRAIT_CUDART_ONLY);
    return applies && (handler->enter || handler->exit) ? handler : NULL;
}

static bool handler_wants(void *place, const struct cupatch_function *function)
{
    const struct tool *tool = running_tool(place);
    return tool && handler_for(tool->calls, function);
}

static const struct call_handler *handler_of(void *place, const struct cupatch_call *call)
{
    return &(*(*(const struct tool **)place)->calls)[meaning_of(call->function)];
}

static void handler_enter(void *place, struct cupatch_call *call)
{
    if (handler_of(place, call)->enter)
        handler_of(place, call)->enter(call);
}

static void handler_exit(void *place, struct cupatch_call *call)
{
    if (handler_of(place, call)->exit)
        handler_of(place, call)->exit(call);
}

bool tools_observe(const struct tool *const tools[TOOL_COUNT])
{
    static struct exit_handler handler = {.run = stop_at_exit};
    static const struct leave_listener listener = {objects_mend, call_left};
    known = tools;
    leave_listen(&listener);
    exit_handler_add(&handler);
    bool added = true;
    for (const struct tool *const *place = tools; place < tools + TOOL_COUNT; place++) {
        struct cupatch_observer observer =
            *place ? (*place)->observer : (struct cupatch_observer){0};
        if (observer.wants) {
            observer.context = (void *)place;
            observer.wants = observer_wants;
            added &= layers_add_built_in((struct observer){observer, (*place)->fast});
        }
        if (*place && (*place)->calls)
            added &= layers_add_built_in(
                (struct observer){.callbacks = {0, CUPATCH_INSIDE, (void *)place, handler_wants,
                                                handler_enter, handler_exit}});
    }
    return added;
}
