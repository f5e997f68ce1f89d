#include "files/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

#ifndef O_TMPFILE /* missing from old headers */
#define O_TMPFILE (020000000 | O_DIRECTORY)
#endif

#define NAME_ATTEMPTS 100

/* Whether it is a link like /dev/stdout, which leads to a regular file when that is redirected. */
static bool is_descriptor_link(const char *path)
{
    return text_starts_with(path_of_link(path).text, "/proc/");
}

bool output_check(const char *path, const char *input, struct error *error)
{
    struct stat name;
    struct stat file;
    if (lstat(path, &name) != 0)
        return true;
    if ((stat(input, &file) == 0 && same_file(&name, &file))
        || (lstat(input, &file) == 0 && same_file(&name, &file)))
        return error_set(error, "%s: the output would replace the input; choose another name",
                         path);
    if (stat(path, &file) != 0)
        return true;
    if (S_ISDIR(file.st_mode))
        return error_set(error, "%s: a folder; give -o the name of a file", path);
    if (!S_ISREG(file.st_mode) || is_descriptor_link(path))
        return error_set(error, "%s: not a regular file; give -o the name of one", path);
    return true;
}

bool output_failed(const struct output_file *output, struct error *error)
{
    bool full = errno == ENOSPC || errno == EDQUOT;
    return error_set(error, "%s: cannot write it: %m%s", output->path.text,
                     full ? "; free some space, or write it elsewhere" : "");
}

static struct path descriptor_path(int fd)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

static bool open_unnamed(struct output_file *output, const char *folder)
{
    output->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (output->fd < 0)
        return false;
    if (access(descriptor_path(output->fd).text, F_OK)
        == 0) /* without /proc it could never be named */
        return true;
    close(output->fd);
    return false;
}

/* Names the open file, or creates one if there is none yet. */
static bool take_temporary_name(struct output_file *output)
{
    struct path folder = path_folder(output->path.text);
    struct path link = descriptor_path(output->fd);
    interrupts_hold(&output->interrupts);
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        char name[64];
        snprintf(name, sizeof name, ".cupatch-%d-%d", (int)getpid(), attempt);
        struct path path = path_join(folder.text, name);
        if (output->open
                ? linkat(AT_FDCWD, link.text, AT_FDCWD, path.text, AT_SYMLINK_FOLLOW) == 0
                : (output->fd = open(path.text, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600))
                      >= 0) {
            output->temporary = path;
            return true;
        }
        if (errno != EEXIST)
            break;
    }
    return false;
}

bool output_open(struct output_file *output, const char *path, struct error *error)
{
    struct path folder = path_folder(path);
    *output = (struct output_file){.path = path_of(path)};
    if (!*path_name(output->path.text))
        return error_set(error, "%s: not a file's name; give -o one", *path ? path : "''");

    output->open = open_unnamed(output, folder.text) || take_temporary_name(output);
    if (output->open)
        return true;
    if (errno == ENOENT)
        return error_set(error, "%s: its folder does not exist; create it first", path);
    return error_set(error, "%s: cannot create it: %m; choose another place with -o", path);
}

/* Some network file systems cannot sync a folder, and have no need to. */
bool output_sync_folder(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES;
    bool done = fsync(fd) == 0 || errno == EINVAL;
    close(fd);
    return done;
}

bool output_commit(struct output_file *output, mode_t mode, bool durable, struct error *error)
{
    /* EPERM: the file system has no modes. */
    if ((fchmod(output->fd, mode) != 0 && errno != EPERM) || (durable && fsync(output->fd) != 0)
        || (!output->temporary.text[0] && !take_temporary_name(output)))
        return output_failed(output, error);

    /* A network file system may report a failed write only now. */
    output->open = false;
    if (close(output->fd) != 0)
        return output_failed(output, error);
    if (interrupts_pending(&output->interrupts))
        return error_set(error, "%s: interrupted", output->path.text);
    if (rename(output->temporary.text, output->path.text) != 0)
        return output_failed(output, error);
    output->temporary.text[0] = '\0';

    struct path folder = path_folder(output->path.text);
    return !durable || output_sync_folder(folder.text) || output_failed(output, error);
}

void output_close(struct output_file *output)
{
    if (output->open)
        close(output->fd);
    if (output->temporary.text[0])
        unlink(output->temporary.text);
    interrupts_release(&output->interrupts);
    *output = (struct output_file){0};
}
