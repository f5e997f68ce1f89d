/*
 * CUPATCH_SWAP. The watcher's thread turns a file of the folder into a compiled file for each kind
 * of GPU, and that into a loaded file for each module that it fits. Launches then get the loaded
 * file's kernels in place of the program's.
 *
 * Launches take no lock. Everything else needs the swap lock, which also keeps the program from
 * unloading a module or ending a context meanwhile. It is recursive, and is held across CUDA calls.
 */
#ifndef CUPATCH_TOOLS_SWAP_SWAP_H
#define CUPATCH_TOOLS_SWAP_SWAP_H

#include "base/per_thread.h"
#include "model/tool.h"
#include "tools/swap/files.h"

/* ---- modules.c: what the program's images hold, which the driver cannot be asked later ---- */

/* A cubin or PTX is read as it is loaded. Most fatbins are of no interest, so those wait. */
struct module_image {
    uint64_t hash; /* as bare_image_hash */
    struct image_contents contents;
    struct device_code unread;
    struct buffer copy;
    struct context *context;       /* NULL for a library */
    LIST_ENTRY(module_image) link; /* of the bare images, the newest first */
    unsigned long number;          /* rises with each of those */
};

/* The private symbols of the variables that cudart has been told of. */
extern struct map registered_symbols;

void modules_note_load(struct module *module, const struct module_load *load);
void modules_note_variable(struct cupatch_call *call);
void module_images_after_fork(void);

/* With the lock. */
void module_image_read(struct module_image *image);
void module_image_free(struct module_image *image);
const struct module_image *modules_newest_bare_image(void);

/* ---- originals.c: the kernels that the program has launched, each in its module ---- */

/* In the slot of one of the program's modules or libraries. */
struct original_module {
    struct program_module program; /* its kernels are those of originals */
    LIST_ENTRY(original_module) link, changed_link;
    bool listed, changed;    /* it has an original; the watcher has yet to serve it */
    struct context *context; /* NULL once that has ended */
    struct module *record;   /* NULL once it is unloaded, and waits for the watcher to free it */
    int device;
    unsigned architecture;
    struct module_image own_image;
    struct module_image *image; /* that, or its library's */

    /* The watcher's. The two numbers are of the newest original that each step has dealt with. */
    struct attempt *attempts;
    unsigned long wanted, chosen;
    bool graph_writes_constants;
};

/* A kernel that the program has launched. It is in the slot of the function, and of its CUkernel if
 * it is the first of that. It is used again and never freed, so a launch may race with
 * an unload. */
struct original {
    struct replacement *_Atomic replacement;
    atomic_bool settled; /* the watcher has considered it */
    void *function;
    struct kernel *record;
    struct original_module *module;
    LIST_ENTRY(original) link;
    struct program_kernel kernel; /* its symbol lasts */
};

static inline struct original *original_with(struct program_kernel *kernel)
{
    return (struct original *)((char *)kernel - offsetof(struct original, kernel));
}

extern struct launched {
    LIST_HEAD(, original_module) modules, changed_modules, dropped_modules;
    LIST_HEAD(, original) originals; /* the newest first */
} launched;

void swap_lock(void);
void swap_unlock(void);
void swap_call_left(const struct cupatch_call *call);

/* Takes the lock only to make a new one. NULL if the driver does not know enough of the kernel. */
struct original *original_get(struct kernel *kernel, struct context *context, uint64_t threads);

void module_note_change(struct original_module *module);

/* Whether the watcher may make it current. */
static inline bool context_is_usable(const struct context *context)
{
    return context && !context->object.ending;
}

/* For a module that no other thread knows yet. It takes no lock: a library's constructor may be
 * loading it, and the watcher may be waiting for that with the lock. */
struct module_image *originals_image_of(struct module *record);

/* These take the lock. */
void originals_object_ending(struct cuda_object *object);
void originals_object_ended(struct cuda_object *object);

