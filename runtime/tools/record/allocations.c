/* Allocations of every kind. Host memory enters the recording once the device can reach it. */
#include "tools/record/host_visible.h"

static struct record_memory describe(const struct recorded_call *current, uint64_t address)
{
    bool ordered = takes_stream(current);
    return (struct record_memory){
        .address = address,
        .kind = current->captured ? MEMORY_GRAPH : (ordered ? MEMORY_POOL : MEMORY_DEVICE),
        .context = ordered ? 0 : context_named(current->context),
        .stream = ordered ? current->stream : 0,
        .flags = current->captured ? RECORD_CAPTURED : 0,
    };
}

static void add_region(uint64_t address, enum region_kind kind)
{
    struct allocation *allocation = allocation_at(address);
    if (allocation)
        host_visible_add(allocation, address, allocation->bytes, kind);
}

void emit_graph_memory(uint64_t address, uint64_t size)
{
    struct record_memory memory = {address, size, .kind = MEMORY_GRAPH};
    if (size > 0)
        emit(RECORD_ALLOCATE, &memory, sizeof memory, NULL, 0);
}

void emit_block(const struct memory_block *block, enum block_event event)
{
    struct record_block record = {block->start, block->bytes, event, block->is_tensor};
    if (block->device == NO_DEVICE)
        return;
    const struct stack *own = file_use_stack(block->stack);
    emit(RECORD_BLOCK, &record, sizeof record, NULL, 0);
    file_use_stack(own);
}

void allocate_exit(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    uint64_t address = field_number(output_field(call, 0));
    struct record_memory memory = describe(current, address);
    const struct allocation *allocation = current->captured ? NULL : allocation_at(address);
    memory.size = allocation ? allocation->bytes : number_in_role(call, ROLE_SIZE);
    if (!address || memory.size == 0)
        return;

    bool from_own_pool = memory.kind == MEMORY_POOL && field_parameter(call, "pool").type;
    if (from_own_pool && unlocked(address_attribute(address, CU_POINTER_ATTRIBUTE_IS_MANAGED)))
        add_region(address, REGION_MANAGED);
    else if (from_own_pool
             && unlocked(address_attribute(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE))
                    == CU_MEMORYTYPE_HOST)
        add_region(address, REGION_PINNED);
    else
        emit(RECORD_ALLOCATE, &memory, sizeof memory, NULL, 0);
}

void allocate_host_exit(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    enum meaning meaning = meaning_of(call->function);
    if (number_in_role(call, ROLE_SIZE) > 0)
        add_region(meaning == MEANING_REGISTERS_HOST ? number_argument(call, 0)
                                                     : field_number(output_field(call, 0)),
                   meaning == MEANING_ALLOCATES_MANAGED ? REGION_MANAGED
                   : meaning == MEANING_REGISTERS_HOST  ? REGION_REGISTERED
                                                        : REGION_PINNED);
}

/* A region goes with its allocation. The driver waits for the memory's context before it frees,
 * unless the memory is a pool's or a graph's, which has none. */
void free_enter(struct recorded_call *current)
{
    uint64_t address = number_argument(current->call, 0);
    const struct allocation *allocation = allocation_at(address);
    struct region *region = host_visible_find(address);
    current->frees_region = region != NULL;
    current->free_waits = allocation && allocation->context && !takes_stream(current);
    if (current->free_waits) {
        file_use_context(current->context_name = context_named(allocation->context));
        current->stream = RECORD_ALL_STREAMS;
        scans_before_wait(current);
    }
    if (region)
        host_visible_mark_ending(region, NULL);
}

static void emit_wait_of_free(const struct recorded_call *current)
{
    emit_value(RECORD_WAIT, RECORD_ALL_STREAMS);
    scans_after_wait(current, true);
}

/* Memory that is unregistered is still there, and the program may go on to read its results. */
void allocation_ended(struct recorded_call *current, struct region *region)
{
    if (current && current->busy && current->free_waits && region->kind == REGION_REGISTERED
        && region->scanned) {
        region->ending = 0;
        emit_wait_of_free(current);
    }
    host_visible_remove(region);
}

void free_exit(struct recorded_call *current)
{
    struct record_memory memory = describe(current, number_argument(current->call, 0));
    if (current->free_waits)
        emit_wait_of_free(current);
    if (memory.address && !current->frees_region)
        emit(RECORD_FREE, &memory, sizeof memory, NULL, 0);
}

void show_host_exit(struct recorded_call *current)
{
    uint64_t address = number_argument(current->call, 1);
    struct region *region = host_visible_find(address);
    if (field_number(output_field(current->call, 0)) != address)
        emit_gap(0, "registered memory has another address on the device");
    else if (region)
        host_visible_expose(region, TO_ALL);
}
