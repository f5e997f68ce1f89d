/* Names of kernels and variables as their source spells them, so that two compilations agree. */
#ifndef CUPATCH_CUDA_REPLACE_NAMES_H
#define CUPATCH_CUDA_REPLACE_NAMES_H

#include <stdint.h>

#include "base/buffer.h"

/* For "void math::fill<int>(int*)", the offsets of "math", "fill", "<" and "(". */
struct name {
    struct buffer text; /* without what keeps a name private to its file */
    size_t qualified;
    size_t identifier;
    size_t arguments;
    size_t parameters;
};

void name_read(struct name *name, const char *symbol);
void name_free(struct name *name);

/* Equal but for the parameters. */
bool names_are_alike(const struct name *one, const struct name *other);

/* A hash that names have in common if they are alike. */
uintptr_t name_key(const struct name *name);

/* Equal; a name with C linkage does not tell its parameters, so there alike will do. */
bool names_match(const struct name *one, const struct name *other);

bool name_is_template(const struct name *name);

/* Such a variable is always const: a class cannot have a __device__ member. */
bool name_is_template_member(const struct name *name);

/* Whether its identifier is a word of `source`. */
bool name_occurs_in(const struct name *name, const char *source);

/* Appends an expression for the kernel's address; with `cast`, one that picks among overloads. */
void name_expression(struct buffer *out, const struct name *name, bool cast);

/* Whether it is a static variable of a function. */
bool symbol_is_local(const char *symbol);

/* Whether a symbol holds a tag of the file that it was compiled in. */
bool symbol_is_tagged(const char *symbol, size_t length);

/* Appends `symbol` as the file that `sibling` comes from would have it, if both lie in an anonymous
 * namespace. */
bool symbol_retag(struct buffer *out, const char *symbol, const char *sibling);

/* Strings, virtual tables and the like: equal names mean nothing here. */
bool symbol_is_compilers(const char *symbol);

#endif
