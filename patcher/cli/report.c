#include "cli/internal.h"

static enum exit_status run(const struct arguments *arguments)
{
    struct buffer out = {0};
    struct error error;
    if (report_traces(arguments->operands, arguments_value(arguments, OPTION_JSON), &out, &error))
        return print_result(&out, STATUS_DONE);
    buffer_free(&out);
    return print_refusal(&error);
}

const struct command report_command = {
    .name = "report",
    .usage = "report TRACE... [--json]",
    .summary = "Adds up traces, or folders of them: calls, kernels, copies and memory.",
    .options = OPTION_BIT(OPTION_JSON),
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
