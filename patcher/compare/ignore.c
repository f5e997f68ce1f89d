#include "compare/compare.h"

/* Perl's escapes, which regcomp would silently take for a plain letter. */
static const struct escape {
    char letter;
    const char *alone;
    const char *in_brackets;
} escapes[] = {
    {'d', "[0-9]", "0-9"},      {'D', "[^0-9]", "\\D"}, {'s', "\\s", "[:space:]"},
    {'w', "\\w", "[:alnum:]_"}, {'t', "\t", "\t"},
};

static const struct escape *find_escape(const char *text)
{
    for (size_t i = 0; text[0] == '\\' && i < COUNT_OF(escapes); i++)
        if (escapes[i].letter == text[1])
            return &escapes[i];
    return NULL;
}

static void translate(struct buffer *out, const char *pattern)
{
    int brackets = 0;
    while (*pattern) {
        const struct escape *escape = find_escape(pattern);
        size_t length = escape || (pattern[0] == '\\' && pattern[1] && !brackets) ? 2 : 1;
        if (escape)
            buffer_puts(out, brackets ? escape->in_brackets : escape->alone);
        else
            buffer_append(out, pattern, length);
        brackets += pattern[0] == '[' && (!brackets || pattern[1] == ':');
        brackets -= pattern[0] == ']' && brackets;
        pattern += length;
    }
}

bool ignore_add(struct ignore *ignore, const char *pattern, struct error *error)
{
    if (!*pattern)
        return error_set(error, "--ignore: an empty pattern would drop every line; give one");
    struct buffer plain = {0};
    translate(&plain, pattern);
    regex_t *regex = array_extend(&ignore->patterns, 1);
    int failure = regex ? regcomp(regex, buffer_text(&plain), REG_EXTENDED | REG_NOSUB) : 0;
    buffer_free(&plain);
    if (!failure)
        return regex || error_set(error, "out of memory");

    char cause[128];
    regerror(failure, regex, cause, sizeof cause);
    ignore->patterns.count--;
    return error_set(error, "--ignore %s: %s; give an extended regular expression", pattern, cause);
}

bool ignore_matches(const struct ignore *ignore, const char *line, size_t size)
{
    size -= size > 0 && line[size - 1] == '\n';
    size -= size > 0 && line[size - 1] == '\r';
    for (size_t i = 0; i < ignore->patterns.count; i++) {
        regmatch_t range = {.rm_eo = (regoff_t)size};
        if (regexec(&ignore->patterns.items[i], line, 1, &range, REG_STARTEND) == 0)
            return true;
    }
    return false;
}

void ignore_free(struct ignore *ignore)
{
    ARRAY_EACH (pattern, &ignore->patterns)
        regfree(pattern);
    array_free(&ignore->patterns);
}
