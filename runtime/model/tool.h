/*
 * A tool is a struct of callbacks, each of which may be NULL. Events are raised on the thread that
 * made the call, in the order of the tools' ids, and with none of the model's locks held.
 */
#ifndef CUPATCH_MODEL_TOOL_H
#define CUPATCH_MODEL_TOOL_H

#include "cuda/linker.h"
#include "model/checks.h"
#include "model/nvtx.h"
#include "model/work.h"
#include "settings/settings.h"
#include "summary/summary.h"

enum tool_outcome {
    TOOL_FAILED, /* with an error; it is false, as error_set is */
    TOOL_STARTED,
    TOOL_OFF, /* its setting says so */
};

/* Either may be NULL. */
struct call_handler {
    void (*enter)(struct cupatch_call *call);
    void (*exit)(struct cupatch_call *call);
};

/* What a module takes from the one whose kernels it replaces. */
struct stand_in {
    struct module *owner;
    const void *unbound; /* the cubin, before the owner's addresses were written into it */
    const struct shared_variables *variables; /* its constants are copied before each launch */
};

/* A module or library on its way to the driver. */
struct module_load {
    void **handle;
    bool is_library;
    const char *path;  /* of the file, or NULL */
    const void *image; /* else this */
    const void *given; /* the image as the program gave it; NULL for a file, or a tool's own */
    struct jit_options jit, library_options;
    const struct stand_in *stand_in; /* of a tool's own, or NULL */

    enum tool_id next_tool;
    bool answered; /* a tool has loaded it, or refused to, with this result */
    int result;
};

/* How long work took on the GPU. */
struct gpu_span {
    const struct cupatch_function *function; /* the driver call that sent the work */
    enum cupatch_work_kind kind;             /* of a graph's node, not that of `function` */
    bool exact;                              /* from CUPTI */
    const char *kernel;
    enum copy_direction direction; /* COPY_DIRECTIONS unless it is a copy */
    int device;
    void *context;
    void *stream;
    uint32_t thread;
    const struct stack *stack;       /* of that call, or of the node's capture; may be NULL */
    const struct node_stacks *nodes; /* the timing tool's own */
    uint64_t sent;                   /* tools_read_clock, during that call; 0 if it is not known */
    uint64_t start_ns;               /* as clock_nanoseconds has it */
    uint64_t duration_ns;
};

#define WORK_BIT(kind) (1U << CUPATCH_WORK_##kind)

struct tool {
    enum setting setting; /* that starts it */
    /* The setting has been checked, and the values last. Objects may be alive already. */
    enum tool_outcome (*start)(const struct settings *settings, struct error *error);
    /* When it is stopped, or else at exit. Calls that are under way may still reach it. */
    void (*stop)(void);
    /* The child has none of its parent's objects. */
    void (*after_fork)(void);
    void (*summary)(struct summary *summary);
    bool calls_only;   /* it needs no objects but kernels' names */
    bool needs_driver; /* it can do nothing with cudart's calls alone */
    bool stays;        /* it leaves code on the device, so only the exit stops it */

    /* Calls: any that an observer wants, at its place; or by meaning, below the hooks. Those are
     * the driver's and NVRTC's, and cudart's with TRAIT_CUDART_ONLY. */
    struct cupatch_observer observer;
    struct fast_paths fast;
    const struct call_handler (*calls)[MEANING_COUNT];

    /* The thread is leaving a call that will never return, perhaps from the middle of this tool's
     * code, as dispatch/leave.h tells. It gives up its locks, and mends its own state. */
    void (*call_left)(const struct cupatch_call *call);

    /* Objects. `ending` comes before a call that will probably end a context or a module, while it
     * can still be used. `ended` comes for what an object owns, and then for the object. */
    void (*context_created)(struct context *context);
    void (*limit_set)(int limit, size_t value);       /* of the current context, by a tool */
    void (*module_loading)(struct module_load *load); /* may answer it, through module_load */
    void (*module_loaded)(struct module *module, const struct module_load *load);
    void (*ending)(struct cuda_object *object);
    void (*ended)(struct cuda_object *object);
    bool edits_graphs; /* it needs their nodes' arguments, and handles that stay valid */
    void (*node_set)(
        struct graph *graph, const struct graph_node *node,
        const CUDA_KERNEL_NODE_PARAMS *launch); /* by a tool, as the graph is launched */
    bool reads_node_arguments;
    /* Right around the driver, as that instantiates a graph or updates from one. What the first
     * adds to the graph and the second removes is seen by no other tool, nor by the model. */
    void (*source_offering)(struct cupatch_call *call);
    void (*source_offered)(struct cupatch_call *call);

