/* A running hash of words and bytes. */
#ifndef CUPATCH_TRACES_MIX_H
#define CUPATCH_TRACES_MIX_H

#include <stdint.h>
#include <string.h>

static inline uint64_t scramble(uint64_t word)
{
    word = (word ^ word >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ word >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return word ^ word >> 32;
}

static inline uint64_t mix(uint64_t hash, uint64_t word)
{
    return scramble(scramble(hash + 1) ^ word);
}

static inline uint64_t mix_bytes(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + done,
               size - done < sizeof word ? size - done : sizeof word);
        hash = mix(hash, word);
    }
    return mix(hash, size);
}

static inline uint64_t mix_text(uint64_t hash, const char *text)
{
    return mix_bytes(hash, text, strlen(text));
}

#endif
