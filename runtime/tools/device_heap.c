/* CUPATCH_DEVICE_HEAP: sets the size of each context's device heap, whatever the program asks. */
#include "model/tool.h"

#define MAX_ROUNDING ((size_t)2 << 20)

static uint64_t heap_bytes;
static const char *setting;

static void report_failure(const char *cause, size_t size)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&reported))
        return;
    if (size > 0)
        message("CUPATCH_DEVICE_HEAP=%s: %s; the heap has %zu bytes", setting, cause, size);
    else
        message("CUPATCH_DEVICE_HEAP=%s: %s; the heap keeps its size", setting, cause);
}

/* The driver may round the size, so a heap also has it if it is as large as the last one made. */
static void size_current_heap(bool has_context)
{
    static atomic_size_t granted;
    size_t size = 0;
    struct error error;
    if (!driver_did(cuda.cuCtxGetLimit(&size, CU_LIMIT_MALLOC_HEAP_SIZE), "ask its size", &error)) {
        if (has_context)
            report_failure(error.text, 0);
        return;
    }
    if (size == heap_bytes || size == granted)
        return;
    if (!driver_did(context_set_limit(CU_LIMIT_MALLOC_HEAP_SIZE, heap_bytes), "set it", &error)) {
        report_failure(error.text, size);
        return;
    }
    cuda.cuCtxGetLimit(&size, CU_LIMIT_MALLOC_HEAP_SIZE);
    granted = size;
    if (size + MAX_ROUNDING < heap_bytes)
        report_failure("the driver gives less", size);
}

static void context_created(struct context *context)
{
    int mode = 0;
    if (context->host != context || driver_enter_context(context->object.handle, &mode) != 0)
        return;
    size_current_heap(true);
    driver_leave_context(mode);
}

/* For a context that is older than the model. */
static void module_loading(struct module_load *load)
{
    (void)load;
    int mode = driver_relax_capture();
    size_current_heap(false);
    driver_restore_capture(mode);
}

static void setting_limit(struct cupatch_call *call)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    size_t *size = cupatch_argument(call, 1);
    if (unsigned_argument(call, 0) != CU_LIMIT_MALLOC_HEAP_SIZE)
        return;
    if (*size > heap_bytes && !atomic_flag_test_and_set(&reported))
        message("CUPATCH_DEVICE_HEAP=%s: it overrides the %zu bytes that the program asks for",
                setting, *size);
    *size = heap_bytes;
}

static const struct call_handler calls[MEANING_COUNT] = {
    [MEANING_SETS_LIMIT] = {setting_limit, NULL},
};

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    setting = settings_text(settings, SETTING_DEVICE_HEAP);
    if (!device_heap_parse(setting, &heap_bytes, error))
        return TOOL_FAILED;
    return heap_bytes > 0 ? TOOL_STARTED : TOOL_OFF;
}

const struct tool device_heap_tool = {
    .setting = SETTING_DEVICE_HEAP,
    .needs_driver = true,
    .start = start,
    .calls = &calls,
    .context_created = context_created,
    .module_loading = module_loading,
};
