/* Executable graphs. The driver does not tell what one holds, so each change to it is followed. */
#include "model/internal.h"

atomic_bool graphs_launch_from_device;

uint64_t graph_kernel_count(const struct graph *graph)
{
    uint64_t count = 0;
    for (size_t i = 0; graph && i < graph->nodes.count; i++)
        count += graph_node_launches(&graph->nodes.items[i]);
    return count;
}

static struct graph *graph_argument(const struct cupatch_call *call)
{
    return call_succeeded(call) ? object_of(KIND_GRAPH, pointer_argument(call, 0)) : NULL;
}

/* With the lock. */
static struct source_graph *use_source(void *handle)
{
    struct source_graph *source = object_of(KIND_SOURCE_GRAPH, handle);
    if (!source && (source = object_new(KIND_SOURCE_GRAPH, handle)))
        object_publish(&source->object);
    if (source && source->executables++ == 0)
        object_renew(&source->object);
    return source;
}

/* Kernels may be of another context than the current one, and the graph goes with theirs. */
static struct context *context_of_nodes(const struct graph_nodes *nodes)
{
    ARRAY_EACH (node, nodes) {
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL && node->launch.ctx)
            return context_of_handle(node->launch.ctx);
    }
    return context_of_thread();
}

static bool is_for_device(const struct cupatch_call *call)
{
    struct field parameters = field_parameter(call, "instantiateParams");
    uint64_t flags = parameters.type ? number_member(field_doubted(parameters), "flags")
                                     : field_number(field_parameter(call, "flags"));
    return flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
}

void source_offering(struct cupatch_call *call)
{
    if (meaning_of(call->function) == MEANING_INSTANTIATES && is_for_device(call))
        graphs_launch_from_device = true;
    RAISE(source_offering, call);
}

void graph_instantiated(struct cupatch_call *call)
{
    RAISE(source_offered, call);
    if (!call_succeeded(call))
        return;
    bool edited = running_tools->edit_graphs;
    unsigned other_types = 0;
    struct graph_nodes nodes = graph_read(pointer_argument(call, 1), &other_types);
    const struct context *context = objects_are_followed ? context_of_nodes(&nodes) : NULL;
    object_end_former(KIND_GRAPH, output_argument(call, 0));

    global_lock();
    struct graph *graph = object_new(KIND_GRAPH, output_argument(call, 0));
    if (graph) {
        graph->nodes = nodes;
        graph->other_types = other_types;
        graph->version = 1;
        graph->source = edited ? use_source(pointer_argument(call, 1)) : NULL;
        ARRAY_EACH (node, &nodes) {
            node->version = graph->version;
            graph->has_copies |= node->type == CU_GRAPH_NODE_TYPE_MEMCPY;
            graph->has_memory |= node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC
                              || node->type == CU_GRAPH_NODE_TYPE_MEM_FREE;
        }
        object_set_owner(&graph->object, OWNER_CONTEXT, context ? context->host : NULL);
        object_publish(&graph->object);
    } else {
        graph_nodes_free(&nodes);
    }
    global_unlock();
}

void graph_destroyed(struct cupatch_call *call)
{
    object_destroyed(call, KIND_GRAPH);
}

/* A source whose context has gone may refer to what went with that, so it is left alone. */
void graph_release(struct cuda_object *object)
{
    struct graph *graph = (struct graph *)object;
    const struct cuda_object *context = object->owners[OWNER_CONTEXT].owner;
    graph_nodes_free(&graph->nodes);
    map_free(&graph->places);

    global_lock();
    uint64_t mark = objects_mark();
    struct source_graph *source = graph->source;
    bool last = source && --source->executables == 0;
    void *doomed =
        last && source->destroyed && (!context || context->alive) ? source->object.handle : NULL;
    global_unlock();
    object_end(last ? source : NULL, mark);
    if (doomed)
        cuda.cuGraphDestroy(doomed);
}

void source_destroying(struct cupatch_call *call)
{
    global_lock();
    struct source_graph *source = object_of(KIND_SOURCE_GRAPH, pointer_argument(call, 0));
    if (source) {
        cupatch_skip(call, source->destroyed ? CUDA_ERROR_INVALID_VALUE : 0);
        source->destroyed = true;
    }
    global_unlock();
}

void source_node_destroying(struct cupatch_call *call)
{
    if (!running_tools->edit_graphs)
        return;
    const void *handle = pointer_argument(call, 0);
    global_lock();
    struct cuda_objects graphs = objects_list(KIND_GRAPH);
    ARRAY_EACH (graph, &graphs) {
        ARRAY_EACH (node, &((struct graph *)*graph)->nodes)
            node->lost |= node->handle == handle || node->outermost == handle;
    }
    global_unlock();
    array_free(&graphs);
}

/* The node keeps its place in the graph, and the two exchange the rest. */
static void exchange(struct graph_node *node, struct graph_node *news)
{
    struct graph_node old = *node;
    *node = *news;
    *news = old;
    node->handle = old.handle;
    node->rank = old.rank;
    node->outermost = old.outermost;
    node->disabled = old.disabled;
    node->lost = old.lost;
}

