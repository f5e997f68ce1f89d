/* The settings of a patched program: their names, and what makes sense as a value. */
#ifndef CUPATCH_SETTINGS_SETTINGS_H
#define CUPATCH_SETTINGS_SETTINGS_H

#include "base/text.h"
#include "summary/summary.h"

enum setting {
    SETTING_CUDART,
    SETTING_DEBUG_INFO,
    SETTING_DEVICE_HEAP,
    SETTING_DEVICE_MALLOC,
    SETTING_DISABLE,
    SETTING_FAIL,
    SETTING_FILTER,
    SETTING_GPU_TIME,
    SETTING_HOOKS,
    SETTING_LOG,
    SETTING_MEMCHECK,
    SETTING_MEMCHECK_ALIGN,
    SETTING_MEMORY_LIMIT,
    SETTING_RECORD,
    SETTING_RECORD_UNREACHED,
    SETTING_RECORD_WAITS,
    SETTING_RECORD_WINDOW,
    SETTING_SOURCES,
    SETTING_STACKS,
    SETTING_STATS,
    SETTING_SWAP,
    SETTING_TRACE,
    SETTING_TRACE_DETAIL,
    SETTING_TRACE_LIMIT,
    SETTING_WATCH,
    SETTING_COUNT,
};

/* What a value stands for. Inputs travel with a patched file that stores them. */
enum value_kind {
    VALUE_PLAIN,
    VALUE_LIBRARIES, /* separated by ':' */
    /* "off" turns these off. */
    VALUE_KEYWORD,
    VALUE_LIBRARY,
    VALUE_OUTPUT,
    VALUE_OUTPUT_FOLDER,
    VALUE_INPUT_FILE,   /* or a keyword, which has neither '/' nor '.' */
    VALUE_INPUT_FOLDER, /* a pattern, as an output's name is */
};

/* NULL where a setting is not given; an empty value turns it off. */
struct settings {
    const char *values[SETTING_COUNT];
};

const char *setting_name(enum setting setting);

/* One line for --help. */
const char *setting_summary(enum setting setting);

/* VALUE_PLAIN for a value that turns the setting off. */
enum value_kind setting_kind(enum setting setting, const char *value);

/* A lasting copy without what files and editors put around a value: blanks, a carriage return,
 * quotes. From one thread at a time. */
const char *setting_clean(const char *value);

/* The cleaned value if `entry`, from the environment, has exactly a setting's name; else NULL. */
const char *setting_of_entry(const char *entry, enum setting *setting);

/* Splits "NAME=value", and cleans the value. NAME is read in any case, with or without its CUPATCH_
 * prefix. */
bool setting_parse(const char *assignment, enum setting *setting, const char **value,
                   struct error *error);

/* Checks what can be checked on any machine. The error names the setting. */
bool setting_check(enum setting setting, const char *value, struct error *error);

/* For a checked value: false, with a warning that names the setting, if a part of it matches no
 * function. */
bool setting_check_matches(enum setting setting, const char *value, struct error *error);

/* False, with such a warning, if it only changes other settings, and all of those are off. */
bool setting_check_use(const struct settings *settings, enum setting setting, struct error *error);

/* The value, or NULL if it is absent, empty or, for an output, "off". */
const char *settings_text(const struct settings *settings, enum setting setting);

/* Whether a checked on-or-off setting is on. */
bool settings_flag(const struct settings *settings, enum setting setting);

/* Whether CUPATCH_TRACE_DETAIL is `work`. */
bool settings_trace_only_work(const struct settings *settings);

/* The value of CUPATCH_GPU_TIME. */
enum gpu_time_mode {
    GPU_TIME_OFF,
    GPU_TIME_EVENTS, /* 1 */
    GPU_TIME_EXACT,  /* from CUPTI; without that, from events, and a message says so */
    GPU_TIME_AUTO,   /* the same without the message */
};

enum gpu_time_mode gpu_time_mode_of(const struct settings *settings);

/* Reads the value of CUPATCH_WATCH. `stall_ns` is 0 unless that is a time. */
bool watch_parse(const char *text, bool *on, uint64_t *stall_ns, struct error *error);

/* window.c: the value of CUPATCH_RECORD_WINDOW. */

enum window_kind {
    WINDOW_PROFILER,
    WINDOW_LAUNCHES,
    WINDOW_RANGES,
    WINDOW_FILE,
};

struct window_rule {
    enum window_kind kind;
    const char *name; /* of the range or the file, in the value */
    size_t name_length;
    uint64_t first, last; /* of the launches or ranges, from 1 */
};

bool window_parse(const char *text, struct window_rule *rule, struct error *error);

/* As output_name_anchor, for the rule's file. */
void window_anchor_file(struct buffer *pattern, const struct window_rule *rule);

/* "none", or a word for "off". */
static inline bool value_is_none(const char *text)
{
    bool on = true;
    return text_is_word(text, "none") || (text_parse_flag(text, &on) && !on);
}

/* spelling.c: whether `name`, which may end in '=', resembles a setting's. */
bool setting_guess(const char *name, enum setting *meant);

/* output_name.c: the value of a setting that names where output goes: "stderr", or a file name
 * with %p, %h, %r. */

enum output_kind {
    OUTPUT_OFF,    /* 0, off, no, false */
    OUTPUT_STDERR, /* also 1, on, yes, true */
    OUTPUT_FILE,
};

enum output_kind output_name_kind(const char *value);
bool output_name_check(const char *value, struct error *error);
bool output_folder_check(const char *value, struct error *error);

/* The digits of this process's rank in a job, or NULL. */
const char *output_name_rank(void);

/* Appends `text` so that none of it is taken for a pattern. */
void output_name_quote(struct buffer *out, const char *text);

/* Each appends `value` made absolute: from the home folder after "~/", else from the current one.
 * The first is for a name that has no patterns. */
void input_name_anchor(struct buffer *out, const char *value);
void output_name_anchor(struct buffer *pattern, const char *value);

/* Appends the name as it is for this process now. */
void output_name_expand(struct buffer *out, const char *pattern);

/* paths.c: checks a value on the machine where it is used. A privileged program must be able to
 * trust the path, and none of the `accepted` settings may write to the same file. */
bool setting_check_paths(const struct settings *accepted, enum setting setting, const char *value,
                         struct error *error);

/* memory.c: the values of the settings about device memory. */

#define MEMORY_LIMIT_NONE UINT64_MAX

/* Each reads a size. A word for "off" gives MEMORY_LIMIT_NONE for the limit, and 0 for the heap. */
bool memory_limit_parse(const char *text, uint64_t *bytes, struct error *error);
bool device_heap_parse(const char *text, uint64_t *bytes, struct error *error);

enum guarded_side {
    GUARD_NONE,
    GUARD_END,
    GUARD_START,
};

/* Each takes NULL for a setting that is not given. */
bool memcheck_parse(const char *text, enum guarded_side *side, struct error *error);
bool memcheck_align_parse(const char *text, uint64_t *bytes, struct error *error);

/* Whether CUPATCH_MEMCHECK is on, or CUPATCH_DEVICE_MALLOC is `check`. */
bool settings_check_memory(const struct settings *settings);

enum device_allocator device_allocator_of(const char *text);
bool device_allocator_check(const char *text, struct error *error);

#endif
