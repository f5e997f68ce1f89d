#include "settings/fail_rules.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "api/table.h"
#include "base/text.h"

static bool take(const char **text, const char *word)
{
    bool found = text_starts_with(*text, word);
    *text += found ? strlen(word) : 0;
    return found;
}

static bool take_number(const char **text, uint64_t *number)
{
    bool fits = text_is_digit(**text);
    for (*number = 0; fits && text_is_digit(**text); ++*text) {
        fits = !__builtin_mul_overflow(*number, 10, number)
            && !__builtin_add_overflow(*number, **text - '0', number);
    }
    return fits;
}

/* As strace has it: FIRST[..LAST][+[STEP]]. */
static bool read_when(struct fail_rule *rule, const char *text, struct error *error)
{
    bool valid = take_number(&text, &rule->first);
    bool ranged = valid && (take(&text, "..") || take(&text, "-"));
    if (ranged)
        valid = take_number(&text, &rule->last);
    bool repeats = take(&text, "+");
    if (repeats && *text)
        valid &= take_number(&text, &rule->step);
    if (!ranged && !repeats)
        rule->last = rule->first;

    if (!valid || *text || rule->step == 0)
        return error_set(error, "not a call's number; write 3, or 3+ for all from the third on, "
                                "or 3..5");
    if (rule->first == 0)
        return error_set(error, "calls count from 1");
    return rule->first <= rule->last || error_set(error, "it ends before it starts");
}

/* Reads 0.05 or 5%. strtod would follow the program's locale. */
static bool read_chance(struct fail_rule *rule, const char *text, struct error *error)
{
    uint64_t unit = text_ends_with(text, "%") ? FAIL_CERTAIN / 100 : FAIL_CERTAIN;
    uint64_t whole = 0;
    bool valid = (text[0] == '.' && text_is_digit(text[1]))
              || (take_number(&text, &whole) && whole <= FAIL_CERTAIN / unit);
    rule->chance = whole * unit;
    for (bool fraction = take(&text, "."); fraction && text_is_digit(*text); text++) {
        unit /= 10;
        rule->chance += unit * (uint64_t)(*text - '0');
    }
    take(&text, "%");
    return (valid && !*text && rule->chance <= FAIL_CERTAIN)
        || error_set(error, "not a chance; write one from 0 to 1, such as 0.05, or 5%%");
}

static bool read_seed(struct fail_rule *rule, const char *text, struct error *error)
{
    return (take_number(&text, &rule->seed) && !*text) || error_set(error, "not a whole number");
}

/* The two APIs give one error one number, so a name of either serves both. */
static bool find_error(const char *name, uint64_t *number)
{
    static const struct {
        enum cupatch_api api;
        const char *prefix;
    } apis[] = {{CUPATCH_RUNTIME_API, "cudaError"}, {CUPATCH_DRIVER_API, "CUDA_ERROR_"}};

    for (size_t i = 0; i < COUNT_OF(apis); i++) {
        const struct cupatch_type *type = api_error_type(apis[i].api);
        for (uint32_t j = 0; type && j < type->count; j++) {
            const char *whole = type->members[j].name;
            const char *rest = whole;
            take(&rest, apis[i].prefix);
            *number = (uint64_t)type->members[j].value;
            if (strcasecmp(name, whole) == 0 || strcasecmp(name, rest) == 0)
                return true;
        }
    }
    return false;
}

static bool read_error(struct fail_rule *rule, const char *text, struct error *error)
{
    uint64_t number = 0;
    bool known = text_is_digit(*text) ? take_number(&text, &number) && !*text && number <= INT_MAX
                                      : find_error(text, &number);
    if (!known)
        return error_set(error, "no such error; give a name such as cudaErrorMemoryAllocation or "
                                "CUDA_ERROR_OUT_OF_MEMORY, or a number");
    rule->error = (int)number;
    return number != 0 || error_set(error, "that is success; name an error");
}

static const struct {
    const char *name;
    bool (*read)(struct fail_rule *rule, const char *text, struct error *error);
} options[] = {
    {"when", read_when},
    {"chance", read_chance},
    {"seed", read_seed},
    {"error", read_error},
};

bool fail_rule_set_option(struct fail_rule *rule, unsigned *given, const char *name,
                          const char *value, struct error *error)
{
    const char *word = text_is_word(name, "probability") ? "chance" : name;
    for (unsigned i = 0; i < COUNT_OF(options); i++) {
        if (!text_is_word(word, options[i].name))
            continue;
        if (*given & 1U << i)
            return error_set(error, "a rule has '%s' twice; write two rules, with ; between them",
                             options[i].name);
        *given |= 1U << i;
        struct error cause;
        return options[i].read(rule, value, &cause)
            || error_set(error, "'%s=%s': %s", name, value, cause.text);
    }
    return error_set(error, "'%s' is not an option; use when, chance, seed or error", name);
}
