/* Which work may have been running: what a fault or a stall is put down to. Nothing here prints. */
#ifndef CUPATCH_TOOLS_WATCH_SUSPECTS_H
#define CUPATCH_TOOLS_WATCH_SUSPECTS_H

#include "model/checks.h"

enum operation_kind {
    OPERATION_KERNEL,
    OPERATION_GRAPH, /* the launch of a whole one */
    OPERATION_OTHER, /* it accesses memory, as a copy does */
    OPERATION_WAIT,  /* for an event or a host function, so it cannot fault */
    OPERATION_LOST,  /* its stream had more pending than is kept */
    OPERATION_UNSEEN,
};

/* What a call, or a graph's node, has the GPU do. */
struct operation {
    enum operation_kind kind;
    const char *name; /* a kernel's mangled name, or NULL; else that of the function or node type */
    uint32_t grid[3], block[3], shared_bytes;
    const struct stack *stack;
    struct passed_pointers pointers;
};

/* When a call began. */
struct call_start {
    uint64_t ticket; /* rises with each step that this tool takes */
    uint64_t serial; /* of the model's newest record */
    uint64_t block_serial;
};

struct suspect_work {
    struct operation operation;
    struct call_start sent;
    int device;
    void *stream;
    uint32_t stream_thread; /* whose per-thread stream that is, or 0 */
    uint64_t launch;        /* among the launches of kernels and graphs, from 1; else 0 */
    uint64_t kernel_number; /* as struct given_launch has it */

    size_t node, node_count; /* in a graph, from 1; else 0 */
    const struct stack *graph_stack;
};

struct suspect_list ARRAY(struct suspect_work);

/* Whatever can have faulted in the contexts that were just found dead, the oldest first. If there
 * is one, it is the cause. */
struct suspect_list suspects_of_fault(void);

/* What the streams of living contexts are running, or waiting for. */
struct suspect_list suspects_of_stall(void);

void suspects_free(struct suspect_list *suspects);

/* ---- frees.c ---- */

struct freed_memory {
    uint64_t start, bytes;
    uint64_t serial; /* of its record, or its block */
    uint64_t ticket; /* of the free */
    bool was_mapping;
    const struct stack *allocated, *freed;
};

/* Whether the address was in freed memory when the work was sent, or has been unmapped under it. */
bool frees_find(uint64_t address, const struct suspect_work *suspect, struct freed_memory *found);

#endif
