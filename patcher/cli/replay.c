/* replay and extract: a helper program does their work, since it must own its address space. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/internal.h"
#include "files/output.h"
#include "replay/request.h"

static const enum option_id option_of_word[REPLAY_WORD_COUNT] = {
    [REPLAY_LIST] = OPTION_LIST,       [REPLAY_JSON] = OPTION_JSON,
    [REPLAY_KERNEL] = OPTION_KERNEL,   [REPLAY_REPEAT] = OPTION_REPEAT,
    [REPLAY_LAUNCH] = OPTION_LAUNCH,   [REPLAY_TOLERANCE] = OPTION_TOLERANCE,
    [REPLAY_OUTPUT] = OPTION_OUTPUT,   [REPLAY_MIN_READBACKS] = OPTION_MIN_READBACKS,
    [REPLAY_TIMEOUT] = OPTION_TIMEOUT, [REPLAY_FIND] = OPTION_FIND,
    [REPLAY_ALL] = OPTION_FIND_ALL,
};

static enum exit_status start_with(const struct arguments *arguments, const char **words)
{
    struct path helper = path_installed(REPLAY_HELPER);
    words[0] = helper.text;
    words[REPLAY_RECORDING] = arguments->operands[0];
    for (enum replay_word word = REPLAY_LIST; word < REPLAY_WORD_COUNT; word++) {
        const char *value = arguments_value(arguments, option_of_word[word]);
        bool is_flag = word == REPLAY_LIST || word == REPLAY_JSON || word == REPLAY_ALL;
        words[word] = !value ? "" : (is_flag ? "1" : value);
    }
    words[REPLAY_OTHER] = arguments->operand_count > 1 ? arguments->operands[1] : "";
    size_t cursor = 0;
    for (const char **rest = words + REPLAY_WORD_COUNT;
         (*rest = arguments_next(arguments, OPTION_SYMBOLS, &cursor));)
        rest++;

    struct error error;
    uint64_t timeout = 0;
    char digits[sizeof "18446744073709551615"];
    if (!duration_option(arguments, OPTION_TIMEOUT, "--timeout", &timeout, &error))
        return print_refusal(&error);
    snprintf(digits, sizeof digits, "%" PRIu64, timeout);
    words[REPLAY_TIMEOUT] = *words[REPLAY_TIMEOUT] ? digits : "";
    execv(helper.text, (char *const *)words);
    error_format(&error, "%s: %m; install cupatch again", helper.text);
    return print_refusal(&error);
}

enum exit_status start_replayer(const struct arguments *arguments)
{
    const char **words = calloc(REPLAY_WORD_COUNT + arguments->option_count + 1, sizeof *words);
    enum exit_status status =
        words ? start_with(arguments, words) : print_refusal(&(struct error){"out of memory"});
    free(words);
    return status;
}

static enum exit_status run_extract(const struct arguments *arguments)
{
    const char *launch = arguments_value(arguments, OPTION_LAUNCH);
    const char *output = arguments_value(arguments, OPTION_OUTPUT);
    struct error error;
    bool usable = ((launch && *launch && output)
                   || error_set(&error, "say which launch, and where it goes: --launch N -o OUT"))
               && output_check(output, arguments->operands[0], &error);
    return usable ? start_replayer(arguments) : print_refusal(&error);
}

const struct command replay_command = {
    .name = "replay",
    .usage =
        "replay RECORDING [--list] [--kernel FILE] [--repeat N] [--tolerance T]\n"
        "                    [--find divergence|nan [--all]] [--min-readbacks N] [--timeout TIME]\n"
        "                    [--symbols PATH]... [--json]",
    .summary = "Runs a recording on the GPU, and compares its results.",
    .options = OPTION_BIT(OPTION_LIST) | OPTION_BIT(OPTION_KERNEL) | OPTION_BIT(OPTION_REPEAT)
             | OPTION_BIT(OPTION_TOLERANCE) | OPTION_BIT(OPTION_MIN_READBACKS)
             | OPTION_BIT(OPTION_FIND) | OPTION_BIT(OPTION_FIND_ALL) | OPTION_BIT(OPTION_TIMEOUT)
             | OPTION_BIT(OPTION_SYMBOLS) | OPTION_BIT(OPTION_JSON),
    .min_operands = 1,
    .max_operands = 1,
    .run = start_replayer,
};

const struct command extract_command = {
    .name = "extract",
    .usage = "extract RECORDING --launch N -o OUT [--tolerance T] [--timeout TIME]",
    .summary = "Writes a recording of one launch, with its memory and its result.",
    .options = OPTION_BIT(OPTION_LAUNCH) | OPTION_BIT(OPTION_OUTPUT) | OPTION_BIT(OPTION_TOLERANCE)
             | OPTION_BIT(OPTION_TIMEOUT),
    .min_operands = 1,
    .max_operands = 1,
    .run = run_extract,
};
