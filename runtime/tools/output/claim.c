#include "tools/output/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/path.h"
#include "base/privilege.h"
#include "base/text.h"
#include "settings/settings.h"
#include "tools/output/writer.h"

#define MAX_RENAMES 16

/* Looks at the file, or else at the nearest folder above it that exists. Sets errno. */
static bool could_be_written(char *path)
{
    struct stat status;
    bool is_file = true;
    for (; stat(*path ? path : "/", &status) != 0; is_file = false) {
        char *slash = strrchr(path, '/');
        if (errno != ENOENT || !slash)
            return false;
        *slash = '\0';
    }
    errno = EISDIR;
    return S_ISDIR(status.st_mode) != is_file && eaccess(*path ? path : "/", W_OK) == 0;
}

/* /dev/fd/3 may lead to a file that the shell has opened for others too. */
static bool names_a_descriptor(const char *path)
{
    return text_starts_with(path, "/dev/fd/") || text_starts_with(path, "/dev/std")
        || text_starts_with(path, "/proc/");
}

/* Opening it anew would give it a position of its own, and the two writers would overlap. Or -1. */
static int descriptor_named(const char *path)
{
    if (strcmp(path, "/dev/stdout") == 0)
        return STDOUT_FILENO;
    bool own = text_starts_with(path, "/dev/fd/") || text_starts_with(path, "/proc/self/fd/");

    /* If the caller has left that number closed, a file of the program's may have it. */
    return own && !privileged() ? (int)strtol(basename(path), NULL, 10) : -1;
}

bool claim_is_stream(const struct claim *claim)
{
    mode_t mode = claim->first_status.st_mode;
    return names_a_descriptor(buffer_text(&claim->first_path)) || (mode && !S_ISREG(mode));
}

static bool can_be_mapped(const struct claim *claim, struct error *error)
{
    const char *path = buffer_text(&claim->first_path);
    if (claim_is_stream(claim))
        return error_set(error, "a pipe or a device; name a plain file");

    /* Whoever can write to a mapped file can write to the program's memory. */
    if (privileged() && claim->follows_caller)
        return error_set(error, "a privileged program needs an absolute name for it");
    return privilege_trusts(path, error);
}

bool claim_init(struct claim *claim, const char *value, bool mapped, struct error *error)
{
    struct buffer path = {0};
    *claim = (struct claim){.mapped = mapped, .follows_caller = *value != '/'};
    output_name_anchor(&claim->pattern, value);
    output_name_expand(&path, buffer_text(&claim->pattern));
    buffer_puts(&claim->first_path, buffer_text(&path));
    claim->first_in_use = stat(buffer_text(&path), &claim->first_status) == 0
                       && S_ISREG(claim->first_status.st_mode)
                       && writer_is_of_this_job(buffer_text(&path));

    /* eaccess knows nothing of capabilities. */
    bool usable = (path.size > 0 && !path.failed && (privileged() || could_be_written(path.data)))
               || error_set(error, "%m; name a file that can be written");
    buffer_free(&path);
    return usable && (!mapped || can_be_mapped(claim, error));
}

static int open_flags(const struct claim *claim)
{
    return O_CLOEXEC | O_NOCTTY | (claim->mapped && claim->regular ? 0 : O_APPEND);
}

/* The caller of a privileged program chooses its umask. */
static mode_t mode_for(const struct claim *claim)
{
    return claim->owner_only ? 0600 : privileged() ? 0644 : 0666;
}

/* Whether it was in use when this process started, or has been written since. A process of the
 * same job did that, though it may have ended: a quicker rank, an earlier worker, a daemon's
 * parent. */
static bool was_used_meanwhile(const struct claim *claim, const struct stat *now)
{
    const struct stat *before = &claim->first_status;
    return strcmp(claim->path.data, buffer_text(&claim->first_path)) == 0
        && (claim->first_in_use || now->st_ino != before->st_ino || now->st_size != before->st_size
            || memcmp(&now->st_mtim, &before->st_mtim, sizeof now->st_mtim) != 0);
}

/* The lock shows that the writer lives. What the file holds is judged only with the lock, as
 * another process may come and go at any time before. On a file system without locks, only a new
 * file is free. */
static bool take_over(const struct claim *claim, bool is_new)
{
    struct stat now;
    int fd = claim->fd;
    if ((flock(fd, LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || !is_new))
        || (fstat(fd, &now) == 0 && now.st_size > 0
            && (was_used_meanwhile(claim, &now) || writer_is_of_this_job(claim->path.data)))) {
        errno = EBUSY;
        return false;
    }
    writer_sign(fd);
    return ftruncate(fd, 0) == 0;
}

/* Only O_EXCL tells which of two processes has made a file. */
static int open_or_make(const struct claim *claim, int flags, bool *is_new)
{
    int fd = *is_new ? open(claim->path.data, flags | O_EXCL, mode_for(claim)) : -1;
    *is_new = fd >= 0;
    return *is_new ? fd : open(claim->path.data, flags, mode_for(claim));
}

