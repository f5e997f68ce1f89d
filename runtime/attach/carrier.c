/* Standalone files: the one that brings the hooks library, and what each of them carries. */
#include "attach/internal.h"

#include "base/memory_file.h"
#include "base/privilege.h"
#include "format/loader.h"

static const void *in_dso(const struct dso *dso, uint64_t address, uint64_t size)
{
    const char *start = (const char *)(dso->base + address);
    const Elf64_Phdr *segment = dso_segment(dso, start);
    return segment && size <= segment->p_vaddr + segment->p_memsz - address ? start : NULL;
}

/* NULL unless it is a standalone file. */
static const struct loader_state *state_of(const struct dso *dso)
{
    struct manifest manifest;
    const struct loader_plan *plan = dso_manifest(dso, &manifest) == MANIFEST_OK && manifest.loader
                                       ? in_dso(dso, manifest.loader, sizeof *plan)
                                       : NULL;
    return plan ? in_dso(dso, plan->state, sizeof(struct loader_state)) : NULL;
}

static bool is_loading(const struct dso *dso)
{
    const struct loader_state *state = state_of(dso);
    return state && state->phase == LOADER_LOADING;
}

struct dso *carrier_find(void)
{
    struct dso *carrier = process_dsos();
    while (carrier && !is_loading(carrier))
        carrier = carrier->next;
    return carrier;
}

/* The loader starts a library after those that it needs, and otherwise the last one first. */
void carrier_mark_started(struct dso *carrier)
{
    bool is_later = false;
    for (struct dso *dso = scope_root(carrier); dso; dso = dso->next) {
        dso->started_unseen = dso != carrier && !state_of(dso)
                           && (is_later || scope_includes(carrier, dso))
                           && !scope_includes(dso, carrier);
        is_later |= dso == carrier;
    }
}

bool carrier_offer_files(const char *file, const struct dso *dso, const struct manifest *manifest)
{
    if (privileged()) {
        message("%s: the process has privileges, so the hooks and settings of a standalone file "
                "are left alone; patch it with --runtime-dir in place of --standalone",
                file);
        return false;
    }
    for (size_t i = 0; i < manifest->carried_count; i++) {
        const struct manifest_carried *row = &manifest->carried[i];
        const char *name = manifest_string(manifest, row->name);
        const void *bytes = row->size ? in_dso(dso, row->address, row->size) : "";
        if (!bytes || !carried_add(name, bytes, row->size, dso->initial)) {
            message("%s: %s cannot be read from it, so its hooks and settings are left alone", file,
                    name);
            return false;
        }
    }
    return true;
}
