/*
 * The model's records: one for each CUDA object of the process.
 *
 * Finding a record by its handle takes no lock. The memory of a record is used again, but only for
 * its own kind, so a program that uses an object while it destroys it cannot crash the model.
 * Objects that are older than the model, or that were made through the driver's private interface,
 * get their records when they are first met, and no event tells of that.
 */
#ifndef CUPATCH_MODEL_OBJECTS_H
#define CUPATCH_MODEL_OBJECTS_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "base/map.h"
#include "cuda/copies.h"
#include "cuda/parameters.h"
#include "model/stacks.h"

/* In the order that they see a call. The first three stand outside the hooks. */
enum tool_id {
    TOOL_LOG,
    TOOL_STATS,
    TOOL_TRACE,
    TOOL_FAIL,
    TOOL_LIMIT,
    TOOL_SOURCES,
    TOOL_DEBUG_INFO,
    TOOL_SWAP,
    TOOL_DEVICE_HEAP,
    TOOL_DEVICE_MALLOC,
    TOOL_MEMCHECK,
    TOOL_WATCH,
    TOOL_GPU_TIME,
    TOOL_RECORD,
    TOOL_COUNT,
};

enum object_kind {
    KIND_CONTEXT,
    KIND_STREAM,
    KIND_MODULE,
    KIND_KERNEL,
    KIND_GRAPH,
    KIND_SOURCE_GRAPH,
    KIND_POOL,
    KIND_ALLOCATION,
    KIND_COUNT,
};

/* An object ends with either of its owners. */
enum owner {
    OWNER_CONTEXT,
    OWNER_PARENT,
    OWNER_COUNT,
};

/* The start of every record. Tools use the first three members. */
struct cuda_object {
    void *handle;
    void *_Atomic slots[TOOL_COUNT]; /* each tool's own data, which it frees at `ended` */
    atomic_bool ending;              /* a call is under way that will probably end it */

    bool alive;
    enum object_kind kind;
    uint64_t serial; /* rises with each new record */
    LIST_ENTRY(cuda_object) link;
    LIST_HEAD(, ownership) owned;
    struct ownership {
        LIST_ENTRY(ownership) link;
        struct cuda_object *owner, *object;
    } owners[OWNER_COUNT];
};

struct cuda_objects ARRAY(struct cuda_object *);

/* The record of a handle, or NULL. Not for allocations. */
static inline void *object_of(enum object_kind kind, const void *handle)
{
    extern struct map objects_by_handle[KIND_COUNT];
    return map_get(&objects_by_handle[kind], (uintptr_t)handle);
}

/* The serial of the newest record. */
uint64_t objects_mark(void);

/* What is alive, the newest first. While the caller holds the global lock, all of it
 * stays so. */
struct cuda_objects objects_list(enum object_kind kind);

/* ---- Devices, contexts and streams. A device is its ordinal, below MEMORY_DEVICES. ---- */

/* Host memory, or a call that cannot succeed. */
#define NO_DEVICE (-1)

struct context {
    struct cuda_object object;
    uint64_t id; /* the driver's, or 0 */
    int device;
    bool is_primary;
    bool announced;
    unsigned uses; /* of one that is not primary */
    /* Holds the modules and memory that are made in this one: itself, unless it is green. */
    struct context *host;
};

struct stream {
    struct cuda_object object;
    struct context *context;
    atomic_bool began_capture;
    atomic_bool is_past_asking; /* idle.c must not ask the driver about it again */
};

/* Each gives NULL if there is none. */
struct context *context_of_handle(void *handle);
struct context *context_of_thread(void);
struct context *context_of_stream(void *stream);

int device_of_thread(void);

/* Gives a record to each active primary context that has none. */
void contexts_meet_primaries(void);

/* Whether the process has had more than one context. */
extern atomic_bool contexts_are_several;

/* What becomes of work that is sent to a stream now. */
enum stream_state {
    STREAM_RUNS,
    STREAM_CAPTURES,
    STREAM_REFUSES,
};

enum stream_state stream_state_asked(void *stream);

/* While this is 0, every stream runs its work. */
extern atomic_long streams_maybe_capturing;

static inline enum stream_state stream_state(void *stream)
{
    return streams_maybe_capturing > 0 ? stream_state_asked(stream) : STREAM_RUNS;
}

/* Keeps captures from beginning until captures_resume. False if one is under way. */
bool captures_pause(void);
void captures_resume(void);

static inline bool captures_are_under_way(void)
{
    bool is_quiet = captures_pause();
    captures_resume();
    return !is_quiet;
}

/* ---- Code ---- */

/* A CUlibrary, which is in no context; or a CUmodule, which may be a library's in one context. */
struct module {
    struct cuda_object object;
    bool is_library;
    bool seen_loading; /* it, or its library: so its end will be seen too */
    struct context *context;
    struct module *library;
};

