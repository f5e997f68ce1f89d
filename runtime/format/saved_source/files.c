#include "format/saved_source/saved_source.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/path.h"
#include "settings/settings.h"

/* Others get no right to write, whatever the umask: swapping refuses what they can write to. */
#define FOLDER_MODE 0755
#define FILE_MODE 0644

#define LONGEST_NAME 64
#define SAFE_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_+-."

uint64_t content_hash(const void *bytes, size_t size)
{
    uint64_t hash = XXH64(bytes ? bytes : "", bytes ? size : 0, 0);
    return hash ? hash : 1;
}

bool folder_make(struct buffer *path, const char *value, bool *made, struct error *error)
{
    struct buffer expanded = {0};
    output_name_expand(&expanded, value);
    input_name_anchor(path, buffer_text(&expanded));
    buffer_free(&expanded);
    while (path->size > 1 && path->data[path->size - 1] == '/')
        buffer_truncate(path, path->size - 1);
    if (path->failed)
        return error_set(error, "out of memory");

    struct stat status;
    *made = path_make_parents(path->data) && mkdir(path->data, FOLDER_MODE) == 0;
    if ((!*made && errno != EEXIST) || stat(path->data, &status) != 0)
        return error_set(error, "the folder cannot be made: %m");
    return S_ISDIR(status.st_mode) || error_set(error, "not a folder; name one");
}

static bool close_after(int fd, bool done)
{
    int cause = errno;
    if (fd >= 0 && close(fd) != 0 && done)
        return false;
    errno = cause;
    return done;
}

void file_safe_name(struct buffer *out, const char *name)
{
    name = basename(name);
    name += strspn(name, ".-");
    for (size_t i = 0; name[i] && i < LONGEST_NAME; i++)
        buffer_putc(out, (char)(strchr(SAFE_CHARACTERS, name[i]) ? name[i] : '_'));
    if (!*name)
        buffer_puts(out, "unnamed");
}

/* Several processes may save one program at once, so the file is written under another name and
 * then linked. Where the file system has no hard links, it is renamed. */
static bool create_in(int folder, const char *file, const char *text)
{
    struct stat status;
    if (fstatat(folder, file, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return true;

    char temporary[64];
    snprintf(temporary, sizeof temporary, ".draft-%ld-%llx", syscall(SYS_gettid),
             (unsigned long long)clock_nanoseconds());
    int fd = openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);
    bool done = close_after(fd, fd >= 0 && write_quietly(fd, text, strlen(text)))
             && (linkat(folder, temporary, folder, file, 0) == 0 || errno == EEXIST
                 || renameat(folder, temporary, folder, file) == 0);
    int cause = errno;
    unlinkat(folder, temporary, 0);
    errno = cause;
    return done;
}

static bool create_below(int folder, const char *file, const char *text)
{
    const char *slash = strchr(file, '/');
    if (!slash)
        return create_in(folder, file, text);

    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%.*s", (int)(slash - file), file);
    if (mkdirat(folder, name, FOLDER_MODE) != 0 && errno != EEXIST)
        return false;
    int inner = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return close_after(inner, inner >= 0 && create_in(inner, slash + 1, text));
}

bool file_create(const char *folder, const char *file, const char *text)
{
    mkdir(folder, FOLDER_MODE);
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return close_after(fd, fd >= 0 && create_below(fd, file, text));
}
