/*
 * Gives a window the objects that were made before it. Contexts, streams, mappings and blocks come
 * from the model. Arrays and textures come from the calls that made them, which are kept while they
 * live. Replay makes an event when it first meets one, and code and graphs are stored as they are
 * used.
 */
#include <stdio.h>

#include "api/table.h"
#include "cuda/textures.h"
#include "tools/record/host_visible.h"

/* The call that made an array, a level or plane of one, a texture or a surface. */
struct kept_call {
    const struct cupatch_function *function;
    const char *type;
    uint64_t handle, context;
    uint64_t whole; /* the array that it is a part of, or 0 */
    struct record_call record;
    struct buffer bytes;
};

static struct old_objects {
    struct ARRAY(struct kept_call) calls; /* the oldest first */
    uint64_t limits;                      /* a bit for each that has been set in any context */
    const char *doubt;
} old;

void old_objects_after_fork(void)
{
    old = (struct old_objects){0};
}

void old_objects_doubt(const char *cause)
{
    old.doubt = old.doubt ? old.doubt : cause;
}

void old_objects_note_limit(int limit)
{
    old.limits |= UINT64_C(1) << (unsigned)limit % 64;
}

/* ---- Between windows ---- */

static bool is_of_type(const struct kept_call *kept, const char *type)
{
    return strcmp(kept->type, type) == 0;
}

static bool is_numbered(const struct kept_call *kept)
{
    return is_of_type(kept, "CUtexObject") || is_of_type(kept, "CUsurfObject");
}

/* Without a type, all of the context go. Each context numbers its own textures. */
static void forget(const char *type, uint64_t handle, uint64_t context)
{
    HOLD_SIGNALS;
    size_t count = 0;
    ARRAY_EACH (kept, &old.calls) {
        bool is_it = type && kept->handle == handle && is_of_type(kept, type)
                  && (!is_numbered(kept) || kept->context == context);
        if (type ? is_it || (kept->whole && kept->whole == handle) : kept->context == context)
            buffer_free(&kept->bytes);
        else
            old.calls.items[count++] = *kept;
    }
    old.calls.count = count;
}

void old_objects_end_context(uint64_t context)
{
    forget(NULL, 0, context);
}

static void keep(struct recorded_call *current, const char *type)
{
    const struct cupatch_call *call = current->call;
    struct kept_call kept = {
        call->function,
        type,
        field_number(output_field(call, 0)),
        current->context_name,
        .whole = meaning_of(call->function) == MEANING_ASKS ? number_argument(call, 1) : 0,
    };
    forget(type, kept.handle, kept.context);
    HOLD_SIGNALS;
    if (described_take(current, &kept.record))
        buffer_append(&kept.bytes, current->bytes.data, current->bytes.size);
    if (kept.bytes.size == 0 || !array_push(&old.calls, kept)) {
        old_objects_doubt("an array or a texture could not be described");
        buffer_free(&kept.bytes);
    }
}

static const char *type_ended_by(const struct cupatch_function *function)
{
    return has_trait(function, TRAIT_DESTROYS) ? function->parameters->type->name : NULL;
}

/* Texture references, and the launches that take their parameters in calls of their own. */
static bool sets_hidden_state(const struct cupatch_function *function)
{
    static const char *const types[] = {"CUtexref", "CUsurfref", "CUfunction"};
    const char *made = type_made_by(function);
    const char *type =
        made || function->parameter_count == 0 ? made : function->parameters->type->name;
    for (size_t i = 0; type && has_trait(function, TRAIT_REPLAYED) && i < COUNT_OF(types); i++) {
        if (strcmp(type, types[i]) == 0)
            return true;
    }
    return false;
}

bool old_objects_want(const struct cupatch_function *function)
{
    switch (meaning_of(function)) {
    case MEANING_ALLOCATES_IN_STREAM:
    case MEANING_ALLOCATES_MANAGED:
    case MEANING_ALLOCATES_HOST:
    case MEANING_REGISTERS_HOST:
    case MEANING_GETS_DEVICE_POINTER:
    case MEANING_GETS_VARIABLE:
    case MEANING_GETS_MANAGED_VARIABLE:
    case MEANING_SETS_LIMIT:
        return true;
    case MEANING_CREATES_ARRAY:
    case MEANING_DESTROYS_ARRAY:
    case MEANING_DESTROYS_OBJECT:
    case MEANING_CONFIGURES:
    case MEANING_ASKS:
        return is_array_or_texture(type_made_by(function))
            || is_array_or_texture(type_ended_by(function)) || sets_hidden_state(function);
    default:
        return has_trait(function, TRAITS_OUTSIDE);
    }
}

