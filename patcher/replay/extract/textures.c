/* The calls that made these objects are kept, and made again in the new file. */
#include "replay/extract/internal.h"

#include <string.h>

#include "api/table.h"
#include "cuda/textures.h"

struct made_object {
    const char *type;
    const struct cupatch_function *function;
    uint64_t handle;                  /* as recorded */
    uint64_t context;                 /* its serial */
    struct made_object *whole;        /* of a level or a plane */
    struct made_object *parts, *next; /* its own levels or planes; the next of its whole's */
    bool taken, written;
    struct record_copy shape; /* of an array that has been added */
    struct record_call call;
    size_t size;
    uint64_t bytes[];
};

static struct map arrays, textures, surfaces; /* the newest of each handle */
static uint64_t highest_number;
static struct ARRAY(struct made_object *) taken; /* an array comes after its whole */
static struct map modules_with_references;

static bool is_type(const struct made_object *object, const char *type)
{
    return strcmp(object->type, type) == 0;
}

static bool is_numbered(const struct made_object *object)
{
    return is_type(object, "CUtexObject") || is_type(object, "CUsurfObject");
}

/* Each context numbers its own. */
static uint64_t key_of(uint64_t number, uint64_t context)
{
    return number ^ context << 48;
}

/* The call has been replayed, so what its pointers stand for is there. */
static void *pointed_to(struct made_object *object, unsigned argument)
{
    return (char *)object->bytes + object->call.arguments[argument];
}

static bool keep(struct replay *replay, const struct record *record,
                 const struct cupatch_function *function, const char *type)
{
    struct made_object *object = malloc(sizeof *object + record->size);
    if (!object)
        return false;
    *object = (struct made_object){type, function, .context = replay->context->serial,
                                   .call = record->call, .size = record->size};
    memcpy(object->bytes, record->bytes, record->size);
    object->handle = *(uint64_t *)pointed_to(object, 0);
    if (meaning_of(function) == MEANING_ASKS
        && (object->whole = map_get(&arrays, object->call.arguments[1]))) {
        object->next = object->whole->parts;
        object->whole->parts = object;
    }
    if (!is_numbered(object))
        return map_put(&arrays, object->handle, object);

    struct map *numbers = is_type(object, "CUtexObject") ? &textures : &surfaces;
    uint64_t key = key_of(object->handle, object->context);
    highest_number = object->handle > highest_number ? object->handle : highest_number;
    free(map_get(numbers, key));
    return map_put(numbers, key, object);
}

bool textures_follow(struct replay *replay, const struct record *record)
{
    const struct cupatch_function *function =
        record->type == RECORD_CALL ? index_function(replay->index, record) : NULL;
    const char *made = function && record->call.arguments[0] ? type_made_by(function) : NULL;
    if (!made)
        return true;
    bool kept = !is_array_or_texture(made) || keep(replay, record, function, made);
    if (strcmp(made, "CUtexref") == 0 || strcmp(made, "CUsurfref") == 0)
        kept = map_put(&modules_with_references, record->call.arguments[1], &arrays);
    return kept || error_set(replay->error, "out of memory");
}

/* A level that the program never asked for holds nothing. */
static void take_array(struct made_object *array, bool written)
{
    if (!array)
        return;
    array->written |= written;
    if (array->whole)
        take_array(array->whole, false);
    if (array->taken)
        return;
    array->taken = true;
    array_push(&taken, array);
    for (struct made_object *part = array->parts; part; part = part->next) {
        if (map_get(&arrays, part->handle) == part)
            take_array(part, false);
    }
}

static void take_numbered(struct made_object *object, struct buffer *addresses)
{
    if (!object || object->taken || !handle_find(object->type, object->handle))
        return;
    object->taken = true;
    array_push(&taken, object);

    /* Each kind of resource starts with its handle or its address. */
    CUDA_RESOURCE_DESC *resource = pointed_to(object, 1);
    uint64_t *place = &resource->res.linear.devPtr;
    if (resource->resType == CU_RESOURCE_TYPE_ARRAY
        || resource->resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) {
        take_array(map_get(&arrays, *place), is_type(object, "CUsurfObject"));
    } else {
        addresses_translate(place, sizeof *place);
        buffer_append(addresses, place, sizeof *place);
    }
}

