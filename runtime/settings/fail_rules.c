#include "settings/fail_rules.h"

#include <stdlib.h>
#include <string.h>

#include "api/filter.h"
#include "api/meaning.h"
#include "api/table.h"
#include "generated/driver.h"
#include "settings/settings.h"

#define SPACES " \t\r\n"
#define EXAMPLE "cudaMalloc:when=3"

struct fail_parser {
    struct fail_rules *rules;
    struct fail_rule *rule; /* NULL between rules */
    unsigned options;
};

static bool can_fail(const struct cupatch_function *function)
{
    return !(function->flags & (CUPATCH_UNKNOWN | CUPATCH_HELPER)) && function->result
        && function->result->kind == CUPATCH_ENUM;
}

/* Descriptions of functions are made on demand, so only the symbols that match are looked up. */
static bool can_fail_any(const char *patterns, bool *matched)
{
    *matched = false;
    for (size_t i = 0; i < api_symbol_count(); i++) {
        const char *symbol = api_symbol_at(i);
        if (!api_filter_selects(patterns, &(struct cupatch_function){.symbol = symbol}))
            continue;
        *matched = true;
        for (int version = api_newest_version(); version > 0; version -= 1000) {
            const struct cupatch_function *function = api_find_symbol(symbol, version);
            if (function && can_fail(function))
                return true;
        }
    }
    return false;
}

/* A rule that could never fire would let a test of an error path pass without trying it. */
static bool check_reach(const char *patterns, struct error *error)
{
    bool matched = false;
    if (can_fail_any(patterns, &matched))
        return true;
    return matched ? error_set(error,
                               "'%s' cannot be made to fail: it returns no error, or only the "
                               "compiler calls it",
                               patterns)
                   : error_set(error,
                               "'%s' matches no CUDA function that cupatch knows; check its "
                               "spelling",
                               patterns);
}

static bool add_pattern(struct fail_parser *parser, const char *pattern, struct error *error)
{
    if (parser->rule && *pattern >= '0' && *pattern <= '9')
        return error_set(error, "'%s' stands alone; an option takes one value, as in " EXAMPLE,
                         pattern);
    if (!api_filter_check(pattern, error) || (*pattern != '!' && !check_reach(pattern, error)))
        return false;

    if (!parser->rule || parser->options) {
        if (parser->rules->count == MAX_FAIL_RULES)
            return error_set(error, "more than %d rules", MAX_FAIL_RULES);
        parser->rule = &parser->rules->items[parser->rules->count++];
        parser->options = 0;
        *parser->rule =
            (struct fail_rule){.first = 1, .last = UINT64_MAX, .step = 1, .chance = FAIL_CERTAIN};
    }
    struct buffer *patterns = &parser->rule->patterns;
    buffer_printf(patterns, "%s%s", patterns->size > 0 ? "," : "", pattern);
    return !patterns->failed || error_set(error, "out of memory");
}

static bool add_word(struct fail_parser *parser, char *word, char separator, struct error *error)
{
    char *value = strchr(word, '=');
    if (!value && separator == ':')
        return error_set(
            error, "'%s' is not NAME=VALUE; write options as in " EXAMPLE ", and ; between rules",
            word);
    if (!value)
        return add_pattern(parser, word, error);
    if (!parser->rule)
        return error_set(error, "'%s' follows no function; start a rule with one, as in " EXAMPLE,
                         word);
    *value++ = '\0';
    return fail_rule_set_option(parser->rule, &parser->options, word, value, error);
}

/* Turns white space into ',', or ';' if it ends a line. Beside a sign, it is dropped. */
static void replace_spaces(char *text)
{
    char *to = text;
    for (const char *from = text; *from;) {
        size_t spaces = strspn(from, SPACES);
        if (spaces == 0) {
            *to++ = *from++;
            continue;
        }
        bool ends_line = memchr(from, '\n', spaces);
        from += spaces;
        if (to > text && !strchr("=!:,;", to[-1]) && !strchr("=+%:,;", *from))
            *to++ = ends_line ? ';' : ',';
    }
    *to = '\0';
}

static bool add_rules(struct fail_rules *rules, char *text, struct error *error)
{
    struct fail_parser parser = {.rules = rules};
    for (char separator = ';'; separator;) {
        size_t length = strcspn(text, ":,;");
        char next = text[length];
        text[length] = '\0';
        if (separator == ';')
            parser.rule = NULL;
        if (*text && !add_word(&parser, text, separator, error))
            return false;
        separator = next;
        text += length + 1;
    }
    return true;
}

bool fail_rules_parse(struct fail_rules *rules, const char *text, struct error *error)
{
    if (value_is_none(text))
        return true;
    char *copy = strdup(text);
    if (!copy)
        return error_set(error, "out of memory");
    replace_spaces(copy);
    bool valid = add_rules(rules, copy, error);
    free(copy);

    for (size_t i = 0; valid && i < rules->count; i++)
        valid = check_reach(rules->items[i].patterns.data, error);
    return valid;
}

void fail_rules_free(struct fail_rules *rules)
{
    while (rules->count > 0)
        buffer_free(&rules->items[--rules->count].patterns);
}

bool fail_rules_check(const char *text, struct error *error)
{
    struct fail_rules *rules = calloc(1, sizeof *rules);
    if (!rules)
        return error_set(error, "out of memory");
    bool valid = fail_rules_parse(rules, text, error);
    fail_rules_free(rules);
    free(rules);
    return valid;
}

bool fail_rules_check_matches(const char *text, struct error *error)
{
    struct fail_rules *rules = calloc(1, sizeof *rules);
    if (!rules)
        return error_set(error, "out of memory");
    bool matches = fail_rules_parse(rules, text, error);
    for (size_t i = 0; matches && i < rules->count; i++)
        matches = api_filter_check_matches(rules->items[i].patterns.data, error);
    fail_rules_free(rules);
    free(rules);
    return matches;
}

bool fail_rule_covers(const struct fail_rule *rule, const struct cupatch_function *function)
{
    return can_fail(function) && api_filter_selects(rule->patterns.data, function);
}

/* SplitMix64's finaliser: it needs no state, so threads share nothing but the count. */
static uint64_t scramble(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

bool fail_rule_fires(const struct fail_rule *rule, uint64_t number)
{
    if (number < rule->first || number > rule->last || (number - rule->first) % rule->step != 0)
        return false;
    uint64_t draw = scramble(scramble(rule->seed) + number * 0x9e3779b97f4a7c15U);
    return ((unsigned __int128)draw * FAIL_CERTAIN) >> 64 < rule->chance;
}

/* The driver and cudart give these errors the same numbers. */
int fail_rule_error(const struct fail_rule *rule, const struct cupatch_function *function)
{
    if (rule->error)
        return rule->error;
    if (has_trait(function, TRAIT_ALLOCATOR))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return has_trait(function, TRAIT_LAUNCHER) ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
                                               : CUDA_ERROR_UNKNOWN;
}
