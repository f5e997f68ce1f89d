/*
 * Device code as files and programs hold it: a cubin, PTX, or a fatbin that packs several of them.
 * Nothing here trusts its input or copies it, so the bytes must outlive what is read from them.
 */
#ifndef CUPATCH_CUBIN_DEVICE_IMAGE_H
#define CUPATCH_CUBIN_DEVICE_IMAGE_H

#include <stdint.h>

#include "base/buffer.h"

#define FATBIN_MAGIC 0xba55ed50U

struct device_code {
    const void *bytes;
    size_t size;
};

enum image_kind {
    IMAGE_OTHER, /* such as the intermediate code of -dlto */
    IMAGE_PTX,
    IMAGE_CUBIN,
};

enum image_compression {
    IMAGE_PLAIN,
    IMAGE_LZ4,
    IMAGE_ZSTD,
};

struct device_image {
    enum image_kind kind;
    unsigned architecture; /* 90 for sm_90 */
    char suffix;           /* 'a': for that GPU alone; 'f': for its family; else 0 */
    enum image_compression compression;
    struct device_code stored;
    size_t size; /* once unpacked */
};

struct device_images ARRAY(struct device_image);

/* The size of the fatbin at the start of `code`; 0 if there is none, or not all of one. */
size_t fatbin_size(struct device_code code);

/* Appends an image for each entry of a fatbin, or one for a bare cubin or PTX. */
bool device_images_list(struct device_code code, struct device_images *images, struct error *error);

/* The image that the driver would pick: the best cubin, else the best PTX. False if none runs. */
bool device_image_choose(struct device_code code, unsigned architecture, struct device_image *image,
                         struct error *error);

/* A cubin with the symbols of the code that runs there: the driver's pick if that is one, else one
 * for another GPU, as when the driver compiles PTX or links parts. False if there is none. */
bool device_image_for_symbols(struct device_code code, unsigned architecture,
                              struct device_image *image);

/* Replaces the contents of `out`. PTX comes without its final NULs: the buffer has its own. */
bool device_image_unpack(const struct device_image *image, struct buffer *out, struct error *error);

/* Adds a cubin to the fatbin in `out`, which starts empty. */
void fatbin_append(struct buffer *out, const struct device_image *cubin);

/* loaded_image.c: the device code behind a pointer that a program gives to cuModuleLoadData,
 * cuLibraryLoadData or __cudaRegisterFatBinary. Those calls carry no size, and CUDA has yet to
 * check the pointer. */

/* Finds a fatbin, cubin or PTX (with its NUL), also behind the wrapper that nvcc writes. */
bool loaded_image_find(const void *address, struct device_code *code, struct error *error);

/*
 * The wrapper of an -rdc program also lists the fatbins that it was linked from. The driver links
 * them again when the result has no code for the GPU. False after the last.
 */
bool loaded_image_part(const void *address, size_t index, struct device_code *code);

/* device_kernels.c: the kernels of a cubin or of PTX, and which can reach malloc or free. */

struct device_kernel {
    char *name; /* mangled */
    bool allocates;
};

/* Start from {0}. */
struct device_kernels {
    bool allocates;       /* the image imports malloc, free or the aligned malloc */
    const char *obstacle; /* why no wrapper can stand in for them; else NULL */
    struct ARRAY(struct device_kernel) list;
};

/* `code` is an unpacked image. Free the result also after a failure. */
bool device_kernels_read(struct device_kernels *kernels, enum image_kind kind,
                         const struct buffer *code, struct error *error);
void device_kernels_free(struct device_kernels *kernels);

/* Quicker, where the kernels are of no interest. False for a cubin that cannot be read. */
bool device_code_allocates(enum image_kind kind, const struct buffer *code);

/* ptx.c: the outline of PTX text, which need not end in NUL. */

/* A stretch of the text. Each ptx_next_* takes what it has read off the front of `rest`. */
struct ptx_text {
    const char *start;
    size_t size;
};

struct ptx_function {
    struct ptx_text name;
    struct ptx_text body; /* start is NULL in a declaration */
    bool is_kernel;
    bool is_extern;
};

bool ptx_next_function(struct ptx_text *rest, struct ptx_function *function);

bool ptx_is(struct ptx_text token, const char *word);

#endif
