#include "configure.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "attach/attach.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/memory_file.h"
#include "base/privilege.h"
#include "base/text.h"
#include "dispatch/binding.h"
#include "dispatch/leave.h"
#include "early_exit.h"
#include "format/manifest.h"
#include "host.h"
#include "model/nvtx.h"
#include "model/stacks.h"
#include "pytorch.h"
#include "settings/run.h"
#include "settings/settings.h"
#include "tools/gpu_time/gpu_time.h"
#include "tools/stats/stats.h"
#include "tools/tools.h"

#define BAD_USAGE 2
#define HOOK_PATIENCE_NS UINT64_C(2000000000)

/* With the lock. */
static struct settings given;
static bool from_environment[SETTING_COUNT];
static struct ARRAY(char *) misspellings; /* warnings, all from before the first apply */
static const char *hooks_folder;          /* of the file that stored CUPATCH_HOOKS */
static struct ARRAY(const char *) stored_hooks;
static size_t stored_hooks_loaded;
static bool pending;
static bool applying;

/* `cupatch run` brings the hooks library to every child, down to each `ls` of a script. Until such
 * a process shows CUDA, it loads none of the user's libraries, gives no warning about a setting,
 * and is not ended by one. The run's command is never a bystander, so mistakes show at once. */
static _Atomic bool is_bystander;

/* While a former bystander loads its hooks: who does that, and until when others wait for it. */
static _Atomic pthread_t hook_loader;
static _Atomic uint64_t hooks_due;

/* For the thread that is applying. */
static struct settings accepted;
static bool checked[SETTING_COUNT];
static bool unwarned[SETTING_COUNT];
static bool past_start_up;

/* Asks for configure_apply to run later. Loading a hook runs its constructors, which is safe only
 * once what it needs has been started: from the hooks library's own constructor, a patched
 * library's, or the first CUDA call. */
static void defer_apply(void)
{
    if (!pending)
        bindings_hold(configure_apply);
    pending = true;
}

static void set_once(enum setting setting, const char *value)
{
    if (value && !given.values[setting]) {
        given.values[setting] = strdup(value);
        defer_apply();
        if (setting == SETTING_CUDART && settings_text(&given, setting))
            cudart_expect();
    }
}

/* An input that travelled with the file is in `folder`. */
static void set_stored(enum setting setting, const char *value, const char *folder)
{
    enum value_kind kind = setting_kind(setting, value);
    struct buffer path = {0};
    if (kind == VALUE_LIBRARIES && !given.values[setting])
        hooks_folder = strdup(folder); /* it may contain the list's separator */
    if (kind == VALUE_LIBRARIES || !text_starts_with(value, BUNDLED_PREFIX)) {
        set_once(setting, value);
        return;
    }
    if (kind == VALUE_INPUT_FOLDER)
        output_name_quote(&path, folder);
    else
        buffer_puts(&path, folder);
    buffer_puts(&path, value + strlen(BUNDLED_PREFIX));
    set_once(setting, buffer_text(&path));
    buffer_free(&path);
}

static void take_stored_setting(const char *file, const char *folder, const char *assignment)
{
    enum setting setting = 0;
    const char *value = NULL;
    struct error error;
    if (setting_parse(assignment, &setting, &value, &error))
        set_stored(setting, value, folder);
    else
        message("%s: this hooks library is older than its setting %s, and ignores it", file,
                assignment);
}

/* Stored hooks are named by content, so a name that has come before is passed over. */
static void take_stored_hook(const char *path)
{
    ARRAY_EACH (known, &stored_hooks) {
        if (strcmp(basename(*known), basename(path)) == 0)
            return;
    }
    char *copy = strdup(path);
    if (copy && !array_push(&stored_hooks, copy))
        free(copy);
    defer_apply();
}

static const char *next_stored_hook(void)
{
    global_lock();
    const char *path =
        stored_hooks_loaded < stored_hooks.count ? stored_hooks.items[stored_hooks_loaded++] : NULL;
    global_unlock();
    return path;
}

static void take_variable(const char *entry)
{
    if (text_starts_with(entry, "CUDA_"))
        return;
    enum setting setting = 0;
    const char *value = setting_of_entry(entry, &setting);
    struct buffer warning = {0};
    if (value) {
        set_once(setting, value);
        from_environment[setting] = true;
    } else if (setting_guess(entry, &setting)) {
        buffer_printf(&warning, "'%.*s' is no setting, and is ignored; did you mean %s?",
                      (int)strcspn(entry, "="), entry, setting_name(setting));
        if (warning.failed || !array_push(&misspellings, warning.data))
            buffer_free(&warning);
        defer_apply();
    }
}

/* One pass, which looks no further than the first letters of most names. A file's byte-order mark,
 * or its indentation, may have become part of one. */
static void take_environment(void)
{
    for (char **entry = environ; entry && *entry; entry++) {
        const unsigned char *name = (const unsigned char *)*entry;
        if (name[0] <= ' ' || name[0] > '~' || ((name[0] | ' ') == 'c' && (name[1] | ' ') == 'u'))
            take_variable(*entry);
    }
}

