#include "attach/internal.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory_file.h"
#include "base/path.h"

static bool lies_in(const struct dso *dso, uint64_t address, uint32_t flags)
{
    const Elf64_Phdr *segment = dso_segment(dso, (void *)(dso->base + address));
    return segment && segment->p_flags & flags;
}

static bool entries_fit(const struct dso *dso, const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *entry = &manifest->entries[i];
        if (!lies_in(dso, entry->slot, PF_W) || !lies_in(dso, entry->resume, PF_X))
            return false;
    }
    return true;
}

static struct library *library_for(struct dso *dso, const struct manifest_entry *entry)
{
    size_t count = dso->libraries.count;
    if (entry->copy >= count && !array_extend(&dso->libraries, entry->copy + 1 - count))
        return NULL;
    struct library **library = &dso->libraries.items[entry->copy];
    if (!*library)
        *library = library_load(dso->path, CUPATCH_RUNTIME_API, entry->version);
    return *library;
}

void patched_bind(struct dso *dso, const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *entry = &manifest->entries[i];
        const char *symbol = manifest_string(manifest, entry->name);
        const void *original = (void *)(dso->base + entry->resume);
        struct library *library = library_for(dso, entry);
        if (library && i == 0)
            library_expect(library, manifest->entry_count);
        struct binding *binding = library ? binding_get(library, symbol, original, false) : NULL;
        if (binding)
            binding_use_slot(binding, (dispatch_slot *)(dso->base + entry->slot));
    }
}

/* Sets `folder` to the DSO's $ORIGIN and then `from_origin`, if any, each with a slash. */
static void set_folder(struct buffer *folder, const struct dso *dso, const char *from_origin)
{
    static char program[PATH_MAX]; /* with the lock */
    buffer_truncate(folder, 0);
    if (*dso->path || *program || readlink("/proc/self/exe", program, sizeof program - 1) >= 0) {
        path_absolute(folder, *dso->path ? dso->path : program);
        buffer_truncate(folder, (size_t)(basename(buffer_text(folder)) - buffer_text(folder)));
    }
    if (from_origin)
        buffer_printf(folder, "%s/", from_origin);
}

static bool contains(struct buffer *folder, const char *name)
{
    size_t size = folder->size;
    struct stat status;
    buffer_puts(folder, name);
    bool found = stat(buffer_text(folder), &status) == 0;
    buffer_truncate(folder, size);
    return found;
}

/* Where the file's hooks and inputs are, with a slash. */
static void find_folder(struct buffer *folder, const struct dso *dso,
                        const struct manifest *manifest)
{
    if (manifest->loader) {
        buffer_puts(folder, CARRIED_FOLDER);
        return;
    }
    if (manifest->runtime_dir) {
        buffer_printf(folder, "%s/", manifest->runtime_dir);
        return;
    }
    const char *first_hook =
        manifest->hook_count ? manifest_string(manifest, manifest->hooks[0]) : "";
    for (size_t i = 0; manifest_folder(manifest, i); i++) {
        set_folder(folder, dso, manifest_folder(manifest, i));
        if (contains(folder, first_hook))
            return;
    }
    /* Next comes the hooks library's own folder: /proc may be absent, or may name the loader if
     * the program was started through that. */
    set_folder(folder, process_dso_at((const void *)find_folder), NULL);
    if (!contains(folder, first_hook))
        set_folder(folder, dso, manifest_folder(manifest, 0));
}

static void tell_stored(const char *file, const struct dso *dso, const struct manifest *manifest,
                        const struct stored_listener *listener)
{
    struct buffer path = {0};
    find_folder(&path, dso, manifest);
    for (size_t i = 0; i < manifest->setting_count; i++)
        listener->setting(file, buffer_text(&path),
                          manifest_string(manifest, manifest->settings[i]));
    for (size_t i = 0, folder = path.size; i < manifest->hook_count; i++) {
        buffer_truncate(&path, folder);
        buffer_puts(&path, manifest_string(manifest, manifest->hooks[i]));
        listener->hook(buffer_text(&path));
    }
    buffer_free(&path);
}

void patched_attach(struct dso *dso, const struct stored_listener *listener)
{
    if (!dso->manifest)
        return;
    const char *file = *dso->path ? dso->path : program_invocation_name;
    struct manifest manifest;
    enum manifest_status status = dso_manifest(dso, &manifest);
    if (status == MANIFEST_NEWER) {
        message("%s: patched by a later cupatch (manifest version %u), so its static cudart, hooks "
                "and settings are left alone; patch every file with the same release",
                file, manifest.version);
        dso->manifest = NULL;
        return;
    }
    if (status != MANIFEST_OK || !entries_fit(dso, &manifest)) {
        message("%s: its manifest is damaged, so its static cudart, hooks and settings are left "
                "alone; patch the original again",
                file);
        dso->manifest = NULL;
        return;
    }

    if ((manifest.setting_count || manifest.hook_count)
        && (!manifest.loader || carrier_offer_files(file, dso, &manifest)))
        tell_stored(file, dso, &manifest, listener);
    patched_bind(dso, &manifest);
}
