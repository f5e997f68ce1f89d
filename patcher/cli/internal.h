/* What the commands share. */
#ifndef CUPATCH_CLI_INTERNAL_H
#define CUPATCH_CLI_INTERNAL_H

#include "base/json.h"
#include "files/lines.h"
#include "inspect/inspect.h"
#include "settings/settings.h"
#include "traces/traces.h"

/* print.c: results go to stdout, messages to stderr, and the exit status is like diff's. */

enum exit_status {
    STATUS_DONE = 0,
    STATUS_DIFFERENT = 1, /* or a failed check */
    STATUS_REFUSED = 2,   /* bad usage or input */
};

/* Appends a line of the help. */
void print_term(struct buffer *out, const char *term, const char *meaning);

/* Writes `out` to stdout and frees it. Gives `status`, unless the write fails. */
enum exit_status print_result(struct buffer *out, enum exit_status status);

void print_messages(const struct lines *lines);

/* Prints the error, and gives STATUS_REFUSED. */
enum exit_status print_refusal(const struct error *error);

/* Appends "13.0". */
void describe_version(struct buffer *out, unsigned version);

/* Appends "CUDA 13.0 runtime", or "CUDA 12.4 and 13.0 runtimes". There must be a copy. */
void describe_cudarts(struct buffer *out, const struct cuda_usage *usage);

/* options.c: the one table of options, which drives the parser and writes the help. */

/* In the order of the help. Two options may have one name, if no command takes both. */
enum option_id {
    OPTION_OUTPUT,
    OPTION_IN_PLACE,
    OPTION_HOOK,
    OPTION_CUDART,
    OPTION_SET,
    OPTION_RUNTIME_DIR,
    OPTION_STANDALONE,
    OPTION_IMPORTS_ONLY,
    OPTION_PROFILE,
    OPTION_WATCH,
    OPTION_MEMCHECK,
    OPTION_LOG,
    OPTION_RECORD,
    OPTION_WINDOW,
    OPTION_RUN_HOOK,
    OPTION_RUN_SET,
    OPTION_RUN_OUTPUT,
    OPTION_FILE,
    OPTION_IGNORE,
    OPTION_TIMEOUT,
    OPTION_MIN_CALLS,
    OPTION_BY,
    OPTION_TOP,
    OPTION_ALL,
    OPTION_FILTER,
    OPTION_FROM,
    OPTION_TO,
    OPTION_RANGE,
    OPTION_LIST,
    OPTION_KERNEL,
    OPTION_REPEAT,
    OPTION_TOLERANCE,
    OPTION_MIN_READBACKS,
    OPTION_FIND,
    OPTION_FIND_ALL,
    OPTION_LAUNCH,
    OPTION_SYMBOLS,
    OPTION_JSON,
    OPTION_KERNELS,
    OPTION_QUIET,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,
};

/* For a set of options. */
#define OPTION_BIT(id) (UINT64_C(1) << (id))

/* A command line. Its strings are argv's. */
struct arguments {
    const char **operands; /* those after "--" too; ends in NULL */
    size_t operand_count;
    struct given_option {
        enum option_id id;
        const char *value; /* "" for a flag */
    } * options;
    size_t option_count;
};

/* Reads the words after argv[0]. With `takes_command`, the first operand ends the options. Free
 * `arguments` whatever the result. */
bool arguments_parse(struct arguments *arguments, int argc, char **argv, uint64_t allowed,
                     bool takes_command, struct error *error);

/* An option's value, "" for a flag, or NULL if it was not given. */
const char *arguments_value(const struct arguments *arguments, enum option_id id);

/* Each value of a repeatable option in turn. Start `cursor` at 0; NULL ends the walk. */
const char *arguments_next(const struct arguments *arguments, enum option_id id, size_t *cursor);

/* Sets `output` to -o's value, to NULL for --in-place, or else to `fallback` if there is one. */
bool arguments_output(const struct arguments *arguments, const char *fallback, const char **output,
                      struct error *error);

/* Reads and checks each NAME=VALUE of an option. The last value given for a setting wins. */
bool arguments_settings(const struct arguments *arguments, enum option_id id,
                        struct settings *settings, struct error *error);

void arguments_free(struct arguments *arguments);

/* Appends a line of help for each option in the set. */
void options_describe(struct buffer *out, uint64_t options);

/* duration.c: reads an option's value, if it was given: 90 (seconds), 1.5s, 200 ms, 10us, 2
 * minutes, 1h30m or 1:30:00. `name` is the option's, for the error. */
bool duration_option(const struct arguments *arguments, enum option_id id, const char *name,
                     uint64_t *nanoseconds, struct error *error);

/* selection.c: reads --filter, --from and --to, which choose a part of a trace. */
bool selection_options(const struct arguments *arguments, struct selection *selection,
                       struct error *error);

/* symbols.c: reads --symbols, for a command whose operands are traces. */
bool symbols_option(const struct arguments *arguments, struct error *error);

/* replay.c: becomes the helper program, for a command whose operands are recordings. */
enum exit_status start_replayer(const struct arguments *arguments);

/* device_images.c: lists a file's device images for `inspect`, their kernels, and which
 * allocate. */

/* Appends labelled lines: a summary, then the first few images and kernels, or all of them. */
void device_images_print(struct buffer *out, const struct elf_image *file, bool all);

/* Writes "device_images" into an open object. Unless `all`, a huge file is read only in part. */
void device_images_json(struct json *json, const struct elf_image *file, bool all);

/* A command lives in a file of its own, and has a line here and a line in the table in main.c. */

struct command {
    const char *name; /* NULL for patching, which is what a bare FILE asks for */
    const char *usage;
    const char *summary;
    uint64_t options;   /* besides --help and --version */
    bool takes_command; /* its operands are a command line */
    size_t min_operands, max_operands;
    enum exit_status (*run)(const struct arguments *arguments);
};

extern const struct command patch_command;
extern const struct command run_command;
extern const struct command inspect_command;
extern const struct command verify_command;
extern const struct command restore_command;
extern const struct command compare_command;
extern const struct command report_command;
extern const struct command export_command;
extern const struct command diff_command;
extern const struct command replay_command;
extern const struct command extract_command;

#endif