bool configure_begin(void)
{
    static const struct stored_listener listener = {take_stored_setting, take_stored_hook};
    global_lock();
    if (privileged()) {
        /* Removed as the loader removes LD_PRELOAD: a child may keep the rights unawares. */
        for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
            unsetenv(setting_name(setting));
        defer_apply();
    } else {
        take_environment();
        run_join();
        is_bystander = run_joined() && run_joined()->parent != getppid();
    }
    global_unlock();
    attach_begin(&listener);
    return !settings_flag(&given, SETTING_DISABLE);
}

/* A bad setting ends the program only at start-up: a job that is under way is worth more. */
static void reject(const struct error *error)
{
    bool fatal = !past_start_up && !is_bystander && process_started_with_cupatch();
    message("%s%s", error->text, fatal ? "" : " (ignored)");
    if (fatal)
        _exit(BAD_USAGE);
}

/* The model follows the process from the moment that anybody could ask it something. */
static void start_model(void)
{
    static const struct import_substitute ways_out[] = {
        {"longjmp", leave_siglongjmp},
        {"_longjmp", leave_siglongjmp},
        {"siglongjmp", leave_siglongjmp},
        {"__longjmp_chk", leave_longjmp_chk},
        {"exit", leave_exit},
        {0},
    };
    static bool started;
    if (started)
        return;
    started = true;
    hooks_name_stubs(kernel_stub);
    stacks_leave_out(hooks_have_code_at);
    stacks_find_python_with(interpreter_symbol);
    imports_substitute(ways_out);
    if (!model_start(built_in_tools, host_resolve_below))
        message("out of memory; the tools may miss calls");
}

/* As in LD_PRELOAD, a bare name is searched for; but one in the current folder is found too. */
static void locate_library(struct buffer *path, const char *name)
{
    if (!privileged() && (strchr(name, '/') || access(name, F_OK) == 0))
        input_name_anchor(path, name);
    else
        buffer_puts(path, name);
}

static bool is_trusted(const char *library, struct error *error)
{
    return !strchr(library, '/') || privilege_trusts(library, error);
}

static void replace_cudart(const char *name)
{
    struct buffer path = {0};
    struct error error;
    locate_library(&path, name);
    if (!is_trusted(buffer_text(&path), &error) || !cudart_replace(buffer_text(&path), &error))
        reject(&error);
    buffer_free(&path);
}

/* A replacement cudart may well have no driver under it. */
static void warn_of_blind_tools(const bool fresh[SETTING_COUNT])
{
    for (enum tool_id id = 0; settings_text(&accepted, SETTING_CUDART) && id < TOOL_COUNT; id++) {
        enum setting setting = built_in_tools[id]->setting;
        if (built_in_tools[id]->needs_driver && tool_runs(id)
            && (fresh[setting] || fresh[SETTING_CUDART]))
            message("%s cannot work on the calls that go to the replacement cudart: it needs the "
                    "driver, and sees only what reaches one",
                    setting_name(setting));
    }
}

static void load_hook(const char *path)
{
    struct error error;
    start_model();
    if (is_trusted(path, &error) && hooks_load(path, host_table(), &error))
        return;
    /* A standalone file runs on without its hooks library too. */
    if (carried_file(path))
        message("%s (ignored)", error.text);
    else
        reject(&error);
}

static void load_listed_hooks(const char *list)
{
    char *copy = strdup(list);
    char *rest = copy;
    for (char *name = NULL; (name = strsep(&rest, ":"));) {
        name = text_trim(name);
        struct buffer path = {0};
        if (hooks_folder && text_starts_with(name, BUNDLED_PREFIX))
            buffer_printf(&path, "%s%s", hooks_folder, name + strlen(BUNDLED_PREFIX));
        else
            locate_library(&path, name);
        if (*name)
            load_hook(buffer_text(&path));
        buffer_free(&path);
    }
    free(copy);
}

/* Checks that a privileged program can trust the hooks library's own file. The loader has already
 * run it, but whoever keeps its folder must learn that it is unsafe. */
static void check_own_file(void)
{
    Dl_info self;
    struct error error;
    if (privileged() && !past_start_up && dladdr(&given, &self)
        && !privilege_trusts(self.dli_fname, &error))
        reject(&error);
}

/* Marks in `fresh` the settings that are new, make sense and are not off. */
static void accept_new(const struct settings *settings, bool fresh[SETTING_COUNT])
{
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        const char *value = settings->values[setting];
        if (!value || checked[setting])
            continue;
        checked[setting] = true;

        struct error error;
        if (setting_check(setting, value, &error)
            && setting_check_paths(&accepted, setting, value, &error))
            accepted.values[setting] = value;
        else
            reject(&error);
        fresh[setting] = settings_text(&accepted, setting) != NULL;
    }
}

