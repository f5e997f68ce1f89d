#include "replay/index.h"

#include <string.h>

#include "api/meaning.h"

static bool raise_barrier(struct load_planner *planner, uint64_t context)
{
    planner->last_barrier = planner->records;
    return !context || map_put(&planner->barriers, context, (void *)planner->records);
}

static uint64_t context_of(const struct load_planner *planner, uint64_t module)
{
    return (uintptr_t)map_get(&planner->module_contexts, module);
}

/* A context that the file does not name may be any. */
static bool add_load(struct load_planner *planner, struct recording_index *index,
                     const struct record *record, uint64_t context)
{
    uint64_t barrier = (uintptr_t)map_get(&planner->barriers, context);
    struct planned_load *load = array_extend(&index->loads, 1);
    void *bytes = load ? malloc(record->size + 1) : NULL;
    if (bytes) {
        *load =
            (struct planned_load){*record, context, barrier ? barrier : planner->last_barrier, 0};
        load->record.bytes = memcpy(bytes, record->bytes, record->size);
    }
    return bytes != NULL;
}

bool load_plan_take(struct load_planner *planner, struct recording_index *index,
                    const struct record *record)
{
    planner->records++;
    switch (record->type) {
    case RECORD_CONTEXT:
        planner->context = record->value;
        return map_get(&planner->barriers, record->value) || raise_barrier(planner, record->value);
    case RECORD_CONTEXT_END:
        planner->context = 0;
        return raise_barrier(planner, 0)
            && (!record->value || map_put(&planner->barriers, record->value, NULL));
    case RECORD_UNLOAD:
        return raise_barrier(planner, context_of(planner, record->value));
    case RECORD_CALL: {
        const struct cupatch_function *function = index_function(index, record);
        return !function || meaning_of(function) != MEANING_SETS_LIMIT
            || raise_barrier(planner, planner->context);
    }
    case RECORD_MODULE:
        return map_put(&planner->module_contexts, record->module.id, (void *)planner->context)
            && add_load(planner, index, record, planner->context);
    case RECORD_KERNEL:
        return add_load(planner, index, record, context_of(planner, record->kernel.module));
    default:
        return true;
    }
}

static int by_barrier(const void *a, const void *b)
{
    const struct planned_load *left = *(struct planned_load *const *)a;
    const struct planned_load *right = *(struct planned_load *const *)b;
    if (left->barrier != right->barrier)
        return left->barrier < right->barrier ? -1 : 1;
    return (left > right) - (left < right);
}

bool load_plan_finish(struct load_planner *planner, struct recording_index *index)
{
    map_free(&planner->barriers);
    map_free(&planner->module_contexts);
    ARRAY_EACH (load, &index->loads)
        array_push(&index->load_order, load);
    if (index->load_order.count > 1)
        qsort(index->load_order.items, index->load_order.count, sizeof(void *), by_barrier);
    for (size_t i = 0; i < index->load_order.count; i++)
        index->load_order.items[i]->rank = i;
    return !index->load_order.failed;
}
