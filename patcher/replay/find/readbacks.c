/* Compares what two passes read back, which shows what no probe of a launch does. */
#include "replay/find/internal.h"

#include <string.h>
#include <sys/param.h>

#include "base/hash.h"

uint64_t find_expect_readback(struct replay *replay, struct range recorded)
{
    struct hashed_readbacks *all = replay->search ? replay->search->readbacks : NULL;
    if (!all
        || !array_push(all,
                       {all->count + 1, replay->outcome->history.launches, .recorded = recorded}))
        return 0;
    return all->count;
}

/* Addresses are left out, as the probes leave them out. */
void find_take_readback(struct replay *replay, uint64_t number, const char *bytes)
{
    if (!number)
        return;
    const struct find_pass *search = replay->search;
    struct hashed_readback *readback = &search->readbacks->items[number - 1];
    uint64_t hash = 0;
    for (size_t at = 0; at < readback->recorded.size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, MIN(readback->recorded.size - at, sizeof word));
        for (size_t i = 0; i < PROBE_SPANS; i++)
            word = word - search->spans[i].address < search->spans[i].size ? 1 : word;
        hash = hash_pair(hash, word, at);
    }
    readback->hash = hash | 1;
}

/* A loop that polls reads more often in one run, so they are paired anew after each launch. */
const struct hashed_readback *readbacks_compare(const struct hashed_readbacks *old,
                                                const struct hashed_readbacks *now,
                                                uint64_t launches)
{
    for (size_t i = 0, j = 0; i < old->count && j < now->count;) {
        const struct hashed_readback *one = &old->items[i];
        const struct hashed_readback *other = &now->items[j];
        if (one->launches == other->launches && one->launches <= launches
            && one->recorded.size == other->recorded.size && one->hash && other->hash
            && one->hash != other->hash)
            return one;
        i += one->launches <= other->launches;
        j += other->launches <= one->launches;
    }
    return NULL;
}
