/*
 * A growing run of bytes, always followed by a NUL. Start from {0}. When memory runs out it sets
 * `failed` and drops what follows, so callers check once, at the end.
 */
#ifndef CUPATCH_BASE_BUFFER_H
#define CUPATCH_BASE_BUFFER_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/array.h"
#include "base/error.h"

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

/* Adds `size` zero bytes and returns them, or NULL. */
void *buffer_extend(struct buffer *buffer, size_t size);

void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_puts(struct buffer *buffer, const char *text);
void buffer_putc(struct buffer *buffer, char character);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments);

/* Never NULL. */
const char *buffer_text(const struct buffer *buffer);

/* Cuts it back to `size` bytes, and keeps the memory. */
void buffer_truncate(struct buffer *buffer, size_t size);
void buffer_free(struct buffer *buffer);

#endif
