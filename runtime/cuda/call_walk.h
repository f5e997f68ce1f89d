/*
 * Finds, through a driver function's description, the arguments and fields that mean nothing in
 * another process: handles, addresses and pointers. The recorder and the replayer make the same
 * walk, each with its own visitor, so the file never says what is a pointer.
 */
#ifndef CUPATCH_CUDA_CALL_WALK_H
#define CUPATCH_CUDA_CALL_WALK_H

#include "cuda/field.h"

enum ref_role {
    REF_HANDLE,
    REF_ADDRESS, /* on the device, whatever its C type */
    REF_TARGET,  /* a pointer to the caller's elements */
    REF_LENT,    /* a pointer that the call sets, to handles that the driver keeps */
    REF_TEXT,
    REF_SPARE,   /* room for a failure's details, which replay does not need */
    REF_STRANGE, /* code, or a member of a union that is not known */
    REF_STRUCT,  /* this and the rest are structs */
    REF_KERNEL_NODE,
    REF_HOST_NODE,
    REF_COPY_NODE,
    REF_ANY_NODE,
    REF_LOCATION,
    REF_ROLE_COUNT,
};

struct argument_ref {
    enum ref_role role;
    const char *name;
    struct field value;
    bool output;          /* the call writes it, and does not read it */
    struct field counter; /* of a pointer's elements, if anything counts them */
};

/* Start with the first two members. */
struct call_walk {
    bool (*visit)(struct call_walk *walk, const struct argument_ref *ref);
    void *context;
    const char *selection; /* the name of the latest enum value, which says what a union holds */
};

/*
 * Visits `arguments`, a word each, counters before the arrays that they count. Counters are read
 * from `counted`, which may be the same words. Each function stops at a visit that gives false.
 */
bool walk_arguments(struct call_walk *walk, const struct cupatch_function *function,
                    uint64_t *arguments, uint64_t *counted);

/* For a visitor to go on inside a struct, or inside its own copy of a pointer's elements. */
bool walk_members(struct call_walk *walk, const struct argument_ref *outer);
bool walk_elements(struct call_walk *walk, const struct argument_ref *pointer, void *bytes,
                   size_t count);

/* Walks the attributes of a launch. */
bool walk_launch_attributes(struct call_walk *walk, void *bytes, size_t count);

/* For a visitor of an address: the size of the word there if a stream is to wait for it, else 0. */
size_t walk_awaited_size(const struct call_walk *walk, const struct cupatch_function *function);

uint64_t ref_count(const struct argument_ref *pointer);
size_t ref_element_size(const struct argument_ref *pointer);

/* Whether the name of its type starts like that. */
bool ref_is(const struct argument_ref *ref, const char *type);

#endif
