/* Makes the public descriptions: of a packed row, or of a symbol that has none. */
#include "api/packed.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "api/table.h"
#include "base/array.h"
#include "base/lock.h"
#include "base/map.h"

/* Room for everything, so that describing cannot fail. It is filled from the start, and only the
 * pages that are used cost memory. */
static struct {
    struct api_function functions[PACKED_ROW_COUNT];
    struct cupatch_type types[PACKED_TYPE_COUNT];
    struct cupatch_member members[PACKED_MEMBER_COUNT];
} room;

static size_t functions_used;
static size_t types_used;
static size_t members_used;
static uint32_t next_id;

static const struct cupatch_function *_Atomic function_of_row[PACKED_ROW_COUNT];
static const struct cupatch_type *type_of_index[PACKED_TYPE_COUNT];

/* Rows share lists of members. By a list's first index: 1 + its place in `room`, or 0. */
static uint16_t place_of_list[PACKED_MEMBER_COUNT];

static struct map unknown_texts;
static struct map unknown_functions; /* by interned symbol */

static const char *const role_names[ROLE_COUNT][6] = {
    [ROLE_STREAM] = {"hStream", "stream"},
    [ROLE_KERNEL] = {"f", "func", "kernel", "hfunc"},
    [ROLE_CONFIG] = {"config"},
    [ROLE_GRID] = {"gridDim", "gridDimX", "grid_width"},
    [ROLE_BLOCK] = {"blockDim", "blockDimX"},
    [ROLE_SHARED_BYTES] = {"sharedMem", "sharedMemBytes"},
    [ROLE_ARGUMENTS] = {"args", "kernelParams"},
    [ROLE_EXTRA] = {"extra"},
    [ROLE_SOURCE] = {"src", "srcs", "srcHost", "srcDevice", "srcArray"},
    [ROLE_DESTINATION] = {"dst", "dsts", "dstHost", "dstDevice", "dstArray", "devPtr"},
    [ROLE_SIZE] = {"ByteCount", "bytesize", "size", "sizes", "count", "N"},
    [ROLE_WIDTH] = {"Width", "width", "WidthInBytes"},
    [ROLE_HEIGHT] = {"Height", "height"},
    [ROLE_SHAPE] = {"pCopy"},
    [ROLE_OPERATIONS] = {"op", "opList"},
    [ROLE_JIT_COUNT] = {"numOptions", "numJitOptions"},
    [ROLE_JIT_NAMES] = {"options", "jitOptions"},
    [ROLE_EVENT] = {"hEvent", "event"},
    [ROLE_CONTEXT] = {"ctx", "hCtx", "greenCtx"},
    [ROLE_DEVICE] = {"dev", "device"},
    [ROLE_FLAGS] = {"flags", "Flags"},
};

/* Each thing is listed once it is whole, since a signal handler may jump out of this code. */
/* NOLINTBEGIN(misc-no-recursion): types nest, and the generator allows no cycle. */

static const struct cupatch_type *make_type(size_t index);

static const struct cupatch_member *make_members(size_t first, size_t count)
{
    if (count == 0)
        return NULL;
    if (place_of_list[first])
        return &room.members[place_of_list[first] - 1];

    struct cupatch_member *members = &room.members[members_used];
    members_used += count;
    for (size_t i = 0; i < count; i++) {
        const struct packed_member *packed = &packed_members[first + i];
        members[i] = (struct cupatch_member){
            .name = packed_text + packed->name,
            .type = make_type(packed->type),
            .value = packed->value,
            .direction = packed->direction,
            .length = packed->length,
        };
    }
    atomic_signal_fence(memory_order_release);
    place_of_list[first] = (uint16_t)(members - room.members + 1);
    return members;
}

