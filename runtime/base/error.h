/* Errors travel up as one line of text, and are printed once, at the top. */
#ifndef CUPATCH_BASE_ERROR_H
#define CUPATCH_BASE_ERROR_H

#include <stdbool.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

struct error {
    char text[1024];
};

void error_format(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Sets "cause; what to do" and gives false, for `return error_set(...)`. %m is errno's text. */
#define error_set(...) (error_format(__VA_ARGS__), false)

/* Puts "context: " before the text. */
void error_prefix(struct error *error, const char *context);

/* Writes "cupatch: ..." to stderr as one escaped line, in one write. Keeps errno. */
void message(const char *format, ...) PRINTF_LIKE(1);

/* The same for a line that was put together in a buffer, which is emptied for the next. */
struct buffer;
void message_flush(struct buffer *line);

#endif
