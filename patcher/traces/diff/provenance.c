#include "traces/diff/internal.h"

#include <search.h>
#include <stdlib.h>

/* Ranges that overlap are equal. Those in the tree never do. */
static int by_range(const void *left, const void *right)
{
    const struct provenance *a = left;
    const struct provenance *b = right;
    if (a->start < b->start)
        return b->start - a->start < a->size ? 0 : -1;
    return a->start - b->start < b->size ? 0 : 1;
}

static struct provenance *overlapping(const struct provenance_map *map,
                                      const struct provenance *range)
{
    struct provenance **node = tfind(range, &map->tree, by_range);
    return node ? *node : NULL;
}

static void erase(struct provenance_map *map, struct provenance *entry)
{
    tdelete(entry, &map->tree, by_range);
    free(entry);
}

static void settle(struct provenance_map *map, const struct provenance *entry)
{
    struct provenance *old = overlapping(map, entry);
    if (old && !entry->replaces && old->maker != entry->maker)
        return;
    for (; old; old = overlapping(map, entry))
        erase(map, old);

    struct provenance *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *entry;
    if (!copy || !tsearch(copy, &map->tree, by_range)) {
        free(copy);
        map->failed = true;
    }
}

/* Pending entries are kept with the earliest last. Among equals the newest is last, so that a
 * callee's takes effect before its caller's. */
void provenance_add(struct provenance_map *map, const struct provenance *entry)
{
    size_t at = map->pending.count;
    if (!array_extend(&map->pending, 1)) {
        map->failed = true;
        return;
    }
    struct provenance *pending = map->pending.items;
    for (; at > 0 && pending[at - 1].due < entry->due; at--)
        pending[at] = pending[at - 1];
    pending[at] = *entry;
}

void provenance_advance(struct provenance_map *map, uint64_t time)
{
    const struct provenance *pending = map->pending.items;
    while (map->pending.count > 0 && pending[map->pending.count - 1].due <= time)
        settle(map, &pending[--map->pending.count]);
}

const struct provenance *provenance_find(const struct provenance_map *map, uint64_t address)
{
    return overlapping(map, &(struct provenance){.start = address, .size = 1});
}

void provenance_forget(struct provenance_map *map, uint64_t start)
{
    struct provenance *entry = overlapping(map, &(struct provenance){.start = start, .size = 1});
    if (entry && entry->start == start)
        erase(map, entry);
}

void provenance_free(struct provenance_map *map)
{
    tdestroy(map->tree, free);
    array_free(&map->pending);
}
