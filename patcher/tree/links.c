#include "tree/internal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_DEPTH 63

struct file_identity {
    dev_t device;
    ino_t inode;
    size_t index;
};

static int compare_files(const void *first, const void *second)
{
    const struct file_identity *a = first;
    const struct file_identity *b = second;
    return a->device != b->device ? (a->device > b->device) - (a->device < b->device)
                                  : (a->inode > b->inode) - (a->inode < b->inode);
}

static int compare_names(const void *first, const void *second)
{
    const struct file_identity *a = first;
    const struct file_identity *b = second;
    int order = compare_files(a, b);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static unsigned depth_of(const char *name)
{
    unsigned depth = 0;
    for (; *name; name++)
        depth += *name == '/';
    return depth;
}

/* A library's $ORIGIN is the folder of the name that it was opened by, even if that is a link. */
static bool note_depth(const struct tree_job *job, size_t index, const struct file_identity *files,
                       size_t count, struct error *error)
{
    const struct listed_file *item = &job->tree->listing.items[index];
    struct path path = path_join(job->options->input, item->name);
    struct stat status = item->status;
    if (S_ISLNK(status.st_mode) && stat(path.text, &status) != 0)
        return true;
    struct file_identity key = {.device = status.st_dev, .inode = status.st_ino};
    const struct file_identity *file = bsearch(&key, files, count, sizeof key, compare_files);
    if (!file)
        return true;
    if (depth_of(item->name) > MAX_DEPTH)
        return error_set(error, "%s: it lies over %d folders deep", path.text, MAX_DEPTH);
    struct tree_entry *entries = job->tree->entries;
    entries[entries[file->index].first_name].depths |= UINT64_C(1) << depth_of(item->name);
    return true;
}

bool links_find(const struct tree_job *job, struct error *error)
{
    const struct folder_listing *listing = &job->tree->listing;
    struct tree_entry *entries = job->tree->entries;
    struct file_identity *files = calloc(listing->count, sizeof *files);
    if (!files)
        return error_set(error, "out of memory");

    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const struct stat *status = &listing->items[i].status;
        entries[i].first_name = i;
        if (S_ISREG(status->st_mode))
            files[count++] = (struct file_identity){status->st_dev, status->st_ino, i};
    }
    qsort(files, count, sizeof *files, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_files(&files[i - 1], &files[i]) == 0)
            entries[files[i].index].first_name = entries[files[i - 1].index].first_name;

    bool done = true;
    for (size_t i = 0; done && i < listing->count; i++)
        done = note_depth(job, i, files, count, error);
    free(files);
    return done;
}

static void append_way_up(struct buffer *out, unsigned depth)
{
    for (; depth > 0; depth--)
        buffer_puts(out, "../");
}

/* Nearest first, so that from no name does the search leave the tree. */
void links_list_folders(uint64_t depths, struct lines *folders)
{
    for (unsigned depth = 0; depth <= MAX_DEPTH; depth++) {
        struct buffer way = {0};
        if (!(depths >> depth & 1))
            continue;
        append_way_up(&way, depth);
        lines_add(folders, "%s" RUNTIME_FOLDER, buffer_text(&way));
        buffer_free(&way);
    }
}

/* An absolute link into the input would lead back to the unpatched file. */
static void choose_target(const struct tree_job *job, size_t index, const char *old,
                          struct buffer *target)
{
    const char *name = job->tree->listing.items[index].name;
    const char *top = job->real_input.text;
    struct lines *warnings = &job->tree->entries[index].result.warnings;
    struct item_paths paths = job_paths(job, index);
    struct path real = path_real(paths.input.text);
    bool exists = access(paths.input.text, F_OK) == 0;
    bool inside = exists && path_lies_in(real.text, top);

    if (inside && *old == '/') {
        const char *rest = real.text + strlen(top);
        rest += *rest == '/';
        append_way_up(target, depth_of(name));
        buffer_puts(target, *rest ? rest : ".");
        lines_add(warnings, "%s: a link into the input by its absolute path; it now leads to %s",
                  paths.output.text, buffer_text(target));
        return;
    }
    buffer_puts(target, old);
    if (exists && !inside && *old != '/')
        lines_add(warnings,
                  "%s: a relative link to %s, outside the folder; it may lead nowhere now",
                  paths.output.text, old);
}

static bool make_symbolic(const struct tree_job *job, size_t index, struct error *error)
{
    struct item_paths paths = job_paths(job, index);
    struct path old = path_of_link(paths.input.text);
    if (!old.text[0])
        return error_set(error, "%s: cannot read it: %m", paths.input.text);

    struct buffer target = {0};
    choose_target(job, index, old.text, &target);
    bool done = symlink(buffer_text(&target), paths.staged.text) == 0
             || error_set(error, "%s: cannot create the link: %m", paths.output.text);
    buffer_free(&target);
    return done;
}

bool links_make(const struct tree_job *job, size_t index, struct error *error)
{
    const struct listed_file *items = job->tree->listing.items;
    size_t first_name = job->tree->entries[index].first_name;
    if (S_ISLNK(items[index].status.st_mode))
        return make_symbolic(job, index, error);
    if (first_name == index)
        return true;

    struct item_paths paths = job_paths(job, index);
    return link(path_join(job->staging.tree.text, items[first_name].name).text, paths.staged.text)
            == 0
        || error_set(error, "%s: cannot create the hard link: %m", paths.output.text);
}