/* Any small integer passes for such a number, which only makes the file larger. */
void textures_search(const struct replay *replay, const char *bytes, size_t size,
                     struct buffer *addresses)
{
    for (size_t at = 0; highest_number && at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, sizeof word);
        if (word > 0 && word <= highest_number) {
            take_numbered(map_get(&textures, key_of(word, replay->context->serial)), addresses);
            take_numbered(map_get(&surfaces, key_of(word, replay->context->serial)), addresses);
        }
    }
}

/* Into `replay->data`. */
static bool read_array(struct replay *replay, const struct made_object *array)
{
    const struct record_copy *shape = &array->shape;
    watchdog_feed();
    if (!recording_make_room(&replay->data, record_copy_bytes(shape), replay->error))
        return false;
    int status = array_read(handle_find(array->type, array->handle), shape, replay->data.data,
                            replay->context->copy_stream);
    return driver_check("reading an array", driver_note(NULL, status), replay->error);
}

static bool add_contents(struct replay *replay, struct made_object *array)
{
    if (!array_shape(handle_find(array->type, array->handle), &array->shape)) {
        extract_add_gap(replay, ARRAY_WITHOUT_SHAPE);
        return true;
    }
    struct record_copy upload = array_upload(array->handle, array->shape);
    if (!read_array(replay, array))
        return false;
    recording_add_data(replay->extract, RECORD_COPY, &upload, sizeof upload, replay->data.data,
                       replay->data.size);
    return true;
}

static void add_call(const struct replay *replay, const struct made_object *object)
{
    extract_add_call(replay, object->function->symbol, object->call, object->bytes, object->size);
}

/* A program may destroy an array before the texture that reads it. */
static bool is_alive(const struct made_object *array)
{
    return array && handle_find(array->type, array->handle);
}

static bool has_its_resource(struct made_object *object)
{
    const CUDA_RESOURCE_DESC *resource = pointed_to(object, 1);
    uint64_t place = resource->res.linear.devPtr;
    return resource->resType >= CU_RESOURCE_TYPE_LINEAR ? contents_hold(place)
                                                        : is_alive(map_get(&arrays, place));
}

static int by_handle(const void *a, const void *b)
{
    const struct made_object *left = *(struct made_object *const *)a;
    const struct made_object *right = *(struct made_object *const *)b;
    return (left->handle > right->handle) - (left->handle < right->handle);
}

/* Replay gets an object's number by making more until it comes, so the lowest goes first. */
bool textures_add(struct replay *replay, const struct replayed_module *module)
{
    if (map_get(&modules_with_references, module->record.module.id))
        extract_add_gap(replay, "the kernel's module has texture or surface references, which are "
                                "left out; only objects can be extracted");
    ARRAY_EACH (each, &taken) {
        if (is_numbered(*each) || !is_alive(*each))
            continue;
        add_call(replay, *each);
        if (is_type(*each, "CUarray") && !add_contents(replay, *each))
            return false;
    }
    if (taken.count > 0)
        qsort(taken.items, taken.count, sizeof(void *), by_handle);
    ARRAY_EACH (each, &taken) {
        if (is_numbered(*each) && has_its_resource(*each))
            add_call(replay, *each);
    }
    return !taken.failed || error_set(replay->error, "out of memory");
}

bool textures_add_results(struct replay *replay)
{
    uint64_t readbacks = 0;
    ARRAY_EACH (each, &taken) {
        struct record_copy copy = (*each)->shape;
        if (!(*each)->written || copy.width == 0)
            continue;
        if (!read_array(replay, *each))
            return false;
        copy.readback = ++readbacks;
        copy.from = (struct copy_side){SIDE_ARRAY, .place = (*each)->handle};
        copy.to.kind = SIDE_HOST;
        struct record_data result = {copy.readback, replay->data.size};
        add_words(replay, RECORD_COPY, copy);
        recording_add_data(replay->extract, RECORD_RESULT, &result, sizeof result,
                           replay->data.data, replay->data.size);
    }
    return true;
}

bool textures_may_write(uint64_t array)
{
    const struct made_object *object = map_get(&arrays, array);
    return object && object->written;
}
