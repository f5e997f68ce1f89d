/* Writes a recording of one launch. The folder extract/ has its parts. */
#ifndef CUPATCH_REPLAY_EXTRACT_H
#define CUPATCH_REPLAY_EXTRACT_H

#include "replay/internal.h"

/* `given` is what the replay starts from. The check, that it has the launch, needs no driver. */
bool extract_check(const struct replay *given);
bool extract_write(const struct replay *given, const char *path);

/* The replay calls the rest. */

/* After each record that has been carried out. */
bool extract_follow(struct replay *replay, const struct record *record);

struct judged_readback {
    struct range range; /* its address is a recorded one, or a handle if an array was read */
    const char *recorded, *replayed;
    uint64_t offset; /* of its first difference, or else its size */
    uint64_t launches_before;
};

/* After each readback. */
void extract_weigh(struct replay *replay, const struct judged_readback *readback);

/* Writes the launch, which has yet to run, with its memory; and then its results. */
bool extract_before(struct replay *replay, const struct record *record,
                    const struct replayed_kernel *kernel,
                    const struct launch_parameters *parameters);
bool extract_after(struct replay *replay);

#endif
