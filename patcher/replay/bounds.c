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

bool bounds_check_memset(struct copy fill, struct error *error)
{
    return bounds_locate(&fill, &fill.to, error);
}
