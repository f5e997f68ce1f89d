/* C++ names as their source spells them. */
#ifndef CUPATCH_BASE_DEMANGLE_H
#define CUPATCH_BASE_DEMANGLE_H

#include "base/buffer.h"

/* Appends the demangled name, or `name` itself if it is not mangled. It does not escape it. */
void demangle(struct buffer *out, const char *name);

/* Appends a kernel's name, demangled and escaped. */
void describe_kernel(struct buffer *out, const char *mangled);

/* short_name.c: the same without what a reader needs least, where the name is long. */
void describe_kernel_briefly(struct buffer *out, const char *mangled);

#endif
