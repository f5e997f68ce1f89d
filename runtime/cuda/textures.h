/* What it takes to put arrays, textures and surfaces into a recording after they were made. */
#ifndef CUPATCH_CUDA_TEXTURES_H
#define CUPATCH_CUDA_TEXTURES_H

#include "cuda/arrays.h"
#include "format/recording/layout.h"

/* CUDA's name for the type of what a function gives through its first parameter, or NULL. */
const char *type_made_by(const struct cupatch_function *function);

/* Takes such a name, or NULL. A surface counts as a texture. */
bool is_array_or_texture(const char *type);

#define ARRAY_WITHOUT_SHAPE                                                                        \
    "a texture's array is sparse, or has a compressed or video format, so its contents are left "  \
    "out"

/* Sets the width, height and depth. False for an array as above. */
bool array_shape(void *array, struct record_copy *shape);

/* Reads its rows end to end, and waits for that. Gives a CUresult. */
int array_read(void *array, const struct record_copy *shape, void *to, void *stream);

/* The record that writes those again. */
struct record_copy array_upload(uint64_t array, struct record_copy shape);

#endif
