#include "rewrite/rewrite.h"

#include "files/file_io.h"

static bool undo_edits(int fd, const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->edit_count; i++) {
        const struct manifest_edit *edit = &manifest->edits[i];
        if (!file_write(fd, edit->offset, manifest->edit_bytes + edit->bytes, edit->size))
            return false;
    }
    return true;
}

bool restore_into(struct output_file *output, const struct elf_image *image, const char *input,
                  struct error *error)
{
    struct manifest manifest;
    struct error change;
    if (!patched_manifest(&manifest, image, error))
        return blame(input, error);
    if (!patched_check_unchanged(image, &manifest, &change))
        return error_set(error, "%s: %s; the patch cannot be undone, so start from the original",
                         input, change.text);
    return (file_copy(image->fd, output->fd, manifest.digests->original_size)
            && undo_edits(output->fd, &manifest))
        || output_failed(output, error);
}

bool restore_file(const char *input, const char *output, struct lines *warnings,
                  struct error *error)
{
    struct elf_image image = {0};
    struct destination destination = {0};

    bool done = (elf_open(&image, input, error) || blame(input, error))
             && destination_open(&destination, input, image.fd, output, error)
             && restore_into(&destination.output, &image, input, error)
             && destination_commit(&destination, warnings, error);

    destination_close(&destination);
    elf_close(&image);
    return done;
}
