#include "rewrite/plan.h"

#include <string.h>

#include "elf/libraries.h"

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
    if (elf_is_program(image) || elf_needs_glibc(image))
        return NULL;
    if (elf_defines(image, "_rtld_global"))
        return "the dynamic loader, which can need no library";
    if ((elf_defines(image, "__libc_start_main") || elf_defines(image, "__uClibc_main"))
        && elf_defines(image, "qsort"))
        return "the C library itself";
    return NULL;
}

bool admit_image(const struct elf_image *image, struct error *error)
{
    const char *part = part_of_the_system(image);
    if (part)
        return error_set(error, "%s; patch a program instead", part);
    return elf_check_glibc(image, error);
}
