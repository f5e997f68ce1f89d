/*
 * Walks the values in an encoding, for printing or comparing them. The bytes and the description
 * may both come from a damaged file: no value reaches outside the encoding, or nests without end.
 */
#ifndef CUPATCH_API_WALK_H
#define CUPATCH_API_WALK_H

#include "api/values.h"

struct api_value {
    const char *name;                /* of the parameter or field; else "" */
    const struct cupatch_type *type; /* never NULL */
    const unsigned char *bytes;      /* unaligned */
    size_t size;                     /* less than the type's, where the encoding has no more */
    bool output;                     /* the call wrote it */
    unsigned depth;
    /* The latest enum before it among its siblings, which may say what a union holds. */
    const struct cupatch_type *selector;
    int64_t selection;
};

/* What a pointer led to. `run.type` is that of one element, or a string type for text. */
struct api_target {
    struct api_value run;
    bool cut; /* the text or array was longer */
};

/* False if there is no such argument, or the encoding ends before it does. */
bool api_walk_argument(const struct api_encoded_call *call, unsigned index,
                       struct api_value *value);

/* False if the pointer was not followed. */
bool api_walk_target(const struct api_encoded_call *call, unsigned index,
                     struct api_target *target);

/* The string or struct that a call returned. False for other results: see `call->result`. */
bool api_walk_result(const struct api_encoded_call *call, struct api_target *target);

/* An element of an array, or of a target's run. False after the last. */
bool api_walk_element(const struct api_value *outer, const struct cupatch_type *element_type,
                      size_t index, struct api_value *element);

/*
 * The next field that is in the encoding. Of fields that overlap, it gives at most one: the one
 * that the selector names. Start `cursor` at 0 and `field` from {0}, and keep both between calls.
 */
bool api_walk_field(const struct api_value *outer, unsigned *cursor, struct api_value *field);

/* The value of an integer, enum, handle, address or pointer. 0 if it is not whole. */
uint64_t api_value_integer(const struct api_value *value);

/* NULL if the enum has no such value. */
const char *api_enum_name(const struct cupatch_type *type, int64_t value);

#endif
