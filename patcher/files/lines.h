/* A list of strings, such as the warnings that a command collects. Start from {0}. */
#ifndef CUPATCH_FILES_LINES_H
#define CUPATCH_FILES_LINES_H

#include <stdint.h>

#include "base/buffer.h"

struct lines {
    struct buffer text; /* each line with its NUL */
    size_t count;
};

void lines_add(struct lines *lines, const char *format, ...) PRINTF_LIKE(2);

/* Adds each of `more`, after "context: " unless that is NULL. */
void lines_add_all(struct lines *lines, const char *context, const struct lines *more);

/* The line after `line`, or the first for NULL. NULL ends the walk. Adding moves the lines. */
const char *lines_next(const struct lines *lines, const char *line);

bool lines_contain(const struct lines *lines, const char *line);

/* Appends "a, b, c"; past `limit` lines, "a, b and 7 more". */
void lines_join(const struct lines *lines, size_t limit, struct buffer *out);

void lines_free(struct lines *lines);

/* Appends a line, escaped, since names in it may come from a file. */
void print_line(struct buffer *out, const char *format, ...) PRINTF_LIKE(2);

/* For "%zu import%s". */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
