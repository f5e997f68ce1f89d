/*
 * Who has written an output file, as its extended attributes tell. A file's lock shows only a
 * writer that lives, and a quick process can end before a slow one of the same job first looks.
 */
#ifndef CUPATCH_TOOLS_OUTPUT_WRITER_H
#define CUPATCH_TOOLS_OUTPUT_WRITER_H

#include <stdbool.h>

/* Marks the file as this process's, up to this moment. */
void writer_sign(int fd);

/* A process that finds a file in use puts this, and its id, before the name's extension. */
#define WRITER_ASIDE ".%h."

/* The end of the path, if it has none. */
const char *writer_extension(const char *path);

/* Whether it was this process before an exec, or another rank; or a sibling, if that or another who
 * wanted the name ran beside this process. Once the parent has waited for a sibling, nothing tells
 * when it did, so ask early too. `path` is absolute. */
bool writer_is_of_this_job(const char *path);

#endif
