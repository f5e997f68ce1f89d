/* --kernel: a file's kernels run in place of recorded ones, by the rules of cuda/replace. */
#ifndef CUPATCH_REPLAY_REPLACEMENT_H
#define CUPATCH_REPLAY_REPLACEMENT_H

#include "replay/internal.h"

/* replacement_plan.c: compiles the file, and decides which modules take it, before any replay. */

struct planned_module {
    const struct record *record;
    struct program_module program;
    struct image_contents contents;
    bool is_read; /* its contents */
    bool takes;
    struct kernel_numbers left_out; /* by their ids */
};

/* Start from {0}. It lasts. */
struct replacement_plan {
    const char *path;
    struct file_code code;
    struct map modules; /* of struct planned_module, by id */
    struct ARRAY(struct record_variable) variables;
    bool has_noted; /* the variables that are not shared */
};

/* The driver must have been started. */
bool replacement_plan(struct replacement_plan *plan, const char *path, struct replay *replay);

/* That of a recorded module, with its contents. NULL on an error. */
struct planned_module *planned_module_read(struct replacement_plan *plan, uint64_t id,
                                           struct replay *replay);

#endif