    /* Memory. Another thread's change may be told first: the serials have the order. */
    void (*memory_changed)(const struct memory_change *change);
    /* An allocation is about to get its first block. The change is the one that made it, without
     * `serial` and `now`. */
    void (*pool_found)(const struct memory_change *made);
    /* Blocks that end with their allocation do so before its `ended`. */
    void (*block_changed)(const struct block_change *change);
    /* Each of a batch or graph. It is `pageable` if it is between the device and such memory. */
    void (*copied)(enum copy_direction direction, uint64_t bytes, bool pageable);

    /* Each may answer the call in the driver's place, and the model then counts it as usual.
     * `wanted` has no start. Calls that are captured are not told. */
    void (*allocating)(struct cupatch_call *call, const struct allocation *wanted);
    void (*freeing)(struct cupatch_call *call);

    /* Checks of memory, as model/checks.h has them. The first gives false if it has no kernel. */
    bool (*check_of)(struct context *context, struct check_kernel *kernel);
    void (*launch_given)(const struct given_launch *launch);
    void (*faulted)(int status, const struct given_launch *suspects, size_t count);
    void (*fault_met)(int status);
    void (*error_found)(const struct memory_error *error);

    /* On the thread that called NVTX, which may be inside a CUDA call or a host callback. */
    void (*annotated)(const struct annotation *annotation);

    /* The driver's work of these kinds, captured or not. Unless work_begin gives NULL, work_end
     * gets what it gave, in the opposite order of tools, even if the tool has stopped meanwhile. */
    unsigned work_kinds;
    void *(*work_begin)(struct work *work);
    void (*work_end)(struct work *work, void *own);
    uint64_t (*read_clock)(void); /* of the one tool that ties a span to the call that sent it */
    void (*work_timed)(const struct gpu_span *span); /* some time later, on any thread */
};

struct layer;

/* Gives a function whose calls enter the chain below `layer`, or NULL if no library has it now. */
typedef cupatch_code model_resolver(const char *symbol, const struct layer *layer);

/* Starts to follow the process. `tools` lasts, and has them by id; none runs yet. */
bool model_start(const struct tool *const tools[TOOL_COUNT], model_resolver *resolve);

/* From now on the model follows contexts, streams, modules and memory too, which takes questions to
 * the driver. Any tool that starts asks for this, unless it only looks at calls. */
void model_follow_objects(void);

/* Both may be called at any time, by one thread at a time for one tool. */
bool tool_start(enum tool_id id, const struct settings *settings, struct error *error);
bool tool_stop(enum tool_id id);
bool tool_runs(enum tool_id id);

/* For a `stop`: whether the process is ending, and calls of its exit handlers went unseen. */
extern bool tools_missed_exit;

/* Has each tool that has run add its totals. */
void tools_summarize(struct summary *summary);
void tools_report_time(const struct gpu_span *span);

/* The time in the trace's own units, which no conversion can move out of a call. 0 with no trace.
 */
uint64_t tools_read_clock(void);

/* As cuCtxSetLimit, and tells the tools. */
int context_set_limit(int limit, size_t value);

/* As cuGraphExecKernelNodeSetParams, and tells the tools. The node's record stays the program's. */
int graph_set_kernel(struct graph *graph, const struct graph_node *node,
                     const CUDA_KERNEL_NODE_PARAMS *launch);

/* Loads through the tools from `load->next_tool` on, and gives the result. */
int module_load(const struct module_load *load);
int module_unload(struct module *module);

/* A function of NVRTC or cudart, in the copy that the current call belongs to. NULL if it lacks it.
 * As with the members of `cuda`, no hook or tool sees its calls. */
cupatch_code model_function(const char *symbol);

/* Fills `cuda`, for code that may run before any driver call. It may wait for the loader. */
void model_find_driver(void);

#endif
