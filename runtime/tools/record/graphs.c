/*
 * Launches of graphs. Each also lists the graph's work, node by node, so that replay can send that
 * one piece at a time. A node is stored again only when it has changed.
 */
#include "tools/record/host_visible.h"

#define TYPE_BIT(type) (1U << CU_GRAPH_NODE_TYPE_##type)
#define EVENT_TYPES (TYPE_BIT(WAIT_EVENT) | TYPE_BIT(EVENT_RECORD))

/* In the slot of an executable graph. */
struct recorded_graph {
    bool nodes_are_named; /* in the file, so that a call there can set one */
    struct listed_node {
        const struct graph_node *node;
        unsigned file, version; /* in which, and as of which, it has been stored */
        bool disabled;
        bool is_whole;
        void *swapped; /* the kernel that runs in its place, as of `swapped_version` */
        unsigned swapped_version;
    } by_rank[];
};

static struct recorded_graph *recorded_of(struct graph *graph)
{
    if (!graph || graph->object.slots[TOOL_RECORD])
        return graph ? graph->object.slots[TOOL_RECORD] : NULL;
    HOLD_SIGNALS;
    struct recorded_graph *recorded =
        calloc(1, sizeof *recorded + graph->nodes.count * sizeof *recorded->by_rank);
    if (!recorded || graph->nodes.failed) {
        free(recorded);
        return NULL;
    }
    ARRAY_EACH (node, &graph->nodes)
        recorded->by_rank[node->rank].node = node;
    graph->object.slots[TOOL_RECORD] = recorded;
    return recorded;
}

static bool describe_launch(struct recorded_call *current, const struct listed_node *listed,
                            struct record_launch *launch)
{
    const struct graph_node *node = listed->node;
    const struct context *context = object_of(KIND_CONTEXT, node->launch.ctx);
    const struct parameter_layout *layout = NULL;
    void *handle = listed->swapped_version == node->version ? listed->swapped : node->launch.func;
    if (!node->has_arguments || node->is_updated_by_device
        || (context && context_named(context) != current->context_name))
        return false;
    *launch = (struct record_launch){
        .kernel = kernel_use(current, unlocked(kernel_of_handle(handle)), &layout),
        .flags = node->is_cooperative ? RECORD_COOPERATIVE : 0,
        .grid = {node->launch.gridDimX, node->launch.gridDimY, node->launch.gridDimZ},
        .block = {node->launch.blockDimX, node->launch.blockDimY, node->launch.blockDimZ},
        .shared_bytes = node->launch.sharedMemBytes,
        .attribute_count = node->cluster[0] != 0,
    };
    if (!launch->kernel || layout->size != node->arguments.size)
        return false;
    CUlaunchAttribute cluster;
    memset(&cluster, 0, sizeof cluster);
    cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    memcpy(&cluster.value.clusterDim, node->cluster, sizeof node->cluster);
    buffer_append(&current->bytes, &cluster, launch->attribute_count * sizeof cluster);
    buffer_append(&current->bytes, node->arguments.data, node->arguments.size);
    parameters_show(current, node->arguments.data, layout, TO_GRAPHS);
    return !current->bytes.failed;
}

static bool describe_memset(const struct graph_node *node, struct record_memset *set)
{
    const struct copy *shape = &node->copy;
    struct region *region = host_visible_find(shape->to.place);
    if (node->value_size == 0)
        return false;
    if (region)
        host_visible_expose(region, TO_GRAPHS);
    snapshot_reach(shape->to.place);
    *set = (struct record_memset){shape->to.place,
                                  shape->to.pitch,
                                  node->value,
                                  node->value_size,
                                  shape->width / node->value_size,
                                  shape->height};
    return true;
}

/* Replay keeps a graph's memory in place. Outside a window, it has it from the graph's making. */
static bool describe(struct recorded_call *current, const struct listed_node *listed,
                     struct record_node *record)
{
    const struct graph_node *node = listed->node;
    if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && window_is_set)
        emit_graph_memory(node->address, node->bytes);
    if (node->disabled || (graph_node_writes(node) && copy_bytes(&node->copy) == 0))
        return true;
    switch (node->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        record->kind = NODE_LAUNCH;
        return describe_launch(current, listed, &record->launch);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        record->kind = NODE_COPY;
        record->copy = copy_of_node(&node->copy);
        return true;
    case CU_GRAPH_NODE_TYPE_MEMSET:
        record->kind = NODE_MEMSET;
        return describe_memset(node, &record->memset);
    default:
        return true;
    }
}

static void emit_node(struct recorded_call *current, const struct graph *graph,
                      struct listed_node *listed)
{
    const struct graph_node *node = listed->node;
    struct record_node record;
    memset(&record, 0, sizeof record);
    record.graph = (uintptr_t)graph->object.handle;
    record.place = node->rank;
    buffer_truncate(&current->bytes, 0);
    listed->is_whole = describe(current, listed, &record);
    record.kind = listed->is_whole ? record.kind : NODE_IDLE;
    const struct stack *own = file_use_stack(node->stack);
    emit(RECORD_NODE, &record, sizeof record, current->bytes.data,
         record.kind == NODE_LAUNCH ? current->bytes.size : 0);
    file_use_stack(own);
    listed->version = node->version;
    listed->disabled = node->disabled;
    listed->file = file_number();
}

