/* What the recorder tells the user, and notes in the file: gaps, and waits that it adds. */
#include <string.h>

#include "tools/record/recorder.h"

static struct map texts, said;

void gaps_forget(void)
{
    said = (struct map){0};
}

static void say_once(enum record_type type, uint64_t flags, const char *text, const char *effect)
{
    const char *lasting = map_intern(&texts, text);
    if (lasting && map_get(&said, (uintptr_t)lasting))
        return;
    if (file_claim()) {
        emit(type, &flags, sizeof flags, text, strlen(text));
        message("%s: %s; %s", file_path(), text, effect);
    } else if (type == RECORD_GAP && window_is_set && !window_is_open()) {
        old_objects_doubt(lasting);
    }
    if (lasting)
        map_put(&said, (uintptr_t)lasting, &said);
}

bool emit_gap(uint64_t flags, const char *format, ...)
{
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    say_once(RECORD_GAP, flags, buffer_text(&text), "the recording is incomplete");
    buffer_free(&text);
    return false;
}

void emit_added_wait(const char *cause)
{
    say_once(RECORD_ADDED_WAIT, 0, cause, "the recorder adds waits, which can hide a race");
}