/* In a forked child, which cannot use what its parent has loaded. */
void originals_after_fork(void);

/* ---- compiled_file.c: one version of a file, as a cubin for one kind of GPU ---- */

enum compiled_file_state {
    COMPILED_WANTED,
    COMPILED_MADE, /* but perhaps not linked */
    COMPILED_READY,
    COMPILED_FAILED,
};

struct compiled_file {
    struct compiled_file *next;
    unsigned long version; /* of the swap file */
    unsigned long serial;  /* changes whenever it is made anew */
    bool constants_in_memory;
    enum compiled_file_state state;
    struct ARRAY(const char *) templates; /* running kernels that it should instantiate */
    struct file_code code;
    unsigned long noted, noted_images; /* the newest that its catalog has been told of */
};

/* For the debug information that they ask for. */
void compiled_file_use_settings(const struct settings *given);

/* The compiled file that `module` needs, or NULL. */
struct compiled_file *compiled_file_find(const struct swap_file *file,
                                         const struct original_module *module);

/* With the swap lock. Notes what `module` needs for its originals that are newer than `known`. */
void compiled_file_want(struct swap_file *file, const struct original_module *module,
                        unsigned long known);

/* Without the lock, since it may take long. A failure is reported. */
void compiled_file_make(struct swap_file *file, struct compiled_file *compiled);

/* With the lock, and a context of its architecture current. Whether it is ready. */
bool compiled_file_finish(struct swap_file *file, struct compiled_file *compiled);

/* With the lock. Tells a ready one of the kernels that have been loaded or launched since. */
void compiled_file_catch_up(const struct swap_file *file, struct compiled_file *compiled);

/* Frees those that are not of the swap file's present version. */
void compiled_file_sweep(struct swap_file *file);

/* ---- fence.c: tells when the work that a context had been given is done. Loading or unloading
 * waits for that inside the driver, and would never return beside a kernel that never ends. ---- */

/* Start from {0}. It is set by the first fence_look. */
struct fence {
    void *event;
};

enum fence_state {
    FENCE_PASSED,
    FENCE_PENDING,
    FENCE_UNSET, /* a stream is being captured, and setting it would spoil that */
};

/* `context` is current. A fence that has been passed can be used again. */
enum fence_state fence_look(struct fence *fence, void *context, uint64_t patience_ns);
void fence_free(struct fence *fence);

/* ---- loaded_files.c: a compiled file, bound to one of the program's modules and loaded beside it.
 * It is unloaded once nothing needs it, and the GPU is done with it. ---- */

/* One for each entry of a loaded file's catalog. */
struct replacement {
    void *function; /* NULL until an original needs it */
    struct loaded_file *loaded;
    atomic_ulong attributes; /* how up to date they are */
    atomic_bool refused;     /* the driver would not launch it */
};

struct loaded_file {
    struct constant_copies constants;
    atomic_long users;
    struct loaded_file *next;
    void *handle;
    struct context *context; /* NULL once that has ended, and the module with it */
    char *path;
    unsigned long version; /* of the swap file */
    unsigned long serial;  /* of the compiled file */
    int64_t saved;
    struct sharing_notes notes;
    struct catalog catalog;
    struct replacement *replacements;
    struct fence fence;
};

/* Rises whenever an original's replacement changes. */
extern atomic_ulong loaded_files_epoch;

/* How many have constants to copy. */
extern atomic_long loaded_files_with_constants;

/* The module's context is current. The caller is its first user. */
struct loaded_file *loaded_file_load(const struct swap_file *file,
                                     const struct compiled_file *compiled,
                                     const struct original_module *module, struct error *error);

/* NULL if it has none that fits. The module's context is current. */
struct replacement *loaded_file_replacement(struct loaded_file *loaded,
                                            const struct original *original);

void loaded_files_publish(struct original *original, struct replacement *replacement);
void loaded_files_lose_context(const struct context *context);

