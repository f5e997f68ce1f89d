/* CUPATCH_FAIL: answers chosen calls with an error, in place of the hooks and CUDA. */
#include <stdatomic.h>

#include "api/filter.h"
#include "base/map.h"
#include "model/tool.h"
#include "settings/fail_rules.h"
#include "tools/fail/last_error.h"

_Static_assert(MAX_FAIL_RULES <= sizeof(uintptr_t) * 8, "a word has a bit for each rule");

enum scratch {
    INJECTED,
};

static struct fail_rules fail_rules;
static _Atomic uint64_t counts[MAX_FAIL_RULES];
static struct map rules_of_function;

static bool keeps_last_error(const struct cupatch_function *function)
{
    return function->api == CUPATCH_RUNTIME_API
        && !(function->flags & (CUPATCH_UNKNOWN | CUPATCH_HELPER))
        && function->result->kind == CUPATCH_ENUM;
}

static bool wants(void *context, const struct cupatch_function *function)
{
    (void)context;
    uintptr_t rules = 0;
    for (size_t i = 0; i < fail_rules.count; i++) {
        const struct fail_rule *rule = &fail_rules.items[i];
        rules |= (uintptr_t)fail_rule_covers(rule, function) << i;
        if (function->flags & CUPATCH_UNKNOWN && api_filter_selects(rule->patterns.data, function))
            message("CUPATCH_FAIL: %s is not made to fail, as its signature is not known",
                    function->symbol);
    }
    map_put(&rules_of_function, (uintptr_t)function, (void *)rules);
    return rules != 0 || keeps_last_error(function);
}

/* Every rule counts the call, though only the first that strikes gives the error. */
static void enter(void *context, struct cupatch_call *call)
{
    (void)context;
    call->scratch[INJECTED] = false;
    uintptr_t rules = (uintptr_t)map_get(&rules_of_function, (uintptr_t)call->function);
    for (size_t i = 0; rules != 0; i++, rules >>= 1) {
        const struct fail_rule *rule = &fail_rules.items[i];
        if (rules & 1 && fail_rule_fires(rule, ++counts[i]) && !call->scratch[INJECTED]) {
            call->scratch[INJECTED] = true;
            cupatch_skip(call, fail_rule_error(rule, call->function));
        }
    }
    if (call->scratch[INJECTED] && has_trait(call->function, TRAIT_ALLOCATOR))
        clear_allocation(call);
}

static void leave(void *context, struct cupatch_call *call)
{
    (void)context;
    if (call->function->api == CUPATCH_RUNTIME_API && !(call->flags & CUPATCH_UNWOUND))
        last_error_follow(call, call->scratch[INJECTED]);
}

static void after_fork(void)
{
    for (size_t i = 0; i < fail_rules.count; i++)
        counts[i] = 0;
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    if (!fail_rules_parse(&fail_rules, settings_text(settings, SETTING_FAIL), error))
        return TOOL_FAILED;
    last_error_start();
    return fail_rules.count > 0 ? TOOL_STARTED : TOOL_OFF;
}

const struct tool fail_tool = {
    .setting = SETTING_FAIL,
    .start = start,
    .after_fork = after_fork,
    .calls_only = true,
    .observer = {.place = CUPATCH_BEFORE_HOOKS, .wants = wants, .enter = enter, .exit = leave},
};
