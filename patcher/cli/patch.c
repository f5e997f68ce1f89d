#include <string.h>

#include "base/text.h"
#include "cli/internal.h"
#include "tree/tree.h"

/* The order of the options leaves no trace. */
static bool read_settings(const struct arguments *arguments, struct settings *settings,
                          struct error *error)
{
    if (!arguments_settings(arguments, OPTION_SET, settings, error))
        return false;
    const char *cudart = arguments_value(arguments, OPTION_CUDART);
    if (cudart && settings->values[SETTING_CUDART])
        return error_set(error, "--cudart and --set CUDART say the same; give one of them");
    if (cudart && setting_kind(SETTING_CUDART, cudart) != VALUE_LIBRARY)
        return error_set(error, "--cudart takes the path of a library");
    if (cudart)
        settings->values[SETTING_CUDART] = cudart;
    return true;
}

/* Checks --runtime-dir, which becomes an element of the loader's search path. */
static bool read_runtime_dir(const char *given, struct path *folder, struct error *error)
{
    if (given[0] != '/')
        return error_set(error, "%s: --runtime-dir takes an absolute path", given);
    if (strpbrk(given, ":$"))
        return error_set(
            error, "%s: the loader would misread the ':' or '$'; choose another folder", given);
    *folder = path_without_slashes(given);
    return folder->text[0] || error_set(error, "--runtime-dir: the path is too long");
}

static void describe_routes(struct buffer *out, const struct rewrite_result *result)
{
    const struct cuda_usage *usage = &result->usage;
    if (!shows_cuda(usage))
        buffer_puts(out, "no sign of CUDA in the file itself; ");
    if (usage->cudart.versions.count) {
        describe_cudarts(out, usage);
        if (result->entry_count)
            buffer_printf(out, ", %zu entry point%s redirected; ", result->entry_count,
                          plural(result->entry_count));
        else
            buffer_puts(out, ", left alone; ");
    }
    if (usage->imports.count)
        buffer_printf(out, "%zu CUDA import%s redirected; ", usage->imports.count,
                      plural(usage->imports.count));
    buffer_puts(out, shows_cuda(usage) ? "driver lookups redirected"
                                       : "its lookups and the libraries it loads are followed");
    if (result->replaced_patch)
        buffer_puts(out, "; the earlier patch is replaced");
    if (result->earlier_hooks || result->earlier_settings)
        buffer_printf(out, ", which drops its %zu hook%s and %zu setting%s", result->earlier_hooks,
                      plural(result->earlier_hooks), result->earlier_settings,
                      plural(result->earlier_settings));
}

static void describe_file(struct buffer *out, const char *name, const struct rewrite_result *result)
{
    struct buffer routes = {0};
    describe_routes(&routes, result);
    print_line(out, "%s: %s", name, buffer_text(&routes));
    buffer_free(&routes);
}

static enum exit_status print_summary(const struct rewrite_options *options,
                                      const struct rewrite_result *result, const char *folder)
{
    const char *output = options->output ? options->output : options->input;
    struct buffer out = {0};
    describe_file(&out, output, result);
    struct buffer company = {0};
    buffer_printf(&company, options->standalone ? "by itself" : "with %s/", folder);
    struct buffer command = {0};
    buffer_puts(&command, strchr(output, '/') && *output != '-' ? "" : "./");
    text_shell_argument(&command, output);
    if (result->is_program)
        print_line(&out, "ship it %s; try: CUPATCH_LOG=stderr %s", buffer_text(&company),
                   buffer_text(&command));
    else
        print_line(&out, "ship it %s; load it in the original's place, with CUPATCH_LOG=stderr",
                   buffer_text(&company));
    buffer_free(&company);
    buffer_free(&command);
    return print_result(&out, STATUS_DONE);
}

static enum exit_status patch_file(const struct rewrite_options *options, bool quiet)
{
    struct rewrite_result result = {0};
    struct path folder;
    struct error error;
    enum exit_status status = STATUS_DONE;
    if (rewrite_file(options, &result, &folder, &error)) {
        print_messages(&result.warnings);
        status = quiet ? STATUS_DONE : print_summary(options, &result, folder.text);
    } else {
        status = print_refusal(&error);
    }
    rewrite_result_free(&result);
    return status;
}

