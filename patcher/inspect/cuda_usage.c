#include "inspect/inspect.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/table.h"
#include "base/text.h"
#include "elf/tables.h"
#include "files/paths.h"
#include "format/library_names.h"

#define NAMES_IN_A_WARNING 40

bool is_shared_cudart(const char *needed)
{
    return text_starts_with(path_name(needed), "libcudart") && strstr(path_name(needed), ".so");
}

static void read_needed(struct cuda_usage *usage, const struct elf_image *image)
{
    size_t cursor = 0;
    for (const char *needed; (needed = elf_next_needed(image, &cursor));) {
        usage->needs_driver |= text_starts_with(path_name(needed), "libcuda.so");
        if (is_shared_cudart(needed))
            lines_add(&usage->shared_cudart, "%s", needed);
    }
}

/* Whether an import is CUDA's. A name that the tables lack counts only if the file needs that API's
 * library, since only the loader knows which library will answer. */
static bool is_cuda_import(const struct cuda_usage *usage, const char *name)
{
    enum cupatch_api api = api_of_name(name);
    bool linked = (api == CUPATCH_DRIVER_API && usage->needs_driver)
               || (api == CUPATCH_RUNTIME_API && usage->shared_cudart.count > 0);
    return api && (linked || api_has_symbol(name));
}

static void read_imports(struct cuda_usage *usage, const struct elf_image *image)
{
    const char *soname = elf_dynamic_text(image, DT_SONAME);
    usage->is_libcudart = soname && is_shared_cudart(soname);
    read_needed(usage, image);
    for (struct elf_symbols walk = elf_symbols(image); elf_next_symbol(&walk);) {
        const char *name = walk.name;
        if (walk.symbol.st_shndx != SHN_UNDEF)
            continue;
        if (strcmp(name, "dlsym") != 0 && strcmp(name, "dlvsym") != 0) {
            if (is_cuda_import(usage, name))
                lines_add(&usage->imports, "%s", name);
        } else if (!lines_contain(&usage->lookups, name)) {
            lines_add(&usage->lookups, "%s", name);
        }
    }
    elf_release(image);
}

static bool names_cuda(const struct elf_image *image)
{
    static const char name[] = "libcuda";
    char window[64U << 10];
    for (uint64_t at = 0; at < image->size; at += sizeof window - sizeof name) {
        size_t size = image->size - at < sizeof window ? image->size - at : sizeof window;
        if (elf_copy_offset(image, at, window, size) && memmem(window, size, name, strlen(name)))
            return true;
    }
    return false;
}

void warn_left_alone(struct lines *warnings, const struct lines *names, const char *reason)
{
    struct buffer list = {0};
    lines_join(names, NAMES_IN_A_WARNING, &list);
    if (names->count)
        lines_add(warnings, "%s %s left alone: %s; driver calls are still seen", buffer_text(&list),
                  names->count == 1 ? "is" : "are each", reason);
    buffer_free(&list);
}

/* Every cudart has cudaMalloc, so the tables have that for each version that they cover. */
static void warn_if_old(struct lines *warnings, const char *cudart, unsigned version)
{
    if (!version || version > (unsigned)api_newest_version()
        || api_find_symbol("cudaMalloc", (int)version))
        return;
    struct error warning;
    error_format(&warning,
                 "%s is older than cupatch's tables, so its calls will be counted but not decoded; "
                 "its driver calls are decoded; build with a newer CUDA to see both",
                 cudart);
    if (!lines_contain(warnings, warning.text))
        lines_add(warnings, "%s", warning.text);
}

void warn_of_old_cudarts(struct lines *warnings, const struct cuda_usage *usage, bool redirected)
{
    for (const char *name = NULL; (name = lines_next(&usage->shared_cudart, name));)
        warn_if_old(warnings, name, (unsigned)library_cudart_version(path_name(name)));
    for (size_t i = 0; redirected && i < usage->cudart.versions.count; i++) {
        unsigned version = usage->cudart.versions.items[i];
        char cudart[64];
        snprintf(cudart, sizeof cudart, "its CUDA %u.%u runtime", version / 1000,
                 version % 1000 / 10);
        warn_if_old(warnings, cudart, version);
    }
}

