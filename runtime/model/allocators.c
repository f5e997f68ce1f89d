/* The driver's allocators. Each reserves room as it starts, so that threads cannot share
 * the last. */
#include "model/internal.h"

/* What a call is about to allocate. It waits in the call's scratch words. */
struct __attribute__((may_alias)) request {
    uint64_t bytes;
    struct context *context;
    int device;
    enum cupatch_memory_kind kind;
    enum allocation_space space;
    bool reserved;
};

_Static_assert(sizeof(struct request) <= CUPATCH_SCRATCH_WORDS * sizeof(uint64_t), "");

/* A locality domain has its device in the first byte of the id. */
static int device_of_location(const CUmemLocation *location)
{
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN)
        return device_checked((uint8_t)location->id);
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? device_checked((unsigned)location->id)
                                                         : NO_DEVICE;
}

static int device_at(struct field location)
{
    return location.type ? device_of_location(location.bytes) : NO_DEVICE;
}

/* Managed memory may move to a device, wherever its pool prefers it to be. */
int device_of_pool_properties(const CUmemPoolProps *properties)
{
    int device = device_of_location(&properties->location);
    bool is_managed = properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
    return device == NO_DEVICE && is_managed ? device_of_thread() : device;
}

/* Its second argument is a device, a location that a type follows, or properties that hold both. */
void pool_got(struct cupatch_call *call)
{
    if (!call_succeeded(call))
        return;
    struct field target = field_element(field_argument(call, 1), 0);
    struct field inner = field_member(target, "location");
    int device = target.type ? device_at(inner.type ? inner : target)
                             : device_checked(number_argument(call, 1));
    uint64_t type = inner.type ? number_member(target, "allocType") : number_argument(call, 2);
    global_lock();
    struct memory_pool *pool = object_of(KIND_POOL, output_argument(call, 0));
    if (pool || (pool = object_new(KIND_POOL, output_argument(call, 0)))) {
        pool->device = device;
        pool->is_managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
        object_renew(&pool->object);
        object_publish(&pool->object);
    }
    global_unlock();
}

void pool_destroyed(struct cupatch_call *call)
{
    object_destroyed(call, KIND_POOL);
}

static int device_in_stream(const struct cupatch_call *call)
{
    const struct memory_pool *pool =
        allocator_names_pool(call) ? object_of(KIND_POOL, pointer_argument(call, 2)) : NULL;
    if (pool && (pool->device != NO_DEVICE || !pool->is_managed))
        return pool->device;
    const struct context *context = context_of_stream(stream_argument(call));
    return context ? context->device : device_of_thread();
}

static uint64_t pitched_bytes(const struct cupatch_call *call, uint64_t pitch)
{
    return bytes_times(pitch, number_in_role(call, ROLE_HEIGHT));
}

static void take_context(struct request *request, bool on_device)
{
    const struct context *context = context_of_thread();
    request->context = context ? context->host : NULL;
    if (on_device)
        request->device = context ? context->device : device_of_thread();
}

static void decode(struct request *request, const struct cupatch_call *call)
{
    request->bytes = number_in_role(call, ROLE_SIZE);
    switch (meaning_of(call->function)) {
    case MEANING_ALLOCATES_IN_STREAM:
        request->kind = CUPATCH_MEMORY_POOL;
        request->device = device_in_stream(call);
        return;
    case MEANING_CREATES_PHYSICAL:
        request->space = SPACE_PHYSICAL;
        request->device =
            device_at(field_member(field_doubted(field_argument(call, 2)), "location"));
        return;
    case MEANING_CREATES_ARRAY:
        request->space = SPACE_ARRAYS;
        request->bytes =
            array_bytes(field_doubted(field_argument(call, 1)), number_argument(call, 2));
        break;
    case MEANING_ALLOCATES_MANAGED:
        request->kind = CUPATCH_MEMORY_MANAGED;
        break;
    case MEANING_ALLOCATES_HOST:
    case MEANING_REGISTERS_HOST:
        request->kind = CUPATCH_MEMORY_PINNED;
        break;
    default:
        if (allocator_is_pitched(call)) {
            uint64_t width = bytes_plus(number_in_role(call, ROLE_WIDTH), USUAL_PITCH_STEP - 1);
            request->bytes = pitched_bytes(call, width - width % USUAL_PITCH_STEP);
        }
    }
    take_context(request, request->kind != CUPATCH_MEMORY_PINNED);
}

/* What is captured is allocated and freed when its graph is launched. */
static bool is_captured(const struct cupatch_call *call)
{
    return has_role(call->function, ROLE_STREAM)
        && stream_state(stream_argument(call)) == STREAM_CAPTURES;
}

static struct allocation allocation_wanted(const struct request *request)
{
    return (struct allocation){
        .space = request->space,
        .kind = request->kind,
        .bytes = request->bytes,
        .device = request->device,
        .context = request->context,
    };
}

static void offer(struct cupatch_call *call, const struct request *request)
{
    struct allocation wanted = allocation_wanted(request);
    RAISE(allocating, call, &wanted);
}

void memory_allocating(struct cupatch_call *call)
{
    struct request *request = (struct request *)call->scratch;
    *request = (struct request){.device = NO_DEVICE};
    if (!is_captured(call))
        decode(request, call);
    request->reserved = request->bytes > 0 && memory_reserve(request->device, request->bytes);
    if (request->bytes > 0 && !request->reserved) {
        memory_report_failure(request->device, request->bytes, true);
        clear_allocation(call);
        cupatch_skip(call, CUDA_ERROR_OUT_OF_MEMORY);
    } else if (checks_are_on && request->reserved) {
        offer(call, request);
    }
}

void memory_allocated(struct cupatch_call *call)
{
    const struct request *request = (const struct request *)call->scratch;
    if (!request->reserved)
        return;
    if (!call_succeeded(call)) {
        memory_unreserve(request->device, request->bytes);
        if (call->result == CUDA_ERROR_OUT_OF_MEMORY && !(call->flags & CUPATCH_UNWOUND))
            memory_report_failure(request->device, request->bytes, false);
        return;
    }
    bool registers = meaning_of(call->function) == MEANING_REGISTERS_HOST;
    struct allocation wanted = allocation_wanted(request);
    wanted.start = registers ? number_argument(call, 0) : field_number(output_field(call, 0));
    if (allocator_is_pitched(call))
        wanted.bytes = pitched_bytes(call, field_number(output_field(call, 1)));
    allocation_add(&wanted, request->bytes);
}

void memory_freeing(struct cupatch_call *call)
{
    bool captured = is_captured(call);
    call->scratch[0] = captured ? 0 : objects_mark();
    if (!captured && meaning_of(call->function) == MEANING_FREES)
        RAISE(freeing, call);
}

void memory_freed(struct cupatch_call *call)
{
    enum meaning meaning = meaning_of(call->function);
    enum allocation_space space = meaning == MEANING_DESTROYS_ARRAY    ? SPACE_ARRAYS
                                : meaning == MEANING_RELEASES_PHYSICAL ? SPACE_PHYSICAL
                                                                       : SPACE_ADDRESSES;
    if (call_succeeded(call))
        allocations_drop(space, number_argument(call, 0), number_in_role(call, ROLE_SIZE),
                         call->scratch[0]);
}

void memory_mapped(struct cupatch_call *call)
{
    if (call_succeeded(call))
        allocation_map(number_argument(call, 0), number_argument(call, 1),
                       number_argument(call, 3));
}

void physical_retained(struct cupatch_call *call)
{
    if (call_succeeded(call))
        allocation_retain(field_number(output_field(call, 0)), number_argument(call, 1));
}
