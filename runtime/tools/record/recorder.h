/*
 * What the recorder's files share. Handlers run with the recorder's lock, which `unlocked` and the
 * waits let go of: the driver may be waiting for a host callback that needs it.
 *
 * A signal handler may leave this code at any instruction, and recording then goes on. So signals
 * are held while a list changes.
 */
#ifndef CUPATCH_TOOLS_RECORD_RECORDER_H
#define CUPATCH_TOOLS_RECORD_RECORDER_H

#include "base/ranges.h"
#include "base/signals.h"
#include "cubin/whole_image.h"
#include "cuda/host_nodes.h"
#include "format/recording/writer.h"
#include "model/tool.h"

/* A thread's call in progress. */
struct recorded_call {
    struct cupatch_call *call;
    uint64_t thread;
    struct context *context;
    uint64_t context_name, stream; /* as the recording names them */
    uint64_t event;                /* that it waits for, or 0 */
    uint64_t sent_before;          /* how much work had been sent when it began to wait */
    const struct stack *stack;
    bool captured;
    bool frees_region, free_waits;
    bool busy;
    bool is_recorded;
    bool holds_window; /* none can open until it has returned */
    uint64_t launches; /* that it sends to run; known only if a window is set */
    bool ordered;
    bool sends;
    bool is_gate;     /* it has a stream wait for a word of host memory */
    bool synchronous; /* it is followed by a wait, and a scan of host-visible memory */
    bool dropped;     /* there is a gap in its place */
    bool is_swapped;  /* `launch` names another kernel than the program did */
    struct record_launch launch;
    struct buffer bytes;
    struct buffer graph_kernels; /* the bytes of a GRAPH_LAUNCH */
    const char *unlisted;        /* why NODE records lack that graph's work, or NULL */

    /* While the driver has a wrapper in place of the program's callback. */
    struct record_callback callback;
    struct wrapped_callback *wrapper;
    struct field_room node;
    uint64_t kept[2];

    struct added_edges edges; /* while the driver copies a graph that has host nodes */
};

typedef void record_handler(struct recorded_call *current);

void recorder_lock(void);
void recorder_unlock(void);

/* For whatever may call the driver. */
#define unlocked(expression)                                                                       \
    __extension__({                                                                                \
        recorder_unlock();                                                                         \
        __auto_type value_ = (expression);                                                         \
        recorder_lock();                                                                           \
        value_;                                                                                    \
    })

static inline bool takes_stream(const struct recorded_call *current)
{
    return has_role(current->call->function, ROLE_STREAM);
}

/* A context as the recording names it: a green one is part of its primary one. */
static inline uint64_t context_named(const struct context *context)
{
    return context ? (uintptr_t)context->host->object.handle : 0;
}

/* ---- file.c ---- */

bool file_init(const char *value, struct error *error);

/* True the one time that it begins the recording, which is kept in memory until file_claim. */
bool file_begin(void);

/* After file_finish: lets another begin, in a file of its own. */
void file_next(void);

/* Rises as each begins. */
unsigned file_number(void);

/* For a process that sends work: opens the file. False if the recording has ended. */
bool file_claim(void);
const char *file_path(void);

/* The records that follow, until the lock is taken again, belong to this context unless it is 0. */
void file_use_context(uint64_t context);

/* The same for their stack. Gives the one before. */
const struct stack *file_use_stack(const struct stack *stack);

/* The context that replay will be in, or 0. */
uint64_t file_context(void);

void file_finish(void);
void file_after_fork(void);

/* A fault ends what can be replayed. */
bool file_has_fault(void);

/* NULL once the recording has ended. */
struct recording_writer *recorder_writer(void);

void emit(enum record_type type, const void *words, size_t words_size, const void *bytes,
          size_t size);
void emit_data(enum record_type type, const void *words, size_t words_size, const void *data,
               size_t size);

static inline void emit_value(enum record_type type, uint64_t value)
{
    emit(type, &value, sizeof value, NULL, 0);
}

/* The number that stands for a text in records. The text must last. */
uint64_t emit_name(const char *text);

/* Notes a fault, if the result is one. */
void emit_result(uint64_t result);

void emit_limit(uint64_t context, int limit, size_t value);

/* A number that nothing else in the recording has. */
uint64_t recorder_new_id(void);

/* The handle of an event that only replay has. None of the driver's is odd. */
static inline uint64_t recorder_new_event(void)
{
    return 2 * recorder_new_id() + 1;
}

