/*
 * Compiles PTX and links relocatable code with the driver's own linker, so that no toolkit is
 * needed. The thread must have a current context. No hook sees these calls.
 */
#ifndef CUPATCH_CUDA_LINKER_H
#define CUPATCH_CUDA_LINKER_H

#include "cubin/device_image.h"
#include "cuda/jit_options.h"

struct linker_input {
    enum image_kind kind;
    struct device_code code; /* PTX has a NUL after its last byte */
    unsigned most_registers; /* for PTX; 0 sets no limit */
};

struct linker_job {
    const struct linker_input *inputs;
    size_t input_count;
    unsigned architecture;
    char suffix;
    struct jit_options options; /* only those that shape the code are used */
};

/* Replaces the contents of `cubin`. The error is the linker's first. */
bool linker_run(const struct linker_job *job, struct buffer *cubin, struct error *error);

#endif
