#include "cuda/call_walk.h"

#include <string.h>

#include "api/meaning.h"
#include "api/table.h"
#include "api/walk.h"
#include "base/text.h"

#define COLOUR_CHANNELS 4

/* Pointers whose length the API tables do not give, and the sibling that does. */
static const struct counted {
    const char *pointer;
    const char *counter;
    enum ref_role role;
} counted_pointers[] = {
    {"paramArray", "count", REF_TARGET},
    {"ptr", "numbytes", REF_TARGET},
    {"phGraph_out", "size", REF_LENT},
    {"dependencies_out", "numDependencies_out", REF_TARGET},
};

static const char *const spare_names[] = {
    "phErrorNode", "hErrorNode_out", "hErrNode_out", "errorNode",    "errorFromNode",
    "logBuffer",   "bufferSize",     "errorIndex",   "edgeData_out", "alias",
};

/* The member of a union that an enum's value selects; "" where that is plain data. */
static const struct {
    const char *selection;
    const char *member;
} selections[] = {
    {"CU_GRAPH_NODE_TYPE_KERNEL", "kernel"},
    {"CU_GRAPH_NODE_TYPE_MEMCPY", "memcpy"},
    {"CU_GRAPH_NODE_TYPE_MEMSET", "memset"},
    {"CU_GRAPH_NODE_TYPE_HOST", "host"},
    {"CU_GRAPH_NODE_TYPE_GRAPH", "graph"},
    {"CU_GRAPH_NODE_TYPE_EMPTY", ""},
    {"CU_GRAPH_NODE_TYPE_WAIT_EVENT", "eventWait"},
    {"CU_GRAPH_NODE_TYPE_EVENT_RECORD", "eventRecord"},
    {"CU_GRAPH_NODE_TYPE_BATCH_MEM_OP", "memOp"},
    {"CU_GRAPH_NODE_TYPE_CONDITIONAL", "conditional"},
    {"CU_RESOURCE_TYPE_ARRAY", "array"},
    {"CU_RESOURCE_TYPE_MIPMAPPED_ARRAY", "mipmap"},
    {"CU_RESOURCE_TYPE_LINEAR", "linear"},
    {"CU_RESOURCE_TYPE_PITCH2D", "pitch2D"},
    {"CU_STREAM_MEM_OP_WAIT_VALUE_32", "waitValue"},
    {"CU_STREAM_MEM_OP_WAIT_VALUE_64", "waitValue"},
    {"CU_STREAM_MEM_OP_WRITE_VALUE_32", "writeValue"},
    {"CU_STREAM_MEM_OP_WRITE_VALUE_64", "writeValue"},
    {"CU_STREAM_MEM_OP_ATOMIC_REDUCTION", "atomicReduction"},
    {"CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES", ""},
    {"CU_STREAM_MEM_OP_BARRIER", ""},
    {"CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW", "accessPolicyWindow"},
    {"CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT", "programmaticEvent"},
    {"CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT", "launchCompletionEvent"},
    {"CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE", NULL},
};

bool ref_is(const struct argument_ref *ref, const char *type)
{
    return ref->value.type->name && text_starts_with(ref->value.type->name, type);
}

uint64_t ref_count(const struct argument_ref *pointer)
{
    struct field counter = pointer->counter;
    if (!counter.type || strcmp(pointer->name, "dependencies_out") == 0)
        return strcmp(pointer->name, "pBorderColor") == 0 ? COLOUR_CHANNELS : 1;
    return field_number(counter.type->kind == CUPATCH_POINTER ? field_element(counter, 0)
                                                              : counter);
}

size_t ref_element_size(const struct argument_ref *pointer)
{
    size_t size = pointer->value.type->target->size;
    return size ? size : 1;
}

static bool is_plain(const struct cupatch_type *type)
{
    if (type->kind == CUPATCH_ARRAY)
        return is_plain(type->target);
    if (type->kind != CUPATCH_STRUCT && type->kind != CUPATCH_UNION)
        return type->kind <= CUPATCH_ENUM;
    for (uint32_t i = 0; i < type->count; i++) {
        if (!is_plain(type->members[i].type))
            return false;
    }
    return true;
}

static bool is_spare(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(spare_names); i++) {
        if (name[0] == spare_names[i][0] && strcmp(name, spare_names[i]) == 0)
            return true;
    }
    return false;
}