static const struct cupatch_type *make_type(size_t index)
{
    if (index == 0 || type_of_index[index])
        return type_of_index[index];

    const struct packed_type *packed = &packed_types[index];
    struct cupatch_type *type = &room.types[types_used++];
    *type = (struct cupatch_type){
        .struct_size = sizeof *type,
        .kind = packed->kind,
        .name = packed_text + packed->name,
        .size = packed->size,
        .count = packed->count,
        .members = packed->target ? NULL : make_members(packed->members, packed->count),
        .target = make_type(packed->target),
    };
    atomic_signal_fence(memory_order_release);
    type_of_index[index] = type;
    return type;
}

/* NOLINTEND(misc-no-recursion) */

static const struct cupatch_function *assign_roles(struct api_function *function)
{
    memset(function->roles, NO_PARAMETER, sizeof function->roles);
    for (uint32_t i = function->described.parameter_count; i-- > 0;) {
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            for (size_t n = 0; n < COUNT_OF(*role_names) && role_names[role][n]; n++) {
                if (strcmp(role_names[role][n], function->described.parameters[i].name) == 0)
                    function->roles[role] = (uint8_t)i;
            }
        }
    }
    return &function->described;
}

enum cupatch_work_kind work_kind_of_meaning(enum meaning meaning)
{
    static const uint8_t kinds[MEANING_COUNT] = {
        [MEANING_LAUNCHES] = CUPATCH_WORK_LAUNCH,
        [MEANING_LAUNCHES_GRAPH] = CUPATCH_WORK_GRAPH,
        [MEANING_COPIES] = CUPATCH_WORK_COPY,
        [MEANING_SETS_MEMORY] = CUPATCH_WORK_MEMSET,
    };
    return kinds[meaning];
}

static const struct cupatch_function *make_function(const struct packed_row *row)
{
    if (!row->result)
        return api_unknown(row->api, packed_text + row->symbol);

    struct api_function *function = &room.functions[functions_used++];
    function->meaning = row->meaning;
    function->work_kind = (uint8_t)work_kind_of_meaning(row->meaning);
    function->traits = row->traits;
    function->described = (struct cupatch_function){
        .struct_size = sizeof function->described,
        .id = next_id++,
        .symbol = packed_text + row->symbol,
        .name = packed_text + row->name,
        .api = row->api,
        .flags = row->flags,
        .signature = row->signature,
        .parameter_count = row->parameter_count,
        .parameters = make_members(row->parameters, row->parameter_count),
        .result = make_type(row->result),
    };
    return assign_roles(function);
}

const struct cupatch_function *unpack_row(size_t index)
{
    if (!function_of_row[index]) {
        global_lock();
        if (!function_of_row[index])
            function_of_row[index] = make_function(&packed_rows[index]);
        global_unlock();
    }
    return function_of_row[index];
}

const struct cupatch_type *unpack_type(size_t index)
{
    global_lock();
    const struct cupatch_type *type = make_type(index);
    global_unlock();
    return type;
}

static const struct cupatch_function *make_unknown(enum cupatch_api api, const char *symbol)
{
    size_t name_length = api_name_length(symbol);
    struct api_function *function = calloc(1, sizeof *function + name_length + 1);
    if (!function || !map_put(&unknown_functions, (uintptr_t)symbol, function)) {
        free(function);
        return NULL;
    }
    bool per_thread = strstr(symbol + name_length, "_pt") != NULL;
    function->described = (struct cupatch_function){
        .struct_size = sizeof function->described,
        .id = next_id++,
        .symbol = symbol,
        .name = memcpy(function + 1, symbol, name_length),
        .api = api,
        .flags = CUPATCH_UNKNOWN | (per_thread ? CUPATCH_PER_THREAD : 0),
    };
    function->traits = api_traits_of(function->described.name, NULL);
    return assign_roles(function);
}

const struct cupatch_function *api_unknown(enum cupatch_api api, const char *symbol)
{
    global_lock();
    const char *lasting = map_intern(&unknown_texts, symbol);
    const struct cupatch_function *function =
        lasting ? map_get(&unknown_functions, (uintptr_t)lasting) : NULL;
    if (lasting && !function)
        function = make_unknown(api, lasting);
    global_unlock();
    return function;
}
