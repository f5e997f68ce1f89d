/* Reads a graph's nodes from the driver, so that captured graphs and built ones are alike. */
#include <string.h>

#include "cuda/graph_order.h"
#include "model/internal.h"

/* By conditional node, a list of graphs that ends with NULL. The driver tells them only once. */
static struct map bodies;

struct walk {
    struct graph_nodes *nodes;
    struct map allocations; /* by address, the node's index plus one */
    unsigned other_types;
};

void source_node_added(struct cupatch_call *call)
{
    const CUgraphNodeParams *node = pointer_argument(call, call->function->parameter_count - 1);
    if (!call_succeeded(call) || node->type != CU_GRAPH_NODE_TYPE_CONDITIONAL)
        return;
    size_t count = node->conditional.phGraph_out ? node->conditional.size : 0;
    void **list = calloc(count + 1, sizeof *list);
    if (list && count > 0)
        memcpy(list, node->conditional.phGraph_out, count * sizeof *list);
    uintptr_t handle = (uintptr_t)output_argument(call, 0);
    global_lock();
    void **unused = map_get(&bodies, handle);
    free(map_put(&bodies, handle, list) ? unused : list);
    global_unlock();
}

void *const *graph_node_bodies(const void *node)
{
    return map_get(&bodies, (uintptr_t)node);
}

/* The first version of the parameters ends before `kern`, but always has a function. */
void graph_node_read_kernel(struct graph_node *node, const CUDA_KERNEL_NODE_PARAMS *launch)
{
    void *handle = launch->func ? launch->func : launch->kern;
    struct kernel *kernel = kernel_of_handle(handle);
    node->name = kernel ? kernel->name : NULL;
    memcpy(&node->launch, launch, offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams));
    node->launch.func = handle;
    if (!running_tools->read_node_arguments)
        return;
    const struct parameter_layout *layout = kernel ? kernel_parameters(kernel) : NULL;
    buffer_truncate(&node->arguments, 0);
    node->has_arguments =
        layout && parameters_pack(&node->arguments, layout, launch->kernelParams, launch->extra);
}

static CUlaunchAttributeValue attribute_of(const struct graph_node *node, int attribute)
{
    CUlaunchAttributeValue value;
    memset(&value, 0, sizeof value);
    cuda.cuGraphKernelNodeGetAttribute(node->handle, attribute, &value);
    return value;
}

