#include "files/file_io.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/io.h"

/* Small enough to stay in the cache between being read and being used. */
#define CHUNK_SIZE (128U << 10)
#define WORTH_A_THREAD (4U << 20)

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

void close_fd(int *fd)
{
    int cause = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = cause;
}

bool file_read(int fd, uint64_t offset, void *bytes, size_t size)
{
    ssize_t count = read_at(fd, bytes, size, offset);
    if (count >= 0 && (size_t)count < size)
        errno = ENODATA;
    return count == (ssize_t)size;
}

bool file_write(int fd, uint64_t offset, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

/* Copies as much as the kernel will by itself; the plain loop finds the cause of any failure.
 * An old glibc has no SYS_ name for the call, so this takes the kernel's. */
static uint64_t copy_in_kernel(int from, uint64_t source, int to, uint64_t offset, uint64_t size)
{
    uint64_t done = 0;
    for (long count = 1; done < size && count > 0; done += count > 0 ? (uint64_t)count : 0) {
        uint64_t in = source + done;
        uint64_t out = offset + done;
        count = syscall(__NR_copy_file_range, from, &in, to, &out, size - done, 0);
    }
    return done;
}

static bool copy_every_byte(int from, uint64_t source, int to, uint64_t offset, uint64_t size,
                            uint32_t addend)
{
    uint32_t words[CHUNK_SIZE / sizeof(uint32_t)];
    uint64_t done = addend ? 0 : copy_in_kernel(from, source, to, offset, size);
    for (size_t count; (count = smaller(size - done, sizeof words)); done += count) {
        if (!file_read(from, source + done, words, count))
            return false;
        for (size_t i = 0; addend && i < count / sizeof *words; i++)
            words[i] += addend;
        if (!file_write(to, offset + done, words, count))
            return false;
    }
    return true;
}

/* Where the next data or hole starts. A file system that cannot tell has no holes. */
static uint64_t seek(int fd, uint64_t offset, int whence, uint64_t end)
{
    off_t found = lseek(fd, (off_t)offset, whence);
    if (found >= 0)
        return smaller((uint64_t)found, end);
    return whence == SEEK_DATA && errno != ENXIO ? offset : end;
}

bool file_copy_range(int from, uint64_t source, int to, uint64_t offset, uint64_t size,
                     uint32_t addend)
{
    if (addend)
        return copy_every_byte(from, source, to, offset, size, addend);
    uint64_t end = source + size;
    for (uint64_t at = source; (at = seek(from, at, SEEK_DATA, end)) < end;) {
        uint64_t hole = seek(from, at, SEEK_HOLE, end);
        hole = hole > at ? hole : end;
        if (!copy_every_byte(from, at, to, offset + (at - source), hole - at, 0))
            return false;
        at = hole;
    }
    return true;
}

bool file_copy(int from, int to, uint64_t size)
{
    return file_copy_range(from, 0, to, 0, size, 0) && ftruncate(to, (off_t)size) == 0;
}

bool file_copy_all(int from, int to)
{
    struct stat status;
    return fstat(from, &status) == 0 && file_copy(from, to, (uint64_t)status.st_size);
}

static void *run_copy(void *argument)
{
    struct background_copy *copy = argument;
    copy->failure = file_copy(copy->from, copy->to, copy->size) ? 0 : errno;
    return NULL;
}

void file_start_copy(struct background_copy *copy, int from, int to, uint64_t size)
{
    *copy = (struct background_copy){.from = from, .to = to, .size = size};
    if (size >= WORTH_A_THREAD && pthread_create(&copy->thread, NULL, run_copy, copy) == 0)
        copy->running = true;
    else
        run_copy(copy);
}

bool file_await_copy(struct background_copy *copy)
{
    if (copy->running)
        pthread_join(copy->thread, NULL);
    copy->running = false;
    errno = copy->failure;
    return copy->failure == 0;
}

static void apply_overlay(const struct overlay *overlay, uint64_t at, uint8_t *chunk, size_t size)
{
    uint64_t start = overlay->offset > at ? overlay->offset : at;
    uint64_t end = smaller(overlay->offset + overlay->size, at + size);
    if (start < end)
        memcpy(chunk + (start - at), overlay->bytes + (start - overlay->offset), end - start);
}

bool file_hash(int fd, uint64_t start, uint64_t end, const struct overlay *overlays,
               size_t overlay_count, uint64_t *hash)
{
    uint8_t chunk[CHUNK_SIZE];
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_64bits_reset(&state);

    /* Reading a hole would fill the page cache with zeros. */
    uint64_t data = start;
    uint64_t hole = start;
    for (size_t size; start < end; start += size) {
        if (start >= hole) {
            data = seek(fd, start, SEEK_DATA, end);
            hole = seek(fd, data, SEEK_HOLE, end);
        }
        size = smaller(end - start, sizeof chunk);
        if (start + size <= data)
            memset(chunk, 0, size);
        else if (!file_read(fd, start, chunk, size))
            return false;
        for (size_t i = 0; i < overlay_count; i++)
            apply_overlay(&overlays[i], start, chunk, size);
        XXH3_64bits_update(&state, chunk, size);
    }
    *hash = XXH3_64bits_digest(&state);
    return true;
}

bool file_hash_path(const char *path, uint64_t *hash)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool known = fstat(fd, &status) == 0;
    if (known && !S_ISREG(status.st_mode))
        errno = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
    bool done = known && S_ISREG(status.st_mode)
             && file_hash(fd, 0, (uint64_t)status.st_size, NULL, 0, hash);
    close(fd);
    return done;
}
