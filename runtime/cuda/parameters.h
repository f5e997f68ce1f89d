/* Where a kernel's parameters lie, and a launch's arguments packed that way. */
#ifndef CUPATCH_CUDA_PARAMETERS_H
#define CUPATCH_CUDA_PARAMETERS_H

#include "cubin/cubin.h"

struct parameter_layout {
    size_t size; /* up to the end of the last */
    size_t count;
    struct cubin_parameter places[];
};

/* Asks the driver about a CUfunction or a CUkernel. The caller frees the answer. NULL if there is
 * none, as from a driver older than CUDA 12.4. Before 13.2, only a call that fails shows where the
 * parameters end. */
struct parameter_layout *parameters_ask(void *handle, bool is_library_kernel);

/* The same for a CUfunction that is known to take `count`, so that no call has to fail. */
struct parameter_layout *parameters_ask_counted(void *function, size_t count);

/* The parameters that a launch's `extra` holds, already packed, or NULL. */
const void *parameters_in_extra(void *const *extra, size_t *size);

/* Appends `layout->size` bytes. False if an argument is missing, or without memory. */
bool parameters_pack(struct buffer *out, const struct parameter_layout *layout,
                     void *const *arguments, void *const *extra);

#endif
