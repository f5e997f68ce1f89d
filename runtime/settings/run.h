/*
 * What `cupatch run` and the processes below it agree on. The command preloads the hooks library,
 * and tells it of the run in one variable, which is no setting.
 */
#ifndef CUPATCH_SETTINGS_RUN_H
#define CUPATCH_SETTINGS_RUN_H

#include <sys/types.h>
#include <time.h>

#include "base/buffer.h"

#define RUN_VARIABLE "CUPATCH_RUN"
#define PRELOAD_VARIABLE "LD_PRELOAD"
#define PRELOAD_SEPARATORS " :"

/* AddressSanitizer ends a program in which another library is loaded before its own. That check is
 * about libraries that define malloc, which the hooks library does not. */
#define ASAN_VARIABLE "ASAN_OPTIONS"
#define ASAN_OPTION "verify_asan_link_order"
#define ASAN_ANY_ORDER ASAN_OPTION "=0"

/* With it, PyTorch asks CUDA for each tensor. */
#define PYTORCH_NO_CACHE "PYTORCH_NO_CUDA_MEMORY_CACHING"

/* Whether the environment names another allocator than PyTorch's own. */
bool pytorch_has_backend(void);

struct run_identity {
    pid_t parent; /* of the run's command */
    struct timespec start;
    const char *error_file; /* gets a byte for each memory error; NULL unless memory is checked */
};

/* Appends the variable's value. */
void run_describe(struct buffer *out, const struct run_identity *run);

/* Reads the variable. Call it once, as the process starts. */
void run_join(void);

/* NULL if this process is part of no run. A privileged one never is. */
const struct run_identity *run_joined(void);

/* Tells the run, if there is one, of a memory error. */
void run_note_error(void);

/* The hooks library's place in a value of LD_PRELOAD, and its length; or NULL. */
const char *run_find_preloaded(const char *list, size_t *length);

#endif
