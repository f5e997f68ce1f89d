/* CUPATCH_MEMORY_LIMIT: caps the model's account, and makes each device look as small as
 * the cap. */
#include "model/tool.h"
#include "settings/settings.h"

static uint64_t limit;

static void lower(struct field answer, uint64_t most)
{
    if (field_number(answer) > most)
        field_store(answer, most);
}

static void got_free_memory(struct cupatch_call *call)
{
    if (call_succeeded(call)) {
        lower(output_field(call, 0), memory_left_under_cap(device_of_thread()));
        lower(output_field(call, 1), limit);
    }
}

static void got_total_memory(struct cupatch_call *call)
{
    if (call_succeeded(call))
        lower(output_field(call, 0), limit);
}

static const struct call_handler calls[MEANING_COUNT] = {
    [MEANING_GETS_FREE_MEMORY] = {NULL, got_free_memory},
    [MEANING_GETS_TOTAL_MEMORY] = {NULL, got_total_memory},
};

static bool warn_of_unknown(void *context, const struct cupatch_function *function)
{
    (void)context;
    if (function->api == CUPATCH_DRIVER_API && function->flags & CUPATCH_UNKNOWN
        && has_trait(function, TRAIT_ALLOCATOR))
        message("the program calls a version of %s that cupatch does not know; the memory limit "
                "does not follow it",
                function->name);
    return false;
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    if (!memory_limit_parse(settings_text(settings, SETTING_MEMORY_LIMIT), &limit, error))
        return TOOL_FAILED;
    if (limit == MEMORY_LIMIT_NONE)
        return TOOL_OFF;
    memory_set_cap(limit);
    return TOOL_STARTED;
}

static void stop(void)
{
    memory_set_cap(MEMORY_NO_CAP);
}

const struct tool limit_tool = {
    .setting = SETTING_MEMORY_LIMIT,
    .needs_driver = true,
    .start = start,
    .stop = stop,
    .observer = {.place = CUPATCH_INSIDE, .wants = warn_of_unknown},
    .calls = &calls,
};
