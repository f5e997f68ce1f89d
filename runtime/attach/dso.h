/*
 * Reads a DSO from memory. Asking the loader instead would clear dlerror, run constructors out of
 * turn and keep libraries from being unloaded.
 */
#ifndef CUPATCH_ATTACH_DSO_H
#define CUPATCH_ATTACH_DSO_H

#include <cupatch/abi.h>
#include <link.h>

#include "base/array.h"
#include "format/manifest.h"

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
    enum cupatch_api api;      /* that it exports, if it is a provider; else 0 */
    struct hook_library *hook; /* if it is one */
    bool is_interpreter;       /* Python's */
    bool is_new;               /* attach.c is looking at it for the first time */
    bool was_running;          /* before the hooks library came */
    bool started_unseen;       /* before the standalone library that brought cupatch with it */
    bool initial;              /* loaded with the program, and so in the global scope */
    bool followed;             /* no import is waiting for a definition */
    bool stamped;              /* by dso_stamp */
    bool looked_up_driver;     /* for overlay_note_lookup */
    bool marked;               /* it is on the search list that is being made */
    struct dso_list needed;    /* filled on first use */
    struct ARRAY(struct library *) libraries; /* a provider's one, or one for each static cudart */
};

/* dso.c */

/* Fills in everything from `base` to `fingerprint`, given `path`. */
void dso_read(struct dso *dso, const struct dl_phdr_info *info);

/* The loaded segment that holds `address`, or NULL. */
const Elf64_Phdr *dso_segment(const struct dso *dso, const void *address);

struct page_range {
    uintptr_t start;
    size_t size;
};

/* The pages that the loader made read-only after relocation. */
struct page_range dso_relro(const struct dso *dso);

/* Leaves a sign in the DSO's memory, since nothing else tells it from the same file loaded again at
 * the same address. False if there is no place for one. */
bool dso_stamp(const struct dso *dso);
bool dso_has_stamp(const struct dso *dso);

/* Unless it succeeds, the manifest lists nothing. A DSO without one gives MANIFEST_DAMAGED. */
enum manifest_status dso_manifest(const struct dso *dso, struct manifest *manifest);

/* dso_symbols.c: it needs only strcmp, so that the loader of standalone files can use it too. */

uintptr_t dso_dynamic_value(const struct dso *dso, Elf64_Sxword tag);

/* The value plus `bias`; NULL if there is no such entry. */
const void *dso_dynamic_address(const struct dso *dso, Elf64_Sxword tag, uintptr_t bias);

/* Fills in everything from `symbols` to `soname`, given `base` and `dynamic`. `bias` is `base`, or
 * 0 if the loader has added that to the entries already. */
void dso_read_symbols(struct dso *dso, uintptr_t bias);

/* Its lower half is the hash of DT_GNU_HASH. */
uint64_t dso_hash_name(const char *name);

/* The address of a function that the DSO exports, or NULL. `version` may be NULL. */
void *dso_find(const struct dso *dso, const char *name, const char *version);

/* The same for a function or a variable. */
void *dso_find_any(const struct dso *dso, const char *name);

bool dso_imports(const struct dso *dso, const char *name);

/* Walks the exported functions. Start `cursor` at 0; NULL ends the walk. */
const char *dso_next_export(const struct dso *dso, size_t *cursor, void **address);

/* The version that an imported symbol asks for, or NULL. */
const char *dso_needed_version(const struct dso *dso, size_t symbol);

#endif
