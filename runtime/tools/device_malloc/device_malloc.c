#include "tools/device_malloc/device_malloc.h"

#include <unistd.h>

#include "base/io.h"

static const struct settings *given;

static struct device_malloc_totals built_in_totals(void)
{
    if (source_allocator() == ALLOCATOR_FILE)
        return (struct device_malloc_totals){.allocator = ALLOCATOR_OFF};
    struct device_malloc_totals totals = contexts_totals();
    totals.allocator = source_allocator();
    return totals;
}

static void summarize(struct summary *summary)
{
    summary->device_malloc = built_in_totals();
    heap_leaks_summarize(summary);
}

static void stop(void)
{
    mailboxes_collect();
    struct device_malloc_totals totals = built_in_totals();
    if (settings_text(given, SETTING_STATS) || !contexts_have_code()
        || (totals.allocator == ALLOCATOR_CHECK && totals.mallocs == 0))
        return;
    struct buffer text = {0};
    device_malloc_print_table(&text, &totals);
    write_quietly(STDERR_FILENO, text.data, text.size);
    buffer_free(&text);
}

static void *work_begin(struct work *work)
{
    if (!contexts_prepare_launch(work->kind == CUPATCH_WORK_LAUNCH))
        work_refuse(work, CUDA_ERROR_NOT_SUPPORTED);
    return work;
}

static void launched(struct cupatch_call *call)
{
    if (call_succeeded(call))
        contexts_note_launch();
}

static void work_end(struct work *work, void *unused)
{
    (void)unused;
    if (call_succeeded(work->call))
        contexts_note_launch();
}

static void destroying_stream(struct cupatch_call *call)
{
    contexts_stream_ending(pointer_argument(call, 0));
}

static void launching_on_devices(struct cupatch_call *call)
{
    if (!contexts_prepare_launch(false))
        cupatch_skip(call, CUDA_ERROR_NOT_SUPPORTED);
}

static void initialized(struct cupatch_call *call)
{
    if (call_succeeded(call))
        contexts_read_at_exit();
}

static void set_limit(struct cupatch_call *call)
{
    (void)call;
    contexts_unsettle();
}

static void context_created(struct context *context)
{
    (void)context;
    contexts_unsettle();
}

/* A program that meets an error may well abort, and then no exit handler runs. */
static void waited(struct cupatch_call *call)
{
    if (!call_succeeded(call) && source_allocator() != ALLOCATOR_FILE)
        contexts_explain_error();
}

static const struct call_handler calls[MEANING_COUNT] = {
    [MEANING_INITIALIZES] = {NULL, initialized},
    [MEANING_SETS_LIMIT] = {NULL, set_limit},
    [MEANING_LAUNCHES_ON_DEVICES] = {launching_on_devices, launched},
    [MEANING_DESTROYS_STREAM] = {destroying_stream, NULL},
    [MEANING_WAITS] = {NULL, waited},
    [MEANING_COPIES] = {NULL, waited},
};

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    const char *setting = settings_text(settings, SETTING_DEVICE_MALLOC);
    struct error cause;
    given = settings;
    if (device_allocator_of(setting) == ALLOCATOR_OFF)
        return TOOL_OFF;
    if (settings_text(settings, SETTING_RECORD)) {
        error_format(&cause, "a recording cannot hold the wrapper; unset it or CUPATCH_RECORD");
    } else if (source_open(setting, &cause)) {
        checks_are_on |= source_allocator() == ALLOCATOR_CHECK;
        return TOOL_STARTED;
    }
    return error_set(error, "CUPATCH_DEVICE_MALLOC=%s: %s", setting, cause.text);
}

static void after_fork(void)
{
    contexts_forget_parent();
    heap_leaks_after_fork();
}

const struct tool device_malloc_tool = {
    .setting = SETTING_DEVICE_MALLOC,
    .needs_driver = true,
    .start = start,
    .stop = stop,
    .after_fork = after_fork,
    .summary = summarize,
    .stays = true,
    .calls = &calls,
    .call_left = contexts_call_left,
    .context_created = context_created,
    .module_loading = load_rebound_if_needed,
    .ending = contexts_object_ending,
    .ended = contexts_object_ended,
    .check_of = contexts_check_of,
    .work_kinds = WORK_BIT(LAUNCH) | WORK_BIT(GRAPH),
    .work_begin = work_begin,
    .work_end = work_end,
};
