/* Each pointer that the driver gets is to a fresh copy, as long as the description demands; each
 * handle is one that the driver gave for that type; and each address lies in the recording's
 * memory. */
#include "replay/order.h"

#include <string.h>

#include "api/table.h"
#include "cuda/call_walk.h"
#include "cuda/host_nodes.h"
#include "replay/find.h"

#define SPARE_BYTES 64
#define MAX_SKIPPED_OBJECTS 65536 /* an extract has only the objects that its launch uses */

/* A handle that the call will give, or a list of them that the driver will point to. */
struct handle_output {
    struct argument_ref ref;
    uint64_t recorded;
    const uint64_t *list;
    size_t count;
};

/* A recorded call, while its arguments are translated for this process. */
struct replayed_call {
    struct call_walk walk;
    struct replay *replay;
    struct error *error;
    const struct record *record; /* NULL for a launch's attributes */
    struct ARRAY(void *) copies;
    struct ARRAY(struct handle_output) outputs;
    const struct cupatch_function *function; /* NULL as `record` is */
    struct ranges awaited;                   /* the recorded words that a stream is to wait for */
};

static bool refuse(struct replayed_call *call, const struct argument_ref *ref)
{
    return (ref->value.type->kind == CUPATCH_POINTER && !field_number(ref->value))
        || recording_damaged(call->error, "a call has an argument that it cannot have");
}

static bool translate_handle(struct replayed_call *call, const struct argument_ref *ref)
{
    uint64_t recorded = field_number(ref->value);
    void *actual = NULL;
    bool found = true;
    if (ref->output) {
        array_push(&call->outputs, {*ref, .recorded = recorded});
    } else if (ref_is(ref, "CUcontext")) {
        const struct replay_context *context = context_find(call->replay, recorded);
        actual = recorded ? (context ? context : call->replay->context)->handle : NULL;
    } else if (ref_is(ref, "CUfunction")) {
        const struct replayed_kernel *kernel = kernel_for(call->replay, recorded);
        found = kernel != NULL;
        actual = kernel ? kernel->function : NULL;
    } else if (ref_is(ref, "CUmodule")) {
        const struct replayed_module *module = map_get(&call->replay->modules, recorded);
        actual = module ? module->handle : NULL;
    } else {
        found = handle_for(ref->value.type->name, recorded, &actual, call->error);
    }
    field_store(ref->value, (uintptr_t)actual);
    return found;
}

static bool translate_address(struct replayed_call *call, const struct argument_ref *ref)
{
    uint64_t recorded = ref->output ? 0 : field_number(ref->value);
    uint64_t actual =
        recorded ? memory_locate((struct range){recorded, 1}, RESERVED, call->error) : 0;
    size_t awaited = call->function ? walk_awaited_size(&call->walk, call->function) : 0;
    if (awaited && call->replay->search)
        return error_set(call->error, "a stream waits for a word of memory, which later work may "
                                      "write, so its launches cannot be run one at a time");
    if (awaited && !array_push(&call->awaited, {recorded, awaited}))
        return error_set(call->error, "out of memory");
    field_store(ref->value, actual);
    return actual || !recorded;
}

/* Leads a pointer to a copy of the bytes, and gives that. Zeros follow it, so text ends. */
static void *point_to_copy(struct replayed_call *call, struct field pointer, const void *bytes,
                           size_t size)
{
    void *copy = calloc(1, size + SPARE_BYTES);
    field_store(pointer, (uintptr_t)copy);
    if (copy && array_push(&call->copies, copy))
        return memcpy(copy, bytes, size);
    free(copy);
    error_format(call->error, "out of memory");
    return NULL;
}

/* The recorded bytes that a pointer stands for. NULL, with an error, if they are not there. */
static const void *block_of(const struct replayed_call *call, struct field pointer, uint64_t *size)
{
    const struct record *record = call->record;
    uint64_t offset = field_number(pointer);
    if (record && offset >= sizeof *size && offset <= record->size && offset % sizeof *size == 0) {
        memcpy(size, record->bytes + offset - sizeof *size, sizeof *size);
        if (*size <= record->size - offset)
            return record->bytes + offset;
    }
    (void)recording_damaged(call->error, "a call lacks its data");
    return NULL;
}

