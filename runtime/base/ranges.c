#include "base/ranges.h"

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
