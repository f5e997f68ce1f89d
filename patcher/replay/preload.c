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

/* A load that fails is reported when its record comes, so what lies before it still replays. */
bool preload(struct replay *replay)
{
    const struct planned_loads *loads = &replay->index->loads;
    struct replay_context *current = replay->context;
    watchdog_expect(replay, RECORD_MODULE);
    while (!replay->load_failed && replay->loads_done < loads->count
           && loads->items[replay->loads_done].barriers <= replay->barriers) {
        replay->load_failed = !load(replay, &loads->items[replay->loads_done]);
        if (replay->load_failed)
            replay->load_error = *replay->error;
        else
            replay->loads_done++;
        watchdog_feed();
    }
    replay->barriers++;
    return !current || context_enter(replay, current);
}

bool play_load(struct replay *replay, const struct record *record)
{
    (void)record;
    if (replay->loads_reached++ < replay->loads_done)
        return true;
    *replay->error = replay->load_error;
    return !replay->load_failed
        && recording_damaged(replay->error, "the file changed while it was read");
}
