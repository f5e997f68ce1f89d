#include "replay/extract/internal.h"

#include <stdio.h>
#include <string.h>

#include "cubin/device_image.h"

/* Pairs of small integers lie below this, and so does a range that the driver keeps at 2^40. */
#define LOWEST_ADDRESS ((uint64_t)1 << 44)

static struct map names;       /* interned */
static struct map allocating;  /* the kernels that can reach malloc or free, by such a name */
static const char *user;       /* the first of them that has run */
static struct ranges reserved; /* sorted */
static bool found, said;

/* Code that cannot be read here, the driver has already accepted. It is taken not to allocate. */
static bool learn_module(struct replay *replay, const struct record *record)
{
    struct device_kernels kernels = {0};
    struct device_image image;
    struct buffer code = {0};
    struct error unread;
    if (!recording_load(replay->reader, record, record->module.size, &replay->data, replay->error))
        return false;
    struct device_code stored = {replay->data.data, replay->data.size};
    bool done = true;
    if (device_image_choose(stored, replay->architecture, &image, &unread)
        && device_image_unpack(&image, &code, &unread) && device_code_allocates(image.kind, &code)
        && device_kernels_read(&kernels, image.kind, &code, &unread)) {
        ARRAY_EACH (kernel, &kernels.list) {
            const char *name = kernel->allocates ? map_intern(&names, kernel->name) : NULL;
            done &= !kernel->allocates || (name && map_put(&allocating, (uintptr_t)name, &names));
        }
    }
    device_kernels_free(&kernels);
    buffer_free(&code);
    return done || error_set(replay->error, "out of memory");
}

static void note_launch(const char *name)
{
    if (!user && map_table_of(&allocating)
        && map_get(&allocating, (uintptr_t)map_intern(&names, name)))
        user = name;
}

bool heap_follow(struct replay *replay, const struct record *record)
{
    const uint32_t *in_graph = (const void *)record->bytes;
    for (uint64_t i = 0; i < launches_in(record); i++)
        note_launch(record->type == RECORD_LAUNCH
                        ? index_kernel_name(replay->index, record->launch.kernel)
                        : index_name(replay->index, in_graph[i]));
    return record->type != RECORD_MODULE || learn_module(replay, record);
}

/* No call tells where the heap lies. But the driver keeps every address of the device out of the
 * host's use, by a mapping that gives no access. */
void heap_begin_search(void)
{
    FILE *maps = user && !found ? fopen("/proc/self/maps", "re") : NULL;
    char *line = NULL;
    array_clear(&reserved);
    for (size_t room = 0; maps && getline(&line, &room, maps) > 0;) {
        char *rest = NULL;
        uint64_t start = strtoull(line, &rest, 16);
        uint64_t end = strtoull(rest + 1, &rest, 16);
        if (start >= LOWEST_ADDRESS && strncmp(rest, " ---", strlen(" ---")) == 0)
            array_push(&reserved, {start, end - start});
    }
    free(line);
    if (maps)
        (void)fclose(maps);
}

static bool is_recorded(uint64_t word)
{
    return address_in_reservation((struct range){word, 1}) || contents_hold(word)
        || contents_hold(word - 1);
}

void heap_search(const char *bytes, size_t size)
{
    for (size_t at = 0; reserved.count > 0 && !found && at + sizeof(uint64_t) <= size;
         at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, sizeof word);
        found =
            word >= reserved.items->address && range_find(&reserved, word) && !is_recorded(word);
    }
}

void heap_end_search(const struct replay *replay, bool launched)
{
    struct buffer name = {0};
    if (!user || said)
        return;
    list_kernel(&name, user);
    if (found && launched) {
        extract_add_gap(replay, "the launch leaves pointers into the device heap, which differ "
                                "from run to run");
    } else if (found) {
        extract_add_gap(replay,
                        "the launch can reach blocks of the device heap, which %s used before it; "
                        "their contents cannot be extracted",
                        buffer_text(&name));
    } else if (!launched) {
        extract_progress(NULL, 0, 0);
        message("%s used the device heap before that launch; the extract starts with an empty one",
                buffer_text(&name));
    }
    said = found;
    buffer_free(&name);
}
