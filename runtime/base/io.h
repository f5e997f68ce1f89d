/* Whole reads and writes, and reads of memory that may not be there. */
#ifndef CUPATCH_BASE_IO_H
#define CUPATCH_BASE_IO_H

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

/* Every size of page is a multiple of this. */
#define SMALLEST_PAGE ((uintptr_t)4096)

/* The kernel's set of signals is one word, which takes less stack than libc's. */
#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))

/* Carries on after short and interrupted writes. On failure errno has the cause. */
bool write_all(int fd, const void *bytes, size_t size);

/* The same for the hooks library: a pipe with no reader, or the limit on a file's size, is an error
 * and no signal. */
bool write_quietly(int fd, const void *bytes, size_t size);

/* Reads `size` bytes, or as many as the file has from `offset` on. On failure -1, with errno. */
ssize_t read_at(int fd, void *to, size_t size, uint64_t offset);

/* Append all that is left to read, or a whole file, which may be a carried one. On failure errno
 * has the cause. */
bool read_all(struct buffer *out, int fd);
bool read_file(struct buffer *out, const char *path);

/* False too if either cannot be read, or is no regular file. */
bool files_are_equal(const char *one, const char *other);

/* Renumbers a lasting descriptor, so that the program's own get the numbers they would have. It is
 * closed if the hooks library is unloaded. Keeps -1. */
int fd_move_aside(int fd);

/* Copies from an address that the program gave, up to the first unreadable page. A system call. */
size_t read_untrusted(void *to, const void *from, size_t size);

/* Whether another has a lock of either kind, as the writer of a trace or recording does. */
bool file_is_locked(int fd);

#endif
