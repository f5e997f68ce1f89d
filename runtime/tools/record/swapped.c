/* What another tool sends to the driver in place of the program's kernels. */
#include "tools/record/recorder.h"

/* If the driver refuses that kernel, the launch comes again with the program's own. */
void swapped_launch(struct recorded_call *current, struct work *work)
{
    void *sent = pointer_argument(work->call, parameter_with(work->call->function, ROLE_KERNEL));
    if (current->dropped || (sent == work->handle && !current->is_swapped))
        return;
    struct kernel *kernel = kernel_of_handle(sent);
    const struct parameter_layout *layout = NULL;
    recorder_lock();
    current->is_swapped = sent != work->handle;
    if (recorder_writer() && !file_has_fault()) {
        current->launch.kernel = kernel_use(current, kernel, &layout);
        current->dropped = !current->launch.kernel;
    }
    recorder_unlock();
}

static void name_nodes(struct recorded_call *current, void *graph);

static void name_inner_nodes(struct recorded_call *current, void *node)
{
    int type = -1;
    void *child = NULL;
    unlocked(cuda.cuGraphNodeGetType(node, &type));
    if (type == CU_GRAPH_NODE_TYPE_GRAPH
        && unlocked(cuda.cuGraphChildGraphNodeGetGraph(node, &child)) == 0) {
        described_emit(current, "cuGraphChildGraphNodeGetGraph", (const void *[]){node, &child});
        name_nodes(current, child);
    }
    for (void *const *body = type == CU_GRAPH_NODE_TYPE_CONDITIONAL ? graph_node_bodies(node)
                                                                    : NULL;
         body && *body; body++)
        name_nodes(current, *body);
}

/* Replay knows only the handles that a recorded call has given, and a capture gives none. */
static void name_nodes(struct recorded_call *current, void *graph)
{
    size_t count = 0;
    unlocked(cuda.cuGraphGetNodes(graph, NULL, &count));
    void **nodes = count > 0 ? calloc(count, sizeof *nodes) : NULL;
    if (nodes && unlocked(cuda.cuGraphGetNodes(graph, nodes, &count)) == 0) {
        described_emit(current, "cuGraphGetNodes", (const void *[]){graph, nodes, &count});
        for (size_t i = 0; i < count; i++)
            name_inner_nodes(current, nodes[i]);
    } else if (count > 0) {
        emit_gap(0, "the nodes of a graph in which a kernel is swapped could not be listed");
    }
    free(nodes);
}

void swapped_node(struct recorded_call *current, struct graph *graph, const struct graph_node *node,
                  const CUDA_KERNEL_NODE_PARAMS *launch)
{
    recorder_lock();
    graph_node_swapped(current, graph, node, launch->func);
    if (recorder_writer() && !file_has_fault() && !window_is_set) {
        if (graph_nodes_need_names(graph))
            name_nodes(current, graph_source(graph));
        described_emit(current, "cuGraphExecKernelNodeSetParams_v2",
                       (const void *[]){graph->object.handle, node->handle, launch});
    }
    recorder_unlock();
}

/* The slot says that its destruction has yet to be recorded. */
bool swapped_keeps_source(const struct cupatch_call *call)
{
    struct cuda_object *source = meaning_of(call->function) == MEANING_DESTROYS_GRAPH
                                   ? object_of(KIND_SOURCE_GRAPH, pointer_argument(call, 0))
                                   : NULL;
    if (source && !source->slots[TOOL_RECORD])
        source->slots[TOOL_RECORD] = malloc(1);
    return source != NULL;
}

void swapped_source_ended(struct cuda_object *source)
{
    struct record_call record = {emit_name("cuGraphDestroy"),
                                 .arguments = {(uintptr_t)source->handle}};
    emit(RECORD_CALL, &record, offsetof(struct record_call, arguments[1]), NULL, 0);
    free(source->slots[TOOL_RECORD]);
}
