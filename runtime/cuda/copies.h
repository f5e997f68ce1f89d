/* One view of the driver's many ways to copy. */
#ifndef CUPATCH_CUDA_COPIES_H
#define CUPATCH_CUDA_COPIES_H

#include "cuda/arrays.h"
#include "summary/summary.h"

struct copy_end {
    int type;       /* as CUmemorytype */
    uint64_t place; /* an address, or an array */
    uint64_t x;     /* in bytes */
    uint64_t y, z, pitch, height;
};

struct copy {
    struct copy_end from, to;
    uint64_t width; /* in bytes */
    uint64_t height, depth;
};

/* How many a call makes: a batch has several. Its pointers must be good. */
size_t copy_count(const struct cupatch_call *call);
void copy_of_call(const struct cupatch_call *call, size_t index, struct copy *copy);
struct copy copy_of_shape(const CUDA_MEMCPY3D *shape);

/* What a memset writes, as a copy with no source. */
struct copy copy_of_memset(const CUDA_MEMSET_NODE_PARAMS *fill);

/* The same for a call of the driver's, and for one whose arguments are a word each. */
struct copy copy_of_memset_call(const struct cupatch_call *call);
struct copy copy_of_memset_words(const struct cupatch_function *function,
                                 const uint64_t *arguments);

/* From an end's `place` to the end of a row, in a layer. UINT64_MAX if that overflows. */
uint64_t copy_reach(const struct copy_end *end, uint64_t width, uint64_t row, uint64_t layer);

/* The address of the first byte, of an end that is no array. */
static inline uint64_t copy_start(const struct copy_end *end)
{
    return bytes_plus(end->place, copy_reach(end, 0, 0, 0));
}

/* Asks the driver about unified ends. Those that it does not know stay unified. */
void copy_place_ends(struct copy *copy);

static inline uint64_t copy_bytes(const struct copy *copy)
{
    return copy->width * copy->height * copy->depth;
}

/* A CUpointer_attribute; 0 for memory that the driver does not know. */
uint64_t address_attribute(uint64_t address, int attribute);

#endif
