#include "cubin/internal.h"

#include <limits.h>
#include <lz4.h>
#include <string.h>
#include <zstd.h>

#define ENTRY_VERSION 0x101
#define ENTRY_ALIGNMENT 8

/* No stream of either format grows more than this, so an entry that says more is damaged. */
#define LZ4_MAX_GROWTH 256
#define ZSTD_MAX_GROWTH 32768

enum entry_flag {
    FOR_64_BIT_LINUX = 0x11,
    PACKED_BY_LZ4 = 0x2000,
    PACKED_BY_ZSTD = 0x8000,
    FOR_ONE_GPU = 0x100000,
    FOR_ONE_FAMILY = 0x200000,
};

struct fatbin_header {
    uint32_t magic;
    uint16_t version;
    uint16_t header_size;
    uint64_t size; /* of what follows the header */
};

struct entry_header {
    uint16_t kind;
    uint16_t version;
    uint32_t header_size;
    uint64_t size;
    uint32_t packed_size; /* `size` includes padding */
    uint32_t options_offset;
    uint16_t minor_version;
    uint16_t major_version;
    uint32_t architecture;
    uint32_t name_offset;
    uint32_t name_size;
    uint64_t flags;
    uint64_t reserved;
    uint64_t unpacked_size;
};

size_t fatbin_size(struct device_code code)
{
    struct fatbin_header header;
    if (code.size < sizeof header)
        return 0;
    memcpy(&header, code.bytes, sizeof header);
    bool whole = header.magic == FATBIN_MAGIC && header.header_size >= sizeof header
              && header.header_size <= code.size && header.size <= code.size - header.header_size;
    return whole ? header.header_size + header.size : 0;
}

static struct device_image describe_entry(const struct entry_header *entry, const char *payload)
{
    struct device_image image = {
        .kind = entry->kind <= IMAGE_CUBIN ? entry->kind : IMAGE_OTHER,
        .architecture = entry->architecture,
        .stored = {payload, entry->size},
        .size = entry->size,
    };
    if (entry->flags & (FOR_ONE_GPU | FOR_ONE_FAMILY))
        image.suffix = entry->flags & FOR_ONE_GPU ? 'a' : 'f';
    if (entry->flags & (PACKED_BY_LZ4 | PACKED_BY_ZSTD)) {
        image.compression = entry->flags & PACKED_BY_ZSTD ? IMAGE_ZSTD : IMAGE_LZ4;
        image.stored.size = entry->packed_size;
        image.size = entry->unpacked_size;
    }
    return image;
}

static bool list_entries(struct device_code code, struct device_images *images, struct error *error)
{
    const char *bytes = code.bytes;
    size_t end = fatbin_size(code);
    if (end == 0)
        return error_set(error, "the fatbin is cut short at byte %zu", code.size);

    struct fatbin_header header;
    memcpy(&header, bytes, sizeof header);
    struct entry_header entry;
    for (size_t at = header.header_size; at < end; at += entry.header_size + entry.size) {
        if (end - at < sizeof entry)
            return error_set(error, "the fatbin ends inside the entry at byte %zu", at);
        memcpy(&entry, bytes + at, sizeof entry);
        if (entry.header_size < sizeof entry || entry.header_size > end - at
            || entry.size > end - at - entry.header_size || entry.packed_size > entry.size)
            return error_set(error, "the fatbin's entry at byte %zu is damaged", at);
        array_push(images, describe_entry(&entry, bytes + at + entry.header_size));
    }
    return true;
}

static bool list_bare(struct device_code code, struct device_images *images, struct error *error)
{
    struct device_image image = {.kind = IMAGE_PTX, .stored = code, .size = code.size};
    if (code.size >= SELFMAG && memcmp(code.bytes, ELFMAG, SELFMAG) == 0) {
        struct cubin cubin;
        if (!cubin_open(&cubin, code.bytes, code.size, error))
            return false;
        image.kind = IMAGE_CUBIN;
        image.architecture = cubin.architecture;
        image.suffix = cubin.suffix;
    } else if (!ptx_target(code.bytes, code.size, &image.architecture, &image.suffix)) {
        return error_set(error, "not a cubin, a fatbin or PTX");
    }
    array_push(images, image);
    return true;
}

bool device_images_list(struct device_code code, struct device_images *images, struct error *error)
{
    uint32_t magic = 0;
    if (code.size >= sizeof magic)
        memcpy(&magic, code.bytes, sizeof magic);
    return (magic == FATBIN_MAGIC ? list_entries : list_bare)(code, images, error)
        && (!images->failed || error_set(error, "out of memory"));
}

