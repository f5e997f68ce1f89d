#include "replay/index.h"

#include <stdio.h>
#include <string.h>

#include "api/meaning.h"
#include "api/table.h"

#define ADDRESS_LIMIT ((uint64_t)1 << 56)
#define MERGE_AFTER 4096
#define UNFINISHED "the program did not reach its exit, or the file is cut short"
#define STILL_WRITTEN "the file is still being written, so this is a snapshot of the run so far"

/* The driver honours an address that is asked for only in whole blocks of this size. */
#define BLOCK ((uint64_t)32 << 20)

static struct map functions; /* by the address of a symbol's name */

const char *index_name(const struct recording_index *index, uint64_t id)
{
    const char *name = map_get(&index->names, id);
    return name ? name : "?";
}

const char *index_kernel_name(const struct recording_index *index, uint64_t kernel)
{
    return index_name(index, (uintptr_t)map_get(&index->kernel_names, kernel));
}

/* A recording names streams itself, so the plain function serves for its per-thread variant. */
const struct cupatch_function *index_function(const struct recording_index *index,
                                              const struct record *record)
{
    const char *symbol = index_name(index, record->call.symbol);
    const struct cupatch_function *function = map_get(&functions, (uintptr_t)symbol);
    if (!function && (function = api_find_symbol(symbol, 0))) {
        if (function->flags & CUPATCH_PER_THREAD) {
            char *plain = strndup(symbol, strlen(symbol) - strlen("_ptsz"));
            function = plain ? api_find_symbol(plain, 0) : NULL;
            free(plain);
        }
        map_put(&functions, (uintptr_t)symbol, (void *)function);
    }
    return function && function->api == CUPATCH_DRIVER_API ? function : NULL;
}

uint64_t launches_in(const struct record *record)
{
    if (record->type == RECORD_LAUNCH)
        return !(record->launch.flags & RECORD_CAPTURED);
    return record->type == RECORD_GRAPH_LAUNCH ? record->size / sizeof(uint32_t) : 0;
}

void *map_at(struct map *map, uint64_t key, size_t size, struct error *error)
{
    void *value = map_get(map, key);
    if (value || ((value = calloc(1, size)) && map_put(map, key, value)))
        return value;
    free(value);
    error_format(error, "out of memory");
    return NULL;
}

static bool is_range(uint64_t address, uint64_t size)
{
    return address > 0 && size > 0 && address < ADDRESS_LIMIT && size < ADDRESS_LIMIT - address;
}

static bool take_allocation(struct recording_index *index, const struct record_memory *memory)
{
    if (!is_range(memory->address, memory->size) || memory->kind >= MEMORY_KIND_COUNT)
        return false;
    if (index->reservations.count > 2 * index->merged + MERGE_AFTER) {
        ranges_merge(&index->reservations);
        index->merged = index->reservations.count;
    }
    uint64_t start = memory->address / BLOCK * BLOCK;
    uint64_t end = (memory->address + memory->size + BLOCK - 1) / BLOCK * BLOCK;
    return array_push(&index->reservations, {start, end - start});
}

static bool take_name(struct recording_index *index, const struct record *record)
{
    char *name =
        map_get(&index->names, record->value) ? NULL : strndup(record->bytes, record->size);
    if (name && map_put(&index->names, record->value, name))
        return true;
    free(name);
    return false;
}

static void causes_free(struct causes *causes)
{
    ARRAY_EACH (cause, causes)
        free(*cause);
    array_free(causes);
}

static bool take_cause(struct causes *causes, const char *text, size_t size)
{
    char **cause = array_extend(causes, 1);
    return cause && (*cause = strndup(text, size));
}

static bool take_time(struct recording_index *index, uint64_t time)
{
    if (time < index->time_ns)
        return false;
    if (time - index->time_ns > index->longest_pause_ns)
        index->longest_pause_ns = time - index->time_ns;
    index->time_ns = time;
    return true;
}

static bool check_copy(const struct record *record)
{
    const struct record_copy *copy = &record->copy;
    bool runs = !(copy->flags & RECORD_CAPTURED);
    if (!is_range(1, record_copy_bytes(copy)))
        return false;
    if (copy->from.kind == SIDE_HOST)
        return copy->to.kind < SIDE_HOST && runs
            && recording_holds(record, record_copy_bytes(copy));
    return copy->from.kind < SIDE_HOST
        && (copy->to.kind < SIDE_HOST || (copy->to.kind == SIDE_HOST && copy->readback && runs));
}

static bool check_launch(const struct recording_index *index, const struct record *record)
{
    uint64_t count = record->launch.attribute_count;
    return map_get(&index->kernel_names, record->launch.kernel)
        && count <= record->size / RECORD_LAUNCH_ATTRIBUTE
        && record->size - count * RECORD_LAUNCH_ATTRIBUTE <= RECORDING_MAX_PARAMETERS;
}

