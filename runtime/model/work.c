/* Decodes work, and takes it through the tools that want it. */
#include "cuda/launch.h"
#include "dispatch/observe.h"
#include "model/internal.h"

_Static_assert(sizeof(struct work) <= sizeof(((struct call_memo *)0)->words), "");

/* It is mostly the first. A branch on that lets the lookup start before the tables have been read,
 * and a swapped launch must wait for that lookup. */
static inline const void **kernel_argument(const struct cupatch_call *call)
{
    unsigned at = parameter_with(call->function, ROLE_KERNEL);
    return at == 0 ? (void *)((struct frame *)call->frame)->integers : cupatch_argument(call, at);
}

__attribute__((always_inline)) static inline void
decode(struct work *work, const struct cupatch_call *call, enum cupatch_work_kind kind)
{
    const struct cupatch_function *function = call->function;
    bool is_launch = kind == CUPATCH_WORK_LAUNCH;
    work->call = call;
    work->kind = kind;
    work->open_count = 0;
    work->handle_argument = is_launch ? kernel_argument(call) : NULL;
    work->handle = is_launch ? *work->handle_argument : NULL;
    work->stream = is_launch && !has_role(function, ROLE_STREAM) ? launch_configured_stream(call)
                                                                 : stream_argument(call);
    struct kernel *kernel = work->kernel = is_launch ? object_of(KIND_KERNEL, work->handle) : NULL;
    if (kernel) {
        work->name = kernel->name;
        work->known = work->name && !kernel->checked ? KNOWN_KERNEL : 0;
    } else {
        work->name = is_launch ? kernel_known_name(work->handle) : NULL;
        work->known = is_launch ? 0 : KNOWN_KERNEL;
    }
}

void work_decode(struct work *work, const struct cupatch_call *call)
{
    decode(work, call, work_kind_of(call->function));
}

const struct cupatch_launch *work_launch(struct work *work)
{
    if (!(work->known & KNOWN_LAUNCH))
        launch_decode(work->call, &work->launch);
    work->known |= KNOWN_LAUNCH;
    work->launch.kernel = work->handle;
    work->launch.name = work->name;
    return &work->launch;
}

/* The driver must not be shown a host function, nor a handle that it has refused. */
void work_check_kernel(struct work *work)
{
    if (work->call->result != 0
        || (!work->kernel && work->call->function->api != CUPATCH_DRIVER_API))
        return;
    work->kernel = kernel_of_handle((void *)work->handle);
    work->name = work->kernel ? work->kernel->name : NULL;
    work->known |= KNOWN_KERNEL;
}

struct context *work_context(struct work *work)
{
    if (!(work->known & KNOWN_CONTEXT))
        work->context = context_of_stream(work->stream);
    work->known |= KNOWN_CONTEXT;
    return work->context;
}

const struct copy *work_copy(struct work *work, size_t index)
{
    if (index > 0 || !(work->known & KNOWN_FIRST_COPY)) {
        copy_of_call(work->call, index, &work->copy);
        copy_place_ends(&work->copy);
        work->known = index > 0 ? work->known & ~KNOWN_FIRST_COPY : work->known | KNOWN_FIRST_COPY;
    }
    return &work->copy;
}

static struct graph *graph_of(const struct work *work)
{
    return work->kind == CUPATCH_WORK_GRAPH ? object_of(KIND_GRAPH, pointer_argument(work->call, 0))
                                            : NULL;
}

void work_each_kernel(struct work *work, kernel_visitor *visit, void *context)
{
    bool failed = work->call->result != 0;
    if (!failed && work_state(work) == STREAM_CAPTURES)
        return;
    if (work->kind == CUPATCH_WORK_LAUNCH)
        visit(context, work_name(work), NULL);
    const struct graph *graph = failed ? NULL : graph_of(work);
    if (!graph)
        return;
    ARRAY_EACH (node, &graph->nodes) {
        if (graph_node_launches(node))
            visit(context, node->name, node->stack);
    }
}

uint64_t work_kernel_count(struct work *work)
{
    uint64_t count = work->kind == CUPATCH_WORK_LAUNCH ? 1 : graph_kernel_count(graph_of(work));
    return count > 0 && work_state(work) != STREAM_CAPTURES ? count : 0;
}

void work_refuse(struct work *work, int error)
{
    cupatch_skip((struct cupatch_call *)work->call, error);
}

static inline void begin(struct work *work, const struct cupatch_call *call,
                         const struct tool *const *tools)
{
    for (; *tools && !(call->flags & CUPATCH_SKIPPED); tools++) {
        void *own = (*tools)->work_begin(work);
        if (own)
            work->open[work->open_count++] = (struct open_work){*tools, own};
    }
}