/* Sets errno, to EBUSY where another process has the file. */
static bool create(struct claim *claim)
{
    char *path = claim->path.data;
    if (!path_make_parents(path))
        return false;

    /* A trace maps its file, which takes reading too; a pipe must be opened for writing alone. */
    struct stat status;
    bool is_new = stat(path, &status) != 0;
    claim->regular = (is_new || S_ISREG(status.st_mode)) && !names_a_descriptor(path);
    int flags = O_CREAT | open_flags(claim) | (claim->regular ? O_RDWR : O_WRONLY);
    int shared = descriptor_named(path);
    claim->fd = fd_move_aside(shared >= 0 ? fcntl(shared, F_DUPFD_CLOEXEC, 0)
                                          : open_or_make(claim, flags, &is_new));
    if (claim->fd < 0)
        return false;

    if (fstat(claim->fd, &status) != 0 || (claim->regular && !take_over(claim, is_new))) {
        int cause = errno;
        close(claim->fd);
        errno = cause;
        return false;
    }
    claim->device = status.st_dev;
    claim->inode = status.st_ino;
    return true;
}

/* A privileged program uses its rights only on a path that nobody else can redirect. */
static bool with_due_rights(bool (*open_it)(struct claim *claim), struct claim *claim)
{
    struct error unused;
    struct rights rights = {0};
    bool opened = !claim->path.failed
               && ((!claim->follows_caller && privilege_trusts(claim->path.data, &unused))
                   || privilege_lower(&rights))
               && open_it(claim);
    privilege_restore(&rights);
    return opened;
}

static void add_before_extension(struct buffer *path, const char *pattern)
{
    size_t stem = (size_t)(writer_extension(buffer_text(path)) - buffer_text(path));

    struct buffer longer = {0};
    buffer_append(&longer, path->data, stem);
    output_name_expand(&longer, pattern);
    buffer_puts(&longer, path->data + stem);
    buffer_free(path);
    *path = longer;
}

/* A process without a rank takes the name of rank 0, but only until that rank asks: torchrun counts
 * the devices before it starts its workers. A shared lock marks such a file. */
static void settle_with_launcher(const struct claim *claim)
{
    int fd = open(buffer_text(&claim->path), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return;
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && flock(fd, LOCK_SH | LOCK_NB) == 0) {
        struct buffer aside = {0};
        buffer_puts(&aside, buffer_text(&claim->path));
        add_before_extension(&aside, ".launcher");
        rename(buffer_text(&claim->path), buffer_text(&aside));
        buffer_free(&aside);
    }
    close(fd);
}

static bool is_our_file(const struct claim *claim, int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_dev == claim->device
        && status.st_ino == claim->inode;
}

/* A program may open a patched library with dlmopen any number of times, and each time has its own
 * file. The clock gives those names that are new, and in order. */
static void rename_for(struct claim *claim, int renames)
{
    char now[32];
    snprintf(now, sizeof now, ".%020" PRIu64, clock_nanoseconds());
    add_before_extension(&claim->path, renames == 0   ? WRITER_ASIDE "%p"
                                       : renames == 1 ? ".next"
                                                      : now);
}

bool claim_take(struct claim *claim)
{
    output_name_expand(&claim->path, buffer_text(&claim->pattern));
    if (claim->inherited && is_our_file(claim, claim->fd))
        return true;
    if (claim->files_before > 0) {
        char number[NUMBER_LIMIT];
        snprintf(number, sizeof number, ".%u", claim->files_before + 1);
        add_before_extension(&claim->path, number);
    }
    bool by_rank = strstr(buffer_text(&claim->pattern), "%r") != NULL;
    if (by_rank && output_name_rank())
        settle_with_launcher(claim);

    if (with_due_rights(create, claim)) {
        if (by_rank && !output_name_rank() && claim->regular)
            flock(claim->fd, LOCK_SH | LOCK_NB);
        return true;
    }

    /* Only after a second exec, or with one name for two tools, is the longer name in use too. */
    for (int renames = 0; errno == EBUSY && renames < MAX_RENAMES; renames++) {
        rename_for(claim, renames);
        if (with_due_rights(create, claim))
            return true;
    }
    return false;
}

static bool reopen(struct claim *claim)
{
    int fd = fd_move_aside(open(claim->path.data, O_RDWR | open_flags(claim)));
    /* A mapping keeps the first opening alive, and its lock with it. */
    bool locks = claim->regular && !claim->mapped;
    bool ours = is_our_file(claim, fd) && (!locks || flock(fd, LOCK_EX | LOCK_NB) == 0);
    if (ours)
        claim->fd = fd;
    else if (fd >= 0)
        close(fd);
    return ours;
}

/* A program that closes every descriptor may since have given ours to a file of its own. */
bool claim_keep_open(struct claim *claim)
{
    if (is_our_file(claim, claim->fd))
        return true;

    global_lock();
    bool is_open = is_our_file(claim, claim->fd) || with_due_rights(reopen, claim);
    global_unlock();
    return is_open;
}

void claim_renew(const struct claim *claim)
{
    if (claim->regular && is_our_file(claim, claim->fd))
        writer_sign(claim->fd);
}

/* Opening a named pipe anew would wait for ever if its reader has left. */
void claim_give_up(struct claim *claim)
{
    claim->inherited = claim->inode && !claim->regular && !names_a_descriptor(claim->pattern.data)
                    && !strstr(claim->pattern.data, "%p");
    if (!claim->inherited && claim->path.size > 0 && is_our_file(claim, claim->fd))
        close(claim->fd);
    buffer_truncate(&claim->path, 0);
}
