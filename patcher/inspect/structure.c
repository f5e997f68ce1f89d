#include "inspect/verify.h"

#include <string.h>

#include "elf/extension.h"
#include "elf/libraries.h"
#include "files/paths.h"
#include "format/loader.h"

#define NAMES_IN_A_PROBLEM 10

/* A file may have been linked for smaller pages than the largest that its processor has. */
static uint64_t alignment_of(const struct elf_image *image, const Elf64_Phdr *load)
{
    bool is_smaller = load->p_align >= ELF_SMALLEST_PAGE && load->p_align < image->arch->page_size;
    return is_smaller ? load->p_align : image->arch->page_size;
}

static void check_loads(const struct elf_image *image, struct lines *problems)
{
    uint64_t end = 0;
    for (size_t i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *load = &image->segments[i];
        if (load->p_type != PT_LOAD)
            continue;
        if ((load->p_vaddr - load->p_offset) % alignment_of(image, load))
            lines_add(problems, "segment %zu is misaligned", i);
        if (load->p_vaddr < end)
            lines_add(problems, "segment %zu is out of order, or overlaps another", i);
        end = load->p_vaddr + load->p_memsz;
    }
}

static void check_program_headers(const struct elf_image *image, struct lines *problems)
{
    const Elf64_Phdr *self = elf_segment(image, PT_PHDR);
    uint64_t size = image->segment_count * sizeof(Elf64_Phdr);
    if (!self)
        return;
    if (elf_at(image, self->p_vaddr, size) != image->bytes + image->header.e_phoff)
        lines_add(problems, "PT_PHDR does not lead to its program headers");

    /* Only headers that the patch has moved are checked, not those that an earlier tool moved. */
    const Elf64_Phdr *first = elf_segment(image, PT_LOAD);
    const Elf64_Phdr *added = elf_load_at(image, elf_dynamic_value(image, DT_CUPATCH));
    if (elf_is_program(image) && elf_load_at(image, self->p_vaddr) == added
        && self->p_vaddr != first->p_vaddr - first->p_offset + image->header.e_phoff)
        lines_add(problems, "its program headers are not where Linux before 5.18 looks for them");
}

/* The loader writes to the table. patchelf moves it so in some programs that 0.1.0 patched. */
static void check_dynamic_table(const struct elf_image *image, struct lines *problems)
{
    const Elf64_Phdr *table = elf_segment(image, PT_DYNAMIC);
    const Elf64_Phdr *load = table ? elf_load_at(image, table->p_vaddr) : NULL;
    if (load && table->p_flags & PF_W && !(load->p_flags & PF_W))
        lines_add(problems, "its dynamic table lies in a read-only segment, as after patchelf, so "
                            "it will crash as it loads; patch the original again");
}

static void check_appended_data(const struct elf_image *image, struct lines *problems)
{
    if (elf_section(image, ELF_END_SECTION) && elf_image_end(image) == image->size)
        lines_add(problems, "the data that was appended to it no longer ends the file, as after "
                            "strip or patchelf; patch the original again");
}

static bool has_element(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    for (const char *at = path; (at = strstr(at, folder)); at++)
        if ((at == path || at[-1] == ':') && (at[length] == ':' || !at[length]))
            return true;
    return false;
}

static void check_search_path(const struct elf_image *image, const char *folder,
                              struct lines *problems)
{
    if (!has_element(elf_search_path(image), folder))
        lines_add(problems, "its search path lacks %s; add that with patchelf --add-rpath", folder);
}

static void check_needs(const struct elf_image *image, const struct manifest *manifest,
                        struct lines *problems)
{
    size_t cursor = 0;
    const char *needed = NULL;
    while ((needed = elf_next_needed(image, &cursor)) && strcmp(needed, RUNTIME_SONAME) != 0)
        continue;
    if (!needed)
        lines_add(problems, "it no longer needs " RUNTIME_SONAME ", so no call will be seen");

