#include "cubin/whole_image.h"

#include "cubin/internal.h"

#define PART_ALIGNMENT 8

static size_t padding_after(size_t size)
{
    return -size % PART_ALIGNMENT;
}

static bool join(struct whole_image *image)
{
    ARRAY_EACH (piece, &image->pieces) {
        buffer_extend(&image->joined, padding_after(image->joined.size));
        buffer_append(&image->joined, piece->bytes, piece->size);
    }
    array_free(&image->pieces);
    return !image->joined.failed;
}

/* Some builds strip the parts, and leave the list. The driver could not link those either. */
static void take_parts(struct whole_image *image, const void *address)
{
    struct device_code part;
    bool all_whole = fatbin_size(image->pieces.items[0]) > 0;
    for (size_t i = 0; all_whole && loaded_image_part(address, i, &part); i++)
        all_whole = fatbin_size(part) > 0 && array_push(&image->pieces, part);
    if (!all_whole)
        image->pieces.count = 1;
    image->part_count = image->pieces.count - 1;
}

bool whole_image_take(struct whole_image *image, const void *address, bool lasts)
{
    struct device_code code;
    struct error ignored;
    if (!loaded_image_find(address, &code, &ignored) || !array_push(&image->pieces, code))
        return false;
    take_parts(image, address);
    return !image->pieces.failed && (lasts || join(image));
}

struct device_code whole_image_bytes(struct whole_image *image)
{
    if (image->pieces.count == 1)
        return image->pieces.items[0];
    return join(image) ? (struct device_code){image->joined.data, image->joined.size}
                       : (struct device_code){0};
}

bool whole_image_next_part(struct device_code *rest)
{
    size_t size = fatbin_size(*rest);
    size += padding_after(size);
    if (size == 0 || size >= rest->size)
        return false;
    *rest = (struct device_code){(const char *)rest->bytes + size, rest->size - size};
    return fatbin_size(*rest) > 0;
}

static bool check_part(struct device_code part, struct error *error)
{
    struct device_images entries = {0};
    bool whole = device_images_list(part, &entries, error);
    array_free(&entries);
    return whole;
}

/* The list of parts lies right behind the wrapper, and ends with NULL. */
const void *whole_image_wrap(struct whole_image *image, struct device_code joined,
                             uint64_t part_count, struct error *error)
{
    buffer_append(&image->joined, joined.bytes, joined.size);
    buffer_extend(&image->wrapper, sizeof(struct fatbin_wrapper));
    struct device_code rest = {image->joined.data, image->joined.size};
    bool whole = true;
    for (uint64_t i = 0; whole && i < part_count; i++) {
        whole = whole_image_next_part(&rest) ? check_part(rest, error)
                                             : error_set(error, "the image lacks one of its parts");
        buffer_append(&image->wrapper, &rest.bytes, sizeof rest.bytes);
    }
    buffer_extend(&image->wrapper, sizeof(const char *));
    if (image->joined.failed || image->wrapper.failed)
        whole = error_set(error, "out of memory");
    if (!whole)
        return NULL;

    struct fatbin_wrapper *wrapper = (void *)image->wrapper.data;
    *wrapper = (struct fatbin_wrapper){WRAPPER_MAGIC, WRAPPER_WITH_PARTS, image->joined.data,
                                       (const char *const *)(wrapper + 1)};
    image->part_count = part_count;
    return wrapper;
}

void whole_image_free(struct whole_image *image)
{
    buffer_free(&image->joined);
    buffer_free(&image->wrapper);
    array_free(&image->pieces);
}
