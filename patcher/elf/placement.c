/* The half of an extension that gives out space in the new segments, and points tables there. */
#include "elf/extension.h"

#include <string.h>

struct elf_place elf_next_page(const struct elf_image *image, struct elf_place end)
{
    uint64_t page = image->arch->page_size;
    uint64_t offset = elf_align(end.offset, ELF_SMALLEST_PAGE);
    return (struct elf_place){elf_align(end.address, page) + offset % page, offset};
}

static Elf64_Phdr *segment_for(struct elf_extension *extension, uint32_t flags)
{
    size_t count = extension->added_count;
    if (count && extension->added[count - 1].p_flags == flags)
        return &extension->added[count - 1];

    uint64_t page = extension->image->arch->page_size;
    struct elf_place *end = &extension->end;
    if (count)
        *end = elf_next_page(extension->image, *end);
    extension->added[count] = (Elf64_Phdr){
        .p_type = PT_LOAD,
        .p_flags = flags,
        .p_offset = end->offset,
        .p_vaddr = end->address,
        .p_paddr = end->address,
        .p_align = page,
    };
    return &extension->added[extension->added_count++];
}

struct elf_place elf_allocate(struct elf_extension *extension, uint32_t flags, uint64_t size,
                              uint64_t alignment)
{
    const char *waiting = extension->last_code.name;
    if (waiting && flags & PF_W) {
        extension->last_code.name = NULL;
        extension->last_code.place =
            elf_add_section(extension, waiting, PF_R | PF_X, extension->last_code.size);
    }

    Elf64_Phdr *segment = segment_for(extension, flags);
    struct elf_place place = {elf_align(extension->end.address, alignment),
                              elf_align(extension->end.offset, alignment)};
    extension->end = (struct elf_place){place.address + size, place.offset + size};
    segment->p_filesz = segment->p_memsz = extension->end.offset - segment->p_offset;
    return place;
}

void elf_add_section_header(struct elf_extension *extension, const char *name, Elf64_Shdr header)
{
    if (extension->section_count == 0)
        return;
    const Elf64_Shdr *names = &extension->sections[extension->header.e_shstrndx];
    header.sh_name = (uint32_t)(names->sh_size + extension->section_names.size);
    extension->sections[extension->section_count++] = header;
    buffer_append(&extension->section_names, name, strlen(name) + 1);
}

struct elf_place elf_add_section(struct elf_extension *extension, const char *name, uint32_t flags,
                                 uint64_t size)
{
    struct elf_place place = elf_allocate(extension, flags, size, ELF_SECTION_ALIGNMENT);
    Elf64_Shdr header = {
        .sh_type = SHT_PROGBITS,
        .sh_flags = SHF_ALLOC | (flags & PF_W ? SHF_WRITE : 0) | (flags & PF_X ? SHF_EXECINSTR : 0),
        .sh_addr = place.address,
        .sh_offset = place.offset,
        .sh_size = size,
        .sh_addralign = ELF_SECTION_ALIGNMENT,
    };
    elf_add_section_header(extension, name, header);
    return place;
}

void elf_add_last_code(struct elf_extension *extension, const char *name, uint64_t size)
{
    extension->last_code.name = name;
    extension->last_code.size = size;
}

void elf_overwrite(struct elf_extension *extension, uint64_t address, const void *bytes,
                   size_t size)
{
    const struct elf_image *image = extension->image;
    elf_write_bytes(&extension->writes, elf_offset_of(image, elf_at(image, address, size)), bytes,
                    size);
}

void elf_set_pointer(struct elf_extension *extension, uint64_t slot, uint64_t target)
{
    const struct elf_image *image = extension->image;
    elf_write_edit(&extension->writes, elf_offset_of(image, elf_pointer_source(image, slot)),
                   &target, sizeof target);
}

void elf_move_section(struct elf_extension *extension, uint32_t type, uint64_t address,
                      struct elf_place place, uint64_t size)
{
    const struct elf_image *image = extension->image;
    for (size_t i = 0; i < image->section_count; i++) {
        const Elf64_Shdr *old = &image->sections[i];
        if (old->sh_type != type || old->sh_addr != address || !(old->sh_flags & SHF_ALLOC)
            || i == image->header.e_shstrndx)
            continue;
        extension->sections[i].sh_addr = place.address;
        extension->sections[i].sh_offset = place.offset;
        extension->sections[i].sh_size = size;
    }
}

void elf_move_segment(struct elf_extension *extension, uint32_t type, struct elf_place place,
                      uint64_t size)
{
    for (size_t i = 0; i < extension->segment_count; i++) {
        Elf64_Phdr *segment = &extension->segments[i];
        if (segment->p_type != type)
            continue;
        segment->p_offset = place.offset;
        segment->p_vaddr = segment->p_paddr = place.address;
        segment->p_filesz = segment->p_memsz = size;
    }
}