/* These mistakes stop no job. A stored setting may wait for one in the environment to act on. */
static void warn_of_mistakes(const bool fresh[SETTING_COUNT])
{
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
        unwarned[setting] |= fresh[setting];
    if (is_bystander)
        return;

    ARRAY_EACH (warning, &misspellings) {
        message("%s", *warning);
        free(*warning);
    }
    array_free(&misspellings);
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        struct error error;
        if (unwarned[setting]
            && ((from_environment[setting] && !setting_check_use(&accepted, setting, &error))
                || !setting_check_matches(setting, accepted.values[setting], &error)))
            message("%s", error.text);
        unwarned[setting] = false;
    }
}

static void print_stats_at_any_exit(void)
{
    early_exit_watch(stats_print_early);
    if (early_exit_is_hidden())
        message("CUPATCH_STATS=%s: a Go program ends in a way that leaves no time to print the "
                "totals; name a file, which has them at every moment",
                accepted.values[SETTING_STATS]);
}

static void apply(const struct settings *settings)
{
    bool fresh[SETTING_COUNT] = {false};
    bool disabled = settings_flag(settings, SETTING_DISABLE);
    check_own_file();
    if (!disabled) {
        accept_new(settings, fresh);
        warn_of_mistakes(fresh);
    }

    /* Checks follow each launch in the place of its mark. */
    fresh[SETTING_WATCH] |= (fresh[SETTING_MEMCHECK] || fresh[SETTING_DEVICE_MALLOC])
                         && settings_check_memory(&accepted);
    if (fresh[SETTING_STACKS] && settings_flag(&accepted, SETTING_STACKS)) {
        start_model();
        model_follow_stacks();
        memory_explain_failures();
    }
    for (enum tool_id id = 0; id < TOOL_COUNT; id++) {
        struct error error;
        if (!fresh[built_in_tools[id]->setting])
            continue;
        start_model();
        if (!tool_start(id, &accepted, &error))
            reject(&error);
    }
    if (settings_flag(&accepted, SETTING_STACKS))
        pytorch_follow();
    if (fresh[SETTING_TRACE] || fresh[SETTING_RECORD])
        imports_substitute((struct import_substitute[]){{"getenv", nvtx_getenv}, {0}});
    if (fresh[SETTING_GPU_TIME] && gpu_time_mode_of(&accepted) >= GPU_TIME_EXACT) {
        static const struct profiler_listener profilers = {gpu_time_give_way, gpu_time_cupti};
        profilers_watch(&profilers);
        early_exit_watch(gpu_time_collect_early);
    }
    if (fresh[SETTING_CUDART])
        replace_cudart(accepted.values[SETTING_CUDART]);
    warn_of_blind_tools(fresh);
    if (fresh[SETTING_HOOKS])
        load_listed_hooks(accepted.values[SETTING_HOOKS]);
    for (const char *path = NULL; !disabled && (path = next_stored_hook());)
        load_hook(path);
    if (fresh[SETTING_STATS] && stats_go_to_stream())
        print_stats_at_any_exit();
}

struct configure_round {
    struct settings settings;
    bool ours;
    bool more;
};

static bool process_shows_cuda(void)
{
    return stored_hooks.count > 0 || library_next(NULL, CUPATCH_DRIVER_API)
        || library_next(NULL, CUPATCH_RUNTIME_API) || library_next(NULL, CUPATCH_NVRTC_API);
}

/* Takes the pending settings for this thread to apply. A thread that finds another at it leaves
 * them to that one, and must not wait for long: it may hold the loader's lock. */
static void next_round(void *context)
{
    struct configure_round *round = context;
    if (is_bystander && process_shows_cuda()) {
        is_bystander = false;
        hook_loader = pthread_self();
        hooks_due = applying ? 0 : clock_nanoseconds() + HOOK_PATIENCE_NS;
        defer_apply();
    }
    round->more = pending && (round->ours || !applying);
    if (round->more) {
        round->settings = given;
        if (is_bystander)
            round->settings.values[SETTING_HOOKS] = round->settings.values[SETTING_CUDART] = NULL;
        round->ours = applying = true;
        pending = false;
    } else if (round->ours) {
        applying = false;
        hooks_due = 0;
        bindings_hold(is_bystander ? configure_apply : NULL);
        missed_report();
    }
    if (!applying)
        past_start_up = true;
}

/* Several threads may make their first call at once. The wait has an end, since this thread may
 * hold the loader's lock. */
static void await_hooks(void)
{
    int cancellation = 0;
    if (!hooks_due || pthread_equal(hook_loader, pthread_self()))
        return;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    while (clock_nanoseconds() < hooks_due)
        usleep(1000);
    pthread_setcancelstate(cancellation, NULL);
}

void configure_apply(void)
{
    int kept = errno;
    struct configure_round round = {0};
    for (process_with_dsos(next_round, &round); round.more; process_with_dsos(next_round, &round))
        apply(&round.settings);
    await_hooks();
    errno = kept;
}
