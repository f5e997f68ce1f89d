/* Records a call from its description: its arguments, and all that they point to. */
#include <stdlib.h>
#include <string.h>

#include "api/table.h"
#include "cuda/call_walk.h"
#include "tools/record/host_visible.h"

#define MEMORY_NODE_ARGUMENTS 4 /* those that it has in common with an empty node */

typedef bool visitor(struct call_walk *walk, const struct argument_ref *ref);

/* Gives the offset that stands for a pointer to the bytes. */
static uint64_t append_block(struct buffer *image, const void *bytes, uint64_t size)
{
    buffer_append(image, &size, sizeof size);
    uint64_t offset = image->size;
    buffer_append(image, bytes, size);
    buffer_extend(image, recording_padded(size) - size);
    return offset;
}

static bool visit_handle(struct call_walk *walk, const struct argument_ref *ref)
{
    struct recorded_call *current = walk->context;
    uint64_t handle = field_number(ref->value);
    if (ref_is(ref, "CUstream") && !ref->output) {
        handle = stream_named(current, (void *)handle);
    } else if (ref_is(ref, "CUcontext") && !ref->output) {
        const struct context *context = object_of(KIND_CONTEXT, (void *)handle);
        handle = context ? context_named(context) : handle;
    } else if (ref_is(ref, "CUgraphConditionalHandle")) {
        pageable_note_handle(handle);
    } else if (ref_is(ref, "CUfunction")) {
        const struct parameter_layout *layout = NULL;
        handle = kernel_use(current, unlocked(kernel_of_handle((void *)handle)), &layout);
    } else if (ref_is(ref, "CUmodule")) {
        struct recorded_module *module = module_recorded(object_of(KIND_MODULE, (void *)handle));
        handle = module ? module_use(current, module) : 0;
    }
    field_store(ref->value, handle);
    return handle || !(ref_is(ref, "CUfunction") || ref_is(ref, "CUmodule"));
}

/* A texture may be read by any kernel. */
static bool visit_address(struct call_walk *walk, const struct argument_ref *ref)
{
    const struct recorded_call *current = walk->context;
    struct region *region = host_visible_find(field_number(ref->value));
    snapshot_reach(field_number(ref->value));
    if (region && (has_trait(current->call->function, TRAIT_OF_GRAPH) || current->captured))
        host_visible_expose(region, TO_GRAPHS);
    else if (region && !accesses_memory(current->call->function))
        host_visible_expose(region, TO_ALL);
    return true;
}

static bool visit_target(struct call_walk *walk, const struct argument_ref *ref)
{
    struct recorded_call *current = walk->context;
    const void *target = (const void *)field_number(ref->value);
    if (!target)
        return true;
    uint64_t count = ref_count(ref);
    struct buffer copy = {0};
    buffer_append(&copy, target, count * ref_element_size(ref));
    bool walked =
        !copy.failed && (ref->role == REF_LENT || walk_elements(walk, ref, copy.data, count));
    field_store(ref->value, append_block(&current->bytes, copy.data, copy.size));
    buffer_free(&copy);
    return walked;
}

static bool visit_text(struct call_walk *walk, const struct argument_ref *ref)
{
    struct recorded_call *current = walk->context;
    const char *text = (const char *)field_number(ref->value);
    if (text)
        field_store(ref->value, append_block(&current->bytes, text, strlen(text)));
    return true;
}

static bool visit_kernel_node(struct call_walk *walk, const struct argument_ref *ref)
{
    struct recorded_call *current = walk->context;
    struct field node = ref->value;
    uint64_t handle = number_member(node, "func");
    handle = handle ? handle : number_member(node, "kern");
    const struct parameter_layout *layout = NULL;
    uint64_t kernel = kernel_use(current, unlocked(kernel_of_handle((void *)handle)), &layout);
    struct buffer packed = {0};
    bool known = kernel
              && parameters_pack(&packed, layout, (void **)number_member(node, "kernelParams"),
                                 (void **)number_member(node, "extra"));
    if (known) {
        parameters_show(current, packed.data, layout, TO_GRAPHS);
        field_store(field_member(node, "func"), kernel);
        field_store(field_member(node, "kernelParams"),
                    append_block(&current->bytes, packed.data, packed.size));
    }
    buffer_free(&packed);
    return known;
}