/* The regions of host-visible memory are followed from the start. */
static record_handler *const region_handlers[MEANING_COUNT] = {
    [MEANING_ALLOCATES_IN_STREAM] = allocate_exit,
    [MEANING_ALLOCATES_MANAGED] = allocate_host_exit,
    [MEANING_ALLOCATES_HOST] = allocate_host_exit,
    [MEANING_REGISTERS_HOST] = allocate_host_exit,
    [MEANING_GETS_DEVICE_POINTER] = show_host_exit,
};

static void doubt_function(const struct cupatch_function *function)
{
    static char cause[128];
    if (!old.doubt)
        snprintf(cause, sizeof cause, "the program called %s, whose effect a window cannot hold",
                 function->name);
    old_objects_doubt(cause);
}

void old_objects_note(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    enum meaning meaning = meaning_of(call->function);
    const char *made = type_made_by(call->function);
    const char *ended = type_ended_by(call->function);
    if (region_handlers[meaning]) {
        if (!recorder_writer())
            region_handlers[meaning](current);
    } else if (meaning == MEANING_GETS_VARIABLE || meaning == MEANING_GETS_MANAGED_VARIABLE) {
        variables_note_asked(current);
    } else if (meaning == MEANING_SETS_LIMIT) {
        old_objects_note_limit((int)number_argument(call, 0));
    } else if (has_trait(call->function, TRAITS_OUTSIDE) || sets_hidden_state(call->function)) {
        doubt_function(call->function);
    } else if (is_array_or_texture(made)) {
        keep(current, made);
    } else {
        forget(ended, number_argument(call, 0), current->context_name);
    }
}

/* ---- As a window opens. No other thread is in a call that makes or ends an object. ---- */

static bool is_on_its_device(const struct recorded_call *current, const struct context *context)
{
    return context && context->device == current->context->device;
}

static void emit_limits(const struct context *context)
{
    for (int limit = 0; limit < 64 && old.limits >> limit; limit++) {
        size_t value = 0;
        if (!(old.limits >> limit & 1)
            || unlocked(cuda.cuCtxPushCurrent_v2(context->object.handle)) != 0)
            continue;
        int status = unlocked(cuda.cuCtxGetLimit(&value, limit));
        unlocked(cuda.cuCtxPopCurrent_v2(&(void *){NULL}));
        if (status == 0)
            emit_limit(context_named(context), limit, value);
    }
}

static void emit_contexts_and_streams(const struct recorded_call *current)
{
    struct cuda_objects contexts = objects_list(KIND_CONTEXT);
    struct cuda_objects streams = objects_list(KIND_STREAM);
    ARRAY_EACH (each, &contexts) {
        const struct context *context = (const struct context *)*each;
        if (context->host == context && is_on_its_device(current, context))
            emit_limits(context);
    }
    ARRAY_EACH (each, &streams) {
        const struct stream *stream = (const struct stream *)*each;
        unsigned flags = 0;
        if (is_on_its_device(current, stream->context)
            && unlocked(cuda.cuStreamGetFlags(stream->object.handle, &flags)) == 0)
            emit_stream(stream, flags, 0);
    }
    file_use_context(current->context_name);
    array_free(&contexts);
    array_free(&streams);
}

#define EMIT_CALL(current, symbol, ...)                                                            \
    described_emit(current, symbol, (const void *const *)(const uint64_t[]){__VA_ARGS__})

