#include "tree/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "elf/libraries.h"
#include "files/file_io.h"
#include "format/library_names.h"

struct item_copy {
    const struct tree_job *job;
    struct tree_entry *entry;
    struct item_paths paths;
    int from;
    struct stat status;
    struct output_file output; /* open on the staged file, under the name that it will have */
};

/* EPERM: the file system has no modes. */
static bool set_mode(const char *path, mode_t mode)
{
    return chmod(path, mode) == 0 || errno == EPERM;
}

bool copy_node(const struct tree_job *job, size_t index, struct error *error)
{
    mode_t mode = job->tree->listing.items[index].status.st_mode;
    if (S_ISREG(mode) || S_ISLNK(mode))
        return true;

    struct tree_entry *entry = &job->tree->entries[index];
    struct item_paths paths = job_paths(job, index);
    const char *path = paths.staged.text;
    entry->left_out = !S_ISDIR(mode) && !S_ISFIFO(mode);
    if (entry->left_out) {
        lines_add(&entry->result.warnings, "%s: a socket or a device, so it is left out",
                  paths.input.text);
        return true;
    }
    bool made = S_ISDIR(mode)
                  ? mkdir(path, S_IRWXU) == 0 && set_mode(path, (mode & ALLPERMS) | S_IRWXU)
                  : mkfifo(path, 0) == 0 && set_mode(path, mode & ACCESSPERMS);
    return made || error_set(error, "%s: cannot create it: %m", paths.output.text);
}

bool is_never_patched(const char *path, const struct elf_image *image)
{
    const char *soname = elf_dynamic_text(image, DT_SONAME);
    const char *name = soname ? soname : path_name(path);
    return library_is_ignored(name) || library_is_named(name, "libcuda");
}

static bool lies_in_a_bundle(const struct item_copy *copy)
{
    return strcmp(path_name(path_folder(copy->paths.input.text).text), RUNTIME_FOLDER) == 0;
}

static void warn_of_search_path(const struct item_copy *copy, const struct elf_image *image)
{
    char *elements = strdup(elf_search_path(image));
    char *rest = elements;
    for (const char *folder = NULL; (folder = strsep(&rest, ":"));) {
        if (*folder != '/' || !path_lies_in(folder, copy->job->real_input.text))
            continue;
        lines_add(&copy->entry->result.warnings,
                  "%s: it looks for libraries in %s, so it will load the input's; put the output "
                  "in the input's place, or set a path from $ORIGIN with patchelf",
                  copy->paths.output.text, folder);
        break;
    }
    free(elements);
}

static bool copy_image(struct item_copy *copy, struct elf_image *image, struct error *error)
{
    const struct tree_job *job = copy->job;
    struct lines folders = {0};
    links_list_folders(copy->entry->depths, &folders);
    struct rewrite_task task = {
        .input = copy->paths.input.text,
        .image = image,
        .output = &copy->output,
        .request = {.hooks = &job->bundled.hooks,
                    .settings = &job->bundled.settings,
                    .runtime_dir = job->options->runtime_dir,
                    .folders = copy->entry->depths == 1 ? NULL : &folders,
                    .cargo = job->options->standalone ? &job->cargo : NULL,
                    .imports_only = job->options->imports_only},
        .only_cuda = true,
    };
    bool done = rewrite_image(&task, &copy->entry->result, error);
    if (done)
        warn_of_search_path(copy, image);
    lines_free(&folders);
    return done;
}

/* False, with a warning if that matters, for a file of another processor than the tree's. */
static bool suits_the_tree(const struct item_copy *copy, const struct elf_image *image)
{
    const struct arch *arch = copy->job->bundled.arch;
    if (image->arch != arch && arch && would_be_patched(copy->paths.input.text))
        lines_add(&copy->entry->result.warnings,
                  "%s: copied as it is: built for %s, and the folder is patched for %s; patch it "
                  "by itself",
                  copy->paths.input.text, image->arch->name, arch->name);
    return image->arch == arch;
}

/* The copy of such a file would find no hooks library that it can load. */
static bool check_not_stranded(const struct item_copy *copy, const struct elf_image *image,
                               struct error *error)
{
    const struct arch *arch = copy->job->bundled.arch;
    return !arch || image->arch == arch
        || !needs_old_bundle(copy->job, copy->paths.input.text, image)
        || error_set(error,
                     "%s: patched for %s, so it would not start in a folder that is patched "
                     "for %s; give each machine's files a folder of their own",
                     copy->paths.input.text, image->arch->name, arch->name);
}

static bool copy_content(struct item_copy *copy, struct error *error)
{
    struct elf_image image = {0};
    struct error cause;
    bool is_binary = !lies_in_a_bundle(copy) && elf_is_host_binary(copy->from);
    bool patchable =
        is_binary && elf_open_fd(&image, copy->from, &cause) && admit_image(&image, &cause);
    if (is_binary && !patchable)
        lines_add(&copy->entry->result.warnings, "%s: copied as it is: %s", copy->paths.input.text,
                  cause.text);

    if (patchable && !check_not_stranded(copy, &image, error)) {
        elf_close(&image);
        return false;
    }

    bool done = patchable && suits_the_tree(copy, &image)
                     && !is_never_patched(copy->paths.input.text, &image)
                  ? copy_image(copy, &image, error)
                  : file_copy(copy->from, copy->output.fd, (uint64_t)copy->status.st_size)
                        || output_failed(&copy->output, error);
    elf_close(&image);
    return done;
}

/* Closes the copy. It keeps the input's times, since Python's .pyc files are valid only then. */
static bool finish(struct item_copy *copy, struct error *error)
{
    const struct timespec times[] = {copy->status.st_atim, copy->status.st_mtim};
    struct stat now;
    if (fstat(copy->from, &now) != 0 || !same_version(&now, &copy->status))
        return error_set(error, "%s: it changed while it was being read; try again",
                         copy->paths.input.text);
    if (!copy->entry->result.patched)
        futimens(copy->output.fd, times);

    /* A network file system may report a failed write only as the file is closed. */
    copy->output.open = false;
    return (close(copy->output.fd) == 0
            && set_mode(copy->paths.staged.text, copy->status.st_mode & ACCESSPERMS))
        || output_failed(&copy->output, error);
}

static bool open_both(struct item_copy *copy, struct error *error)
{
    copy->from = open(copy->paths.input.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (copy->from < 0 || fstat(copy->from, &copy->status) != 0)
        return error_set(error, "%s: cannot read it: %m", copy->paths.input.text);
    copy->output.path = copy->paths.output;
    copy->output.fd = open(copy->paths.staged.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    copy->output.open = copy->output.fd >= 0;
    return copy->output.open || output_failed(&copy->output, error);
}

bool copy_file(const struct tree_job *job, size_t index, struct error *error)
{
    struct item_copy copy = {
        .job = job, .entry = &job->tree->entries[index], .paths = job_paths(job, index)};
    bool done = open_both(&copy, error) && copy_content(&copy, error) && finish(&copy, error);
    output_close(&copy.output);
    close_fd(&copy.from);
    return done;
}
