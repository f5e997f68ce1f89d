#include "compare/internal.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/text.h"

/* Warnings, such as of a library that cannot be preloaded, may come first. */
#define LINES_SEARCHED 8

/* The dynamic loader's messages, which it never translates. */
static const struct loader_error {
    int status;
    const char *pattern; /* of what follows argv[0] */
} loader_errors[] = {
    {127, ": error while loading shared libraries: *"},
    {1, ": *: version `*' not found (required by *)"},
};

static bool is_loader_error(const char *text, int status)
{
    for (size_t i = 0; i < COUNT_OF(loader_errors); i++)
        if (loader_errors[i].status == status && fnmatch(loader_errors[i].pattern, text, 0) == 0)
            return true;
    return false;
}

/* The loader's words, within `line`, or NULL. */
static const char *find_loader_error(FILE *file, const char *argv0, int status, char *line,
                                     int size)
{
    for (int i = 0; i < LINES_SEARCHED && fgets(line, size, file); i++) {
        line[strcspn(line, "\n")] = '\0';
        if (text_starts_with(line, argv0) && is_loader_error(line + strlen(argv0), status))
            return line + strlen(argv0) + strlen(": ");
    }
    return NULL;
}

bool loader_check(const char *name, const struct process_options *options,
                  const struct process_result *result, struct error *error)
{
    char line[8192];
    FILE *file = WIFEXITED(result->status) ? fopen(options->output_paths[1], "re") : NULL;
    if (!file)
        return true;
    const char *cause =
        find_loader_error(file, options->argv[0], WEXITSTATUS(result->status), line, sizeof line);
    fclose(file);
    return !cause
        || error_set(error, "%s: did not start, so nothing was compared: %s%s", name, cause,
                     strstr(cause, "libcupatch.so")
                         ? "; keep cupatch.libs/ beside it, or patch it again"
                         : "");
}
