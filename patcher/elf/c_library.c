/* Which C library a file is built for. */
#include "elf/libraries.h"

#include <string.h>

#include "base/text.h"
#include "elf/tables.h"
#include "format/library_names.h"

#define GLIBC "libc.so.6"

bool elf_needs_glibc(const struct elf_image *image)
{
    size_t cursor = 0;
    for (const char *needed; (needed = elf_next_needed(image, &cursor));)
        if (strcmp(basename(needed), GLIBC) == 0)
            return true;
    return false;
}

/* The loader or the library that shows a file to be built for another C library; else NULL. With
 * glibc among its needs, a libc.so is the user's own, and the loader may have any name. */
static const char *sign_of_another_libc(const struct elf_image *image)
{
    const Elf64_Phdr *segment = elf_segment(image, PT_INTERP);
    const char *loader =
        segment && elf_is_program(image) ? elf_string_at(image, segment->p_vaddr) : NULL;
    if (loader && text_starts_with(basename(loader), "ld-musl"))
        return loader;
    if (elf_needs_glibc(image))
        return NULL;

    size_t cursor = 0;
    for (const char *needed; (needed = elf_next_needed(image, &cursor));) {
        const char *name = basename(needed);
        if (library_is_named(name, "libc") || text_starts_with(name, "libc.musl")
            || text_starts_with(name, "ld-musl"))
            return needed;
    }
    return loader && !text_starts_with(basename(loader), "ld-linux") ? loader : NULL;
}

bool elf_check_glibc(const struct elf_image *image, struct error *error)
{
    const char *sign = sign_of_another_libc(image);
    return !sign
        || error_set(error,
                     "built for musl or another C library (it needs %s), but the hooks library "
                     "needs glibc; build it against glibc",
                     sign);
}