/* Whether it is the one device that is recorded; else there is a gap. */
bool recorder_accepts_device(int device);

/* ---- gaps.c ---- */

/* Says once what cannot be recorded, marks the file incomplete, and gives false. */
bool emit_gap(uint64_t flags, const char *format, ...) PRINTF_LIKE(2);

void emit_added_wait(const char *cause);

/* For a new file, in which each is said again. */
void gaps_forget(void);

/* ---- modules.c and kernels.c: code enters the recording when it is first used, since most never
 * is ---- */

struct recorded_module;

/* For a library's module, the library's. NULL if its image is not known. */
struct recorded_module *module_recorded(const struct module *module);

/* Its number in the recording. A library has one for each context. */
uint64_t module_use(const struct recorded_call *current, struct recorded_module *module);

void modules_keep_image(struct module *module, const struct module_load *load);
void modules_end(struct module *module);
void modules_end_context(uint64_t context);
void modules_after_fork(void);

/* For a new file, which has none of them. */
void modules_forget_uses(void);

/* ---- variables.c ---- */

/* After a call that gives the program a variable's address, with or without a window open. */
void variables_note_asked(struct recorded_call *current);

/* As a window opens: uses the modules that have such variables. */
void variables_use_asked(struct recorded_call *current);

/* Stores the variables of each module that a window has begun to use. */
void variables_save(struct recorded_call *current);

/* The number of a CUfunction or CUkernel, and its parameters. 0 if those or its image
 * are unknown. */
uint64_t kernel_use(const struct recorded_call *current, struct kernel *kernel,
                    const struct parameter_layout **layout);

/* A kernel is given these. `exposure` is one of host_visible.h. */
void parameters_show(const struct recorded_call *current, const char *parameters,
                     const struct parameter_layout *layout, unsigned exposure);

/* ---- allocations.c ---- */

void emit_graph_memory(uint64_t address, uint64_t size);
void emit_block(const struct memory_block *block, enum block_event event);

/* ---- copies.c ---- */

void copies_after_fork(void);

/* Gives the copies that are on their way to the host a moment to get there. */
void copies_await_arrivals(void);

/* Each makes the host sides of a graph's copy addresses of host-visible memory. */
struct record_copy copy_of_node(const struct copy *given);
void copy_expose_node(CUDA_MEMCPY3D *shape);

/* ---- graphs.c ---- */

void graph_launch_emit(const struct recorded_call *current);

/* Another tool has given the node this kernel, as its graph is launched. */
void graph_node_swapped(struct recorded_call *current, struct graph *graph,
                        const struct graph_node *node, void *kernel);

/* True the first time. */
bool graph_nodes_need_names(struct graph *graph);

/* ---- swapped.c ---- */

/* Both come between a call's enter and its exit, without the lock. */
void swapped_launch(struct recorded_call *current, struct work *work);
void swapped_node(struct recorded_call *current, struct graph *graph, const struct graph_node *node,
                  const CUDA_KERNEL_NODE_PARAMS *launch);

/* The model keeps a graph that the program destroys while its nodes may yet be set. So must replay.
 */
bool swapped_keeps_source(const struct cupatch_call *call);
void swapped_source_ended(struct cuda_object *source);

/* ---- window.c, of which window.h has the rest ---- */

extern bool window_is_set;

bool window_is_open(void);

/* ---- old_objects.c: what was made before a window ---- */

/* Whether the next has anything to learn from such a call. */
bool old_objects_want(const struct cupatch_function *function);

/* After such a call has succeeded, with or without a window open. */
void old_objects_note(struct recorded_call *current);
void old_objects_note_limit(int limit);

/* Something has happened that makes each later window incomplete. */
void old_objects_doubt(const char *cause);

void old_objects_end_context(uint64_t context);
void old_objects_after_fork(void);

/* As a window opens, on an idle device. */
void old_objects_emit(struct recorded_call *current);

/* ---- snapshot.c: device memory that is older than the window. An allocation is stored when work
 * is first given an address in it, and before that work is sent. ---- */

void snapshot_init(bool keeps_unreached);

/* Around the records that map memory, as a window opens. */
void snapshot_clear(void);
void snapshot_list(const struct recorded_call *current);

/* These only note what is to be stored, so a host callback may call them. */
void snapshot_reach(uint64_t address);
void snapshot_follow_pointers(const void *bytes, size_t size);

