#include "files/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define OPEN_FOLDERS 16

static struct path concatenate(const char *start, size_t length, const char *separator,
                               const char *end)
{
    struct path path;
    int needed =
        snprintf(path.text, sizeof path.text, "%.*s%s%s", (int)length, start, separator, end);
    if (needed < 0 || (size_t)needed >= sizeof path.text)
        path.text[0] = '\0';
    return path;
}

struct path path_of(const char *text)
{
    return concatenate("", 0, "", text);
}

struct path path_join(const char *folder, const char *name)
{
    if (strcmp(folder, ".") == 0)
        return path_of(name);
    if (strcmp(name, ".") == 0)
        return path_of(folder);
    return concatenate(folder, strlen(folder), strcmp(folder, "/") == 0 ? "" : "/", name);
}

struct path path_without_slashes(const char *path)
{
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return concatenate(path, length, "", "");
}

struct path path_folder(const char *path)
{
    const char *slash = strrchr(path, '/');
    return concatenate(path, slash ? (size_t)(slash - path) : 0, "",
                       !slash          ? "."
                       : slash == path ? "/"
                                       : "");
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

struct path path_real(const char *path)
{
    struct path real;
    return realpath(path, real.text) ? real : path_of(path);
}

struct path path_of_link(const char *path)
{
    struct path link = {0};
    return readlink(path, link.text, sizeof link.text - 1) > 0 ? link : path_of("");
}

const char *path_temporary_folder(void)
{
    const char *given = getenv("TMPDIR");
    return given && *given ? given : "/tmp";
}

static int remove_item(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

void path_remove_folder(const char *path)
{
    nftw(path, remove_item, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

struct path path_installed(const char *name)
{
    /* Under `ld.so cupatch`, /proc names the loader. */
    struct path command;
    if (!realpath("/proc/self/exe", command.text)
        || text_starts_with(path_name(command.text), "ld-"))
        command = path_real(program_invocation_name);
    struct path prefix = path_folder(path_folder(command.text).text);
    return path_join(path_join(prefix.text, CUPATCH_PRIVATE_DIR).text, name);
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_lies_in(const char *path, const char *folder)
{
    struct path existing = path_of(path);
    struct path real;
    while (!realpath(existing.text, real.text)) {
        if (strcmp(existing.text, ".") == 0)
            return false;
        existing = path_folder(existing.text);
    }
    for (; !path_same(real.text, folder); real = path_folder(real.text))
        if (strcmp(real.text, "/") == 0)
            return false;
    return true;
}

bool path_same(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && same_file(&first, &second);
}

bool file_starts_with(const char *path, const char *magic)
{
    struct stat status;
    char start[64];
    size_t size = strnlen(magic, sizeof start);
    int fd =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bool matches =
        fd >= 0 && read(fd, start, size) == (ssize_t)size && memcmp(start, magic, size) == 0;
    if (fd >= 0)
        close(fd);
    return matches;
}
