/*
 * What a call means. tables/meanings.txt gives each function one meaning and some traits, and a
 * parameter's name gives its role. Tools and commands go by these, never by a function's name.
 */
#ifndef CUPATCH_API_MEANING_H
#define CUPATCH_API_MEANING_H

#include <cupatch/abi.h>

#include "generated/meanings.h"

enum trait {
    TRAIT_CUDART_ONLY = 1 << 0, /* it is about what cudart keeps, which no driver call shows */
    TRAIT_ALLOCATOR = 1 << 1,   /* it can run out of memory, and then stores NULL first */
    TRAIT_LAUNCHER = 1 << 2,    /* it can run out of resources for a launch */

    TRAIT_REPLAYED = 1 << 3,        /* it is recorded and made again from its description alone */
    TRAIT_HINT = 1 << 4,            /* it changes no result, so it is recorded by name only */
    TRAIT_INERT = 1 << 5,           /* it is not recorded */
    TRAIT_OUTSIDE_PROCESS = 1 << 6, /* these three cannot be recorded */
    TRAIT_OUTSIDE_GRAPHICS = 1 << 7,
    TRAIT_OUTSIDE_DEVICE = 1 << 8,

    TRAIT_CREATES = 1 << 9,    /* what it gives is new */
    TRAIT_NAMES = 1 << 10,     /* what it gives follows from a name that it is given */
    TRAIT_DESTROYS = 1 << 11,  /* its first argument is no handle or address afterwards */
    TRAIT_VARIES = 1 << 12,    /* its outputs differ from run to run, or from GPU to GPU */
    TRAIT_UNORDERED = 1 << 13, /* cudart calls it for each of its handles, in order of address */

    TRAIT_COOPERATIVE = 1 << 14,
    TRAIT_OF_GRAPH = 1 << 15, /* it builds, changes or runs a graph */
    TRAIT_OF_EVENT = 1 << 16,

    TRAIT_LOCATES = 1 << 17,        /* it tells where the allocation at an address lies */
    TRAIT_OF_IPC_MEMORY = 1 << 18,  /* it gives, opens or closes a handle for another process */
    TRAIT_OPENS_TO_PEERS = 1 << 19, /* other devices may reach memory from then on */
    TRAIT_BINDS_TEXTURE = 1 << 20,
};

#define TRAITS_OUTSIDE (TRAIT_OUTSIDE_PROCESS | TRAIT_OUTSIDE_GRAPHICS | TRAIT_OUTSIDE_DEVICE)

/* unpack.c has the names of the parameters that play each. */
enum role {
    ROLE_STREAM,
    ROLE_KERNEL,
    ROLE_CONFIG, /* of a launch, in place of its shape and stream */
    ROLE_GRID,   /* a dim3, or the first of several numbers */
    ROLE_BLOCK,
    ROLE_SHARED_BYTES,
    ROLE_ARGUMENTS,
    ROLE_EXTRA,
    ROLE_SOURCE,
    ROLE_DESTINATION,
    ROLE_SIZE, /* in bytes; of a memset, in elements */
    ROLE_WIDTH,
    ROLE_HEIGHT,
    ROLE_SHAPE,      /* a copy in two or three dimensions */
    ROLE_OPERATIONS, /* one or several CUDA_MEMCPY3D_BATCH_OP */
    ROLE_JIT_COUNT,
    ROLE_JIT_NAMES, /* the values follow */
    ROLE_EVENT,
    ROLE_CONTEXT,
    ROLE_DEVICE,
    ROLE_FLAGS,
    ROLE_COUNT,
};

#define NO_PARAMETER UINT8_MAX

/* Every function that api/table.h gives is the start of one of these. */
struct api_function {
    struct cupatch_function described;
    enum meaning meaning; /* MEANING_UNKNOWN if its signature is */
    uint32_t traits;      /* of its name, even then */
    uint8_t work_kind;
    uint8_t roles[ROLE_COUNT];
};

static inline enum meaning meaning_of(const struct cupatch_function *function)
{
    return ((const struct api_function *)function)->meaning;
}

static inline bool has_trait(const struct cupatch_function *function, uint32_t traits)
{
    return ((const struct api_function *)function)->traits & traits;
}

/* The index of the first parameter with the role, or NO_PARAMETER. */
static inline unsigned parameter_with(const struct cupatch_function *function, enum role role)
{
    return ((const struct api_function *)function)->roles[role];
}

static inline bool has_role(const struct cupatch_function *function, enum role role)
{
    return parameter_with(function, role) != NO_PARAMETER;
}

/* Whether it waits for all the work of a context, and not for a stream or an event. */
static inline bool waits_for_context(const struct cupatch_function *function)
{
    return meaning_of(function) == MEANING_WAITS
        && (function->parameter_count == 0 || has_role(function, ROLE_CONTEXT));
}

/* 0 unless the function sends work to the device. */
static inline enum cupatch_work_kind work_kind_of(const struct cupatch_function *function)
{
    return ((const struct api_function *)function)->work_kind;
}

static inline bool runs_kernels(const struct cupatch_function *function)
{
    return meaning_of(function) == MEANING_LAUNCHES
        || meaning_of(function) == MEANING_LAUNCHES_GRAPH;
}

/* Whether it is work, other than a copy or a graph, that reads or writes memory. */
static inline bool accesses_memory(const struct cupatch_function *function)
{
    enum meaning meaning = meaning_of(function);
    return meaning == MEANING_SETS_MEMORY || meaning == MEANING_ACCESSES_MEMORY
        || meaning == MEANING_WAITS_FOR_VALUE || meaning == MEANING_LAUNCHES;
}

/* Whether CUPATCH_STACKS keeps its calls' stacks: it sends work, waits, allocates or frees. */
static inline bool gets_stack(const struct cupatch_function *function)
{
    switch (meaning_of(function)) {
    case MEANING_WAITS:
    case MEANING_FREES:
    case MEANING_REGISTERS_HOST:
    case MEANING_DESTROYS_ARRAY:
    case MEANING_RELEASES_PHYSICAL:
    case MEANING_MAPS:
    case MEANING_UNMAPS:
        return true;
    default:
        return work_kind_of(function) || has_trait(function, TRAIT_ALLOCATOR);
    }
}

/* Whether a call only asks or registers something. A poll does not, since programs wait by polling.
 * Nor does the lookup of a kernel or variable in a module, which may load code. */
static inline bool only_asks_or_registers(enum meaning meaning)
{
    switch (meaning) {
    case MEANING_ASKS:
    case MEANING_TAKES_LAST_ERROR:
    case MEANING_PEEKS_AT_LAST_ERROR:
    case MEANING_GETS_DEVICE_POINTER:
    case MEANING_GETS_FREE_MEMORY:
    case MEANING_GETS_TOTAL_MEMORY:
    case MEANING_GETS_LOG_SIZE:
    case MEANING_GETS_LOG:
    case MEANING_GETS_IMAGE:
    case MEANING_GETS_STUB_KERNEL:
    case MEANING_GETS_STUB_FUNCTION:
    case MEANING_REGISTERS:
    case MEANING_REGISTERS_KERNEL:
    case MEANING_REGISTERS_VARIABLE:
    case MEANING_REGISTERS_LAUNCH:
        return true;
    default:
        return false;
    }
}

/* For a function that a file describes. `meaning` may be NULL. */
uint32_t api_traits_of(const char *name, enum meaning *meaning);

/* For any version of a function, such as cuLaunchKernel_ptsz. */
enum meaning meaning_of_symbol(const char *symbol);

/* As work_kind_of. */
enum cupatch_work_kind work_kind_of_meaning(enum meaning meaning);

#endif
