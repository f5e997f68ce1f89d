#include "cubin/internal.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"

#define LARGEST_ARCHITECTURE 9999

static void skip(struct ptx_text *rest, size_t size)
{
    rest->start += size;
    rest->size -= size;
}

static bool begins(struct ptx_text text, const char *start)
{
    return text.size >= strlen(start) && memcmp(text.start, start, strlen(start)) == 0;
}

bool ptx_is(struct ptx_text token, const char *word)
{
    return token.size == strlen(word) && begins(token, word);
}

static void skip_enclosed(struct ptx_text *rest, const char *opening, const char *closing)
{
    skip(rest, strlen(opening));
    const char *end = memmem(rest->start, rest->size, closing, strlen(closing));
    skip(rest, end ? (size_t)(end - rest->start) + strlen(closing) : rest->size);
}

static void skip_blanks(struct ptx_text *rest)
{
    while (rest->size > 0) {
        if ((unsigned char)*rest->start <= ' ')
            skip(rest, 1);
        else if (begins(*rest, "//"))
            skip_enclosed(rest, "//", "\n");
        else if (begins(*rest, "/*"))
            skip_enclosed(rest, "/*", "*/");
        else
            return;
    }
}

static bool is_in_word(char character)
{
    return text_is_in_name(character) || character == '$';
}

bool ptx_next_token(struct ptx_text *rest, struct ptx_text *token)
{
    skip_blanks(rest);
    if (rest->size == 0)
        return false;
    token->start = rest->start;
    char first = *rest->start;
    if (first == '"') {
        skip_enclosed(rest, "\"", "\"");
    } else {
        bool word = is_in_word(first) || first == '.' || first == '%';
        do
            skip(rest, 1);
        while (word && rest->size > 0 && is_in_word(*rest->start));
    }
    token->size = (size_t)(rest->start - token->start);
    return true;
}

bool ptx_next_code_token(struct ptx_text *rest, struct ptx_text *token)
{
    while (ptx_next_token(rest, token)) {
        if (!ptx_is(*token, ".loc") && !ptx_is(*token, ".file"))
            return true;
        skip_enclosed(rest, "", "\n");
    }
    return false;
}

uintptr_t ptx_key(struct ptx_text text)
{
    return text.start ? XXH64(text.start, text.size, 0) | 1 : 1;
}

/* From just after `opening` to just after the `closing` that matches it. */
static void skip_group(struct ptx_text *rest, char opening, char closing)
{
    struct ptx_text token;
    for (size_t depth = 1; depth > 0 && ptx_next_token(rest, &token);)
        depth = depth + (*token.start == opening) - (*token.start == closing);
}

/* Parentheses hold the result, attributes or parameters; the name is the first plain word. */
static void read_function(struct ptx_text *rest, struct ptx_function *function)
{
    struct ptx_text token;
    bool in_pragma = false;
    while (ptx_next_token(rest, &token)) {
        if (*token.start == '(') {
            skip_group(rest, '(', ')');
        } else if (*token.start == '{') {
            skip_group(rest, '{', '}');
            function->body = (struct ptx_text){token.start, (size_t)(rest->start - token.start)};
            return;
        } else if (*token.start == ';' && !in_pragma) {
            return;
        } else if (!function->name.start && *token.start != '.') {
            function->name = token;
        } else if (*token.start != '"' && *token.start != ',') {
            in_pragma = ptx_is(token, ".pragma");
        }
    }
}

bool ptx_next_function(struct ptx_text *rest, struct ptx_function *function)
{
    struct ptx_text token;
    for (bool after_extern = false; ptx_next_token(rest, &token);
         after_extern = ptx_is(token, ".extern")) {
        *function = (struct ptx_function){
            .is_kernel = ptx_is(token, ".entry"),
            .is_extern = after_extern,
        };
        if (function->is_kernel || ptx_is(token, ".func"))
            read_function(rest, function);
        if (function->name.start)
            return true;
    }
    return false;
}

