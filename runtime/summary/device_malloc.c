#include "summary/summary.h"

#include <inttypes.h>

#include "base/text.h"

enum figure_flag {
    IS_SIZE = 1,
    IS_LARGEST = 2,
    IS_RARE = 4, /* the table leaves it out while it is 0 */
};

#define FIGURE(member) #member, offsetof(struct device_malloc_totals, member)

static const struct malloc_figure {
    const char *key;
    size_t offset;
    const char *label;
    unsigned flags;
} figures[] = {
    {FIGURE(mallocs), "mallocs", 0},
    {FIGURE(frees), "frees", 0},
    {FIGURE(failed), "failed", 0},
    {FIGURE(bytes), "allocated", IS_SIZE},
    {FIGURE(peak_bytes), "peak", IS_SIZE | IS_LARGEST},
    {FIGURE(leaked_blocks), "leaked blocks", 0},
    {FIGURE(leaked_bytes), "leaked", IS_SIZE},
    {FIGURE(invalid_frees), "frees of no known block", IS_RARE},
    {FIGURE(fallbacks), "passed on to CUDA's heap", IS_RARE},
    {FIGURE(heap_bytes), "heap", IS_SIZE | IS_LARGEST | IS_RARE},
    {FIGURE(pool_bytes), "pool", IS_SIZE | IS_LARGEST | IS_RARE},
    {FIGURE(modules), "modules rebound", 0},
    {FIGURE(modules_not_rebound), "modules not rebound", IS_RARE},
};

static uint64_t value_of(const struct device_malloc_totals *totals,
                         const struct malloc_figure *figure)
{
    return *(const uint64_t *)((const char *)totals + figure->offset);
}

void device_malloc_add(struct device_malloc_totals *sum, const struct device_malloc_totals *more)
{
    sum->incomplete |= more->incomplete;
    for (const struct malloc_figure *figure = figures; figure < figures + COUNT_OF(figures);
         figure++) {
        uint64_t *value = (uint64_t *)((char *)sum + figure->offset);
        if (!(figure->flags & IS_LARGEST))
            *value += value_of(more, figure);
        else if (value_of(more, figure) > *value)
            *value = value_of(more, figure);
    }
}

static const char *name_of(const struct device_malloc_totals *totals)
{
    return totals->allocator == ALLOCATOR_CHECK ? "check"
         : totals->allocator == ALLOCATOR_POOL  ? "pool"
                                                : "stats";
}

void device_malloc_print_table(struct buffer *out, const struct device_malloc_totals *totals)
{
    if (totals->allocator == ALLOCATOR_OFF)
        return;
    buffer_printf(out, "\ndevice malloc (%s)%s\n", name_of(totals),
                  totals->incomplete ? ": some calls are missing from these figures" : "");
    for (const struct malloc_figure *figure = figures; figure < figures + COUNT_OF(figures);
         figure++) {
        uint64_t value = value_of(totals, figure);
        if (value == 0 && figure->flags & IS_RARE)
            continue;
        if (figure->flags & IS_SIZE)
            summary_print_cell(out, 10, text_size, value);
        else
            buffer_printf(out, "%10" PRIu64, value);
        buffer_printf(out, "  %s\n", figure->label);
    }
}

void device_malloc_print_json(struct json *json, const struct device_malloc_totals *totals)
{
    if (totals->allocator == ALLOCATOR_OFF)
        return;
    json_open_object(json, "device_malloc");
    json_string(json, "allocator", name_of(totals));
    json_bool(json, "complete", !totals->incomplete);
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        json_uint(json, figures[i].key, value_of(totals, &figures[i]));
    json_close_object(json);
}
