/* Quick hashes for use within a process: none is stored in a file. */
#ifndef CUPATCH_BASE_HASH_H
#define CUPATCH_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

#define HASH_MULTIPLIER 0x9e3779b97f4a7c15U

/* Takes two more words into `hash`, with one multiplication. */
static inline uint64_t hash_pair(uint64_t hash, uint64_t first, uint64_t second)
{
    unsigned __int128 product =
        (unsigned __int128)(hash ^ first ^ HASH_MULTIPLIER) * (second ^ 0xd6e8feb86659fd93U);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* FNV-1a, for short keys. */
static inline uint64_t hash_key(uint64_t hash, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (unsigned char)bytes[i]) * 0x100000001b3U;
    return hash;
}

#endif
