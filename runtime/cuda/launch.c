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

void launch_decode(const struct cupatch_call *call, struct cupatch_launch *launch)
{
    launch->struct_size = sizeof *launch;
    if (parameter_with(call->function, ROLE_EXTRA) == 10) {
        decode_listed(call, launch);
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
