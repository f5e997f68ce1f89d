/* One view of the many ways to launch a kernel. */
#ifndef CUPATCH_CUDA_LAUNCH_H
#define CUPATCH_CUDA_LAUNCH_H

#include "cuda/driver.h"
#include "cuda/field.h"

/* All but the name. Before the call has run, a pointer to its configuration must be good. */
void launch_decode(const struct cupatch_call *call, struct cupatch_launch *launch);

/* As stream_argument, for a launch that takes a configuration. */
void *launch_configured_stream(const struct cupatch_call *call);

#endif
