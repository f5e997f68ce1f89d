#include "elf/extension.h"

static void append_entry(struct elf_extension *extension, int64_t tag, uint64_t value)
{
    extension->dynamic[extension->dynamic_count++] = (Elf64_Dyn){tag, {value}};
}

void elf_set_dynamic(struct elf_extension *extension, int64_t tag, uint64_t value)
{
    bool found = false;
    for (size_t i = 0; i < extension->dynamic_count; i++) {
        if (extension->dynamic[i].d_tag == tag) {
            extension->dynamic[i].d_un.d_val = value;
            found = true;
        }
    }
    if (!found)
        append_entry(extension, tag, value);
}

static void append_strings(struct elf_extension *extension, const struct buffer *strings)
{
    const struct elf_image *image = extension->image;
    uint64_t address = elf_dynamic_value(image, DT_STRTAB);
    uint64_t old_size = elf_dynamic_value(image, DT_STRSZ);
    uint64_t size = old_size + strings->size;
    struct elf_place place = elf_allocate(extension, PF_R, size, sizeof(uint64_t));

    uint64_t source = elf_offset_of(image, elf_at(image, address, old_size));
    elf_write_copy(&extension->writes, place.offset, source, old_size, 0);
    elf_write_bytes(&extension->writes, place.offset + old_size, strings->data, strings->size);
    extension->writes.data.failed |= strings->failed;

    elf_move_section(extension, SHT_STRTAB, address, place, size);
    elf_set_dynamic(extension, DT_STRTAB, place.address);
    elf_set_dynamic(extension, DT_STRSZ, size);
}

void elf_add_needed(struct elf_extension *extension, const char *library, const char *folder)
{
    const struct elf_image *image = extension->image;
    uint64_t old_size = elf_dynamic_value(image, DT_STRSZ);
    struct buffer strings = {0};

    append_entry(extension, DT_NEEDED, old_size);
    buffer_printf(&strings, "%s%c", library, '\0');

    /* A new DT_RUNPATH would switch off every DT_RPATH, the inherited ones too. */
    int64_t tag = elf_dynamic(image, DT_RUNPATH) ? DT_RUNPATH : DT_RPATH;
    const char *path = elf_dynamic_text(image, tag);
    elf_set_dynamic(extension, tag, old_size + strings.size);
    if (path && *path) /* an empty element would stand for the current folder */
        buffer_printf(&strings, "%s:", path);
    buffer_printf(&strings, "%s%c", folder, '\0');

    append_strings(extension, &strings);
    buffer_free(&strings);
}

void elf_keep_needs(struct elf_extension *extension)
{
    if (extension->strings_displaced)
        append_strings(extension, &(struct buffer){0});
}

void elf_write_dynamic(struct elf_extension *extension)
{
    const struct elf_image *image = extension->image;
    const Elf64_Phdr *old = elf_segment(image, PT_DYNAMIC);
    uint64_t offset = elf_offset_of(image, elf_at(image, old->p_vaddr, old->p_filesz));
    size_t size = (extension->dynamic_count + 1) * sizeof(Elf64_Dyn);

    if (size > old->p_filesz || extension->dynamic_displaced) {
        struct elf_place place = elf_allocate(extension, PF_R | PF_W, size, sizeof(Elf64_Dyn));
        elf_move_section(extension, SHT_DYNAMIC, old->p_vaddr, place, size);
        elf_move_segment(extension, PT_DYNAMIC, place, size);
        offset = place.offset;
    }
    elf_write_bytes(&extension->writes, offset, extension->dynamic, size);
}
