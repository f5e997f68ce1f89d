/* Follows what CUPATCH_RECORD_WINDOW names: launches, NVTX ranges, the profiler's calls or a file.
 */
#include "tools/record/window.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"

/* Looking for the file takes at most one part in this many of the time; and if it is as quick as
 * the second number says, it is also done after each wait. */
#define LOOK_SHARE 200
#define QUICK_LOOK_NS 20000

#define MAX_EARLY_RANGES 64
#define NAME_SHOWN 64

static struct window_rule rule;
static struct buffer pattern, path; /* of the rule's file */

static struct rule_state {
    _Atomic uint64_t next_look_ns, look_ns;

    /* With the recorder's lock. */
    uint64_t ranges;               /* of the rule's name that have begun */
    char other_name[NAME_SHOWN];   /* of the first range, if it has another */
    uint64_t last_key, last_depth; /* of the one that closes the window */
    struct ARRAY(struct early_range {
        struct record_range record;
        char *name;
    }) early_ranges; /* since it has been wanted */
} seen;

bool rule_init(const char *value, struct error *error)
{
    window_is_set = value != NULL;
    if (value && !window_parse(value, &rule, error))
        return false;
    if (value && rule.kind == WINDOW_FILE)
        window_anchor_file(&pattern, &rule);
    output_name_expand(&path, buffer_text(&pattern));
    return true;
}

void rule_after_fork(void)
{
    seen = (struct rule_state){0};
    buffer_truncate(&path, 0);
    output_name_expand(&path, buffer_text(&pattern));
}

bool rule_comes_again(void)
{
    return rule.kind == WINDOW_PROFILER || rule.kind == WINDOW_FILE;
}

void rule_say_why_not(struct buffer *text, uint64_t launches)
{
    if (rule.kind == WINDOW_LAUNCHES)
        buffer_printf(text, "the process made %" PRIu64 " launches", launches);
    else if (rule.kind == WINDOW_FILE)
        buffer_printf(text, "no CUDA call found the file %s", buffer_text(&path));
    else if (rule.kind == WINDOW_PROFILER)
        buffer_puts(text, "no CUDA call followed cudaProfilerStart");
    else if (seen.ranges < rule.first)
        buffer_printf(text, "the process had %" PRIu64 " NVTX ranges named '%.*s'", seen.ranges,
                      (int)rule.name_length, rule.name);
    else
        buffer_puts(text, "that range had no CUDA call outside a stream capture");
    if (seen.ranges == 0 && *seen.other_name)
        buffer_printf(text, "; its first range is named '%s'", seen.other_name);
}

static void look_for_file(void)
{
    uint64_t start = clock_nanoseconds();
    if (start < seen.next_look_ns)
        return;
    bool exists = access(buffer_text(&path), F_OK) == 0;
    seen.look_ns = clock_nanoseconds() - start;
    seen.next_look_ns = start + LOOK_SHARE * seen.look_ns;
    window_want(exists);
}

/* What follows the last launch, up to the next, may read its results. */
void rule_before_call(uint64_t launches, uint64_t more)
{
    if (rule.kind == WINDOW_FILE)
        look_for_file();
    else if (rule.kind == WINDOW_LAUNCHES && more > 0 && launches + more >= rule.first)
        window_want(launches < rule.last);
}

void rule_after_wait(void)
{
    if (seen.look_ns < QUICK_LOOK_NS)
        seen.next_look_ns = 0;
}

bool rule_follows_profiler(const struct cupatch_function *function)
{
    enum meaning meaning = meaning_of(function);
    return window_is_set && rule.kind == WINDOW_PROFILER
        && (meaning == MEANING_STARTS_PROFILING || meaning == MEANING_STOPS_PROFILING);
}

/* With the recorder's lock. Whether the range that closes the window has ended. */
static bool follow_range(struct record_range range, const char *name)
{
    if (seen.last_depth > 0) {
        if (range.key == seen.last_key)
            seen.last_depth += range.ends ? UINT64_MAX : 1;
        return seen.last_depth == 0;
    }
    if (range.ends)
        return false;
    if (strlen(name) != rule.name_length || memcmp(name, rule.name, rule.name_length) != 0) {
        if (!*seen.other_name)
            memcpy(seen.other_name, name, strnlen(name, NAME_SHOWN - 1));
        return false;
    }
    if (++seen.ranges == rule.first)
        window_want(true);
    if (seen.ranges == rule.last) {
        seen.last_key = range.key;
        seen.last_depth = 1;
    }
    return false;
}

/* Each thread has a stack of ranges for each domain. Their keys are even, and the others odd. */
static struct record_range record_of(const struct annotation *annotation)
{
    static _Thread_local uint64_t thread;
    enum annotation_kind kind = annotation->kind;
    bool is_nested = kind == ANNOTATION_PUSH || kind == ANNOTATION_POP;
    return (struct record_range){
        kind == ANNOTATION_POP || kind == ANNOTATION_END,
        is_nested ? 2 * hash_pair(0, (uintptr_t)&thread, (uintptr_t)annotation->domain)
                  : 2 * annotation->id + 1,
    };
}

void rule_take_annotation(const struct annotation *annotation)
{
    if (annotation->kind < ANNOTATION_PUSH || annotation->kind > ANNOTATION_END)
        return;
    struct record_range range = record_of(annotation);
    size_t length = range.ends ? 0 : strnlen(annotation->text, ANNOTATION_TEXT_LIMIT);
    recorder_lock();
    bool closes =
        window_is_set && rule.kind == WINDOW_RANGES && follow_range(range, annotation->text);
    if (recorder_writer()) {
        emit(RECORD_RANGE, &range, sizeof range, annotation->text, length);
    } else if (window_is_wanted() && seen.early_ranges.count < MAX_EARLY_RANGES) {
        HOLD_SIGNALS;
        char *name = strndup(annotation->text, length);
        if (name && !array_push(&seen.early_ranges, {range, name}))
            free(name);
    }
    recorder_unlock();
    if (closes)
        window_want(false);
}

void rule_emit_early_ranges(void)
{
    ARRAY_EACH (range, &seen.early_ranges) {
        emit(RECORD_RANGE, &range->record, sizeof range->record, range->name, strlen(range->name));
        free(range->name);
    }
    array_clear(&seen.early_ranges);
}
