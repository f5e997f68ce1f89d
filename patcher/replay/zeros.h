/* The records that stand for memory which holds only zeros. */
#ifndef CUPATCH_REPLAY_ZEROS_H
#define CUPATCH_REPLAY_ZEROS_H

#include "cuda/zeros.h"
#include "replay/internal.h"

/* As zeros_skip, in the current context. */
bool skip_zeros(struct replay *replay, const struct range *actual, size_t count,
                struct ranges *rest);

record_handler play_zero_write, play_zero_read;

#endif
