/* Patches one file, from start to end. On failure no output appears, and the input is as it was. */
#ifndef CUPATCH_REWRITE_REWRITE_H
#define CUPATCH_REWRITE_REWRITE_H

#include "files/output.h"
#include "rewrite/plan.h"
#include "settings/settings.h"

struct rewrite_options {
    const char *input;
    const char *output;      /* NULL to replace the input */
    const char *runtime_dir; /* absolute, or NULL */
    bool imports_only;
    bool standalone;
    struct lines hooks; /* paths */
    struct settings settings;
};

/* Start from {0}, and free it whatever the outcome. */
struct rewrite_result {
    bool patched;
    struct cuda_usage usage;
    size_t entry_count; /* redirected */
    bool is_program;
    bool replaced_patch;
    size_t earlier_hooks, earlier_settings; /* which that patch stored */
    struct lines warnings;                  /* they name their file, as errors do */
};

/* The step that a file and a folder share: it neither names the output nor fills its bundle. */
struct rewrite_task {
    const char *input;
    struct elf_image *image;    /* afterwards it is the original, even if the input was patched */
    struct output_file *output; /* empty */
    struct plan_request request;
    bool only_cuda; /* make a plain copy of an unpatched file that has no sign of CUDA */
};

bool rewrite_image(const struct rewrite_task *task, struct rewrite_result *result,
                   struct error *error);

/* Sets `folder` to what must be shipped with the output, unless that is standalone. */
bool rewrite_file(const struct rewrite_options *options, struct rewrite_result *result,
                  struct path *folder, struct error *error);

void rewrite_result_free(struct rewrite_result *result);

/* restore.c: gives back the original, byte for byte, or refuses. Errors name the file. */

/* With no `output`, it replaces the input. */
bool restore_file(const char *input, const char *output, struct lines *warnings,
                  struct error *error);

/* Fills an empty output with the original of `image`, which was opened from `input`. */
bool restore_into(struct output_file *output, const struct elf_image *image, const char *input,
                  struct error *error);

#endif
