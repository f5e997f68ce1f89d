#include "cli/internal.h"
#include "files/paths.h"
#include "format/recording/layout.h"

static const enum exit_status statuses[] = {
    [DIFF_EQUAL] = STATUS_DONE,
    [DIFF_DIFFERENT] = STATUS_DIFFERENT,
    [DIFF_NOTHING_COMPARED] = STATUS_REFUSED,
};

static enum exit_status run_on_traces(const struct arguments *arguments)
{
    struct selection selection;
    struct buffer out = {0};
    struct error error;
    enum diff_verdict verdict = DIFF_NOTHING_COMPARED;
    bool done = selection_options(arguments, &selection, &error)
             && diff_traces(arguments->operands, &selection, &out, &verdict, &error);
    return done ? print_result(&out, statuses[verdict]) : print_refusal(&error);
}

#define FOR_RECORDINGS                                                                             \
    (OPTION_BIT(OPTION_FIND_ALL) | OPTION_BIT(OPTION_TIMEOUT) | OPTION_BIT(OPTION_SYMBOLS)         \
     | OPTION_BIT(OPTION_JSON))

static enum exit_status run(const struct arguments *arguments)
{
    bool are_recordings = file_starts_with(arguments->operands[0], RECORDING_MAGIC)
                       || file_starts_with(arguments->operands[1], RECORDING_MAGIC);
    for (size_t i = 0; i < arguments->option_count; i++) {
        bool is_for_recordings = OPTION_BIT(arguments->options[i].id) & FOR_RECORDINGS;
        if (is_for_recordings && !are_recordings)
            return print_refusal(&(struct error){"--all, --timeout, --symbols and --json are for "
                                                 "two recordings, and neither file is one"});
        if (!is_for_recordings && are_recordings)
            return print_refusal(&(struct error){
                "--filter is for traces; recordings are compared by their launches"});
    }
    return are_recordings ? start_replayer(arguments) : run_on_traces(arguments);
}

const struct command diff_command = {
    .name = "diff",
    .usage = "diff TRACE TRACE [--filter PATTERNS]\n"
             "       cupatch diff RECORDING RECORDING [--all] [--timeout TIME] [--symbols PATH]... "
             "[--json]",
    .summary = "Shows the first call, or the first launch, at which two runs part.",
    .options = OPTION_BIT(OPTION_FILTER) | FOR_RECORDINGS,
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
