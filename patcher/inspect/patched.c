#include "inspect/inspect.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "files/file_io.h"

#define CHANGED "changed since it was patched, as by strip or patchelf: "

bool patched_manifest(struct manifest *manifest, const struct elf_image *image, struct error *error)
{
    if (!is_patched(image))
        return error_set(error, "not patched by cupatch");
    uint64_t available = 0;
    const uint8_t *bytes = elf_from(image, elf_dynamic_value(image, DT_CUPATCH), &available);
    enum manifest_status status = manifest_read(manifest, bytes, available);
    if (status == MANIFEST_NEWER)
        return error_set(error, "patched by a newer cupatch (manifest version %u); use that one",
                         manifest->version);
    return status == MANIFEST_OK
        || error_set(error, "its manifest is damaged; patch the original again");
}

bool patched_hash_added(int fd, const struct manifest_digests *digests, uint64_t offset,
                        uint64_t *hash)
{
    static const uint8_t zero[sizeof digests->added_hash];
    struct overlay itself = {offset + offsetof(struct manifest_digests, added_hash), sizeof zero,
                             zero};
    return file_hash(fd, digests->original_size, digests->patched_size, &itself, 1, hash);
}

static bool check_edits(const struct elf_image *image, const struct manifest *manifest,
                        struct error *error)
{
    for (size_t i = 0; i < manifest->edit_count; i++) {
        const struct manifest_edit *edit = &manifest->edits[i];
        const uint8_t *written = manifest->edit_bytes + edit->bytes + edit->size;
        if (memcmp(image->bytes + edit->offset, written, edit->size) != 0)
            return error_set(error,
                             CHANGED "the edit at byte %" PRIu64 " differs from the manifest",
                             edit->offset);
    }
    return true;
}

static bool hash_original(int fd, const struct manifest *manifest, uint64_t *hash)
{
    struct overlay *undo = calloc(manifest->edit_count + 1, sizeof *undo);
    for (size_t i = 0; undo && i < manifest->edit_count; i++) {
        const struct manifest_edit *edit = &manifest->edits[i];
        undo[i] = (struct overlay){edit->offset, edit->size, manifest->edit_bytes + edit->bytes};
    }
    bool done =
        undo
        && file_hash(fd, 0, manifest->digests->original_size, undo, manifest->edit_count, hash);
    free(undo);
    return done;
}

bool patched_check_unchanged(const struct elf_image *image, const struct manifest *manifest,
                             struct error *error)
{
    const struct manifest_digests *digests = manifest->digests;
    if (image->size < digests->patched_size)
        return error_set(error, CHANGED "it has %" PRIu64 " bytes, not %" PRIu64, image->size,
                         digests->patched_size);
    if (!check_edits(image, manifest, error))
        return false;

    uint64_t added = 0;
    uint64_t original = 0;
    if (!patched_hash_added(image->fd, digests, elf_offset_of(image, digests), &added)
        || !hash_original(image->fd, manifest, &original))
        return error_set(error, "cannot read it: %m");
    if (added != digests->added_hash)
        return error_set(error, CHANGED "the part that cupatch added has another hash");
    if (original != digests->original_hash)
        return error_set(error, CHANGED "the original part has another hash");
    return image->size == digests->patched_size
        || error_set(error, "changed since it was patched: data was appended from byte %" PRIu64,
                     digests->patched_size);
}
