#include "inspect/verify.h"
#include "cli/internal.h"

static enum exit_status print_verdict(const char *path, const struct verification *checks,
                                      bool quiet)
{
    struct buffer out = {0};
    for (const char *line = NULL; (line = lines_next(&checks->problems, line));)
        message("%s: %s", path, line);
    if (!quiet) {
        print_line(&out, "%s: %s", path, checks->problems.count ? "FAILED" : "verified");
        for (const char *line = NULL; (line = lines_next(&checks->passed, line));)
            print_line(&out, "  %s", line);
    }
    return print_result(&out, checks->problems.count ? STATUS_DIFFERENT : STATUS_DONE);
}

static enum exit_status run(const struct arguments *arguments)
{
    const char *path = arguments->operands[0];
    struct verification checks = {0};
    struct error error;
    enum exit_status status =
        verify_file(path, &checks, &error)
            ? print_verdict(path, &checks, arguments_value(arguments, OPTION_QUIET))
            : print_refusal(&error);
    verification_free(&checks);
    return status;
}

const struct command verify_command = {
    .name = "verify",
    .usage = "verify PATCHED [-q]",
    .summary = "Checks a patched file against its manifest.",
    .options = OPTION_BIT(OPTION_QUIET),
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
