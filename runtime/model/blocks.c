/*
 * The blocks that pools hand out from their allocations. They come and go thousands of times as
 * often as allocations do, so they have records of their own, which are used again. Each
 * allocation has a treap of its blocks. A block may span mappings, so all those share one.
 */
#include <string.h>

#include "base/hash.h"
#include "base/signals.h"
#include "model/internal.h"
#include "model/stacks.h"

#define CHUNK_NODES 512

/* No node has a higher priority than its parent. Priorities are as good as random, which keeps the
 * tree shallow. */
struct block_node {
    struct block_node *children[2]; /* by address; the first also links the spare nodes */
    struct memory_block block;
    struct block_node **tree;
    uint32_t priority;
    atomic_bool alive;
};

struct block_chunk {
    struct block_chunk *older;
    struct block_node nodes[CHUNK_NODES];
};

/* With the lock. */
static struct block_store {
    struct block_node *in_mappings, *spare;
    struct block_chunk *chunks; /* one store adds to this list, so the rest can be rebuilt */
    _Atomic uint64_t last_serial;
    struct device_blocks devices[MEMORY_DEVICES];
    struct block_usage in_use[MEMORY_DEVICES];
    bool has_tensors;
} store;

/* ---- Trees ---- */

static struct block_node **tree_of(struct allocation *allocation)
{
    return allocation->kind == CUPATCH_MEMORY_MAPPED ? &store.in_mappings : &allocation->blocks;
}

static uint64_t last_of(const struct block_node *node)
{
    return node->block.start + node->block.bytes - 1;
}

/* The link to the lowest block that has a byte from `first` to `last`, or NULL. */
static struct block_node **lowest_between(struct block_node **tree, uint64_t first, uint64_t last)
{
    struct block_node **found = NULL;
    for (struct block_node **link = tree; *link;) {
        bool is_below = last_of(*link) < first;
        found = is_below ? found : link;
        link = &(*link)->children[is_below];
    }
    return found && (*found)->block.start <= last ? found : NULL;
}

static void insert(struct block_node *node)
{
    uint64_t start = node->block.start;
    struct block_node **link = node->tree;
    while (*link && (*link)->priority > node->priority)
        link = &(*link)->children[(*link)->block.start < start];

    /* It takes the place of a subtree, which is split between its children. */
    struct block_node **ends[2] = {&node->children[0], &node->children[1]};
    for (struct block_node *rest = *link; rest;) {
        bool is_above = rest->block.start > start;
        *ends[is_above] = rest;
        ends[is_above] = &rest->children[!is_above];
        rest = *ends[is_above];
    }
    *ends[0] = *ends[1] = NULL;
    *link = node;
}

/* Its two subtrees are merged in its place. */
static void unlink_node(struct block_node **link)
{
    struct block_node *sides[2] = {(*link)->children[0], (*link)->children[1]};
    while (sides[0] && sides[1]) {
        bool side = sides[1]->priority > sides[0]->priority;
        *link = sides[side];
        link = &sides[side]->children[!side];
        sides[side] = *link;
    }
    *link = sides[0] ? sides[0] : sides[1];
}

/* ---- Records ---- */

static void keep_spare(struct block_node *node)
{
    node->children[0] = store.spare;
    store.spare = node;
}

__attribute__((noinline)) static void add_chunk(void)
{
    HOLD_SIGNALS;
    struct block_chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk)
        return;
    chunk->older = store.chunks;
    store.chunks = chunk;
    for (size_t i = CHUNK_NODES; i-- > 0;)
        keep_spare(&chunk->nodes[i]);
}

static struct block_usage use(const struct memory_block *block, uint64_t sign)
{
    struct block_usage *usage = &store.in_use[block->device];
    usage->blocks += sign;
    usage->bytes += block->bytes * sign;
    return *usage;
}

static void count(struct block_change *change)
{
    const struct memory_block *block = &change->block;
    if (block->device == NO_DEVICE)
        return;
    uint64_t sign = change->has_ended ? UINT64_MAX : 1;
    struct device_blocks *device = &store.devices[block->device];
    change->in_use = use(block, sign);
    device->unfreed_bytes += change->is_lost ? 0 : block->bytes * sign;
    device->unfreed_blocks += change->is_lost ? 0 : sign;
    if (device->peak_bytes < change->in_use.bytes)
        device->peak_bytes = change->in_use.bytes;
    if (change->is_lost)
        holders_keep_lost(block->stack, true, block->bytes);
    store.has_tensors |= block->is_tensor;
}

static bool begin(struct block_node **tree, struct block_change *change)
{
    if (!store.spare)
        add_chunk();
    struct block_node *node = store.spare;
    if (!node)
        return false;
    store.spare = node->children[0];
    change->block.serial = ++store.last_serial;
    node->block = change->block;
    node->tree = tree;
    uint64_t mixed = store.last_serial * HASH_MULTIPLIER;
    node->priority = (uint32_t)((mixed ^ mixed >> 32) * HASH_MULTIPLIER >> 32);
    atomic_store_explicit(&node->alive, true, memory_order_release);
    insert(node);
    count(change);
    return true;
}

static void end(struct block_node **link, bool is_lost, struct block_change *change)
{
    struct block_node *node = *link;
    *change = (struct block_change){.block = node->block, .has_ended = true, .is_lost = is_lost};
    atomic_store_explicit(&node->alive, false, memory_order_release);
    unlink_node(link);
    keep_spare(node);
    count(change);
}

