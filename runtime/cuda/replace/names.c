#include "cuda/replace/names.h"

#include <stdlib.h>
#include <string.h>

#include "base/demangle.h"
#include "base/text.h"
#include "format/saved_source/saved_source.h"

#define STATIC_PREFIX "__nv_static_"
#define INTERNAL_SCOPE "_INTERNAL_"
#define ANONYMOUS_TAG "_GLOBAL__N_"
#define ANONYMOUS_SCOPE "(anonymous namespace)::"
#define WORD_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* With -rdc, a private symbol is __nv_static_N_TAG_SYMBOL, where N is the length of TAG. */
static const char *without_static_prefix(const char *symbol)
{
    if (!text_starts_with(symbol, STATIC_PREFIX))
        return symbol;
    char *tag = NULL;
    size_t length = strtoul(symbol + strlen(STATIC_PREFIX), &tag, 10);
    return length < strlen(tag) && length + 2 < strlen(tag) ? tag + length + 2 : symbol;
}

static size_t private_scope_length(const char *text)
{
    if (text_starts_with(text, ANONYMOUS_SCOPE))
        return strlen(ANONYMOUS_SCOPE);
    size_t length = text_starts_with(text, INTERNAL_SCOPE) ? strspn(text, WORD_CHARACTERS) : 0;
    return length > 0 && text_starts_with(text + length, "::") ? length + strlen("::") : 0;
}

/* Where the brackets that close just before `end` open; `end` if none close there. */
static size_t start_of_brackets(const char *text, size_t end, char open, char close)
{
    int depth = 0;
    for (size_t at = end; at > 0 && text[end - 1] == close; at--) {
        depth += (text[at - 1] == close) - (text[at - 1] == open);
        if (depth == 0)
            return at - 1;
    }
    return end;
}

static size_t start_of_run(const char *text, size_t end, const char *characters)
{
    while (end > 0 && strchr(characters, text[end - 1]))
        end--;
    return end;
}

void name_read(struct name *name, const char *symbol)
{
    struct buffer whole = {0};
    demangle(&whole, without_static_prefix(symbol));
    *name = (struct name){0};
    for (const char *at = buffer_text(&whole); *at;) {
        size_t skipped = private_scope_length(at);
        if (skipped == 0)
            buffer_putc(&name->text, *at++);
        at += skipped;
    }
    buffer_free(&whole);

    const char *text = buffer_text(&name->text);
    name->parameters = start_of_brackets(text, name->text.size, '(', ')');
    name->arguments = start_of_brackets(text, name->parameters, '<', '>');
    name->identifier = start_of_run(text, name->arguments, WORD_CHARACTERS);
    name->qualified = start_of_run(text, name->identifier, WORD_CHARACTERS ":");
}

void name_free(struct name *name)
{
    buffer_free(&name->text);
}

bool names_are_alike(const struct name *one, const struct name *other)
{
    size_t length = one->parameters - one->qualified;
    return length == other->parameters - other->qualified
        && strncmp(buffer_text(&one->text) + one->qualified,
                   buffer_text(&other->text) + other->qualified, length)
               == 0;
}

uintptr_t name_key(const struct name *name)
{
    return content_hash(buffer_text(&name->text) + name->qualified,
                        name->parameters - name->qualified);
}

/* int64_t is long under nvcc, and long long under NVRTC. */
static bool are_same_types(const char *one, const char *other)
{
    for (;; one++, other++) {
        one += text_starts_with(one, "long long") ? strlen("long ") : 0;
        other += text_starts_with(other, "long long") ? strlen("long ") : 0;
        if (*one != *other || !*one)
            return *one == *other;
    }
}

bool names_match(const struct name *one, const struct name *other)
{
    return names_are_alike(one, other)
        && (one->parameters == one->text.size || other->parameters == other->text.size
            || are_same_types(one->text.data + one->parameters,
                              other->text.data + other->parameters));
}

bool name_is_template(const struct name *name)
{
    return name->arguments < name->parameters;
}

bool name_is_template_member(const struct name *name)
{
    const char *text = buffer_text(&name->text);
    bool in_function = strstr(text, ")::") || strstr(text, ") const::");
    return !in_function && memmem(text, name->identifier, ">::", strlen(">::"));
}

bool symbol_is_local(const char *symbol)
{
    return text_starts_with(without_static_prefix(symbol), "_ZZ");
}

bool name_occurs_in(const struct name *name, const char *source)
{
    const char *word = buffer_text(&name->text) + name->identifier;
    size_t length = name->arguments - name->identifier;
    const char *end = source + strlen(source);
    for (const char *at = source; length > 0 && (at = memmem(at, (size_t)(end - at), word, length));
         at += length) {
        if ((at == source || !text_is_in_name(at[-1])) && !text_is_in_name(at[length]))
            return true;
    }
    return false;
}

void name_expression(struct buffer *out, const struct name *name, bool cast)
{
    const char *text = buffer_text(&name->text);
    if (cast)
        buffer_printf(out, "(void (*)%s)", text + name->parameters);
    buffer_append(out, text + name->qualified, name->parameters - name->qualified);
}

bool symbol_is_tagged(const char *symbol, size_t length)
{
    static const char *const tags[] = {STATIC_PREFIX, INTERNAL_SCOPE, ANONYMOUS_TAG};
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (memmem(symbol, length, tags[i], strlen(tags[i])))
            return true;
    }
    return false;
}

/* The namespace's name, with the length that stands before it. The number may follow a tag that
 * ends in digits, so it is the shortest one that reaches beyond the prefix. */
static const char *find_anonymous(const char *symbol, size_t *length)
{
    const char *name = strstr(symbol, ANONYMOUS_TAG);
    for (const char *start = name; name && start > symbol && strchr("0123456789", *--start);) {
        size_t stated = strtoul(start, NULL, 10);
        *length = (size_t)(name - start) + stated;
        if (stated > strlen(ANONYMOUS_TAG) && stated <= strlen(name))
            return start;
    }
    return NULL;
}

bool symbol_retag(struct buffer *out, const char *symbol, const char *sibling)
{
    size_t old_length = 0;
    size_t new_length = 0;
    symbol = without_static_prefix(symbol);
    const char *old = find_anonymous(symbol, &old_length);
    const char *new = find_anonymous(sibling, &new_length);
    if (!old || !new)
        return false;
    buffer_append(out, symbol, (size_t)(old - symbol));
    buffer_append(out, new, new_length);
    buffer_puts(out, old + old_length);
    return true;
}

bool symbol_is_compilers(const char *symbol)
{
    static const char *const starts[] = {"_ZT", "__unnamed", "__cudart_", "__nv_", "__T2", "."};
    symbol = without_static_prefix(symbol);
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (text_starts_with(symbol, starts[i]))
            return true;
    }
    return strchr(symbol, '$') != NULL;
}
