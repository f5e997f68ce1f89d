/* The ELF reader, and the planner behind it: a file is refused, or gets a plan that can be undone.
 */
#include <string.h>

#include "elf/tables.h"
#include "fuzz.h"
#include "inspect/inspect.h"
#include "inspect/verify.h"
#include "rewrite/plan.h"

#define MAX_LOOKUPS 64

static void read_tables(const struct elf_image *image)
{
    for (struct elf_symbols walk = elf_symbols(image); elf_next_symbol(&walk);)
        require(strlen(walk.name) < image->size);

    struct elf_relocations walk = elf_symbol_relocations(image);
    Elf64_Rela row;
    uint64_t target = 0;
    for (size_t i = 0; i < MAX_LOOKUPS && elf_next_relocation(&walk, &row); i++)
        elf_pointer_at(image, row.r_offset + 8 * (i % 2), &target);
    for (size_t i = 0; i < MAX_LOOKUPS; i++)
        elf_pointer_at(image, elf_dynamic_value(image, DT_INIT_ARRAY) + 8 * i, &target);

    struct elf_functions functions = elf_functions(image);
    struct elf_function function;
    for (size_t i = 0; i < functions.count; i++)
        if (elf_function(&functions, i, &function))
            require(elf_at(image, function.address, function.size) != NULL);
}

/* Each write lies past the original's end, or is an edit whose old bytes the manifest has. Appended
 * data ends the output too. */
static void check_plan(const struct patch_plan *plan)
{
    const struct elf_image *image = plan->image;
    const struct elf_writes *writes = &plan->extension.writes;
    struct manifest manifest;
    require(manifest_read(&manifest, plan->manifest.data, plan->manifest.size) == MANIFEST_OK);

    const struct elf_write *last = &writes->list.items[writes->list.count - 1];
    require(elf_image_end(image) == image->size
            || (last->copied && last->source == elf_image_end(image)
                && last->source + last->size == image->size
                && last->offset + last->size == plan->digests.patched_size));

    for (size_t i = 0; i < writes->list.count; i++) {
        const struct elf_write *write = &writes->list.items[i];
        require(write->offset + write->size <= plan->digests.patched_size);
        require(!write->copied || elf_at_offset(image, write->source, write->size));
        require((write->offset < image->size) == (i < manifest.edit_count));
        if (i < manifest.edit_count) {
            const struct manifest_edit *edit = &manifest.edits[i];
            require(edit->offset == write->offset && edit->size == write->size);
            require(
                memcmp(manifest.edit_bytes + edit->bytes, image->bytes + edit->offset, edit->size)
                == 0);
        }
    }
}

/* Every other size of file is planned as a standalone one. */
static void plan_file(const struct elf_image *image)
{
    static char filler[2 * sizeof(struct loader_plan)];
    const struct buffer bytes = {.data = filler, .size = sizeof filler};
    const struct cargo cargo = {
        .loader = bytes, .entry = sizeof(struct loader_plan), .bytes = bytes};
    struct lines none = {0};
    struct plan_request request = {
        .hooks = &none, .settings = &none, .cargo = image->size / 8 % 2 ? &cargo : NULL};
    struct cuda_usage usage = {0};
    struct patch_plan plan = {0};
    struct error error;
    if (admit_image(image, &error) && cuda_usage_find(&usage, image, &error)
        && plan_patch(&plan, image, &usage, &request, &error))
        check_plan(&plan);
    plan_free(&plan);
    cuda_usage_free(&usage);
}

static void check_patched(const struct elf_image *image)
{
    struct manifest manifest;
    struct cuda_usage usage = {0};
    struct lines problems = {0};
    struct error error;
    if (patched_manifest(&manifest, image, &error)
        && cuda_usage_of_patched(&usage, image, &manifest, &error)) {
        structure_check(image, &manifest, &problems);
        cargo_check(image, &manifest, &problems);
    }
    lines_free(&problems);
    cuda_usage_free(&usage);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct elf_image image;
    struct error error;
    if (elf_open_memory(&image, bytes, size, &error)) {
        read_tables(&image);
        (is_patched(&image) ? check_patched : plan_file)(&image);
    }
    elf_close(&image);
    return 0;
}
