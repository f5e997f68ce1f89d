/*
 * Puts marks into an executable graph. They are nodes of the program's own graph only while the
 * driver instantiates that, or updates from it. So the program's handles name the executable's
 * nodes, and no capture is touched. No edge of the program's is removed: a node gains one more for
 * each that it has, from the mark of that dependency.
 *
 * A mark is a kernel here. With a memory operation or a memset, cuGraphLaunch sends the graph piece
 * by piece, which takes four times as long, and driver 580 crashes if a kernel faults meanwhile.
 */
#include "base/signals.h"
#include "cuda/graph_order.h"
#include "tools/watch/watch.h"

struct inserted_node {
    void *mark;
    void *owner; /* the program's node that it follows, or NULL */
};

/* Of the call that this thread is in. */
static _Thread_local struct insertion {
    struct graph_marks *marks;
    struct ARRAY(struct inserted_node) nodes;
    struct follow_up follow_up;
    bool differs; /* an update's graph has another plan than the executable */
} insertion;

/* ---- Which graphs can be marked ---- */

static bool can_mark(void *graph, const struct context *host);

/* No node can be removed from a graph that allocates or frees. A conditional node hides its work.
 */
static bool allows_marks(void *node, const struct context *host)
{
    int type = -1;
    void *child = NULL;
    CUDA_KERNEL_NODE_PARAMS launch = {0};
    cuda.cuGraphNodeGetType(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_GRAPH)
        return cuda.cuGraphChildGraphNodeGetGraph(node, &child) == 0 && can_mark(child, host);
    if (type == CU_GRAPH_NODE_TYPE_KERNEL && host && contexts_are_several
        && cuda.cuGraphKernelNodeGetParams_v2(node, &launch) == 0 && launch.ctx) {
        const struct context *own = context_of_handle(launch.ctx);
        return own && own->host == host;
    }
    return (type >= 0 && type < CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        || type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP;
}

/* With a `host`, its kernels must be of that context, which the marks end with. */
static bool can_mark(void *graph, const struct context *host)
{
    struct node_handles nodes = graph_handles(graph);
    bool can = !nodes.failed;
    for (size_t i = 0; can && i < nodes.count; i++)
        can = allows_marks(nodes.items[i], host);
    array_free(&nodes);
    return can;
}

/* ---- Plans ---- */

static void plan_free(struct graph_plan *plan)
{
    array_free(&plan->steps);
    array_free(&plan->dependencies);
}

/* A step goes on with the chain of the first dependency that is the end of one. */
static void join_chain(struct graph_plan *plan, struct graph_step *step, bool *is_followed)
{
    for (size_t i = step->first_dependency; i < plan->dependencies.count; i++) {
        size_t earlier = plan->dependencies.items[i];
        if (!is_followed[earlier]) {
            is_followed[earlier] = true;
            step->chain = plan->steps.items[earlier].chain;
            step->value = plan->steps.items[earlier].value + 1;
            return;
        }
    }
    step->chain = (uint32_t)plan->chain_count++;
    step->value = GRAPH_BEGUN + 1;
}

/* The steps are in the order by which an update pairs nodes. `step_of` gets that of each node. */
static bool plan_make(struct graph_plan *plan, const struct graph_order *order, size_t *step_of)
{
    size_t count = order->nodes.count;
    size_t *first_edge = calloc(count + 1, sizeof *first_edge);
    bool *is_followed = calloc(count, sizeof *is_followed);
    bool made = first_edge && is_followed && array_extend(&plan->steps, count);
    for (size_t i = order->edges.count; made && i-- > 0;)
        first_edge[order->edges.items[i].to] = i;
    for (size_t i = 0; made && i < count; i++)
        step_of[order->by_topology.items[i]] = i;

    for (size_t i = 0; made && i < count; i++) {
        size_t node = order->by_topology.items[i];
        struct graph_step *step = &plan->steps.items[i];
        step->handle = order->nodes.items[node];
        step->first_dependency = plan->dependencies.count;
        cuda.cuGraphNodeGetType(step->handle, &step->type);
        for (size_t at = first_edge[node];
             at < order->edges.count && order->edges.items[at].to == node; at++)
            array_push(&plan->dependencies, step_of[order->edges.items[at].from]);
        join_chain(plan, step, is_followed);
    }
    free(first_edge);
    free(is_followed);
    return made && !plan->dependencies.failed;
}

static bool plans_differ(const struct graph_plan *one, const struct graph_plan *other)
{
    bool differ = one->steps.count != other->steps.count
               || one->dependencies.count != other->dependencies.count;
    for (size_t i = 0; !differ && i < one->steps.count; i++)
        differ = one->steps.items[i].type != other->steps.items[i].type
              || one->steps.items[i].first_dependency != other->steps.items[i].first_dependency;
    for (size_t i = 0; !differ && i < one->dependencies.count; i++)
        differ = one->dependencies.items[i] != other->dependencies.items[i];
    return differ;
}

/* ---- Inserting ---- */

/* NULL if the driver refuses it. */
static void *insert_kernel(void *graph, void *after, void *owner, CUDA_KERNEL_NODE_PARAMS_v1 launch)
{
    struct inserted_node *node = array_extend(&insertion.nodes, 1);
    if (!node)
        return NULL;
    node->owner = owner;
    if (cuda.cuGraphAddKernelNode(&node->mark, graph, after ? &after : NULL, after != NULL, &launch)
        == 0)
        return node->mark;
    insertion.nodes.count--;
    return NULL;
}

/* Gives the node that writes the mark, or NULL. The graph of an update that will fail may have more
 * chains than there are words. */
static void *insert(void *graph, void *after, void *owner, size_t chain, uint32_t value)
{
    const struct graph_marks *marks = insertion.marks;
    struct follow_up *follow_up = &insertion.follow_up;
    uint64_t word = page_address(marks->page, marks->words.items[chain % marks->words.count]);
    const struct launch_site *site = owner && follow_up->checks.count ? site_of_node(owner) : NULL;
    if (!site)
        return insert_kernel(
            graph, after, owner,
            (CUDA_KERNEL_NODE_PARAMS_v1){marks->page->kernel, 1, 1, 1, 1, 1, 1,
                                         .kernelParams = (void *[]){&word, &value}});
    follow_up->arguments.site = site->number;
    for (size_t i = 0; after && i < follow_up->checks.count; i++) {
        const struct check_kernel *kernel = &follow_up->checks.kernels[i];
        struct check_arguments arguments = follow_up_arguments(follow_up, i, word, value);
        after = insert_kernel(graph, after, owner,
                              (CUDA_KERNEL_NODE_PARAMS_v1){kernel->function, kernel->grid, 1, 1,
                                                           CHECK_THREADS, 1, 1,
                                                           .kernelParams = (void *[]){&arguments}});
    }
    return after;
}

/* Gives the node after which every word says that the launch has begun. */
static void *insert_start(void *graph, const struct graph_plan *plan)
{
    void *last = NULL;
    for (size_t i = 0; i < plan->chain_count && (last || i == 0); i++)
        last = insert(graph, last, NULL, i, GRAPH_BEGUN);
    return last;
}

/* Marks are added in the order of their nodes, by which an update pairs those that end a graph. */
static bool insert_marks(void *graph, const struct graph_plan *plan, const size_t *step_of)
{
    void **mark_of = calloc(plan->steps.count, sizeof *mark_of);
    void *start = mark_of ? insert_start(graph, plan) : NULL;
    bool done = start != NULL;
    for (size_t i = 0; done && i < plan->steps.count; i++) {
        const struct graph_step *step = &plan->steps.items[step_of[i]];
        mark_of[step_of[i]] = insert(graph, step->handle, step->handle, step->chain, step->value);
        done = mark_of[step_of[i]] != NULL;
    }
    for (size_t i = 0; done && i < plan->steps.count; i++) {
        const struct graph_step *step = &plan->steps.items[i];
        size_t end = step_dependencies_end(plan, i);
        if (step->first_dependency == end)
            done = cuda.cuGraphAddDependencies(graph, &start, &step->handle, 1) == 0;
        for (size_t at = step->first_dependency; done && at < end; at++)
            done = cuda.cuGraphAddDependencies(graph, &mark_of[plan->dependencies.items[at]],
                                               &step->handle, 1)
                == 0;
    }
    free(mark_of);
    return done;
}

static void remove_marks(void)
{
    while (insertion.nodes.count > 0)
        cuda.cuGraphDestroyNode(insertion.nodes.items[--insertion.nodes.count].mark);
    array_free(&insertion.nodes);
}

/* ---- The marks of one executable graph ---- */

void graph_marks_release(struct graph_marks *marks)
{
    if (--marks->users > 0)
        return;
    HOLD_SIGNALS;
    for (size_t i = 0; marks->generation == marks->page->generation && i < marks->words.count; i++)
        page_return_word(marks->page, marks->words.items[i]);
    array_free(&marks->words);
    plan_free(&marks->plan);
    free(marks);
}

static void drop(struct graph_marks *marks)
{
    lock_take(&watch_lock);
    graph_view_release(marks->view);
    graph_marks_release(marks);
    lock_release(&watch_lock);
}

/* A quarter of the words stay for streams. */
static struct graph_marks *new_marks(struct mark_page *page, size_t chain_count)
{
    struct graph_marks *marks = calloc(1, sizeof *marks);
    if (!marks)
        return NULL;
    lock_take(&watch_lock);
    *marks = (struct graph_marks){.users = 1, .page = page, .generation = page->generation};
    bool has_room = page->words_used - page->spare_words.count + chain_count <= PAGE_WORDS / 4 * 3
                 && array_extend(&marks->words, chain_count);
    ARRAY_EACH (word, &marks->words)
        page_take_word(page, word);
    if (!has_room)
        graph_marks_release(marks);
    lock_release(&watch_lock);
    return has_room ? marks : NULL;
}

static bool is_update(const struct cupatch_call *call)
{
    return meaning_of(call->function) == MEANING_UPDATES_EXECUTABLE;
}

/* No node can be removed from a graph that is still being captured, and any may be. */
static struct mark_page *page_for_new_graph(const struct cupatch_call *call)
{
    struct context *context = context_of_thread();
    if (captures_are_under_way() || graphs_launch_from_device || !context
        || !can_mark(pointer_argument(call, 1), context->host))
        return NULL;
    struct mark_page *page = page_of(context);
    return page && page->kernel ? page : NULL;
}

static struct graph_marks *marks_to_update(const struct cupatch_call *call)
{
    const struct cuda_object *graph = object_of(KIND_GRAPH, pointer_argument(call, 0));
    struct graph_marks *marks = graph ? graph->slots[TOOL_WATCH] : NULL;
    return marks && can_mark(pointer_argument(call, 1), NULL) ? marks : NULL;
}

static void give_up(const struct cupatch_call *call)
{
    remove_marks();
    if (insertion.marks && !is_update(call))
        drop(insertion.marks);
    insertion.marks = NULL;
}

void graph_marks_add(struct cupatch_call *call)
{
    HOLD_SIGNALS;
    void *graph = pointer_argument(call, 1);
    struct mark_page *page = is_update(call) ? NULL : page_for_new_graph(call);
    insertion = (struct insertion){.marks = is_update(call) ? marks_to_update(call) : NULL};
    if (!page && !insertion.marks)
        return;

    struct graph_order order = graph_order(graph);
    struct graph_plan plan = {0};
    size_t *step_of = order.nodes.count > 0 ? calloc(order.nodes.count, sizeof *step_of) : NULL;
    /* A mark on such an edge would wait for the kernel's end. */
    bool has_plan = step_of && !order.has_launch_order && plan_make(&plan, &order, step_of);
    if (has_plan && page)
        insertion.marks = new_marks(page, plan.chain_count);
    if (insertion.marks && page && checks_are_on)
        insertion.marks->checks = checks_of(context_of_thread());
    if (insertion.marks)
        insertion.follow_up.checks = insertion.marks->checks;
    if (!has_plan || !insertion.marks || !insert_marks(graph, &plan, step_of))
        give_up(call);
    if (insertion.marks && page) {
        insertion.marks->plan = plan;
    } else {
        insertion.differs = insertion.marks && plans_differ(&insertion.marks->plan, &plan);
        plan_free(&plan);
    }
    free(step_of);
    graph_order_free(&order);
}

/* An update that fails names the nodes at fault, which must be the program's own. */
static void hide_mark(struct field node)
{
    ARRAY_EACH (inserted, &insertion.nodes) {
        if (node.type && field_number(node) == (uintptr_t)inserted->mark)
            field_store(node, (uintptr_t)inserted->owner);
    }
}

/* If the driver refuses a graph with marks, it gets the program's own. */
void graph_marks_remove(struct cupatch_call *call)
{
    if (!insertion.marks)
        return;
    HOLD_SIGNALS;
    if (is_update(call)) {
        struct field outcome = field_parameter(call, "resultInfo");
        if (call->result != 0) {
            hide_mark(field_member(outcome, "errorNode"));
            hide_mark(field_member(outcome, "errorFromNode"));
            hide_mark(field_element(field_parameter(call, "hErrorNode_out"), 0));
        }
        insertion.marks->is_stale |= call->result == 0 && insertion.differs;
        give_up(call);
    } else if (call_succeeded(call)) {
        remove_marks();
    } else {
        give_up(call);
        if (!(call->flags & (CUPATCH_UNWOUND | CUPATCH_SKIPPED)))
            dispatch_again(call);
    }
}

void graph_marks_attach(const struct cupatch_call *call)
{
    if (!insertion.marks)
        return;
    struct cuda_object *graph = object_of(KIND_GRAPH, output_argument(call, 0));
    if (graph)
        graph->slots[TOOL_WATCH] = insertion.marks;
    insertion.marks = NULL;
}

void graph_marks_detach(struct graph *graph)
{
    if (graph->object.slots[TOOL_WATCH])
        drop(graph->object.slots[TOOL_WATCH]);
}
