#include "cli/internal.h"

#include <string.h>

#include "base/demangle.h"
#include "base/text.h"
#include "cubin/device_image.h"

#define SCAN_STEP (1 << 20)
#define IMAGES_SHOWN 12
#define KERNELS_SHOWN 6

/* A math library unpacks to many gigabytes. This much takes about a second. */
#define UNPACKING_BUDGET ((uint64_t)512 << 20)

struct found_image {
    uint64_t offset; /* of its fatbin */
    struct device_image image;
    bool was_read;
    const char *problem;
    struct device_kernels kernels;
};

struct image_walk {
    const struct elf_image *file;
    bool all;
    uint64_t unpacked;
    struct buffer code;
    void (*visit)(void *context, const struct found_image *found);
    void *context;
};

static const char *const kinds[] = {
    [IMAGE_OTHER] = "other", [IMAGE_PTX] = "ptx", [IMAGE_CUBIN] = "cubin"};
static const char *const compressions[] = {
    [IMAGE_PLAIN] = "none", [IMAGE_LZ4] = "lz4", [IMAGE_ZSTD] = "zstd"};

static void read_image(struct image_walk *walk, struct found_image *found)
{
    struct error error;
    if (found->image.kind != IMAGE_OTHER && (walk->all || walk->unpacked < UNPACKING_BUDGET)) {
        walk->unpacked += found->image.size;
        found->was_read =
            device_image_unpack(&found->image, &walk->code, &error)
            && device_kernels_read(&found->kernels, found->image.kind, &walk->code, &error);
        found->problem = found->was_read ? NULL : error.text;
    }
    walk->visit(walk->context, found);
    device_kernels_free(&found->kernels);
}

/* The size of the fatbin there; 0 if those bytes only look like the start of one. */
static size_t read_fatbin(struct image_walk *walk, uint64_t offset)
{
    struct device_code code = {walk->file->bytes + offset, walk->file->size - offset};
    struct device_images list = {0};
    struct error ignored;
    bool listed = device_images_list(code, &list, &ignored);
    for (size_t i = 0; listed && i < list.count; i++)
        read_image(walk, &(struct found_image){.offset = offset, .image = list.items[i]});
    array_free(&list);
    return listed ? fatbin_size(code) : 0;
}

/* Searches the whole file for fatbins, not only .nv_fatbin: section headers may be gone, and
 * programs embed fatbins as plain arrays. */
static void walk_file(struct image_walk *walk)
{
    static const uint32_t magic = FATBIN_MAGIC;
    const struct elf_image *file = walk->file;
    uint64_t released = 0;
    for (uint64_t at = 0; at < file->size;) {
        size_t span =
            file->size - at < SCAN_STEP + sizeof magic ? file->size - at : SCAN_STEP + sizeof magic;
        const uint8_t *start = memmem(file->bytes + at, span, &magic, sizeof magic);
        at = start ? elf_offset_of(file, start) : at + SCAN_STEP;
        size_t size = start ? read_fatbin(walk, at) : 0;
        at += start && size == 0 ? 1 : size;
        if (at - released >= SCAN_STEP) {
            elf_release(file);
            released = at;
        }
    }
    buffer_free(&walk->code);
}

static void name_architecture(struct buffer *out, const struct device_image *image)
{
    buffer_printf(out, "%s_%u%.1s", image->kind == IMAGE_CUBIN ? "sm" : "compute",
                  image->architecture, (char[]){image->suffix, 0});
}

static void json_image(void *json, const struct found_image *found)
{
    struct buffer architecture = {0};
    name_architecture(&architecture, &found->image);
    json_open_object(json, NULL);
    json_uint(json, "offset", found->offset);
    json_string(json, "kind", kinds[found->image.kind]);
    json_string(json, "architecture", buffer_text(&architecture));
    json_string(json, "compression", compressions[found->image.compression]);
    json_uint(json, "size", found->image.size);
    if (found->problem)
        json_string(json, "error", found->problem);
    if (found->was_read) {
        json_bool(json, "allocates", found->kernels.allocates);
        if (found->kernels.obstacle)
            json_string(json, "cannot_be_rebound", found->kernels.obstacle);
        json_open_array(json, "kernels");
        ARRAY_EACH (kernel, &found->kernels.list) {
            json_open_object(json, NULL);
            json_string(json, "name", kernel->name);
            json_bool(json, "allocates", kernel->allocates);
            json_close_object(json);
        }
        json_close_array(json);
    }
    json_close_object(json);
    buffer_free(&architecture);
}

