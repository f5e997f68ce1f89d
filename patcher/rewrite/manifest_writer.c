#include "rewrite/plan.h"

#include <string.h>

/* The payload of each record. */
struct manifest_payloads {
    struct buffer of[MANIFEST_TAG_END];
};

static uint32_t add_string(struct manifest_payloads *payloads, const char *text)
{
    struct buffer *strings = &payloads->of[MANIFEST_STRINGS];
    uint32_t offset = (uint32_t)strings->size;
    buffer_append(strings, text, strlen(text) + 1);
    return offset;
}

static void add_item(struct manifest_payloads *payloads, enum manifest_tag tag, const char *text)
{
    uint32_t offset = add_string(payloads, text);
    buffer_append(&payloads->of[tag], &offset, sizeof offset);
}

static void add_items(struct manifest_payloads *payloads, enum manifest_tag tag,
                      const struct lines *lines)
{
    for (const char *line = NULL; (line = lines_next(lines, line));)
        add_item(payloads, tag, line);
    payloads->of[tag].failed |= lines->text.failed;
}

static void add_entries(struct manifest_payloads *payloads, const struct patch_plan *plan)
{
    const struct cudart_search *cudart = &plan->usage->cudart;
    for (size_t i = 0; i < cudart->entries.count; i++) {
        const struct cudart_entry *found = &cudart->entries.items[i];
        if (!plan->places[i].resume)
            continue;
        struct manifest_entry entry = {
            .address = found->address,
            .resume = plan->places[i].resume,
            .slot = plan->places[i].slot,
            .name = add_string(payloads, found->name),
            .copy = (uint16_t)found->copy,
            .version = (uint16_t)cudart->versions.items[found->copy],
        };
        buffer_append(&payloads->of[MANIFEST_ENTRIES], &entry, sizeof entry);
    }
}

static void add_cargo(struct manifest_payloads *payloads, const struct patch_plan *plan)
{
    buffer_append(&payloads->of[MANIFEST_LOADER], &plan->loader_address,
                  sizeof plan->loader_address);
    ARRAY_EACH (file, &plan->request.cargo->files) {
        struct manifest_carried row = {
            .address = plan->cargo_address + file->offset,
            .size = file->size,
            .name = add_string(payloads, file->name),
        };
        buffer_append(&payloads->of[MANIFEST_CARRIED], &row, sizeof row);
    }
}

/* The edits are taken from the planned writes themselves, so that none can go unrecorded. */
static void add_edits(struct manifest_payloads *payloads, const struct patch_plan *plan)
{
    const struct elf_writes *writes = &plan->extension.writes;
    struct buffer *bytes = &payloads->of[MANIFEST_EDIT_BYTES];
    for (size_t i = 0; i < writes->list.count; i++) {
        const struct elf_write *write = &writes->list.items[i];
        if (write->offset >= plan->image->size)
            break;
        struct manifest_edit edit = {write->offset, (uint32_t)write->size, (uint32_t)bytes->size};
        buffer_append(&payloads->of[MANIFEST_EDITS], &edit, sizeof edit);
        buffer_append(bytes, plan->image->bytes + write->offset, write->size);
        buffer_append(bytes, writes->data.data + write->source, write->size);
    }
}

static void join_records(struct patch_plan *plan, const struct manifest_payloads *payloads)
{
    struct buffer *out = &plan->manifest;
    buffer_truncate(out, 0);
    buffer_extend(out, sizeof(struct manifest_header));

    for (uint32_t tag = MANIFEST_STRINGS; tag < MANIFEST_TAG_END; tag++) {
        const struct buffer *payload = &payloads->of[tag];
        struct manifest_record record = {tag, (uint32_t)payload->size};
        out->failed |= payload->failed;
        if (payload->size == 0)
            continue;
        buffer_append(out, &record, sizeof record);
        if (tag == MANIFEST_DIGESTS)
            plan->digests_offset = plan->manifest_offset + out->size;
        buffer_append(out, payload->data, payload->size);
        buffer_extend(out, elf_align(out->size, sizeof record) - out->size);
    }

    /* An earlier hooks library would look for a standalone file's hooks in a folder. */
    uint32_t version = plan->request.cargo ? MANIFEST_VERSION_STANDALONE : MANIFEST_VERSION;
    struct manifest_header header = {MANIFEST_MAGIC, version, (uint32_t)out->size};
    if (!out->failed)
        memcpy(out->data, &header, sizeof header);
}

bool write_manifest(struct patch_plan *plan, struct error *error)
{
    struct manifest_payloads payloads = {0};
    add_string(&payloads, "");
    add_entries(&payloads, plan);
    add_items(&payloads, MANIFEST_HOOKS, plan->request.hooks);
    add_items(&payloads, MANIFEST_SETTINGS, plan->request.settings);
    if (plan->request.cargo)
        add_cargo(&payloads, plan);
    else if (plan->request.runtime_dir)
        add_item(&payloads, MANIFEST_RUNTIME_DIR, plan->request.runtime_dir);
    else if (plan->request.folders)
        add_items(&payloads, MANIFEST_FOLDERS, plan->request.folders);
    add_items(&payloads, MANIFEST_WARNINGS, &plan->warnings);
    add_edits(&payloads, plan);
    buffer_append(&payloads.of[MANIFEST_DIGESTS], &plan->digests, sizeof plan->digests);

    join_records(plan, &payloads);
    for (size_t tag = 0; tag < MANIFEST_TAG_END; tag++)
        buffer_free(&payloads.of[tag]);
    return !plan->manifest.failed || error_set(error, "out of memory");
}
