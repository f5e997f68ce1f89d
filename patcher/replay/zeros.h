/* Memory that holds only zeros, as most of a framework's arena does. The GPU finds it, so it never
 * crosses to the host. */
#ifndef CUPATCH_REPLAY_ZEROS_H
#define CUPATCH_REPLAY_ZEROS_H

#include "replay/internal.h"

/* Appends the parts of `actual`, each of whole RECORDING_PIECEs from its start, that may hold
 * anything but zeros. The caller must still look at them. No work may be writing the memory. */
bool zeros_skip(struct replay *replay, const struct range *actual, size_t count,
                struct ranges *rest);

bool is_all_zero(const char *bytes, size_t size);

record_handler play_zero_write, play_zero_read;

#endif
