#include "tree/internal.h"

#include <string.h>

static bool is_candidate(const struct tree_job *job, size_t index)
{
    const struct listed_file *item = &job->tree->listing.items[index];
    return S_ISREG(item->status.st_mode) && job->tree->entries[index].first_name == index
        && strcmp(path_name(path_folder(item->name).text), RUNTIME_FOLDER) != 0;
}

static const struct arch *arch_of_item(const struct tree_job *job, size_t index)
{
    return is_candidate(job, index) ? elf_arch_of_file(job_paths(job, index).input.text) : NULL;
}

bool would_be_patched(const char *path)
{
    struct elf_image image;
    struct cuda_usage usage = {0};
    struct error unused;
    bool patched =
        elf_open(&image, path, &unused) && admit_image(&image, &unused)
        && !is_never_patched(path, &image)
        && (is_patched(&image) || (cuda_usage_find(&usage, &image, &unused) && shows_cuda(&usage)));
    cuda_usage_free(&usage);
    elf_close(&image);
    return patched;
}

static bool uses_cuda_on(const struct tree_job *job, const struct arch *arch)
{
    for (size_t i = 0; i < job->tree->listing.count; i++)
        if (arch_of_item(job, i) == arch && would_be_patched(job_paths(job, i).input.text))
            return true;
    return false;
}

/* The machine of the first library that is to be bundled, or NULL. */
static const struct arch *arch_of_bundled(const struct rewrite_options *options)
{
    const char *hook = lines_next(&options->hooks, NULL);
    const char *library = hook ? hook : options->settings.values[SETTING_CUDART];
    return library ? elf_arch_of_file(library) : NULL;
}

/* The machine that an earlier patch of the input was for, or NULL. */
static const struct arch *arch_of_old_bundle(const struct tree_job *job)
{
    return elf_arch_of_file(
        path_join(job->real_input.text, RUNTIME_FOLDER "/" RUNTIME_SONAME).text);
}

bool needs_old_bundle(const struct tree_job *job, const char *path, const struct elf_image *image)
{
    struct manifest manifest;
    struct error unused;
    struct path old_bundle = path_real(path_join(job->real_input.text, RUNTIME_FOLDER).text);
    return patched_manifest(&manifest, image, &unused) && !manifest.runtime_dir && !manifest.loader
        && image->arch == arch_of_old_bundle(job)
        && strcmp(bundle_find(path, &manifest).text, old_bundle.text) == 0;
}

static const struct arch *choose_among_several(const struct tree_job *job)
{
    const struct arch *wanted = arch_of_bundled(job->options);
    if (wanted && uses_cuda_on(job, wanted))
        return wanted;
    const struct arch *earlier = arch_of_old_bundle(job);
    if (earlier && uses_cuda_on(job, earlier))
        return earlier;
    for (const struct arch *const *arch = ARCHES; *arch; arch++)
        if (*arch != wanted && uses_cuda_on(job, *arch))
            return *arch;
    return wanted;
}

const struct arch *machine_of_tree(const struct tree_job *job)
{
    const struct arch *found = NULL;
    for (size_t i = 0; i < job->tree->listing.count; i++) {
        const struct arch *arch = arch_of_item(job, i);
        if (arch && found && arch != found)
            return choose_among_several(job);
        found = arch ? arch : found;
    }
    return found;
}
