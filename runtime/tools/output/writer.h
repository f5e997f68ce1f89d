/*
 * Who has written an output file, as its extended attributes tell. A file's lock shows only a
 * writer that lives, and a quick process can end before a slow one of the same job first looks.
 */
#ifndef CUPATCH_TOOLS_OUTPUT_WRITER_H
#define CUPATCH_TOOLS_OUTPUT_WRITER_H

#include <stdbool.h>

/* Marks the file as this process's, up to this moment. */
void writer_sign(int fd);

/* Whether it was this process before an exec, another rank, or a sibling that ran beside it. */
bool writer_is_of_this_job(int fd);

#endif
