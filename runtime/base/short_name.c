/*
 * A kernel's name for a table. C++ libraries give theirs thousands of characters, of which the
 * template arguments tell them apart. So the return type, parameters, namespaces and lambdas go.
 */
#include "base/demangle.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"

#define SHORT_ENOUGH 48

/* A name this short, such as cuBLAS's `kernel`, keeps its namespace. */
#define PLAIN_NAME 7

static const char *after_group(const char *text)
{
    for (size_t depth = 0; *text;) {
        depth += *text == '(' || *text == '{';
        depth -= *text == ')' || *text == '}';
        text++;
        if (depth == 0)
            break;
    }
    return text;
}

static size_t name_length(const char *text)
{
    size_t length = 0;
    while (text_is_in_name(text[length]))
        length++;
    return length;
}

/* The text after what is left out here, which may be nothing. */
static const char *after_noise(const char *text, size_t depth)
{
    static const char *const words[] = {"(anonymous namespace)::", "::operator()", " const"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (text_starts_with(text, words[i]) && (i == 0 || !name_length(text + strlen(words[i]))))
            return text + strlen(words[i]);
    if (*text == '(' || *text == '{' || text_starts_with(text, "::{"))
        return after_group(*text == ':' ? text + 2 : text);
    if (text_starts_with(text, " >"))
        return text + 1;

    const char *rest = text + name_length(text);
    if (rest == text || !text_starts_with(rest, "::") || text_starts_with(rest, "::operator()")
        || rest[2] == '{')
        return text;
    size_t member = name_length(rest + 2);
    bool is_plain = depth == 0 && member > 0 && member <= PLAIN_NAME && rest[2 + member] != ':';
    return is_plain ? text : rest + 2;
}

static void strip(struct buffer *out, const char *text)
{
    size_t depth = 0;
    while (*text) {
        const char *next = after_noise(text, depth);
        if (next == text && *text == ' ' && depth == 0) {
            buffer_truncate(out, 0);
            next++;
        } else if (next == text) {
            depth += *text == '<';
            depth -= *text == '>' && depth > 0;
            next += MAX(name_length(text), 1);
            buffer_append(out, text, (size_t)(next - text));
        }
        text = next;
    }
}

void describe_kernel_briefly(struct buffer *out, const char *mangled)
{
    struct buffer whole = {0};
    struct buffer brief = {0};
    demangle(&whole, mangled);
    if (whole.size > SHORT_ENOUGH && strcmp(buffer_text(&whole), mangled) != 0)
        strip(&brief, buffer_text(&whole));
    text_escape(out, buffer_text(brief.size > 0 ? &brief : &whole));
    buffer_free(&whole);
    buffer_free(&brief);
}