static enum ref_role role_of_struct(const struct argument_ref *ref)
{
    static const char *const types[REF_ROLE_COUNT] = {
        [REF_KERNEL_NODE] = "CUDA_KERNEL_NODE_PARAMS",
        [REF_HOST_NODE] = "CUDA_HOST_NODE_PARAMS",
        [REF_COPY_NODE] = "CUDA_MEMCPY3D",
        [REF_ANY_NODE] = "CUgraphNodeParams",
        [REF_LOCATION] = "CUmemLocation",
    };
    enum ref_role role = REF_ROLE_COUNT - 1;
    while (role > REF_STRUCT && !ref_is(ref, types[role]))
        role--;
    return role;
}

/* A pointer comes with its role. */
static bool walk_value(struct call_walk *walk, struct argument_ref *ref)
{
    enum cupatch_kind kind = ref->value.type->kind;
    if (is_spare(ref->name)) {
        ref->role = REF_SPARE;
    } else if (kind == CUPATCH_ENUM) {
        const char *name = api_enum_name(ref->value.type, (int64_t)field_number(ref->value));
        walk->selection = name ? name : "";
        return true;
    } else if (kind == CUPATCH_STRUCT || kind == CUPATCH_UNION) {
        ref->role = role_of_struct(ref);
    } else if (kind == CUPATCH_HANDLE || kind == CUPATCH_ADDRESS) {
        ref->role = kind == CUPATCH_HANDLE ? REF_HANDLE : REF_ADDRESS;
    } else if (kind == CUPATCH_STRING || kind == CUPATCH_ARRAY) {
        ref->role = kind == CUPATCH_STRING ? REF_TEXT : REF_STRANGE;
    }
    return (ref->role != REF_SPARE && ref->role < REF_STRUCT && is_plain(ref->value.type))
        || walk->visit(walk, ref);
}

/* Sets the role of a pointer whose counter is a sibling, and gives that one's index; else -1. */
static int find_counter(struct argument_ref *ref, const struct cupatch_member *siblings,
                        uint32_t count)
{
    bool is_pointer = ref->value.type->kind == CUPATCH_POINTER;
    for (size_t i = 0; is_pointer && i < COUNT_OF(counted_pointers); i++) {
        const struct counted *row = &counted_pointers[i];
        for (uint32_t j = 0; strcmp(row->pointer, ref->name) == 0 && j < count; j++) {
            if (strcmp(row->counter, siblings[j].name) == 0) {
                ref->role = row->role;
                return (int)j;
            }
        }
    }
    return -1;
}

static enum ref_role role_of_parameter(const struct cupatch_member *parameter)
{
    static const char *const code_names[] = {"callbackFunc", "userData"};
    for (size_t i = 0; i < COUNT_OF(code_names); i++) {
        if (strcmp(parameter->name, code_names[i]) == 0)
            return REF_STRANGE;
    }
    bool followed = parameter->direction || strcmp(parameter->name, "pBorderColor") == 0;
    return followed ? REF_TARGET : REF_ADDRESS;
}

bool walk_arguments(struct call_walk *walk, const struct cupatch_function *function,
                    uint64_t *arguments, uint64_t *counted)
{
    const struct cupatch_member *parameters = function->parameters;
    uint32_t count = function->parameter_count;
    for (uint32_t turn = 0; turn < 2 * count; turn++) {
        uint32_t index = turn < count ? turn : turn - count;
        const struct cupatch_member *parameter = &parameters[index];
        struct argument_ref ref = {
            .role = parameter->type->kind == CUPATCH_POINTER ? role_of_parameter(parameter) : 0,
            .name = parameter->name,
            .value = {parameter->type, &arguments[index]},
            .output = parameter->direction == CUPATCH_OUT,
        };
        int counter =
            parameter->length >= 0 ? parameter->length : find_counter(&ref, parameters, count);
        if (counter >= 0)
            ref.counter = (struct field){parameters[counter].type, &counted[counter]};
        if ((counter >= 0) == (turn >= count) && !walk_value(walk, &ref))
            return false;
    }
    return true;
}

static const char *selected_name(const char *selection)
{
    for (size_t i = 0; selection && i < COUNT_OF(selections); i++) {
        if (strcmp(selections[i].selection, selection) == 0)
            return selections[i].member;
    }
    return selection && text_starts_with(selection, "CU_LAUNCH_ATTRIBUTE_") ? "" : NULL;
}