/* Ends a block that the new one overlaps, or else makes the new one. */
static bool make_change(struct allocation *allocation, const struct memory_block *wanted,
                        struct block_change *change)
{
    struct block_node **tree = tree_of(allocation);
    struct block_node **old =
        lowest_between(tree, wanted->start, wanted->start + wanted->bytes - 1);
    if (old) {
        end(old, false, change);
        return true;
    }
    *change = (struct block_change){.block = *wanted};
    change->block.device = allocation->device;
    return begin(tree, change);
}

/* Each turn makes one change, and tells of it without the lock. The last makes the new block. */
bool block_add(uint64_t start, uint64_t bytes, bool is_tensor)
{
    uint64_t last = start + bytes - 1;
    if (!objects_are_followed || bytes == 0 || last < start)
        return false;
    struct memory_block wanted = {
        .start = start, .bytes = bytes, .stack = stack_here(), .is_tensor = is_tensor};
    for (;;) {
        struct memory_change pool;
        struct block_change change;
        global_lock();
        struct allocation *allocation = allocation_at(start);
        enum claim claim = allocation ? allocations_claim(allocation, last, &pool) : CLAIM_REFUSED;
        bool changed = claim == CLAIM_DONE && make_change(allocation, &wanted, &change);
        global_unlock();

        if (claim == CLAIM_NEW_POOL) {
            RAISE(pool_found, &pool);
            continue;
        }
        if (changed)
            RAISE(block_changed, &change);
        if (!changed || !change.has_ended)
            return changed;
    }
}

bool block_end(uint64_t start)
{
    if (!objects_are_followed)
        return false;
    struct block_change change;
    global_lock();
    struct allocation *allocation = allocation_at(start);
    struct block_node **link =
        allocation ? lowest_between(tree_of(allocation), start, start) : NULL;
    bool ends = link && (*link)->block.start == start;
    if (ends)
        end(link, false, &change);
    global_unlock();
    if (ends)
        RAISE(block_changed, &change);
    return ends;
}

struct memory_blocks blocks_list(void)
{
    struct memory_blocks blocks = {0};
    global_lock();
    for (const struct block_chunk *chunk = store.chunks; chunk; chunk = chunk->older) {
        for (size_t i = 0; i < CHUNK_NODES; i++) {
            if (chunk->nodes[i].alive)
                array_push(&blocks, chunk->nodes[i].block);
        }
    }
    global_unlock();
    return blocks;
}

bool block_at(uint64_t address, struct memory_block *block)
{
    global_lock();
    struct allocation *allocation = allocation_at(address);
    struct block_node **link =
        allocation ? lowest_between(tree_of(allocation), address, address) : NULL;
    if (link)
        *block = (*link)->block;
    global_unlock();
    return link != NULL;
}

uint64_t blocks_mark(void)
{
    return store.last_serial;
}

/* A mapping's addresses may be another's by now, whose blocks are newer than the mark. */
void allocation_empty(struct cuda_object *object)
{
    struct allocation *allocation = (struct allocation *)object;
    if (!allocation->is_pool || allocation->space != SPACE_ADDRESSES)
        return;
    struct block_node **tree = tree_of(allocation);
    uint64_t first = allocation->start;
    uint64_t last = first + allocation->bytes - 1;
    global_lock();
    for (struct block_node **link; first <= last && (link = lowest_between(tree, first, last));) {
        first = last_of(*link) + 1;
        if ((*link)->block.serial > allocation->blocks_mark)
            continue;
        struct block_change change;
        end(link, allocation->freeing.is_lost, &change);
        global_unlock();
        RAISE(block_changed, &change);
        global_lock();
    }
    global_unlock();
}

/* Every record there is, alive or not. NULL ends the walk, which starts from {0}. */
struct node_walk {
    struct block_chunk *chunk;
    size_t passed;
};

static struct block_node *next_node(struct node_walk *walk)
{
    if (walk->passed % CHUNK_NODES == 0)
        walk->chunk = walk->passed ? walk->chunk->older : store.chunks;
    return walk->chunk ? &walk->chunk->nodes[walk->passed++ % CHUNK_NODES] : NULL;
}

void blocks_each(void (*visit)(void *context, const struct memory_block *block), void *context)
{
    struct block_node *node = NULL;
    for (struct node_walk walk = {0}; (node = next_node(&walk));) {
        if (node->alive)
            visit(context, &node->block);
    }
}

uint64_t blocks_in_use(int device)
{
    return store.in_use[device].bytes;
}

bool blocks_are_tensors(void)
{
    return store.has_tensors;
}

void blocks_read(struct device_blocks devices[MEMORY_DEVICES])
{
    memcpy(devices, store.devices, sizeof store.devices);
}

/* A tree whose last block was being ended still leads to that, and is emptied too. */
void blocks_mend(void)
{
    struct block_node *node = NULL;
    store.spare = NULL;
    memset(store.in_use, 0, sizeof store.in_use);
    for (struct node_walk walk = {0}; (node = next_node(&walk));) {
        if (node->tree)
            *node->tree = NULL;
    }
    for (struct node_walk walk = {0}; (node = next_node(&walk));) {
        (node->alive ? insert : keep_spare)(node);
        if (node->alive && node->block.device != NO_DEVICE)
            use(&node->block, 1);
    }
}

void blocks_after_fork(void)
{
    memset(&store, 0, sizeof store);
}
