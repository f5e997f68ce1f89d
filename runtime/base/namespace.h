/*
 * dlmopen loads a library into a namespace of its own, with a second libc. The loader has room for
 * only a few of those, so there the hooks library must go when the program closes the namespace.
 */
#ifndef CUPATCH_BASE_NAMESPACE_H
#define CUPATCH_BASE_NAMESPACE_H

#include <stdbool.h>
#include <stddef.h>

/* Whether the hooks library was loaded by dlmopen, apart from the program. */
bool namespace_is_apart(void);

/*
 * Takes what dlopen gave, or NULL, and returns it. The library then stays exactly as long as the
 * hooks library does: an open handle would keep the whole namespace. Without the lock.
 */
void *namespace_keep(void *library);

/* Address space that is unmapped with the hooks library, whatever lies there by then. NULL beside
 * the program, and on failure. Without the lock. */
void *namespace_reserve(size_t size);

/*
 * As pthread_atfork, but also for a fork by the program's libc, of which a second libc learns
 * nothing. Its malloc may be locked in such a child, so `child` should not use that.
 */
void namespace_at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void));

#endif
