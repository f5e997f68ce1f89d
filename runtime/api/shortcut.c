#include "api/shortcut.h"

/* Success vouches for a value that CUDA wrote, but an input may have gone unread. */
static bool is_small_output(const struct cupatch_member *parameter)
{
    const struct cupatch_type *target = parameter->type->target;
    return parameter->direction == CUPATCH_OUT && parameter->type->kind == CUPATCH_POINTER
        && parameter->length < 0 && target->kind != CUPATCH_STRING
        && (target->size == sizeof(uint32_t) || target->size == sizeof(uint64_t));
}

bool shortcut_plan(struct shortcut *shortcut, const struct cupatch_function *function)
{
    if (!function->result || function->result->kind != CUPATCH_ENUM
        || function->parameter_count > SHORTCUT_PARAMETERS)
        return false;

    *shortcut = (struct shortcut){.count = (uint8_t)function->parameter_count};
    for (unsigned i = 0; i < shortcut->count; i++) {
        const struct cupatch_member *parameter = &function->parameters[i];
        if (parameter->type->size > sizeof(uint64_t)
            || (parameter->direction && !is_small_output(parameter)))
            return false;
        shortcut->sizes[i] = (uint8_t)parameter->type->size;
        shortcut->arguments_size += shortcut->sizes[i];
        if (parameter->direction) {
            shortcut->followed |= 1U << i;
            shortcut->target_sizes[i] = (uint8_t)parameter->type->target->size;
            shortcut->whole_size += sizeof(struct encoded_note) + shortcut->target_sizes[i];
        }
    }
    shortcut->whole_size += shortcut->arguments_size;
    return true;
}
