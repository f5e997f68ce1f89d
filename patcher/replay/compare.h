/* Compares a readback with the recorded bytes, which have no type unless given one. */
#ifndef CUPATCH_REPLAY_COMPARE_H
#define CUPATCH_REPLAY_COMPARE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Start from {0}, which asks for equal bytes. */
struct tolerance {
    double relative;
    const struct real_format *format; /* NULL: f32, or f64 where the data is plainly not f32 */
};

/* Reads "1e-5" or "0.01:bf16". */
bool tolerance_parse(struct tolerance *tolerance, const char *text, struct error *error);

struct sample {
    uint64_t bits;
    double value; /* NAN unless it is a finite number of its type */
};

struct comparison {
    size_t offset;        /* of the first byte that differs by too much; else the size */
    bool inexact;         /* bytes before it differ within the tolerance */
    double largest_error; /* among those, as the tolerance measures it */

    /* The number at `offset`. */
    const char *type;
    struct sample recorded, replayed;
    double error;
};

struct comparison compare_data(const struct tolerance *tolerance, const void *recorded,
                               const void *replayed, size_t size);

#endif
