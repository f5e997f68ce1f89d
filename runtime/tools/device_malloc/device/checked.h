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

/* How many places of the foreign ring that many bytes fill. More than it has, if they do not fit.
 */
DEVICE uint32_t places_for(const struct heap_checks *checks, uint64_t bytes)
{
    if (bytes - 1 >= (uint64_t)checks->place_bytes * FOREIGN_RING)
        return FOREIGN_RING + 1;
    return (uint32_t)(bytes - 1) / checks->place_bytes + 1;
}

/* Evicts the blocks in the oldest places of the foreign ring. `base`, or NULL, gets the first. */
DEVICE void take_places(const struct allocator *allocator, uint32_t places, unsigned char *base)
{
    const struct heap_checks *checks = &allocator->checks;
    uint32_t ticket = (uint32_t)add64(&checks->ring_tickets[POOL_RINGS].value, places);
    fence();
    for (uint32_t end = ticket + places; ticket != end; ticket++) {
        uint64_t oldest = exchange64(&foreign_ring(checks)[ticket % FOREIGN_RING], (uintptr_t)base);
        base = NULL;
        if (!oldest)
            continue;
        evict(allocator, (unsigned char *)oldest);
        fence();
        add64(&checks->foreign_held->value, UINT64_MAX);
    }
}

/* Has a freed block of CUDA's heap wait, unless it is larger than the whole ring. */
DEVICE void hold_foreign(const struct allocator *allocator, unsigned char *base, uint64_t size)
{
    uint32_t places = places_for(&allocator->checks, checked_size(size));
    if (places > FOREIGN_RING) {
        evict(allocator, base);
        return;
    }
    add64(&allocator->checks.foreign_held->value, 1);
    take_places(allocator, places, base);
}

/* A program may fill CUDA's heap to the brim, so freed blocks make room: the oldest first, and
 * twice as many each time. The ring is emptied several times over, since a block that another
 * thread has taken out of it may not be back in the heap yet. */
DEVICE_YIELDING unsigned char *foreign_allocate(const struct allocator *allocator, uint64_t bytes)
{
    for (uint32_t places = places_for(&allocator->checks, bytes);; places *= 2) {
        bool holds_any = load64(&allocator->checks.foreign_held->value) != 0;
        void *base = original_malloc(bytes);
        if (base || !holds_any || bytes == 0 || places > 8 * FOREIGN_RING)
            return (unsigned char *)base;
        take_places(allocator, places < FOREIGN_RING ? places : FOREIGN_RING, NULL);
    }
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

/* Has a freed block of the pool wait. Gives the one that has waited longest, or NULL. */
DEVICE unsigned char *take_turn(const struct heap_checks *checks, unsigned char *base,
                                uint64_t size)
{
    uint32_t ring = highest_bit((uint32_t)checked_size(size) - 1) - 5;
    uint32_t length = checks->first_ring >> ring;
    uint64_t *first = foreign_ring(checks) - 2 * (uint64_t)length;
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
    unsigned char *base = size == NO_SIZE ? NULL : (unsigned char *)pointer - HEAP_EDGE;
    unsigned char *oldest = NULL;
    if (pool_holds(&allocator->pool, base))
        oldest = take_turn(&allocator->checks, base, size);
    else if (base)
        hold_foreign(allocator, base, size);
    evict(allocator, oldest);
    pool_free(&allocator->pool, lanes, oldest);
    count_free(allocator, lanes, pointer != NULL, size);
}

#endif
