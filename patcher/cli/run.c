#include <string.h>

#include "cli/internal.h"
#include "files/paths.h"
#include "run/run.h"

/* A flag and a setting that say the same, with different values, are a mistake. */
static bool set_by_flag(struct settings *settings, enum setting setting, const char *flag,
                        const char *value, struct error *error)
{
    if (settings->values[setting])
        return error_set(error, "%s and --set %s say the same; give one of them", flag,
                         setting_name(setting));
    settings->values[setting] = value;
    return true;
}

/* Settings that only change the program or a profile, such as a memory limit, name no tool. */
static bool names_a_tool(const struct run_options *options)
{
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        const char *value = settings_text(&options->settings, setting);
        if (value
            && (setting == SETTING_HOOKS || setting == SETTING_WATCH
                || setting_kind(setting, value) == VALUE_OUTPUT))
            return true;
    }
    return options->hooks.count > 0 || settings_check_memory(&options->settings);
}

/* The user's own choice of a side, or of an allocator, stands. */
static void add_memcheck(struct settings *settings)
{
    const char *side = getenv(setting_name(SETTING_MEMCHECK));
    if (!settings->values[SETTING_MEMCHECK])
        settings->values[SETTING_MEMCHECK] =
            side && text_is_word(setting_clean(side), "before") ? "before" : "1";
    if (!settings->values[SETTING_DEVICE_MALLOC] && !getenv(setting_name(SETTING_DEVICE_MALLOC)))
        settings->values[SETTING_DEVICE_MALLOC] = "check";
}

static bool read_options(const struct arguments *arguments, struct run_options *options,
                         struct error *error)
{
    struct settings *settings = &options->settings;
    const char *recording = arguments_value(arguments, OPTION_RECORD);
    const char *watch = arguments_value(arguments, OPTION_WATCH);
    const char *window = arguments_value(arguments, OPTION_WINDOW);
    const char *memcheck = arguments_value(arguments, OPTION_MEMCHECK);
    size_t cursor = 0;
    for (const char *hook; (hook = arguments_next(arguments, OPTION_RUN_HOOK, &cursor));)
        lines_add(&options->hooks, "%s", hook);
    if (!arguments_settings(arguments, OPTION_RUN_SET, settings, error)
        || (arguments_value(arguments, OPTION_LOG)
            && !set_by_flag(settings, SETTING_LOG, "--log", "stderr", error))
        || (watch && !set_by_flag(settings, SETTING_WATCH, "--watch", *watch ? watch : "1", error))
        || (recording && !set_by_flag(settings, SETTING_RECORD, "--record", recording, error))
        || (window
            && !set_by_flag(settings, SETTING_RECORD_WINDOW, "--window", setting_clean(window),
                            error)))
        return false;
    if (window && !settings_text(settings, SETTING_RECORD) && !getenv(setting_name(SETTING_RECORD)))
        return error_set(error, "--window says when to record; add --record FILE");
    if (memcheck) {
        if (*memcheck && !set_by_flag(settings, SETTING_MEMCHECK, "--memcheck", memcheck, error))
            return false;
        if (settings_text(settings, SETTING_RECORD))
            return error_set(error,
                             "a recording cannot hold the guards of --memcheck; leave one out");
        add_memcheck(settings);
    }

    options->profile = arguments_value(arguments, OPTION_PROFILE) || !names_a_tool(options);
    return !options->profile || !settings->values[SETTING_TRACE]
        || error_set(error,
                     "a profile names its own traces; give their folder with -o, and not "
                     "--set %s",
                     setting_name(SETTING_TRACE));
}

/* Without a profile, the folder gets the logs of --log. `name` holds their setting's value. */
static void use_folder(const struct arguments *arguments, struct run_options *options,
                       struct buffer *name)
{
    if (options->profile || !arguments_value(arguments, OPTION_RUN_OUTPUT))
        return;
    if (!arguments_value(arguments, OPTION_LOG)) {
        message("-o %s is not used: only --profile and --log write there", options->folder);
        return;
    }
    output_name_quote(name, path_join(path_without_slashes(options->folder).text, "").text);
    buffer_puts(name, "rank%r.%h.%p.log");
    options->settings.values[SETTING_LOG] = buffer_text(name);
}

static enum exit_status run(const struct arguments *arguments)
{
    const char *folder = arguments_value(arguments, OPTION_RUN_OUTPUT);
    struct run_options options = {
        .words = arguments->operands,
        .folder = folder ? folder : RUN_DEFAULT_FOLDER,
    };
    struct error error;
    int status = 0;
    struct buffer log_name = {0};
    bool ran = read_options(arguments, &options, &error);
    if (ran)
        use_folder(arguments, &options, &log_name);
    ran = ran && run_with_tools(&options, &status, &error);
    buffer_free(&log_name);
    lines_free(&options.hooks);
    if (!ran)
        return print_refusal(&error);
    run_end_as(status);
}

const struct command run_command = {
    .name = "run",
    .usage = "run [--profile] [--watch[=TIME]] [--memcheck[=before]] [--log]\n"
             "                    [--record FILE [--window WHEN]] [--hook LIB.so]...\n"
             "                    [--set NAME=VALUE]... [-o DIR] [--] COMMAND...",
    .summary = "Runs a command and its children unpatched; by default, profiles them.",
    .options = OPTION_BIT(OPTION_PROFILE) | OPTION_BIT(OPTION_WATCH) | OPTION_BIT(OPTION_MEMCHECK)
             | OPTION_BIT(OPTION_LOG) | OPTION_BIT(OPTION_RECORD) | OPTION_BIT(OPTION_WINDOW)
             | OPTION_BIT(OPTION_RUN_HOOK) | OPTION_BIT(OPTION_RUN_SET)
             | OPTION_BIT(OPTION_RUN_OUTPUT),
    .takes_command = true,
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
