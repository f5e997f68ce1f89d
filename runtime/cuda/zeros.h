/* Memory that holds only zeros, as most of a framework's arena does. The GPU finds it, so it never
 * crosses to the host. */
#ifndef CUPATCH_CUDA_ZEROS_H
#define CUPATCH_CUDA_ZEROS_H

#include "base/ranges.h"

/* Appends the parts of `ranges`, each of whole RECORDING_PIECEs from its start, that may hold
 * anything but zeros. The caller must still look at them. No work may be writing the memory.
 * `stream` is of the current context; without one, nothing is skipped. Gives a CUresult. */
int zeros_skip(const struct range *ranges, size_t count, void *stream, struct ranges *rest);

bool is_all_zero(const char *bytes, size_t size);

/* `bytes` is NULL for a whole piece of zeros. */
typedef void run_visitor(void *context, struct range run, const char *bytes);

/* Visits a copy of the range in order, with its zeros apart. */
void zeros_split(struct range range, const char *bytes, run_visitor *visit, void *context);

#endif
