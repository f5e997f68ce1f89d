/* A patch is first planned, down to the last byte, and then applied. */
#ifndef CUPATCH_REWRITE_PLAN_H
#define CUPATCH_REWRITE_PLAN_H

#include "bundle/bundle.h"
#include "elf/extension.h"
#include "inspect/inspect.h"

/* admission.c: refuses a file that would not start once it needed the hooks library. It goes by the
 * file's contents, never its path. The error does not name the file. */
bool admit_image(const struct elf_image *image, struct error *error);

/* stubs.c: plans for each entry point a jump, a stub, a slot and an unwind record. */

#define STUB_SLOT_SIZE sizeof(uint64_t)

struct stub_place {
    uint64_t resume;
    uint64_t slot;
};

/*
 * Call it after the other read-only sections have been added. Fills a place for each entry.
 * False if the new segments are beyond the reach of a jump; `extension` is of no use then.
 */
bool stubs_plan(struct elf_extension *extension, const struct cudart_entry *entries, size_t count,
                struct stub_place *places);

/* The same without the jumps. An entry gets a place of zeros if its plan is empty, or its stub does
 * not reach. False if the stubs lie too far away to have unwind records. */
bool stubs_write(struct elf_extension *extension, const struct cudart_entry *entries, size_t count,
                 struct stub_place *places);

/* Returns the place of the stubs' section, and sets `slots` to the address of the slots'. */
struct elf_place stubs_add_sections(struct elf_extension *extension, uint64_t code_size,
                                    size_t slot_count, uint64_t *slots);

/* far_stubs.c: like stubs_plan, for new segments that are out of a jump's reach; see struct
 * arch_far. An entry that cannot be served gets a place of zeros. */
bool far_stubs_plan(struct elf_extension *extension, const struct cudart_entry *entries,
                    size_t count, struct stub_place *places, struct error *error);

/* relayed_stubs.c: the same by way of struct arch_relayed. */
bool relayed_stubs_plan(struct elf_extension *extension, const struct cudart_entry *entries,
                        size_t count, struct stub_place *places, struct error *error);

/* plan.c: decides every byte of the output, and writes nothing. Equal inputs give equal plans. */

/* What the user asked to have stored in the file. */
struct plan_request {
    const struct lines *hooks;    /* their names in the bundle */
    const struct lines *settings; /* "CUPATCH_NAME=value" */
    const char *runtime_dir;      /* or NULL */
    const struct lines *folders;  /* else these, from $ORIGIN; NULL for the one beside the file */
    const struct cargo *cargo;    /* for a standalone file, which needs no folder; else NULL */
    bool imports_only;
};

struct patch_plan {
    const struct elf_image *image;
    const struct cuda_usage *usage;
    struct plan_request request;

    bool far;                  /* the stubs lie beyond the reach of a jump */
    struct stub_place *places; /* for each of the usage's entries; zeros if it is left alone */
    size_t redirected;
    struct lines warnings; /* the usage's and the plan's */
    struct elf_extension extension;
    uint64_t cargo_address, loader_address;
    struct buffer manifest;
    uint64_t manifest_offset;
    struct manifest_digests digests; /* without the hashes, which applying the plan fills in */
    uint64_t digests_offset;
};

/* Free `plan` whatever the result. Errors do not name the file. */
bool plan_patch(struct patch_plan *plan, const struct elf_image *image,
                const struct cuda_usage *usage, const struct plan_request *request,
                struct error *error);

void plan_free(struct patch_plan *plan);

/* Adds to the inspection of an unpatched file what patching would redirect, and warn of. */
bool plan_preview(struct file_inspection *inspection, struct error *error);

/* loader.c: plans what a standalone file has in place of a need for the hooks library. The first
 * goes before the stubs, and the second after them. */
void loader_begin(struct patch_plan *plan);
bool loader_finish(struct patch_plan *plan, struct error *error);

/* manifest_writer.c: sets the plan's `manifest` and `digests_offset` from the rest of it. */
bool write_manifest(struct patch_plan *plan, struct error *error);

/* apply.c: turns `fd`, a copy of the plan's image or that file itself, into the patched file. On
 * failure errno has the cause. */
bool apply_plan(const struct patch_plan *plan, uint64_t original_hash, int fd);

#endif
