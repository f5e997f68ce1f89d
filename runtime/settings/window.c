#include "settings/settings.h"

#include <string.h>
#include <strings.h>

static const char *past_spaces(const char *text)
{
    return text + strspn(text, " ");
}

/* What follows "WORD:", or NULL. */
static const char *after_word(const char *text, const char *word)
{
    size_t length = strlen(word);
    const char *rest = strncasecmp(text, word, length) == 0 ? past_spaces(text + length) : "";
    return *rest == ':' ? past_spaces(rest + 1) : NULL;
}

/* Gives what follows it, or NULL. Digits may be grouped, as in 40,000 or 40_000. */
static const char *take_number(const char *text, uint64_t *number)
{
    if (!text_is_digit(*text))
        return NULL;
    for (*number = 0; text_is_digit(*text); text++) {
        if (*number >= UINT64_MAX / 10)
            return NULL;
        *number = *number * 10 + (uint64_t)(*text - '0');
        if (text[1] && strchr(",_", text[1]) && strspn(text + 2, "0123456789") == 3)
            text++;
    }
    return past_spaces(text);
}

/* N, N-M or N-. */
static bool take_span(const char *text, struct window_rule *rule)
{
    const char *rest = take_number(text, &rule->first);
    rule->last = rule->first;
    if (rest && *rest == '-') {
        rest = past_spaces(rest + 1);
        rule->last = UINT64_MAX;
        rest = *rest ? take_number(rest, &rule->last) : rest;
    }
    return rest && !*rest;
}

static bool check_span(const struct window_rule *rule, struct error *error)
{
    if (rule->first == 0)
        return error_set(error, "the first one has the number 1");
    return rule->first <= rule->last || error_set(error, "it would close before it opens");
}

/* A file of settings may keep the quotes that a shell would drop. */
static void drop_quotes(struct window_rule *rule)
{
    const char *name = rule->name;
    if (rule->name_length >= 2 && strchr("'\"", *name) && name[rule->name_length - 1] == *name) {
        rule->name++;
        rule->name_length -= 2;
    }
}

/* A name may have colons of its own. */
static bool take_range(const char *text, struct window_rule *rule, struct error *error)
{
    const char *colon = strrchr(text, ':');
    const char *count = colon ? past_spaces(colon + 1) : NULL;
    bool is_counted = count && (!*count || text_is_digit(count[*count == '-']));
    *rule = (struct window_rule){WINDOW_RANGES, text, strlen(text), 1, 1};
    if (is_counted)
        rule->name_length = (size_t)(colon - text);
    drop_quotes(rule);
    if (rule->name_length == 0 || (is_counted && !take_span(count, rule)))
        return error_set(error, "write it as range:NAME:50 or range:NAME:50-51");
    return check_span(rule, error);
}

bool window_parse(const char *text, struct window_rule *rule, struct error *error)
{
    const char *rest = NULL;
    *rule = (struct window_rule){.kind = WINDOW_PROFILER};
    if (text_is_word(text, "profiler"))
        return true;
    if ((rest = after_word(text, "range")))
        return take_range(rest, rule, error);
    if ((rest = after_word(text, "file"))) {
        *rule = (struct window_rule){WINDOW_FILE, rest, .name_length = strlen(rest)};
        drop_quotes(rule);
        return rule->name_length > 0 || error_set(error, "name the file, as in file:record.now");
    }
    if (!(rest = after_word(text, "launch")))
        return error_set(error, "use profiler, launch:5000-5100, range:NAME:50 or file:PATH");
    rule->kind = WINDOW_LAUNCHES;
    return take_span(rest, rule) ? check_span(rule, error)
                                 : error_set(error, "write it as launch:5000-5100");
}

void window_anchor_file(struct buffer *pattern, const struct window_rule *rule)
{
    struct buffer name = {0};
    buffer_append(&name, rule->name, rule->name_length);
    output_name_anchor(pattern, buffer_text(&name));
    buffer_free(&name);
}
