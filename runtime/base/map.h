/*
 * A map from non-zero words to pointers, for the call path: readers take no lock, while writers
 * must exclude each other. Start from {0}. Outgrown tables are kept for readers still inside them,
 * until map_free.
 */
#ifndef CUPATCH_BASE_MAP_H
#define CUPATCH_BASE_MAP_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/hash.h"

struct map {
    /* Read and replaced atomically. Were it _Atomic, clang 14 would refuse {0} for a map, and for
     * any struct that starts with one. */
    struct map_table *table;
};

/* Open addressing. A removed key stays in its cell, so that no reader's probe is cut short. */
struct map_table {
    struct map_table *older;
    size_t mask;
    size_t keys;
    struct map_cell {
        _Atomic uintptr_t key;
        void *_Atomic value;
    } cells[];
};

static inline struct map_table *map_table_of(const struct map *map)
{
    return __atomic_load_n(&map->table, __ATOMIC_ACQUIRE);
}

static inline struct map_cell *map_probe(struct map_table *table, uintptr_t key, bool *found)
{
    for (size_t i = (key * HASH_MULTIPLIER) >> 32;; i++) {
        struct map_cell *cell = &table->cells[i & table->mask];
        uintptr_t held = atomic_load_explicit(&cell->key, memory_order_acquire);
        if (held == key || held == 0) {
            *found = held != 0;
            return cell;
        }
    }
}

/* NULL if absent, as the key 0 always is. */
static inline void *map_get(const struct map *map, uintptr_t key)
{
    struct map_table *table = map_table_of(map);
    bool found = false;
    struct map_cell *cell = table ? map_probe(table, key, &found) : NULL;
    return found ? atomic_load_explicit(&cell->value, memory_order_acquire) : NULL;
}

/* Makes room for that many keys in all, so that it need not grow in steps. A write. */
void map_expect(struct map *map, size_t keys);

/* A NULL value removes the key. False when out of memory. */
bool map_put(struct map *map, uintptr_t key, void *value);

/* Start `cursor` at 0; NULL ends the walk. Keys may be removed meanwhile. `key` may be NULL. */
void *map_next(const struct map *map, size_t *cursor, uintptr_t *key);

void map_free(struct map *map);

/* Frees each value, and the map, which can then be used again. */
void map_clear(struct map *map, void (*release)(void *value));

/* What map_intern has given for `text`, or NULL. */
const char *map_interned(const struct map *map, const char *text);

/* The one lasting copy of `text` in a map used for nothing else. A write. NULL without memory. */
const char *map_intern(struct map *map, const char *text);

/* The same for any bytes. In one map, none may be the start of another. */
const void *map_interned_bytes(const struct map *map, const void *bytes, size_t size);
const void *map_intern_bytes(struct map *map, const void *bytes, size_t size);

#endif