/* One warning for each reason, with all the entry points that have it. */
static void warn_of_skips(struct cuda_usage *usage)
{
    struct lines reasons = {0};
    ARRAY_EACH (first, &usage->cudart.skips) {
        if (lines_contain(&reasons, first->reason))
            continue;
        struct lines names = {0};
        lines_add(&reasons, "%s", first->reason);
        ARRAY_EACH (skip, &usage->cudart.skips)
            if (strcmp(skip->reason, first->reason) == 0)
                lines_add(&names, "%s", skip->name);
        warn_left_alone(&usage->warnings, &names, first->reason);
        lines_free(&names);
    }
    lines_free(&reasons);
}

/* Leaves alone a cudart of unknown version, since a function's parameters depend on that. */
static void drop_unknown_versions(struct cuda_usage *usage)
{
    struct cudart_search *cudart = &usage->cudart;
    struct lines names = {0};
    size_t kept = 0;
    ARRAY_EACH (entry, &cudart->entries) {
        if (cudart->versions.items[entry->copy])
            cudart->entries.items[kept++] = *entry;
        else
            lines_add(&names, "%s", entry->name);
    }
    cudart->entries.count = kept;
    warn_left_alone(&usage->warnings, &names, "its runtime's version could not be read");
    lines_free(&names);
}

bool cuda_usage_find(struct cuda_usage *usage, const struct elf_image *image, struct error *error)
{
    *usage = (struct cuda_usage){0};
    read_imports(usage, image);
    if (!cudart_find(&usage->cudart, image, error))
        return false;
    elf_release(image);

    usage->opens_cuda = !shows_cuda(usage) && usage->lookups.count && names_cuda(image);
    if (usage->cudart.warning)
        lines_add(&usage->warnings, "%s", usage->cudart.warning);
    drop_unknown_versions(usage);
    warn_of_skips(usage);
    return true;
}

static bool read_entries(struct cudart_search *cudart, const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *stored = &manifest->entries[i];
        struct cudart_entry entry = {.address = stored->address, .copy = stored->copy};
        snprintf(entry.name, sizeof entry.name, "%s", manifest_string(manifest, stored->name));
        if (entry.copy >= cudart->versions.count)
            array_extend(&cudart->versions, entry.copy + 1 - cudart->versions.count);
        if (cudart->versions.failed || !array_push(&cudart->entries, entry))
            return false;
        cudart->versions.items[entry.copy] = stored->version;
    }
    return true;
}

bool cuda_usage_of_patched(struct cuda_usage *usage, const struct elf_image *image,
                           const struct manifest *manifest, struct error *error)
{
    /* With no entry redirected, the code is as it was and can be searched again. */
    if (manifest->entry_count == 0) {
        if (!cuda_usage_find(usage, image, error))
            return false;
        lines_free(&usage->warnings);
    } else {
        *usage = (struct cuda_usage){0};
        read_imports(usage, image);
        if (!read_entries(&usage->cudart, manifest))
            return error_set(error, "out of memory");
    }
    for (size_t i = 0; i < manifest->warning_count; i++)
        lines_add(&usage->warnings, "%s", manifest_string(manifest, manifest->warnings[i]));
    warn_of_old_cudarts(&usage->warnings, usage, manifest->entry_count > 0); /* 0.1.0 stored none */
    return true;
}

bool shows_cuda(const struct cuda_usage *usage)
{
    return usage->cudart.versions.count || usage->shared_cudart.count || usage->needs_driver
        || usage->imports.count || usage->opens_cuda;
}

void cuda_usage_free(struct cuda_usage *usage)
{
    cudart_search_free(&usage->cudart);
    lines_free(&usage->shared_cudart);
    lines_free(&usage->lookups);
    lines_free(&usage->imports);
    lines_free(&usage->warnings);
    *usage = (struct cuda_usage){0};
}
