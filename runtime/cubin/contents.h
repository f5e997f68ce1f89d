/* What the compiler's output tells of the kernels and variables in it. It is not trusted. */
#ifndef CUPATCH_CUBIN_CONTENTS_H
#define CUPATCH_CUBIN_CONTENTS_H

#include "cubin/cubin.h"
#include "cubin/device_image.h"

/* contents.c: an image's kernels, told apart by their code, and its variables. */

/* The code of a kernel whose image cannot be read. */
#define UNKNOWN_CODE 0

/* Of each parameter here: where one with a large alignment lies depends on the GPU. */
#define UNKNOWN_OFFSET UINT32_MAX

struct image_kernel {
    char *symbol;
    /* A hash of its instructions, and of the functions and data that they may reach. Debug
     * information has no part in it. Users type it, so it is short. */
    uint32_t code;
    struct cubin_parameters parameters;
};

/* Start from {0}. */
struct image_contents {
    struct ARRAY(struct image_kernel) kernels; /* sorted by symbol */
    struct ARRAY(char *) variables;
    char *source; /* the first file of its line information, without the folder; or NULL */
};

/* Of a fatbin it reads one entry, the same whatever the GPU. What it cannot read is left out. */
void image_contents_read(struct image_contents *contents, struct device_code image);
void image_contents_free(struct image_contents *contents);

/* NULL and UNKNOWN_CODE if it has no such kernel. */
const struct image_kernel *image_contents_find(const struct image_contents *contents,
                                               const char *symbol);
uint32_t image_contents_code(const struct image_contents *contents, const char *symbol);

/* ptx.c */

struct ptx_variable {
    struct ptx_text name;
    struct ptx_text value; /* start is NULL if it has no initial one */
    struct ptx_text text;  /* the whole declaration */
    bool is_constant;      /* __constant__; else __device__ */
};

bool ptx_next_variable(struct ptx_text *rest, struct ptx_variable *variable);

/* ptx_uses.c: follows a variable's address through the registers of each function. */

enum variable_use {
    VARIABLE_ONLY_READ, /* if it is used at all */
    VARIABLE_ESCAPES,   /* its address is stored, or given to a function */
    VARIABLE_WRITTEN,
};

enum variable_use ptx_variable_use(struct ptx_text ptx, struct ptx_text name);

#endif
