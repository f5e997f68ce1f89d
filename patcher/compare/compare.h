/* Runs a program and its patched copy, and says whether, where and why they differ. */
#ifndef CUPATCH_COMPARE_COMPARE_H
#define CUPATCH_COMPARE_COMPARE_H

#include <regex.h>

#include "files/lines.h"

/* ignore.c: the patterns of --ignore: extended regular expressions, with Perl's \d too. */

/* Start from {0}. */
struct ignore {
    struct ARRAY(regex_t) patterns;
};

bool ignore_add(struct ignore *ignore, const char *pattern, struct error *error);

/* `line` may hold NULs, and may end in LF, CR or CR LF. */
bool ignore_matches(const struct ignore *ignore, const char *line, size_t size);

void ignore_free(struct ignore *ignore);

struct compare_options {
    const char *original, *patched;
    const char *const *arguments; /* ends in NULL */
    struct lines files;
    uint64_t timeout_ns;
    struct ignore ignore;
    uint64_t min_calls;
};

/* Appends the verdict to `out`. False if there is none: `passed` has the verdict itself. */
bool compare_programs(const struct compare_options *options, struct buffer *out, bool *passed,
                      struct error *error);

#endif
