/*
 * Compiles CUDA C++ with NVRTC, which is loaded at the first compilation: the copy that the program
 * uses, else the toolkit's. No hook or tool sees these calls. Any thread may compile, but not under
 * the global lock.
 */
#ifndef CUPATCH_CUDA_COMPILER_H
#define CUPATCH_CUDA_COMPILER_H

#include "base/buffer.h"

/* Each list ends with NULL, and may itself be NULL. */
struct compiler_job {
    const char *name;   /* for messages and debug information; its folder is searched for headers */
    const char *source; /* as source_file_decode leaves it */
    int architecture;   /* 90 for sm_90; 0 if `options` name one */
    const char *const *options;
    const char *const *header_names; /* NULL: stand-ins for <cstdint>, <stdio.h> and the like */
    const char *const *header_texts;
    const char *const *expressions; /* templates to instantiate: "scale<float>" */
    bool stops_at_ptx;              /* for `architecture`, it makes no machine code */
};

/* Start from {0}. */
struct compiler_output {
    struct buffer image; /* a cubin; PTX where the options ask for it or the GPU is too new */
    bool is_ptx;
    struct buffer ptx; /* on the way to the image */
    struct buffer log; /* all that the compiler said, also after a failure */
};

/* The toolkit's headers are on the include path. The error is the compiler's first, on one line. */
bool compiler_run(const struct compiler_job *job, struct compiler_output *output,
                  struct error *error);

struct compiler_options ARRAY(const char *);

/* `options`, with what a value of CUPATCH_DEBUG_INFO adds to them. */
struct compiler_options compiler_debug_options(const char *setting, const char *const *options,
                                               size_t count);

/* Says, once, that `compiler` has worked only without the addition. */
void compiler_note_debug_refusal(const char *compiler);

void compiler_output_free(struct compiler_output *output);

#endif
