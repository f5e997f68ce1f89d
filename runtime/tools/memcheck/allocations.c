/* Answers the program's allocations and frees. What cannot be guarded is left to the driver. */
#include "tools/memcheck/memcheck.h"

static atomic_bool pools_are_left;

void allocations_leave_pools(void)
{
    pools_are_left = true;
}

static bool is_in_stream(const struct cupatch_call *call)
{
    return has_role(call->function, ROLE_STREAM);
}

/* The driver has the answer to bad arguments, and to the forms with 32-bit addresses. */
static bool is_proper(const struct cupatch_call *call)
{
    struct field address = field_doubted(field_argument(call, 0));
    uint64_t element = number_argument(call, 4);
    return address.type && address.type->size == sizeof(uint64_t)
        && (!allocator_is_pitched(call)
            || (field_doubted(field_argument(call, 1)).type
                && (element == 4 || element == 8 || element == 16)));
}

/* A capture may forbid the call, by rules that the driver knows. So that is asked for a byte. */
static int refusal_for_capture(const struct cupatch_call *call)
{
    uint64_t address = 0;
    if (is_in_stream(call) || streams_maybe_capturing == 0)
        return 0;
    int mode = driver_relax_capture();
    driver_restore_capture(mode);
    int status = mode == CU_STREAM_CAPTURE_MODE_RELAXED ? 0 : cuda.cuMemAlloc_v2(&address, 1);
    if (address)
        cuda.cuMemFree_v2(address);
    return status == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED ? status : 0;
}

static bool names_unknown_pool(const struct cupatch_call *call)
{
    return allocator_names_pool(call) && !object_of(KIND_POOL, pointer_argument(call, 2));
}

/* NULL if the allocation is not one to guard. */
static struct edge_table *table_for(const struct cupatch_call *call,
                                    const struct allocation *wanted)
{
    bool is_pooled = wanted->kind == CUPATCH_MEMORY_POOL;
    if (wanted->space != SPACE_ADDRESSES || !is_proper(call)
        || (is_pooled ? pools_are_left || names_unknown_pool(call)
                      : wanted->kind != CUPATCH_MEMORY_DEVICE || refusal_for_capture(call)))
        return NULL;
    struct context *context =
        is_pooled ? context_of_stream(stream_argument(call)) : wanted->context;
    return context && context->device == wanted->device ? edge_table_of(context->host) : NULL;
}

static bool find_room(struct guard *guard, uint64_t alignment)
{
    if (placement_make(guard, alignment))
        return true;
    retire_freed();
    placement_trim();
    return placement_make(guard, alignment);
}

/* Its context is current. A default stream is that of the program's own context, which may be a
 * green one, so the caller paints. */
static struct guard *make(struct edge_table *table, const struct allocation *wanted,
                          uint64_t alignment)
{
    struct guard *guard = malloc(sizeof *guard);
    if (!guard)
        return NULL;
    *guard = (struct guard){
        .given.size = wanted->bytes,
        .device = wanted->device,
        .outlives_context = !wanted->context,
        .place = NO_PLACE,
        .allocated = stack_here(),
    };
    bool has_room = find_room(guard, alignment);
    lock_take(&memcheck_lock);
    bool is_known = has_room && edges_take_place(table, guard) && guard_add(guard);
    if (!is_known)
        edges_return_place(guard);
    lock_release(&memcheck_lock);
    if (is_known)
        return guard;
    if (has_room) {
        placement_release(guard);
        placement_release_addresses(guard);
    }
    free(guard);
    return NULL;
}

static void begin_freeing(struct guard *guard, const struct stack *stack)
{
    guard->freed = stack;
    guard_set_state(guard, GUARD_FREEING);
}

/* If anything fails, as in a dead context, the driver answers. */
void allocation_offered(struct cupatch_call *call, const struct allocation *wanted)
{
    struct edge_table *table = table_for(call, wanted);
    int mode = 0;
    if (!table || !edge_table_enter(table, &mode))
        return;
    struct guard *guard = make(
        table, wanted, allocator_is_pitched(call) ? USUAL_PITCH_STEP : memcheck_options.alignment);
    cuda.cuCtxPopCurrent_v2(&(void *){NULL});
    void *stream = is_in_stream(call) ? stream_argument(call) : table->stream;
    bool is_made = guard && edges_paint(guard, stream) == 0
                && (is_in_stream(call) || cuda.cuStreamSynchronize(stream) == 0);
    driver_restore_capture(mode);
    if (is_made) {
        field_store(output_field(call, 0), guard->given.address);
        if (allocator_is_pitched(call))
            field_store(output_field(call, 1), wanted->bytes / number_in_role(call, ROLE_HEIGHT));
        cupatch_skip(call, 0);
    } else if (guard) {
        lock_take(&memcheck_lock);
        begin_freeing(guard, NULL);
        lock_release(&memcheck_lock);
    }
}

void allocation_made(const struct cupatch_call *call)
{
    if (!call_succeeded(call))
        return;
    enum meaning meaning = meaning_of(call->function);
    bool may_be_guard = meaning == MEANING_ALLOCATES || meaning == MEANING_ALLOCATES_IN_STREAM;
    lock_take(&memcheck_lock);
    const struct guard *guard = may_be_guard ? guard_at(field_number(output_field(call, 0))) : NULL;
    checks_count_placement(!guard             ? PLACED_UNGUARDED
                           : guard->is_shared ? PLACED_SHARED
                                              : PLACED_GUARDED);
    lock_release(&memcheck_lock);
}

/* ---- Frees ---- */

/* The others take memory of the host's. */
static bool frees_device_memory(const struct cupatch_call *call)
{
    const struct cupatch_type *type = call->function->parameters[0].type;
    return type->kind != CUPATCH_POINTER && type->size == sizeof(uint64_t);
}

void allocation_freeing(struct cupatch_call *call)
{
    if (!frees_device_memory(call))
        return;
    uint64_t address = number_argument(call, 0);
    const struct stack *stack = stack_here();
    int refusal = refusal_for_capture(call);
    lock_take(&memcheck_lock);
    struct guard *guard = guard_at(address);
    struct guard found = guard ? *guard : (struct guard){0};
    bool is_valid = guard && guard->state == GUARD_LIVE && guard->given.address == address;
    if (is_valid && !refusal) {
        guard->freeing_stream = stream_argument(call);
        begin_freeing(guard, stack);
    }
    lock_release(&memcheck_lock);
    if (!guard)
        return;
    if (!is_valid)
        error_in_free(call, address, &found);
    else if (is_in_stream(call))
        retire_if_due();
    cupatch_skip(call, !is_valid                       ? CUDA_ERROR_INVALID_VALUE
                       : refusal || is_in_stream(call) ? refusal
                                                       : retire_for_free(address));
}

void allocation_freed(const struct cupatch_call *call)
{
    if (call->result != CUDA_ERROR_INVALID_VALUE || !frees_device_memory(call))
        return;
    lock_take(&memcheck_lock);
    bool is_told = guard_at(number_argument(call, 0));
    lock_release(&memcheck_lock);
    if (!is_told)
        error_in_free(call, number_argument(call, 0), NULL);
}