/* Higher is better; 0 if it does not run there. */
static unsigned fitness(const struct device_image *image, unsigned architecture)
{
    bool same_family = image->architecture / 10 == architecture / 10;
    if (image->kind == IMAGE_OTHER || image->architecture > architecture
        || (image->suffix == 'a' && image->architecture != architecture)
        || ((image->kind == IMAGE_CUBIN || image->suffix == 'f') && !same_family))
        return 0;
    unsigned specific = image->suffix == 'a' ? 2 : image->suffix == 'f';
    return (unsigned)image->kind << 24 | image->architecture << 2 | specific;
}

bool device_image_choose(struct device_code code, unsigned architecture, struct device_image *image,
                         struct error *error)
{
    struct device_images images = {0};
    bool listed = device_images_list(code, &images, error);
    unsigned best = 0;
    ARRAY_EACH (candidate, &images) {
        if (listed && fitness(candidate, architecture) > best) {
            best = fitness(candidate, architecture);
            *image = *candidate;
        }
    }
    array_free(&images);
    return listed && (best > 0 || error_set(error, "it has no code for sm_%u", architecture));
}

bool device_image_for_symbols(struct device_code code, unsigned architecture,
                              struct device_image *image)
{
    struct error ignored;
    if (device_image_choose(code, architecture, image, &ignored) && image->kind == IMAGE_CUBIN)
        return true;
    struct device_images images = {0};
    bool listed = device_images_list(code, &images, &ignored);
    bool found = false;
    ARRAY_EACH (candidate, &images) {
        if (listed && candidate->kind == IMAGE_CUBIN) {
            *image = *candidate;
            found = true;
        }
    }
    array_free(&images);
    return found;
}

static bool is_plausible(const struct device_image *image)
{
    size_t growth = image->compression == IMAGE_LZ4 ? LZ4_MAX_GROWTH : ZSTD_MAX_GROWTH;
    return image->compression == IMAGE_PLAIN
        || (image->size <= INT_MAX && image->stored.size <= INT_MAX
            && image->size <= image->stored.size * growth);
}

static size_t expand(const struct device_image *image, char *to)
{
    const struct device_code *from = &image->stored;
    if (image->compression == IMAGE_ZSTD)
        return ZSTD_decompress(to, image->size, from->bytes, from->size);
    if (image->compression == IMAGE_LZ4)
        return (size_t)LZ4_decompress_safe(from->bytes, to, (int)from->size, (int)image->size);
    memcpy(to, from->bytes, from->size);
    return from->size;
}

bool device_image_unpack(const struct device_image *image, struct buffer *out, struct error *error)
{
    buffer_truncate(out, 0);
    if (image->size == 0 || !is_plausible(image))
        return error_set(error, "the sm_%u image claims %zu bytes", image->architecture,
                         image->size);
    char *bytes = buffer_extend(out, image->size);
    if (!bytes)
        return error_set(error, "out of memory");
    if (expand(image, bytes) != image->size)
        return error_set(error, "the sm_%u image does not decompress", image->architecture);
    if (image->kind == IMAGE_PTX)
        buffer_truncate(out, strlen(bytes));
    return true;
}

void fatbin_append(struct buffer *out, const struct device_image *cubin)
{
    struct fatbin_header header = {FATBIN_MAGIC, .version = 1, .header_size = sizeof header};
    size_t padding = -cubin->stored.size % ENTRY_ALIGNMENT;
    struct entry_header entry = {
        .kind = IMAGE_CUBIN,
        .version = ENTRY_VERSION,
        .header_size = sizeof entry,
        .size = cubin->stored.size + padding,
        .major_version = 1,
        .minor_version = ((const uint8_t *)cubin->stored.bytes)[EI_ABIVERSION],
        .architecture = cubin->architecture,
        .flags = FOR_64_BIT_LINUX | (cubin->suffix == 'a' ? FOR_ONE_GPU : 0),
    };
    if (out->size == 0)
        buffer_extend(out, sizeof header);
    buffer_append(out, &entry, sizeof entry);
    buffer_append(out, cubin->stored.bytes, cubin->stored.size);
    buffer_extend(out, padding);
    header.size = out->size - sizeof header;
    if (!out->failed)
        memcpy(out->data, &header, sizeof header);
}
