/*
 * An image with all that the driver may read of it, kept beyond the call that loaded it. Most are
 * one piece. The wrapper of an -rdc program also lists parts: the fatbins that it was linked from.
 * Joined, the parts follow the image, each at a multiple of 8 bytes.
 */
#ifndef CUPATCH_CUBIN_WHOLE_IMAGE_H
#define CUPATCH_CUBIN_WHOLE_IMAGE_H

#include "cubin/device_image.h"

/* Start from {0}, and free it also after a failure. */
struct whole_image {
    size_t part_count;
    struct buffer joined;                    /* a file's contents may be put here */
    struct ARRAY(struct device_code) pieces; /* the program's own bytes, until they are joined */
    struct buffer wrapper;
};

/* Takes what a program gives to a load. It is copied now, unless it `lasts` until the unload. */
bool whole_image_take(struct whole_image *image, const void *address, bool lasts);

/* The joined bytes; none without memory. */
struct device_code whole_image_bytes(struct whole_image *image);

/* Moves joined bytes past the fatbin at their start. False unless another follows. */
bool whole_image_next_part(struct device_code *rest);

/* From a copy of joined bytes that have parts, makes a wrapper such as the program gave. */
const void *whole_image_wrap(struct whole_image *image, struct device_code joined,
                             uint64_t part_count, struct error *error);

void whole_image_free(struct whole_image *image);

#endif
