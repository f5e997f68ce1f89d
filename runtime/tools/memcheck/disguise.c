#include "tools/memcheck/memcheck.h"

#define TEXTURE_ALIGNMENT 512

static void answer(void *out, uint64_t attribute, const struct guard *guard)
{
    void *context = guard->table ? guard->table->context : NULL;
    if (out && attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        memcpy(out, &guard->given.address, sizeof guard->given.address);
    if (out && attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        memcpy(out, &guard->given.size, sizeof guard->given.size);
    if (out && attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE && !guard->is_shared)
        *(bool *)out = !guard->outlives_context;
    if (out && attribute == CU_POINTER_ATTRIBUTE_CONTEXT && !guard->outlives_context)
        memcpy(out, (const void *)&context, sizeof context);
}

/* The address comes last. Before it are (base, size), (answer, attribute), or (count, attributes,
 * answers). */
void disguise_location(const struct cupatch_call *call)
{
    unsigned count = call->function->parameter_count;
    lock_take(&memcheck_lock);
    const struct guard *guard = guard_holding(number_argument(call, count - 1));
    if (guard && count == 4) {
        const int *attributes = pointer_argument(call, 1);
        void **answers = pointer_argument(call, 2);
        for (unsigned i = 0; i < unsigned_argument(call, 0); i++)
            answer(answers[i], (uint64_t)attributes[i], guard);
    } else if (guard && call->function->parameters[1].type->kind == CUPATCH_POINTER) {
        field_store(output_field(call, 0), guard->given.address);
        field_store(output_field(call, 1), guard->given.size);
    } else if (guard) {
        answer(pointer_argument(call, 0), number_argument(call, 1), guard);
    }
    lock_release(&memcheck_lock);
}

/* Libraries ask for the handle to learn whether the program has mapped the memory itself. */
void disguise_physical(struct cupatch_call *call)
{
    lock_take(&memcheck_lock);
    if (guard_at(number_argument(call, 1)))
        cupatch_skip(call, CUDA_ERROR_INVALID_VALUE);
    lock_release(&memcheck_lock);
}

/* The address of linear or pitched memory comes first in either. */
void disguise_explain_texture(const struct cupatch_call *call)
{
    static atomic_flag is_told = ATOMIC_FLAG_INIT;
    const CUDA_RESOURCE_DESC *resource = field_doubted(field_argument(call, 1)).bytes;
    uint64_t address = resource ? resource->res.linear.devPtr : 0;
    lock_take(&memcheck_lock);
    const struct guard *guard = guard_holding(address);
    bool is_to_blame = guard && guard->given.address % TEXTURE_ALIGNMENT != 0;
    lock_release(&memcheck_lock);
    if (is_to_blame && !atomic_flag_test_and_set(&is_told))
        message("CUPATCH_MEMCHECK: %s has failed, and a texture's memory must be aligned to %d "
                "bytes; set CUPATCH_MEMCHECK_ALIGN=%d",
                call->function->name, TEXTURE_ALIGNMENT, TEXTURE_ALIGNMENT);
}