static enum exit_status print_tree(const struct rewrite_options *options, const struct tree *tree)
{
    struct buffer out = {0};
    size_t copied = 0;
    size_t links = 0;
    for (size_t i = 0; i < tree->listing.count; i++) {
        const struct listed_file *item = &tree->listing.items[i];
        const struct tree_entry *entry = &tree->entries[i];
        struct path name = path_join(options->output, item->name);
        if (entry->result.patched)
            describe_file(&out, name.text, &entry->result);
        else if (S_ISLNK(item->status.st_mode) || entry->first_name != i)
            links++;
        else
            copied += !S_ISDIR(item->status.st_mode) && !entry->left_out;
    }
    print_line(&out, "%s: %zu file%s patched, %zu copied, %zu link%s kept", options->output,
               tree->patched_count, plural(tree->patched_count), copied, links, plural(links));
    if (tree->patched_count && !options->standalone)
        print_line(&out, "ship all of it, with %s/", tree->folder.text);
    return print_result(&out, STATUS_DONE);
}

static enum exit_status patch_tree(struct rewrite_options options, bool quiet)
{
    struct path input = path_without_slashes(options.input);
    struct path output = path_without_slashes(options.output);
    options.input = input.text;
    options.output = output.text;

    struct progress_line line;
    struct tree tree = {0};
    struct error error;
    progress_start(&line, "patching");
    bool done = tree_rewrite(&tree, &options, quiet ? NULL : &line, &error);
    progress_clear(&line);
    if (done)
        print_messages(&tree.warnings);
    enum exit_status status = !done ? print_refusal(&error)
                            : quiet ? STATUS_DONE
                                    : print_tree(&options, &tree);
    tree_free(&tree);
    return status;
}

static enum exit_status run(const struct arguments *arguments)
{
    const char *runtime_dir = arguments_value(arguments, OPTION_RUNTIME_DIR);
    bool quiet = arguments_value(arguments, OPTION_QUIET);
    struct buffer default_output = {0};
    struct path folder;
    struct error error;
    struct rewrite_options options = {
        .input = arguments->operands[0],
        .runtime_dir = runtime_dir ? folder.text : NULL,
        .imports_only = arguments_value(arguments, OPTION_IMPORTS_ONLY),
        .standalone = arguments_value(arguments, OPTION_STANDALONE),
    };
    size_t cursor = 0;
    for (const char *hook; (hook = arguments_next(arguments, OPTION_HOOK, &cursor));)
        lines_add(&options.hooks, "%s", hook);
    buffer_printf(&default_output, "%s.hooked", options.input);

    bool is_tree = path_is_folder(options.input);
    bool valid =
        (!is_tree || arguments_value(arguments, OPTION_OUTPUT)
         || error_set(&error, "%s: a folder; give -o OUTDIR for its patched copy", options.input))
        && arguments_output(arguments, buffer_text(&default_output), &options.output, &error)
        && read_settings(arguments, &options.settings, &error)
        && (!runtime_dir || !options.standalone
            || error_set(&error, "--standalone and --runtime-dir exclude each other; a program "
                                 "with privileges needs --runtime-dir"))
        && (!runtime_dir || read_runtime_dir(runtime_dir, &folder, &error));
    enum exit_status status = !valid  ? print_refusal(&error)
                            : is_tree ? patch_tree(options, quiet)
                                      : patch_file(&options, quiet);

    lines_free(&options.hooks);
    buffer_free(&default_output);
    return status;
}

const struct command patch_command = {
    .usage = "FILE [-o OUT | --in-place] [--hook LIB.so]... [--set NAME=VALUE]...\n"
             "                    [--cudart LIB.so] [--standalone | --runtime-dir DIR] "
             "[--imports-only] [-q]\n"
             "       cupatch DIR -o OUTDIR [the same options]",
    .summary = "Rewrites a program or library so that its CUDA calls can be seen and hooked.\n"
               "OUT is FILE.hooked by default. Ship it with the folder cupatch.libs beside it.\n"
               "In a folder, each file that uses CUDA is patched, and the rest is copied.",
    .options = OPTION_BIT(OPTION_OUTPUT) | OPTION_BIT(OPTION_IN_PLACE) | OPTION_BIT(OPTION_HOOK)
             | OPTION_BIT(OPTION_CUDART) | OPTION_BIT(OPTION_SET) | OPTION_BIT(OPTION_RUNTIME_DIR)
             | OPTION_BIT(OPTION_STANDALONE) | OPTION_BIT(OPTION_IMPORTS_ONLY)
             | OPTION_BIT(OPTION_QUIET),
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
