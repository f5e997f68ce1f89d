#include "tools/stats/sheet.h"

#include <errno.h>
#include <unistd.h>

#include "base/demangle.h"
#include "base/text.h"

#define STATS_VERSION 1
#define LARGEST_SHOWN UINT64_C(9999999999999999)
#define EIGHT(byte) (UINT64_C(0x0101010101010101) * (byte))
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
    cell_text *digits = buffer_extend(out, CELL_WIDTH);
    if (digits)
        *digits = sheet_text_digits(cell->value);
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
    buffer_puts(out, "  ");
    describe_kernel(out, tally->name);
    buffer_putc(out, '\n');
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

/* The eight digits of a number below 10^8, one in each byte, the first in the lowest. Each step
 * splits all the groups in two at once, and divides by multiplying. */
static inline uint64_t eight_digits(uint32_t number)
{
    uint64_t fours = number / 10000 | (uint64_t)(number % 10000) << 32;
    uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007f;
    uint64_t twos = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;
    return tens | (twos - tens * 10) << 8;
}

/* Those digits as text, with blanks for the zeros that lead. The last digit always shows. */
static inline uint64_t without_zeros(uint64_t digits)
{
    unsigned blank_bits = (unsigned)__builtin_ctzll(digits | UINT64_C(1) << 56) & ~7U;
    return digits | EIGHT(' ') | EIGHT('0') << blank_bits;
}

cell_text sheet_text_digits(uint64_t value)
{
    const uint32_t half = 100000000;
    if (value < half)
        return (cell_text){EIGHT(' '), without_zeros(eight_digits((uint32_t)value))};
    value = value < LARGEST_SHOWN ? value : LARGEST_SHOWN;
    return (cell_text){without_zeros(eight_digits((uint32_t)(value / half))),
                       eight_digits((uint32_t)(value % half)) | EIGHT('0')};
}
