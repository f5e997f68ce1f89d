#include "run/internal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bundle/bundle.h"

static struct settings merge_with_environment(const struct settings *given)
{
    struct settings merged = *given;
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        const char *value = getenv(setting_name(setting));
        if (value && !merged.values[setting])
            merged.values[setting] = setting_clean(value);
    }
    return merged;
}

/* The user's own choice of detail, GPU times or stacks stands. */
static void add_profile(struct settings *settings, const char *trace)
{
    const char *other = settings_text(settings, SETTING_TRACE);
    if (other)
        message("%s=%s is ignored: a profile's traces go to the folder that -o names",
                setting_name(SETTING_TRACE), other);
    settings->values[SETTING_TRACE] = trace;
    if (!settings->values[SETTING_TRACE_DETAIL])
        settings->values[SETTING_TRACE_DETAIL] = "work";
    if (!settings->values[SETTING_GPU_TIME])
        settings->values[SETTING_GPU_TIME] = "auto";
    if (!settings->values[SETTING_STACKS])
        settings->values[SETTING_STACKS] = "1";
}

/* What patching checks of a library that it bundles. This one stays where it is. */
static bool check_library(enum setting setting, const char *path, struct error *error)
{
    struct bundled_files unused = {0};
    struct lines hooks = {0};
    struct lines warnings = {0};
    struct settings settings = {0};
    if (setting == SETTING_HOOKS)
        lines_add(&hooks, "%s", path);
    else
        settings.values[setting] = path;

    bool usable =
        bundled_files_collect(&unused, &hooks, &settings, path_folder(path).text, &warnings, error);
    for (const char *line = NULL; usable && (line = lines_next(&warnings, line));)
        message("%s", line);
    lines_free(&warnings);
    lines_free(&hooks);
    bundled_files_free(&unused);
    return usable;
}

/* As in LD_PRELOAD, a bare name that is not in this folder is left to the loader's search. */
static bool append_library(struct buffer *out, enum setting setting, const char *name,
                           struct error *error)
{
    if (!strchr(name, '/') && access(name, F_OK) != 0) {
        buffer_puts(out, name);
        return true;
    }
    size_t start = out->size;
    input_name_anchor(out, name);
    const char *path = buffer_text(out) + start;
    if (setting == SETTING_HOOKS && strchr(path, ':'))
        return error_set(error, "%s: ':' separates hook libraries; move it to a path without one",
                         path);
    return check_library(setting, path, error);
}

static bool append_hooks(struct buffer *out, const char *list, const struct lines *more,
                         struct error *error)
{
    struct lines names = {0};
    struct buffer copy = {0};
    buffer_puts(&copy, list);
    for (char *rest = copy.data, *name = NULL; (name = strsep(&rest, ":"));)
        lines_add(&names, "%s", text_trim(name));
    for (const char *name = NULL; (name = lines_next(more, name));)
        lines_add(&names, "%s%s", strchr(name, '/') || access(name, F_OK) == 0 ? "" : "./", name);

    bool done = true;
    for (const char *name = NULL; done && (name = lines_next(&names, name));) {
        buffer_puts(out, *name && out->size ? ":" : "");
        done = !*name || append_library(out, SETTING_HOOKS, name, error);
    }
    buffer_free(&copy);
    lines_free(&names);
    return done;
}

static bool append_value(struct buffer *out, enum setting setting, const char *value,
                         struct error *error)
{
    enum value_kind kind = setting_kind(setting, value);
    if (kind == VALUE_LIBRARY)
        return append_library(out, setting, value, error);
    struct window_rule window = {0};
    if (setting == SETTING_RECORD_WINDOW && kind == VALUE_KEYWORD
        && !window_parse(value, &window, error))
        return false;
    if (window.kind == WINDOW_FILE) {
        buffer_puts(out, "file:");
        window_anchor_file(out, &window);
    } else if (kind == VALUE_INPUT_FILE)
        input_name_anchor(out, value);
    else if (kind == VALUE_INPUT_FOLDER || kind == VALUE_OUTPUT_FOLDER
             || (kind == VALUE_OUTPUT && output_name_kind(value) == OUTPUT_FILE))
        output_name_anchor(out, value);
    else
        buffer_puts(out, value);
    return true;
}

static bool export_setting(enum setting setting, const char *value, const struct lines *hooks,
                           struct error *error)
{
    struct buffer text = {0};
    bool done = (setting == SETTING_HOOKS ? append_hooks(&text, value, hooks, error)
                                          : append_value(&text, setting, value, error))
             && ((!text.failed && setenv(setting_name(setting), buffer_text(&text), true) == 0)
                 || error_set(error, "out of memory"));
    buffer_free(&text);
    return done;
}

bool settings_export(const struct run_options *options, const char *trace, bool *checks_memory,
                     struct error *error)
{
    struct settings settings = merge_with_environment(&options->settings);
    struct settings accepted = {0};
    if (trace)
        add_profile(&settings, trace);
    if (options->hooks.count && !settings.values[SETTING_HOOKS])
        settings.values[SETTING_HOOKS] = "";

    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        const char *value = settings.values[setting];
        if (value
            && !(setting_check(setting, value, error)
                 && setting_check_paths(&accepted, setting, value, error)
                 && export_setting(setting, value, &options->hooks, error)))
            return false;
        accepted.values[setting] = value;
    }
    *checks_memory = settings_check_memory(&settings);
    if (settings_text(&settings, SETTING_MEMCHECK) && !pytorch_has_backend())
        setenv(PYTORCH_NO_CACHE, "1", false);
    if (settings_flag(&settings, SETTING_DISABLE))
        message("%s is set, so no call will be seen", setting_name(SETTING_DISABLE));
    return true;
}
