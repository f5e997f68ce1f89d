#include "replay/internal.h"

/* Rows may have holes between them. Those lie in addresses that the replayer has reserved. */
bool bounds_locate(const struct copy *copy, struct copy_end *end, struct error *error)
{
    uint64_t width = copy->width;
    uint64_t place = end->place;
    if (width == 0 || copy->height == 0 || copy->depth == 0)
        return true;
    end->pitch = end->pitch ? end->pitch : end->x + width;
    end->height = end->height ? end->height : end->y + copy->height;
    uint64_t first = copy_reach(end, width, 0, 0);
    uint64_t last = copy_reach(end, width, copy->height - 1, copy->depth - 1);
    if (last == UINT64_MAX)
        return recording_damaged(error, "a copy or memset is endless");
    return (end->place = memory_locate((struct range){place, last}, RESERVED, error))
        && memory_locate((struct range){place + first - width, width}, MAPPED, error)
        && memory_locate((struct range){place + last - width, width}, MAPPED, error);
}

bool bounds_check_memset(const CUDA_MEMSET_NODE_PARAMS *set, struct error *error)
{
    struct copy shape = {.to = {CU_MEMORYTYPE_DEVICE, set->dst, .pitch = set->pitch},
                         bytes_times(set->width, set->elementSize),
                         set->height,
                         1};
    return bounds_locate(&shape, &shape.to, error);
}

/* A memset takes (to, value, count), or (to, pitch, value, width, height). */
bool bounds_check_call(const struct cupatch_function *function, const uint64_t *arguments,
                       struct error *error)
{
    if (meaning_of(function) != MEANING_SETS_MEMORY)
        return true;
    bool has_rows = has_role(function, ROLE_HEIGHT);
    unsigned width = parameter_with(function, has_rows ? ROLE_WIDTH : ROLE_SIZE);
    CUDA_MEMSET_NODE_PARAMS set = {
        .dst = arguments[0],
        .pitch = has_rows ? arguments[1] : 0,
        .elementSize = function->parameters[width - 1].type->size,
        .width = arguments[width],
        .height = has_rows ? arguments[width + 1] : 1,
    };
    return bounds_check_memset(&set, error);
}
