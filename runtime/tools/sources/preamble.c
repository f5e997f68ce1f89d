#include "tools/sources/preamble.h"

#include <string.h>

#include "base/text.h"

/* A backslash before a line break joins the lines. */
static const char *skip_joints(const char *at)
{
    while (text_starts_with(at, "\\\n") || text_starts_with(at, "\\\r\n"))
        at = strchr(at, '\n') + 1;
    return at;
}

static const char *next_character(const char *at)
{
    return skip_joints(at + 1);
}

static const char *skip_blanks(const char *at)
{
    for (at = skip_joints(at); *at && strchr(" \t\r", *at);)
        at = next_character(at);
    return at;
}

static const char *find_in_line(const char *at, char wanted)
{
    while (*at && *at != '\n' && *at != wanted) {
        bool escapes = wanted != '\n' && at[0] == '\\' && at[1] && at[1] != '\n';
        at = next_character(at + escapes);
    }
    return at;
}

static const char *skip_blanks_and_comments(const char *at)
{
    at = skip_blanks(at);
    while (text_starts_with(at, "/*")) {
        const char *end = strstr(at + 2, "*/");
        at = end ? skip_blanks(end + 2) : strchr(at, '\0');
    }
    return text_starts_with(at, "//") ? find_in_line(at, '\n') : at;
}

static const char *end_of_line(const char *at)
{
    while (*(at = skip_blanks_and_comments(at)) && *at != '\n') {
        if (*at == '"' || *at == '\'')
            at = find_in_line(next_character(at), *at);
        if (*at && *at != '\n')
            at = next_character(at);
    }
    return at;
}

size_t preamble_size(const char *source)
{
    size_t size = 0;
    int depth = 0;
    bool includes = false;
    for (const char *at = source; *(at = skip_blanks_and_comments(at)) == '#' || *at == '\n';) {
        const char *word = *at == '#' ? skip_blanks_and_comments(at + 1) : "";
        at = end_of_line(at);
        if (!*at++ || text_starts_with(word, "line") || text_is_digit(*word))
            break;
        depth += text_starts_with(word, "if") - text_starts_with(word, "endif");
        includes |= text_starts_with(word, "include");
        if (includes && depth == 0) {
            size = (size_t)(at - source);
            includes = false;
        }
    }
    return size;
}
