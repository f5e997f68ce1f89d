#include "traces/internal.h"

#include <dirent.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/demangle.h"
#include "base/text.h"
#include "files/paths.h"
#include "format/trace/layout.h"

/* A job that was killed has the same thing wrong with each of its thousand traces. */
#define MAX_WARNINGS 10

static double size_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (double)status.st_size : 0;
}

void inputs_init(struct trace_inputs *inputs, const char *label)
{
    /* Memory that malloc maps starts 16 bytes into a page, and on AMD processors a read of whole
     * pages to such an address is several times slower. So the reader's blocks stay on the heap. */
    mallopt(M_MMAP_THRESHOLD, 16 * TRACE_LARGEST_BLOCK);
    *inputs = (struct trace_inputs){0};
    progress_start(&inputs->progress, label);
}

void inputs_add(struct trace_inputs *inputs, const char *path)
{
    lines_add(&inputs->paths, "%s", path);
    inputs->bytes_to_read += size_of(path);
}

static void add_once(struct trace_inputs *inputs, struct map *seen, const char *path)
{
    struct stat status;
    uintptr_t key = stat(path, &status) == 0 ? status.st_ino ^ (status.st_dev << 48) : 0;
    if (key && map_get(seen, key)) {
        message("%s: given twice, and read once", path);
        return;
    }
    if (key)
        map_put(seen, key, inputs);
    inputs_add(inputs, path);
}

/* Tells traces from the logs and stats beside them. An unreadable file gets its error later. */
static bool may_be_trace(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    if (access(path, R_OK) != 0)
        return true;
    if (status.st_size == 0)
        message("%s: empty, and passed over", path);
    return file_starts_with(path, TRACE_MAGIC);
}

static bool add_folder(struct trace_inputs *inputs, struct map *seen, const char *folder,
                       struct error *error)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    if (count < 0)
        return error_set(error, "%s: %m", folder);

    bool found = false;
    for (int i = 0; i < count; i++) {
        struct path path = path_join(folder, entries[i]->d_name);
        if (may_be_trace(path.text)) {
            add_once(inputs, seen, path.text);
            found = true;
        }
        free(entries[i]);
    }
    free(entries);
    bool has_earlier = path_is_folder(path_join(folder, "previous").text);
    return found
        || error_set(error, "%s: no trace in this folder; %s", folder,
                     has_earlier ? "an earlier run's are in its previous/" : "see CUPATCH_TRACE");
}

bool inputs_find(struct trace_inputs *inputs, const char *const *names, struct error *error)
{
    struct map seen = {0};
    bool done = true;
    for (; done && *names; names++) {
        if (path_is_folder(*names))
            done = add_folder(inputs, &seen, *names, error);
        else
            add_once(inputs, &seen, *names);
    }
    map_free(&seen);
    return done;
}

bool inputs_start(struct trace_inputs *inputs, uint64_t *unix_ns, struct error *error)
{
    for (const char *path = NULL; (path = lines_next(&inputs->paths, path));) {
        struct trace_input input;
        if (!input_open(&input, inputs, path, TRACE_BY_THREAD, error))
            return false;
        *unix_ns = MIN(*unix_ns, trace_facts(input.trace)->start_unix_ns);
        input_close(&input);
    }
    return true;
}

void inputs_close(struct trace_inputs *inputs)
{
    progress_clear(&inputs->progress);
    if (inputs->warnings > MAX_WARNINGS)
        message("and %zu more such warnings", inputs->warnings - MAX_WARNINGS);
    lines_free(&inputs->paths);
}

bool input_open(struct trace_input *input, struct trace_inputs *inputs, const char *path,
                enum trace_order order, struct error *error)
{
    *input = (struct trace_input){inputs, path, trace_open(path, order, error), size_of(path), 0};
    return input->trace || blame(path, error);
}

void input_show_progress(struct trace_input *input)
{
    struct trace_inputs *inputs = input->inputs;
    double done = inputs->bytes_done + input->bytes * trace_progress(input->trace);
    progress_update(&inputs->progress,
                    done < inputs->bytes_to_read ? done / inputs->bytes_to_read : 1);
}

bool input_check_quietly(struct trace_input *input, struct error *error)
{
    if (!trace_check(input->trace, error))
        return blame(input->path, error);
    input_show_progress(input);
    input->inputs->bytes_done += input->bytes;
    return true;
}

bool input_check(struct trace_input *input, struct error *error)
{
    struct trace_inputs *inputs = input->inputs;
    struct error warning;
    if (!input_check_quietly(input, error))
        return false;
    for (unsigned cursor = 0; trace_warning(input->trace, &cursor, &warning);) {
        if (inputs->warnings++ < MAX_WARNINGS) {
            progress_clear(&inputs->progress);
            message("%s: %s", input->path, warning.text);
        }
    }
    return true;
}

bool input_total(struct trace_input *input, struct summary *summary, struct error *error)
{
    return trace_totals(input->trace, summary, error) ? input_check(input, error)
                                                      : blame(input->path, error);
}

void input_close(struct trace_input *input)
{
    trace_close(input->trace);
    input->trace = NULL;
}

void describe_process(struct buffer *out, const struct trace_facts *facts)
{
    text_escape(out, facts->program);
    if (facts->rank >= 0)
        buffer_printf(out, ", rank %d", facts->rank);
    buffer_printf(out, ", process %d on ", facts->pid);
    text_escape(out, facts->host);
}

void describe_call(struct buffer *out, const struct trace_call *call)
{
    api_print_call(out, &call->encoded);
    if (call->outcome == TRACE_IN_PROGRESS)
        buffer_puts(out, " <in progress>");
}
