#include "summary/summary.h"

#include <inttypes.h>

#include "base/demangle.h"
#include "base/text.h"

static const struct {
    const char *key, *words;
} kinds[MEMORY_ERROR_KINDS] = {
    [MEMORY_OVERRUN] = {"overrun", "overrun"},
    [MEMORY_UNDERRUN] = {"underrun", "underrun"},
    [MEMORY_USE_AFTER_FREE] = {"use_after_free", "use after free"},
    [MEMORY_INVALID_FREE] = {"invalid_free", "invalid free"},
    [MEMORY_ILLEGAL_ADDRESS] = {"illegal_address", "illegal address"},
};

const char *memory_error_words(enum memory_error_kind kind)
{
    return kinds[kind].words;
}

static void add_listed(struct summary *summary, struct listed_error error)
{
    error.kernel = error.kernel ? map_intern(&summary->names, error.kernel) : NULL;
    summary->memcheck.is_on = true;
    array_push(&summary->memcheck.errors, error);
}

void memcheck_add_error(struct summary *summary, const struct memory_error *error)
{
    add_listed(summary, (struct listed_error){error->kind, error->kernel,
                                              stack_users_place(error->stack), error->bytes});
}

void memcheck_add(struct summary *sum, const struct memcheck_totals *more)
{
    sum->memcheck.is_on |= more->is_on;
    for (enum placement each = 0; each < PLACEMENTS; each++)
        sum->memcheck.placed[each] += more->placed[each];
    ARRAY_EACH (error, &more->errors)
        add_listed(sum, *error);
}

void memcheck_describe(struct buffer *out, size_t errors, const uint64_t placed[PLACEMENTS])
{
    buffer_printf(out, "memcheck: %zu error%s", errors, errors == 1 ? "" : "s");
    if (placed[PLACED_GUARDED] + placed[PLACED_SHARED] + placed[PLACED_UNGUARDED] > 0)
        buffer_printf(out,
                      "; allocations: %" PRIu64 " guarded, %" PRIu64
                      " with patterns alone, %" PRIu64 " not guarded",
                      placed[PLACED_GUARDED], placed[PLACED_SHARED], placed[PLACED_UNGUARDED]);
}

void memcheck_print_table(struct buffer *out, const struct memcheck_totals *totals, size_t most)
{
    if (!totals->is_on)
        return;
    struct buffer line = {0};
    buffer_putc(out, '\n');
    memcheck_describe(out, totals->errors.count, totals->placed);
    for (size_t i = 0; i < totals->errors.count && i < most; i++) {
        const struct listed_error *error = &totals->errors.items[i];
        buffer_truncate(&line, 0);
        buffer_puts(&line, error->kernel ? " in " : "");
        demangle(&line, error->kernel ? error->kernel : "");
        if (error->place) {
            buffer_puts(&line, ", from ");
            place_print(&line, error->place);
        }
        buffer_printf(out, "\n  %s", kinds[error->kind].words);
        text_escape(out, buffer_text(&line));
    }
    buffer_putc(out, '\n');
    buffer_free(&line);
}

static void print_origin(struct json *json, const char *kernel, const struct place *place)
{
    json_string(json, "kernel", kernel);
    if (place)
        place_print_json(json, place);
}

static void print_leaks(struct json *json, const struct heap_leaks *leaks)
{
    json_open_array(json, "heap_leaks");
    ARRAY_EACH (leak, leaks) {
        json_open_object(json, NULL);
        print_origin(json, leak->kernel, leak->place);
        json_uint(json, "blocks", leak->blocks);
        json_uint(json, "bytes", leak->bytes);
        json_close_object(json);
    }
    json_close_array(json);
}

void memcheck_print_json(struct json *json, const struct memcheck_totals *totals)
{
    static const char *const placements[PLACEMENTS] = {"guarded", "shared", "unguarded"};
    if (!totals->is_on)
        return;
    json_open_object(json, "memcheck");
    json_open_array(json, "errors");
    ARRAY_EACH (error, &totals->errors) {
        json_open_object(json, NULL);
        json_string(json, "kind", kinds[error->kind].key);
        print_origin(json, error->kernel, error->place);
        if (error->bytes)
            json_uint(json, "bytes", error->bytes);
        json_close_object(json);
    }
    json_close_array(json);
    for (enum placement each = 0; each < PLACEMENTS; each++)
        json_uint(json, placements[each], totals->placed[each]);
    if (totals->heap_leaks.count > 0)
        print_leaks(json, &totals->heap_leaks);
    json_close_object(json);
}
