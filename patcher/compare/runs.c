#include "compare/internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "files/file_io.h"

#define BACKUPS RUN_COUNT /* numbered like one more run's outputs */

struct path runs_output(const struct program_runs *runs, enum run_id run, size_t output)
{
    char name[48];
    snprintf(name, sizeof name, "%d.%zu", (int)run, output);
    return path_join(runs->folder.text, name);
}

/* Opens any closed standard descriptor, or one of our own files would take its number. */
static void fill_standard_descriptors(void)
{
    int fd = 0;
    do
        fd = open("/dev/null", O_RDONLY);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
}

static bool make_folder(struct program_runs *runs, struct error *error)
{
    struct path parent = path_real(path_temporary_folder());
    struct path folder = path_join(parent.text, "cupatch-compare-XXXXXX");
    if (!mkdtemp(folder.text))
        return error_set(error, "%s: %m; set TMPDIR to a folder that can be written", parent.text);
    runs->folder = folder;
    return true;
}

static bool save_files(struct program_runs *runs, struct error *error)
{
    const struct lines *paths = &runs->options->files;
    runs->files = calloc(paths->count + 1, sizeof *runs->files);
    if (!runs->files)
        return error_set(error, "out of memory");
    size_t i = 0;
    for (const char *path = NULL; (path = lines_next(paths, path)); i++) {
        struct path backup = runs_output(runs, BACKUPS, FIRST_FILE + i);
        if (!watched_save(&runs->files[i].watched, path, backup.text, error))
            return false;
    }
    return true;
}

/* Both programs get the original's name as argv[0], since programs print it in their messages. */
static bool make_argv(struct program_runs *runs, struct error *error)
{
    const char *const *argument = runs->options->arguments;
    array_push(&runs->argv, runs->options->original);
    do
        array_push(&runs->argv, *argument);
    while (*argument++);
    return !runs->argv.failed || error_set(error, "out of memory");
}

/* Checks a name early, so that a slip in the second shows before the first program has run. */
static bool check_program(const char *name, struct error *error)
{
    return !strchr(name, '/') || access(name, X_OK) == 0
        || error_set(error, "%s: cannot run it: %m", name);
}

bool runs_open(struct program_runs *runs, const struct compare_options *options,
               struct error *error)
{
    *runs = (struct program_runs){.options = options, .input.spool = -1};
    fill_standard_descriptors();
    if (!signals_hold(&runs->signals, error) || !make_folder(runs, error))
        return false;
    return check_program(options->original, error) && check_program(options->patched, error)
        && stdin_open(&runs->input, path_join(runs->folder.text, "stdin").text, error)
        && make_argv(runs, error) && count_arrange(runs->folder.text, error)
        && save_files(runs, error);
}

/* A bare name is looked for here, as every other command would, and then in PATH. */
static struct path locate(const char *name)
{
    struct stat status;
    bool is_here = !strchr(name, '/') && stat(name, &status) == 0 && S_ISREG(status.st_mode);
    struct path path;
    snprintf(path.text, sizeof path.text, "%s%s", is_here ? "./" : "", name);
    return path;
}

static bool execute(struct program_runs *runs, enum run_id run, struct error *error)
{
    const char *name = run == RUN_PATCHED ? runs->options->patched : runs->options->original;
    struct process_result *result = &runs->results[run].process;
    struct path program = locate(name);
    struct path out = runs_output(runs, run, 0);
    struct path err = runs_output(runs, run, 1);
    struct process_options options = {
        .program = program.text,
        .argv = runs->argv.items,
        .output_paths = {out.text, err.text},
        .timeout_ns = runs->options->timeout_ns,
        .input = &runs->input,
        .signals = &runs->signals,
    };
    return process_run(&options, result, error) && loader_check(name, &options, result, error);
}

static bool collect_files(struct program_runs *runs, enum run_id run, struct error *error)
{
    for (size_t i = 0; i < runs->options->files.count; i++) {
        struct path copy = runs_output(runs, run, FIRST_FILE + i);
        if (!watched_collect(&runs->files[i].watched, copy.text, &runs->files[i].states[run],
                             error))
            return false;
    }
    return true;
}

bool runs_make(struct program_runs *runs, enum run_id run, struct error *error)
{
    struct run_result *result = &runs->results[run];
    for (size_t i = 0; i < runs->options->files.count; i++)
        watched_prepare(&runs->files[i].watched);
    bool done = execute(runs, run, error) && collect_files(runs, run, error);
    for (size_t i = runs->options->files.count; i-- > 0;) {
        struct error cause;
        if (watched_restore(&runs->files[i].watched, &cause))
            continue;
        message("%s", cause.text);
        runs->keep_folder |= runs->files[i].watched.existed;
        done = error_set(error, "the next run would not start from the same files");
    }
    return done && count_collect(runs->folder.text, &result->intercepted, error);
}

void runs_close(struct program_runs *runs)
{
    stdin_close(&runs->input);
    if (runs->folder.text[0] && !runs->keep_folder)
        path_remove_folder(runs->folder.text);
    free(runs->files);
    array_free(&runs->argv);
    signals_release(&runs->signals);
}
