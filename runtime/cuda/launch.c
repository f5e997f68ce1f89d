#include "cuda/launch.h"

#include <string.h>

#include "base/io.h"

/* A dim3, or the numbers that follow each other, of which the oldest launches have two. */
static inline void take_extent(const struct cupatch_call *call, enum role role, uint32_t extent[3])
{
    unsigned index = parameter_with(call->function, role);
    for (unsigned i = 0; i < 3; i++) {
        struct field part = field_argument(call, index + i);
        if (part.type && part.type->kind == CUPATCH_STRUCT) {
            memcpy(extent, part.bytes, 3 * sizeof *extent);
            return;
        }
        extent[i] =
            part.type && part.type->kind != CUPATCH_HANDLE ? (uint32_t)field_number(part) : 1;
    }
}

static void place_extent(const struct cupatch_call *call, enum role role, uint16_t places[3])
{
    unsigned index = parameter_with(call->function, role);
    bool is_dim3 = call->function->parameters[index].type->kind == CUPATCH_STRUCT;
    for (unsigned i = 0; i < 3; i++)
        places[i] = is_dim3 ? (uint16_t)(call->offsets[index] + i * sizeof(uint32_t))
                            : call->offsets[index + i];
}

bool launch_find_places(const struct cupatch_call *call, struct launch_places *places)
{
    static const enum role needed[] = {ROLE_KERNEL, ROLE_STREAM, ROLE_SHARED_BYTES, ROLE_GRID,
                                       ROLE_BLOCK};
    const struct cupatch_function *function = call->function;
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        if (!has_role(function, needed[i]))
            return false;
    }
    places->kernel = call->offsets[parameter_with(function, ROLE_KERNEL)];
    places->stream = call->offsets[parameter_with(function, ROLE_STREAM)];
    places->shared_bytes = call->offsets[parameter_with(function, ROLE_SHARED_BYTES)];
    place_extent(call, ROLE_GRID, places->grid);
    place_extent(call, ROLE_BLOCK, places->block);
    return true;
}

/* cudart's configuration is laid out as the driver's. That of a failed call may be anywhere, so it
 * is read into `spare`. NULL if there is none. */
static const CUlaunchConfig *config_of(const struct cupatch_call *call, CUlaunchConfig *spare)
{
    const CUlaunchConfig *given = (const void *)number_in_role(call, ROLE_CONFIG);
    size_t size = offsetof(CUlaunchConfig, attrs);
    if (!given || call->result == 0)
        return given;
    return read_untrusted(spare, given, size) == size ? spare : NULL;
}

void *launch_configured_stream(const struct cupatch_call *call)
{
    CUlaunchConfig spare;
    const CUlaunchConfig *config = config_of(call, &spare);
    return stream_meant(call->function, config ? config->hStream : NULL);
}

/* The driver's usual form lists every number, and ends in `extra`. */
static void decode_listed(const struct cupatch_call *call, struct cupatch_launch *launch)
{
    launch->kernel = pointer_argument(call, 0);
    for (unsigned i = 0; i < 3; i++) {
        launch->grid[i] = unsigned_argument(call, 1 + i);
        launch->block[i] = unsigned_argument(call, 4 + i);
    }
    launch->shared_bytes = unsigned_argument(call, 7);
    launch->stream = pointer_argument(call, 8);
    launch->arguments = pointer_argument(call, 9);
    launch->extra = pointer_argument(call, 10);
}

/* cudart's usual form has two of dim3, and ends in the stream. */
static void decode_dimensions(const struct cupatch_call *call, struct cupatch_launch *launch)
{
    launch->kernel = pointer_argument(call, 0);
    memcpy(launch->grid, cupatch_argument(call, 1), sizeof launch->grid);
    memcpy(launch->block, cupatch_argument(call, 2), sizeof launch->block);
    launch->arguments = pointer_argument(call, 3);
    launch->shared_bytes = (uint32_t)(uintptr_t)pointer_argument(call, 4);
    launch->stream = pointer_argument(call, 5);
    launch->extra = NULL;
}

void launch_decode(const struct cupatch_call *call, struct cupatch_launch *launch)
{
    launch->struct_size = sizeof *launch;
    if (parameter_with(call->function, ROLE_EXTRA) == 10) {
        decode_listed(call, launch);
        return;
    }
    if (parameter_with(call->function, ROLE_BLOCK) == 2
        && parameter_with(call->function, ROLE_STREAM) == 5) {
        decode_dimensions(call, launch);
        return;
    }
    CUlaunchConfig spare;
    const CUlaunchConfig *config = config_of(call, &spare);
    launch->kernel = (const void *)number_in_role(call, ROLE_KERNEL);
    launch->arguments = (void **)number_in_role(call, ROLE_ARGUMENTS);
    launch->extra = (void **)number_in_role(call, ROLE_EXTRA);
    launch->stream = config ? config->hStream : (void *)number_in_role(call, ROLE_STREAM);
    launch->shared_bytes =
        config ? config->sharedMemBytes : (uint32_t)number_in_role(call, ROLE_SHARED_BYTES);
    if (config) {
        memcpy(launch->grid, &config->gridDimX, sizeof launch->grid);
        memcpy(launch->block, &config->blockDimX, sizeof launch->block);
    } else {
        take_extent(call, ROLE_GRID, launch->grid);
        take_extent(call, ROLE_BLOCK, launch->block);
    }
}
