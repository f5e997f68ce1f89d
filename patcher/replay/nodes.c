#include "replay/index.h"

#include <string.h>

struct listed_nodes ARRAY(struct record);

bool nodes_take(struct map *graphs, const struct record *node, struct error *error)
{
    struct listed_nodes *nodes = map_at(graphs, node->node.graph, sizeof *nodes, error);
    if (!nodes)
        return false;
    if (node->node.place > nodes->count)
        return recording_damaged(error, "a graph's node comes before its turn");
    void *bytes = malloc(node->size + 1);
    if (!bytes || (node->node.place == nodes->count && !array_extend(nodes, 1))) {
        free(bytes);
        return error_set(error, "out of memory");
    }
    struct record *kept = &nodes->items[node->node.place];
    free((void *)kept->bytes);
    *kept = *node;
    kept->bytes = memcpy(bytes, node->bytes, node->size);
    return true;
}

static void nodes_free(void *value)
{
    struct listed_nodes *nodes = value;
    ARRAY_EACH (node, nodes)
        free((void *)node->bytes);
    array_free(nodes);
    free(nodes);
}

void nodes_clear(struct map *graphs)
{
    map_clear(graphs, nodes_free);
}

const struct record *nodes_of(const struct map *graphs, const struct record *launch)
{
    static const struct record none;
    const struct listed_nodes *nodes = map_get(graphs, launch->graph_launch.graph);
    uint64_t count = launch->graph_launch.node_count;
    uint64_t launches = 0;
    if (!(launch->graph_launch.flags & RECORD_LISTED) || count > (nodes ? nodes->count : 0))
        return NULL;
    for (uint64_t i = 0; i < count; i++)
        launches += nodes->items[i].node.kind == NODE_LAUNCH;
    return launches != launches_in(launch) ? NULL : count > 0 ? nodes->items : &none;
}

struct record node_as_work(const struct record *node, uint64_t stream)
{
    struct record work = {.bytes = node->bytes, .size = node->size, .stack = node->stack};
    if (node->node.kind == NODE_LAUNCH) {
        work.type = RECORD_LAUNCH;
        work.launch = node->node.launch;
        work.launch.stream = stream;
        work.launch.flags &= RECORD_COOPERATIVE;
    } else {
        work.type = RECORD_COPY;
        work.copy = node->node.copy;
        work.copy.stream = stream;
        work.copy.flags = 0;
    }
    return work;
}
