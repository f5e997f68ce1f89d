#include "run/internal.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "traces/traces.h"

#define SIGNAL_STATUS 128

static bool is_before(struct timespec one, struct timespec other)
{
    return one.tv_sec != other.tv_sec ? one.tv_sec < other.tv_sec : one.tv_nsec < other.tv_nsec;
}

/* Files are stamped by a clock that lags by up to a tick. Once it has caught up, a file's time
 * tells whether this run wrote it. */
static bool export_identity(const struct run_identity *run, struct error *error)
{
    struct timespec now;
    for (int i = 0;
         i < 20 && clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 && is_before(now, run->start);
         i++)
        usleep(1000);

    struct buffer value = {0};
    run_describe(&value, run);
    bool done = !value.failed && setenv(RUN_VARIABLE, buffer_text(&value), true) == 0;
    buffer_free(&value);
    return done || error_set(error, "out of memory");
}

static void print_report(const struct lines *traces, const char *folder)
{
    struct error error = {"out of memory"};
    const char **names = calloc(traces->count + 1, sizeof *names);
    for (size_t i = 0; names && i < traces->count; i++)
        names[i] = lines_next(traces, i ? names[i - 1] : NULL);
    if (!names || !report_briefly(names, &error))
        message("%s", error.text);
    free(names);
    message("%zu trace%s in %s; for more, give that folder to cupatch report or cupatch export",
            traces->count, plural(traces->count),
            path_join(path_without_slashes(folder).text, "").text);
}

/* A command that failed has had its say. */
static void finish_profile(struct trace_folder *folder, int status)
{
    struct lines traces = {0};
    trace_folder_list(folder, &traces);
    if (traces.count)
        print_report(&traces, folder->name);
    else if (status == 0)
        message("no process left a trace of CUDA calls in %s, so there is no report", folder->name);
    lines_free(&traces);
}

/* The file of an earlier run would pass for this one's. A pattern may stand for many files. */
static void check_recording(const struct run_identity *run)
{
    const char *path = getenv(setting_name(SETTING_RECORD));
    struct stat file;
    if (!path || strchr(path, '%'))
        return;
    if (stat(path, &file) != 0)
        message("no process recorded CUDA calls, so there is no %s", path);
    else if (is_before(file.st_mtim, run->start))
        message("no process recorded CUDA calls in %s, so it is still an earlier run's", path);
}

bool run_with_tools(const struct run_options *options, int *status, struct error *error)
{
    struct run_identity run = {.parent = getpid()};
    struct trace_folder folder = {0};
    struct preloaded_library preload = {0};
    struct path file;
    struct path errors;
    clock_gettime(CLOCK_REALTIME, &run.start);
    if (options->profile)
        trace_folder_plan(&folder, options->folder, &run);

    bool checks_memory = false;
    bool done = settings_export(options, folder.pattern.data, &checks_memory, error);
    int failure = done ? command_find(options->words[0], &file) : 0;
    *status = W_EXITCODE(failure, 0);
    if (done && !failure && checks_memory && (done = error_file_make(&errors, error)))
        run.error_file = errors.text;
    if (done && !failure) {
        done = (!command_check_preload(options->words[0], file.text)
                || preload_export(&preload, error))
            && (!options->profile || trace_folder_open(&folder, error))
            && export_identity(&run, error) && child_run(file.text, options->words, status, error);
        preload_clean_up(&preload);
        if (done && options->profile)
            finish_profile(&folder, *status);
        if (done && *status == 0 && settings_text(&options->settings, SETTING_RECORD))
            check_recording(&run);
        if (run.error_file)
            error_file_judge(&errors, status);
    }
    trace_folder_close(&folder);
    return done;
}

/* A shell leaves a loop at Ctrl-C only if its child died of the signal. The core that matters is
 * the command's, which ours would replace. */
_Noreturn void run_end_as(int status)
{
    if (!WIFSIGNALED(status))
        exit(WEXITSTATUS(status));

    sigset_t fatal;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    prctl(PR_SET_DUMPABLE, 0);
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    exit(SIGNAL_STATUS + WTERMSIG(status)); /* a container's first process outlives its signal */
}
