/*
 * A call's arguments and what they point to, found through the API's descriptions, so that one
 * piece of code reads every version of a function. What is absent, or behind NULL, reads as 0.
 */
#ifndef CUPATCH_CUDA_FIELD_H
#define CUPATCH_CUDA_FIELD_H

#include <string.h>

#include "api/meaning.h"
#include "cuda/driver.h"

struct field {
    const struct cupatch_type *type; /* NULL if absent */
    void *bytes;
};

/* Room for a struct that the driver is asked to fill. */
struct field_room {
    uint64_t words[32];
};

static inline struct field field_argument(const struct cupatch_call *call, unsigned index)
{
    if (index >= call->function->parameter_count)
        return (struct field){NULL, NULL};
    return (struct field){call->function->parameters[index].type, cupatch_argument(call, index)};
}

struct field field_parameter(const struct cupatch_call *call, const char *name);

/* One of the values that a pointer leads to. */
struct field field_element(struct field pointer, size_t index);

/* A member of a struct, or of the struct that a pointer leads to. */
struct field field_member(struct field outer, const char *name);

/* What a pointer leads to, if that can be read: for arguments that CUDA has yet to judge. */
struct field field_doubted(struct field pointer);

/* Clears `room`, and gives it the type that a parameter of a driver function points to. */
struct field field_in_room(struct field_room *room, const char *symbol, unsigned index);

/* The value of an integer, enum, handle, address or pointer. */
static inline uint64_t field_number(struct field field)
{
    uint64_t wide = 0;
    uint32_t narrow = 0;
    if (field.type && field.type->size == sizeof wide)
        memcpy(&wide, field.bytes, sizeof wide);
    else if (field.type && field.type->size == sizeof narrow)
        memcpy(&narrow, field.bytes, sizeof narrow);
    return wide | narrow;
}

void field_store(struct field field, uint64_t number);

static inline uint64_t number_argument(const struct cupatch_call *call, unsigned index)
{
    return field_number(field_argument(call, index));
}

static inline uint64_t number_in_role(const struct cupatch_call *call, enum role role)
{
    return number_argument(call, parameter_with(call->function, role));
}

/* These three are quicker, for a parameter that the function is known to have. */
static inline void *pointer_argument(const struct cupatch_call *call, unsigned index)
{
    return *(void **)cupatch_argument(call, index);
}

static inline unsigned unsigned_argument(const struct cupatch_call *call, unsigned index)
{
    return *(unsigned *)cupatch_argument(call, index);
}

static inline void set_pointer_argument(const struct cupatch_call *call, unsigned index,
                                        const void *pointer)
{
    *(const void **)cupatch_argument(call, index) = pointer;
}

/* The handle that a call stored through a pointer argument. */
static inline void *output_argument(const struct cupatch_call *call, unsigned index)
{
    void **output = pointer_argument(call, index);
    return output ? *output : NULL;
}

/* The one name of a stream that a function is given: NULL only for the legacy stream. */
static inline void *stream_meant(const struct cupatch_function *function, void *stream)
{
    if (!stream && function->flags & CUPATCH_PER_THREAD)
        return CU_STREAM_PER_THREAD;
    return stream == CU_STREAM_LEGACY ? NULL : stream;
}

/* A function that takes no stream uses a default one. */
static inline void *stream_argument(const struct cupatch_call *call)
{
    unsigned at = parameter_with(call->function, ROLE_STREAM);
    return stream_meant(call->function, at == NO_PARAMETER ? NULL : pointer_argument(call, at));
}

static inline bool call_succeeded(const struct cupatch_call *call)
{
    return call->result == 0 && !(call->flags & CUPATCH_UNWOUND);
}

static inline struct field output_field(const struct cupatch_call *call, unsigned index)
{
    return field_element(field_argument(call, index), 0);
}

/* An allocator that fails stores NULL through its first argument, and programs test that. */
static inline void clear_allocation(const struct cupatch_call *call)
{
    field_store(field_doubted(field_argument(call, 0)), 0);
}

static inline uint64_t number_member(struct field outer, const char *name)
{
    return field_number(field_member(outer, name));
}

#endif
