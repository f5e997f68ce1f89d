/* The CUjit_option list of a load or a link, and what each option does. */
#ifndef CUPATCH_CUDA_JIT_OPTIONS_H
#define CUPATCH_CUDA_JIT_OPTIONS_H

#include "cuda/field.h"

/* As the driver's load calls take them. */
struct jit_options {
    unsigned count;
    int *names;
    void **values;
};

/* Those of a load or a link; none for any other call. */
struct jit_options jit_options_of(const struct cupatch_call *call);

enum jit_effect {
    JIT_UNKNOWN,     /* an option that is newer than the API tables */
    JIT_NO_EFFECT,   /* on the code: logs, timing, and the compiler's threads */
    JIT_NUMBER,      /* a number that shapes the code */
    JIT_LIST,        /* a pointer to names or addresses that shape the code */
    JIT_LIST_LENGTH, /* the length of such lists */
};

enum jit_effect jit_option_effect(uint64_t name);

/* Whether it changes the code in a way that its number alone does not tell. */
bool jit_option_is_opaque(uint64_t name, const void *value);

/* Whether a library's options promise that its image lasts as long as it does. */
bool jit_options_preserve_image(const struct jit_options *options);

#endif