static bool visit_host_node(struct call_walk *walk, const struct argument_ref *ref)
{
    (void)walk;
    struct field data = field_member(ref->value, "userData");
    field_store(field_member(ref->value, "fn"), 0);
    field_store(data, host_node_id(field_number(data)));
    return true;
}

static bool visit_copy_node(struct call_walk *walk, const struct argument_ref *ref)
{
    copy_expose_node(ref->value.bytes);
    return walk_members(walk, ref);
}

static void emit_node_memory(struct field node)
{
    emit_graph_memory(number_member(node, "dptr"), number_member(node, "bytesize"));
}

/* Replay keeps a graph's memory in place, so a node that allocates or frees becomes an
 * empty one. */
static bool visit_any_node(struct call_walk *walk, const struct argument_ref *ref)
{
    uint64_t type = number_member(ref->value, "type");
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        emit_node_memory(field_member(ref->value, "alloc"));
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
        memset(ref->value.bytes, 0, ref->value.type->size);
        field_store(field_member(ref->value, "type"), CU_GRAPH_NODE_TYPE_EMPTY);
    }
    return walk_members(walk, ref);
}

static bool visit_location(struct call_walk *walk, const struct argument_ref *ref)
{
    const struct recorded_call *current = walk->context;
    if (number_member(ref->value, "type") == CU_MEM_LOCATION_TYPE_DEVICE)
        recorder_accepts_device((int)number_member(ref->value, "id"));
    else if (meaning_of(current->call->function) == MEANING_SETS_ACCESS)
        emit_gap(0, "cuMemSetAccess opens mapped memory to the host");
    return true;
}

static bool visit_spare(struct call_walk *walk, const struct argument_ref *ref)
{
    (void)walk;
    field_store(ref->value, 0);
    return true;
}

static bool visit_strange(struct call_walk *walk, const struct argument_ref *ref)
{
    (void)walk;
    return ref->value.type->kind == CUPATCH_POINTER && !field_number(ref->value);
}

static bool visit(struct call_walk *walk, const struct argument_ref *ref)
{
    static visitor *const visitors[REF_ROLE_COUNT] = {
        [REF_HANDLE] = visit_handle,
        [REF_ADDRESS] = visit_address,
        [REF_TARGET] = visit_target,
        [REF_LENT] = visit_target,
        [REF_TEXT] = visit_text,
        [REF_STRUCT] = walk_members,
        [REF_KERNEL_NODE] = visit_kernel_node,
        [REF_HOST_NODE] = visit_host_node,
        [REF_COPY_NODE] = visit_copy_node,
        [REF_ANY_NODE] = visit_any_node,
        [REF_LOCATION] = visit_location,
        [REF_SPARE] = visit_spare,
        [REF_STRANGE] = visit_strange,
    };
    return visitors[ref->role](walk, ref);
}

bool described_attributes(struct recorded_call *current, size_t count)
{
    struct call_walk walk = {.visit = visit, .context = current};
    return walk_launch_attributes(&walk, current->bytes.data, count);
}

/* `function` may have fewer parameters than the call. None is longer than a word. */
static void take_arguments(const struct cupatch_call *call, const struct cupatch_function *function,
                           uint64_t *words)
{
    for (uint32_t i = 0; i < function->parameter_count; i++)
        memcpy(&words[i], cupatch_argument(call, i), function->parameters[i].type->size);
}

static bool take_words(struct recorded_call *current, const struct cupatch_function *function,
                       struct record_call *record, uint64_t originals[RECORD_MAX_ARGUMENTS])
{
    struct call_walk walk = {.visit = visit, .context = current};
    memcpy(record->arguments, originals, sizeof record->arguments);
    buffer_truncate(&current->bytes, 0);
    return walk_arguments(&walk, function, record->arguments, originals) && !current->bytes.failed;
}

bool described_take(struct recorded_call *current, struct record_call *record)
{
    uint64_t words[RECORD_MAX_ARGUMENTS] = {0};
    take_arguments(current->call, current->call->function, words);
    return take_words(current, current->call->function, record, words);
}

