/* The built-in malloc and free: the pool, else CUDA's heap, and the counting of both. */
#ifndef CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_ALLOCATOR_H
#define CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_ALLOCATOR_H

#include "sizes.h"

DEVICE uint64_t *counter(const struct allocator *allocator, enum counter which)
{
    return &allocator->counters[which].value;
}

/* Whether any lane was counted. */
DEVICE bool count_lanes(const struct allocator *allocator, uint32_t lanes, enum counter which,
                        bool counts)
{
    uint32_t votes = warp_ballot(lanes, counts);
    if (votes && is_first_lane(lanes))
        bump64(counter(allocator, which), count_bits(votes));
    return votes != 0;
}

DEVICE void count_bytes(const struct allocator *allocator, uint32_t lanes, uint64_t size)
{
    uint64_t bytes = warp_sum(lanes, size == NO_SIZE ? 0 : size);
    if (bytes == 0 || !is_first_lane(lanes))
        return;
    bump64(counter(allocator, COUNT_BYTES), bytes);
    bump64(counter(allocator, COUNT_LIVE_BYTES), bytes);
    /* A free that slips in between has overlapped this call, and may as well have come first. */
    raise64(counter(allocator, COUNT_PEAK_BYTES), peek64(counter(allocator, COUNT_LIVE_BYTES)));
}

/* A kernel that does not check for NULL is about to take the context, and the counters, with it. */
DEVICE_YIELDING void leave_last_words(const struct allocator *allocator, uint32_t lanes)
{
    if (is_first_lane(lanes)) {
        for (uint32_t i = 0; i < COUNTERS; i++)
            store64(&allocator->last_words[i], load64(&allocator->counters[i].value));
        fence_to_host();
    }
    warp_ballot(lanes, true);
}

/* `counted` is NO_SIZE for a block whose size could not be noted. */
DEVICE void count_malloc(const struct allocator *allocator, uint32_t lanes, bool is_given,
                         uint64_t size, uint64_t counted)
{
    count_bytes(allocator, lanes, counted);
    count_lanes(allocator, lanes, COUNT_UNTRACKED, counted == NO_SIZE);
    count_lanes(allocator, lanes, COUNT_EMPTY, !is_given && size == 0);
    if (count_lanes(allocator, lanes, COUNT_FAILED, !is_given && size > 0))
        leave_last_words(allocator, lanes);
}

DEVICE void count_free(const struct allocator *allocator, uint32_t lanes, bool has_pointer,
                       uint64_t size)
{
    count_lanes(allocator, lanes, COUNT_FREES, size != NO_SIZE);
    count_lanes(allocator, lanes, COUNT_INVALID_FREES, has_pointer && size == NO_SIZE);
    uint64_t bytes = warp_sum(lanes, size == NO_SIZE ? 0 : size);
    if (bytes > 0 && is_first_lane(lanes))
        bump64(counter(allocator, COUNT_LIVE_BYTES), -bytes);
}

DEVICE void *allocator_malloc(const struct allocator *allocator, uint64_t size)
{
    uint32_t lanes = warp_active();
    void *pointer = NULL;
    uint64_t counted = size;
    count_lanes(allocator, lanes, COUNT_MALLOCS, true);
    if (allocator->pool.page_count > 0) {
        pointer = pool_allocate(&allocator->pool, lanes, size);
        count_lanes(allocator, lanes, COUNT_FALLBACKS, !pointer);
    }
    if (!pointer) {
        pointer = original_malloc(size);
        counted = pointer ? remember_size(allocator, pointer, size) : 0;
    }
    count_malloc(allocator, lanes, pointer != NULL, size, counted);
    return pointer;
}

DEVICE void allocator_free(const struct allocator *allocator, void *pointer)
{
    uint32_t lanes = warp_active();
    bool of_heap = pointer && !pool_holds(&allocator->pool, pointer);
    uint64_t size = NO_SIZE;
    if (allocator->pool.page_count > 0)
        size = pool_free(&allocator->pool, lanes, pointer);
    if (of_heap)
        size = forget_size(allocator, pointer);
    count_free(allocator, lanes, pointer != NULL, size);
    if (of_heap)
        original_free(pointer);
}

#endif
