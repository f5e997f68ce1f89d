/*
 * A program may change an executable graph, or destroy it, while launches of it are pending. So a
 * launch refers to a copy of what the model had, which all launches share until the next change.
 */
#include "base/signals.h"
#include "tools/watch/watch.h"

void graph_view_release(struct graph_view *view)
{
    if (!view || --view->users > 0)
        return;
    HOLD_SIGNALS;
    ARRAY_EACH (node, &view->nodes)
        array_free(&node->operation.pointers);
    array_free(&view->nodes);
    array_free(&view->pointers);
    graph_marks_release(view->marks);
    free(view);
}

/* For a node that the model does not keep. */
static struct operation operation_of_type(int type)
{
    switch (type) {
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        return (struct operation){.kind = OPERATION_OTHER, .name = "a memory operation"};
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return (struct operation){.kind = OPERATION_OTHER, .name = "a child graph"};
    case CU_GRAPH_NODE_TYPE_HOST:
        return (struct operation){.kind = OPERATION_WAIT, .name = "a host function"};
    default:
        return (struct operation){.kind = OPERATION_WAIT, .name = "a wait"};
    }
}

/* The nodes of a child graph stand together in the model's list. */
static bool fill(struct graph_view *view, const struct graph *graph)
{
    const struct graph_node *end = graph->nodes.items + graph->nodes.count;
    struct map firsts = {0};
    bool is_whole = true;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        struct graph_node *node = &graph->nodes.items[i];
        is_whole &= !node->lost && map_put(&firsts, (uintptr_t)node->outermost, node);
    }
    for (size_t i = 0; is_whole && i < view->marks->plan.steps.count; i++) {
        const struct graph_step *step = &view->marks->plan.steps.items[i];
        const struct graph_node *node = map_get(&firsts, (uintptr_t)step->handle);
        if (!node)
            array_push(&view->nodes, {i, operation_of_type(step->type)});
        for (; node && node < end && node->outermost == step->handle; node++) {
            struct viewed_node *viewed = array_extend(&view->nodes, 1);
            if (!viewed)
                break;
            viewed->step = i;
            operation_of_node(&viewed->operation, node);
        }
    }
    map_free(&firsts);
    return is_whole && !view->nodes.failed;
}

/* One that cannot be filled stays, so that each launch does not try again. */
static void renew(struct graph_marks *marks, const struct graph *graph)
{
    HOLD_SIGNALS;
    struct graph_view *view = calloc(1, sizeof *view);
    if (view) {
        *view = (struct graph_view){.users = 1, .marks = marks, .version = graph->version};
        view->is_whole = !marks->is_stale && fill(view, graph);
    }
    for (size_t i = 0; checks_are_on && view && i < view->nodes.count; i++) {
        struct given_launch given = operation_given(&view->nodes.items[i].operation);
        checks_tell_launch(&given);
        ARRAY_EACH (pointer, &view->nodes.items[i].operation.pointers)
            array_push(&view->pointers, *pointer);
    }
    lock_take(&watch_lock);
    marks->users += view != NULL;
    graph_view_release(marks->view);
    marks->view = view;
    lock_release(&watch_lock);
}

/* A fault in such a kernel kills a context whose streams show nothing of it. */
static bool spans_contexts(const struct graph *graph, const struct context *own)
{
    ARRAY_EACH (node, &graph->nodes) {
        const struct context *context = node->type == CU_GRAPH_NODE_TYPE_KERNEL
                                          ? object_of(KIND_CONTEXT, node->launch.ctx)
                                          : NULL;
        if (context && context->host != own->host)
            return true;
    }
    return false;
}

struct graph_view *graph_view_of(struct graph *graph, const struct context *context)
{
    struct graph_marks *marks = graph ? graph->object.slots[TOOL_WATCH] : NULL;
    if (graph && contexts_are_several && spans_contexts(graph, context))
        pages_doubt();
    if (!marks)
        return NULL;
    if (!marks->view || marks->view->version != graph->version)
        renew(marks, graph);
    lock_take(&watch_lock);
    struct graph_view *view = marks->view;
    if (view)
        view->users++;
    lock_release(&watch_lock);
    return view;
}
