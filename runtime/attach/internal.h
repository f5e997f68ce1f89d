/*
 * The parts of attach/. attach.c uses the others. Unless it says otherwise, whatever takes or
 * gives a DSO, or may bind a function, runs inside process_with_dsos.
 */
#ifndef CUPATCH_ATTACH_INTERNAL_H
#define CUPATCH_ATTACH_INTERNAL_H

#include "api/table.h"
#include "attach/attach.h"
#include "attach/dso.h"
#include "dispatch/binding.h"
#include "dispatch/layers.h"
#include "dispatch/link.h"
#include "dispatch/port.h"

/* dlvsym's type. It serves for dlsym too, which ignores the third argument. */
typedef void *(*lookup_function)(void *handle, const char *name, const char *version);

/* cudart's dim3. */
struct dimensions {
    unsigned x, y, z;
};

/* missed.c: notes "subject: cause", once. With no setting and no hook, a patched program prints
 * nothing of its own, so the note waits until somebody wants calls. */
void missed(const char *subject, const char *cause);

/* interpreter.c */
bool interpreter_is_in(const struct dso *dso);

/* process.c: keeps the list of DSOs in step with the loader's. */

/* `changed` runs after each change to the list, as a callback of process_with_dsos does. */
void process_on_change(void (*changed)(enum load_phase phase));

/* The first in load order. */
struct dso *process_dsos(void);
struct dso *process_dso_at(const void *address);

/* Call it from anywhere. */
const struct dso *process_program(void);

/* The first whose soname or file name is `name`, or NULL. */
struct dso *process_dso_named(const char *name);

/* scope.c: which definition the loader would choose for a DSO. That is needed for an import that it
 * has not bound yet, and for RTLD_NEXT and RTLD_DEFAULT, whose answers depend on who asks. */

/* Call once, without the lock. */
void scope_begin(void);

void scope_mark_initial(void);

/* The DSO whose dlopen brought this one in; the program, for an initial DSO. */
struct dso *scope_root(struct dso *dso);

/* Whether the DSO itself is wanted, or one that it needs at any depth. */
bool scope_needs(struct dso *dso, bool (*is_wanted)(const struct dso *));
bool scope_includes(struct dso *dso, const struct dso *needed);

/* Whether dlsym searches the global scope for this handle; and what it finds there. Call both
 * outside process_with_dsos. */
bool scope_is_global(const void *handle);
void *scope_global(const char *name, const char *version);

void *scope_import(struct dso *importer, const char *name, const char *version,
                   enum load_phase phase);

/* What dlsym(RTLD_NEXT or RTLD_DEFAULT) would answer to code at `caller`. Call it outside
 * process_with_dsos. It may leave a message for dlerror. */
void *scope_lookup(void *handle, const void *caller, const char *name, const char *version);

/* resolver.c: tells which function cuGetProcAddress has answered with. cudaGetDriverEntryPoint and
 * its variants pass on those answers, so they need nothing of their own. */

/* cuGetProcAddress_v2. The first version lacks `status`, and ignores the extra argument. */
typedef int (*resolver_function)(const char *name, void **answer, int version, uint64_t flags,
                                 int *status);

struct resolver_ask {
    const char *name;
    void **answer;
    int version;
    uint64_t flags;
    int *status;
};

struct resolution {
    struct library *library;
    const char *name;
    void **answer;                           /* the caller's; NULL if there is none to replace */
    const struct cupatch_function *expected; /* going by the tables */
    bool certain;                            /* no later version can be hiding behind the name */
    const struct binding *binding;           /* of the answer, once it has one */
};

bool resolver_is_named(const char *symbol);
struct resolver_ask resolver_ask_of(const struct frame *frame);

/* Makes the call, outside process_with_dsos, and gives its result. */
int resolver_call(const struct binding *resolver, const struct resolver_ask *ask,
                  struct resolution *resolution);

/* The answer's symbol, or NULL if it cannot be told. `driver` may be NULL. */
const char *resolver_identify(const struct resolution *resolution, const struct dso *driver);

/* hook_file.c: opens a library for good. A hook may import CUDA functions which no DSO exports, as
 * is usual in a program with a static cudart. NULL on failure. Without the lock. */
const struct link_map *hook_file_open(const char *path, bool is_hook, struct error *error);

