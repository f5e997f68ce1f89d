#include "replay/internal.h"

static bool load(struct replay *replay, const struct planned_load *planned)
{
    const struct record *record = &planned->record;
    if (record->type == RECORD_MODULE)
        return context_use(replay, planned->context) && play_module(replay, record);
    const struct replayed_module *module = map_get(&replay->modules, record->kernel.module);
    return (!module || context_enter(replay, module->context)) && play_kernel(replay, record)
        && replacement_apply(replay, &record->kernel);
}

static const struct planned_load *next_due(const struct replay *replay)
{
    const struct recording_index *index = replay->index;
    const struct planned_load *next = replay->loads_done < index->load_order.count
                                        ? index->load_order.items[replay->loads_done]
                                        : NULL;
    return next && !replay->load_failed && next->barrier <= replay->records ? next : NULL;
}

/* A load that fails is reported when a record needs it, so what lies before that still replays. */
bool preload(struct replay *replay)
{
    struct replay_context *current = replay->context;
    for (const struct planned_load *next = NULL; (next = next_due(replay));) {
        watchdog_expect(replay, RECORD_MODULE);
        replay->load_failed = !load(replay, next);
        if (replay->load_failed)
            replay->load_error = *replay->error;
        else
            replay->loads_done++;
    }
    return !current || context_enter(replay, current);
}

bool play_load(struct replay *replay, const struct record *record)
{
    const struct planned_loads *loads = &replay->index->loads;
    size_t number = replay->loads_reached++;
    (void)record;
    if (number < loads->count && loads->items[number].rank < replay->loads_done)
        return true;
    *replay->error = replay->load_error;
    return !replay->load_failed
        && recording_damaged(replay->error, "the file changed while it was read");
}
