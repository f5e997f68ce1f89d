#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory_file.h"
#include "base/namespace.h"

#define READ_SIZE ((size_t)16 << 10)

/* These go through syscall() because libc's wrappers are cancellation points, and a CUDA call must
 * not become one. */

bool write_all(int fd, const void *bytes, size_t size)
{
    const char *rest = bytes;
    while (size > 0) {
        long written = syscall(SYS_write, fd, rest, size);
        if (written >= 0) {
            rest += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            struct pollfd ready = {.fd = fd, .events = POLLOUT};
            syscall(SYS_ppoll, &ready, 1, NULL, NULL, 0);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

static uint64_t pending_signals(void)
{
    uint64_t pending = 0;
    syscall(SYS_rt_sigpending, &pending, sizeof pending);
    return pending;
}

/* Takes back the blocked signal that a write has raised. That went to this thread, whose signals
 * are taken before the process's. If the thread had one of the program's, the two have merged. */
static void take_back(int number, uint64_t were_pending)
{
    int cause = errno;
    uint64_t only = SIGNAL_BIT(number);
    siginfo_t info;
    if (syscall(SYS_rt_sigtimedwait, &only, &info, &(struct timespec){0}, sizeof only) > 0
        && only & were_pending & ~pending_signals())
        syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), number, &info);
    errno = cause;
}

bool write_quietly(int fd, const void *bytes, size_t size)
{
    uint64_t both = SIGNAL_BIT(SIGPIPE) | SIGNAL_BIT(SIGXFSZ);
    uint64_t kept = 0;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &both, &kept, sizeof kept);
    uint64_t were_pending = kept & both ? pending_signals() : 0;

    bool written = write_all(fd, bytes, size);
    if (!written && (errno == EPIPE || errno == EFBIG))
        take_back(errno == EPIPE ? SIGPIPE : SIGXFSZ, were_pending);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &kept, NULL, sizeof kept);
    return written;
}

ssize_t read_at(int fd, void *to, size_t size, uint64_t offset)
{
    size_t done = 0;
    for (long got = -1; done < size && got != 0; done += got > 0 ? (size_t)got : 0) {
        got = syscall(SYS_pread64, fd, (char *)to + done, size - done, offset + done);
        if (got < 0 && errno != EINTR)
            return -1;
    }
    return (ssize_t)done;
}

bool read_all(struct buffer *out, int fd)
{
    long got = -1;
    for (char *room = NULL; got != 0 && (room = buffer_extend(out, READ_SIZE));) {
        got = syscall(SYS_read, fd, room, READ_SIZE);
        buffer_truncate(out, out->size - READ_SIZE + (got > 0 ? (size_t)got : 0));
        if (got < 0 && errno != EINTR)
            return false;
    }
    return got == 0;
}

/* Opening a pipe that nobody writes to must not wait, though reading one does. */
bool read_file(struct buffer *out, const char *path)
{
    const struct carried_file *carried = carried_file(path);
    if (carried) {
        buffer_append(out, carried->bytes, carried->size);
        return !out->failed;
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool done = fd >= 0 && fcntl(fd, F_SETFL, 0) == 0 && read_all(out, fd);
    int cause = errno;
    if (fd >= 0)
        close(fd);
    errno = cause;
    return done;
}

static FILE *open_stream(const char *path)
{
    const struct carried_file *carried = carried_file(path);
    if (carried)
        return fmemopen((void *)carried->bytes, carried->size, "rb");
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
}

bool files_are_equal(const char *one, const char *other)
{
    FILE *files[] = {open_stream(one), open_stream(other)};
    bool equal = files[0] && files[1];
    for (int byte = 0; equal && byte != EOF;)
        equal = (byte = getc_unlocked(files[0])) == getc_unlocked(files[1]);
    for (size_t i = 0; i < 2; i++) {
        if (files[i])
            fclose(files[i]);
    }
    return equal;
}

static struct lasting_descriptor {
    struct lasting_descriptor *next;
    int fd;
    struct stat status;
} * _Atomic lasting;

/* A number may since have been closed, and given to a file of the program's. */
__attribute__((destructor(101))) static void close_lasting(void)
{
    struct stat now;
    for (const struct lasting_descriptor *it = lasting; it; it = it->next) {
        if (fstat(it->fd, &now) == 0 && now.st_dev == it->status.st_dev
            && now.st_ino == it->status.st_ino)
            close(it->fd);
    }
}

static void close_at_unload(int fd)
{
    struct lasting_descriptor *it = malloc(sizeof *it);
    if (it && fstat(fd, &it->status) == 0) {
        it->fd = fd;
        it->next = lasting;
        while (!atomic_compare_exchange_weak(&lasting, &it->next, it))
            continue;
    } else {
        free(it);
    }
}

int fd_move_aside(int fd)
{
    int moved = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR_ASIDE);
    if (moved >= 0) {
        close(fd);
        fd = moved;
    }
    if (fd >= 0 && namespace_is_apart())
        close_at_unload(fd);
    return fd;
}

/* The kernel reads the new signal mask before it looks at `how`, so an invalid `how` changes
 * nothing and tells EFAULT from EINVAL. Unlike process_vm_readv, no sandbox forbids it. */
static bool page_is_readable(uintptr_t address)
{
    uintptr_t page = address & -SMALLEST_PAGE;
    return page != 0 && syscall(SYS_rt_sigprocmask, ~0, page, NULL, sizeof(uint64_t)) == -1
        && errno == EINVAL;
}

/* It may read past the end of a string, to the end of its page. */
__attribute__((no_sanitize("address", "thread"))) size_t read_untrusted(void *to, const void *from,
                                                                        size_t size)
{
    int saved_errno = errno;
    const volatile char *source = from;
    size_t done = 0;
    for (; done < size; done++) {
        uintptr_t address = (uintptr_t)from + done;
        if ((done == 0 || address % SMALLEST_PAGE == 0) && !page_is_readable(address))
            break;
        ((char *)to)[done] = source[done];
    }
    errno = saved_errno;
    return done;
}

/* NFS gives a reader only the shared lock. */
bool file_is_locked(int fd)
{
    bool taken = flock(fd, LOCK_EX | LOCK_NB) == 0
              || (errno != EWOULDBLOCK && flock(fd, LOCK_SH | LOCK_NB) == 0);
    if (taken)
        flock(fd, LOCK_UN);
    return !taken && errno == EWOULDBLOCK;
}
