#include "tools/swap/swap.h"

#include "base/lock.h"

/* In the slot of an executable graph. */
struct swapped_graph {
    unsigned version;    /* of the graph, */
    unsigned long epoch; /* and of the loaded files, when its nodes were last set */
    struct ARRAY(const struct loaded_file *) with_constants;
    bool complained;
    struct replacement *running[]; /* by node. The node counts as a user of its loaded file. */
};

bool graphs_write_constants_of(const struct loaded_file *loaded)
{
    bool writes = false;
    global_lock();
    struct cuda_objects graphs =
        loaded->constants.count > 0 ? objects_list(KIND_GRAPH) : (struct cuda_objects){0};
    ARRAY_EACH (graph, &graphs) {
        ARRAY_EACH (node, &((struct graph *)*graph)->nodes)
            writes |=
                graph_node_writes(node) && constants_are_written(&loaded->constants, &node->copy);
    }
    global_unlock();
    array_free(&graphs);
    return writes;
}

/* The caller holds `replacement`, which is NULL for the original. */
static void set_running(struct replacement **running, struct replacement *replacement)
{
    if (replacement)
        replacement->loaded->users++;
    loaded_file_release(*running ? (*running)->loaded : NULL);
    *running = replacement;
}

static struct original *original_of(const struct graph_node *node)
{
    if (node->type != CU_GRAPH_NODE_TYPE_KERNEL || !node->has_arguments)
        return NULL;
    return original_get(
        object_of(KIND_KERNEL, node->launch.func), context_of_handle(node->launch.ctx),
        (uint64_t)node->launch.blockDimX * node->launch.blockDimY * node->launch.blockDimZ);
}

/* A node that the program has set runs the original again. The watcher must hear of new kernels,
 * and of new copies and memsets, which may write constants. */
static void take_changes(const struct graph *graph, struct swapped_graph *swapped)
{
    bool new_kernels = false;
    bool new_copies = false;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct graph_node *node = &graph->nodes.items[i];
        if (node->version <= swapped->version)
            continue;
        const struct original *original = original_of(node);
        set_running(&swapped->running[i], NULL);
        new_kernels |= original && !original->settled;
        new_copies |= graph_node_writes(node);
    }
    swapped->version = graph->version;
    if (new_copies && loaded_files_with_constants > 0)
        watcher_review();
    else if (new_kernels)
        watcher_settle();
}

/* The driver sets a node's kernel only together with all its arguments, which would undo what
 * kernels have set. */
static int set_function(struct graph *graph, const struct graph_node *node,
                        const struct parameter_layout *layout, void *function)
{
    CUDA_KERNEL_NODE_PARAMS launch = node->launch;
    if (node->lost || layout->size != node->arguments.size || node->is_updated_by_device
        || !(launch.kernelParams = calloc(layout->count + 1, sizeof(void *))))
        return CUDA_ERROR_NOT_SUPPORTED;
    for (size_t i = 0; i < layout->count; i++)
        launch.kernelParams[i] = node->arguments.data + layout->places[i].offset;
    launch.func = function;
    int result = graph_set_kernel(graph, node, &launch);
    free(launch.kernelParams);
    return result;
}

static void update_node(struct graph *graph, struct swapped_graph *swapped, size_t index)
{
    const struct graph_node *node = &graph->nodes.items[index];
    struct replacement **running = &swapped->running[index];
    struct original *original = original_of(node);
    if (!original)
        return;
    original->settled = true;
    struct replacement *wanted = replacement_hold(original);
    if (wanted != *running) {
        if (wanted)
            attributes_inherit(wanted, original);
        int result = set_function(graph, node, original->record->parameters,
                                  wanted ? wanted->function : original->function);
        if (result != 0 && !swapped->complained)
            message("%s: %s cannot be changed in one of the program's graphs (%s); there the "
                    "current kernel keeps running",
                    (wanted ? wanted : *running)->loaded->path,
                    buffer_text(&original->kernel.name.text), driver_error(result));
        swapped->complained |= result != 0;
        if (result == 0)
            set_running(running, wanted);
    }
    replacement_let_go();
}

static void note_constants(struct swapped_graph *swapped, const struct loaded_file *loaded)
{
    ARRAY_EACH (known, &swapped->with_constants) {
        if (*known == loaded)
            return;
    }
    array_push(&swapped->with_constants, loaded);
}

static void update(struct graph *graph, struct swapped_graph *swapped)
{
    if (swapped->version != graph->version)
        take_changes(graph, swapped);
    else
        swapped->complained = false;
    swapped->epoch = loaded_files_epoch;
    array_clear(&swapped->with_constants);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        update_node(graph, swapped, i);
        if (swapped->running[i] && swapped->running[i]->loaded->constants.count > 0)
            note_constants(swapped, swapped->running[i]->loaded);
    }
}

void graph_begin(struct work *work)
{
    struct graph *graph = object_of(KIND_GRAPH, pointer_argument(work->call, 0));
    if (!graph)
        return;
    struct swapped_graph *swapped = graph->object.slots[TOOL_SWAP];
    if (!swapped)
        graph->object.slots[TOOL_SWAP] = swapped =
            calloc(1, sizeof *swapped + graph->nodes.count * sizeof(struct replacement *));
    if (!swapped)
        return;
    if (swapped->version != graph->version || swapped->epoch != loaded_files_epoch)
        update(graph, swapped);
    ARRAY_EACH (loaded, &swapped->with_constants)
        loaded_file_copy_constants(*loaded, work->stream);
}

void graph_ended(struct graph *graph)
{
    struct swapped_graph *swapped = graph->object.slots[TOOL_SWAP];
    for (size_t i = 0; swapped && i < graph->nodes.count; i++)
        set_running(&swapped->running[i], NULL);
    if (swapped)
        array_free(&swapped->with_constants);
    free(swapped);
}
