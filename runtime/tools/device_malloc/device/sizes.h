/*
 * The sizes of the blocks that CUDA's heap gave. They are kept apart from the blocks, so the heap
 * holds as much as it would without cupatch, and any free can take its pointers. An entry's place
 * follows from its address, so there is next to no probing.
 *
 * Entries are added to their place and subtracted from it. Two that arrive together see the sum,
 * and take themselves back.
 */
#ifndef CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_SIZES_H
#define CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_SIZES_H

#include "pool.h"

#define MAX_SIZE_PROBES 64U
#define SIZE_SEARCHES 4U

/* An entry is 32 bits of the address, then 32 for the size. A huge one is counted in
 * larger units. */
#define HUGE_SIZE 0x80000000U
#define HUGE_UNIT 1024U

DEVICE uint64_t size_key(const void *pointer)
{
    return (uintptr_t)pointer / GRANULE << 32;
}

DEVICE uint64_t *size_entry(const struct allocator *allocator, const void *pointer, uint32_t probe)
{
    uint64_t place = (uintptr_t)pointer / HEAP_BLOCK_SPACING + probe * (probe + 1) / 2;
    return &allocator->sizes[place & allocator->sizes_mask];
}

/* The code is never 0, which marks an unused entry. */
DEVICE uint32_t size_code(uint64_t size)
{
    return (uint32_t)(size + 1 < HUGE_SIZE ? size + 1 : HUGE_SIZE | (size / HUGE_UNIT));
}

DEVICE uint64_t size_of_code(uint32_t code)
{
    return code & HUGE_SIZE ? (uint64_t)(code - HUGE_SIZE) * HUGE_UNIT : code - 1;
}

DEVICE bool is_entry_of(uint64_t entry, const void *pointer)
{
    return entry && (entry ^ size_key(pointer)) >> 32 == 0;
}

DEVICE_YIELDING bool place_elsewhere(const struct allocator *allocator, const void *pointer,
                                     uint64_t entry)
{
    for (uint32_t probe = 0; probe < MAX_SIZE_PROBES; probe++) {
        uint64_t *place = size_entry(allocator, pointer, probe);
        uint64_t old = swap_if64(place, 0, entry);
        /* A module that is not rebound has freed the block that was here. */
        if (is_entry_of(old, pointer))
            bump64(place, entry - old);
        if (!old || is_entry_of(old, pointer))
            return true;
    }
    return false;
}

/* The size that forget_size will give; NO_SIZE if there is no room. */
DEVICE uint64_t remember_size(const struct allocator *allocator, const void *pointer, uint64_t size)
{
    uint64_t entry = size_key(pointer) | size_code(size);
    uint64_t *place = size_entry(allocator, pointer, 0);
    bool placed = peek64(place) == 0;
    if (placed) {
        bump64(place, entry);
        placed = peek64(place) == entry;
        if (!placed)
            bump64(place, -entry);
    }
    return placed || place_elsewhere(allocator, pointer, entry) ? size_of_code((uint32_t)entry)
                                                                : NO_SIZE;
}

/* NO_SIZE if it is not known. It looks again, since another entry may hide this one for
 * a moment. */
DEVICE uint64_t forget_size(const struct allocator *allocator, const void *pointer)
{
    for (uint32_t probe = 0; probe < SIZE_SEARCHES * MAX_SIZE_PROBES; probe++) {
        uint64_t *place = size_entry(allocator, pointer, probe % MAX_SIZE_PROBES);
        uint64_t entry = peek64(place);
        if (is_entry_of(entry, pointer)) {
            bump64(place, -entry);
            /* Before the heap can give the block to another thread. */
            fence();
            return size_of_code((uint32_t)entry);
        }
    }
    return NO_SIZE;
}

#endif
