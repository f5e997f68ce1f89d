/* The types that a readback's numbers may have, and which of them its bytes make likely. */
#ifndef CUPATCH_REPLAY_NUMBER_TYPES_H
#define CUPATCH_REPLAY_NUMBER_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum number_type {
    NUMBER_F32,
    NUMBER_F64,
    NUMBER_F16,
    NUMBER_BF16,
    NUMBER_INTEGER, /* of any width, and whatever else has to match exactly */
    NUMBER_TYPE_COUNT,
};

/* For a set of types. */
#define NUMBER_BIT(type) (1U << (type))

extern const struct number_format {
    const char *name;
    size_t size;
    unsigned fraction_bits, exponent_bits;
} number_formats[NUMBER_TYPE_COUNT];

/* NAN unless it is a finite floating-point number. Small integers look like subnormal numbers, so
 * those have a value only if `typed`. */
double number_value(enum number_type type, uint64_t bits, bool typed);

#define NUMBER_SAMPLE_WORDS 512

/* Distinct words of some data, since a value that is repeated says nothing new. Start from {0}. */
struct number_sample {
    size_t count;
    uint64_t words[NUMBER_SAMPLE_WORDS];
    uint16_t places[2 * NUMBER_SAMPLE_WORDS]; /* a hash table of their indexes, from 1 */
};

/* Adds as many as there is room for. */
void number_sample_add(struct number_sample *sample, const char *bytes, size_t size);

/* For each type, how many more bits than the best it needs to describe some data. */
struct number_odds {
    double excess[NUMBER_TYPE_COUNT];
};

/* `whole_size` is that of the readback that was sampled. */
struct number_odds number_odds(const struct number_sample *sample, size_t whole_size);

struct number_guess {
    enum number_type best;
    unsigned likely; /* the best is one of them */
};

/* For a block of a readback. The odds of the `whole` decide unless the block is plainly another
 * type, as where an allocator puts several tensors side by side. */
struct number_guess number_guess(const char *block, size_t size, const struct number_odds *whole,
                                 size_t whole_size);

#endif
