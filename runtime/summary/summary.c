#include "summary/summary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/demangle.h"
#include "base/text.h"

static struct summary_row *row_in(struct summary *summary, struct map *rows, const char *name)
{
    name = map_intern(&summary->names, name);
    struct summary_row *row = map_get(rows, (uintptr_t)name);
    if (row)
        return row;
    row = calloc(1, sizeof *row);
    if (!row || !map_put(rows, (uintptr_t)name, row)) {
        free(row);
        return &summary->spare;
    }
    row->name = name;
    return row;
}

struct summary_row *summary_call(struct summary *summary, const char *symbol)
{
    return row_in(summary, &summary->calls, symbol);
}

struct summary_row *summary_kernel(struct summary *summary, const char *name)
{
    return row_in(summary, &summary->kernels, name ? name : SUMMARY_UNNAMED_KERNEL);
}

int summary_rows_by_name(const void *left, const void *right)
{
    return strcmp(((const struct summary_row *)left)->name,
                  ((const struct summary_row *)right)->name);
}

static int by_weight(const void *left, const void *right)
{
    const struct summary_row *a = left;
    const struct summary_row *b = right;
    if (a->total_ns != b->total_ns)
        return a->total_ns < b->total_ns ? 1 : -1;
    if (a->gpu_ns != b->gpu_ns)
        return a->gpu_ns < b->gpu_ns ? 1 : -1;
    if (a->count != b->count)
        return a->count < b->count ? 1 : -1;
    return summary_rows_by_name(left, right);
}

static void each_row(const struct map *rows, int (*order)(const void *, const void *),
                     void (*print)(void *out, const struct summary_row *row), void *out)
{
    struct ARRAY(struct summary_row) list = {0};
    const struct summary_row *row = NULL;
    for (size_t cursor = 0; (row = map_next(rows, &cursor, NULL));)
        array_push(&list, *row);
    if (list.count > 0)
        qsort(list.items, list.count, sizeof *row, order);
    ARRAY_EACH (sorted, &list)
        print(out, sorted);
    array_free(&list);
}

/* Appends the total and the mean of `count` times. */
static void print_times(struct buffer *out, uint64_t nanoseconds, uint64_t count)
{
    summary_print_cell(out, 11, text_duration, nanoseconds);
    summary_print_cell(out, 11, text_duration, count ? nanoseconds / count : 0);
}

static void end_line(struct buffer *out, const char *name)
{
    buffer_puts(out, "  ");
    text_escape(out, name);
    buffer_putc(out, '\n');
}

static void end_line_demangled(struct buffer *out, const char *name)
{
    struct buffer demangled = {0};
    demangle(&demangled, name);
    end_line(out, buffer_text(&demangled));
    buffer_free(&demangled);
}

static void print_call_line(void *out, const struct summary_row *row)
{
    buffer_printf(out, "%10" PRIu64, row->count);
    if (row->unknown) {
        buffer_printf(out, "%8s%11s%11s", "-", "-", "-");
    } else if (row->counted && row->total_ns == 0) {
        buffer_printf(out, "%8" PRIu64 "%11s%11s", row->errors, "-", "-");
    } else {
        buffer_printf(out, "%8" PRIu64, row->errors);
        print_times(out, row->total_ns, row->count);
    }
    end_line(out, row->name);
}

static void print_kernel_line(void *out, const struct summary_row *row)
{
    buffer_printf(out, "%10" PRIu64 "%8" PRIu64, row->count, row->errors);
    end_line_demangled(out, row->name);
}

static void print_gpu_line(void *out, const struct summary_row *row)
{
    if (row->timed == 0)
        return;
    buffer_printf(out, "%10" PRIu64 "%8s", row->timed, "");
    print_times(out, row->gpu_ns, row->timed);
    end_line_demangled(out, row->name);
}

static void print_gpu_table(struct buffer *out, const struct summary *summary)
{
    size_t start = out->size;
    buffer_printf(out, "\n%10s%19s%11s  kernel, copy or graph\n", "timed", "GPU time", "each");
    size_t heading_end = out->size;
    each_row(&summary->kernels, by_weight, print_gpu_line, out);
    each_row(&summary->calls, by_weight, print_gpu_line, out);
    if (out->size == heading_end)
        buffer_truncate(out, start);
}

void summary_print_table(struct buffer *out, const struct summary *summary)
{
    buffer_printf(out, "%10s%8s%11s%11s  function\n", "calls", "errors", "total", "each");
    each_row(&summary->calls, by_weight, print_call_line, out);
    if (summary->kernels.table) {
        buffer_printf(out, "\n%10s%8s  kernel\n", "launches", "errors");
        each_row(&summary->kernels, by_weight, print_kernel_line, out);
    }
    print_gpu_table(out, summary);
    memory_totals_print_table(out, &summary->memory);
    device_malloc_print_table(out, &summary->device_malloc);
    memcheck_print_table(out, &summary->memcheck, SIZE_MAX);
}

static void print_gpu_members(struct json *json, const struct summary_row *row)
{
    if (row->timed > 0) {
        json_uint(json, "timed", row->timed);
        json_uint(json, "gpu_ns", row->gpu_ns);
    }
}

static void print_call_member(void *json, const struct summary_row *row)
{
    json_open_object(json, row->name);
    json_uint(json, "count", row->count);
    json_uint(json, "errors", row->errors);
    json_uint(json, "total_ns", row->total_ns);
    print_gpu_members(json, row);
    if (row->unknown)
        json_bool(json, "unknown", true);
    json_close_object(json);
}

static void print_kernel_member(void *json, const struct summary_row *row)
{
    json_open_object(json, row->name);
    json_uint(json, "launches", row->count);
    json_uint(json, "errors", row->errors);
    print_gpu_members(json, row);
    json_close_object(json);
}

void summary_print_json(struct json *json, const struct summary *summary)
{
    json_open_object(json, "calls");
    each_row(&summary->calls, summary_rows_by_name, print_call_member, json);
    json_close_object(json);
    json_open_object(json, "kernels");
    each_row(&summary->kernels, summary_rows_by_name, print_kernel_member, json);
    json_close_object(json);
    memory_totals_print_json(json, &summary->memory);
    device_malloc_print_json(json, &summary->device_malloc);
    memcheck_print_json(json, &summary->memcheck);
}

void summary_free(struct summary *summary)
{
    map_clear(&summary->calls, free);
    map_clear(&summary->kernels, free);
    map_clear(&summary->names, free);
    array_free(&summary->memory.leaks);
    array_free(&summary->memcheck.errors);
    array_free(&summary->memcheck.heap_leaks);
}
