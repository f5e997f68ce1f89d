/* A definition may name only earlier ones, so types form no cycle, whatever the file holds. */
#include "format/trace/internal.h"

#include <stdlib.h>
#include <string.h>

#include "base/demangle.h"

struct definition_bytes {
    const char *bytes;
    size_t size;
};

static bool text_named(const struct trace_names *names, uint32_t number, const char **text)
{
    return trace_named(&names->texts, number, text) && *text;
}

static bool define_text(struct trace_names *names, struct definition_bytes it)
{
    const char *text =
        memchr(it.bytes, '\0', it.size) ? map_intern(&names->interned, it.bytes) : NULL;
    return text && array_push(&names->texts, text);
}

/* Takes the part before the members, and gives a zeroed description with room for them after it. */
static void *start_description(struct definition_bytes *it, void *fixed, size_t fixed_size,
                               size_t description_size, uint32_t *count)
{
    if (it->size < fixed_size)
        return NULL;
    memcpy(fixed, it->bytes, fixed_size);
    it->bytes += fixed_size;
    *count = (uint32_t)((it->size - fixed_size) / sizeof(struct trace_member_definition));
    return calloc(1, description_size + *count * sizeof(struct cupatch_member));
}

static bool read_members(const struct trace_names *names, const char *bytes, uint32_t count,
                         struct cupatch_member *members)
{
    const struct trace_member_definition *stored = (const void *)bytes;
    for (uint32_t i = 0; i < count; i++) {
        members[i].value = stored[i].value;
        members[i].direction = stored[i].direction;
        members[i].length = stored[i].length;
        if (!text_named(names, stored[i].name, &members[i].name)
            || !trace_named(&names->types, stored[i].type, &members[i].type))
            return false;
    }
    return true;
}

static bool define_type(struct trace_names *names, struct definition_bytes it)
{
    struct trace_type_definition stored;
    uint32_t count = 0;
    struct cupatch_type *type =
        start_description(&it, &stored, sizeof stored, sizeof *type, &count);
    if (!type)
        return false;
    struct cupatch_member *members = (struct cupatch_member *)(type + 1);
    *type = (struct cupatch_type){
        .struct_size = sizeof *type,
        .kind = stored.kind,
        .size = stored.size,
        .count = stored.kind == CUPATCH_ARRAY && count == 0 ? stored.count : count,
        .members = count > 0 ? members : NULL,
    };
    bool good = text_named(names, stored.name, &type->name)
             && trace_named(&names->types, stored.target, &type->target)
             && read_members(names, it.bytes, count, members) && array_push(&names->types, type);
    if (!good)
        free(type);
    return good;
}

static bool measure_arguments(struct trace_function *function)
{
    const struct cupatch_function *described = &function->described;
    for (uint32_t i = 0; i < described->parameter_count; i++) {
        const struct cupatch_member *parameter = &described->parameters[i];
        if (!parameter->type || parameter->length >= (int64_t)described->parameter_count)
            return false;
        function->argument_bytes += parameter->type->size;
    }
    return true;
}

static bool define_function(struct trace_names *names, struct definition_bytes it)
{
    struct trace_function_definition stored;
    uint32_t count = 0;
    struct trace_function *function =
        start_description(&it, &stored, sizeof stored, sizeof *function, &count);
    if (!function)
        return false;
    struct cupatch_member *members = (struct cupatch_member *)(function + 1);
    struct cupatch_function *described = &function->described;
    *described = (struct cupatch_function){
        .struct_size = sizeof *described,
        .id = (uint32_t)names->functions.count,
        .api = stored.api,
        .flags = stored.flags & ~TRACE_FUNCTION_HAS_STACK,
        .signature = stored.signature,
        .parameter_count = count,
        .parameters = members,
    };
    function->has_stack = stored.flags & TRACE_FUNCTION_HAS_STACK;
    bool good = described->id <= UINT16_MAX && count <= UINT8_MAX
             && text_named(names, stored.symbol, &described->symbol)
             && text_named(names, stored.name, &described->name)
             && trace_named(&names->types, stored.result, &described->result)
             && read_members(names, it.bytes, count, members) && measure_arguments(function)
             && array_push(&names->functions, function);
    if (!good)
        free(function);
    return good;
}

static bool define_stack_entry(struct trace_names *names, struct definition_bytes it)
{
    return stack_reader_add(&names->stacks, it.bytes, it.size);
}

static bool define_memory_error(struct trace_names *names, struct definition_bytes it)
{
    const struct trace_error_definition *stored = (const void *)it.bytes;
    if (it.size < sizeof *stored || stored->kind >= MEMORY_ERROR_KINDS)
        return false;
    struct memory_error error = {stored->kind, .bytes = stored->bytes};
    return trace_named(&names->texts, stored->kernel, &error.kernel)
        && stack_reader_find(&names->stacks, stored->stack, &error.stack)
        && array_push(&names->errors, error);
}

static bool define_placements(struct trace_names *names, struct definition_bytes it)
{
    names->has_placements = it.size >= sizeof names->placed;
    if (names->has_placements)
        memcpy(names->placed, it.bytes, sizeof names->placed);
    return names->has_placements;
}