/* Why its nodes cannot be sent one at a time, or NULL. */
static const char *obstacle_in(const struct graph *graph)
{
    if (graph->other_types & TYPE_BIT(HOST))
        return "has a host node";
    if (graph->other_types & TYPE_BIT(CONDITIONAL))
        return "has a conditional node";
    if (graph->other_types & ~(EVENT_TYPES | TYPE_BIT(EMPTY)))
        return "has a node that is no kernel, copy, memset or event";
    if (graphs_launch_from_device)
        return "may launch graphs from the device";
    ARRAY_EACH (node, &graph->nodes) {
        if (node->lost)
            return "was updated from one that was built in another order";
    }
    return NULL;
}

static const char *emit_changed_nodes(struct recorded_call *current, struct graph *graph)
{
    struct recorded_graph *recorded = recorded_of(graph);
    const char *obstacle = recorded ? obstacle_in(graph) : "was not seen being made";
    bool is_whole = true;
    for (size_t i = 0; !obstacle && i < graph->nodes.count; i++) {
        struct listed_node *listed = &recorded->by_rank[i];
        if (listed->file != file_number() || listed->version != listed->node->version
            || listed->disabled != listed->node->disabled)
            emit_node(current, graph, listed);
        is_whole &= listed->is_whole;
    }
    return is_whole ? obstacle
                    : "has a kernel that is unknown, of another context, or set by the device";
}

static void name_kernels(struct recorded_call *current, struct graph *graph)
{
    const struct recorded_graph *recorded = recorded_of(graph);
    for (size_t i = 0; recorded && i < graph->nodes.count; i++) {
        const struct graph_node *node = recorded->by_rank[i].node;
        if (graph_node_launches(node)) {
            uint32_t id = (uint32_t)emit_name(node->name ? node->name : "?");
            buffer_append(&current->graph_kernels, &id, sizeof id);
        }
    }
}

static struct graph *graph_launched(const struct recorded_call *current)
{
    return object_of(KIND_GRAPH, pointer_argument(current->call, 0));
}

void graph_launch_enter(struct recorded_call *current)
{
    struct graph *graph = graph_launched(current);
    buffer_truncate(&current->graph_kernels, 0);
    current->unlisted = "is captured";
    if (current->captured)
        return;
    name_kernels(current, graph);
    current->unlisted = emit_changed_nodes(current, graph);
    scans_before_work(current, TO_GRAPHS | TO_EACH_KERNEL);
}

void graph_launch_emit(const struct recorded_call *current)
{
    const struct graph *graph = current->unlisted ? NULL : graph_launched(current);
    struct record_graph_launch launch = {
        .graph = number_argument(current->call, 0),
        .stream = current->stream,
        .flags =
            (current->synchronous ? RECORD_IN_STEP : 0) | (current->captured ? RECORD_CAPTURED : 0),
    };
    if (graph) {
        launch.node_count = graph->nodes.count;
        launch.flags |= RECORD_LISTED | (window_is_set ? RECORD_UNBUILT : 0)
                      | (graph->other_types & EVENT_TYPES ? RECORD_HAS_EVENTS : 0);
    } else if (window_is_set) {
        emit_gap(RECORD_STOPS, "a window cannot hold a graph that %s", current->unlisted);
        return;
    }
    file_use_context(current->context_name);
    const struct stack *own = file_use_stack(current->stack);
    emit(RECORD_GRAPH_LAUNCH, &launch, sizeof launch, current->graph_kernels.data,
         current->graph_kernels.size);
    file_use_stack(own);
}

void graph_launch_exit(struct recorded_call *current)
{
    if (!scans_have_recorded(current))
        graph_launch_emit(current);
    if (callbacks_have_nodes() && !current->synchronous && !current->captured)
        callbacks_follow_nodes(current);
    scans_after_work(current);
}

void graph_node_swapped(struct recorded_call *current, struct graph *graph,
                        const struct graph_node *node, void *kernel)
{
    struct recorded_graph *recorded = recorded_of(graph);
    struct listed_node *listed = recorded ? &recorded->by_rank[node->rank] : NULL;
    if (!listed)
        return;
    listed->swapped = kernel;
    listed->swapped_version = node->version;
    if (listed->file != file_number() || !recorder_writer())
        return;
    emit_node(current, graph, listed);
    snapshot_save(current);
    if (!listed->is_whole)
        current->unlisted = "has a swapped kernel that is unknown";
}

bool graph_nodes_need_names(struct graph *graph)
{
    struct recorded_graph *recorded = recorded_of(graph);
    bool are_named = recorded && recorded->nodes_are_named;
    if (recorded)
        recorded->nodes_are_named = true;
    return !are_named;
}
