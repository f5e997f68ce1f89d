#include "compare/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/path.h"
#include "files/file_io.h"

/* The coarsest clock of a common file system. */
#define TICK_SECONDS 2

/* An existing file is written in place, which keeps its owner and its other names. Sets errno. */
static bool copy_file(const char *from, const char *to)
{
    int source = open(from, O_RDONLY | O_CLOEXEC);
    int copy = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool done = copy >= 0 && file_copy_all(source, copy);
    close_fd(&source);
    return copy >= 0 && close(copy) == 0 && done;
}

static bool keep_copy(const char *path, const struct stat *status, const char *copy,
                      struct error *error)
{
    if (!S_ISREG(status->st_mode))
        return error_set(error, "%s: %s; give --file each file that the program writes", path,
                         S_ISDIR(status->st_mode) ? "a folder" : "not a regular file");
    return copy_file(path, copy) || error_set(error, "%s: cannot copy it to %s: %m", path, copy);
}

static bool cut_last_name(struct path *path)
{
    char *slash = strrchr(path->text, '/');
    *(slash ? slash : path->text) = '\0';
    return path->text[0] != '\0';
}

bool watched_save(struct watched_file *file, const char *path, const char *backup,
                  struct error *error)
{
    struct stat status;
    struct path folder = path_of(path);
    while (cut_last_name(&folder) && lstat(folder.text, &status) != 0) {
    }
    *file = (struct watched_file){path, path_of(backup), .old_folders = strlen(folder.text)};
    file->link = path_of_link(path);
    file->real = path_real(path);
    file->existed = stat(path, &file->found) == 0;
    if (file->existed)
        return keep_copy(path, &file->found, backup, error);
    return errno == ENOENT || error_set(error, "%s: %m", path);
}

static void set_times(const struct watched_file *file, time_t seconds_earlier)
{
    struct timespec times[] = {file->found.st_atim, file->found.st_mtim};
    times[1].tv_sec -= seconds_earlier;
    utimensat(AT_FDCWD, file->path, times, 0);
}

/* A fresh file is made to look older, or a write within the same tick would not show. */
void watched_prepare(struct watched_file *file)
{
    if (file->existed && time(NULL) - file->found.st_mtime <= TICK_SECONDS)
        set_times(file, TICK_SECONDS);
    if (stat(file->path, &file->prepared) != 0)
        file->prepared = (struct stat){0};
}

static bool is_untouched(const struct watched_file *file, const struct stat *now)
{
    return same_file(now, &file->prepared) && same_version(now, &file->prepared);
}

bool watched_collect(const struct watched_file *file, const char *copy, enum file_state *state,
                     struct error *error)
{
    struct stat status;
    *state = FILE_MISSING;
    if (stat(file->path, &status) != 0)
        return errno == ENOENT || error_set(error, "%s: %m", file->path);
    *state = is_untouched(file, &status) ? FILE_UNTOUCHED : FILE_WRITTEN;
    return keep_copy(file->path, &status, copy, error);
}

/* Removes a file that the run made, and the folders that were made for it alone, since the next run
 * may insist on making them. */
static bool remove_new(const struct watched_file *file, struct error *error)
{
    struct stat status;
    struct path path = file->link.text[0] ? path_real(file->path) : path_of(file->path);
    bool is_there = stat(path.text, &status) == 0 && S_ISREG(status.st_mode);
    if (is_there && unlink(path.text) != 0)
        return error_set(error, "%s: cannot remove it before the next run: %m", file->path);

    path = path_of(file->path);
    while (cut_last_name(&path) && strlen(path.text) > file->old_folders && rmdir(path.text) == 0) {
    }
    return true;
}

static bool put_back(const struct watched_file *file)
{
    struct stat status;
    struct path path = file->real;
    bool exists = lstat(path.text, &status) == 0;
    if (exists && is_untouched(file, &status)
        && memcmp(&status.st_ctim, &file->prepared.st_ctim, sizeof status.st_ctim) == 0)
        return true;

    /* What the run has put in its place may be a link to some other file. */
    if (exists && !same_file(&status, &file->prepared))
        unlink(path.text);
    else if (exists)
        chmod(path.text, status.st_mode | S_IWUSR);
    return path_make_parents(path.text) && copy_file(file->backup.text, path.text);
}

bool watched_restore(const struct watched_file *file, struct error *error)
{
    struct path link = path_of_link(file->path);
    if (file->link.text[0] && strcmp(link.text, file->link.text) != 0) {
        unlink(file->path);
        if (symlink(file->link.text, file->path) != 0)
            message("%s: cannot make it a link to %s again: %m", file->path, file->link.text);
    }
    if (!file->existed)
        return remove_new(file, error);
    if (!put_back(file))
        return error_set(error, "%s: cannot put it back: %m; what it held is in %s", file->path,
                         file->backup.text);
    chmod(file->path, file->found.st_mode & ALLPERMS);
    set_times(file, 0);
    return true;
}
