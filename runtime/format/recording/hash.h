/* The hashes of a recording: XXH3, compiled in so that the hooks library needs only libc. */
#ifndef CUPATCH_FORMAT_RECORDING_HASH_H
#define CUPATCH_FORMAT_RECORDING_HASH_H

#include "format/recording/layout.h"

struct recording_hash {
    uint64_t low, high;
};

/* A chunk keeps the low half. */
struct recording_hash recording_hash(const void *bytes, size_t size);

uint32_t recording_chunk_check(struct recording_chunk chunk);

/* The digest of a tail's records, which starts at 0, after one more. */
uint64_t tail_digest_add(uint64_t digest, const void *record, size_t size);

/* The same for a whole tail, which may be damaged. */
uint64_t tail_digest(const char *records, size_t size);

uint64_t tail_state(uint32_t capacity, uint64_t chunks, size_t size, uint64_t digest);

#endif
