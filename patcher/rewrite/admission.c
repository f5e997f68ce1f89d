#include "rewrite/plan.h"

#include <string.h>

#include "base/text.h"
#include "files/paths.h"
#include "format/library_names.h"

#define GLIBC "libc.so.6"

static bool needs_glibc(const struct elf_image *image)
{
    size_t cursor = 0;
    for (const char *needed; (needed = elf_next_needed(image, &cursor));)
        if (strcmp(path_name(needed), GLIBC) == 0)
            return true;
    return false;
}

/* What the file is, if the hooks library cannot load without it or in its place; else NULL. A shim
 * may wrap a C library's start-up, but it needs glibc, or lacks the rest of a C library. */
static const char *part_of_the_system(const struct elf_image *image)
{
    const char *soname = elf_dynamic_text(image, DT_SONAME);
    soname = soname ? soname : "";
    if (strcmp(soname, RUNTIME_SONAME) == 0 || elf_section(image, RUNTIME_NOTE_SECTION))
        return "cupatch's own runtime, the hooks library";
    if (strcmp(soname, "libdl.so.2") == 0 || strcmp(soname, "libpthread.so.0") == 0)
        return "a part of glibc that the hooks library itself needs";
    if (elf_is_program(image) || needs_glibc(image))
        return NULL;
    if (elf_defines(image, "_rtld_global"))
        return "the dynamic loader, which can need no library";
    if ((elf_defines(image, "__libc_start_main") || elf_defines(image, "__uClibc_main"))
        && elf_defines(image, "qsort"))
        return "the C library itself";
    return NULL;
}

/* The loader or the library that shows a file to be built for another C library; else NULL. With
 * glibc among its needs, a libc.so is the user's own, and the loader may have any name. */
static const char *sign_of_another_libc(const struct elf_image *image)
{
    const Elf64_Phdr *segment = elf_segment(image, PT_INTERP);
    const char *loader =
        segment && elf_is_program(image) ? elf_string_at(image, segment->p_vaddr) : NULL;
    if (loader && text_starts_with(path_name(loader), "ld-musl"))
        return loader;
    if (needs_glibc(image))
        return NULL;

    size_t cursor = 0;
    for (const char *needed; (needed = elf_next_needed(image, &cursor));) {
        const char *name = path_name(needed);
        if (library_is_named(name, "libc") || text_starts_with(name, "libc.musl")
            || text_starts_with(name, "ld-musl"))
            return needed;
    }
    return loader && !text_starts_with(path_name(loader), "ld-linux") ? loader : NULL;
}

bool admit_image(const struct elf_image *image, struct error *error)
{
    const char *part = part_of_the_system(image);
    if (part)
        return error_set(error, "%s; patch a program instead", part);
    const char *sign = sign_of_another_libc(image);
    return !sign
        || error_set(error,
                     "built for musl or another C library (it needs %s), but the hooks library "
                     "needs glibc; build it against glibc",
                     sign);
}
