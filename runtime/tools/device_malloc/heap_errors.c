#include "tools/device_malloc/device_malloc.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/lock.h"

#define READ_AT_ONCE ((size_t)1 << 20) /* words */
#define SHOWN_LEAKS 10

static struct heap_leaks told_leaks; /* with the global lock */

static const struct launch_site *site_in(uint64_t record, unsigned shift)
{
    uint32_t number = record >> shift & UNKNOWN_SITE;
    return number == UNKNOWN_SITE ? NULL : site_numbered(number);
}

static void print_block(struct buffer *text, const struct check_report *report)
{
    buffer_printf(text, "%" PRIu64 " bytes of the device heap at %#" PRIx64 ", allocated in ",
                  report->detail >> RECORD_SIZE_SHIFT, report->address);
    site_print(text, site_in(report->detail, RECORD_MADE_SHIFT), 0);
    if ((report->detail & RECORD_STATE) == RECORD_FREED) {
        buffer_puts(text, ", freed in ");
        site_print(text, site_in(report->detail, RECORD_FREED_SHIFT), 0);
    }
}

void heap_error_tell(const struct check_report *report)
{
    const struct launch_site *site = site_numbered(report->site);
    struct memory_error error = {report->kind, site ? site->kernel : NULL,
                                 site ? site->stack : NULL, report->detail >> RECORD_SIZE_SHIFT};
    if (report->kind >= MEMORY_ERROR_KINDS
        || !checks_add_error(&error, site_in(report->detail, RECORD_MADE_SHIFT)))
        return;
    bool is_sure = !checks_may_overlap(report->launch);
    struct buffer text = {0};
    site_print(&text, site, report->launch);
    message("%s%s in %s", memory_error_words(error.kind), is_sure ? "" : ", probably",
            buffer_text(&text));
    buffer_truncate(&text, 0);
    if (error.kind != MEMORY_INVALID_FREE)
        buffer_printf(&text, "it wrote to byte %" PRId64 " of ", report->offset);
    else if (report->detail)
        buffer_puts(&text, "it is the second free of ");
    else
        buffer_printf(&text, "no live block of the device heap starts at %#" PRIx64,
                      report->address);
    if (report->detail)
        print_block(&text, report);
    message("  %s", buffer_text(&text));
    if (!is_sure)
        message("  " OVERLAP_ADVICE);
    buffer_free(&text);
}

/* ---- Leaks ---- */

/* The last of each `stride` words is a record. `by_site` has room for every site. */
static bool add_live(struct heap_leak *by_site, const void *words, size_t count, size_t stride,
                     void *stream)
{
    uint64_t *read = malloc(READ_AT_ONCE * sizeof *read);
    bool done = read != NULL;
    for (size_t at = 0; done && at < count; at += READ_AT_ONCE) {
        size_t piece = MIN(count - at, READ_AT_ONCE);
        done = device_read(read, (uintptr_t)words + at * sizeof *read, piece * sizeof *read, stream)
            == 0;
        for (size_t i = stride - 1; done && i < piece; i += stride) {
            struct heap_leak *leak = &by_site[read[i] >> RECORD_MADE_SHIFT & UNKNOWN_SITE];
            bool is_live = (read[i] & RECORD_STATE) == RECORD_LIVE;
            leak->blocks += is_live;
            leak->bytes += is_live ? read[i] >> RECORD_SIZE_SHIFT : 0;
        }
    }
    free(read);
    return done;
}

static void tell_leak(struct heap_leak leak, const struct launch_site *site)
{
    struct buffer text = {0};
    leak.kernel = site ? site->kernel : NULL;
    leak.place = site ? stack_users_place(site->stack) : NULL;
    global_lock();
    array_push(&told_leaks, leak);
    size_t count = told_leaks.count;
    global_unlock();
    text_size(&text, leak.bytes);
    buffer_printf(&text, " in %" PRIu64 " block%s, allocated in ", leak.blocks,
                  leak.blocks == 1 ? "" : "s");
    site_print(&text, site, 0);
    if (count <= SHOWN_LEAKS)
        message("never freed from the device heap: %s", buffer_text(&text));
    else if (count == SHOWN_LEAKS + 1)
        message("more was never freed from the device heap; CUPATCH_STATS=FILE.json lists all");
    buffer_free(&text);
}

void heap_leaks_tell(const struct builtin *builtin, void *stream)
{
    const struct allocator *allocator = &builtin->allocator;
    struct heap_leak *by_site = calloc(UNKNOWN_SITE + 1, sizeof *by_site);
    bool is_read = by_site
                && add_live(by_site, allocator->checks.records,
                            (size_t)allocator->pool.page_count * PAGE_RECORDS, 1, stream)
                && add_live(by_site, allocator->checks.foreign,
                            2 * ((size_t)allocator->checks.foreign_mask + 1), 2, stream);
    for (uint32_t i = 0; is_read && i <= UNKNOWN_SITE; i++) {
        if (by_site[i].blocks > 0)
            tell_leak(by_site[i], site_in(i, 0));
    }
    free(by_site);
}

void heap_leaks_summarize(struct summary *summary)
{
    global_lock();
    ARRAY_EACH (leak, &told_leaks)
        array_push(&summary->memcheck.heap_leaks, *leak);
    global_unlock();
}

void heap_leaks_after_fork(void)
{
    told_leaks = (struct heap_leaks){0};
}
