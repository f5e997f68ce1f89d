#include "format/recording/hash.h"

#include <string.h>

#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

#define DIGEST_FACTOR UINT64_C(0x9e3779b97f4a7c15)

struct recording_hash recording_hash(const void *bytes, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (struct recording_hash){hash.low64, hash.high64};
}

uint32_t recording_chunk_check(struct recording_chunk chunk)
{
    chunk.check = 0;
    return (uint32_t)recording_hash(&chunk, sizeof chunk).low;
}

uint64_t tail_digest_add(uint64_t digest, const void *record, size_t size)
{
    return digest * DIGEST_FACTOR + XXH3_64bits(record, size);
}

uint64_t tail_digest(const char *records, size_t size)
{
    uint64_t digest = 0;
    for (struct record_head head; size >= sizeof head;) {
        memcpy(&head, records, sizeof head);
        size_t length = record_length(head) < size ? record_length(head) : size;
        digest = tail_digest_add(digest, records, length);
        records += length;
        size -= length;
    }
    return digest;
}

uint64_t tail_state(uint32_t capacity, uint64_t chunks, size_t size, uint64_t digest)
{
    uint64_t place = (uint32_t)(chunks << TAIL_WORDS_BITS | size / sizeof(uint64_t));
    uint64_t checked[] = {(uint64_t)capacity << 32 | place, digest};
    return XXH3_64bits(checked, sizeof checked) << 32 | place;
}
