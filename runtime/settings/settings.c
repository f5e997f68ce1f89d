#include "settings/settings.h"

#include <string.h>
#include <strings.h>

#include "api/filter.h"
#include "base/duration.h"
#include "settings/fail_rules.h"

#define PREFIX "CUPATCH_"

static bool check_flag(const char *value, struct error *error)
{
    bool on = false;
    return text_parse_flag(value, &on) || error_set(error, "neither on nor off; use 1 or 0");
}

static bool check_trace(const char *value, struct error *error)
{
    if (output_name_kind(value) == OUTPUT_STDERR)
        return error_set(error, "a trace is binary; name a file, or use CUPATCH_LOG for text");
    return output_name_check(value, error);
}

static bool check_recording(const char *value, struct error *error)
{
    if (output_name_kind(value) == OUTPUT_STDERR)
        return error_set(error, "a recording is binary; name a file");
    return output_name_check(value, error);
}

static bool check_window(const char *value, struct error *error)
{
    return output_name_kind(value) == OUTPUT_OFF
        || window_parse(value, &(struct window_rule){0}, error);
}

static bool check_trace_detail(const char *value, struct error *error)
{
    return text_is_word(value, "all") || text_is_word(value, "work")
        || error_set(error, "use all or work");
}

/* 0 is no limit. */
static bool check_trace_limit(const char *value, struct error *error)
{
    const uint64_t smallest = 128 << 10;
    uint64_t bytes = 0;
    if (!text_parse_size(value, &bytes))
        return error_set(error, "not a size; write it as 512M or 4G");
    return bytes == 0 || bytes >= smallest || error_set(error, "too small; use at least 128K");
}

static bool check_memory_limit(const char *value, struct error *error)
{
    return memory_limit_parse(value, &(uint64_t){0}, error);
}

static bool check_device_heap(const char *value, struct error *error)
{
    return device_heap_parse(value, &(uint64_t){0}, error);
}

static bool check_memcheck(const char *value, struct error *error)
{
    return memcheck_parse(value, &(enum guarded_side){0}, error);
}

static bool check_memcheck_align(const char *value, struct error *error)
{
    return memcheck_align_parse(value, &(uint64_t){0}, error);
}

static bool check_debug_info(const char *value, struct error *error)
{
    return text_is_word(value, "lines") || text_is_word(value, "full")
        || output_name_kind(value) == OUTPUT_OFF || error_set(error, "use lines or full");
}

static bool parse_gpu_time(const char *value, enum gpu_time_mode *mode)
{
    bool on = false;
    bool is_flag = text_parse_flag(value, &on);
    *mode = text_is_word(value, "exact")        ? GPU_TIME_EXACT
          : text_is_word(value, "auto")         ? GPU_TIME_AUTO
          : on || text_is_word(value, "events") ? GPU_TIME_EVENTS
                                                : GPU_TIME_OFF;
    return is_flag || *mode != GPU_TIME_OFF;
}

static bool check_gpu_time(const char *value, struct error *error)
{
    return parse_gpu_time(value, &(enum gpu_time_mode){0})
        || error_set(error, "use 1, exact, auto or 0");
}

bool watch_parse(const char *text, bool *on, uint64_t *stall_ns, struct error *error)
{
    *stall_ns = 0;
    if (text_parse_flag(text, on))
        return true;
    *on = true;
    return (duration_parse(text, stall_ns) && *stall_ns > 0)
        || error_set(error, "use 1, or a time such as 30s, 2m or 500ms");
}

static bool check_watch(const char *value, struct error *error)
{
    return watch_parse(value, &(bool){false}, &(uint64_t){0}, error);
}