/* Ends it for all but the first `kept` tools. */
static inline void end(struct work *work, unsigned kept)
{
    while (work->open_count > kept) {
        const struct open_work *open = &work->open[--work->open_count];
        open->tool->work_end(work, open->own);
    }
}

void work_resend(struct work *work, enum tool_id sender)
{
    struct cupatch_call *call = (struct cupatch_call *)work->call;
    const struct running_tools *running = running_tools;
    const struct tool *const *later = running->by_work[work->kind];
    while (*later && *later++ != running->by_id[sender])
        continue;
    unsigned earlier = work->open_count;
    call->result = 0;
    begin(work, call, later);
    if (!(call->flags & CUPATCH_SKIPPED))
        dispatch_again(call);
    call->flags &= ~CUPATCH_SKIPPED;
    end(work, earlier);
}

static inline struct work *leave(struct cupatch_call *call)
{
    struct work *work = (struct work *)dispatch_memo(call)->words;
    if (streams_maybe_capturing > 0 && stacks_are_followed)
        node_captured(work);
    end(work, 0);
    return work;
}

static void enter_graph(void *context, struct cupatch_call *call)
{
    (void)context;
    struct work *work = work_of(call);
    struct graph *graph = graph_of(work);
    graph = graph && work_state(work) != STREAM_CAPTURES ? graph : NULL;
    call->scratch[0] = (uintptr_t)graph;
    if (graph && !graph_memory_reserve(graph))
        work_refuse(work, CUDA_ERROR_OUT_OF_MEMORY);
    begin(work, call, running_tools->by_work[CUPATCH_WORK_GRAPH]);
}

static void enter_other(void *context, struct cupatch_call *call)
{
    begin(work_of(call), call, running_tools->by_work[(uintptr_t)context]);
}

static void leave_graph(void *context, struct cupatch_call *call)
{
    (void)context;
    leave(call);
    if (call->scratch[0])
        graph_memory_settle((struct graph *)call->scratch[0], call_succeeded(call));
}

static void leave_copy(void *context, struct cupatch_call *call)
{
    (void)context;
    struct work *work = leave(call);
    if (!call_succeeded(call) || !running_tools->want_copies || work_state(work) == STREAM_CAPTURES)
        return;
    for (size_t i = 0, count = copy_count(call); i < count; i++)
        memory_count_copy(work_copy(work, i));
}

static void leave_other(void *context, struct cupatch_call *call)
{
    (void)context;
    leave(call);
}

__attribute__((always_inline)) static inline void enter_launch(const struct link *link,
                                                               struct observation *observation)
{
    (void)link;
    struct observed_call *observed = &observation->observed;
    observed->memo.filled = true;
    decode((struct work *)observed->memo.words, &observed->call, CUPATCH_WORK_LAUNCH);
    begin((struct work *)observed->memo.words, &observed->call,
          running_tools->by_work[CUPATCH_WORK_LAUNCH]);
    atomic_signal_fence(memory_order_release);
    observation->entered = 1;
}

static inline void leave_launch(const struct link *link, struct observation *observation)
{
    (void)link;
    leave(&observation->observed.call);
}

/* What enter_other and leave_other do, in one piece. It saves a launch a sixth of its cost. */
static uint64_t observe_launch(const struct link *link, struct frame *frame)
{
    return observe_call(link, frame, enter_launch, leave_launch);
}

static observed_code *launch_alone(const struct cupatch_function *function)
{
    (void)function;
    return observe_launch;
}

/* A graph may allocate, so its launches matter whether or not a tool wants them. */
static bool wants(void *context, const struct cupatch_function *function)
{
    uintptr_t kind = (uintptr_t)context;
    return function->api == CUPATCH_DRIVER_API && work_kind_of(function) == kind
        && (running_tools->by_work[kind][0] || stacks_are_followed
            || (kind == CUPATCH_WORK_GRAPH && objects_are_followed)
            || (kind == CUPATCH_WORK_COPY && running_tools->want_copies));
}

bool work_observe(void)
{
    static const struct observer observers[] = {
        {{0, CUPATCH_INSIDE, (void *)CUPATCH_WORK_LAUNCH, wants, enter_other, leave_other},
         {.alone = launch_alone}},
        {{0, CUPATCH_INSIDE, (void *)CUPATCH_WORK_GRAPH, wants, enter_graph, leave_graph}, {0}},
        {{0, CUPATCH_INSIDE, (void *)CUPATCH_WORK_COPY, wants, enter_other, leave_copy}, {0}},
        {{0, CUPATCH_INSIDE, (void *)CUPATCH_WORK_MEMSET, wants, enter_other, leave_other}, {0}},
    };
    bool added = true;
    for (size_t i = 0; i < COUNT_OF(observers); i++)
        added &= layers_add_built_in(observers[i]);
    return added;
}
