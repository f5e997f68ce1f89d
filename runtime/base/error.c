#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/text.h"

void error_format(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
}

void error_prefix(struct error *error, const char *context)
{
    struct error cause = *error;
    error_format(error, "%s: %s", context, cause.text);
}

void message(const char *format, ...)
{
    int saved_errno = errno;
    struct buffer text = {0};
    struct buffer line = {0};

    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);

    buffer_puts(&line, "cupatch: ");
    text_escape(&line, buffer_text(&text));
    buffer_putc(&line, '\n');
    write_quietly(STDERR_FILENO, line.data, line.size);

    buffer_free(&text);
    buffer_free(&line);
    errno = saved_errno;
}

void message_flush(struct buffer *line)
{
    message("%s", buffer_text(line));
    buffer_truncate(line, 0);
}