/* Stores that, and all that it points to. True if there was any. */
bool snapshot_save(struct recorded_call *current);

/* Stores a variable's contents, except for words that `keeps` refuses. That may be NULL. */
void snapshot_save_variable(struct range range, bool (*keeps)(void *context, uint64_t word),
                            void *context);

/* Before a call that maps or unmaps. */
record_handler snapshot_before_mapping;

void snapshot_allocation_ended(const struct allocation *allocation);
void snapshot_window_closed(void);
void snapshot_call_left(void);
void snapshot_after_fork(void);

/* ---- pageable.c ---- */

/* Makes a gap if a parameter leads to plain host memory that the device can use. */
void pageable_check(const struct recorded_call *current, const char *parameters,
                    const struct parameter_layout *layout);

/* For a handle that kernels are given, and that may look like such an address. */
void pageable_note_handle(uint64_t handle);

/* ---- code_addresses.c: variables that may give the host an address of code ---- */

struct variable_source {
    const void *owner;
    struct whole_image *image;
    const char *name; /* this and the image last until the owner is forgotten */
    unsigned architecture;
    bool for_debugging;
};

void code_addresses_watch(const struct variable_source *source, uint64_t address, uint64_t size);

/* NULL stands for every owner. */
void code_addresses_forget(const void *owner);

/* The host gets these bytes. If they hold such an address, there is a gap. */
void code_addresses_read(uint64_t address, uint64_t size);

/* ---- streams.c: a stream is named as the recording names it. ---- */

uint64_t stream_named(const struct recorded_call *current, void *handle);
void *stream_handle(uint64_t stream);

/* False after a fault, or after so long that the stream must be waiting for the program. */
bool stream_wait(uint64_t stream);

bool stream_is_idle(uint64_t stream);

/* Waits for all that the call's work would follow, and tells the user the cause if there is any.
 * It stops early if `needed`, which may be NULL, gives false. */
bool stream_add_wait(const struct recorded_call *current, const char *cause, bool (*needed)(void));

/* For a function that takes an event, and perhaps a stream. */
void emit_event_call(const char *symbol, uint64_t event, uint64_t stream);

/* Lets other threads run for a moment. False, with a gap, once that has gone on for too long. */
bool recorder_linger(uint64_t *since);

/* Makes a stream as the program did, or as replay needs it. */
void emit_stream(const struct stream *stream, unsigned flags, int priority);

/* For a new file. */
void streams_forget(void);

/* Runs before every call. */
record_handler streams_note_call;

record_handler wait_enter, wait_exit, green_stream_exit;

/* ---- The handlers of the other kinds of call. An exit runs only after a success. ---- */

record_handler described_enter, described_exit, hint_exit, memory_node_exit;
record_handler find_variable_exit;
record_handler launch_enter, launch_exit, graph_launch_enter, graph_launch_exit;
record_handler copy_enter, copy_exit;
record_handler allocate_exit, allocate_host_exit, free_enter, free_exit, show_host_exit;
record_handler callback_enter, callback_exit, host_node_enter;

/* `current` is the thread's call in progress, or its last, or NULL. */
struct region;
void allocation_ended(struct recorded_call *current, struct region *region);

/* Runs after every call, to give back arguments that an `enter` changed. */
record_handler callbacks_restore;

/* Whether one of the program's host callbacks, outside a graph, has yet to run. */
bool callbacks_pending(void);

/* Whether any graph has been given a host node. */
bool callbacks_have_nodes(void);

/* Before a call that copies `graph`, which may be NULL, into an executable one. */
void callbacks_isolate_nodes(struct recorded_call *current, void *graph);

/* After such a graph's launch, if it is not waited for: a callback behind it counts as pending. */
void callbacks_follow_nodes(const struct recorded_call *current);
bool callbacks_nodes_pending(void);

/* The number of the host node whose data this is. */
uint64_t host_node_id(uint64_t data);

/* Records a call that the program has not made, as a success. Its arguments are all pointers. */
void described_emit(struct recorded_call *current, const char *symbol,
                    const void *const *arguments);

/* Fills in the arguments of the call in hand, and `current->bytes`, as its record would have them.
 */
bool described_take(struct recorded_call *current, struct record_call *record);

/* Makes the attributes at the start of `bytes` fit for the file. */
bool described_attributes(struct recorded_call *current, size_t count);

#endif
