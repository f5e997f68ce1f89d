#include "tools/trace/internal.h"

#include <string.h>

#include "format/stack_entries.h"

#define BLOCK_SIZE (4 * TRACE_PAGE)

struct map defined_numbers;

static struct definitions {
    uint32_t counts[TRACE_DEFINE_FUNCTION + 1];
    struct trace_block *block;
    uint64_t block_count;
    uint64_t stack_bytes;
    atomic_bool stacks_are_full;
} defined;

/* Definitions are one stream, which runs on from block to block. */
static bool append(const void *bytes, size_t size)
{
    for (const char *rest = bytes; size > 0;) {
        struct trace_block *block = defined.block;
        if (!block || sizeof *block + block->used == block->size)
            block = store_map(TRACE_BLOCK_DEFINITIONS, BLOCK_SIZE, defined.block_count++);
        if (!block)
            return false;
        defined.block = block;

        size_t room = block->size - sizeof *block - block->used;
        size_t piece = size < room ? size : room;
        memcpy(block->body + block->used, rest, piece);
        PUBLISH(block->used, block->used + (uint32_t)piece);
        if (piece == room)
            store_seal(block);
        rest += piece;
        size -= piece;
    }
    return true;
}

/* Frees `body`. */
static uint32_t define(const void *thing, enum trace_definition_kind kind, struct buffer *body)
{
    struct trace_definition head = {kind, (uint32_t)body->size};
    bool written = store_state != STORE_STOPPED && !body->failed && append(&head, sizeof head)
                && append(body->data, body->size);
    buffer_free(body);
    if (!written)
        return 0;
    uint32_t number = ++defined.counts[kind];
    map_put(&defined_numbers, (uintptr_t)thing, (void *)(uintptr_t)number);
    return number;
}

static uint32_t text_number(const char *text)
{
    if (!text || defined_number(text))
        return defined_number(text);
    struct buffer body = {0};
    buffer_append(&body, text, strlen(text) + 1);
    return define(text, TRACE_DEFINE_TEXT, &body);
}

static uint32_t type_number(const struct cupatch_type *type);

static void append_members(struct buffer *body, const struct cupatch_member *members, size_t count)
{
    for (size_t i = 0; members && i < count; i++) {
        struct trace_member_definition member = {
            .value = members[i].value,
            .name = text_number(members[i].name ? members[i].name : ""),
            .type = type_number(members[i].type),
            .direction = (uint16_t)members[i].direction,
            .length = (int16_t)members[i].length,
        };
        buffer_append(body, &member, sizeof member);
    }
}

static uint32_t type_number(const struct cupatch_type *type)
{
    if (!type || defined_number(type))
        return defined_number(type);
    struct trace_type_definition fixed = {
        .kind = type->kind,
        .name = text_number(type->name ? type->name : ""),
        .size = type->size,
        .count = type->count,
        .target = type_number(type->target),
    };
    struct buffer body = {0};
    buffer_append(&body, &fixed, sizeof fixed);
    append_members(&body, type->members, type->count);
    return define(type, TRACE_DEFINE_TYPE, &body);
}

static uint32_t function_number(const struct cupatch_function *function)
{
    if (defined_number(function) || defined.counts[TRACE_DEFINE_FUNCTION] == UINT16_MAX)
        return defined_number(function);
    struct trace_function_definition fixed = {
        .symbol = text_number(function->symbol),
        .name = text_number(function->name),
        .api = function->api,
        .flags = function->flags | (gets_stack(function) ? TRACE_FUNCTION_HAS_STACK : 0),
        .signature = function->signature,
        .result = type_number(function->result),
    };
    struct buffer body = {0};
    buffer_append(&body, &fixed, sizeof fixed);
    append_members(&body, function->parameters, function->parameter_count);
    return define(function, TRACE_DEFINE_FUNCTION, &body);
}

__attribute__((noinline)) static uint32_t define_new(const void *thing,
                                                     enum trace_definition_kind kind)
{
    HOLD_SIGNALS;
    global_lock();
    uint32_t number = kind == TRACE_DEFINE_TEXT ? text_number(thing) : function_number(thing);
    if (number > 0)
        store_seal(defined.block);
    global_unlock();
    return number;
}

static inline uint32_t define_once(const void *thing, enum trace_definition_kind kind)
{
    uint32_t number = defined_number(thing);
    return number > 0 || !thing ? number : define_new(thing, kind);
}

uint32_t define_text(const char *text)
{
    return define_once(text, TRACE_DEFINE_TEXT);
}

uint16_t define_function(const struct cupatch_function *function)
{
    return (uint16_t)define_once(function, TRACE_DEFINE_FUNCTION);
}

static bool append_stack_entry(struct stack_writer *writer, const void *entry, size_t size)
{
    (void)writer;
    struct trace_definition head = {TRACE_DEFINE_STACK_ENTRY, (uint32_t)size};
    defined.stack_bytes += sizeof head + size;
    return store_state != STORE_STOPPED && append(&head, sizeof head) && append(entry, size);
}

static struct stack_writer stacks = {.store = append_stack_entry};

__attribute__((noinline)) static uint32_t define_new_stack(const struct stack *stack)
{
    HOLD_SIGNALS;
    global_lock();
    uint32_t number = stack_writer_add(&stacks, stack);
    if (number > 0)
        store_seal(defined.block);
    if (defined.stack_bytes > store_room_for_stacks()
        && !atomic_exchange(&defined.stacks_are_full, true))
        message("CUPATCH_TRACE_LIMIT: stacks have taken a quarter of it, so calls from new places "
                "get none; raise the limit");
    global_unlock();
    return number;
}

uint32_t define_stack(const struct stack *stack)
{
    uint32_t number = stack_writer_find(&stacks, stack);
    return number > 0 || !stack || defined.stacks_are_full ? number : define_new_stack(stack);
}

static void define_fact(enum trace_definition_kind kind, const void *body, uint32_t size)
{
    HOLD_SIGNALS;
    struct trace_definition head = {kind, size};
    global_lock();
    if (defined.block && store_state != STORE_STOPPED && append(&head, sizeof head)
        && append(body, size))
        store_seal(defined.block);
    global_unlock();
}

void define_memory_error(const struct memory_error *error)
{
    if (!defined.block)
        return;
    struct trace_error_definition body = {error->kind, define_text(error->kernel),
                                          define_stack(error->stack), error->bytes};
    define_fact(TRACE_DEFINE_MEMORY_ERROR, &body, sizeof body);
}

void define_placements(void)
{
    uint64_t placed[PLACEMENTS];
    checks_read_placements(placed);
    if (checks_are_on)
        define_fact(TRACE_DEFINE_PLACEMENTS, placed, sizeof placed);
}

void define_after_fork(void)
{
    stacks = (struct stack_writer){.store = append_stack_entry};
    defined = (struct definitions){.block = NULL};
    defined_numbers = (struct map){0};
}
