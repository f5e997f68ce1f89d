/* What the steps of the search share: the file's functions, and the list of results. */
#ifndef CUPATCH_CUDART_INTERNAL_H
#define CUPATCH_CUDART_INTERNAL_H

#include "cudart/find.h"
#include "elf/tables.h"

/* No function of cudart's interface comes near this size; the largest has 820 bytes. */
#define LARGEST_ENTRY 4096

struct finder {
    const struct elf_image *image;
    const struct arch *arch; /* the image's */
    struct elf_functions functions;
    struct instruction_decoder decoder;
    struct cudart_search *results; /* a copy's version is added after its entries */
};

/* The code of a function, by its index or its exact address. Empty if there is none. */
struct machine_code finder_code(const struct finder *finder, size_t index);
struct machine_code finder_code_at(const struct finder *finder, uint64_t address);

/* Adds an entry point with the plan for its redirection, or as left alone if it can have none. */
void finder_add(struct finder *finder, const char *name, size_t index);

void finder_skip(struct finder *finder, const char *name, const char *reason);

/* named.c: cudart's public functions. They lie in one long run, and are all built alike: fetch the
 * global state, and if a profiler has subscribed, tell it the name before and after. */

#define CALLBACKS 2 /* indirect calls: one before the work, one after */

struct named_function {
    const char *name; /* in the image */
    size_t index;
    uint64_t address;
    const char *doubt; /* why it cannot be taken for that function, or NULL */
};

struct named_run {
    struct ARRAY(struct named_function) functions; /* sorted by name */
    size_t first, last;                            /* function indices */
    uint64_t state_getter;                         /* the callee that they share */
};

/* Finds the next run among the functions from `*cursor` on. Start both from 0. */
bool named_next_run(const struct finder *finder, size_t *cursor, struct named_run *run);

/* NULL if the run has no such function, or is in doubt about it. */
const struct named_function *named_find(const struct named_run *run, const char *name);

/* Looks before the run for a function built like the run's. Gives the function count if none. */
size_t named_find_nearby(const struct finder *finder, const struct named_run *run,
                         const char *name);

/* Adds the run's functions to the results. */
void named_add_all(struct finder *finder, const struct named_run *run);

/* version.c: the constant that cudaRuntimeGetVersion stores, as in CUDART_VERSION. 0 if the
 * function is missing, or does not store exactly one such number. */
unsigned version_of(const struct finder *finder, const struct named_run *run);

/*
 * constructors.c: checks the registration functions against the program's own calls to them. For
 * each file with device code, the compiler adds a constructor that passes a fatbin wrapper to
 * __cudaRegisterFatBinary, and ends with __cudaRegisterFatBinaryEnd.
 */

/* Where one cudart's registration functions are thought to be. */
struct registration {
    uint64_t begin, end, undo;
    uint64_t lowest, highest; /* the bounds of them all */
};

/* Checks the first constructor that uses this cudart. False if there is none. */
bool constructors_disagree(const struct finder *finder, const struct registration *registration);

/*
 * nameless.c: the entry points that hold no string with their name: cudaGetExportTable, and the
 * functions that nvcc's own code calls. Their order around __cudaInitModule proposes a name for
 * each; it stands only if the function behaves as that one would, and the program's constructors
 * agree.
 */

#define NAMELESS_ANCHOR "__cudaInitModule"

/* Whether the anchor has the neighbours of every version. It is the function count if absent. */
bool nameless_present(const struct finder *finder, const struct named_run *run, size_t anchor);

/* Adds each to the results, or names it as left alone. */
void nameless_add_all(struct finder *finder, const struct named_run *run, size_t anchor,
                      unsigned version);

#endif
