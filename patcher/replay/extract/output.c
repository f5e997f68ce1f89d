#include "replay/extract/internal.h"

#include <stdarg.h>
#include <string.h>

#include "api/table.h"
#include "files/progress.h"

uint64_t extract_add_name(const struct replay *replay, const char *name)
{
    static uint64_t last;
    last++;
    recording_add(replay->extract, RECORD_NAME, &last, sizeof last, name, strlen(name));
    return last;
}

void extract_add_call(const struct replay *replay, const char *symbol, struct record_call call,
                      const void *bytes, size_t size)
{
    size_t words = 2 + api_find_symbol(symbol, 0)->parameter_count;
    call.symbol = extract_add_name(replay, symbol);
    recording_add(replay->extract, RECORD_CALL, &call, words * sizeof(uint64_t), bytes, size);
}

void extract_add_gap(const struct replay *replay, const char *format, ...)
{
    struct buffer text = {0};
    uint64_t flags = 0;
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    recording_add(replay->extract, RECORD_GAP, &flags, sizeof flags, text.data, text.size);
    buffer_free(&text);
}

void extract_progress(const char *label, uint64_t done, uint64_t all)
{
    static struct progress_line line;
    if (label != line.label)
        progress_clear(&line);
    if (!label)
        return;
    if (!line.label)
        progress_start(&line, label);
    line.label = label;
    progress_update(&line, done < all ? (double)done / (double)all : 1);
}
