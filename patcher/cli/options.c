#include "cli/internal.h"

#include <stdlib.h>
#include <string.h>

static const struct option_row {
    const char *name;
    char letter;
    const char *value; /* what the help calls it; NULL for a flag */
    bool repeats;
    const char *help;
} table[OPTION_COUNT] = {
    [OPTION_OUTPUT] = {"output", 'o', "OUT", false,
                       "what to write; it replaces a file that exists"},
    [OPTION_IN_PLACE] = {"in-place", 0, NULL, false, "replace the input, atomically"},
    [OPTION_HOOK] = {"hook", 0, "LIB.so", true, "bundle a hook library; repeat it for a chain"},
    [OPTION_CUDART] = {"cudart", 0, "LIB.so", false, "bundle a library that replaces cudart"},
    [OPTION_SET] = {"set", 0, "NAME=VALUE", true, "store a setting; the environment overrides it"},
    [OPTION_RUNTIME_DIR] = {"runtime-dir", 0, "DIR", false,
                            "an absolute folder to use in place of cupatch.libs"},
    [OPTION_STANDALONE] = {"standalone", 0, NULL, false,
                           "put cupatch.libs inside the output, which then needs no folder"},
    [OPTION_IMPORTS_ONLY] = {"imports-only", 0, NULL, false, "leave every byte of code as it is"},
    [OPTION_PROFILE] = {"profile", 0, NULL, false, "trace it, then print a report; the default"},
    [OPTION_WATCH] = {"watch", 0, NULL, false,
                      "name the launch that faults; with =TIME, tell of stalls"},
    [OPTION_MEMCHECK] = {"memcheck", 0, NULL, false,
                         "fail on errors in device memory; =before guards its start"},
    [OPTION_LOG] = {"log", 0, NULL, false, "print a line on stderr for each call"},
    [OPTION_RECORD] = {"record", 0, "FILE", false, "write a recording for cupatch replay"},
    [OPTION_WINDOW] = {"window", 0, "WHEN", false,
                       "record only then: profiler, launch:A-B, range:NAME:N, file:PATH"},
    [OPTION_RUN_HOOK] = {"hook", 0, "LIB.so", true, "load a hook library; repeat it for a chain"},
    [OPTION_RUN_SET] = {"set", 0, "NAME=VALUE", true,
                        "give a setting; it overrides the environment"},
    [OPTION_RUN_OUTPUT] = {"output", 'o', "DIR", false,
                           "the folder for the traces, cupatch-out by default; or for the logs"},
    [OPTION_FILE] = {"file", 0, "PATH", true, "also compare a file that the program writes"},
    [OPTION_IGNORE] = {"ignore", 0, "REGEX", true, "drop the lines that match, such as timings"},
    [OPTION_TIMEOUT] = {"timeout", 0, "TIME", false, "give up after that long; 0 for never"},
    [OPTION_MIN_CALLS] = {"min-calls", 0, "N", false, "fail if fewer calls are intercepted"},
    [OPTION_BY] = {"by", 0, "TABLE", false, "show one table: kernel, call, range or line"},
    [OPTION_TOP] = {"top", 0, "N", false, "show the N heaviest rows of each table"},
    [OPTION_ALL] = {"all", 0, NULL, false, "show every row, with full names"},
    [OPTION_FILTER] = {"filter", 0, "PATTERNS", false, "only these calls: cudaMem*,!cudaMemset*"},
    [OPTION_FROM] = {"from", 0, "TIME", false, "skip what ends before this time: 1.5s, 200ms"},
    [OPTION_TO] = {"to", 0, "TIME", false, "skip what starts after this time"},
    [OPTION_RANGE] = {"range", 0, "NAME", false, "only what is sent while this NVTX range is open"},
    [OPTION_LIST] = {"list", 0, NULL, false, "print what it holds; needs no GPU"},
    [OPTION_KERNEL] = {"kernel", 0, "FILE", false,
                       "use this file's kernels: .cu, PTX, cubin or fatbin"},
    [OPTION_REPEAT] = {"repeat", 0, "N", false, "replay N times, and print each kernel's GPU time"},
    [OPTION_TOLERANCE] = {"tolerance", 0, "T", false, "allow a relative error: 1e-5, 0.01:bf16"},
    [OPTION_MIN_READBACKS] = {"min-readbacks", 0, "N", false, "fail if fewer results are compared"},
    [OPTION_FIND] = {"find", 0, "WHAT", false, "name the first launch to blame: divergence or nan"},
    [OPTION_FIND_ALL] = {"all", 0, NULL, false, "list the later launches that are to blame too"},
    [OPTION_LAUNCH] = {"launch", 0, "N", false, "the launch, as replay --list numbers it"},
    [OPTION_SYMBOLS] = {"symbols", 0, "PATH", true,
                        "a file or folder that names the stacks' frames"},
    [OPTION_JSON] = {"json", 0, NULL, false, "print JSON"},
    [OPTION_KERNELS] = {"kernels", 0, NULL, false, "list every device image and kernel"},
    [OPTION_QUIET] = {"quiet", 'q', NULL, false, "print only warnings and errors"},
    [OPTION_HELP] = {"help", 'h', NULL, false, "print this help"},
    [OPTION_VERSION] = {"version", 0, NULL, false, "print the version"},
};