/* Of members that overlap, the one in use. NULL if that is not known. */
static const struct cupatch_member *
choose(struct call_walk *walk, const struct cupatch_member *members, uint32_t count, bool *plain)
{
    *plain = count > 1;
    for (uint32_t i = 0; i < count; i++)
        *plain = *plain && is_plain(members[i].type);
    if (count == 1 || *plain || strcmp(members->name, "ctx") == 0)
        return members;

    const char *name = selected_name(walk->selection);
    *plain = name && !*name;
    for (uint32_t i = 0; name && i < count; i++) {
        if (strcmp(members[i].name, name) == 0)
            return &members[i];
    }
    return NULL;
}

static bool walk_member(struct call_walk *walk, const struct argument_ref *outer,
                        const struct cupatch_member *member)
{
    const struct cupatch_type *type = outer->value.type;
    char *bytes = outer->value.bytes;
    struct argument_ref ref = {
        .role = REF_ADDRESS,
        .name = member->name,
        .value = {member->type, bytes + member->value},
        .output = outer->output,
    };
    int index = find_counter(&ref, type->members, type->count);
    if (index >= 0)
        ref.counter = (struct field){type->members[index].type, bytes + type->members[index].value};
    return walk_value(walk, &ref);
}

bool walk_members(struct call_walk *walk, const struct argument_ref *outer)
{
    const struct cupatch_type *type = outer->value.type;
    if (!type->members)
        return true;
    const struct cupatch_member *end = type->members + type->count;
    uint32_t count = 0;
    for (const struct cupatch_member *first = type->members; first < end; first += count) {
        for (count = 1; first + count < end && first[count].value == first->value;)
            count++;
        if (count > 1 && first->type->kind == CUPATCH_ENUM)
            walk_member(walk, outer, first);

        bool plain = false;
        const struct cupatch_member *member = choose(walk, first, count, &plain);
        struct argument_ref strange = {
            .role = REF_STRANGE, .name = outer->name, .value = outer->value};
        if (!plain && !(member ? walk_member(walk, outer, member) : walk->visit(walk, &strange)))
            return false;
    }
    return true;
}

bool walk_elements(struct call_walk *walk, const struct argument_ref *pointer, void *bytes,
                   size_t count)
{
    const struct cupatch_type *type = pointer->value.type->target;
    bool lent = type->kind == CUPATCH_POINTER;
    for (size_t i = 0; i < count && type->kind >= CUPATCH_ENUM; i++) {
        struct argument_ref ref = {
            .role = REF_LENT,
            .name = "",
            .value = {type, (char *)bytes + i * type->size},
            .output = pointer->output,
            .counter = lent ? pointer->counter : (struct field){0},
        };
        if (!walk_value(walk, &ref))
            return false;
    }
    return true;
}

/* Libraries give several with each launch, and nearly all hold only numbers. */
static bool is_plain_attribute(const struct cupatch_type *type, void *bytes)
{
    static _Atomic uint64_t plain_ids;
    struct field id = {type->members[0].type, bytes};
    uint64_t number = field_number(id);
    uint64_t bit = number < 64 ? (uint64_t)1 << number : 0;
    if (bit & ~plain_ids) {
        const char *member = selected_name(api_enum_name(id.type, (int64_t)number));
        if (member && !*member)
            plain_ids |= bit;
    }
    return plain_ids & bit;
}

bool walk_launch_attributes(struct call_walk *walk, void *bytes, size_t count)
{
    static const struct cupatch_type *_Atomic list;
    if (!list) {
        struct field_room room;
        list = field_member(field_in_room(&room, "cuLaunchKernelEx", 0), "attrs").type;
    }
    struct argument_ref attributes = {.name = "attrs", .value = {list, NULL}};
    const struct cupatch_type *type = list->target;
    for (char *each = bytes; count-- > 0; each += type->size) {
        if (!is_plain_attribute(type, each) && !walk_elements(walk, &attributes, each, 1))
            return false;
    }
    return true;
}

size_t walk_awaited_size(const struct call_walk *walk, const struct cupatch_function *function)
{
    if (meaning_of(function) == MEANING_WAITS_FOR_VALUE)
        return function->parameters[2].type->size;
    if (!walk->selection || !text_starts_with(walk->selection, "CU_STREAM_MEM_OP_WAIT_VALUE_"))
        return 0;
    return strstr(walk->selection, "64") ? sizeof(uint64_t) : sizeof(uint32_t);
}
