/*
 * Brings CUDA calls to the hooks library. It follows the DSOs of the process, which are the program
 * and its shared objects, and attaches to each new one: binds its static cudart, and retargets its
 * imports of CUDA and of dlsym.
 */
#ifndef CUPATCH_ATTACH_ATTACH_H
#define CUPATCH_ATTACH_ATTACH_H

#include <cupatch/abi.h>

#include "base/error.h"

/* Is told what patched files store, with the lock held and in load order. It may be told again. */
struct stored_listener {
    /* `folder` holds what came with the file, and ends in a slash. `assignment` is "NAME=value". */
    void (*setting)(const char *file, const char *folder, const char *assignment);
    void (*hook)(const char *path);
};

/* Call once, before anything else here. */
void attach_begin(const struct stored_listener *listener);

/* Whether the hooks library came with the program, rather than with a library that it opened. */
bool process_started_with_cupatch(void);

/* Whether the loader has loaded it with the program, and so has put it in the global scope. */
bool process_has_cupatch_in_scope(void);

/* Whether the loader of a standalone file opened it. That calls __gmon_start__ afterwards. */
bool process_unpacked_cupatch(void);

/* start.c: each DSO calls it before its constructors. */
void __gmon_start__(void); /* NOLINT */

/* After dlmopen: whether a DSO uses the hooks library, yet would not keep it loaded. Ask once, at
 * the start: no such DSO is followed after the answer no. */
bool process_needs_cupatch_for_good(void);

/* Whether the DSO at this address, which is about to start, must find the hooks started. */
bool process_needs_hooks_at(const void *address);

enum load_phase {
    BEFORE_CONSTRUCTORS, /* the loader is about to start the new DSOs */
    AFTER_CONSTRUCTORS,
};

/* Catches up with the loader. Not with the lock held, except inside process_with_dsos. */
void process_update(enum load_phase phase);

/* Catches up, then runs `callback` with the lock held, while nothing can be loaded or unloaded. */
void process_with_dsos(void (*callback)(void *context), void *context);

struct import_substitute {
    const char *name;
    void *code;
};

/* Leads every import of these functions, which are not CUDA's, to their `code`, in later DSOs too.
 * The list ends with a NULL name. */
void imports_substitute(const struct import_substitute *list);

struct import_watch {
    const char *prefix; /* of the function's symbol */
    /* Runs before each call, on its thread. It gets the first six integer or pointer arguments. */
    void (*before)(const uint64_t *arguments);
};

/* Tells of each call through an import of these functions, which are neither CUDA's nor variadic,
 * in later DSOs too. The list lasts, and ends with a NULL prefix. */
void imports_watch(const struct import_watch *list);

struct profiler_listener {
    /* Runs before each call of CUPTI that does more than ask, on the caller's thread. */
    void (*before_use)(const void *function);
    /* An address in the copy of CUPTI that cupatch has started, or NULL. It may have the lock. */
    const void *(*copy_in_use)(void);
};

/* Follows the program's calls of CUPTI from now on. The listener lasts. */
void profilers_watch(const struct profiler_listener *given);

/* The address of what the DSO with a Python interpreter exports by that name, or NULL. Unless it is
 * NULL, `segment` gets the start and the end of the segment there. It never waits for the loader.
 */
void *interpreter_symbol(const char *name, uintptr_t segment[2]);

/* Prints the notes on calls that may go unseen, if somebody wants calls by now. */
void missed_report(void);

/* Loads a hook library or an LD_PRELOAD shim, below those loaded so far. The error names it.
 * Without the lock, and from one thread at a time. */
bool hooks_load(const char *path, const struct cupatch_host *host, struct error *error);

/* Whether the address lies in a hook library, a shim or the replacement cudart. It takes no lock.
 */
bool hooks_have_code_at(uintptr_t address);

/* The host stub, which is what shims know, that a copy of cudart has exchanged for this handle; any
 * other handle as it is. */
typedef const void *stub_finder(const void *handle, const void *cudart);
void hooks_name_stubs(stub_finder *finder);

/* With the lock: the cudarts that are met from now on are to be replaced. */
void cudart_expect(void);

/* Loads the library that replaces them. As hooks_load otherwise. */
bool cudart_replace(const char *path, struct error *error);

/* The host's functions of these names. */
bool hooks_add_hook(const struct cupatch_hook *hook);
bool hooks_add_observer(const struct cupatch_observer *observer);

#endif
