/* Checks a patched file: its structure, each edit, its bundle, and LIEF's reading of it. */
#ifndef CUPATCH_INSPECT_VERIFY_H
#define CUPATCH_INSPECT_VERIFY_H

#include "elf/image.h"
#include "files/lines.h"
#include "format/manifest.h"

/* Start from {0}. The lines do not name the file. */
struct verification {
    struct lines passed; /* what was checked, or could not be */
    struct lines problems;
};

/* False only if the file cannot be checked at all; that error names it. */
bool verify_file(const char *path, struct verification *checks, struct error *error);

void verification_free(struct verification *checks);

/* structure.c: adds a line for each reason why a patched file will not load or be bound. It goes by
 * addresses, as the loader and the hooks library do, so it holds after strip too. */
void structure_check(const struct elf_image *image, const struct manifest *manifest,
                     struct lines *problems);

/* lief_reader.c: has LIEF read the file in a helper process, and compares that with our reading.
 * Adds one line, which is a problem only if they differ; it says so if LIEF could not read. */
void lief_check(const struct elf_image *image, const char *path, struct verification *checks);

#endif
