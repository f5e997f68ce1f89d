/*
 * Mappings of the tools' files. Other threads may store into one while the process exits, so a
 * destructor cannot remove it. After dlmopen they therefore lie in address space that the loader
 * owns, and takes back with the hooks library.
 */
#ifndef CUPATCH_TOOLS_OUTPUT_MAPPING_H
#define CUPATCH_TOOLS_OUTPUT_MAPPING_H

#include <stdint.h>
#include <sys/mman.h>

/* For a tool that is starting. Without the lock. */
void mapping_prepare(void);

/* As mmap, for reading and writing. NULL on failure, with errno. */
void *mapping_new(void *address, size_t size, int flags, int fd, uint64_t offset);
void mapping_free(void *address, size_t size);

/* A forked child will not have it. */
void mapping_keep_from_children(void *address, size_t size);

#endif
