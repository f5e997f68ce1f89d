/* A line on stderr that shows how far long work has come. It appears only on a terminal. */
#ifndef CUPATCH_FILES_PROGRESS_H
#define CUPATCH_FILES_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress_line {
    const char *label;
    uint64_t next_draw;
    bool drawn;
};

void progress_start(struct progress_line *progress, const char *label);

/* `fraction` runs from 0 to 1. */
void progress_update(struct progress_line *progress, double fraction);

/* Call before printing anything else. */
void progress_clear(struct progress_line *progress);

#endif