/* hook_libraries.c: the libraries that cupatch loads for the user. They are never unloaded, so
 * their list and their DSOs can be read from anywhere. */

struct hook_library {
    struct hook_library *_Atomic next; /* in chain order */
    const char *path;
    struct dso *dso;
    struct layer *layer; /* NULL for a replacement cudart */
    bool is_shim;        /* it was written for LD_PRELOAD, and has no entry point of cupatch's */
    _Atomic bool started;

    lookup_function dlsym, dlvsym; /* its own, or NULL */
    struct shim_resolver {
        void *_Atomic own;
        struct resolver_port *port; /* what it gets as the real one */
    } resolvers[2];                 /* cuGetProcAddress and cuGetProcAddress_v2 */
    struct map asked;               /* what those have been asked, by interned symbol */
    struct link below;              /* where a thread is while they answer */
};

struct hook_library *hook_libraries(void);

/* The DSO's hook library, unless it has none or is the replacement cudart. */
static inline struct hook_library *hook_of(const struct dso *dso)
{
    return dso->hook && dso->hook->layer ? dso->hook : NULL;
}

/* Opens it, or takes over the copy that the program has loaded. `opened` is NULL if it is a hook
 * library already. Without the lock. */
bool hook_library_open(const char *path, struct layer *layer, struct hook_library **opened,
                       struct error *error);

/* For a new DSO: whether it is the one being opened; and a note if it is a namesake of one. */
void hook_library_recognize(struct dso *dso);
void hook_library_check_second_copy(const struct dso *dso);

/* Whether `path` is the stored copy of a library that is loaded. */
bool hook_library_is_repeated(const char *path);

/* What dlopen must be given for `path`, so that it finds the loaded copy of a hook library. */
const char *hook_library_in_place_of(const char *path, const struct hook_library *caller);

/* shim_adapters.c: what stands in a chain for a shim's function, which is nearly always itself. */
cupatch_code shim_adapter(const struct hook_library *shim, const struct port *port, void *function);

/* shim_exports.c: a shim's exports. */

/* Makes its CUDA functions hooks, and notes its lookup functions. False without memory. */
bool shim_take_exports(struct hook_library *shim);
bool shim_add_function(struct hook_library *shim, const char *symbol, void *address);

/* The shim's hook that is this function, or else that is for this interned symbol; or NULL. */
const struct hook *shim_hook_with(const struct hook_library *shim, const void *function,
                                  const char *symbol);

/* The rest is what the program would find if the shims were preloaded, or NULL. The first three can
 * be called from anywhere. */
bool shims_exist(void);
void *shims_export(const char *name); /* in the global scope */

/* For an import. One that is unbound may be of a variable. */
void *shims_replacement(const char *name, bool is_unbound);

/* For RTLD_NEXT from a shim, or from the program if that is NULL. Without the lock. */
void *shims_next(const struct hook_library *shim, const char *name, const char *version);

/* shim_lookups.c: asks the shims' own dlsym and resolver. Asking is done without the lock. */

/* NULL for a symbol that is neither of the two. */
struct shim_resolver *shim_resolver(struct hook_library *shim, const char *symbol);
bool shim_has_lookups(const struct hook_library *shim);

/* What a hook library calls in place of a CUDA function; NULL when out of room. With the lock. */
void *shim_port(struct hook_library *shim, const char *symbol);

/* The dlsym or dlvsym of the first shim after `after`, which may be NULL, that has one. */
lookup_function shims_lookup_function(const struct hook_library *after, bool versioned);

/* Each has the shims reconsider a lookup that has given the thunk of `binding`, or else what is no
 * CUDA function, or nothing. */
void *shims_look_up(void *handle, const char *symbol, const char *version, void *given);
int shims_resolve(const char *resolver, const struct resolver_ask *ask, int result,
                  const struct binding *binding);

/* Asks what has not been asked about a function, however the program has found it. */
void shims_offer(const struct binding *binding, uint32_t floor);

/* cudart_helpers.c: what cupatch does itself for a replacement cudart. */

struct cudart_export {
    void *address;
    const struct cupatch_function *function; /* as the library has it */
};

extern const cupatch_code cudart_get_kernel;

/* The push or the pop of a <<<>>>, by its name; NULL for any other. */
cupatch_code cudart_configuration_helper(const struct dso *replacement, const char *name);