static const struct {
    const char *name;
    bool (*check)(const char *value, struct error *error);
    const char *summary;
    enum value_kind kind;
} table[SETTING_COUNT] = {
    [SETTING_CUDART] = {PREFIX "CUDART", NULL, "a library that replaces cudart", VALUE_LIBRARY},
    [SETTING_DEBUG_INFO] = {PREFIX "DEBUG_INFO", check_debug_info,
                            "lines or full: debug run-time compiled kernels", VALUE_KEYWORD},
    [SETTING_DEVICE_HEAP] = {PREFIX "DEVICE_HEAP", check_device_heap,
                             "the size of the heap of kernels' malloc: 1G", VALUE_KEYWORD},
    [SETTING_DEVICE_MALLOC] = {PREFIX "DEVICE_MALLOC", device_allocator_check,
                               "stats, pool, check, or a file that wraps kernels' malloc",
                               VALUE_INPUT_FILE},
    [SETTING_DISABLE] = {PREFIX "DISABLE", check_flag, "1: pass everything through", VALUE_PLAIN},
    [SETTING_FAIL] = {PREFIX "FAIL", fail_rules_check, "make calls fail: cudaMalloc:when=3",
                      VALUE_PLAIN},
    [SETTING_FILTER] = {PREFIX "FILTER", api_filter_check,
                        "which calls to see: cudaMem*,!cudaMemset*", VALUE_PLAIN},
    [SETTING_GPU_TIME] = {PREFIX "GPU_TIME", check_gpu_time,
                          "1, exact or auto: GPU times in the trace and the stats", VALUE_PLAIN},
    [SETTING_HOOKS] = {PREFIX "HOOKS", NULL, "hook libraries, separated by ':'", VALUE_LIBRARIES},
    [SETTING_LOG] = {PREFIX "LOG", output_name_check, "stderr or a file: a line per call",
                     VALUE_OUTPUT},
    [SETTING_MEMCHECK] = {PREFIX "MEMCHECK", check_memcheck,
                          "1 or before: guard the end, or the start, of device memory",
                          VALUE_KEYWORD},
    [SETTING_MEMCHECK_ALIGN] = {PREFIX "MEMCHECK_ALIGN", check_memcheck_align,
                                "16 to 512: the alignment of guarded memory", VALUE_PLAIN},
    [SETTING_MEMORY_LIMIT] = {PREFIX "MEMORY_LIMIT", check_memory_limit,
                              "a cap on each device's memory: 4G", VALUE_PLAIN},
    [SETTING_RECORD] = {PREFIX "RECORD", check_recording, "a file: a recording for cupatch replay",
                        VALUE_OUTPUT},
    [SETTING_RECORD_UNREACHED] = {PREFIX "RECORD_UNREACHED", check_flag,
                                  "1: a window keeps memory that no pointer leads to", VALUE_PLAIN},
    [SETTING_RECORD_WAITS] = {PREFIX "RECORD_WAITS", check_flag,
                              "1: wait for work that shares memory with the host", VALUE_PLAIN},
    [SETTING_RECORD_WINDOW] = {PREFIX "RECORD_WINDOW", check_window,
                               "profiler, launch:A-B, range:NAME:N or file:PATH: record only then",
                               VALUE_KEYWORD},
    [SETTING_SOURCES] = {PREFIX "SOURCES", output_folder_check,
                         "a folder that receives run-time compiled source", VALUE_OUTPUT_FOLDER},
    [SETTING_STACKS] = {PREFIX "STACKS", check_flag,
                        "1: keep the stack of each launch, wait, copy and allocation", VALUE_PLAIN},
    [SETTING_STATS] = {PREFIX "STATS", output_name_check,
                       "stderr or a file: totals at exit; .json gives JSON", VALUE_OUTPUT},
    [SETTING_SWAP] = {PREFIX "SWAP", output_folder_check,
                      "a folder whose kernels replace the running ones", VALUE_INPUT_FOLDER},
    [SETTING_TRACE] = {PREFIX "TRACE", check_trace, "a file: the fast binary trace", VALUE_OUTPUT},
    [SETTING_TRACE_DETAIL] = {PREFIX "TRACE_DETAIL", check_trace_detail,
                              "all, or work: only count calls that ask or register", VALUE_PLAIN},
    [SETTING_TRACE_LIMIT] = {PREFIX "TRACE_LIMIT", check_trace_limit,
                             "a cap on the trace's size, which keeps the newest calls: 1G",
                             VALUE_PLAIN},
    [SETTING_WATCH] = {PREFIX "WATCH", check_watch,
                       "1: name the launch that faults; 30s: also tell of stalls", VALUE_KEYWORD},
};

const char *setting_name(enum setting setting)
{
    return table[setting].name;
}

const char *setting_summary(enum setting setting)
{
    return table[setting].summary;
}

static bool is_off(enum setting setting, const char *value)
{
    return !*value
        || (table[setting].kind >= VALUE_KEYWORD && output_name_kind(value) == OUTPUT_OFF);
}

enum value_kind setting_kind(enum setting setting, const char *value)
{
    if (is_off(setting, value))
        return VALUE_PLAIN;
    bool is_keyword = table[setting].kind == VALUE_INPUT_FILE && !strpbrk(value, "/.");
    return is_keyword ? VALUE_KEYWORD : table[setting].kind;
}

/* The length of the blank at `text`, or 0. Web pages and editors add the last two. */
static size_t blank_length(const char *text)
{
    static const char *const blanks[] = {" ", "\t", "\r", "\n", "\xc2\xa0", BYTE_ORDER_MARK};
    for (size_t i = 0; i < COUNT_OF(blanks); i++) {
        if (text_starts_with(text, blanks[i]))
            return strlen(blanks[i]);
    }
    return 0;
}

/* Moves `text` past the blanks of its first `size` bytes, and gives the length without the last. */
static size_t trim(const char **text, size_t size)
{
    const char *end = *text + size;
    while (*text < end && blank_length(*text) > 0)
        *text += blank_length(*text);
    size_t length = 0;
    for (const char *at = *text; at < end;) {
        size_t blank = blank_length(at);
        at += blank > 0 ? blank : 1;
        length = blank > 0 ? length : (size_t)(at - *text);
    }
    return length;
}

