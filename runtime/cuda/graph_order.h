/* A graph's nodes, and the order by which an update pairs them with another graph's. */
#ifndef CUPATCH_CUDA_GRAPH_ORDER_H
#define CUPATCH_CUDA_GRAPH_ORDER_H

#include "base/array.h"

struct graph_order {
    struct ARRAY(void *) nodes; /* as they were added */
    /* Their indexes: from each sink back through its dependencies, in the order that those were
     * given, and each node after all that it depends on. */
    struct ARRAY(size_t) by_topology;
};

/* Empty if the driver cannot tell, or without memory. The caller frees both arrays. */
struct graph_order graph_order(void *graph);

#endif
