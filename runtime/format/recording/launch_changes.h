/*
 * A kernel's parameters may have kilobytes, of which a few words differ from one launch to the
 * next. To pack them all again would be most of what recording costs a launch. So the writer and
 * the reader each remember earlier launches, and a LAUNCH_CHANGES record has only those words.
 *
 * A kernel's launches in one step of a loop differ more from each other than from those of the step
 * before. So launches come in rounds, and a kernel's nth is compared with its nth of the last
 * round.
 */
#ifndef CUPATCH_FORMAT_RECORDING_LAUNCH_CHANGES_H
#define CUPATCH_FORMAT_RECORDING_LAUNCH_CHANGES_H

#include "base/buffer.h"
#include "format/recording/layout.h"

#define LAUNCH_SLOTS 1024

/* Start from {0}. */
struct last_launches {
    struct launch_slot *slots; /* by the kernel's number, modulo LAUNCH_SLOTS */
    uint64_t round;
    bool round_has_launches;
    struct buffer changes;
};

/* Remembers a launch's bytes. False without memory. */
bool launch_remember(struct last_launches *last, uint64_t kernel, const void *bytes, size_t size);

/* The same if they can be told as changes, which it gives; else NULL. */
const struct buffer *launch_to_changes(struct last_launches *last, uint64_t kernel,
                                       const void *bytes, size_t size);

/* Turns a LAUNCH_CHANGES into its LAUNCH. False if the changes do not fit the earlier launch. */
bool launch_from_changes(struct last_launches *last, struct record *record);

static inline void launches_begin_round(struct last_launches *last)
{
    last->round++;
    last->round_has_launches = false;
}

/* It calls no allocator. */
void last_launches_forget(struct last_launches *last);

void last_launches_free(struct last_launches *last);

#endif