/* Its handle is given as often as the program holds it, and at least for its mappings' sake. */
static void emit_physical(struct recorded_call *current, const struct allocation *physical,
                          const struct cuda_objects *mappings)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = physical->device};
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    CUmemAccessDesc access = {.location = location, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    uint64_t handle = physical->start;
    uint64_t holds = 1;
    EMIT_CALL(current, "cuMemCreate", (uintptr_t)&handle, physical->bytes, (uintptr_t)&properties,
              0);
    ARRAY_EACH (each, mappings) {
        const struct allocation *mapping = (const struct allocation *)*each;
        struct record_memory range = {mapping->start, mapping->bytes, .kind = MEMORY_MAPPED};
        if (mapping->physical != physical)
            continue;
        emit(RECORD_ALLOCATE, &range, sizeof range, NULL, 0);
        EMIT_CALL(current, "cuMemMap", range.address, range.size, 0, handle, 0);
        EMIT_CALL(current, "cuMemSetAccess", range.address, range.size, (uintptr_t)&access, 1);
        for (; holds < physical->holds; holds++)
            EMIT_CALL(current, "cuMemRetainAllocationHandle", (uintptr_t)&handle, range.address);
    }
    if (physical->holds == 0)
        EMIT_CALL(current, "cuMemRelease", handle);
}

static void emit_mappings(struct recorded_call *current)
{
    struct cuda_objects allocations = objects_list(KIND_ALLOCATION);
    struct cuda_objects mappings = {0};
    ARRAY_EACH (each, &allocations) {
        if (((const struct allocation *)*each)->physical)
            array_push(&mappings, *each);
    }
    ARRAY_EACH (each, &allocations) {
        const struct allocation *physical = (const struct allocation *)*each;
        if (physical->space == SPACE_PHYSICAL && physical->device == current->context->device)
            emit_physical(current, physical, &mappings);
    }
    if (allocations.failed || mappings.failed)
        emit_gap(0, "the recorder ran out of memory");
    array_free(&mappings);
    array_free(&allocations);
}

static void emit_array_contents(const struct kept_call *array)
{
    struct record_copy shape;
    struct buffer rows = {0};
    if (!unlocked(array_shape((void *)array->handle, &shape))) {
        emit_gap(0, ARRAY_WITHOUT_SHAPE);
        return;
    }
    struct record_copy upload = array_upload(array->handle, shape);
    bool has_room =
        buffer_extend(&rows, bytes_times(bytes_times(shape.width, shape.height), shape.depth));
    if (has_room && unlocked(array_read((void *)array->handle, &shape, rows.data, NULL)) == 0) {
        file_use_context(array->context);
        emit_data(RECORD_COPY, &upload, sizeof upload, rows.data, rows.size);
    } else {
        emit_gap(0, "an array that is older than the window could not be read");
    }
    buffer_free(&rows);
}

/* A program may free what a texture reads, and keep the texture. */
static bool has_its_resource(const struct kept_call *object)
{
    const CUDA_RESOURCE_DESC *resource =
        (const void *)(object->bytes.data + object->record.arguments[1]);
    uint64_t place = resource->res.linear.devPtr;
    if (resource->resType >= CU_RESOURCE_TYPE_LINEAR)
        return allocation_at(place) != NULL;
    ARRAY_EACH (kept, &old.calls) {
        if (kept->handle == place && !is_numbered(kept))
            return true;
    }
    return false;
}

static void emit_kept(struct recorded_call *current, struct kept_call *kept)
{
    if (!is_on_its_device(current, object_of(KIND_CONTEXT, (void *)kept->context))
        || (is_numbered(kept) && !has_its_resource(kept)))
        return;
    snapshot_follow_pointers(kept->bytes.data, kept->bytes.size);
    snapshot_save(current);
    kept->record.symbol = emit_name(kept->function->symbol);
    file_use_context(kept->context);
    emit(RECORD_CALL, &kept->record, (2 + kept->function->parameter_count) * sizeof(uint64_t),
         kept->bytes.data, kept->bytes.size);
    if (is_of_type(kept, "CUarray"))
        emit_array_contents(kept);
}

void old_objects_emit(struct recorded_call *current)
{
    snapshot_clear();
    if (old.doubt)
        emit_gap(0, "before the window, %s", old.doubt);
    if (!current->context)
        return;
    recorder_accepts_device(current->context->device);
    emit_contexts_and_streams(current);
    emit_mappings(current);
    host_visible_renew();
    snapshot_list(current);

    struct memory_blocks blocks = blocks_list();
    ARRAY_EACH (block, &blocks)
        emit_block(block, BLOCK_OLD);
    array_free(&blocks);
    variables_use_asked(current);
    ARRAY_EACH (kept, &old.calls)
        emit_kept(current, kept);
}
