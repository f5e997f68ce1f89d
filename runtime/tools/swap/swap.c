#include "tools/swap/swap.h"

static void ended(struct cuda_object *object)
{
    if (object->kind == KIND_GRAPH)
        graph_ended((struct graph *)object);
    else
        originals_object_ended(object);
}

static const struct call_handler calls[MEANING_COUNT] = {
    [MEANING_REGISTERS_VARIABLE] = {modules_note_variable, NULL},
};

static void after_fork(void)
{
    module_images_after_fork();
    originals_after_fork();
    watcher_after_fork();
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    const char *value = settings_text(settings, SETTING_SWAP);
    struct error cause;
    if (!folder_open(value, &cause))
        return error_set(error, "CUPATCH_SWAP=%s: %s", value, cause.text);
    hazard_pointers_start();
    watcher_prepare();
    compiled_file_use_settings(settings);
    return TOOL_STARTED;
}

const struct tool swap_tool = {
    .setting = SETTING_SWAP,
    .needs_driver = true,
    .start = start,
    .after_fork = after_fork,
    .stays = true,
    .calls = &calls,
    .call_left = swap_call_left,
    .module_loaded = modules_note_load,
    .ending = originals_object_ending,
    .ended = ended,
    .edits_graphs = true,
    .work_kinds = WORK_BIT(LAUNCH) | WORK_BIT(GRAPH),
    .work_begin = launch_begin,
    .work_end = launch_end,
};
