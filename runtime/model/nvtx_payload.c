/*
 * NVTX's payload extension. Its ranges share their stacks and ids with plain ones: NCCL pushes a
 * plain range, and pops it with a payload. Of a payload, only the text that names it is kept.
 */
#include "model/nvtx_internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAYLOAD_MODULE 2

enum payload_slot {
    SLOT_REGISTER_SCHEMA = 0,
    SLOT_MARK = 2,
    SLOT_PUSH,
    SLOT_POP,
    SLOT_START,
    SLOT_END,
    SLOT_COUNT,
};

struct nvtx_extension {
    uint16_t version;
    uint16_t size;
    uint16_t module;
    uint16_t compatibility;
    size_t segment_count;
    const struct nvtx_segment {
        size_t id;
        size_t slot_count;
        cupatch_code *slots;
    } * segments;
};

/* ---- Schemas ---- */

enum entry_flag {
    ENTRY_POINTER = 1 << 1,
    ENTRY_OFFSETS = 3 << 2,
    ENTRY_ARRAYS = 7 << 4,
    ENTRY_FIXED_ARRAY = 1 << 4,
    ENTRY_ZERO_TERMINATED = 2 << 4,
    ENTRY_ROLES = 3 << 10,
    ENTRY_MESSAGE = 1 << 10,
};

enum entry_type {
    TYPE_TEXT = 75,
    TYPE_UTF8_TEXT,
    TYPE_REGISTERED_TEXT = 80,
};

struct schema_entry {
    uint64_t flags;
    uint64_t type;
    const char *name_and_description[2];
    uint64_t length;
    uint64_t offset; /* 0 after the first entry: it follows from the entries before */
    const void *semantics_and_reserved[2];
};

enum schema_member {
    SCHEMA_NAME = 1 << 1,
    SCHEMA_ENTRIES = 3 << 4,
    SCHEMA_ID = 1 << 8,
};

struct schema_attributes {
    uint64_t members; /* those that are set */
    const char *name;
    uint64_t type_and_flags[2];
    const struct schema_entry *entries;
    size_t entry_count;
    size_t size_and_alignment[2];
    uint64_t id;
};

#define FIRST_TOOL_ID ((uint64_t)1 << 32)

/* Where the payloads of a schema have their message. */
struct schema {
    const struct schema *older; /* with the same id, in another domain */
    const char *domain;
    const char *name; /* or NULL */
    bool has_message;
    bool is_pointer;
    size_t offset;
    size_t length; /* at most */
};

static struct map schemas; /* by id */

static void place_message(struct schema *schema, const struct schema_entry *entry)
{
    uint64_t array = entry->flags & ENTRY_ARRAYS;
    bool is_text = entry->type == TYPE_TEXT || entry->type == TYPE_UTF8_TEXT;
    bool is_fixed = entry->length > 0 && (array == 0 || array == ENTRY_FIXED_ARRAY);
    schema->is_pointer = entry->flags & ENTRY_POINTER || entry->type == TYPE_REGISTERED_TEXT;
    bool is_ended = entry->length == 0
                 && (array == ENTRY_ZERO_TERMINATED || (array == 0 && schema->is_pointer));
    schema->has_message = !(entry->flags & ENTRY_OFFSETS)
                       && (is_text ? is_fixed || is_ended
                                   : entry->type == TYPE_REGISTERED_TEXT && array == 0
                                         && !(entry->flags & ENTRY_POINTER));
    schema->offset = entry->offset;
    schema->length = is_text && is_fixed ? entry->length : SIZE_MAX;
}

static uint64_t register_schema(const char *domain, const struct schema_attributes *attributes)
{
    static uint64_t next_id = FIRST_TOOL_ID;
    int kept = errno;
    struct schema *schema = attributes ? calloc(1, sizeof *schema) : NULL;
    errno = kept;
    if (!schema)
        return 0;
    schema->domain = domain;
    if (attributes->members & SCHEMA_NAME && attributes->name)
        schema->name = nvtx_lasting(attributes->name);
    bool has_entries =
        (attributes->members & SCHEMA_ENTRIES) == SCHEMA_ENTRIES && attributes->entries;
    for (size_t i = 0; has_entries && !schema->has_message && i < attributes->entry_count; i++) {
        const struct schema_entry *entry = &attributes->entries[i];
        if ((entry->flags & ENTRY_ROLES) == ENTRY_MESSAGE && (i == 0 || entry->offset > 0))
            place_message(schema, entry);
    }

    global_lock();
    uint64_t id = attributes->members & SCHEMA_ID && attributes->id ? attributes->id : next_id++;
    schema->older = map_get(&schemas, id);
    if (!map_put(&schemas, id, schema))
        free(schema);
    global_unlock();
    errno = kept;
    return id;
}

