#include "rewrite/plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

#define NOTABLE_GROWTH (64U << 20)

static void warn_of_growth(struct patch_plan *plan, const char *before, uint64_t bytes,
                           const char *after)
{
    if (bytes < NOTABLE_GROWTH)
        return;
    struct buffer size = {0};
    text_size(&size, bytes);
    lines_add(&plan->warnings, "%s %s %s", before, buffer_text(&size), after);
    buffer_free(&size);
}

static void warn_of_layout(struct patch_plan *plan)
{
    const struct elf_extension *extension = &plan->extension;
    if (extension->headers_moved && plan->image->section_count)
        lines_add(&plan->warnings,
                  "code or data follows its program headers, so they were moved to the end, where "
                  "strip and patchelf may break the file; run those before patching");
    warn_of_growth(plan, "moving its program headers took a hole of", extension->padding,
                   "in the file; copy it with a tool that keeps holes");
    warn_of_growth(plan, "the", extension->appended,
                   "appended to it are stored twice, so that the program still finds them; to save "
                   "the space, patch the program before the data is appended");
}

static void count_redirected(struct patch_plan *plan)
{
    const struct cudart_search *cudart = &plan->usage->cudart;
    struct lines left = {0};
    for (size_t i = 0; i < cudart->entries.count; i++)
        if (!plan->places[i].resume)
            lines_add(&left, "%s", cudart->entries.items[i].name);
    plan->redirected = cudart->entries.count - left.count;
    char reason[80];
    snprintf(reason, sizeof reason, "its stub would lie beyond the %s that a jump reaches",
             plan->image->arch->jump_reach);
    warn_left_alone(&plan->warnings, &left, reason);
    lines_free(&left);
}

static void collect_warnings(struct patch_plan *plan)
{
    lines_free(&plan->warnings);
    if (!plan->request.imports_only) {
        lines_add_all(&plan->warnings, NULL, &plan->usage->warnings);
        count_redirected(plan);
    }
    warn_of_old_cudarts(&plan->warnings, plan->usage, plan->redirected > 0);
    warn_of_layout(plan);
}

static void need_hooks_library(struct patch_plan *plan)
{
    const struct plan_request *request = &plan->request;
    struct buffer search = {0};
    if (request->runtime_dir)
        buffer_puts(&search, request->runtime_dir);
    else if (!request->folders)
        buffer_puts(&search, "$ORIGIN/" RUNTIME_FOLDER);
    else
        for (const char *folder = NULL; (folder = lines_next(request->folders, folder));)
            buffer_printf(&search, "%s$ORIGIN/%s", search.size ? ":" : "", folder);
    elf_add_needed(&plan->extension, RUNTIME_SONAME, buffer_text(&search));
    plan->extension.writes.data.failed |= search.failed;
    buffer_free(&search);
}

/* Lays the file out, with room for a manifest of the size that the last draft gave. */
static bool draft(struct patch_plan *plan, struct error *error)
{
    struct elf_extension *extension = &plan->extension;
    elf_extension_free(extension);
    if (!elf_extension_begin(extension, plan->image, error))
        return false;

    if (plan->request.cargo)
        loader_begin(plan);
    else
        need_hooks_library(plan);
    struct elf_place manifest =
        elf_add_section(extension, ".cupatch.manifest", PF_R, plan->manifest.size);
    elf_set_dynamic(extension, DT_CUPATCH, manifest.address);
    plan->manifest_offset = manifest.offset;

    const struct cudart_entry *entries = plan->usage->cudart.entries.items;
    size_t count = plan->request.imports_only ? 0 : plan->usage->cudart.entries.count;
    if (plan->far
        && !(plan->image->arch->far ? far_stubs_plan : relayed_stubs_plan)(
            extension, entries, count, plan->places, error))
        return false;
    if (!plan->far && count && !stubs_plan(extension, entries, count, plan->places)) {
        plan->far = true;
        return draft(plan, error);
    }
    if (plan->request.cargo && !loader_finish(plan, error))
        return false;
    elf_extension_finish(extension);
    collect_warnings(plan);

    plan->digests = (struct manifest_digests){.original_size = plan->image->size,
                                              .patched_size = extension->end.offset};
    return elf_writes_finish(&extension->writes, error) && write_manifest(plan, error);
}

bool plan_patch(struct patch_plan *plan, const struct elf_image *image,
                const struct cuda_usage *usage, const struct plan_request *request,
                struct error *error)
{
    *plan = (struct patch_plan){
        .image = image,
        .usage = usage,
        .request = *request,
        .places = calloc(usage->cudart.entries.count + 1, sizeof *plan->places),
    };
    if (!plan->places)
        return error_set(error, "out of memory");

    /* The manifest describes the layout that it is part of. Its size does not depend on addresses,
     * so the second draft settles it. */
    for (size_t room = 0; draft(plan, error); room = plan->manifest.size)
        if (plan->manifest.size == room)
            return true;
    return false;
}

void plan_free(struct patch_plan *plan)
{
    free(plan->places);
    lines_free(&plan->warnings);
    elf_extension_free(&plan->extension);
    buffer_free(&plan->manifest);
    *plan = (struct patch_plan){0};
}

bool plan_preview(struct file_inspection *inspection, struct error *error)
{
    struct lines none = {0};
    struct plan_request request = {.hooks = &none, .settings = &none};
    struct patch_plan plan = {0};
    bool done = admit_image(&inspection->image, error)
             && plan_patch(&plan, &inspection->image, &inspection->usage, &request, error);
    inspection->redirected = plan.redirected;
    lines_add_all(&inspection->warnings, NULL, &plan.warnings);
    plan_free(&plan);
    return done;
}
