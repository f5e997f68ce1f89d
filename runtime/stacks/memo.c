#include "base/hash.h"
#include "stacks/internal.h"

struct memo_entry {
    struct memo_key key;
    void *answer;
};

static uintptr_t mix_text(uintptr_t hash, const char *text)
{
    return hash_key(hash, text, strlen(text) + 1);
}

static bool same_key(struct memo_key one, struct memo_key other)
{
    return one.number == other.number && strcmp(one.first, other.first) == 0
        && strcmp(one.second, other.second) == 0;
}

/* Sets `word` to where the map has the key, or would have it. */
static const struct memo_entry *find(const struct map *memo, struct memo_key key, uintptr_t *word)
{
    const struct memo_entry *entry = NULL;
    *word = mix_text(mix_text(key.number * HASH_MULTIPLIER, key.first), key.second) | 1;
    while ((entry = map_get(memo, *word)) && !same_key(entry->key, key))
        *word += 2;
    return entry;
}

void *memo_get(const struct map *memo, struct memo_key key)
{
    uintptr_t word = 0;
    const struct memo_entry *entry = find(memo, key, &word);
    return entry ? entry->answer : NULL;
}

bool memo_put(struct map *memo, struct memo_key key, void *answer)
{
    uintptr_t word = 0;
    struct memo_entry *entry = malloc(sizeof *entry);
    find(memo, key, &word);
    if (entry)
        *entry = (struct memo_entry){key, answer};
    if (entry && map_put(memo, word, entry))
        return true;
    free(entry);
    return false;
}