/* The last definition may be incomplete, and then nothing refers to it. */
static bool define_all(struct trace_names *names, const struct buffer *stream)
{
    static bool (*const definers[])(struct trace_names *, struct definition_bytes) = {
        [TRACE_DEFINE_TEXT] = define_text,
        [TRACE_DEFINE_TYPE] = define_type,
        [TRACE_DEFINE_FUNCTION] = define_function,
        [TRACE_DEFINE_STACK_ENTRY] = define_stack_entry,
        [TRACE_DEFINE_MEMORY_ERROR] = define_memory_error,
        [TRACE_DEFINE_PLACEMENTS] = define_placements,
    };
    for (size_t at = 0; stream->size - at >= sizeof(struct trace_definition);) {
        const struct trace_definition *head = (const void *)(stream->data + at);
        at += sizeof *head;
        if (head->size > stream->size - at)
            break;
        if (head->kind < COUNT_OF(definers) && definers[head->kind]
            && !definers[head->kind](names,
                                     (struct definition_bytes){stream->data + at, head->size}))
            return false;
        at += head->size;
    }
    return true;
}

/* Where the definition at `at` ends. 0 unless it is whole, and of a known kind. */
static size_t end_of(const struct buffer *stream, size_t at)
{
    const struct trace_definition *head = (const void *)(stream->data + at);
    bool whole = stream->size - at >= sizeof *head && head->size <= stream->size - at - sizeof *head
              && head->kind >= TRACE_DEFINE_TEXT && head->kind < TRACE_DEFINITION_KINDS;
    return whole ? at + sizeof *head + head->size : 0;
}

static bool is_whole_from(const struct buffer *stream, size_t at)
{
    while (at > 0 && at < stream->size)
        at = end_of(stream, at);
    return at > 0;
}

/* Release 0.1.0 let a signal handler end the program between a definition's head and its body, and
 * could define more at exit. Reading goes astray a few steps after such a head, at most. */
static bool drop_lone_head(struct buffer *stream)
{
    size_t recent[8] = {0};
    size_t count = 0;
    for (size_t at = 0; at < stream->size && (at > 0 || count == 0); at = end_of(stream, at))
        recent[count++ % COUNT_OF(recent)] = at;
    if (count == 0 || end_of(stream, recent[(count - 1) % COUNT_OF(recent)]))
        return false;
    for (size_t i = count > COUNT_OF(recent) ? count - COUNT_OF(recent) : 0; i < count; i++) {
        size_t head = recent[i % COUNT_OF(recent)];
        size_t rest = head + sizeof(struct trace_definition);
        if (rest < stream->size && is_whole_from(stream, rest)) {
            memmove(stream->data + head, stream->data + rest, stream->size - rest);
            buffer_truncate(stream, stream->size - sizeof(struct trace_definition));
            return true;
        }
    }
    return false;
}

/* The blocks hold one stream, which a missing block, or one that is not full, ends. */
static bool gather(const struct trace_file *file, struct buffer *stream, struct error *error)
{
    struct buffer scratch = {0};
    bool good = true;
    bool more = true;
    for (size_t i = 0; more && i < file->definitions.count; i++) {
        struct trace_place place = file->definitions.items[i];
        if (place.sequence != i)
            break;
        const struct trace_block *block = trace_file_load(file, place, &scratch, error);
        good = block != NULL;
        more = block && sizeof *block + block->used == block->size;
        if (block)
            buffer_append(stream, block->body, block->used);
    }
    buffer_free(&scratch);
    return good && (!stream->failed || error_set(error, "out of memory"));
}

bool trace_names_read(struct trace_names *names, struct trace_file *file, struct error *error)
{
    if (!array_push(&names->texts, NULL) || !array_push(&names->types, NULL)
        || !array_push(&names->functions, NULL))
        return error_set(error, "out of memory");
    struct buffer stream = {0};
    bool good = gather(file, &stream, error);
    file->interrupted |= good && file->header.flags & TRACE_FINISHED && drop_lone_head(&stream);
    good = good
        && (define_all(names, &stream) || error_set(error, TRACE_DAMAGED " in its definitions"));
    buffer_free(&stream);
    return good;
}

const char *trace_demangled(struct trace_names *names, const char *text)
{
    const char *known = map_get(&names->demangled, (uintptr_t)text);
    if (known || !text)
        return known;
    struct buffer demangled = {0};
    demangle(&demangled, text);
    known = demangled.failed ? NULL : map_intern(&names->interned, buffer_text(&demangled));
    map_put(&names->demangled, (uintptr_t)text, (void *)known);
    buffer_free(&demangled);
    return known ? known : text;
}

void trace_names_free(struct trace_names *names)
{
    ARRAY_EACH (type, &names->types)
        free(*type);
    ARRAY_EACH (function, &names->functions)
        free(*function);
    stack_reader_free(&names->stacks);
    array_free(&names->types);
    array_free(&names->functions);
    array_free(&names->texts);
    array_free(&names->errors);
    void *text = NULL;
    for (size_t cursor = 0; (text = map_next(&names->interned, &cursor, NULL));)
        free(text);
    map_free(&names->interned);
    map_free(&names->demangled);
}
