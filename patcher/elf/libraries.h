/* Finds a file's needed libraries where the loader would, without running anything. */
#ifndef CUPATCH_ELF_LIBRARIES_H
#define CUPATCH_ELF_LIBRARIES_H

#include "base/buffer.h"
#include "elf/image.h"

/* The file's own search path: DT_RUNPATH, or else DT_RPATH, or else "". */
const char *elf_search_path(const struct elf_image *image);

/*
 * Looks for `name` in a search path, with `origin` for $ORIGIN; a name with a slash is taken as it
 * is. Sets `found` to the library's path.
 */
bool elf_find_in_path(const struct arch *arch, const char *path, const char *origin,
                      const char *name, struct buffer *found);

/* Looks in LD_LIBRARY_PATH, the loader's cache and the system's folders too. */
bool elf_find_library(const struct elf_image *image, const char *origin, const char *name,
                      struct buffer *found);

/* c_library.c */

bool elf_needs_glibc(const struct elf_image *image);

/* False, with the cause, for a file that is built for another C library. */
bool elf_check_glibc(const struct elf_image *image, struct error *error);

#endif
