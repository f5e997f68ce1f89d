#include "compare/internal.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/filter.h"
#include "base/text.h"
#include "format/trace/reader.h"
#include "settings/settings.h"

#define EXTENSION ".trace"
#define TRACE_LIMIT "1M"

bool count_arrange(const char *folder, struct error *error)
{
    struct buffer pattern = {0};
    for (const char *c = folder; *c; c++)
        buffer_append(&pattern, *c == '%' ? "%%" : c, *c == '%' ? 2 : 1);
    buffer_puts(&pattern, "/%h.%p" EXTENSION);

    /* An empty value turns off a stored one too. */
    bool done = !pattern.failed && setenv(setting_name(SETTING_TRACE), pattern.data, 1) == 0
             && setenv(setting_name(SETTING_TRACE_LIMIT), TRACE_LIMIT, 1) == 0
             && setenv(setting_name(SETTING_FILTER), "", 1) == 0;
    buffer_free(&pattern);
    return done || error_set(error, "out of memory");
}

/* A process that was killed as it made its file has left nothing to count. */
static void count_in(const char *path, struct call_count *count)
{
    struct summary summary = {0};
    struct error error;
    struct trace *trace = trace_open(path, TRACE_BY_THREAD, &error);
    if (!trace || !trace_totals(trace, &summary, &error))
        message("the calls of one process are not counted: %s", error.text);

    uint64_t before = count->calls;
    const struct summary_row *row = NULL;
    for (size_t cursor = 0; (row = map_next(&summary.calls, &cursor, NULL));)
        *(api_is_registration(row->name) ? &count->registrations : &count->calls) += row->count;
    count->processes += count->calls > before;
    trace_close(trace);
    summary_free(&summary);
}

bool count_collect(const char *folder, struct call_count *count, struct error *error)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return error_set(error, "%s: %m", folder);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!text_ends_with(entry->d_name, EXTENSION))
            continue;
        struct path path = path_join(folder, entry->d_name);
        count_in(path.text, count);
        unlink(path.text);
    }
    closedir(listing);
    return true;
}