static void read_attributes(struct graph_node *node)
{
    CUlaunchAttributeValue cluster = attribute_of(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    memcpy(node->cluster, &cluster.clusterDim, sizeof node->cluster);
    node->is_cooperative = attribute_of(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative;
    node->is_updated_by_device =
        attribute_of(node, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE)
            .deviceUpdatableKernelNode.deviceUpdatable;
}

static void read_kernel(struct graph_node *node)
{
    CUDA_KERNEL_NODE_PARAMS launch = {0};
    if (cuda.cuGraphKernelNodeGetParams_v2(node->handle, &launch) != 0
        && cuda.cuGraphKernelNodeGetParams(node->handle, (void *)&launch) != 0)
        return;
    node->launch.ctx = launch.ctx;
    if (!launch.ctx && objects_are_followed)
        cuda.cuCtxGetCurrent(&node->launch.ctx);
    graph_node_read_kernel(node, &launch);
    if (node->has_arguments)
        read_attributes(node);
}

static void read_copy(struct graph_node *node)
{
    CUDA_MEMCPY3D shape = {0};
    cuda.cuGraphMemcpyNodeGetParams(node->handle, &shape);
    node->copy = copy_of_shape(&shape);
    copy_place_ends(&node->copy);
}

static void read_memset(struct graph_node *node)
{
    CUDA_MEMSET_NODE_PARAMS fill = {0};
    cuda.cuGraphMemsetNodeGetParams(node->handle, &fill);
    node->copy = copy_of_memset(&fill);
    node->value = fill.value;
    node->value_size = fill.elementSize;
}

static void read_allocation(struct walk *walk, struct graph_node *node)
{
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {0};
    cuda.cuGraphMemAllocNodeGetParams(node->handle, &allocation);
    node->address = allocation.dptr;
    node->bytes = allocation.bytesize;
    node->device = device_of_pool_properties(&allocation.poolProps);
    node->leaves = true;
    map_put(&walk->allocations, node->address, (void *)(walk->nodes->count + 1));
}

static void read_free(struct walk *walk, struct graph_node *node)
{
    cuda.cuGraphMemFreeNodeGetParams(node->handle, &node->address);
    size_t place = (size_t)map_get(&walk->allocations, node->address);
    struct graph_node *own = place - 1 < walk->nodes->count ? &walk->nodes->items[place - 1] : NULL;
    map_put(&walk->allocations, node->address, NULL);
    node->device = own ? own->device : NO_DEVICE;
    node->bytes = own ? own->bytes : 0;
    if (own)
        own->leaves = false;
}

static void read_graph(struct walk *walk, void *graph, void *outermost, bool conditional);

static void raise_ranks(struct graph_nodes *nodes, size_t start, size_t end, size_t by)
{
    for (size_t at = start; at < end && at < nodes->count; at++)
        nodes->items[at].rank += by;
}

/* Each body ranks after those before it. */
static void read_bodies(struct walk *walk, void *handle, void *outermost)
{
    size_t first = walk->nodes->count;
    for (void *const *body = graph_node_bodies(handle); body && *body; body++) {
        size_t start = walk->nodes->count;
        read_graph(walk, *body, outermost, true);
        raise_ranks(walk->nodes, start, walk->nodes->count, start - first);
    }
}

static void read_node(struct walk *walk, void *handle, void *outermost, bool conditional)
{
    struct graph_node node;
    memset(&node, 0, sizeof node);
    node.handle = handle;
    node.outermost = outermost;
    node.conditional = conditional;
    node.type = -1;
    /* A child graph is a clone, whose nodes no call has named. */
    node.stack = stack_of_node(conditional ? handle : outermost);
    cuda.cuGraphNodeGetType(handle, &node.type);

    void *child = NULL;
    if (!objects_are_followed && node.type != CU_GRAPH_NODE_TYPE_KERNEL
        && node.type != CU_GRAPH_NODE_TYPE_GRAPH)
        return;
    switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        read_kernel(&node);
        break;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        read_copy(&node);
        break;
    case CU_GRAPH_NODE_TYPE_MEMSET:
        read_memset(&node);
        break;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        read_allocation(walk, &node);
        break;
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        read_free(walk, &node);
        break;
    case CU_GRAPH_NODE_TYPE_GRAPH:
        if (cuda.cuGraphChildGraphNodeGetGraph(handle, &child) == 0)
            read_graph(walk, child, outermost, conditional);
        return;
    default:
        walk->other_types |= 1U << (unsigned)node.type % 32;
        if (node.type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
            read_bodies(walk, handle, outermost);
        return;
    }
    array_push(walk->nodes, node);
}

/* A conditional node of a clone has no bodies here, or those of an old node with its handle. Only a
 * tool that edits graphs needs them enough to take that risk. */
static void read_graph(struct walk *walk, void *graph, void *outermost, bool conditional)
{
    if (conditional && !running_tools->edit_graphs)
        return;
    struct graph_order order = graph_order(graph);
    size_t *starts = calloc(order.nodes.count + 1, sizeof *starts);
    size_t count = starts ? order.nodes.count : 0;
    for (size_t i = 0; i < count; i++) {
        void *handle = order.nodes.items[i];
        starts[i] = walk->nodes->count;
        read_node(walk, handle, outermost ? outermost : handle, conditional);
        starts[i + 1] = walk->nodes->count;
    }
    /* What lies in one child graph has been ranked from 0. */
    for (size_t i = 0, rank = 0; i < count; i++) {
        const size_t *start = &starts[order.by_topology.items[i]];
        raise_ranks(walk->nodes, start[0], start[1], rank);
        rank += start[1] - start[0];
    }
    free(starts);
    graph_order_free(&order);
}

struct graph_nodes graph_read(void *handle, unsigned *other_types)
{
    struct graph_nodes nodes = {0};
    struct walk walk = {.nodes = &nodes};
    read_graph(&walk, handle, NULL, false);
    map_free(&walk.allocations);
    *other_types = walk.other_types;
    return nodes;
}

void graph_nodes_free(struct graph_nodes *nodes)
{
    ARRAY_EACH (node, nodes) {
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL)
            buffer_free(&node->arguments);
    }
    array_free(nodes);
}
