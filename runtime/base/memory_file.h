/* Files that lie only in memory: those that a standalone file carries, and libraries made here. */
#ifndef CUPATCH_BASE_MEMORY_FILE_H
#define CUPATCH_BASE_MEMORY_FILE_H

#include "base/buffer.h"

/* MFD_CLOEXEC, which glibc names only from 2.27. */
#define MEMORY_FILE_CLOSE_ON_EXEC 1U

/* Where lasting descriptors are numbered from, out of the program's way. */
#define FIRST_DESCRIPTOR_ASIDE 900

/*
 * Puts the bytes in a new file, and sets `path` to a name that dlopen has not yet been given. That
 * has the process's number and not "self", which a debugger would take for its own. Returns the
 * descriptor, which must stay open while the library is loaded; or -1, with errno.
 */
int memory_file_create(const char *name, const void *bytes, size_t size, struct buffer *path);

/* Whether a library's path is of that kind. It may lead elsewhere by now: never open it again. */
bool is_memory_file(const char *path);

/* Carried files seem to lie in this folder, which no file system has. They are never removed. */
#define CARRIED_FOLDER "/proc/self/cupatch.libs/"

struct carried_file {
    const struct carried_file *next;
    const char *path;
    const void *bytes;
    size_t size;
};

/* From one thread at a time. A name that is there already is passed over. Unless they are
 * `lasting`, the bytes are copied. False without memory. */
bool carried_add(const char *name, const void *bytes, size_t size, bool lasting);

const struct carried_file *carried_files(void);

/* NULL if the path is that of no carried file. */
const struct carried_file *carried_file(const char *path);

#endif
