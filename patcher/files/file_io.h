/* Copies and hashes files of any size in constant memory. On failure errno has the cause. */
#ifndef CUPATCH_FILES_FILE_IO_H
#define CUPATCH_FILES_FILE_IO_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Bytes that stand in for the file's. */
struct overlay {
    uint64_t offset;
    uint64_t size;
    const uint8_t *bytes;
};

/* A copy that runs beside the caller. Start from {0}. */
struct background_copy {
    int from, to;
    uint64_t size;
    pthread_t thread;
    bool running;
    int failure; /* an errno */
};

/* Closes a descriptor unless it is -1, and sets it to that. Keeps errno. */
void close_fd(int *fd);

bool file_read(int fd, uint64_t offset, void *bytes, size_t size);
bool file_write(int fd, uint64_t offset, const void *bytes, size_t size);

/* Copies a range, adding `addend` to each of its 32-bit words. Holes are passed over, so that part
 * of `to` must not have been written yet. */
bool file_copy_range(int from, uint64_t source, int to, uint64_t offset, uint64_t size,
                     uint32_t addend);

/* Makes the empty file `to` equal to the first `size` bytes of `from`. Holes stay holes. */
bool file_copy(int from, int to, uint64_t size);

/* The same for all that `from` holds now. */
bool file_copy_all(int from, int to);

/* file_copy in two halves. Waiting for a copy that was never started succeeds. */
void file_start_copy(struct background_copy *copy, int from, int to, uint64_t size);
bool file_await_copy(struct background_copy *copy);

/* XXH3 of the bytes from `start` to `end`. */
bool file_hash(int fd, uint64_t start, uint64_t end, const struct overlay *overlays,
               size_t overlay_count, uint64_t *hash);

/* The same for a whole regular file. */
bool file_hash_path(const char *path, uint64_t *hash);

#endif
