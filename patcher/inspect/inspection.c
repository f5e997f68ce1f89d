#include "inspect/inspect.h"

#include <stdlib.h>
#include <string.h>

#include "bundle/bundle.h"
#include "elf/libraries.h"
#include "format/library_names.h"

#define MAX_LIBRARIES 4096

struct library_walk {
    struct file_inspection *inspection;
    struct path origin; /* of the inspected file */
    struct lines seen;  /* every name */
};

static void add_library(struct file_inspection *inspection, const char *name, const char *path)
{
    struct needed_library *library = array_extend(&inspection->libraries, 1);
    if (library)
        *library = (struct needed_library){.name = strdup(name), .path = strdup(path)};
    inspection->libraries.failed |= library && (!library->name || !library->path);
}

static void queue_needs(struct library_walk *walk, const struct elf_image *image,
                        const char *origin)
{
    const struct elf_image *root = &walk->inspection->image;
    const char *inherited = elf_dynamic(image, DT_RUNPATH) || elf_dynamic(root, DT_RUNPATH)
                              ? ""
                              : elf_search_path(root);
    struct buffer found = {0};
    size_t cursor = 0;
    for (const char *name; (name = elf_next_needed(image, &cursor));) {
        if (walk->seen.count == MAX_LIBRARIES || lines_contain(&walk->seen, name))
            continue;
        lines_add(&walk->seen, "%s", name);
        if (elf_find_in_path(image->arch, inherited, walk->origin.text, name, &found)
            || elf_find_library(image, origin, name, &found))
            add_library(walk->inspection, name, buffer_text(&found));
        else
            lines_add(&walk->inspection->missing, "%s", name);
    }
    buffer_free(&found);
}

static bool find_usage(struct cuda_usage *usage, const struct elf_image *image,
                       struct manifest *manifest, struct error *error)
{
    if (!is_patched(image))
        return cuda_usage_find(usage, image, error);
    return patched_manifest(manifest, image, error)
        && cuda_usage_of_patched(usage, image, manifest, error);
}

static void note_cudart(struct file_inspection *inspection, const struct elf_image *image,
                        struct needed_library *library)
{
    struct cuda_usage usage = {0};
    struct manifest manifest;
    struct error ignored;
    if (find_usage(&usage, image, &manifest, &ignored) && usage.cudart.versions.count) {
        library->has_own_cudart = !is_shared_cudart(library->name);
        library->version = usage.cudart.versions.items[0];
        library->patched = is_patched(image);
        if (lines_contain(&inspection->usage.shared_cudart, library->name))
            inspection->shared_version = library->version;
    }
    cuda_usage_free(&usage);
}

static void read_library(struct library_walk *walk, struct needed_library *library)
{
    struct elf_image image;
    struct error error;
    if (elf_open(&image, library->path, &error)) {
        note_cudart(walk->inspection, &image, library);
        queue_needs(walk, &image, path_folder(library->path).text); /* this may move `library` */
    } else {
        lines_add(&walk->inspection->warnings, "it needs %s: %s", library->path, error.text);
    }
    elf_close(&image);
}

/* Goes breadth-first, as the loader does. */
bool inspect_libraries(struct file_inspection *inspection, const char *path, struct error *error)
{
    struct library_walk walk = {.inspection = inspection,
                                .origin = origin_of(&inspection->image, path)};
    queue_needs(&walk, &inspection->image, walk.origin.text);
    for (size_t i = 0; i < inspection->libraries.count && !inspection->libraries.failed; i++)
        read_library(&walk, &inspection->libraries.items[i]);
    lines_free(&walk.seen);
    return !inspection->libraries.failed || error_set(error, "out of memory");
}

bool inspect_file(struct file_inspection *inspection, const char *path, struct error *error)
{
    *inspection = (struct file_inspection){0};
    if (!elf_open(&inspection->image, path, error)
        || !find_usage(&inspection->usage, &inspection->image, &inspection->manifest, error))
        return false;
    inspection->patched = is_patched(&inspection->image);
    const char *shared = lines_next(&inspection->usage.shared_cudart, NULL);
    inspection->shared_version = shared ? (unsigned)library_cudart_version(path_name(shared)) : 0;
    if (inspection->patched) {
        inspection->redirected = inspection->manifest.entry_count;
        lines_add_all(&inspection->warnings, NULL, &inspection->usage.warnings);
    }
    return true;
}

void inspection_free(struct file_inspection *inspection)
{
    ARRAY_EACH (library, &inspection->libraries) {
        free(library->name);
        free(library->path);
    }
    array_free(&inspection->libraries);
    lines_free(&inspection->missing);
    lines_free(&inspection->warnings);
    cuda_usage_free(&inspection->usage);
    elf_close(&inspection->image);
}
