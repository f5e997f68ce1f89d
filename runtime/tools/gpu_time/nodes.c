/*
 * Ties the records of a graph's kernels to the stacks of their captures. CUPTI's id of a node is a
 * number within its graph, below that graph's id, and instantiating changes only the latter.
 */
#include "tools/gpu_time/exact.h"

#include "base/lock.h"
#include "base/signals.h"

#define BUDGET_BYTES ((size_t)16 << 20)
#define MAX_NUMBERS (1U << 20)

struct node_stacks {
    size_t count;
    struct node_stack {
        const char *kernel;
        const struct stack *stack;
    } by_number[];
};

/* Of one executable graph. */
struct node_numbers {
    unsigned version; /* of the graph, when `stacks` was made */
    const struct node_stacks *stacks;
    uint32_t count;
    uint32_t by_index[];
};

/* Numbers in a child graph would be mistaken for the parent's. */
void nodes_instantiated(struct graph *graph, const struct cupti *cupti)
{
    struct node_numbers *numbers =
        calloc(1, sizeof *numbers + graph->nodes.count * sizeof *numbers->by_index);
    for (size_t i = 0; numbers && i < graph->nodes.count; i++) {
        const struct graph_node *node = &graph->nodes.items[i];
        uint64_t id = 0;
        if (node->handle != node->outermost
            || cupti->cuptiGetGraphNodeId(node->handle, &id) != ABI_CUPTI_SUCCESS
            || (uint32_t)id >= MAX_NUMBERS) {
            free(numbers);
            return;
        }
        numbers->by_index[i] = (uint32_t)id;
        numbers->count = (uint32_t)id < numbers->count ? numbers->count : (uint32_t)id + 1;
    }
    graph->object.slots[TOOL_GPU_TIME] = numbers;
}

/* A record may come after its graph has gone, so a table lasts, and equal graphs share one. */
static const struct node_stacks *keep(const struct node_stacks *stacks, size_t size)
{
    static struct map tables;
    static size_t bytes_kept;
    HOLD_SIGNALS;
    global_lock();
    const struct node_stacks *kept = map_interned_bytes(&tables, stacks, size);
    if (!kept && bytes_kept + size <= BUDGET_BYTES) {
        bytes_kept += size;
        kept = map_intern_bytes(&tables, stacks, size);
    }
    global_unlock();
    return kept;
}

const struct node_stacks *nodes_stacks(const struct graph *graph)
{
    struct node_numbers *numbers = graph ? graph->object.slots[TOOL_GPU_TIME] : NULL;
    if (!numbers || numbers->version == graph->version)
        return numbers ? numbers->stacks : NULL;

    size_t size = sizeof(struct node_stacks) + numbers->count * sizeof(struct node_stack);
    struct node_stacks *stacks = calloc(1, size);
    if (!stacks)
        return NULL;
    stacks->count = numbers->count;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct graph_node *node = &graph->nodes.items[i];
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL)
            stacks->by_number[numbers->by_index[i]] = (struct node_stack){node->name, node->stack};
    }
    numbers->stacks = keep(stacks, size);
    numbers->version = graph->version;
    free(stacks);
    return numbers->stacks;
}

const struct stack *nodes_find(const struct node_stacks *stacks, uint64_t id, const char *kernel)
{
    const struct node_stack *node =
        stacks && (uint32_t)id < stacks->count ? &stacks->by_number[(uint32_t)id] : NULL;
    return node && node->kernel == kernel ? node->stack : NULL;
}
