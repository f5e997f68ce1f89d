/* The kernels that look at a launch's memory, and what they are given and give. */
#ifndef CUPATCH_REPLAY_FIND_PROBE_KERNELS_H
#define CUPATCH_REPLAY_FIND_PROBE_KERNELS_H

#include <stdint.h>

#define HASH_KERNEL "cupatch_hash"
#define NAN_KERNEL "cupatch_count_nans"

#define PROBE_THREADS 256
#define PROBE_RANGES 32
#define PROBE_SPANS 2

/* A warp takes this much at a time. */
#define PROBE_TILE 2048

/* The one parameter of both. */
struct probe {
    uint64_t results; /* one for each range, which start as zeros */
    struct probe_span {
        uint64_t address, size;
    } spans[PROBE_SPANS]; /* a word with such a value is an address, and counts as 1 */
    struct probe_range {
        uint64_t address, size;
        uint64_t grid_end; /* the thread blocks up to here are its own, or an earlier one's */
    } ranges[PROBE_RANGES];
};

/*
 * Types are not known, so NaNs are counted as bit patterns. A GPU's arithmetic makes only a few of
 * them, and NAN in source code a few more, the literal ones. Any other is odd, and shows that the
 * data is of another type: a tile that has one counts no NaN of that width.
 */
union probe_result {
    uint64_t hash;
    struct nan_counts {
        uint32_t made_low, made_high; /* of 16 bits, by the half of a word that they are */
        uint32_t made_32, made_64;
        uint32_t literal_16, literal_wide;
        uint32_t has_odd_16, has_odd_32;
    } nans;
};

extern const char probe_kernels[];

#endif
