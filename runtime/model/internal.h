/* What the model's files share. "The lock" is the global one. */
#ifndef CUPATCH_MODEL_INTERNAL_H
#define CUPATCH_MODEL_INTERNAL_H

#include "base/lock.h"
#include "model/tool.h"

/* ---- tools.c ---- */

/* The tools that run, in lists that end with NULL. It is replaced whole, and never freed. */
struct running_tools {
    const struct tool *all[TOOL_COUNT + 1];
    const struct tool *by_work[CUPATCH_WORK_MEMSET + 1][TOOL_COUNT + 1];
    const struct tool *by_id[TOOL_COUNT];
    bool want_copies, edit_graphs, read_node_arguments;
};

extern const struct running_tools *_Atomic running_tools;

#define RAISE(event, ...)                                                                          \
    for (const struct tool *const *tool_ = running_tools->all; *tool_; tool_++) {                  \
        if ((*tool_)->event)                                                                       \
            (*tool_)->event(__VA_ARGS__);                                                          \
    }

bool tools_observe(const struct tool *const tools[TOOL_COUNT]);
void tools_after_fork(void);

/* The handler that `calls` has for a function, or NULL. */
const struct call_handler *handler_for(const struct call_handler (*calls)[MEANING_COUNT],
                                       const struct cupatch_function *function);

/* ---- objects.c ---- */

struct memory_pool {
    struct cuda_object object;
    int device;
    bool is_managed;
};

/* A graph that has been instantiated. Its nodes name those of its executables, so while a tool
 * edits graphs it is kept until the last of them has gone. */
struct source_graph {
    struct cuda_object object;
    long executables;
    bool destroyed; /* as far as the program knows */
};

/* With the lock. A cleared record that cannot be found yet; NULL without memory. */
void *object_new(enum object_kind kind, void *handle);
void object_publish(struct cuda_object *object);
void object_set_owner(struct cuda_object *object, enum owner which, void *owner);

/*
 * The driver may give a handle or an address out again before the call that freed it has returned.
 * So a call takes objects_mark as it starts, and ends only records that are no newer; and a new
 * object first ends whatever has its handle. The mark comes before a record is looked up: another
 * thread may end the record at any time, and a third use it again.
 */

/* With the lock: it is in use again, so no call that is under way may end it. */
void object_renew(struct cuda_object *object);

/* Without the lock. Each takes any record, or NULL. */
void object_end(void *record, uint64_t mark);
void object_may_end(void *record, uint64_t mark);

/* Without the lock. Ends the record of a handle that the driver has just given out again. */
void object_end_former(enum object_kind kind, const void *handle);

/* Around a call that destroys its first argument. */
void object_destroying(struct cupatch_call *call);
void object_destroyed(const struct cupatch_call *call, enum object_kind kind);

void objects_after_fork(void);

/* With the lock, whose last holder may have left any list or the account half changed. */
void objects_mend(void), memory_mend(const struct cuda_object *first_allocation);

/* What ending a record takes, beyond the above: with the lock; without it, before the tools are
 * told; and last. */
void allocation_withdraw(struct cuda_object *object), kernel_withdraw(struct cuda_object *object);
void allocation_empty(struct cuda_object *object);
void allocation_release(struct cuda_object *object), kernel_release(struct cuda_object *object);
void graph_release(struct cuda_object *object), stream_release(struct cuda_object *object);

/* Until then no call leads to a question about its context. */
extern atomic_bool objects_are_followed;

/* ---- The steps of calls, by file. observer.c has the table. ---- */

typedef void call_step(struct cupatch_call *call);

call_step context_made, context_attached, context_destroying, context_detaching, context_destroyed;
call_step primary_retained, primary_releasing, primary_resetting, primary_dropped;
call_step green_made, green_destroying, green_destroyed;
extern void *_Atomic contexts_first; /* the handle of the first that had a record */
/* Streams and threads know a green context by another handle than its own. */
void *handle_of_green(void *green);
int device_checked(uint64_t ordinal);
void contexts_after_fork(void);

call_step stream_making, stream_made, stream_destroyed;
call_step capture_beginning, capture_begun, capture_ending, capture_ended;
void streams_doubt_captures(void);
void streams_call_left(void);
void streams_after_fork(void);

