#include "tree/internal.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define MARK_MODE 0644

/* Whether the output lies in the input: by where it leads, or by its name, if that is a link. */
static bool lies_in_input(const struct rewrite_options *options)
{
    return path_lies_in(options->output, options->input)
        || (path_is_folder(options->output)
            && path_lies_in(path_folder(options->output).text, options->input));
}

static bool is_marked(const char *output)
{
    return access(path_join(output, OUTPUT_MARK).text, F_OK) == 0;
}

/* Whether a folder may hold more than a staging folder, which a killed run may have left. */
static bool may_hold_files(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return errno != ENOENT && errno != ENOTDIR;
    bool found = false;
    for (const struct dirent *entry = NULL; !found && (entry = readdir(folder));)
        found = strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0
             && !text_starts_with(entry->d_name, STAGING_PREFIX);
    closedir(folder);
    return found;
}

bool overlap_check_folders(const struct rewrite_options *options, struct error *error)
{
    if (path_lies_in(options->input, options->output))
        return error_set(error, "%s: it is the input, or holds it; choose another folder",
                         options->output);
    if (lies_in_input(options) && may_hold_files(options->output) && !is_marked(options->output))
        return error_set(error, "%s: it is a part of the input; choose a new or empty folder",
                         options->output);
    return true;
}

/* Refuses if `source` lies in an existing output, under a name that the input will replace. */
static bool check_spared(const struct tree_job *job, const char *source, struct error *error)
{
    struct path output = path_real(job->options->output);
    struct path real = path_real(source);
    if (access(source, F_OK) != 0 || path_same(real.text, output.text)
        || !path_lies_in(real.text, output.text))
        return true;

    struct stat status;
    const char *name = real.text + strlen(output.text) + 1;
    struct path replacement = path_join(job->options->input, name);
    return lstat(replacement.text, &status) != 0 || text_starts_with(name, RUNTIME_FOLDER "/")
        || error_set(error, "%s: the output would replace this input; move it first", source);
}

bool overlap_check_files(const struct tree_job *job, struct error *error)
{
    const struct folder_listing *listing = &job->tree->listing;
    bool spared = true;
    for (const char *source = NULL; spared && (source = lines_next(&job->bundled.sources, source));)
        spared = check_spared(job, source, error);

    bool may_hold_input = path_is_folder(job->options->output) && !is_marked(job->options->output);
    for (size_t i = 0; spared && may_hold_input && i < listing->count; i++) {
        if (!S_ISLNK(listing->items[i].status.st_mode))
            continue;
        spared =
            check_spared(job, path_join(job->options->input, listing->items[i].name).text, error);
    }
    return spared;
}

bool overlap_mark(const struct tree_job *job, struct error *error)
{
    if (!lies_in_input(job->options) || is_marked(job->options->output))
        return true;
    struct path path = path_join(staging_top(&job->staging), OUTPUT_MARK);
    struct output_file mark = {0};
    bool done =
        output_open(&mark, path.text, error) && output_commit(&mark, MARK_MODE, false, error);
    output_close(&mark);
    return done;
}
