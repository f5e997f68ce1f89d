/*
 * The loader of a standalone file. The patcher copies it into that file, which gains no symbol and
 * no relocation by it. So it imports nothing, and has no variables and no constant pointers.
 */
#ifndef CUPATCH_LOADER_INTERNAL_H
#define CUPATCH_LOADER_INTERNAL_H

#include <link.h>
#include <stdbool.h>

typedef void elf_constructor(int argc, char **argv, char **environment);

/* host.c: finds its way about the process. */

/* What the loader uses of libc. */
struct host {
    const struct link_map *first, *libc;
    long (*syscall)(long number, ...);
    int (*snprintf)(char *text, size_t size, const char *format, ...);
    unsigned long (*getauxval)(unsigned long type);
    int *(*errno_location)(void);
    void *(*dlopen)(const char *path, int mode);
    char *(*dlerror)(void); /* NULL before glibc 2.34 */
};

/* `caller` is an address in the dynamic loader. False if the process has no glibc. */
bool host_find(struct host *host, const void *caller);

/* Runs libc's constructors, which may be run again. */
void host_start_libc(const struct host *host, int argc, char **argv, char **environment);

/* In the program's namespace: the object that has this soname, or lies at `base`; or NULL. */
const struct link_map *host_object_named(const struct host *host, const char *soname);
const struct link_map *host_object_at(const struct host *host, uintptr_t base);

void *host_export(const struct link_map *object, const char *name);

/* Writes it all, and raises no signal. On failure errno has the cause. */
bool host_write(const struct host *host, int fd, const void *bytes, size_t size);

/* unpack.c: it may touch this many bytes past the end of its output. */
#define UNPACK_SLACK 32

/* Decodes an LZ4 block to exactly `size` bytes at `out`, which follows `history` earlier ones. */
bool unpack_block(const uint8_t *in, size_t packed, uint8_t *out, size_t size, size_t history);

#endif
