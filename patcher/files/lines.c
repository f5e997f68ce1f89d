#include "files/lines.h"

#include <string.h>

#include "base/text.h"

void lines_add(struct lines *lines, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&lines->text, format, arguments);
    va_end(arguments);
    buffer_putc(&lines->text, '\0');
    lines->count += !lines->text.failed;
}

void lines_add_all(struct lines *lines, const char *context, const struct lines *more)
{
    for (const char *line = NULL; (line = lines_next(more, line));)
        lines_add(lines, "%s%s%s", context ? context : "", context ? ": " : "", line);
}

const char *lines_next(const struct lines *lines, const char *line)
{
    size_t at = line ? (size_t)(line - lines->text.data) + strlen(line) + 1 : 0;
    return at < lines->text.size ? lines->text.data + at : NULL;
}

bool lines_contain(const struct lines *lines, const char *line)
{
    for (const char *other = NULL; (other = lines_next(lines, other));)
        if (strcmp(other, line) == 0)
            return true;
    return false;
}

void lines_join(const struct lines *lines, size_t limit, struct buffer *out)
{
    size_t done = 0;
    for (const char *line = NULL; done < limit && (line = lines_next(lines, line)); done++)
        buffer_printf(out, "%s%s", done ? ", " : "", line);
    if (done < lines->count)
        buffer_printf(out, " and %zu more", lines->count - done);
}

void lines_free(struct lines *lines)
{
    buffer_free(&lines->text);
    lines->count = 0;
}

void print_line(struct buffer *out, const char *format, ...)
{
    struct buffer line = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&line, format, arguments);
    va_end(arguments);
    text_escape(out, buffer_text(&line));
    buffer_putc(out, '\n');
    buffer_free(&line);
}
