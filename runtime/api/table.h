/*
 * The CUDA API as data: finds the description of a function. Descriptions are made on first use
 * and never freed, so equal rows give equal pointers. Safe from any thread.
 *
 * Types form no cycle. A struct lists the fields of its anonymous unions as its own, and omits
 * reserved fields and bit-fields.
 */
#ifndef CUPATCH_API_TABLE_H
#define CUPATCH_API_TABLE_H

#include <cupatch/abi.h>

/* The newest CUDA release that the tables describe, as in CUDA_VERSION. */
int api_newest_version(void);

/* The API that a name is spelled like (cuX, cudaX, __cudaX, nvrtcX), known or not; else 0. */
enum cupatch_api api_of_name(const char *name);

/*
 * An exported symbol. `version` is that of the cudart that exports it, and is ignored for the
 * other APIs. cudart keeps its ABI within a major version, so a minor release that the tables lack
 * gets the nearest row of its major version. Version 0 is not known, and finds only what never
 * changed. NULL if there is no such row. The few exports that no
 * header declares give what api_unknown does.
 */
const struct cupatch_function *api_find_symbol(const char *symbol, int version);

/* What cuGetProcAddress answers for these arguments, going by the tables. NULL if nothing. */
const struct cupatch_function *api_find_resolved(const char *name, int version, bool per_thread);

/* A version for which it answers with this function, if no CUDA that has a resolver means another
 * function by that name; else 0. */
int api_sole_version(const struct cupatch_function *function);

/* The stand-in, flagged CUPATCH_UNKNOWN, for a symbol with no row. NULL when out of memory. */
const struct cupatch_function *api_unknown(enum cupatch_api api, const char *symbol);

/* Whether any release in the tables exports it. */
bool api_has_symbol(const char *symbol);

/* Every known symbol of every API, once each, sorted. It makes no description. */
size_t api_symbol_count(void);
const char *api_symbol_at(size_t index);

/* The length of `symbol` without its _vN and _ptsz or _ptds suffixes. */
size_t api_name_length(const char *symbol);

/* The enum that an API's functions return, with the values of every release. */
const struct cupatch_type *api_error_type(enum cupatch_api api);

struct api_row {
    const struct cupatch_function *function;
    int first_version; /* of the releases in the tables that have it */
    int last_version;
};

/* Walks every row, by symbol and then by version, from index 0. False after the last. */
bool api_row_at(size_t index, struct api_row *row);

#endif
