#include "base/per_thread.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "base/namespace.h"

#define CACHE_LINE 64

struct thread_block {
    struct thread_block *next;
    void **cache;
    _Atomic pthread_t owner; /* 0 while it is free */
    _Alignas(CACHE_LINE) char contents[];
};

/* Another key's destructor may call CUDA later; the thread then claims and releases once more. */
static void release(void *value)
{
    struct thread_block *block = value;
    *block->cache = NULL;
    block->owner = 0;
}

/* A second libc numbers its keys from 0 again, and their values would overwrite the program's. */
void per_thread_init(struct per_thread *pool, size_t size)
{
    pool->size = sizeof(struct thread_block) + (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    pool->has_key = !namespace_is_apart() && pthread_key_create(&pool->key, release) == 0;
}

static struct thread_block *new_block(struct per_thread *pool)
{
    struct thread_block *block = aligned_alloc(CACHE_LINE, pool->size);
    if (!block)
        return NULL;
    memset(block, 0, pool->size);
    block->owner = pthread_self();
    block->next = pool->blocks;
    while (!atomic_compare_exchange_weak(&pool->blocks, &block->next, block))
        continue;
    return block;
}

/* Without a key no block is released. But a thread that had this one's pthread_t has ended, and
 * new threads take over the stacks of such, and so their pthread_t. */
static bool take(struct thread_block *block)
{
    pthread_t self = pthread_self();
    pthread_t owner = block->owner;
    return owner == self || (!owner && atomic_compare_exchange_strong(&block->owner, &owner, self));
}

void *per_thread_claim(struct per_thread *pool, void **cache)
{
    struct thread_block *block = pool->blocks;
    while (block && !take(block))
        block = block->next;
    if (!block && !(block = new_block(pool)))
        return NULL;

    block->cache = cache;
    if (pool->has_key)
        pthread_setspecific(pool->key, block);
    *cache = block->contents;
    return block->contents;
}

void *per_thread_next(const struct per_thread *pool, const void *block)
{
    struct thread_block *next =
        block ? ((const struct thread_block *)block - 1)->next : atomic_load(&pool->blocks);
    return next ? next->contents : NULL;
}

void per_thread_abandon(struct per_thread *pool, void **cache)
{
    pool->blocks = NULL;
    if (pool->has_key)
        pthread_setspecific(pool->key, NULL);
    *cache = NULL;
}
