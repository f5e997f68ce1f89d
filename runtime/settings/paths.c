#include "settings/settings.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/privilege.h"

/* Checks inputs and folders. An untrusted output file is written with the caller's rights. */
static bool check_trust(enum setting setting, const char *value, struct error *error)
{
    enum value_kind kind = setting_kind(setting, value);
    struct buffer path = {0};
    if (kind == VALUE_INPUT_FOLDER || kind == VALUE_OUTPUT_FOLDER)
        output_name_expand(&path, value);
    else if (kind == VALUE_INPUT_FILE)
        buffer_puts(&path, value);
    bool trusted = path.size == 0 || privilege_trusts(path.data, error);
    if (!trusted)
        error_prefix(error, setting_name(setting));
    buffer_free(&path);
    return trusted;
}

/* Appends what tells an output file from others; nothing for a stream or a device. */
static void append_file_identity(struct buffer *out, enum setting setting, const char *value)
{
    if (!value || setting_kind(setting, value) != VALUE_OUTPUT
        || output_name_kind(value) != OUTPUT_FILE || text_starts_with(value, "/dev/std")
        || text_starts_with(value, "/dev/fd/") || text_starts_with(value, "/proc/"))
        return;
    struct buffer name = {0};
    struct buffer path = {0};
    struct stat status;
    output_name_anchor(&name, value);
    output_name_expand(&path, buffer_text(&name));
    char *slash = path.failed || !path.data ? NULL : strrchr(path.data, '/');
    if (stat(buffer_text(&path), &status) == 0) {
        if (S_ISREG(status.st_mode))
            buffer_printf(out, "%lu:%lu", status.st_dev, status.st_ino);
    } else if (slash) {
        *slash = '\0';
        char *folder = realpath(path.data, NULL);
        buffer_printf(out, "%s/%s", folder ? folder : path.data, slash + 1);
        free(folder);
    }
    buffer_free(&name);
    buffer_free(&path);
}

/* Only streams and devices can be shared. */
static bool check_own_output(const struct settings *accepted, enum setting setting,
                             const char *value, struct error *error)
{
    struct buffer file = {0};
    bool own = true;
    append_file_identity(&file, setting, value);
    for (enum setting other = 0; own && file.size > 0 && other < SETTING_COUNT; other++) {
        struct buffer taken = {0};
        append_file_identity(&taken, other, accepted->values[other]);
        own = strcmp(buffer_text(&file), buffer_text(&taken)) != 0
           || error_set(error, "%s=%s: %s names that file too; give each its own",
                        setting_name(setting), value, setting_name(other));
        buffer_free(&taken);
    }
    buffer_free(&file);
    return own;
}

bool setting_check_paths(const struct settings *accepted, enum setting setting, const char *value,
                         struct error *error)
{
    return check_trust(setting, value, error) && check_own_output(accepted, setting, value, error);
}
