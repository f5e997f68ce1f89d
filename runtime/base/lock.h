/*
 * Locks that a signal handler can give up. One may end the process, or jump away, at any
 * instruction of a thread that holds a lock. A pthread mutex cannot then tell whose it is: it notes
 * its owner only after it has been taken. All are recursive.
 */
#ifndef CUPATCH_BASE_LOCK_H
#define CUPATCH_BASE_LOCK_H

#include <stdbool.h>
#include <stdint.h>

/* Start from {0}. A forked child's thread keeps what it held in the parent. */
struct lock {
    _Atomic uintptr_t owner;
    _Atomic int contended;
    unsigned depth; /* beyond the first taking */
};

void lock_take(struct lock *lock);
void lock_release(struct lock *lock);
bool lock_is_held(const struct lock *lock); /* by this thread */

/* False if it stays taken for that long. */
bool lock_take_within(struct lock *lock, uint64_t nanoseconds);

/* For a thread whose code, which may hold the lock or wait for it, will not go on. */
void lock_abandon(struct lock *lock);

/*
 * The global lock, for everything that is not the call path. It is held across fork, so a child
 * finds all that it guards in order.
 *
 * The loader calls in with its own lock held. So never call dlopen, dlsym, dladdr or CUDA
 * while holding this one.
 */
void global_lock(void);
void global_unlock(void);

/* Whether this thread holds it. `frame` is then where on the stack it was first taken, or NULL just
 * as it is taken or released. */
bool global_lock_is_held(const void **frame);
void global_lock_abandon(void);

/* Call once, before any other pthread_atfork whose handlers take the lock. */
void global_lock_guard_fork(void);

#endif