void device_images_json(struct json *json, const struct elf_image *file, bool all)
{
    json_open_array(json, "device_images");
    walk_file(&(struct image_walk){file, all, .visit = json_image, .context = json});
    json_close_array(json);
}

struct image_summary {
    bool all;
    size_t images;
    size_t allocating;
    size_t unread;
    size_t shown;
    bool shortened;
    struct buffer architectures; /* each followed by a space, the first preceded by one too */
    struct buffer lines;
};

/* Lists an image's kernels, starting with those that allocate. */
static void list_kernels(struct image_summary *summary, const struct device_kernels *kernels)
{
    size_t shown = 0;
    struct buffer name = {0};
    for (int allocates = 1; allocates >= 0; allocates--) {
        ARRAY_EACH (kernel, &kernels->list) {
            if (kernel->allocates != allocates || (shown++ >= KERNELS_SHOWN && !summary->all))
                continue;
            buffer_truncate(&name, 0);
            demangle(&name, kernel->name);
            print_line(&summary->lines, "%17s%s%s", "", buffer_text(&name),
                       allocates ? ": allocates" : "");
        }
    }
    if (shown > KERNELS_SHOWN && !summary->all) {
        print_line(&summary->lines, "%17sand %zu more", "", shown - KERNELS_SHOWN);
        summary->shortened = true;
    }
    buffer_free(&name);
}

static void describe_image(struct buffer *out, const struct found_image *found)
{
    name_architecture(out, &found->image);
    buffer_printf(out, " %s, ", kinds[found->image.kind]);
    text_size(out, found->image.size);
    if (found->image.compression != IMAGE_PLAIN)
        buffer_printf(out, " from %s", compressions[found->image.compression]);
    if (found->problem)
        buffer_printf(out, "; %s", found->problem);
    if (found->was_read)
        buffer_printf(out, "; %zu kernel%s%s", found->kernels.list.count,
                      plural(found->kernels.list.count),
                      found->kernels.allocates ? "; uses malloc or free" : "");
    if (found->kernels.obstacle)
        buffer_printf(out, "; cannot be rebound: %s", found->kernels.obstacle);
}

static void list_image(void *context, const struct found_image *found)
{
    struct image_summary *summary = context;
    struct buffer text = {0};
    buffer_putc(&text, ' ');
    name_architecture(&text, &found->image);
    buffer_putc(&text, ' ');
    if (!strstr(buffer_text(&summary->architectures), buffer_text(&text)))
        buffer_puts(&summary->architectures, buffer_text(&text) + (summary->images > 0));
    summary->images++;
    summary->allocating += found->kernels.allocates;
    summary->unread += !found->was_read;

    size_t room = found->kernels.allocates ? 2 * IMAGES_SHOWN : IMAGES_SHOWN;
    if (summary->all || summary->shown < room) {
        summary->shown++;
        buffer_truncate(&text, 0);
        describe_image(&text, found);
        print_line(&summary->lines, "  %-12s %s", "image", buffer_text(&text));
        list_kernels(summary, &found->kernels);
    }
    buffer_free(&text);
}

void device_images_print(struct buffer *out, const struct elf_image *file, bool all)
{
    struct image_summary summary = {.all = all};
    walk_file(&(struct image_walk){file, all, .visit = list_image, .context = &summary});
    if (summary.images > 0) {
        buffer_truncate(&summary.architectures, summary.architectures.size - 1);
        buffer_printf(out, "  %-12s %zu image%s for%s; %zu with malloc or free", "device code",
                      summary.images, plural(summary.images), buffer_text(&summary.architectures),
                      summary.allocating);
        if (summary.unread > 0)
            buffer_printf(out, ", %zu not read", summary.unread);
        bool more = !all && (summary.shortened || summary.shown < summary.images);
        buffer_puts(out, more ? "; --kernels lists them all\n" : "\n");
        buffer_puts(out, buffer_text(&summary.lines));
    }
    buffer_free(&summary.architectures);
    buffer_free(&summary.lines);
}