static bool translate_pointer(struct replayed_call *call, const struct argument_ref *ref)
{
    uint64_t size = 0;
    const void *block = block_of(call, ref->value, &size);
    if (block && ref->role == REF_LENT) {
        array_push(&call->outputs, {*ref, .list = block, size / sizeof(uint64_t)});
        field_store(ref->value, 0);
        return true;
    }
    void *copy = block ? point_to_copy(call, ref->value, block, size) : NULL;
    if (!copy || ref->role == REF_TEXT)
        return copy != NULL;
    return ref_count(ref) <= size / ref_element_size(ref)
             ? walk_elements(&call->walk, ref, copy, ref_count(ref))
             : recording_damaged(call->error, "a call's array is too short");
}

static bool translate_kernel_node(struct replayed_call *call, struct field node)
{
    uint64_t size = 0;
    const struct replayed_kernel *kernel = kernel_for(call->replay, number_member(node, "func"));
    const char *bytes = kernel ? block_of(call, field_member(node, "kernelParams"), &size) : NULL;
    struct launch_parameters *parameters =
        bytes ? kernel_parameters(kernel, bytes, size, call->error) : NULL;
    if (!parameters)
        return false;
    field_store(field_member(node, "func"), (uintptr_t)kernel->function);
    field_store(field_member(node, "kernelParams"), (uintptr_t)parameters->pointers);
    field_store(field_member(node, "extra"), 0);
    field_store(field_member(node, "kern"), 0);
    field_store(field_member(node, "ctx"), 0);
    return true;
}

static bool check_copy_end(struct replayed_call *call, const struct argument_ref *ref,
                           const struct copy *copy, struct copy_end end)
{
    return end.type == CU_MEMORYTYPE_DEVICE ? bounds_locate(copy, &end, call->error)
                                            : end.type == CU_MEMORYTYPE_ARRAY || refuse(call, ref);
}

static bool translate(struct call_walk *walk, const struct argument_ref *ref)
{
    struct replayed_call *call = walk->context;
    struct field value = ref->value;
    switch (ref->role) {
    case REF_HANDLE:
        return translate_handle(call, ref);
    case REF_ADDRESS:
        return translate_address(call, ref);
    case REF_TARGET:
    case REF_LENT:
    case REF_TEXT:
        return !field_number(value) || translate_pointer(call, ref);
    case REF_SPARE:
        field_store(value, 0);
        return value.type->kind != CUPATCH_POINTER || value.type->target->kind != CUPATCH_HANDLE
            || point_to_copy(call, value, "", 0);
    case REF_STRUCT:
    case REF_ANY_NODE:
        return (ref->output || !ref_is(ref, "CUDA_MEMSET_NODE_PARAMS")
                || bounds_check_memset(copy_of_memset(value.bytes), call->error))
            && walk_members(walk, ref);
    case REF_KERNEL_NODE:
        return translate_kernel_node(call, value);
    case REF_HOST_NODE:
        field_store(field_member(value, "fn"), (uintptr_t)host_node);
        field_store(field_member(value, "ctx"), 0);
        return true;
    case REF_COPY_NODE: {
        struct copy copy = copy_of_shape(value.bytes);
        return check_copy_end(call, ref, &copy, copy.from)
            && check_copy_end(call, ref, &copy, copy.to) && walk_members(walk, ref);
    }
    case REF_LOCATION:
        if (number_member(value, "type") == CU_MEM_LOCATION_TYPE_DEVICE)
            field_store(field_member(value, "id"), 0);
        return true;
    default:
        return refuse(call, ref);
    }
}

static void call_free(struct replayed_call *call)
{
    ARRAY_EACH (copy, &call->copies)
        free(*copy);
    array_free(&call->copies);
    array_free(&call->outputs);
    array_free(&call->awaited);
}

bool attributes_translate(struct replay *replay, CUlaunchAttribute *attributes, size_t count)
{
    struct replayed_call call = {{translate, .context = &call}, replay, .error = replay->error};
    bool translated = count == 0 || walk_launch_attributes(&call.walk, attributes, count);
    call_free(&call);
    return translated;
}

/* Graphs in a list are the bodies of the conditional node that the call gave first. */
static bool bind_list(struct replayed_call *call, const struct handle_output *output)
{
    struct field list = output->ref.value;
    struct field first = call->outputs.items->ref.value;
    for (size_t i = 0; field_number(list) && i < output->count && i < ref_count(&output->ref);
         i++) {
        void *actual = (void *)field_number(field_element(list, i));
        if (first.type->kind == CUPATCH_HANDLE && strcmp(list.type->target->name, "CUgraph") == 0)
            handle_add_part(first, actual);
        if (!handle_bind(list.type->target->name, output->list[i], actual, call->error))
            return false;
    }
    return true;
}

