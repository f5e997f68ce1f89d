/*
 * CUPATCH_DEVICE_MALLOC sends the malloc and free of device code to a wrapper. A module that
 * allocates is rebound as it loads: its calls take detours through slots, which are pointed at the
 * wrapper in each context before the next launch.
 */
#ifndef CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_MALLOC_H
#define CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_MALLOC_H

#include "cubin/cubin.h"
#include "model/idle.h"
#include "model/tool.h"
#include "tools/device_malloc/device/state.h"

/* ---- source.c: where the wrapper comes from, the user's file or the built-in PTX ---- */

/* Once, at start-up. Reads a file, and checks what can be checked without a GPU. */
bool source_open(const char *setting, struct error *error);

enum device_allocator source_allocator(void);

/* Relocatable code for that GPU. A .cu file is compiled now. */
bool source_code(unsigned architecture, enum image_kind *kind, struct buffer *code,
                 struct error *error);

/* ---- wrapper.c: the wrapper, which each context loads as a module, and the detours, which are
 * copied into each module. Each is linked once for an architecture, in the current context. ---- */

#define WRAPPER_ANCHOR "cupatch_anchor"
#define TWIN_ANCHOR "cupatch_launcher"

struct linked {
    enum image_kind source_kind; /* of the wrapper, and its relocatable code */
    struct buffer source;
    struct buffer image;
    struct cubin cubin;
    struct cubin_needs needs;
};

/* NULL on failure, which is remembered too. */
const struct linked *wrapper_for(unsigned architecture, struct error *error);
const struct linked *detours_for(unsigned architecture, struct error *error);

/* Kernels of a module with the device runtime crash in the malloc that other modules get. They call
 * the wrapper's twin: the same code, in a module that imports the device runtime too. */
const struct linked *twin_for(unsigned architecture, struct error *error);

/* ---- rebind.c: makes an image whose malloc and free take the detours ---- */

enum verdict {
    LEFT_ALONE, /* it does not allocate, or has no code for these GPUs */
    UNREADABLE, /* so whether it allocates is not known */
    REBOUND,
    REFUSED,
    NO_WRAPPER, /* no module can be rebound */
};

struct rebinding {
    const void *address;
    bool for_all_devices; /* else for the current context's */
    struct jit_options options;

    enum verdict verdict;
    struct buffer name;    /* "the module of KERNEL" */
    struct buffer image;   /* if it was rebound */
    struct error error;    /* if it was not */
    uint64_t twin_devices; /* a bit for each on which it has the device runtime */
};

/* Fills the members from `verdict` on, which start as 0. */
void rebind(struct rebinding *rebinding);
void rebinding_free(struct rebinding *rebinding);

/* ---- builtin.c: the host's side of a built-in allocator in one context, which is current ---- */

/* Start from {0}. What it holds goes away with the context. */
struct builtin {
    struct allocator allocator;
    uint64_t heap_bytes;
    volatile uint64_t *last_words;
    struct mailbox *mailbox; /* these two are of `check` */
    void *sweep;
};

/*
 * Gives the allocator in `module` its memory, sized by the context's heap. It does so afresh if
 * that size has changed, which CUDA allows only until a kernel has used the heap.
 */
bool builtin_provide(struct builtin *builtin, void *module, void *stream, struct error *error);

/* Without a stream, or when a kernel has crashed, it has only what the last failure left. */
struct device_malloc_totals builtin_read(const struct builtin *builtin, void *stream);

/* Both wait for the copy. */
int device_read(void *to, uint64_t from, size_t size, void *stream);
int device_write(uint64_t to, const void *from, size_t size, void *stream);

/* ---- heap_errors.c: what `check` has found ---- */

void heap_error_tell(const struct check_report *report);

/* Inside the context: tells of the blocks that are alive, by the kernel that made them. */
void heap_leaks_tell(const struct builtin *builtin, void *stream);

/* What has been told so far. */
void heap_leaks_summarize(struct summary *summary);
void heap_leaks_after_fork(void);

/* ---- context_allocator.c: the wrapper as one context has it ---- */

/* Makes a context current, with a stream that waits for none of the program's work. */
bool context_enter(void *context, void **stream, struct error *error);
void context_leave(void *stream);

struct loaded_wrapper {
    void *module;
    uint64_t addresses[2]; /* of __wrap_malloc and __wrap_free; 0 until they can be called */
};

/* Start from the context and its device. What it holds goes away with the context. */
struct context_allocator {
    void *context;
    int device;
    struct loaded_wrapper wrapper;
    struct loaded_wrapper twin; /* once a module needs it. It uses the wrapper's variables */
    struct builtin builtin;
    struct device_malloc_totals totals; /* as last read */
    bool reported;                      /* cupatch_report has run, or leaks have been told */
};

/* Inside the context: loads the wrapper and sets its state up, unless that is done. */
bool context_allocator_open(struct context_allocator *allocator, void *stream, struct error *error);

/* Inside the context: points the slots of a rebound module or library at the wrapper. */
bool context_allocator_connect(struct context_allocator *allocator, const struct module *module,
                               bool to_twin, void *stream, struct error *error);

/* Before the context or the process ends: reads the totals, or runs the wrapper's report. */
void context_allocator_read(struct context_allocator *allocator);

/* ---- contexts.c: which modules are rebound, and which contexts have the wrapper ---- */

/* False without memory. */
bool contexts_add_module(struct module *module, uint64_t twin_devices);

/* Connects modules and contexts, now that the program has had its say on the size of the heap.
 * False if the launch that is about to be sent must fail. */
bool contexts_prepare_launch(bool of_one_kernel);

/* The sweep of `check`, as model/checks.h asks for it. */
bool contexts_check_of(struct context *context, struct check_kernel *kernel);

/* After a launch was sent, which the totals lack until they are read again. */
void contexts_note_launch(void);

/* After a change that may call for that again. */
void contexts_unsettle(void);

void contexts_stream_ending(void *handle);
void contexts_object_ending(struct cuda_object *object);
void contexts_object_ended(struct cuda_object *object);

/* Has the totals read before the driver shuts down. */
void contexts_read_at_exit(void);

/* Says that the heap ran out, if the last failure left word of that. */
void contexts_explain_error(void);

enum admission {
    ADMITTED,     /* the wrapper gives out the original's memory, so no harm can come of it */
    SWITCHED_OFF, /* the wrapper had not run, and now never will */
    DENIED,       /* the module could be handed the wrapper's memory */
};

/* Decides about a module that allocates and cannot be rebound. */
enum admission contexts_admit_original(void);

/* Told of every load. False once the wrapper is switched off. */
bool contexts_note_load(void);

/* Whether this process has loaded any device code. A launcher has not. */
bool contexts_have_code(void);

/* What the contexts have counted, as last read. */
struct device_malloc_totals contexts_totals(void);

void contexts_call_left(const struct cupatch_call *call);

/* A forked child cannot use its parent's contexts. */
void contexts_forget_parent(void);

/* ---- loads.c ---- */

void load_rebound_if_needed(struct module_load *load);

#endif
