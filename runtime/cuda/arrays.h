/* The size of a CUDA array, going by its descriptor. The driver's padding is not in it. */
#ifndef CUPATCH_CUDA_ARRAYS_H
#define CUPATCH_CUDA_ARRAYS_H

#include "cuda/field.h"

/* A size that overflows is one that no device has room for. */
static inline uint64_t bytes_times(uint64_t bytes, uint64_t count)
{
    return __builtin_mul_overflow(bytes, count, &bytes) ? UINT64_MAX : bytes;
}

static inline uint64_t bytes_plus(uint64_t bytes, uint64_t more)
{
    return __builtin_add_overflow(bytes, more, &bytes) ? UINT64_MAX : bytes;
}

/* The bits of one element of a CUarray_format, on average. */
uint64_t array_element_bits(uint64_t format, uint64_t channels);

/* The bytes of all levels; 0 for an array whose memory is mapped into it later. */
uint64_t array_bytes(struct field descriptor, uint64_t levels);

#endif
