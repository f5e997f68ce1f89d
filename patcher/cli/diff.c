#include "cli/internal.h"

static const enum exit_status statuses[] = {
    [DIFF_EQUAL] = STATUS_DONE,
    [DIFF_DIFFERENT] = STATUS_DIFFERENT,
    [DIFF_NOTHING_COMPARED] = STATUS_REFUSED,
};

static enum exit_status run(const struct arguments *arguments)
{
    struct selection selection;
    struct buffer out = {0};
    struct error error;
    enum diff_verdict verdict = DIFF_NOTHING_COMPARED;
    bool done = selection_options(arguments, &selection, &error)
             && diff_traces(arguments->operands, &selection, &out, &verdict, &error);
    return done ? print_result(&out, statuses[verdict]) : print_refusal(&error);
}

const struct command diff_command = {
    .name = "diff",
    .usage = "diff TRACE TRACE [--filter PATTERNS]",
    .summary = "Shows the first call at which two runs part.",
    .options = OPTION_BIT(OPTION_FILTER),
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
