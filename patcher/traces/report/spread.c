#include "traces/report/spread.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/demangle.h"
#include "base/text.h"
#include "traces/internal.h"

struct spread_row {
    const char *name;
    bool is_kernel;
    struct value_range count, time;
};

struct spread_rows ARRAY(struct spread_row);

/* By `is_kernel`. */
static const struct spread_section {
    const char *key, *count_key, *time_key;
    const char *count_title, *time_title, *name_title;
} sections[] = {
    {"calls", "count", "total_ns", "calls", "time", "function"},
    {"kernels", "launches", "gpu_ns", "launches", "GPU time", "kernel"},
};

static void widen(struct value_range *range, uint64_t value, size_t process)
{
    if (range->processes == 0 || value < range->least)
        range->least = value;
    if (range->processes == 0 || value > range->most) {
        range->most = value;
        range->most_in = process;
    }
    range->sum += value;
    range->processes++;
}

static uint64_t least(const struct spread *spread, const struct value_range *range)
{
    return range->processes < spread->labels.count ? 0 : range->least;
}

static void add_rows(struct spread *spread, const struct map *rows, bool are_kernels)
{
    const struct summary_row *part = NULL;
    for (size_t cursor = 0; (part = map_next(rows, &cursor, NULL));) {
        struct summary_row *sum =
            (are_kernels ? summary_kernel : summary_call)(&spread->total, part->name);
        sum->count += part->count;
        sum->errors += part->errors;
        sum->total_ns += part->total_ns;
        sum->timed += part->timed;
        sum->gpu_ns += part->gpu_ns;
        sum->unknown |= part->unknown;
        sum->counted |= part->counted;

        struct spread_row *row = owning_map_at(&spread->rows, (uintptr_t)sum, sizeof *row);
        spread->failed |= !row || !sum->name;
        if (spread->failed)
            return;
        row->name = sum->name;
        row->is_kernel = are_kernels;
        widen(&row->count, part->count, spread->labels.count);
        widen(&row->time, are_kernels ? part->gpu_ns : part->total_ns, spread->labels.count);
    }
}

uint64_t highest_peak(const struct summary *process)
{
    uint64_t peak = 0;
    for (int i = 0; i < MEMORY_DEVICES; i++)
        if (process->memory.devices[i].peak_bytes > peak)
            peak = process->memory.devices[i].peak_bytes;
    return peak;
}

void spread_add(struct spread *spread, const struct summary *process, const char *label)
{
    add_rows(spread, &process->calls, false);
    add_rows(spread, &process->kernels, true);
    memory_totals_add(&spread->total.memory, &process->memory);
    memcheck_add(&spread->total, &process->memcheck);
    widen(&spread->peak, highest_peak(process), spread->labels.count);
    lines_add(&spread->labels, "%s", label);
}

static int by_weight(const void *left, const void *right)
{
    const struct spread_row *a = left;
    const struct spread_row *b = right;
    if (a->time.most != b->time.most)
        return a->time.most < b->time.most ? 1 : -1;
    if (a->count.most != b->count.most)
        return a->count.most < b->count.most ? 1 : -1;
    return strcmp(a->name, b->name);
}

static void sort_rows(const struct spread *spread, bool are_kernels, struct spread_rows *list)
{
    const struct spread_row *row = NULL;
    array_clear(list);
    for (size_t cursor = 0; (row = map_next(&spread->rows, &cursor, NULL));)
        if (row->is_kernel == are_kernels)
            array_push(list, *row);
    if (list->count > 0)
        qsort(list->items, list->count, sizeof *row, by_weight);
}

static const char *label_of(const struct spread *spread, size_t process)
{
    const char *label = lines_next(&spread->labels, NULL);
    for (; label && process > 0; process--)
        label = lines_next(&spread->labels, label);
    return label ? label : "";
}

static void print_range(struct buffer *out, const struct spread *spread,
                        const struct value_range *range, void (*print)(struct buffer *, uint64_t))
{
    uint64_t values[] = {least(spread, range), range->sum / spread->labels.count, range->most};
    struct buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        buffer_truncate(&text, 0);
        print(&text, values[i]);
        buffer_printf(out, "%11s", range->most > 0 ? buffer_text(&text) : "-");
    }
    buffer_free(&text);
}

static void print_row(struct buffer *out, const struct spread *spread, const struct spread_row *row)
{
    const struct value_range *telling = row->time.most > 0 ? &row->time : &row->count;
    buffer_printf(out, "%10" PRIu64 "%10" PRIu64, least(spread, &row->count), row->count.most);
    print_range(out, spread, &row->time, text_duration);
    buffer_printf(out, "  %-11s  ",
                  least(spread, telling) < telling->most ? label_of(spread, telling->most_in)
                                                         : "-");
    describe_kernel(out, row->name);
    buffer_putc(out, '\n');
}

void spread_print_table(struct buffer *out, const struct spread *spread)
{
    struct spread_rows list = {0};
    buffer_printf(out, "\nSpread over the %zu processes\n", spread->labels.count);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        sort_rows(spread, i, &list);
        if (list.count > 0)
            buffer_printf(out, "%s%20s%33s\n%10s%10s%11s%11s%11s  %-11s  %s\n", i > 0 ? "\n" : "",
                          sections[i].count_title, sections[i].time_title, "least", "most", "least",
                          "mean", "most", "most in", sections[i].name_title);
        ARRAY_EACH (row, &list)
            print_row(out, spread, row);
    }
    if (spread->peak.most > 0) {
        buffer_printf(out, "\n%20s", "");
        print_range(out, spread, &spread->peak, text_size);
        buffer_printf(out, "  %-11s  peak memory\n", label_of(spread, spread->peak.most_in));
    }
    array_free(&list);
}

static void print_member(struct json *json, const char *key, const struct spread *spread,
                         const struct value_range *range)
{
    json_open_object(json, key);
    json_uint(json, "min", least(spread, range));
    json_uint(json, "mean", range->sum / spread->labels.count);
    json_uint(json, "max", range->most);
    json_uint(json, "max_process", range->most_in);
    json_close_object(json);
}

void spread_print_json(struct json *json, const struct spread *spread)
{
    struct spread_rows list = {0};
    json_open_object(json, "spread");
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        json_open_object(json, sections[i].key);
        sort_rows(spread, i, &list);
        ARRAY_EACH (row, &list) {
            json_open_object(json, row->name);
            print_member(json, sections[i].count_key, spread, &row->count);
            print_member(json, sections[i].time_key, spread, &row->time);
            json_close_object(json);
        }
        json_close_object(json);
    }
    print_member(json, "peak_bytes", spread, &spread->peak);
    json_close_object(json);
    array_free(&list);
}

void spread_free(struct spread *spread)
{
    summary_free(&spread->total);
    owning_map_free(&spread->rows, NULL);
    lines_free(&spread->labels);
}