/* A cudaGetDeviceProperties made from that of another major version. NULL if there is none. */
cupatch_code cudart_convert_properties(const struct cupatch_function *wanted,
                                       struct cudart_export offered);

/* cudart.c: leads the functions of a new DSO's cudarts, or one new binding, to the replacement. */
void cudart_attach(const struct dso *dso);
void cudart_substitute(struct binding *binding);

/* provider.c: binds the functions of the DSOs that export CUDA: the driver, shared cudarts and
 * NVRTC. A function is CUDA's because of where it lies, never because of its name alone. */

/* The API that a DSO exports, going by its soname; else 0. */
enum cupatch_api provider_api(const struct dso *dso);

/* Gives a provider its library. */
void provider_attach(struct dso *dso);

/* The first provider that exports `symbol`, or NULL. */
struct dso *provider_exporting(const char *symbol);

/* What the program gets in place of `address`, which it found as `symbol`: a thunk, or the same. */
void *provider_wrap(const char *symbol, void *address);

/* The binding whose thunk this is, or NULL. Call it from anywhere. */
const struct binding *provider_binding(const void *thunk);

/* Leads past an interposer that has turned out to be a hook, and will be in the chains. */
void provider_pass_over(const struct dso *shim);

/* profilers.c: notices that the program, or a library of its, takes up CUPTI. */

/* Whether calls of a function of this name are watched. */
bool profiler_is_named(const char *name);

/* The stand-in for such a function; `address` itself if that is not in CUPTI. With the lock. */
void *profiler_wrap(const char *name, void *address);

/* watched_imports.c: the imports that imports_watch has named. */

/* NULL unless calls of a function of this name are watched. */
const struct import_watch *watched_import_named(const char *name);

/* The stand-in for the function at `address`, or NULL to leave the import as it is. */
void *watched_import_wrap(const struct import_watch *watch, void *address);

/* lookup.c: stands in for dlsym, dlvsym and dladdr; and while calls are wanted, for dlopen and
 * dlclose. */

bool lookup_is_named(const char *name);
bool lookup_opens_or_closes(const char *name);

/* The stand-in for `name`, which was found at `given`. `hook` is who calls it, or NULL. */
void *lookup_wrap(const char *name, void *given, struct hook_library *hook);

/* What a hook library gets for `symbol`, or NULL if that is no CUDA function. */
void *lookup_port(struct hook_library *hook, const char *symbol);

/* imports.c: retargets a DSO's PLT and GOT imports of CUDA, of the loader's functions and of what
 * shims replace. It does no harm when repeated. */

enum import_change {
    CHANGED_CUDA = 1,
    CHANGED_LOOKUP = 2,
};

unsigned imports_retarget(struct dso *dso, enum load_phase phase);
void imports_retarget_all(void);

/* Leads __gmon_start__ here in DSOs that were relocated without the hooks library. */
void imports_announce_all(void);

/* late.c: notes a DSO that ran before cupatch could follow it. */
void late_arrival(const struct dso *dso);
void late_check(struct dso *dso, enum load_phase phase, unsigned changed);

/* holders.c: whether a new DSO's imports may lead to the hooks library, which after dlmopen can be
 * unloaded. */
bool holders_may_follow(const struct dso *dso);

/* patched.c: binds a patched file's static cudarts, and tells `listener` what the file stores. It
 * does no harm when repeated. */
void patched_attach(struct dso *dso, const struct stored_listener *listener);
void patched_bind(struct dso *dso, const struct manifest *manifest);

/* carrier.c: standalone files. */

/* The one whose loader is bringing in the hooks library, or NULL. Ask once, at the start. */
struct dso *carrier_find(void);

/* For a library: marks the DSOs of its group whose constructors have run before its own. */
void carrier_mark_started(struct dso *carrier);

/* Puts its hooks and inputs in CARRIED_FOLDER, or says why not. `file` is its name in messages. */
bool carrier_offer_files(const char *file, const struct dso *dso, const struct manifest *manifest);

/* overlay.c: the static cudarts of files that are not patched. It acts only under `cupatch run`. */

/* Patches the program's in memory, or notes why not. Call it once, before the program starts. */
void overlay_attach(struct dso *program);

/* Told of each lookup of a driver function: notes a library's, which stays unseen. */
void overlay_note_lookup(const void *caller);

#endif
