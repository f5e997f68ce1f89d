/*
 * The malloc and free of `check`. Records lie apart from the blocks, where no overrun reaches them.
 * A freed block waits in a ring, and its memory is used again when a later one takes its place.
 */
#ifndef CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_CHECKED_H
#define CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_CHECKED_H

#include "allocator.h"
#include "patterns.h"

#define FOREIGN_PROBES 64U
#define LARGEST_CHECKED ((UINT64_C(1) << (64 - RECORD_SIZE_SHIFT)) - 1)

DEVICE uint64_t checked_size(uint64_t size)
{
    return HEAP_EDGE + padded_size(size) + HEAP_EDGE;
}

DEVICE uint64_t oddness(const unsigned char *base)
{
    return (uintptr_t)base % RECORD_SPACING ? RECORD_ODD : 0;
}

/* Puts `base` in a place that has `sought`. NULL if there is none. */
DEVICE_YIELDING struct foreign_block *find_foreign(const struct heap_checks *checks,
                                                   const unsigned char *base, uint64_t sought)
{
    uint32_t first = mix((uint32_t)((uintptr_t)base / GRANULE));
    for (uint32_t probe = 0; probe < FOREIGN_PROBES; probe++) {
        struct foreign_block *block = &checks->foreign[(first + probe) & checks->foreign_mask];
        if (load64(&block->base) == sought
            && swap_if64(&block->base, sought, (uintptr_t)base) == sought)
            return block;
    }
    return NULL;
}

/* Where a block at `base` has its record, or NULL. One that `is_new` gets a place. */
DEVICE uint64_t *record_place(const struct allocator *allocator, const unsigned char *base,
                              bool is_new)
{
    if (pool_holds(&allocator->pool, base))
        return &allocator->checks
                    .records[((uintptr_t)base - (uintptr_t)allocator->pool.pages) / RECORD_SPACING];
    struct foreign_block *block =
        find_foreign(&allocator->checks, base, is_new ? 0 : (uintptr_t)base);
    return block ? &block->record : NULL;
}

/* Checks a freed block for the last time. It gives one of CUDA's heap back at once. */
DEVICE_YIELDING void evict(const struct allocator *allocator, unsigned char *base)
{
    uint64_t *place = base ? record_place(allocator, base, false) : NULL;
    if (!place)
        return;
    verify(&allocator->checks, base, seize(place));
    set_record(place, 0);
    if (pool_holds(&allocator->pool, base))
        return;
    set_record(place - 1, 0);
    fence();
    original_free(base);
}

DEVICE uint64_t *foreign_ring(const struct heap_checks *checks)
{
    return checks->rings + 2 * (uint64_t)checks->first_ring;
}

/* A program may fill CUDA's heap to the brim. */
DEVICE_YIELDING unsigned char *foreign_allocate(const struct allocator *allocator, uint64_t bytes)
{
    void *base = original_malloc(bytes);
    for (uint32_t i = 0; !base && i < FOREIGN_RING; i++) {
        evict(allocator, (unsigned char *)exchange64(&foreign_ring(&allocator->checks)[i], 0));
        base = i + 1 == FOREIGN_RING ? original_malloc(bytes) : NULL;
    }
    return (unsigned char *)base;
}

/* False if there is no room for its record. */
DEVICE_YIELDING bool enter_block(const struct allocator *allocator, unsigned char *base,
                                 uint64_t size)
{
    uint64_t *place = size <= LARGEST_CHECKED ? record_place(allocator, base, true) : NULL;
    uint64_t record = size << RECORD_SIZE_SHIFT | oddness(base) | RECORD_LIVE;
    if (!place)
        return false;
    paint(painted_for(MEMORY_UNDERRUN, base, record));
    paint(painted_for(MEMORY_OVERRUN, base, record));
    set_record(place, record);
    return true;
}

DEVICE void *checked_malloc(const struct allocator *allocator, uint64_t size)
{
    uint32_t lanes = warp_active();
    uint64_t bytes = size > 0 && size <= LARGEST_CHECKED ? checked_size(size) : size;
    unsigned char *base = NULL;
    count_lanes(allocator, lanes, COUNT_MALLOCS, true);
    if (allocator->pool.page_count > 0)
        base = (unsigned char *)pool_allocate(&allocator->pool, lanes, bytes);
    count_lanes(allocator, lanes, COUNT_FALLBACKS, !base);
    if (!base)
        base = foreign_allocate(allocator, bytes);
    bool is_checked = base && size > 0 && enter_block(allocator, base, size);
    count_malloc(allocator, lanes, base != NULL, size, !base ? 0 : is_checked ? size : NO_SIZE);
    return is_checked ? base + HEAP_EDGE : base;
}

/* Gives the block that has waited longest, or NULL. */
DEVICE unsigned char *take_turn(const struct allocator *allocator, unsigned char *base,
                                uint64_t size)
{
    const struct heap_checks *checks = &allocator->checks;
    bool is_foreign = !pool_holds(&allocator->pool, base);
    if (is_foreign && size > checks->largest_kept)
        return base;
    uint32_t ring = is_foreign ? POOL_RINGS : highest_bit((uint32_t)checked_size(size) - 1) - 5;
    uint32_t length = is_foreign ? FOREIGN_RING : checks->first_ring >> ring;
    uint64_t *first = foreign_ring(checks) - (is_foreign ? 0 : 2 * length);
    uint64_t ticket = add64(&checks->ring_tickets[ring].value, 1);
    fence();
    return (unsigned char *)exchange64(&first[ticket & (length - 1)], (uintptr_t)base);
}

/* The size of the block that starts there; NO_SIZE if none does. */
DEVICE_YIELDING uint64_t retire(const struct allocator *allocator, void *pointer)
{
    const struct heap_checks *checks = &allocator->checks;
    unsigned char *base = (unsigned char *)pointer - HEAP_EDGE;
    uint64_t *place = (uintptr_t)base % GRANULE == 0 ? record_place(allocator, base, false) : NULL;
    uint64_t record = place ? seize(place) : 0;
    bool is_block = record && (record & RECORD_ODD) == oddness(base);
    if (is_block && (record & RECORD_STATE) == RECORD_LIVE) {
        verify(checks, base, record);
        record += RECORD_FREED - RECORD_LIVE;
        paint(painted_for(MEMORY_USE_AFTER_FREE, base, record));
        set_record(place, record);
        return record >> RECORD_SIZE_SHIFT;
    }
    if (record)
        set_record(place, record);
    if (!record && !pool_holds(&allocator->pool, pointer)
        && load64(counter(allocator, COUNT_UNTRACKED)) > 0)
        original_free(pointer);
    else
        note_finding(checks, MEMORY_INVALID_FREE, pointer, 0, is_block ? record : 0);
    return NO_SIZE;
}

DEVICE void checked_free(const struct allocator *allocator, void *pointer)
{
    uint32_t lanes = warp_active();
    uint64_t size = pointer ? retire(allocator, pointer) : NO_SIZE;
    unsigned char *oldest =
        size == NO_SIZE ? NULL : take_turn(allocator, (unsigned char *)pointer - HEAP_EDGE, size);
    const void *pooled = pool_holds(&allocator->pool, oldest) ? oldest : NULL;
    evict(allocator, oldest);
    pool_free(&allocator->pool, lanes, pooled);
    count_free(allocator, lanes, pointer != NULL, size);
}

#endif
