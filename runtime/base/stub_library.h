/* A library with no code, made in memory, that needs other libraries and exports some names. */
#ifndef CUPATCH_BASE_STUB_LIBRARY_H
#define CUPATCH_BASE_STUB_LIBRARY_H

#include "base/buffer.h"

#define STUB_LIBRARY_MAX_NEEDED 2

/* `strings` holds an empty text, `needed` paths, and then the names, each with its NUL. Gives
 * dlopen's handle, or NULL. */
void *stub_library_open(const struct buffer *strings, size_t needed, struct error *error);

/* One that only holds `size` bytes of address space, at `*room`. Both are NULL on failure. */
void *stub_library_with_room(size_t size, void **room);

#endif