    if (manifest->runtime_dir)
        check_search_path(image, manifest->runtime_dir, problems);
    for (size_t i = 0; !manifest->runtime_dir && manifest_folder(manifest, i); i++) {
        check_search_path(image, path_join("$ORIGIN", manifest_folder(manifest, i)).text, problems);
    }
}

static bool is_in_segment(const struct elf_image *image, uint64_t address, uint32_t flag)
{
    const Elf64_Phdr *load = elf_load_at(image, address);
    return load && (load->p_flags & (PF_W | PF_X)) == flag;
}

static bool starts_loader(const struct elf_image *image, const struct manifest *manifest)
{
    uint64_t entry = elf_dynamic_value(image, DT_INIT);
    struct loader_plan plan;
    return (!elf_is_program(image)
            || elf_pointer_at(image, elf_dynamic_value(image, DT_PREINIT_ARRAY), &entry))
        && entry > manifest->loader && is_in_segment(image, entry, PF_X)
        && elf_copy(image, manifest->loader, &plan, sizeof plan) && plan.address == manifest->loader
        && is_in_segment(image, plan.state, PF_W);
}

static struct machine_code code_at(const struct elf_image *image, uint64_t address)
{
    uint64_t size = 0;
    const uint8_t *bytes = elf_from(image, address, &size);
    return (struct machine_code){bytes, address, size};
}

static bool has_unwind_record(const struct elf_functions *functions, uint64_t stub)
{
    struct elf_function function;
    return elf_function_at(functions, stub, &function) && function.address == stub;
}

static bool is_redirected(const struct elf_functions *functions, const struct manifest_entry *entry,
                          size_t index)
{
    static const uint64_t unbound = 0;
    const struct elf_image *image = functions->image;
    const void *slot = elf_at(image, entry->slot, sizeof unbound);
    if (!slot || memcmp(slot, &unbound, sizeof unbound) != 0
        || !is_in_segment(image, entry->slot, PF_W) || !is_in_segment(image, entry->resume, PF_X))
        return false;

    const struct arch *arch = image->arch;
    struct machine_code function = code_at(image, entry->address);
    uint64_t stub = entry->resume - arch->stub_resume;
    uint64_t target = arch->redirected_to(function);
    if (target == stub)
        return has_unwind_record(functions, stub);
    if (arch->far)
        return arch->far->is_landing(code_at(image, target), index);

    /* The unwinder's index stays where it was only if it cannot reach the stubs. */
    bool index_moved = functions->base > elf_dynamic_value(image, DT_CUPATCH);
    return arch->relayed->relayed_to(function, code_at(image, target)) == stub
        && (!index_moved || has_unwind_record(functions, stub));
}

static void check_entries(const struct elf_image *image, const struct manifest *manifest,
                          struct lines *problems)
{
    struct elf_functions functions = elf_functions(image);
    struct lines broken = {0};
    struct buffer names = {0};
    for (size_t i = 0; i < manifest->entry_count; i++)
        if (!is_redirected(&functions, &manifest->entries[i], i))
            lines_add(&broken, "%s", manifest_string(manifest, manifest->entries[i].name));
    lines_join(&broken, NAMES_IN_A_PROBLEM, &names);
    if (broken.count)
        lines_add(problems, "the jump, stub, slot or unwind record is broken for %s",
                  buffer_text(&names));
    buffer_free(&names);
    lines_free(&broken);
}

void structure_check(const struct elf_image *image, const struct manifest *manifest,
                     struct lines *problems)
{
    check_loads(image, problems);
    check_program_headers(image, problems);
    check_dynamic_table(image, problems);
    check_appended_data(image, problems);
    if (!manifest->loader)
        check_needs(image, manifest, problems);
    else if (!starts_loader(image, manifest))
        lines_add(problems, "it no longer starts its loader, so no call will be seen");
    check_entries(image, manifest, problems);
}
