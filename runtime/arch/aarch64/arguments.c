/*
 * Where AAPCS64 puts each argument.
 *
 * Observers find every argument at a fixed offset in the frame. So a struct that is passed by
 * reference is copied into the frame, and whoever is called next gets a copy of that: a function
 * may write to such a struct, as it may to any parameter.
 */
#include "arch/machine.h"

#include <string.h>

#define WORD 8U
#define LARGEST_IN_REGISTERS (2 * WORD)
#define LARGEST_OF_FLOATS (4 * WORD)
#define MAX_STACK_WORDS 32

/* A run of a frame that arguments are handed out from. */
struct area {
    uint32_t next;
    uint32_t end;
};

struct areas {
    struct area integers, floats, structs, stack;
};

static bool has_only_floats(const struct cupatch_type *type)
{
    if (type->kind == CUPATCH_ARRAY)
        return has_only_floats(type->target);
    if (type->kind != CUPATCH_STRUCT && type->kind != CUPATCH_UNION)
        return type->kind == CUPATCH_FLOAT;

    bool only = type->count > 0;
    for (uint32_t i = 0; i < type->count; i++)
        only = only && has_only_floats(type->members[i].type);
    return only;
}

static bool may_use_float_registers(const struct cupatch_type *type)
{
    return type->size <= LARGEST_OF_FLOATS && has_only_floats(type);
}

/* Once an argument has not fitted, no later one gets what is left. */
static bool take(struct area *area, uint32_t size, uint16_t *offset)
{
    size = (size + WORD - 1) / WORD * WORD;
    bool fits = size <= area->end - area->next;
    *offset = (uint16_t)area->next;
    area->next = fits ? area->next + size : area->end;
    return fits;
}

static bool place(struct areas *areas, const struct cupatch_type *type, uint16_t *offset,
                  struct passing *passing)
{
    /* A struct of floats has a register for each, so it lies in no one piece of a frame. */
    if (may_use_float_registers(type))
        return type->kind == CUPATCH_FLOAT && type->size <= WORD
            && (take(&areas->floats, WORD, offset) || take(&areas->stack, WORD, offset));
    if (type->size <= LARGEST_IN_REGISTERS)
        return take(&areas->integers, type->size, offset)
            || take(&areas->stack, type->size, offset);

    if (passing->struct_count == sizeof passing->structs / sizeof *passing->structs
        || !take(&areas->structs, type->size, offset))
        return false;
    struct referenced_struct *it = &passing->structs[passing->struct_count++];
    *it = (struct referenced_struct){.copy = *offset, .size = (uint16_t)type->size};
    return take(&areas->integers, WORD, &it->address) || take(&areas->stack, WORD, &it->address);
}

bool machine_place_arguments(const struct cupatch_function *function, uint16_t *offsets,
                             struct passing *passing)
{
    struct areas areas = {
        .integers = {FRAME_INTEGERS, FRAME_FLOATS},
        .floats = {FRAME_FLOATS, FRAME_STRUCTS},
        .structs = {FRAME_STRUCTS, FRAME_RESULT},
        .stack = {FRAME_SIZE, FRAME_SIZE + MAX_STACK_WORDS * WORD},
    };

    /* The stubs hand back one integer register; a large result goes where x8 says. */
    const struct cupatch_type *result = function->result;
    struct passing found = {.has_large_result = result->size > LARGEST_IN_REGISTERS};
    if (may_use_float_registers(result) || (result->size > WORD && !found.has_large_result))
        return false;

    for (uint32_t i = 0; i < function->parameter_count; i++) {
        if (!place(&areas, function->parameters[i].type, &offsets[i], &found))
            return false;
    }
    found.has_extras =
        areas.floats.next > FRAME_FLOATS || found.struct_count > 0 || found.has_large_result;
    found.stack_words = (areas.stack.next - FRAME_SIZE + WORD) / (2 * WORD) * 2;
    *passing = found;
    return true;
}

/* ---- Called by the stubs, for a function that has extras ---- */

uint64_t machine_call_code(const struct link *link, const struct frame *frame, cupatch_code code);

void machine_copy_structs(const struct passing *passing, struct frame *frame)
{
    char *base = (char *)frame;
    for (uint32_t i = 0; i < passing->struct_count; i++) {
        const struct referenced_struct *it = &passing->structs[i];
        memcpy(base + it->copy, *(void **)(base + it->address), it->size);
    }
}

/* A function need not give back the address of a large result, so that comes from the frame. */
uint64_t machine_call_with_extras(const struct link *link, const struct frame *frame,
                                  cupatch_code code, const struct passing *passing)
{
    struct {
        struct frame frame;
        uint64_t stack[MAX_STACK_WORDS];
    } own;
    char *base = memcpy(&own, frame, FRAME_SIZE + (size_t)passing->stack_words * WORD);
    for (uint32_t i = 0; i < passing->struct_count; i++) {
        const char *copy = base + passing->structs[i].copy;
        memcpy(base + passing->structs[i].address, &copy, sizeof copy);
    }
    uint64_t result = machine_call_code(link, &own.frame, code);
    return passing->has_large_result ? (uintptr_t)frame->result : result;
}