static bool is_given_to_kernels(const struct argument_ref *ref, void *actual)
{
    uint64_t flags = 0;
    return ref_is(ref, "CUgraphConditionalHandle")
        || (strcmp(ref->value.type->name, "CUgraphExec") == 0
            && drive(cuGraphExecGetFlags, actual, &flags) == 0
            && flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH);
}

/* An array that is asked for is a level or a plane of the call's second argument. */
static bool bind_outputs(struct replayed_call *call, const struct cupatch_function *function,
                         uint64_t *arguments)
{
    ARRAY_EACH (output, &call->outputs) {
        const struct argument_ref *ref = &output->ref;
        void *actual = (void *)field_number(ref->value);
        if (ref_is(ref, "CUarray") && meaning_of(function) == MEANING_ASKS)
            handle_add_part((struct field){function->parameters[1].type, &arguments[1]}, actual);
        if (ref->role == REF_HANDLE && is_given_to_kernels(ref, actual)
            && !addresses_add_handle(output->recorded, (uintptr_t)actual))
            return error_set(call->error, "out of memory");
        if (ref->role == REF_LENT
                ? !bind_list(call, output)
                : !handle_bind(ref->value.type->name, output->recorded, actual, call->error))
            return false;
    }
    return !call->outputs.failed || error_set(call->error, "out of memory");
}

/* Objects that were made only to use up their numbers: by number, type and context. */
static struct map skipped;

void calls_clear(void)
{
    map_free(&skipped);
}

static uint64_t skipped_key(const struct replayed_call *call, const struct handle_output *output,
                            uint64_t number)
{
    return number ^ call->replay->context->serial << 48
         ^ (uint64_t)ref_is(&output->ref, "CUtexObject") << 47;
}

/* Kernels get a texture or surface as a small number, which cannot be found among their parameters.
 * So the object is made again until it has the number that it had. */
static bool call_until_same(struct replayed_call *call, const struct cupatch_function *function,
                            const uint64_t *arguments)
{
    const struct handle_output *first = call->outputs.items;
    bool is_texture = first && ref_is(&first->ref, "CUtexObject");
    bool numbered = is_texture || (first && ref_is(&first->ref, "CUsurfObject"));
    if (numbered && map_get(&skipped, skipped_key(call, first, first->recorded))) {
        map_put(&skipped, skipped_key(call, first, first->recorded), NULL);
        (is_texture ? cuda.cuTexObjectDestroy : cuda.cuSurfObjectDestroy)(first->recorded);
    }
    for (int tries = 0; tries < MAX_SKIPPED_OBJECTS; tries++) {
        if (!driver_check(function->symbol, driver_call(function, arguments), call->error))
            return false;
        if (!numbered || field_number(first->ref.value) == first->recorded)
            return true;
        map_put(&skipped, skipped_key(call, first, field_number(first->ref.value)), &skipped);
    }
    return error_set(call->error, "%s does not give the number that it gave when recorded",
                     function->name);
}