static const struct schema *schema_of(const char *domain, const struct nvtx_payload *payload)
{
    const struct schema *schema = map_get(&schemas, payload->schema);
    while (schema && schema->domain != domain)
        schema = schema->older;
    return schema;
}

static bool take_message(const struct schema *schema, const struct nvtx_payload *payload,
                         struct nvtx_text *message)
{
    size_t needed = schema->is_pointer ? sizeof(char *) : 1;
    if (!schema->has_message || !payload->bytes || payload->size < needed
        || schema->offset > payload->size - needed)
        return false;
    const char *text = payload->bytes + schema->offset;
    size_t limit = schema->length < ANNOTATION_TEXT_LIMIT ? schema->length : ANNOTATION_TEXT_LIMIT;
    if (schema->is_pointer)
        memcpy(&text, (const void *)text, sizeof text);
    else if (limit > payload->size - schema->offset)
        limit = payload->size - schema->offset;
    if (text)
        snprintf(message->text, sizeof message->text, "%.*s", (int)limit, text);
    return text != NULL;
}

const char *nvtx_payload_name(const char *domain, const struct nvtx_payload *payloads, size_t count,
                              struct nvtx_text *room)
{
    const char *name = NULL;
    for (size_t i = 0; payloads && i < count; i++) {
        const struct schema *schema = schema_of(domain, &payloads[i]);
        if (schema && take_message(schema, &payloads[i], room))
            return room->text;
        name = name || !schema ? name : schema->name;
    }
    return name;
}

/* ---- Events ---- */

static uint64_t add(enum annotation_kind kind, const char *domain,
                    const struct nvtx_payload *payloads, size_t count)
{
    struct nvtx_text room;
    return nvtx_add(kind, domain, nvtx_payload_name(domain, payloads, count, &room), 0);
}

static void mark(const char *domain, const struct nvtx_payload *payloads, size_t count)
{
    add(ANNOTATION_MARK, domain, payloads, count);
}

static int push(const char *domain, const struct nvtx_payload *payloads, size_t count)
{
    add(ANNOTATION_PUSH, domain, payloads, count);
    return NVTX_NO_TRACKING;
}

static uint64_t start(const char *domain, const struct nvtx_payload *payloads, size_t count)
{
    return add(ANNOTATION_START, domain, payloads, count);
}

static int pop(const char *domain, const struct nvtx_payload *payloads, size_t count)
{
    (void)payloads, (void)count;
    nvtx_add(ANNOTATION_POP, domain, NULL, 0);
    return NVTX_NO_TRACKING;
}

static void end(const char *domain, uint64_t id, const struct nvtx_payload *payloads, size_t count)
{
    (void)payloads, (void)count;
    nvtx_add(ANNOTATION_END, domain, NULL, id);
}

/* NVTX looks this name up too, for each extension. It makes the slots that stay empty do nothing.
 * The oldest form of this extension has too few slots for ranges. */
__attribute__((visibility("default"))) int
InitializeInjectionNvtxExtension(const struct nvtx_extension *extension)
{
    if (!nvtx_has_started())
        return 0;
    if (extension->size < sizeof *extension || extension->module != PAYLOAD_MODULE
        || extension->segment_count == 0 || extension->segments->slot_count < SLOT_COUNT)
        return 1;
    cupatch_code *slots = extension->segments->slots;
    slots[SLOT_REGISTER_SCHEMA] = (cupatch_code)register_schema;
    slots[SLOT_MARK] = (cupatch_code)mark;
    slots[SLOT_PUSH] = (cupatch_code)push;
    slots[SLOT_POP] = (cupatch_code)pop;
    slots[SLOT_START] = (cupatch_code)start;
    slots[SLOT_END] = (cupatch_code)end;
    return 1;
}
