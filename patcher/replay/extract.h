/* Writes a recording of one launch. */
#ifndef CUPATCH_REPLAY_EXTRACT_H
#define CUPATCH_REPLAY_EXTRACT_H

#include "replay/internal.h"

/* extract_file.c: `given` is what the replay starts from. */

/* Whether the recording has that launch. It needs no driver. */
bool extract_check(const struct replay *given);
bool extract_write(const struct replay *given, const char *output);

/* extract.c: what the replay calls. */

/* Writes the launch, which has yet to run, with its memory; and then its results. */
bool extract_before(struct replay *replay, const struct record *record,
                    const struct replayed_kernel *kernel,
                    const struct launch_parameters *parameters);
bool extract_after(struct replay *replay);

/* After the replay: adds the launch's fault, and a gap if the run was not the recorded one.
 * `failure` is NULL, or what ended the replay. */
void extract_conclude(const struct replay *replay, const struct error *failure);

#endif
