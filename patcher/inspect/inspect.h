/* What can be told about a file without running or writing anything. */
#ifndef CUPATCH_INSPECT_INSPECT_H
#define CUPATCH_INSPECT_INSPECT_H

#include "cudart/find.h"
#include "files/lines.h"
#include "format/manifest.h"

/* patched.c: finds a patched file's manifest, and tells whether the file has changed since. */

static inline bool is_patched(const struct elf_image *image)
{
    return elf_dynamic(image, DT_CUPATCH) != NULL;
}

/* The view points into the image. Errors here do not name the file. */
bool patched_manifest(struct manifest *manifest, const struct elf_image *image,
                      struct error *error);

/*
 * Checks the size, each edit, all that was added, and that undoing the edits gives the original.
 * It reads the whole file. The error says which part differs.
 */
bool patched_check_unchanged(const struct elf_image *image, const struct manifest *manifest,
                             struct error *error);

/* The `added_hash` of the file `fd`, in which `digests` lie at `offset`. Sets errno on failure. */
bool patched_hash_added(int fd, const struct manifest_digests *digests, uint64_t offset,
                        uint64_t *hash);

/* cuda_usage.c: how a file reaches CUDA, and which of those ways can be redirected. */

struct cuda_usage {
    struct cudart_search cudart; /* its entries are those that can be redirected */
    struct lines shared_cudart;  /* the needed library, if there is one */
    bool is_libcudart;           /* the file is the shared cudart, so `cudart` is no static one */
    bool needs_driver;
    bool opens_cuda; /* no other sign of CUDA, but a lookup and the name of one of its libraries */
    struct lines lookups;  /* dlsym and dlvsym, if they are imported */
    struct lines imports;  /* functions of the driver and of a shared cudart */
    struct lines warnings; /* what is left alone, and why; they do not name the file */
};

/* Free `usage` whatever the result. */
bool cuda_usage_find(struct cuda_usage *usage, const struct elf_image *image, struct error *error);

/* The same for a patched file. Its warnings are the stored ones, and it cannot be planned. */
bool cuda_usage_of_patched(struct cuda_usage *usage, const struct elf_image *image,
                           const struct manifest *manifest, struct error *error);

bool shows_cuda(const struct cuda_usage *usage);

/* By the name that a library is needed under. */
bool is_shared_cudart(const char *needed);

/* Adds a warning, unless it is there, for each cudart that is older than the API tables: the shared
 * ones, and the static ones if they are `redirected`. */
void warn_of_old_cudarts(struct lines *warnings, const struct cuda_usage *usage, bool redirected);

/* Adds a warning for these entry points, if there are any. `reason` is worded for one. */
void warn_left_alone(struct lines *warnings, const struct lines *names, const char *reason);

void cuda_usage_free(struct cuda_usage *usage);

/* inspection.c: what `cupatch inspect` shows of a file and of the libraries that it needs. */

/* A library that is loaded with the file. */
struct needed_library {
    char *name; /* as it is needed */
    char *path;
    bool has_own_cudart; /* linked into it */
    unsigned version;    /* of that */
    bool patched;
};

struct file_inspection {
    struct elf_image image;
    bool patched;
    struct manifest manifest; /* if patched */
    struct cuda_usage usage;
    size_t redirected;                             /* the entry points that are, or would be */
    unsigned shared_version;                       /* of the needed libcudart; 0 if not known */
    struct ARRAY(struct needed_library) libraries; /* in the order of loading */
    struct lines missing;                          /* needed libraries that were not found */
    struct lines warnings;                         /* they do not name the file */
};

/*
 * Reads the file itself. For one that is not patched, only a plan can tell `redirected` and the
 * warnings. Free `inspection` whatever the result. Errors do not name the file.
 */
bool inspect_file(struct file_inspection *inspection, const char *path, struct error *error);

/* Adds what the libraries that are loaded with the file show. */
bool inspect_libraries(struct file_inspection *inspection, const char *path, struct error *error);

void inspection_free(struct file_inspection *inspection);

#endif
