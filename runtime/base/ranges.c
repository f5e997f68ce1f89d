#include "base/ranges.h"

#include <string.h>

#define WORDS_AT_ONCE 8

int range_by_address(const void *a, const void *b)
{
    const struct range *left = a;
    const struct range *right = b;
    return (left->address > right->address) - (left->address < right->address);
}

int range_compare(const void *a, const void *b)
{
    const struct range *left = a;
    const struct range *right = b;
    if (left->address < right->address)
        return right->address - left->address < left->size ? 0 : -1;
    return left->address - right->address < right->size ? 0 : 1;
}

void ranges_merge(struct ranges *ranges)
{
    struct range *last = ranges->items;
    ranges_sort(ranges);
    ARRAY_EACH (range, ranges) {
        uint64_t end = range->address + range->size;
        if (range->address > last->address + last->size)
            *++last = *range;
        else if (end > last->address + last->size)
            last->size = end - last->address;
    }
    ranges->count = last ? (size_t)(last + 1 - ranges->items) : 0;
}

static inline bool has_word(struct range range, const char *bytes)
{
    uint64_t word = 0;
    memcpy(&word, bytes, sizeof word);
    return word - range.address < range.size;
}

/* Gigabytes pass here, and nearly none of their words is an address. */
size_t range_next_word(struct range range, const void *bytes, size_t at, size_t size)
{
    const size_t step = WORDS_AT_ONCE * sizeof(uint64_t);
    for (bool found = false; range.size > 0 && at + step <= size; at += step) {
        __builtin_prefetch((const char *)bytes + at + 32 * step);
        for (size_t i = 0; i < step; i += sizeof(uint64_t))
            found |= has_word(range, (const char *)bytes + at + i);
        if (found)
            break;
    }
    for (; range.size > 0 && at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        if (has_word(range, (const char *)bytes + at))
            return at;
    }
    return size;
}