/* Flags that take a value after '=', and never from the next word. */
#define OPTIONAL_VALUES (OPTION_BIT(OPTION_WATCH) | OPTION_BIT(OPTION_MEMCHECK))

/*
 * Matches "--name", "--name=value", "-l" and "-lvalue". getopt_long would take abbreviations too,
 * and scripts that used them would break when an option is added.
 */
static bool matches(const struct option_row *row, const char *word, const char **value)
{
    size_t length = strlen(row->name);
    *value = NULL;
    if (word[1] != '-') {
        *value = word[2] ? word + 2 : NULL;
        return word[1] == row->letter && (row->value || !*value);
    }
    if (strncmp(word + 2, row->name, length) != 0)
        return false;
    *value = word[2 + length] == '=' ? word + 3 + length : NULL;
    return *value || !word[2 + length];
}

/* OPTION_COUNT if it is none of those in the set. */
static enum option_id find_option(const char *word, uint64_t options, const char **value)
{
    enum option_id id = 0;
    while (id < OPTION_COUNT && !(options & OPTION_BIT(id) && matches(&table[id], word, value)))
        id++;
    return id;
}

/* Leaves `words` at the last one that it used. */
static bool parse_option(struct arguments *arguments, char ***words, uint64_t allowed,
                         struct error *error)
{
    const char *word = **words;
    const char *value = NULL;
    enum option_id id = find_option(word, allowed, &value);
    if (id == OPTION_COUNT && find_option(word, UINT64_MAX, &value) == OPTION_COUNT)
        return error_set(error, "%s: no such option", word);
    if (id == OPTION_COUNT)
        return error_set(error, "%s: not an option of this command", word);

    const struct option_row *row = &table[id];
    bool may_have_value = OPTION_BIT(id) & OPTIONAL_VALUES;
    if (!row->value && !may_have_value && value)
        return error_set(error, "--%s takes no value", row->name);
    if (row->value && !value && (*words)[1])
        value = *++*words;
    if (row->value && (!value || !*value))
        return error_set(error, "%s needs a value, %s", word, row->value);
    if (may_have_value && value && !*value)
        return error_set(error, "%s needs a value, or no '='", word);
    if ((row->value || may_have_value) && !row->repeats && arguments_value(arguments, id))
        return error_set(error, "%s is given twice", word);

    arguments->options[arguments->option_count++] = (struct given_option){id, value ? value : ""};
    return true;
}

bool arguments_parse(struct arguments *arguments, int argc, char **argv, uint64_t allowed,
                     bool takes_command, struct error *error)
{
    *arguments = (struct arguments){
        .operands = calloc((size_t)argc + 1, sizeof *arguments->operands),
        .options = calloc((size_t)argc + 1, sizeof *arguments->options),
    };
    if (!arguments->operands || !arguments->options)
        return error_set(error, "out of memory");

    bool options_ended = false;
    for (char **words = argv + 1; words < argv + argc; words++) {
        if (options_ended || (*words)[0] != '-' || !(*words)[1])
            arguments->operands[arguments->operand_count++] = *words;
        else if (strcmp(*words, "--") == 0)
            options_ended = true;
        else if (!parse_option(arguments, &words, allowed, error))
            return false;
        options_ended |= takes_command && arguments->operand_count > 0;
    }
    return true;
}

const char *arguments_next(const struct arguments *arguments, enum option_id id, size_t *cursor)
{
    while (*cursor < arguments->option_count)
        if (arguments->options[(*cursor)++].id == id)
            return arguments->options[*cursor - 1].value;
    return NULL;
}

const char *arguments_value(const struct arguments *arguments, enum option_id id)
{
    size_t cursor = 0;
    return arguments_next(arguments, id, &cursor);
}

bool arguments_output(const struct arguments *arguments, const char *fallback, const char **output,
                      struct error *error)
{
    *output = arguments_value(arguments, OPTION_OUTPUT);
    if (arguments_value(arguments, OPTION_IN_PLACE))
        return !*output || error_set(error, "-o and --in-place exclude each other; give one");
    *output = *output ? *output : fallback;
    return *output || error_set(error, "no output is named; give -o OUT or --in-place");
}

bool arguments_settings(const struct arguments *arguments, enum option_id id,
                        struct settings *settings, struct error *error)
{
    size_t cursor = 0;
    for (const char *text; (text = arguments_next(arguments, id, &cursor));) {
        enum setting setting = 0;
        const char *value = NULL;
        if (!setting_parse(text, &setting, &value, error) || !setting_check(setting, value, error))
            return false;
        settings->values[setting] = value;
    }
    return true;
}

void arguments_free(struct arguments *arguments)
{
    free(arguments->operands);
    free(arguments->options);
    *arguments = (struct arguments){0};
}

void options_describe(struct buffer *out, uint64_t options)
{
    struct buffer term = {0};
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct option_row *row = &table[id];
        if (!(options & OPTION_BIT(id)))
            continue;
        buffer_truncate(&term, 0);
        if (row->letter)
            buffer_printf(&term, "-%c, ", row->letter);
        buffer_printf(&term, "--%s %s", row->name, row->value ? row->value : "");
        print_term(out, buffer_text(&term), row->help);
    }
    buffer_free(&term);
}
