/*
 * The parts of attach/. Each uses only those before it, and attach.c comes last. Whatever takes or
 * gives a DSO, or may bind a function, runs inside process_with_dsos.
 */
#ifndef CUPATCH_ATTACH_INTERNAL_H
#define CUPATCH_ATTACH_INTERNAL_H

#include <link.h>

#include "api/table.h"
#include "attach/attach.h"
#include "dispatch/binding.h"
#include "dispatch/layers.h"
#include "format/manifest.h"

/* missed.c: notes "subject: cause", once. With no setting and no hook, a patched program prints
 * nothing of its own, so the note waits until somebody wants calls. */
void missed(const char *subject, const char *cause);

/* dso.c: reads a DSO from memory. Asking the loader instead would clear dlerror, run constructors
 * out of turn and keep libraries from being unloaded. */

enum dso_kind {
    DSO_NEW,    /* attach.c has yet to look at it */
    DSO_CALLER, /* its imports are retargeted; those of the kinds below are not */
    DSO_DRIVER,
    DSO_INTERPOSER, /* it exports a dlsym of its own, and is treated as part of the driver */
    DSO_IGNORED,    /* the driver's private libraries, profilers, libc and the hooks library */
};

struct dso_relocations {
    const Elf64_Rela *entries;
    size_t count;
};

struct dso_list ARRAY(struct dso *);

struct dso {
    struct dso *next;
    char *path;
    uintptr_t base;
    const Elf64_Phdr *segments;
    size_t segment_count;

    const Elf64_Dyn *dynamic;
    const Elf64_Sym *symbols;
    const char *strings;
    const uint32_t *gnu_hash;
    const uint32_t *hash;
    const Elf64_Half *versions;
    const char *needed_versions;
    const char *defined_versions;
    const char *soname; /* else the last part of its path */
    const void *manifest;
    struct dso_relocations data; /* without the leading relative ones */
    struct dso_relocations plt;
    size_t plt_entry_size; /* 0 unless the loader may have rewritten the PLT */
    bool has_constructors;
    uint64_t fingerprint; /* tells a rebuilt file from the one that had its name and address */

    enum dso_kind kind;
    enum cupatch_api api;   /* that it exports, if it is a provider; else 0 */
    struct layer *layer;    /* if it is a hook library */
    bool initial;           /* loaded with the program, and so in the global scope */
    bool followed;          /* no import is waiting for a definition */
    bool marked;            /* it is on the search list that is being made */
    struct dso_list needed; /* filled on first use */
    struct ARRAY(struct library *) libraries; /* a provider's one, or one for each static cudart */
};

/* Fills in everything from `base` to `fingerprint`, given `path`. */
void dso_read(struct dso *dso, const struct dl_phdr_info *info);

/* The loaded segment that holds `address`, or NULL. */
const Elf64_Phdr *dso_segment(const struct dso *dso, const void *address);

/* Unless it succeeds, the manifest lists nothing. A DSO without one gives MANIFEST_DAMAGED. */
enum manifest_status dso_manifest(const struct dso *dso, struct manifest *manifest);

/* Its lower half is the hash of DT_GNU_HASH. */
uint64_t dso_hash_name(const char *name);

/* The address of a function that the DSO exports, or NULL. `version` may be NULL. */
void *dso_find(const struct dso *dso, const char *name, const char *version);

/* Walks the exported functions. Start `cursor` at 0; NULL ends the walk. */
const char *dso_next_export(const struct dso *dso, size_t *cursor, void **address);

/* The version that an imported symbol asks for, or NULL. */
const char *dso_needed_version(const struct dso *dso, size_t symbol);

/* process.c: keeps the list of DSOs in step with the loader's. */

/* `changed` runs after each change to the list, as a callback of process_with_dsos does. */
void process_on_change(void (*changed)(enum load_phase phase));

/* The first in load order. */
struct dso *process_dsos(void);
struct dso *process_dso_at(const void *address);

/* The first whose soname or file name is `name`, or NULL. */
struct dso *process_dso_named(const char *name);

/* scope.c: which definition the loader would choose for a DSO. That is needed for an import that it
 * has not bound yet, and for RTLD_NEXT and RTLD_DEFAULT, whose answers depend on who asks. */

/* Call once, without the lock. */
void scope_begin(void);

void scope_mark_initial(void);

/* The DSO whose dlopen brought this one in; the program, for an initial DSO. */
struct dso *scope_root(struct dso *dso);

void *scope_import(struct dso *importer, const char *name, const char *version,
                   enum load_phase phase);

/* What dlsym(RTLD_NEXT or RTLD_DEFAULT) would answer to code at `caller`. Call it outside
 * process_with_dsos. It may leave a message for dlerror. */
void *scope_lookup(void *handle, const void *caller, const char *name, const char *version);

/* resolver.c: tells which function cuGetProcAddress has answered with. cudaGetDriverEntryPoint and
 * its variants pass on those answers, so they need nothing of their own. */

struct resolution {
    struct library *library;
    const char *name;
    void **answer;                           /* the caller's; NULL if there is none to replace */
    const struct cupatch_function *expected; /* going by the tables */
    bool certain;                            /* no later version can be hiding behind the name */
};

bool resolver_is_named(const char *symbol);

/* Makes the call in `frame`, outside process_with_dsos, and gives its result. */
int resolver_call(const struct binding *resolver, const struct frame *frame,
                  struct resolution *resolution);

/* The answer's symbol, or NULL if it cannot be told. `driver` may be NULL. */
const char *resolver_identify(const struct resolution *resolution, const struct dso *driver);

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

/* The function that a thunk stands for; any other address as it is. Call it from anywhere. */
const void *provider_unwrap(const void *address);

/* lookup.c: stands in for dlsym, dlvsym and dladdr. */

bool lookup_is_named(const char *name);

/* The stand-in for `name`, which lies at `address`. `hook` is the layer that calls it, or NULL. */
void *lookup_wrap(const char *name, void *address, struct layer *hook);

/* What a hook library gets for `symbol`, or NULL if that is no CUDA function. */
void *lookup_port(struct layer *hook, const char *symbol);

/* imports.c: retargets a DSO's PLT and GOT imports of CUDA and of the lookup functions. It does no
 * harm when repeated. Returns whether it changed an import of CUDA. */
bool imports_retarget(struct dso *dso, enum load_phase phase);

/* patched.c: binds a patched file's static cudarts, and tells `listener` what the file stores. It
 * does no harm when repeated. */
void patched_attach(struct dso *dso, const struct stored_listener *listener);

/* hook_file.c: opens a hook library for good, even one that imports CUDA functions which no DSO
 * exports, as is usual in a program with a static cudart. NULL on failure. Without the lock. */
const struct link_map *hook_file_open(const char *path, struct error *error);

/* hooks.c: the layer of a new DSO if it is the hook library that is being loaded; else NULL. */
struct layer *hooks_layer_of(const struct dso *dso);

#endif
