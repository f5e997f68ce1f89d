/* Each type of handle has its own maps, so none passes for another. */
#include "replay/internal.h"

#include <string.h>

#define HANDLE_TYPES 24
#define CONTEXT_SHIFT 40
#define PHYSICAL_MEMORY "CUmemGenericAllocationHandle"

/* An object that the driver has made, until it is destroyed. */
struct driver_object {
    void *actual;
    uint64_t context;
    size_t references;               /* see is_counted */
    struct ARRAY(uint64_t) recorded; /* the handles that have led to it */
    struct map parts; /* the bodies of a conditional node, or the levels and planes of an array */
};

static struct handle_table {
    const char *type;
    struct map by_recorded, by_actual;
} tables[HANDLE_TYPES];
static uint64_t context;

static struct handle_table *table_of(const char *type)
{
    struct handle_table *table = tables;
    while (table < &tables[HANDLE_TYPES - 1] && table->type && strcmp(table->type, type) != 0)
        table++;
    table->type = type;
    return table;
}

void handles_use_context(uint64_t serial)
{
    context = serial;
}

uint64_t stream_key(uint64_t recorded)
{
    bool is_default = recorded == 0 || recorded % 4 == (uintptr_t)CU_STREAM_PER_THREAD;
    return is_default ? recorded + (context << CONTEXT_SHIFT) : recorded;
}

static uint64_t key_of(const char *type, uint64_t recorded)
{
    return recorded && strcmp(type, "CUstream") == 0 ? stream_key(recorded) : recorded;
}

/* Physical memory can be retained, and two contexts can each have a texture of one number. */
static bool is_counted(const char *type)
{
    return strcmp(type, PHYSICAL_MEMORY) == 0 || strcmp(type, "CUtexObject") == 0
        || strcmp(type, "CUsurfObject") == 0;
}

void *handle_find(const char *type, uint64_t recorded)
{
    recorded = key_of(type, recorded);
    const struct driver_object *object = map_get(&table_of(type)->by_recorded, recorded);
    return object ? object->actual : NULL;
}

bool handle_bind(const char *type, uint64_t recorded, void *actual, struct error *error)
{
    struct handle_table *table = table_of(type);
    recorded = key_of(type, recorded);
    if (!recorded || !actual)
        return map_put(&table->by_recorded, recorded, NULL);
    struct driver_object *object =
        map_at(&table->by_actual, (uintptr_t)actual, sizeof *object, error);
    if (!object)
        return false;
    object->actual = actual;
    object->context = context;
    object->references += object->references == 0 || is_counted(type);
    return map_get(&table->by_recorded, recorded) == object
        || (array_push(&object->recorded, recorded)
            && map_put(&table->by_recorded, recorded, object))
        || error_set(error, "out of memory");
}

void handle_add_part(struct field whole, void *part)
{
    struct driver_object *object =
        map_get(&table_of(whole.type->name)->by_actual, field_number(whole));
    if (object)
        map_put(&object->parts, (uintptr_t)part, part);
}

/* A thread's own stream, and a stream or event that came from no recorded call, are made here. */
bool handle_for(const char *type, uint64_t recorded, void **actual, struct error *error)
{
    *actual = handle_find(type, recorded);
    if (*actual || !recorded)
        return true;
    bool is_stream = strcmp(type, "CUstream") == 0;
    if (!is_stream && strcmp(type, "CUevent") != 0)
        return error_set(error, "a %s is used that no recorded call made", type);
    bool made = is_stream ? must(error, cuStreamCreate, actual, CU_STREAM_DEFAULT)
                          : must(error, cuEventCreate, actual, CU_EVENT_DEFAULT);
    return made && handle_bind(type, recorded, *actual, error);
}

static void object_free(void *value)
{
    struct driver_object *object = value;
    array_free(&object->recorded);
    map_free(&object->parts);
    free(object);
}

static void forget(const char *type, void *actual);

static void forget_nodes(void *graph)
{
    struct ARRAY(void *) nodes = {0};
    size_t count = 0;
    drive(cuGraphGetNodes, graph, NULL, &count);
    if (count > 0 && array_extend(&nodes, count)
        && drive(cuGraphGetNodes, graph, nodes.items, &count) == 0) {
        ARRAY_EACH (node, &nodes)
            forget("CUgraphNode", *node);
    }
    array_free(&nodes);
}

/* Forgets an object and all that ends with it, so that the driver gets none of them again. */
static void forget(const char *type, void *actual)
{
    bool is_node = strcmp(type, "CUgraphNode") == 0;
    int kind = 0;
    void *child = NULL;
    if (strcmp(type, "CUgraph") == 0)
        forget_nodes(actual);
    if (is_node && drive(cuGraphNodeGetType, actual, &kind) == 0 && kind == CU_GRAPH_NODE_TYPE_GRAPH
        && drive(cuGraphChildGraphNodeGetGraph, actual, &child) == 0)
        forget("CUgraph", child);

    struct handle_table *table = table_of(type);
    struct driver_object *object = map_get(&table->by_actual, (uintptr_t)actual);
    if (!object)
        return;
    map_put(&table->by_actual, (uintptr_t)actual, NULL);
    ARRAY_EACH (recorded, &object->recorded) {
        if (map_get(&table->by_recorded, *recorded) == object)
            map_put(&table->by_recorded, *recorded, NULL);
    }
    void *part = NULL;
    for (size_t cursor = 0; (part = map_next(&object->parts, &cursor, NULL));)
        forget(is_node ? "CUgraph" : "CUarray", part);
    object_free(object);
}

void handle_release(const char *type, uint64_t recorded)
{
    struct driver_object *object = map_get(&table_of(type)->by_recorded, recorded);
    if (object && --object->references == 0)
        forget(type, object->actual);
}

void handles_end_context(uint64_t serial)
{
    static const char *const types[] = {"CUstream", "CUevent", "CUarray", "CUmipmappedArray"};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const struct driver_object *each = NULL;
        for (size_t cursor = 0; (each = map_next(&table_of(types[i])->by_actual, &cursor, NULL));) {
            if (each->context == serial)
                forget(types[i], each->actual);
        }
    }
}

/* Memory from cuMemCreate would outlive the context. */
void handles_clear(void)
{
    const struct map *memory = &table_of(PHYSICAL_MEMORY)->by_actual;
    struct driver_object *each = NULL;
    for (size_t cursor = 0; (each = map_next(memory, &cursor, NULL));) {
        while (each->references-- > 0)
            drive(cuMemRelease, (uintptr_t)each->actual);
    }
    for (size_t i = 0; i < HANDLE_TYPES; i++) {
        map_free(&tables[i].by_recorded);
        map_clear(&tables[i].by_actual, object_free);
    }
}
