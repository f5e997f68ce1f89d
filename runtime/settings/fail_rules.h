/*
 * The value of CUPATCH_FAIL: rules such as `cudaMalloc:when=3:error=cudaErrorMemoryAllocation`.
 * docs/faults.md has the syntax.
 */
#ifndef CUPATCH_SETTINGS_FAIL_RULES_H
#define CUPATCH_SETTINGS_FAIL_RULES_H

#include <cupatch/abi.h>

#include "base/buffer.h"

#define MAX_FAIL_RULES 64

/* The chance of a call that fails for certain. */
#define FAIL_CERTAIN 1000000000000000000U

struct fail_rule {
    struct buffer patterns; /* as a filter */
    uint64_t first;         /* the first call is 1 */
    uint64_t last;
    uint64_t step;
    uint64_t chance;
    uint64_t seed;
    int error; /* 0: the function's usual one */
};

struct fail_rules {
    size_t count;
    struct fail_rule items[MAX_FAIL_RULES];
};

/* Start from {0}, and free the result after an error too. */
bool fail_rules_parse(struct fail_rules *rules, const char *text, struct error *error);
void fail_rules_free(struct fail_rules *rules);
bool fail_rules_check(const char *text, struct error *error);

/* As api_filter_check_matches. Only an exclusion can pass fail_rules_check and match nothing. */
bool fail_rules_check_matches(const char *text, struct error *error);

/* Whether the rule counts this function's calls. */
bool fail_rule_covers(const struct fail_rule *rule, const struct cupatch_function *function);

/* Whether that call of the rule's fails. The same rule and number always give the same answer. */
bool fail_rule_fires(const struct fail_rule *rule, uint64_t number);

int fail_rule_error(const struct fail_rule *rule, const struct cupatch_function *function);

/* fail_options.c: the options of a rule of CUPATCH_FAIL: when, chance, seed and error. */

/* `given` has a bit for each option that the rule has had; start it at 0. */
bool fail_rule_set_option(struct fail_rule *rule, unsigned *given, const char *name,
                          const char *value, struct error *error);

#endif
