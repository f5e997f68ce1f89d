/*
 * A block of memory for each thread, so that threads count without sharing a cache line. A block
 * outlives its thread, contents and all, and passes to the next new one: memory is bounded by the
 * most threads alive at once, and a walk over the blocks misses nothing.
 */
#ifndef CUPATCH_BASE_PER_THREAD_H
#define CUPATCH_BASE_PER_THREAD_H

#include <pthread.h>
#include <stdbool.h>

struct per_thread {
    size_t size;
    bool has_key;
    pthread_key_t key;
    struct thread_block *_Atomic blocks;
};

void per_thread_init(struct per_thread *pool, size_t size);

/* Gives this thread a block and puts it in `cache`, a thread-local pointer. NULL without memory. */
void *per_thread_claim(struct per_thread *pool, void **cache);

static inline void *per_thread_get(struct per_thread *pool, void **cache)
{
    return *cache ? *cache : per_thread_claim(pool, cache);
}

/* Every block, in use or not. Start with NULL; NULL ends the walk. */
void *per_thread_next(const struct per_thread *pool, const void *block);

/* For a forked child: starts afresh. The old blocks may be half-written, so they are left alone. */
void per_thread_abandon(struct per_thread *pool, void **cache);

#endif