/* A CUkernel, which is in no context; or a CUfunction, which may be a CUkernel's in one context. */
struct kernel {
    struct cuda_object object;
    const char *_Atomic name; /* mangled. Equal names are one pointer, which lasts. */
    _Atomic uint64_t checked; /* 0 if its end will be seen; else when the name was last true */
    bool is_library_kernel;
    const void *_Atomic stub;        /* the host function whose <<<>>> launches it by this handle */
    const void *_Atomic stub_cudart; /* the copy of cudart that knows that function */
    struct kernel *_Atomic library_kernel;
    struct module *_Atomic module; /* NULL until known */
    struct parameter_layout *_Atomic parameters;
    _Atomic uint64_t parameters_checked;
    atomic_int cache_config;            /* plus one, if the program has set it */
    _Atomic uint64_t attributes_set[4]; /* the latest, to tell a repetition from a change */
};

/* For a CUfunction or CUkernel that may be shown to the driver. NULL if that does not know it. */
struct kernel *kernel_of_handle(void *handle);

/* For any handle, or a host function that stands for a kernel in cudart's calls. It asks nothing,
 * so the name may be NULL or out of date. */
const char *kernel_known_name(const void *handle);

/* The same, but NULL if the driver would be asked about it after a launch. */
const char *kernel_settled_name(const void *handle, bool may_be_stub);

/* Rises when code may have been unloaded unseen. */
extern _Atomic uint64_t code_epoch;

/* A settled name holds for as long as this is what it was before the name was asked for. */
static inline uint64_t kernel_names_version(void)
{
    extern _Atomic uint64_t kernel_name_changes;
    return code_epoch + kernel_name_changes;
}

/* The host function that a <<<>>> has exchanged for this handle, in that copy of cudart; any other
 * handle as it is. */
const void *kernel_stub(const void *handle, const void *cudart);

/* These ask the driver once, and give NULL if it cannot tell. */
struct kernel *kernel_function(struct kernel *kernel, struct context *context);
struct module *kernel_module(struct kernel *kernel);
const struct parameter_layout *kernel_parameters(struct kernel *kernel);

/* For a graph's function: the driver does not tell which CUkernel that came from. So each of its
 * name is tried, which sets `library_kernel`. */
void kernel_seek_library(struct kernel *function, struct context *context);

/* The one lasting copy of a name. NULL for NULL, and without memory. */
const char *kernel_lasting_name(const char *text);

/* The demangled form of a kernel's name. It lasts. */
const char *kernel_display_name(const char *name);

/* Rises whenever the program changes an attribute of any kernel. */
extern atomic_ulong kernel_attribute_changes;

/* ---- Executable graphs. CUDA forbids using one on two threads at once. ---- */

/* A kernel, copy, memset, allocation or free. A child graph's nodes stand in place of the child. */
struct graph_node {
    void *handle;    /* in the graph that was instantiated */
    void *outermost; /* the node of that graph that is, or holds, this one */
    size_t rank;     /* its place among the nodes, were they in order of topology */
    int type;        /* as CUgraphNodeType */
    bool disabled;
    bool conditional;          /* it is in the body of a conditional node, so it may not run */
    bool lost;                 /* `handle` no longer names it */
    unsigned version;          /* that of its graph when it was last set */
    const struct stack *stack; /* of the call that captured or added it, or NULL */
    union {
        struct {
            const char *name;
            CUDA_KERNEL_NODE_PARAMS launch; /* `func` may be a CUkernel; it has no arguments */
            struct buffer arguments;        /* packed, if a tool wants them */
            bool has_arguments;
            uint32_t cluster[3]; /* these three are read with the arguments */
            bool is_cooperative, is_updated_by_device;
        };
        struct {
            struct copy copy;           /* or memset */
            uint32_t value, value_size; /* of a memset */
        };
        struct {
            uint64_t address, bytes;
            int device;  /* of a free, NO_DEVICE unless the same graph allocates the memory */
            bool leaves; /* the allocation outlives the launch */
        };
    };
};

static inline bool graph_node_writes(const struct graph_node *node)
{
    return node->type == CU_GRAPH_NODE_TYPE_MEMCPY || node->type == CU_GRAPH_NODE_TYPE_MEMSET;
}

/* Whether it is a kernel that runs with each launch of its graph. */
static inline bool graph_node_launches(const struct graph_node *node)
{
    return node->type == CU_GRAPH_NODE_TYPE_KERNEL && !node->disabled && !node->conditional;
}

struct graph {
    struct cuda_object object;
    struct graph_nodes ARRAY(struct graph_node) nodes; /* set with the global lock */
    unsigned version;                                  /* rises from 1 as nodes are set */
    bool has_copies, has_memory;
    unsigned other_types; /* a bit for each type of node that it has, and `nodes` lacks */