static void emit_words(struct recorded_call *current, const struct cupatch_function *function,
                       uint64_t result, uint64_t originals[RECORD_MAX_ARGUMENTS])
{
    struct record_call record = {emit_name(function->symbol), result, {0}};
    if (current->dropped || !take_words(current, function, &record, originals)) {
        emit_gap(0, "%s has an argument that cannot be recorded", function->name);
        return;
    }
    snapshot_save(current);
    emit(RECORD_CALL, &record, (2 + function->parameter_count) * sizeof(uint64_t),
         current->bytes.data, current->bytes.size);
}

static void emit_call(struct recorded_call *current, const struct cupatch_function *function)
{
    uint64_t words[RECORD_MAX_ARGUMENTS] = {0};
    take_arguments(current->call, function, words);
    emit_words(current, function, current->call->result, words);
}

void described_emit(struct recorded_call *current, const char *symbol, const void *const *arguments)
{
    const struct cupatch_function *function = api_find_symbol(symbol, 0);
    uint64_t words[RECORD_MAX_ARGUMENTS] = {0};
    memcpy(words, arguments, function->parameter_count * sizeof *words);
    emit_words(current, function, 0, words);
}

static bool find_host_visible(struct call_walk *walk, const struct argument_ref *ref)
{
    struct region *region =
        ref->role == REF_ADDRESS ? host_visible_find(field_number(ref->value)) : NULL;
    struct recorded_call *current = walk->context;
    if (region && walk_awaited_size(walk, current->call->function))
        current->is_gate = true;
    if (region)
        host_visible_expose(region, TO_THIS_CALL);
    else if (ref->role == REF_ADDRESS)
        snapshot_reach(field_number(ref->value));
    if (ref->role == REF_TARGET && field_number(ref->value))
        return walk_elements(walk, ref, (void *)field_number(ref->value), ref_count(ref));
    return ref->role != REF_STRUCT || walk_members(walk, ref);
}

/* A memset reaches only what it names; an old-style launch reaches whatever any kernel can. */
void described_enter(struct recorded_call *current)
{
    const struct cupatch_function *function = current->call->function;
    uint64_t arguments[RECORD_MAX_ARGUMENTS] = {0};
    take_arguments(current->call, function, arguments);
    if (meaning_of(function) == MEANING_MAPS || meaning_of(function) == MEANING_UNMAPS)
        snapshot_before_mapping(current);
    if (!accesses_memory(function)) {
        callbacks_isolate_nodes(current, graph_copied_by(function, arguments));
        host_node_enter(current);
        return;
    }
    struct call_walk walk = {.visit = find_host_visible, .context = current};
    if (!current->captured && walk_arguments(&walk, function, arguments, arguments))
        scans_before_work(current,
                          TO_THIS_CALL | (function->flags & CUPATCH_LAUNCH ? TO_EACH_KERNEL : 0));
}

void described_exit(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    enum meaning meaning = meaning_of(call->function);
    if (meaning == MEANING_ENDS_CAPTURE && call->result != 0
        && (call->result != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
            && call->result != CUDA_ERROR_STREAM_CAPTURE_UNJOINED))
        return;
    if (swapped_keeps_source(call))
        return;
    if (meaning == MEANING_MAPS) {
        struct record_memory range = {
            .address = number_argument(call, 0),
            .size = number_argument(call, 1),
            .kind = MEMORY_MAPPED,
        };
        emit(RECORD_ALLOCATE, &range, sizeof range, NULL, 0);
    }
    struct record_gate gate = {current->is_gate ? recorder_new_id() : 0, current->stream};
    if (gate.id)
        emit(RECORD_GATE, &gate, sizeof gate, NULL, 0);
    emit_call(current, call->function);
    if (gate.id)
        scans_behind_gate(current, gate.id);
    if (!accesses_memory(call->function))
        return;
    scans_after_work(current);

    /* A memset of host memory returns when it is done, unless it names a stream. */
    if (!takes_stream(current) && host_visible_any(TO_THIS_CALL))
        scans_after_likely_wait(current);
}

void memory_node_exit(struct recorded_call *current)
{
    emit_node_memory(field_argument(current->call, MEMORY_NODE_ARGUMENTS));
    emit_call(current, api_find_symbol("cuGraphAddEmptyNode", 0));
}

void hint_exit(struct recorded_call *current)
{
    emit_value(RECORD_HINT, emit_name(current->call->function->symbol));
}