/* The name is the first plain word that is no number. Parentheses hold attributes. */
static void read_variable(struct ptx_text *rest, struct ptx_variable *variable)
{
    struct ptx_text token;
    while (ptx_next_token(rest, &token) && *token.start != ';') {
        if (*token.start == '(')
            skip_group(rest, '(', ')');
        else if (*token.start == '=')
            variable->value.start = rest->start;
        else if (!variable->name.start && is_in_word(*token.start) && !text_is_digit(*token.start))
            variable->name = token;
    }
    variable->text.size = (size_t)(rest->start - variable->text.start);
    if (variable->value.start)
        variable->value.size = (size_t)(rest->start - variable->value.start);
}

bool ptx_next_variable(struct ptx_text *rest, struct ptx_variable *variable)
{
    struct ptx_text token;
    while (ptx_next_token(rest, &token)) {
        *variable = (struct ptx_variable){.text = token, .is_constant = ptx_is(token, ".const")};
        if (*token.start == '(' || *token.start == '{')
            skip_group(rest, *token.start, *token.start == '(' ? ')' : '}');
        else if (variable->is_constant || ptx_is(token, ".global"))
            read_variable(rest, variable);
        if (variable->name.start)
            return true;
    }
    return false;
}

/* The digits from `at` on; 0 if there are none. */
static uint32_t number_in(struct ptx_text token, size_t at)
{
    uint32_t number = 0;
    for (; at < token.size && text_is_digit(token.start[at]); at++)
        number = number * 10 + (uint32_t)(token.start[at] - '0');
    return number;
}

void ptx_parameters(struct ptx_text head, struct cubin_parameters *out)
{
    uint32_t size = 0;
    array_clear(out);
    for (struct ptx_text token, before = {"", 0}; ptx_next_token(&head, &token); before = token) {
        if (ptx_is(before, "[")) {
            size *= number_in(token, 0);
        } else if (size == 0 && *token.start == '.') {
            size = number_in(token, strlen(".u")) / 8;
        } else if (size > 0 && (*token.start == ',' || *token.start == ')')) {
            array_push(out, {UNKNOWN_OFFSET, size});
            size = 0;
        }
    }
}

struct ptx_text ptx_first_file(struct ptx_text ptx)
{
    struct ptx_text token;
    for (bool in_file = false; ptx_next_token(&ptx, &token); in_file |= ptx_is(token, ".file")) {
        if (in_file && *token.start == '"' && token.size >= 2)
            return (struct ptx_text){token.start + 1, token.size - 2};
    }
    return (struct ptx_text){"", 0};
}

static bool read_architecture(struct ptx_text token, unsigned *architecture, char *suffix)
{
    if (!begins(token, "sm_") && !begins(token, "compute_"))
        return false;
    while (token.size > 0 && !text_is_digit(*token.start))
        skip(&token, 1);
    for (*architecture = 0; token.size > 0 && text_is_digit(*token.start); skip(&token, 1)) {
        *architecture = *architecture * 10 + (unsigned)(*token.start - '0');
        if (*architecture > LARGEST_ARCHITECTURE)
            return false;
    }
    *suffix = (char)(ptx_is(token, "a") || ptx_is(token, "f") ? *token.start : 0);
    return *architecture > 0;
}

bool ptx_target(const char *text, size_t size, unsigned *architecture, char *suffix)
{
    struct ptx_text rest = {text, size};
    struct ptx_text token;
    if (!ptx_next_token(&rest, &token) || !ptx_is(token, ".version"))
        return false;
    while (ptx_next_token(&rest, &token) && !ptx_is(token, ".address_size")) {
        if (read_architecture(token, architecture, suffix))
            return true;
    }
    return false;
}

bool ptx_mentions(struct ptx_text text, struct ptx_text name)
{
    struct ptx_text token;
    bool may = text.start && memmem(text.start, text.size, name.start, name.size);
    while (may && ptx_next_token(&text, &token)) {
        if (token.size == name.size && memcmp(token.start, name.start, name.size) == 0)
            return true;
    }
    return false;
}

bool ptx_imports(const char *text, size_t size, const char *name)
{
    /* Most PTX never mentions the name, and a search is far quicker than reading it. */
    if (!memmem(text, size, name, strlen(name)))
        return false;
    struct ptx_text rest = {text, size};
    struct ptx_function function;
    while (ptx_next_function(&rest, &function)) {
        if (function.is_extern && ptx_is(function.name, name))
            return true;
    }
    return false;
}
