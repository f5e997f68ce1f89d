#include "base/map.h"

#include <stdlib.h>
#include <string.h>

static void store(struct map_table *table, uintptr_t key, void *value)
{
    bool found = false;
    struct map_cell *cell = map_probe(table, key, &found);
    if (!found && !value)
        return;
    atomic_store_explicit(&cell->value, value, memory_order_release);
    atomic_store_explicit(&cell->key, key, memory_order_release);
    table->keys += !found;
}

/* Makes room for at least `keys`, and for twice as many as it has. */
static bool grow(struct map *map, size_t keys)
{
    size_t live = 0;
    for (size_t cursor = 0; map_next(map, &cursor, NULL);)
        live++;
    size_t capacity = 16;
    while (capacity < live * 4 || capacity < keys * 2)
        capacity *= 2;

    struct map_table *table = calloc(1, sizeof *table + capacity * sizeof table->cells[0]);
    if (!table)
        return false;
    table->older = map->table;
    table->mask = capacity - 1;

    uintptr_t key = 0;
    void *value = NULL;
    for (size_t cursor = 0; (value = map_next(map, &cursor, &key));)
        store(table, key, value);
    __atomic_store_n(&map->table, table, __ATOMIC_RELEASE);
    return true;
}

void map_expect(struct map *map, size_t keys)
{
    if (!map->table || map->table->mask + 1 < keys * 2)
        grow(map, keys);
}

bool map_put(struct map *map, uintptr_t key, void *value)
{
    struct map_table *table = map_table_of(map);
    if (key == 0 || (!table && !value))
        return !value;
    if (value && (!table || table->keys * 2 > table->mask) && !grow(map, 0))
        return false;
    store(map->table, key, value);
    return true;
}

void *map_next(const struct map *map, size_t *cursor, uintptr_t *key)
{
    struct map_table *table = map_table_of(map);
    while (table && *cursor <= table->mask) {
        struct map_cell *cell = &table->cells[(*cursor)++];
        uintptr_t held = cell->key;
        void *value = held ? cell->value : NULL;
        if (value) {
            if (key)
                *key = held;
            return value;
        }
    }
    return NULL;
}

void map_free(struct map *map)
{
    for (struct map_table *table = map->table, *older = NULL; table; table = older) {
        older = table->older;
        free(table);
    }
    map->table = NULL;
}

/* It stops at the first difference, so `held` may be shorter. */
static bool starts_with(const char *held, const char *bytes, size_t size)
{
    size_t same = 0;
    while (same < size && held[same] == bytes[same])
        same++;
    return same == size;
}

/* The key that the bytes have, or would get. Those that share a hash take the odd keys after it. */
static uintptr_t key_of_bytes(const struct map *map, const char *bytes, size_t size, char **held)
{
    uintptr_t key = hash_key(HASH_MULTIPLIER, bytes, size) | 1;
    while ((*held = map_get(map, key)) && !starts_with(*held, bytes, size))
        key += 2;
    return key;
}

void map_clear(struct map *map, void (*release)(void *value))
{
    void *value = NULL;
    for (size_t cursor = 0; (value = map_next(map, &cursor, NULL));)
        release(value);
    map_free(map);
}

const void *map_interned_bytes(const struct map *map, const void *bytes, size_t size)
{
    char *held = NULL;
    key_of_bytes(map, bytes, size, &held);
    return held;
}

const void *map_intern_bytes(struct map *map, const void *bytes, size_t size)
{
    char *held = NULL;
    uintptr_t key = key_of_bytes(map, bytes, size, &held);
    if (held)
        return held;
    held = malloc(size);
    if (held && !map_put(map, key, memcpy(held, bytes, size))) {
        free(held);
        return NULL;
    }
    return held;
}

const char *map_interned(const struct map *map, const char *text)
{
    return map_interned_bytes(map, text, strlen(text) + 1);
}

const char *map_intern(struct map *map, const char *text)
{
    return map_intern_bytes(map, text, strlen(text) + 1);
}
