#include "tools/stats/sheet.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/demangle.h"
#include "base/text.h"

#define STATS_VERSION 1
#define LARGEST_SHOWN UINT64_C(9999999999999999)
#define NOTE                                                                                       \
    "running totals, as no exit handler has run: any GPU times, memory errors and device "         \
    "malloc totals are missing"

static const struct {
    const char *key;
    const char *row;
    const char *columns[TALLY_COLUMNS];
} sections[SECTION_COUNT] = {
    [SECTION_CALLS] = {"calls", "function", {"count", "errors", "total_ns"}},
    [SECTION_KERNELS] = {"kernels", "kernel", {"launches", "errors"}},
    [SECTION_MEMORY] = {"memory", "device", {"peak_bytes", "unfreed_allocations", "unfreed_bytes"}},
    [SECTION_COPIES] = {"copies", "direction", {"count", "bytes"}},
};

void stats_print_heading(struct buffer *out)
{
    buffer_puts(out, "CUDA calls of ");
    text_escape(out, program_invocation_short_name);
    buffer_printf(out, ", process %d\n", (int)getpid());
}

void stats_open_json(struct json *json)
{
    json_open_object(json, NULL);
    json_uint(json, "version", STATS_VERSION);
    json_string(json, "program", program_invocation_short_name);
    json_int(json, "pid", getpid());
}

void sheet_text_begin(struct buffer *out, bool as_json)
{
    struct json json = {.out = out};
    if (as_json) {
        stats_open_json(&json);
        json_string(&json, "note", NOTE);
    } else {
        stats_print_heading(out);
        buffer_puts(out, "(" NOTE ")\n");
    }
}

void sheet_text_open_section(struct buffer *out, bool as_json, enum section section)
{
    if (as_json)
        buffer_printf(out, "%s,\n  \"%s\": {", section > 0 ? "\n  }" : "", sections[section].key);
}

static void append_digits(struct buffer *out, struct cell *cell)
{
    cell->offset = out->size;
    char *digits = buffer_extend(out, CELL_WIDTH);
    if (digits)
        sheet_text_digits(digits, cell->value);
}

static void append_member(struct buffer *out, const char *const *columns, struct tally *tally)
{
    json_quote(out, tally->name);
    for (size_t i = 0; i < TALLY_COLUMNS && columns[i]; i++) {
        buffer_printf(out, "%s\"%s\": ", i == 0 ? ": {" : ", ", columns[i]);
        append_digits(out, &tally->cells[i]);
    }
    buffer_puts(out, tally->unknown ? ", \"unknown\": true}" : "}");
}

static void append_line(struct buffer *out, enum section section, struct tally *tally, bool first)
{
    const char *const *columns = sections[section].columns;
    struct buffer name = {0};
    if (first) {
        buffer_putc(out, '\n');
        for (size_t i = 0; i < TALLY_COLUMNS && columns[i]; i++)
            buffer_printf(out, "%*s", CELL_WIDTH + 4, columns[i]);
        buffer_printf(out, "  %s\n", sections[section].row);
    }
    for (size_t i = 0; i < TALLY_COLUMNS && columns[i]; i++) {
        buffer_puts(out, "    ");
        append_digits(out, &tally->cells[i]);
    }
    demangle(&name, tally->name);
    buffer_puts(out, "  ");
    text_escape(out, buffer_text(&name));
    buffer_putc(out, '\n');
    buffer_free(&name);
}

void sheet_text_row(struct buffer *out, bool as_json, enum section section, struct tally *tally,
                    bool first)
{
    if (as_json) {
        buffer_puts(out, first ? "\n    " : ",\n    ");
        append_member(out, sections[section].columns, tally);
    } else {
        append_line(out, section, tally, first);
    }
}

void sheet_text_end(struct buffer *out, bool as_json)
{
    buffer_puts(out, as_json ? "\n  }\n}\n" : "\n");
}

void sheet_text_digits(char digits[CELL_WIDTH], uint64_t value)
{
    char *at = digits + CELL_WIDTH;
    memset(digits, ' ', CELL_WIDTH);
    value = value < LARGEST_SHOWN ? value : LARGEST_SHOWN;
    do
        *--at = (char)('0' + value % 10);
    while ((value /= 10) > 0);
}