const char *setting_clean(const char *value)
{
    static struct map copies;
    size_t length = trim(&value, strlen(value));
    if (length >= 2 && strchr("\"'", *value) && value[length - 1] == *value) {
        value++;
        length = trim(&value, length - 2);
    }
    char *cut = strndup(value, length);
    const char *copy = cut ? map_intern(&copies, cut) : NULL;
    free(cut);
    return copy ? copy : "";
}

const char *setting_of_entry(const char *entry, enum setting *setting)
{
    if (!text_starts_with(entry, PREFIX))
        return NULL;
    for (*setting = 0; *setting < SETTING_COUNT; ++*setting) {
        size_t length = strlen(table[*setting].name);
        if (strncmp(entry, table[*setting].name, length) == 0 && entry[length] == '=')
            return setting_clean(entry + length + 1);
    }
    return NULL;
}

bool setting_parse(const char *assignment, enum setting *setting, const char **value,
                   struct error *error)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return error_set(error, "%s: no value; write NAME=VALUE", assignment);

    const char *name = assignment;
    size_t length = trim(&name, (size_t)(equals - name));
    if (strncasecmp(name, PREFIX, strlen(PREFIX)) == 0) {
        name += strlen(PREFIX);
        length -= strlen(PREFIX);
    }

    for (*setting = 0; *setting < SETTING_COUNT; ++*setting) {
        const char *known = table[*setting].name + strlen(PREFIX);
        if (strlen(known) == length && strncasecmp(known, name, length) == 0) {
            *value = setting_clean(equals + 1);
            return true;
        }
    }
    return error_set(error, "%.*s: no such setting; cupatch --help lists them",
                     (int)(equals - assignment), assignment);
}

bool setting_check(enum setting setting, const char *value, struct error *error)
{
    struct error cause;
    if (!*value || !table[setting].check || table[setting].check(value, &cause))
        return true;
    return error_set(error, "%s=%s: %s", table[setting].name, value, cause.text);
}

bool setting_check_matches(enum setting setting, const char *value, struct error *error)
{
    struct error cause;
    bool matches = (setting != SETTING_FILTER || api_filter_check_matches(value, &cause))
                && (setting != SETTING_FAIL || fail_rules_check_matches(value, &cause));
    return matches || error_set(error, "%s=%s: %s", table[setting].name, value, cause.text);
}

bool setting_check_use(const struct settings *settings, enum setting setting, struct error *error)
{
    const char *value = settings_text(settings, setting);
    bool traces = settings_text(settings, SETTING_TRACE);
    bool counts = traces || settings_text(settings, SETTING_STATS);
    uint64_t bytes = 0;
    const char *lacking = NULL;
    if (setting == SETTING_TRACE_LIMIT && !traces && value && text_parse_size(value, &bytes)
        && bytes > 0)
        lacking = PREFIX "TRACE";
    if (setting == SETTING_TRACE_DETAIL && !traces && settings_trace_only_work(settings))
        lacking = PREFIX "TRACE";
    if (setting == SETTING_GPU_TIME && !counts && gpu_time_mode_of(settings) != GPU_TIME_OFF)
        lacking = PREFIX "STATS or " PREFIX "TRACE";
    if (!settings_text(settings, SETTING_RECORD)
        && (setting == SETTING_RECORD_WAITS ? settings_flag(settings, setting)
                                            : setting == SETTING_RECORD_WINDOW && value))
        lacking = PREFIX "RECORD";
    if (setting == SETTING_RECORD_UNREACHED && !settings_text(settings, SETTING_RECORD_WINDOW)
        && settings_flag(settings, setting))
        lacking = PREFIX "RECORD_WINDOW";
    if (setting == SETTING_MEMCHECK_ALIGN && value && !settings_text(settings, SETTING_MEMCHECK))
        lacking = PREFIX "MEMCHECK";
    if (setting == SETTING_FILTER && !counts && value && !settings_text(settings, SETTING_LOG))
        lacking = PREFIX "LOG, " PREFIX "STATS or " PREFIX "TRACE";
    return !lacking
        || error_set(error, "%s=%s: it has nothing to act on; set %s too", table[setting].name,
                     value, lacking);
}

const char *settings_text(const struct settings *settings, enum setting setting)
{
    const char *value = settings->values[setting];
    return !value || is_off(setting, value) ? NULL : value;
}

bool settings_trace_only_work(const struct settings *settings)
{
    const char *value = settings_text(settings, SETTING_TRACE_DETAIL);
    return value && text_is_word(value, "work");
}

bool settings_flag(const struct settings *settings, enum setting setting)
{
    const char *value = settings_text(settings, setting);
    bool on = false;
    return value && text_parse_flag(value, &on) && on;
}

enum gpu_time_mode gpu_time_mode_of(const struct settings *settings)
{
    const char *value = settings_text(settings, SETTING_GPU_TIME);
    enum gpu_time_mode mode = GPU_TIME_OFF;
    return value && parse_gpu_time(value, &mode) ? mode : GPU_TIME_OFF;
}