    struct map places; /* by a node's handle, its index plus one */
    struct source_graph *source;
    uint64_t reserved[MEMORY_DEVICES]; /* by the launch under way */
};

/* How many kernels each launch of it runs. It takes NULL. */
uint64_t graph_kernel_count(const struct graph *graph);

/* The process has a graph that kernels can launch, which then runs beside the rest of theirs. */
extern atomic_bool graphs_launch_from_device;

/* While a tool edits graphs: the graph that it was instantiated from, which is kept for that. */
void *graph_source(const struct graph *graph);

/* The graphs of a conditional node, and then NULL. NULL if they are not known. */
void *const *graph_node_bodies(const void *node);

/* ---- Memory ---- */

/* What GPUs round a row up to. The account takes the pitch that the driver gives. */
#define USUAL_PITCH_STEP 512

/* Whether a call that allocates asks for rows, and whether its third argument is a memory pool. */
static inline bool allocator_is_pitched(const struct cupatch_call *call)
{
    return has_role(call->function, ROLE_HEIGHT);
}

static inline bool allocator_names_pool(const struct cupatch_call *call)
{
    return has_role(call->function, ROLE_STREAM) && parameter_with(call->function, ROLE_STREAM) > 2;
}

/* What an allocation's `start` is. */
enum allocation_space {
    SPACE_ADDRESSES,
    SPACE_ARRAYS,
    SPACE_PHYSICAL, /* the handles of cuMemCreate */
};

/* An allocation or a free, as the account of a device has it. */
struct memory_change {
    int device;
    int64_t bytes; /* negative when memory goes back */
    uint64_t serial;
    struct device_memory now;
    uint64_t id;                /* the serial of the change that made the allocation */
    const struct stack *origin; /* where it was made, or NULL */
    bool is_pool;
    bool is_lost; /* it went with its context, so it stays among the unfreed */
};

struct allocation {
    struct cuda_object object;
    enum allocation_space space;
    enum cupatch_memory_kind kind;
    uint64_t start;
    uint64_t bytes;
    int device;
    struct context *context;   /* that it ends with, or NULL */
    const struct stack *stack; /* where it was made, or NULL */
    bool is_pool;              /* it has held a block, so its blocks stand for it */

    bool findable;
    uint64_t id; /* as its changes have it */
    struct block_node *blocks;
    uint64_t blocks_mark; /* no later block is its own, once it cannot be found */
    /* From `start` to here all is known to be a pool, while the account is in that epoch. */
    uint64_t claimed_end, claimed_epoch;
    uint64_t holds;              /* how often its handle has been given and not released */
    uint64_t mappings;           /* of physical memory */
    struct allocation *physical; /* of a mapping, which is not counted itself */
    struct memory_change freeing;
};

/* The allocation that holds an address, or NULL. While the caller holds the global lock, or a
 * lock that its tool takes at `ended`, the record stays valid. */
struct allocation *allocation_at(uint64_t address);

/* The same for the handle of an array or of physical memory. */
struct allocation *allocation_of(enum allocation_space space, uint64_t handle);

/* What a pool has handed out: a part of one allocation, or of mappings that follow each other. */
struct memory_block {
    uint64_t start;
    uint64_t bytes;
    uint64_t serial;           /* counts the process's blocks, from 1 */
    const struct stack *stack; /* where it was handed out, or NULL */
    int device;
    bool is_tensor; /* PyTorch has told of it */
};

struct block_change {
    struct memory_block block;
    bool has_ended;
    bool is_lost; /* as in struct memory_change */
    struct block_usage {
        uint64_t blocks, bytes;
    } in_use; /* on the device, afterwards */
};

/* Without the lock. A new block ends those that it overlaps; false if it lies in no allocation. */
bool block_add(uint64_t start, uint64_t bytes, bool is_tensor);

/* Without the lock. False if no block starts there. */
bool block_end(uint64_t start);

/* The serial of the newest block. */
uint64_t blocks_mark(void);

/* Copies the block that holds an address. False if there is none. */
bool block_at(uint64_t address, struct memory_block *block);

/* The live ones. The caller frees the list. */
struct memory_blocks ARRAY(struct memory_block);
struct memory_blocks blocks_list(void);

#define MEMORY_NO_CAP UINT64_MAX

/* Allocations that would take a device beyond `bytes` fail from now on. */
void memory_set_cap(uint64_t bytes);
uint64_t memory_left_under_cap(int device);

/* From now on an allocation that finds no room prints who holds the memory. A tool that follows
 * stacks for its own ends does not ask for this, since healthy programs fail and try again. */
void memory_explain_failures(void);

/* The totals so far. Copies are counted while a tool asks for that. */
void memory_read(struct memory_totals *totals);

/* Adds where the unfreed memory was allocated, if stacks are followed. Without the lock. */
void memory_read_leaks(struct memory_totals *totals);

#endif
