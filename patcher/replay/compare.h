/* Compares a readback with the recorded bytes, which have no type unless given one. */
#ifndef CUPATCH_REPLAY_COMPARE_H
#define CUPATCH_REPLAY_COMPARE_H

#include "base/error.h"
#include "replay/number_types.h"

/* Start from {0}, which asks for equal bytes. */
struct tolerance {
    double relative;
    bool typed; /* without a type, numbers must pass as each type that is likely */
    enum number_type type;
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
    unsigned assumed;     /* the set of types that those were taken for, if none was given */

    /* The number at `offset`. */
    const char *type;
    struct sample recorded, replayed;
    double error;
    const char *passes_as; /* another likely type, as which all of the data passes; or NULL */
};

struct comparison compare_data(const struct tolerance *tolerance, const void *recorded,
                               const void *replayed, size_t size);

#endif
