/*
 * The global lock, for everything that is not the call path. It is recursive, and is held
 * across fork, so a child finds all that it guards in order.
 *
 * The loader calls in with its own lock held. So never call dlopen, dlsym, dladdr or CUDA
 * while holding this one.
 */
#ifndef CUPATCH_BASE_LOCK_H
#define CUPATCH_BASE_LOCK_H

void global_lock(void);
void global_unlock(void);

/* Call once, before any other pthread_atfork whose handlers take the lock. */
void global_lock_guard_fork(void);

#endif