call_step module_loading, module_loaded, module_unloading, module_unloaded, module_got;
/* Made if new. `context` and `library` are NULL where they are not known. */
struct module *module_meet(void *handle, bool is_library, struct context *context,
                           struct module *library);

call_step kernel_got, kernels_listed, function_got, attribute_set, cache_config_set;
call_step stub_registered, stub_kernel_got, stub_function_got;
void kernels_after_fork(void);

call_step memory_allocating, memory_allocated, memory_freeing, memory_freed, memory_mapped,
    physical_retained;
call_step pool_got, pool_destroyed;
/* Where an allocation that a graph makes for the current context counts. */
int device_of_pool_properties(const CUmemPoolProps *properties);

call_step source_offering, graph_instantiated, graph_updated, graph_node_set, graph_node_enabled;
call_step graph_destroyed;
call_step source_destroying, source_node_added, source_node_destroying;

/* The graph's nodes, as they are now. */
struct graph_nodes graph_read(void *handle, unsigned *other_types);
void graph_node_read_kernel(struct graph_node *node, const CUDA_KERNEL_NODE_PARAMS *launch);
void graph_nodes_free(struct graph_nodes *nodes);

/* Around a launch that is not captured. The first gives false if the cap has no room for it. */
bool graph_memory_reserve(struct graph *graph);
void graph_memory_settle(struct graph *graph, bool launched);

bool work_observe(void);

/* ---- checks.c and mailboxes.c ---- */

void checks_summarize(struct summary *summary);
void checks_after_fork(void), mailboxes_after_fork(void), mailboxes_call_left(void);

/* ---- node_stacks.c ---- */

bool node_stacks_observe(void);
void node_captured(struct work *work);
const struct stack *stack_of_node(const void *node);

/* ---- memory.c ---- */

/* Sets room aside while a call is under way. False if there is too little. */
bool memory_reserve(int device, uint64_t bytes);
void memory_unreserve(int device, uint64_t bytes);

/* Adds a copy of the first members of `wanted`, in place of `reserved` bytes. Without the lock. */
void allocation_add(const struct allocation *wanted, uint64_t reserved);
/* Lets go, once, of each that the range touches. Without the lock. */
void allocations_drop(enum allocation_space space, uint64_t start, uint64_t bytes, uint64_t mark);
void allocation_map(uint64_t start, uint64_t bytes, uint64_t physical_handle);
void allocation_retain(uint64_t physical_handle, uint64_t address);
void memory_count_copy(const struct copy *copy);
void memory_after_fork(void);

/* Whether it counts in its device's account now. */
static inline bool allocation_is_held(const struct allocation *allocation)
{
    return allocation->device != NO_DEVICE && allocation->kind != CUPATCH_MEMORY_MAPPED
        && allocation->freeing.bytes == 0;
}

/* With the lock: what a device holds, and the part of that which is not a pool's. */
uint64_t memory_held(int device), memory_outside_pools(int device);

enum claim {
    CLAIM_REFUSED, /* the range is not all allocated */
    CLAIM_NEW_POOL,
    CLAIM_DONE,
};

/* With the lock. Marks the allocations under a new block, from the first on, as pools. It stops at
 * each that the tools must be told of, which is then in `pool`; call it again to go on. */
enum claim allocations_claim(struct allocation *head, uint64_t last, struct memory_change *pool);

/* ---- blocks.c ---- */

/* With the lock. */
uint64_t blocks_in_use(int device);
bool blocks_are_tensors(void);
void blocks_each(void (*visit)(void *context, const struct memory_block *block), void *context);
void blocks_read(struct device_blocks devices[MEMORY_DEVICES]);
void blocks_mend(void), blocks_after_fork(void);

/* ---- holders.c ---- */

/* With the lock. Remembers memory that went with its context, for the leaks. */
void holders_keep_lost(const struct stack *stack, bool of_blocks, uint64_t bytes);

/* Without the lock. Says who holds a device's memory, if that is wanted and is news. */
void memory_report_failure(int device, uint64_t bytes, bool by_cap);
void holders_after_fork(void);

#endif