static bool make_call(struct replayed_call *call)
{
    const struct cupatch_function *function = call->function;
    enum meaning meaning = meaning_of(function);
    struct record_call words = call->record->call;
    uint64_t *arguments = words.arguments;
    if (meaning == MEANING_SETS_MEMORY
        && !bounds_check_memset(copy_of_memset_words(function, arguments), call->error))
        return false;
    if (!walk_arguments(&call->walk, function, arguments, arguments))
        return false;

    /* One thread does the work of all, so no capture may forbid what another thread did. */
    for (uint32_t i = 0; meaning == MEANING_BEGINS_CAPTURE && i < function->parameter_count; i++) {
        if (strcmp(function->parameters[i].name, "mode") == 0)
            arguments[i] = CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    if (has_trait(function, TRAIT_DESTROYS))
        handle_release(function->parameters->type->name, call->record->call.arguments[0]);
    /* In a file that names no contexts, one stands for all. The driver refuses to set a heap that
     * has been used. */
    size_t limit = 0;
    if (meaning == MEANING_SETS_LIMIT && cuda.cuCtxGetLimit(&limit, (int)arguments[0]) == 0
        && limit == arguments[1])
        return true;
    if (meaning == MEANING_ENDS_CAPTURE && words.result != 0)
        return driver_call(function, arguments) != NO_SUCH_FUNCTION;

    /* The first version's recorder left host nodes where they were. */
    struct added_edges edges = {0};
    if (call->replay->reader->header.version > 1)
        host_nodes_isolate(graph_copied_by(function, arguments), &edges);
    bool made = call_until_same(call, function, arguments);
    host_nodes_restore(&edges);
    return made && bind_outputs(call, function, arguments);
}

static uint64_t event_among(const struct cupatch_function *function, const uint64_t *arguments)
{
    for (uint32_t i = 0; i < function->parameter_count; i++) {
        const struct cupatch_type *type = function->parameters[i].type;
        if (type->kind == CUPATCH_HANDLE && strcmp(type->name, "CUevent") == 0)
            return arguments[i];
    }
    return 0;
}

static bool is_captured(const struct replay *replay, uint64_t stream)
{
    return stream && contexts_capture(replay) && stream_captures(handle_find("CUstream", stream));
}

static uint64_t stream_among(const struct cupatch_function *function, const uint64_t *arguments)
{
    unsigned index = parameter_with(function, ROLE_STREAM);
    return index == NO_PARAMETER ? 0 : arguments[index];
}

static bool take_turn(struct replay *replay, const struct cupatch_function *function,
                      const uint64_t *arguments)
{
    uint64_t recorded = stream_among(function, arguments);
    void *stream = NULL;
    return !replay->search || !accesses_memory(function) || is_captured(replay, recorded)
        || (stream_for(recorded, &stream, replay->error) && find_before_work(replay, stream));
}

/* A memset of nothing follows no other work. */
static bool sends_work(const struct cupatch_function *function, const uint64_t *arguments)
{
    if (meaning_of(function) != MEANING_SETS_MEMORY)
        return accesses_memory(function);
    struct copy fill = copy_of_memset_words(function, arguments);
    return copy_bytes(&fill) > 0;
}

/* Tells order.c what the call has sent, or waited for. */
static bool note_order(const struct replayed_call *call, const uint64_t *arguments)
{
    struct replay *replay = call->replay;
    const struct cupatch_function *function = call->function;
    enum meaning meaning = meaning_of(function);
    unsigned index = parameter_with(function, ROLE_STREAM);
    uint64_t stream = stream_among(function, arguments);
    uint64_t event = event_among(function, arguments);
    bool of_event = has_trait(function, TRAIT_OF_EVENT);
    if (!host_visible_note_gate(replay, &call->awaited))
        return false;
    replay->next_gate = 0;
    if (meaning == MEANING_DESTROYS_STREAM)
        order_forget_stream(arguments[0]);
    else if (meaning == MEANING_WAITS)
        order_wait_event(replay, event);
    else if (of_event && (index == NO_PARAMETER || is_captured(replay, stream)))
        order_forget_event(event);
    else if (event && index != NO_PARAMETER && !is_captured(replay, stream))
        return (of_event ? order_record_event : order_follow_event)(replay, event, stream);
    else if (sends_work(function, arguments) && !is_captured(replay, stream))
        return (call->awaited.count ? order_add_hold(replay, stream)
                                    : order_add_work(replay, stream, 0))
            && (meaning == MEANING_WAITS_FOR_VALUE || host_visible_after_work(replay));
    return true;
}

bool play_call(struct replay *replay, const struct record *record)
{
    const uint64_t *arguments = record->call.arguments;
    const char *symbol = index_name(replay->index, record->call.symbol);
    const struct cupatch_function *function = index_function(replay->index, record);
    enum meaning meaning = function ? meaning_of(function) : MEANING_UNKNOWN;
    if (meaning == MEANING_UNKNOWN
        || !has_trait(function, meaning == MEANING_WAITS ? TRAIT_OF_EVENT : TRAIT_REPLAYED))
        return error_set(replay->error, "%s cannot be replayed; use a newer cupatch", symbol);

    struct replayed_call call = {{translate, .context = &call},
                                 replay,
                                 replay->error,
                                 .record = record,
                                 .function = function};
    bool made = take_turn(replay, function, arguments) && make_call(&call);
    replay->context->captures +=
        (meaning == MEANING_BEGINS_CAPTURE) - (meaning == MEANING_ENDS_CAPTURE);
    if (made && meaning == MEANING_UNMAPS)
        memory_unmapped((struct range){arguments[0], arguments[1]});
    made = made && note_order(&call, arguments);
    call_free(&call);
    return made;
}