static bool check_ranges(const struct record *record)
{
    const struct range *ranges = (const void *)record->bytes;
    for (size_t i = 0; i < record->size / sizeof *ranges; i++) {
        if (!is_range(ranges[i].address, ranges[i].size))
            return false;
    }
    return record->size > 0 && record->size % sizeof *ranges == 0;
}

static bool check_node(const struct recording_index *index, const struct record *record)
{
    const struct record_memset *set = &record->node.memset;
    struct record work = node_as_work(record, 0);
    if (record->node.graph == 0)
        return false;
    switch (record->node.kind) {
    case NODE_LAUNCH:
        return check_launch(index, &work);
    case NODE_COPY:
        return work.copy.from.kind < SIDE_HOST && work.copy.to.kind < SIDE_HOST
            && check_copy(&work);
    case NODE_MEMSET:
        return set->value_size == 1 || set->value_size == 2 || set->value_size == 4;
    default:
        return record->node.kind == NODE_IDLE;
    }
}

/* False if the record makes no sense. */
static bool take(struct recording_index *index, const struct record *record)
{
    switch (record->type) {
    case RECORD_GAP:
        return take_cause(&index->gaps, record->bytes, record->size);
    case RECORD_FAULT:
        index->fault = record->value;
        return record->value != 0;
    case RECORD_DEVICE:
        index->device = record->device;
        snprintf(index->device_name, sizeof index->device_name, "%.*s", (int)record->size,
                 record->bytes);
        return true;
    case RECORD_NAME:
        return take_name(index, record);
    case RECORD_MODULE:
        return record->module.id && record->module.option_count <= RECORD_JIT_OPTIONS
            && recording_holds(record, record->module.size);
    case RECORD_KERNEL:
        return map_get(&index->names, record->kernel.name)
            && map_put(&index->kernel_names, record->kernel.id, (void *)record->kernel.name);
    case RECORD_VARIABLE:
        return map_get(&index->names, record->variable.name)
            && is_range(record->variable.address, record->variable.size);
    case RECORD_SHARED_VARIABLE:
        return record->shared_variable.size > 0
            && array_push(&index->shared_variables, record->shared_variable);
    case RECORD_ALLOCATE:
        return take_allocation(index, &record->memory);
    case RECORD_COPY:
        return check_copy(record);
    case RECORD_RESULT:
    case RECORD_HOST_WRITE:
    case RECORD_HOST_READ:
        index->readbacks += record->type != RECORD_HOST_WRITE;
        return record->data.size > 0 && recording_holds(record, record->data.size);
    case RECORD_HOST_CHANGE:
        index->has_host_changes = true;
        return is_range(record->data.place, record->data.size)
            && recording_holds(record, record->data.size);
    case RECORD_HOST_VISIBLE:
        return is_range(record->data.place, record->data.size);
    case RECORD_TIME:
        return take_time(index, record->value);
    case RECORD_ADDED_WAIT:
        return take_cause(&index->added_waits, record->bytes, record->size);
    case RECORD_ZERO_WRITE:
    case RECORD_ZERO_READ:
        index->readbacks += record->type == RECORD_ZERO_READ;
        return check_ranges(record);
    case RECORD_LAUNCH:
        return check_launch(index, record);
    case RECORD_GRAPH_LAUNCH:
        index->has_built_lists |=
            (record->graph_launch.flags & (RECORD_LISTED | RECORD_UNBUILT)) == RECORD_LISTED;
        return true;
    case RECORD_NODE:
        return check_node(index, record);
    case RECORD_BLOCK:
        return is_range(record->block.address, record->block.size);
    case RECORD_WINDOW:
        index->is_window = true;
        return true;
    default:
        return true;
    }
}

bool index_build(struct recording_index *index, struct recording_reader *reader,
                 struct error *error)
{
    struct load_planner planner = {0};
    bool sensible = true;
    for (struct record record; sensible && recording_next(reader, &record, error);) {
        sensible = take(index, &record) && load_plan_take(&planner, index, &record);
        index->launches += launches_in(&record);
    }
    if (!load_plan_finish(&planner, index) || !sensible)
        return recording_damaged(error, "a record makes no sense");
    if (reader->failed)
        return false;
    const char *unfinished = reader->is_live ? STILL_WRITTEN : UNFINISHED;
    if (!reader->ended && !take_cause(&index->gaps, unfinished, strlen(unfinished)))
        return error_set(error, "out of memory");
    ranges_merge(&index->reservations);
    recording_rewind(reader);
    return true;
}

void index_free(struct recording_index *index)
{
    map_clear(&index->names, free);
    map_free(&index->kernel_names);
    array_free(&index->reservations);
    causes_free(&index->gaps);
    causes_free(&index->added_waits);
    ARRAY_EACH (load, &index->loads)
        free((void *)load->record.bytes);
    array_free(&index->loads);
    array_free(&index->load_order);
    array_free(&index->shared_variables);
    map_free(&functions);
}
