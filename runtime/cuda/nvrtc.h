/* Finds and loads NVRTC for cupatch's own use. Calls through it pass no hook and no tool. */
#ifndef CUPATCH_CUDA_NVRTC_H
#define CUPATCH_CUDA_NVRTC_H

#include <stddef.h>

#include "base/error.h"

#define NVRTC_MAX_INCLUDES 2

struct nvrtc_product {
    int (*size)(void *program, size_t *size);
    int (*get)(void *program, char *bytes);
};

struct nvrtc {
    int version;                                  /* as in CUDA_VERSION */
    const char *includes[NVRTC_MAX_INCLUDES + 1]; /* -I options for the toolkit's headers */

    int (*get_version)(int *major, int *minor);
    const char *(*error_text)(int result);
    int (*count_architectures)(int *count);
    int (*list_architectures)(int *architectures);
    int (*create)(void **program, const char *source, const char *name, int header_count,
                  const char *const *header_texts, const char *const *header_names);
    int (*add_expression)(void *program, const char *expression);
    int (*compile)(void *program, int option_count, const char *const *options);
    int (*destroy)(void **program);
    struct nvrtc_product cubin;
    struct nvrtc_product ptx;
    struct nvrtc_product log;
};

/* It stays loaded. NULL if there is none; a later call looks again. */
const struct nvrtc *nvrtc_open(struct error *error);

#endif
