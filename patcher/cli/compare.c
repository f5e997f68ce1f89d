#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/internal.h"
#include "compare/compare.h"

#define DEFAULT_TIMEOUT_NS (UINT64_C(600) * 1000000000)

static bool read_min_calls(const char *text, uint64_t *count, struct error *error)
{
    char *end = NULL;
    errno = 0;
    *count = text ? strtoull(text, &end, 10) : 0;
    return !text || (end != text && !end[strspn(end, " ")] && !errno && !strchr(text, '-'))
        || error_set(error, "--min-calls %s: not a count; give a whole number", text);
}

static bool read_options(const struct arguments *arguments, struct compare_options *options,
                         struct error *error)
{
    size_t cursor = 0;
    for (const char *path; (path = arguments_next(arguments, OPTION_FILE, &cursor));)
        if (!lines_contain(&options->files, path))
            lines_add(&options->files, "%s", path);
    cursor = 0;
    for (const char *pattern; (pattern = arguments_next(arguments, OPTION_IGNORE, &cursor));)
        if (!ignore_add(&options->ignore, pattern, error))
            return false;
    return duration_option(arguments, OPTION_TIMEOUT, "--timeout", &options->timeout_ns, error)
        && read_min_calls(arguments_value(arguments, OPTION_MIN_CALLS), &options->min_calls, error);
}

static enum exit_status run(const struct arguments *arguments)
{
    struct compare_options options = {
        .original = arguments->operands[0],
        .patched = arguments->operands[1],
        .arguments = arguments->operands + 2,
        .timeout_ns = DEFAULT_TIMEOUT_NS,
    };
    struct buffer out = {0};
    struct error error;
    bool passed = false;
    bool done = read_options(arguments, &options, &error)
             && compare_programs(&options, &out, &passed, &error);
    lines_free(&options.files);
    ignore_free(&options.ignore);
    return done ? print_result(&out, passed ? STATUS_DONE : STATUS_DIFFERENT)
                : print_refusal(&error);
}

const struct command compare_command = {
    .name = "compare",
    .usage = "compare ORIGINAL PATCHED [--file PATH]... [--ignore REGEX]... [--timeout TIME]\n"
             "                    [--min-calls N] [-- ARGS...]",
    .summary = "Runs both programs on the same input, and compares what they do.",
    .options = OPTION_BIT(OPTION_FILE) | OPTION_BIT(OPTION_IGNORE) | OPTION_BIT(OPTION_TIMEOUT)
             | OPTION_BIT(OPTION_MIN_CALLS),
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .run = run,
};
