/* What all records have in common: how they are made, found, listed and ended. */
#include <string.h>

#include "base/signals.h"
#include "model/internal.h"

static const struct {
    size_t size;
    void (*withdraw)(struct cuda_object *object);
    void (*release)(struct cuda_object *object);
    void (*empty)(struct cuda_object *object);
} kinds[KIND_COUNT] = {
    [KIND_CONTEXT] = {.size = sizeof(struct context)},
    [KIND_STREAM] = {.size = sizeof(struct stream), .release = stream_release},
    [KIND_MODULE] = {.size = sizeof(struct module)},
    [KIND_KERNEL] = {sizeof(struct kernel), kernel_withdraw, kernel_release, NULL},
    [KIND_GRAPH] = {.size = sizeof(struct graph), .release = graph_release},
    [KIND_SOURCE_GRAPH] = {.size = sizeof(struct source_graph)},
    [KIND_POOL] = {.size = sizeof(struct memory_pool)},
    [KIND_ALLOCATION] = {sizeof(struct allocation), allocation_withdraw, allocation_release,
                         allocation_empty},
};

struct map objects_by_handle[KIND_COUNT];
_Atomic uint64_t code_epoch = 1;

static LIST_HEAD(, cuda_object) living[KIND_COUNT], spare[KIND_COUNT];
static _Atomic uint64_t last_serial;

/* Every record there is. One store adds to this list, so the others can be rebuilt from it. */
static struct allocated_record {
    struct allocated_record *older;
    struct cuda_object object; /* and the rest of its kind */
} * _Atomic allocated;

static struct cuda_object *allocate(enum object_kind kind)
{
    HOLD_SIGNALS;
    struct allocated_record *record =
        calloc(1, offsetof(struct allocated_record, object) + kinds[kind].size);
    if (!record)
        return NULL;
    record->older = allocated;
    allocated = record;
    return &record->object;
}

void *object_new(enum object_kind kind, void *handle)
{
    static bool reported;
    struct cuda_object *object = LIST_FIRST(&spare[kind]);
    if (object)
        LIST_REMOVE(object, link);
    else if (!(object = allocate(kind)) && !reported)
        message("out of host memory; some CUDA objects are not followed from here on");
    reported |= !object;
    if (!object)
        return NULL;
    memset(object, 0, kinds[kind].size);
    object->handle = handle;
    object->kind = kind;
    object->serial = ++last_serial;
    object->alive = true;
    LIST_INSERT_HEAD(&living[kind], object, link);
    return object;
}

void object_publish(struct cuda_object *object)
{
    map_put(&objects_by_handle[object->kind], (uintptr_t)object->handle, object);
}

void object_set_owner(struct cuda_object *object, enum owner which, void *owner)
{
    struct ownership *ownership = &object->owners[which];
    if (ownership->owner || !owner || !object->alive || !((struct cuda_object *)owner)->alive)
        return;
    *ownership = (struct ownership){.owner = owner, .object = object};
    LIST_INSERT_HEAD(&ownership->owner->owned, ownership, link);
}

struct cuda_objects objects_list(enum object_kind kind)
{
    struct cuda_objects list = {0};
    struct cuda_object *object = NULL;
    global_lock();
    LIST_FOREACH (object, &living[kind], link)
        array_push(&list, object);
    global_unlock();
    return list;
}

uint64_t objects_mark(void)
{
    return last_serial;
}

void object_renew(struct cuda_object *object)
{
    object->serial = ++last_serial;
}

void object_destroying(struct cupatch_call *call)
{
    call->scratch[0] = objects_mark();
}

void object_destroyed(const struct cupatch_call *call, enum object_kind kind)
{
    if (call_succeeded(call))
        object_end(object_of(kind, pointer_argument(call, 0)), call->scratch[0]);
}

/* With the lock. */
static bool lives_since(const struct cuda_object *object, uint64_t mark)
{
    return object->alive && object->serial <= mark;
}

void object_may_end(void *record, uint64_t mark)
{
    struct cuda_object *object = record;
    if (!object)
        return;
    global_lock();
    bool ours = lives_since(object, mark);
    if (ours)
        object->ending = true;
    global_unlock();
    if (!ours || (object->kind == KIND_CONTEXT && driver_has_shut_down()))
        return;
    RAISE(ending, object);
}

/* True for the one thread that may go on to end it. From here on it gains no objects to own. */
static bool withdraw(struct cuda_object *object, uint64_t mark, bool *is_owner)
{
    global_lock();
    bool ours = lives_since(object, mark);
    if (ours) {
        object->alive = false;
        LIST_REMOVE(object, link);
        if (object_of(object->kind, object->handle) == object)
            map_put(&objects_by_handle[object->kind], (uintptr_t)object->handle, NULL);
        if (kinds[object->kind].withdraw)
            kinds[object->kind].withdraw(object);
        for (enum owner which = 0; which < OWNER_COUNT; which++) {
            if (object->owners[which].owner)
                LIST_REMOVE(&object->owners[which], link);
        }
        *is_owner = !LIST_EMPTY(&object->owned);
    }
    global_unlock();
    return ours;
}

static struct cuda_object *first_owned(const struct cuda_object *object, uint64_t *mark)
{
    global_lock();
    const struct ownership *first = LIST_FIRST(&object->owned);
    struct cuda_object *owned = first ? first->object : NULL;
    *mark = last_serial;
    global_unlock();
    return owned;
}

void object_end(void *record, uint64_t mark)
{
    struct cuda_object *object = record;
    bool is_owner = false;
    if (!object || !withdraw(object, mark, &is_owner))
        return;
    for (struct cuda_object *owned = NULL; is_owner && (owned = first_owned(object, &mark));)
        object_end(owned, mark);
    if (kinds[object->kind].empty)
        kinds[object->kind].empty(object);
    RAISE(ended, object);
    if (kinds[object->kind].release)
        kinds[object->kind].release(object);
    global_lock();
    LIST_INSERT_HEAD(&spare[object->kind], object, link);
    global_unlock();
}

void object_end_former(enum object_kind kind, const void *handle)
{
    uint64_t mark = objects_mark();
    object_end(object_of(kind, handle), mark);
}

/* Spare records are not listed again: they cannot be told from those that are being ended. */
void objects_mend(void)
{
    memset(living, 0, sizeof living);
    memset(spare, 0, sizeof spare);
    for (struct allocated_record *record = allocated; record; record = record->older)
        LIST_INIT(&record->object.owned);
    for (struct allocated_record *record = allocated; record; record = record->older) {
        struct cuda_object *object = &record->object;
        if (!object->alive && object_of(object->kind, object->handle) == object)
            map_put(&objects_by_handle[object->kind], (uintptr_t)object->handle, NULL);
        if (!object->alive)
            continue;
        LIST_INSERT_HEAD(&living[object->kind], object, link);
        for (struct ownership *it = object->owners; it < object->owners + OWNER_COUNT; it++) {
            it->object = object;
            if (it->owner)
                LIST_INSERT_HEAD(&it->owner->owned, it, link);
        }
    }
    memory_mend(LIST_FIRST(&living[KIND_ALLOCATION]));
}

/* The records stay in memory: the fork may have come from inside a call that has one in hand. */
void objects_after_fork(void)
{
    memset(objects_by_handle, 0, sizeof objects_by_handle);
    memset(living, 0, sizeof living);
    memset(spare, 0, sizeof spare);
    allocated = NULL;
}
