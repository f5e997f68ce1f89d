#include "format/manifest.h"

#include <string.h>

#include "base/array.h"

struct manifest_payload {
    const void *rows;
    size_t count;
};

/* A record holds a whole number of rows of this size. */
static const size_t row_sizes[MANIFEST_TAG_END] = {
    [MANIFEST_STRINGS] = 1,
    [MANIFEST_ENTRIES] = sizeof(struct manifest_entry),
    [MANIFEST_HOOKS] = sizeof(uint32_t),
    [MANIFEST_SETTINGS] = sizeof(uint32_t),
    [MANIFEST_RUNTIME_DIR] = sizeof(uint32_t),
    [MANIFEST_WARNINGS] = sizeof(uint32_t),
    [MANIFEST_EDITS] = sizeof(struct manifest_edit),
    [MANIFEST_EDIT_BYTES] = 1,
    [MANIFEST_DIGESTS] = sizeof(struct manifest_digests),
    [MANIFEST_FOLDERS] = sizeof(uint32_t),
    [MANIFEST_LOADER] = sizeof(uint64_t),
    [MANIFEST_CARRIED] = sizeof(struct manifest_carried),
};

static bool split_records(const struct manifest_header *header, struct manifest_payload *payloads)
{
    for (size_t at = sizeof *header; at < header->size;) {
        const struct manifest_record *record = (const void *)((const char *)header + at);
        at += sizeof *record;
        if (record->size > header->size - at)
            return false;
        if (record->tag < MANIFEST_TAG_END && row_sizes[record->tag]) {
            if (payloads[record->tag].rows || record->size % row_sizes[record->tag])
                return false;
            payloads[record->tag] =
                (struct manifest_payload){record + 1, record->size / row_sizes[record->tag]};
        }
        at += ((size_t)record->size + 7) & ~(size_t)7;
    }
    return true;
}

static bool strings_are_valid(const struct manifest_payload *payloads)
{
    static const enum manifest_tag lists[] = {MANIFEST_HOOKS, MANIFEST_SETTINGS,
                                              MANIFEST_RUNTIME_DIR, MANIFEST_WARNINGS,
                                              MANIFEST_FOLDERS};
    const char *strings = payloads[MANIFEST_STRINGS].rows;
    size_t size = payloads[MANIFEST_STRINGS].count;
    if (size == 0 || strings[size - 1] != '\0')
        return false;

    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        const uint32_t *offsets = payloads[lists[list]].rows;
        for (size_t i = 0; i < payloads[lists[list]].count; i++)
            if (offsets[i] >= size)
                return false;
    }
    const struct manifest_entry *entries = payloads[MANIFEST_ENTRIES].rows;
    for (size_t i = 0; i < payloads[MANIFEST_ENTRIES].count; i++)
        if (entries[i].name >= size)
            return false;
    const struct manifest_carried *carried = payloads[MANIFEST_CARRIED].rows;
    for (size_t i = 0; i < payloads[MANIFEST_CARRIED].count; i++)
        if (carried[i].name >= size)
            return false;
    return true;
}

/* A hook is loaded from the hooks library's folder, and from nowhere else. */
static bool paths_are_valid(const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->hook_count; i++)
        if (strchr(manifest_string(manifest, manifest->hooks[i]), '/'))
            return false;
    return !manifest->runtime_dir || manifest->runtime_dir[0] == '/';
}

static bool edits_are_valid(const struct manifest *manifest, size_t byte_count)
{
    uint64_t limit = manifest->digests->original_size;
    uint64_t end = 0;
    for (size_t i = 0; i < manifest->edit_count; i++) {
        const struct manifest_edit *edit = &manifest->edits[i];
        if (edit->offset < end || edit->offset > limit || edit->size > limit - edit->offset
            || edit->size == 0 || edit->bytes + 2 * (uint64_t)edit->size > byte_count)
            return false;
        end = edit->offset + edit->size;
    }
    return limit <= manifest->digests->patched_size;
}

static struct manifest view_of(const struct manifest_payload *payloads, uint32_t version)
{
    const char *strings = payloads[MANIFEST_STRINGS].rows;
    const uint32_t *runtime_dir = payloads[MANIFEST_RUNTIME_DIR].rows;
    const uint64_t *loader = payloads[MANIFEST_LOADER].rows;
    return (struct manifest){
        .version = version,
        .entries = payloads[MANIFEST_ENTRIES].rows,
        .entry_count = payloads[MANIFEST_ENTRIES].count,
        .hooks = payloads[MANIFEST_HOOKS].rows,
        .hook_count = payloads[MANIFEST_HOOKS].count,
        .settings = payloads[MANIFEST_SETTINGS].rows,
        .setting_count = payloads[MANIFEST_SETTINGS].count,
        .runtime_dir = payloads[MANIFEST_RUNTIME_DIR].count ? strings + *runtime_dir : NULL,
        .folders = payloads[MANIFEST_FOLDERS].rows,
        .folder_count = payloads[MANIFEST_FOLDERS].count,
        .loader = payloads[MANIFEST_LOADER].count ? *loader : 0,
        .carried = payloads[MANIFEST_CARRIED].rows,
        .carried_count = payloads[MANIFEST_CARRIED].count,
        .strings = strings,
        .warnings = payloads[MANIFEST_WARNINGS].rows,
        .warning_count = payloads[MANIFEST_WARNINGS].count,
        .edits = payloads[MANIFEST_EDITS].rows,
        .edit_count = payloads[MANIFEST_EDITS].count,
        .edit_bytes = payloads[MANIFEST_EDIT_BYTES].rows,
        .digests = payloads[MANIFEST_DIGESTS].rows,
    };
}

enum manifest_status manifest_read(struct manifest *manifest, const void *bytes, size_t available)
{
    const struct manifest_header *header = bytes;
    *manifest = (struct manifest){0};
    if (available < sizeof *header || (uintptr_t)bytes % 8
        || memcmp(header->magic, MANIFEST_MAGIC, sizeof header->magic) != 0 || !header->version)
        return MANIFEST_DAMAGED;
    if (header->version > MANIFEST_VERSION_STANDALONE) {
        manifest->version = header->version;
        return MANIFEST_NEWER;
    }

    struct manifest_payload payloads[MANIFEST_TAG_END] = {0};
    if (header->size > available || header->size % 8 || !split_records(header, payloads)
        || !strings_are_valid(payloads) || payloads[MANIFEST_DIGESTS].count != 1)
        return MANIFEST_DAMAGED;

    struct manifest view = view_of(payloads, header->version);
    if (!paths_are_valid(&view) || !edits_are_valid(&view, payloads[MANIFEST_EDIT_BYTES].count))
        return MANIFEST_DAMAGED;
    *manifest = view;
    return MANIFEST_OK;
}
