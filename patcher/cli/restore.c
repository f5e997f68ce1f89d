#include "cli/internal.h"
#include "rewrite/rewrite.h"

static enum exit_status run(const struct arguments *arguments)
{
    const char *input = arguments->operands[0];
    const char *output = NULL;
    struct lines warnings = {0};
    struct buffer out = {0};
    struct error error;

    bool done = arguments_output(arguments, NULL, &output, &error)
             && restore_file(input, output, &warnings, &error);
    if (done)
        print_messages(&warnings);
    if (done && !arguments_value(arguments, OPTION_QUIET))
        print_line(&out, "%s: the original, byte for byte", output ? output : input);
    lines_free(&warnings);
    return done ? print_result(&out, STATUS_DONE) : print_refusal(&error);
}

const struct command restore_command = {
    .name = "restore",
    .usage = "restore PATCHED (-o OUT | --in-place) [-q]",
    .summary = "Gives back the original of a patched file.",
    .options = OPTION_BIT(OPTION_OUTPUT) | OPTION_BIT(OPTION_IN_PLACE) | OPTION_BIT(OPTION_QUIET),
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
