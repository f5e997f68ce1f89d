/* Ranges of a GPU's addresses. */
#ifndef CUPATCH_BASE_RANGES_H
#define CUPATCH_BASE_RANGES_H

#include <stdint.h>

#include "base/array.h"

struct range {
    uint64_t address, size;
};

struct ranges ARRAY(struct range);

static inline uint64_t range_end(struct range range)
{
    return range.address + range.size;
}

/* Each compares items that start with a range. For the second, those that overlap are equal. */
int range_by_address(const void *a, const void *b);
int range_compare(const void *a, const void *b);

#define ranges_sort(array)                                                                         \
    ((array)->count                                                                                \
         ? qsort((array)->items, (array)->count, sizeof *(array)->items, range_by_address)         \
         : (void)0)

/* The item that holds the address, in a sorted array of such items; or NULL. */
#define range_find(array, address)                                                                 \
    ((array)->count ? bsearch(&(struct range){address, 1}, (array)->items, (array)->count,         \
                              sizeof *(array)->items, range_compare)                               \
                    : NULL)

/* The offset, from `at` on, of the next aligned word whose value is in the range; else `size`. */
size_t range_next_word(struct range range, const void *bytes, size_t at, size_t size);

/* Sorts them, and joins those that touch. */
void ranges_merge(struct ranges *ranges);

#endif