/* Unloads what it can. */
void loaded_files_retire(void);

/* This and the next need no lock. Takes one user away. `loaded` may be NULL. */
void loaded_file_release(struct loaded_file *loaded);

/* Puts the program's constants into the loaded file's bank, in the order of `stream`. */
int loaded_file_copy_constants(const struct loaded_file *loaded, void *stream);

/* ---- hazard_pointers.c: keeps the replacement that a thread is about to launch from being
 * unloaded. The watcher pays for the ordering, so a launch does no atomic operation. ---- */

struct hazard_pointer {
    struct replacement *_Atomic replacement;
};

extern struct per_thread hazard_pointers;
#define own_hazard_pointer (dispatch_thread.hazard_pointer)

/* Set where the kernel cannot order other threads' accesses for the watcher. */
extern bool hazard_pointers_need_fence;

void hazard_pointers_start(void);

/* Whether a thread may hold a replacement in that range. No original still leads to one. */
bool hazard_pointers_any(const void *start, size_t size);

/* Whether the original still has that replacement, which then stays loaded until this thread lets
 * go. */
static inline bool replacement_try_hold(struct hazard_pointer *hazard,
                                        const struct original *original,
                                        struct replacement *replacement)
{
    atomic_store_explicit(&hazard->replacement, replacement, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    if (hazard_pointers_need_fence)
        atomic_thread_fence(memory_order_seq_cst);
    return original->replacement == replacement;
}

/* Holds the original's replacement, or gives NULL. */
static inline struct replacement *replacement_hold(const struct original *original)
{
    struct hazard_pointer *hazard = per_thread_get(&hazard_pointers, &own_hazard_pointer);
    struct replacement *replacement = NULL;
    while (hazard && !replacement_try_hold(hazard, original, replacement = original->replacement))
        continue;
    return replacement;
}

static inline void replacement_let_go(void)
{
    struct hazard_pointer *hazard = own_hazard_pointer;
    if (hazard)
        atomic_store_explicit(&hazard->replacement, NULL, memory_order_release);
}

/* ---- launches.c ---- */

/* Before each use of a replacement: gives it the attributes that the original has now. */
void attributes_inherit(struct replacement *replacement, const struct original *original);

/* For a kernel or a graph. It gives the original if the driver gets a replacement for that. */
void *launch_begin(struct work *work);
void launch_end(struct work *work, void *original);

/* ---- graphs.c: a graph is always built from the originals, and its nodes are set to the present
 * replacements as it is launched, on the thread that launches it. ---- */

void graph_begin(struct work *work);
void graph_ended(struct graph *graph);

/* Whether any graph writes the program's side of one of the loaded file's constants. */
bool graphs_write_constants_of(const struct loaded_file *loaded);

/* ---- plan.c: decides which file replaces which kernel, on the watcher's thread ---- */

/* Brings the replacements up to date. False if it must run again later. */
bool plan_run(bool files_changed);

/* Names the kernels that match nothing; those of files from the start only if `those_too`. */
void plan_check_names(bool those_too);

/* Frees what is no longer needed. */
void plan_sweep(void);

/* ---- report.c: what the user is told, other than why a file is of no use ---- */

/* NULL stands for the program's own code. */
void report_change(const struct original *original, const struct loaded_file *old,
                   const struct loaded_file *now);

void report_unmatched(const struct swap_file *file);

/* ---- watcher.c: the thread that polls, compiles and loads, from the first launch on ---- */

/* Arranges for it to stop before exit takes the compiler and the driver apart. */
void watcher_prepare(void);

/* It has no thread, since those that it served have ended. watcher_settle starts another. */
extern atomic_bool watcher_rests;

/* Not with the lock. Returns once the folder, as it is now, has been applied to the originals. */
void watcher_settle(void);

/* The same, and every module is considered again. */
void watcher_review(void);

void watcher_after_fork(void);

#endif