/* The list ends with NULL, and is NULL without memory. */
static struct graph_node **by_rank(const struct graph_nodes *nodes)
{
    struct graph_node **list = calloc(nodes->count + 1, sizeof(struct graph_node *));
    for (size_t i = 0; list && i < nodes->count; i++)
        list[nodes->items[i].rank] = &nodes->items[i];
    return list;
}

/*
 * The nodes of `source` have taken the place of those in `outer`, or of all. An update keeps the
 * topology, so nodes of one type pair up by rank. If the graphs were built in different orders,
 * the driver may have paired their sinks otherwise, so no node is safe to edit.
 */
static void take_nodes(struct graph *graph, const void *outer, void *source)
{
    struct graph_nodes news = graph_read(source, &(unsigned){0});
    struct graph_node **old = by_rank(&graph->nodes);
    struct graph_node **fresh = by_rank(&news);
    size_t next[2][CU_GRAPH_NODE_TYPE_MEM_FREE + 1] = {{0}};
    const struct graph_node *last[2] = {NULL};
    bool reordered = !old || !fresh;

    global_lock();
    graph->version++;
    for (size_t rank = 0; old && fresh && old[rank]; rank++) {
        struct graph_node *node = old[rank];
        if (outer && node->outermost != outer)
            continue;
        size_t *at = &next[node->conditional][node->type];
        struct graph_node *partner = NULL;
        while ((partner = fresh[*at])
               && (partner->type != node->type || partner->conditional != node->conditional))
            ++*at;
        if (partner) {
            reordered |= last[0] && node - last[0] != partner - last[1];
            last[0] = node;
            last[1] = fresh[(*at)++];
            exchange(node, partner);
        }
        node->version = graph->version;
    }
    ARRAY_EACH (node, &graph->nodes)
        node->lost |= reordered && (!outer || node->outermost == outer);
    global_unlock();
    free(old);
    free(fresh);
    graph_nodes_free(&news);
}

void graph_updated(struct cupatch_call *call)
{
    RAISE(source_offered, call);
    struct graph *graph = graph_argument(call);
    if (graph)
        take_nodes(graph, NULL, pointer_argument(call, 1));
}

static struct graph_node *find_node(struct graph *graph, const void *handle)
{
    for (size_t i = graph->places.table ? graph->nodes.count : 0; i < graph->nodes.count; i++)
        map_put(&graph->places, (uintptr_t)graph->nodes.items[i].handle, (void *)(i + 1));
    size_t place = (size_t)map_get(&graph->places, (uintptr_t)handle);
    return place ? &graph->nodes.items[place - 1] : NULL;
}

static void set_write(struct graph *graph, struct graph_node *node, const void *given)
{
    const CUDA_MEMSET_NODE_PARAMS *fill = node->type == CU_GRAPH_NODE_TYPE_MEMSET ? given : NULL;
    struct copy copy = fill ? copy_of_memset(fill) : copy_of_shape(given);
    copy_place_ends(&copy);
    global_lock();
    node->copy = copy;
    node->value = fill ? fill->value : 0;
    node->value_size = fill ? fill->elementSize : 0;
    node->version = ++graph->version;
    global_unlock();
}

/* The third argument is a child graph, or the parameters of a kernel, a copy, a memset or
 * any node. */
void graph_node_set(struct cupatch_call *call)
{
    struct graph *graph = graph_argument(call);
    if (!graph)
        return;
    enum meaning meaning = meaning_of(call->function);
    void *given = pointer_argument(call, 2);
    const CUgraphNodeParams *any = meaning == MEANING_SETS_ANY_NODE ? given : NULL;
    struct graph_node *node = find_node(graph, pointer_argument(call, 1));
    if (meaning == MEANING_SETS_CHILD_NODE || (any && any->type == CU_GRAPH_NODE_TYPE_GRAPH)) {
        take_nodes(graph, pointer_argument(call, 1), any ? any->graph.graph : given);
    } else if (node && node->type == CU_GRAPH_NODE_TYPE_KERNEL) {
        const char *name = node->name;
        graph_node_read_kernel(node, any ? (const void *)&any->kernel : given);
        node->stack = node->name == name ? node->stack : stack_here();
        node->version = ++graph->version;
    } else if (node && graph_node_writes(node)) {
        bool is_copy = node->type == CU_GRAPH_NODE_TYPE_MEMCPY;
        const void *inner = !any    ? given
                          : is_copy ? (const void *)&any->memcpy.copyParams
                                    : &any->memset;
        set_write(graph, node, inner);
    }
}

void graph_node_enabled(struct cupatch_call *call)
{
    struct graph *graph = graph_argument(call);
    struct graph_node *node = graph ? find_node(graph, pointer_argument(call, 1)) : NULL;
    if (node)
        node->disabled = !unsigned_argument(call, 2);
}

void *graph_source(const struct graph *graph)
{
    return graph->source ? graph->source->object.handle : NULL;
}

int graph_set_kernel(struct graph *graph, const struct graph_node *node,
                     const CUDA_KERNEL_NODE_PARAMS *launch)
{
    int result = cuda.cuGraphExecKernelNodeSetParams_v2(graph->object.handle, node->handle, launch);
    if (result == 0)
        RAISE(node_set, graph, node, launch);
    return result;
}
