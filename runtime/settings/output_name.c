#include "settings/settings.h"

#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "base/privilege.h"

enum output_kind output_name_kind(const char *value)
{
    bool on = true;
    if (text_parse_flag(value, &on) || text_is_word(value, "stderr")
        || text_is_word(value, "/dev/stderr"))
        return on ? OUTPUT_STDERR : OUTPUT_OFF;
    return text_is_word(value, "") ? OUTPUT_OFF : OUTPUT_FILE;
}

static bool check_marks(const char *value, struct error *error)
{
    for (const char *mark = strchr(value, '%'); mark; mark = strchr(mark + 2, '%')) {
        if (!mark[1] || !strchr("phr%", mark[1]))
            return error_set(error, "%.2s means nothing here; use %%p, %%h, %%r or %%%%", mark);
    }
    return true;
}

bool output_name_check(const char *value, struct error *error)
{
    if (text_is_word(value, "stdout") || text_is_word(value, "-"))
        return error_set(error, "stdout is left to the program; use stderr or a file");
    if (text_ends_with(value, "/"))
        return error_set(error, "a folder; name a file in it");
    return check_marks(value, error);
}

bool output_folder_check(const char *value, struct error *error)
{
    if (output_name_kind(value) == OUTPUT_STDERR)
        return error_set(error, "name a folder, such as ./kernels");
    return check_marks(value, error);
}

const char *output_name_rank(void)
{
    static const char *const names[] = {
        "RANK",        "OMPI_COMM_WORLD_RANK", "PMIX_RANK",    "PMI_RANK", "MV2_COMM_WORLD_RANK",
        "PALS_RANKID", "FLUX_TASK_RANK",       "SLURM_PROCID",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *value = secure_getenv(names[i]);
        if (value && *value && !value[strspn(value, "0123456789")])
            return value;
    }
    return NULL;
}

static void append_host(struct buffer *out)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    buffer_append(out, host, strcspn(host, "/"));
}

void output_name_quote(struct buffer *out, const char *text)
{
    for (; *text; text++)
        buffer_append(out, *text == '%' ? "%%" : text, *text == '%' ? 2 : 1);
}

#define PASSWD_STRINGS 4096

/* A scheduler may start the program without HOME. */
static void append_home(struct buffer *out)
{
    const char *home = secure_getenv("HOME");
    struct passwd entry;
    struct passwd *found = NULL;
    char *strings = home ? NULL : malloc(PASSWD_STRINGS);
    if (strings && getpwuid_r(getuid(), &entry, strings, PASSWD_STRINGS, &found) == 0 && found)
        home = found->pw_dir;
    buffer_puts(out, home ? home : "");
    free(strings);
}

/* A privileged program leaves "~/" alone: it has checked the name as it was given, and its caller
 * chooses the home folder. */
void input_name_anchor(struct buffer *out, const char *value)
{
    if (text_starts_with(value, "~/") && !privileged()) {
        append_home(out);
        buffer_puts(out, value + 1);
    } else {
        path_absolute(out, value);
    }
}

/* A % in the name of the folder is no pattern. */
void output_name_anchor(struct buffer *pattern, const char *value)
{
    struct buffer folder = {0};
    bool home = text_starts_with(value, "~/");
    if (home)
        append_home(&folder);
    else if (*value != '/')
        path_absolute(&folder, "");
    output_name_quote(pattern, buffer_text(&folder));
    buffer_puts(pattern, home ? value + 1 : value);
    buffer_free(&folder);
}

void output_name_expand(struct buffer *out, const char *pattern)
{
    for (; *pattern; pattern++) {
        bool marked = pattern[0] == '%' && pattern[1];
        pattern += marked;
        if (marked && *pattern == 'p')
            buffer_printf(out, "%d", (int)getpid());
        else if (marked && *pattern == 'h')
            append_host(out);
        else if (marked && *pattern == 'r')
            buffer_puts(out, output_name_rank() ? output_name_rank() : "0");
        else
            buffer_putc(out, *pattern);
    }
}
