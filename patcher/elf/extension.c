#include "elf/extension.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PADDING (UINT64_C(16) << 30)

static void *copy_with_room(const void *rows, size_t count, size_t more, size_t row_size)
{
    void *copy = calloc(count + more, row_size);
    if (copy && count)
        memcpy(copy, rows, count * row_size);
    return copy;
}

static uint64_t highest_address(const struct elf_image *image)
{
    uint64_t highest = 0;
    for (size_t i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        if (segment->p_type == PT_LOAD && segment->p_vaddr + segment->p_memsz > highest)
            highest = segment->p_vaddr + segment->p_memsz;
    }
    return highest;
}

/*
 * GNU strip writes the headers right after the last loaded byte, and keeps the file sound only if
 * their address suits that offset. That cannot be had if the offset is not aligned.
 */
static uint64_t offset_that_suits_strip(const struct elf_image *image)
{
    uint64_t page = image->arch->page_size;
    const Elf64_Phdr *last = elf_load_at(image, highest_address(image) - 1);
    return last ? elf_align((last->p_offset + last->p_filesz) % page, sizeof(uint64_t)) : 0;
}

/* Adds a PT_PHDR. Without one, glibc may take the headers from a page that it cleared for .bss. */
static void add_header_segment(struct elf_extension *extension)
{
    Elf64_Phdr *segments = extension->segments;
    memmove(segments + 1, segments, extension->segment_count++ * sizeof *segments);
    segments[0] = (Elf64_Phdr){.p_type = PT_PHDR, .p_flags = PF_R, .p_align = sizeof(uint64_t)};
}

/*
 * Before 5.18, Linux takes the headers to be e_phoff bytes above the file's base address. So where
 * they go, address and offset must be as far apart as they are in the first segment.
 */
static bool move_headers(struct elf_extension *extension, struct error *error)
{
    const struct elf_image *image = extension->image;
    const Elf64_Phdr *first = elf_segment(image, PT_LOAD);
    uint64_t base = first->p_vaddr - first->p_offset;
    if (first->p_vaddr < first->p_offset || base % image->arch->page_size)
        return error_set(error, "its first segment is misaligned; the file is damaged");

    uint64_t page = image->arch->page_size;
    struct elf_place *end = &extension->end;
    *end =
        (struct elf_place){elf_align(highest_address(image), page), elf_align(image->size, page)};
    if (end->address - base > end->offset)
        extension->padding = end->address - base - end->offset;
    if (extension->padding > MAX_PADDING)
        return error_set(
            error, "its program headers cannot grow where they are, and moving them would add over "
                   "16 GiB to the file; link it with its section headers and the usual layout");
    end->offset += extension->padding + offset_that_suits_strip(image);
    end->address = base + end->offset;

    if (!elf_segment(image, PT_PHDR))
        add_header_segment(extension);
    uint64_t size = (extension->segment_count + ELF_NEW_SEGMENTS) * sizeof(Elf64_Phdr);
    struct elf_place place = elf_allocate(extension, PF_R, size, sizeof(uint64_t));
    elf_move_segment(extension, PT_PHDR, place, size);
    extension->header.e_phoff = place.offset;
    extension->headers_moved = true;
    return true;
}

bool elf_extension_begin(struct elf_extension *extension, const struct elf_image *image,
                         struct error *error)
{
    *extension = (struct elf_extension){
        .image = image,
        .end = elf_next_page(image, (struct elf_place){highest_address(image), image->size}),
        .appended = image->size - elf_image_end(image),
        .header = image->header,
        .segments = copy_with_room(image->segments, image->segment_count, ELF_NEW_SEGMENTS + 1,
                                   sizeof(Elf64_Phdr)),
        .segment_count = image->segment_count,
        .sections = copy_with_room(image->sections, image->section_count, ELF_NEW_SECTIONS,
                                   sizeof(Elf64_Shdr)),
        .section_count = image->section_count,
        .dynamic = copy_with_room(image->dynamic, image->dynamic_count, ELF_NEW_DYNAMIC + 1,
                                  sizeof(Elf64_Dyn)),
        .dynamic_count = image->dynamic_count,
    };
    if (!extension->segments || !extension->sections || !extension->dynamic)
        return error_set(error, "out of memory");
    if (image->segment_count + ELF_NEW_SEGMENTS >= ELF_MAX_SEGMENTS
        || image->section_count + ELF_NEW_SECTIONS > ELF_MAX_SECTIONS
        || image->dynamic_count + ELF_NEW_DYNAMIC >= ELF_MAX_DYNAMIC)
        return error_set(error, "its segment, section or dynamic table is too long to be extended");
    if (extension->end.address > ELF_MAX_ADDRESS / 2)
        return error_set(error, "its segments leave no addresses for more; the file is damaged");
    return elf_make_room(extension) || move_headers(extension, error);
}

/* Loaders want the PT_LOADs in address order, so the new ones follow the last of the old. */
static void write_segments(struct elf_extension *extension)
{
    Elf64_Phdr *segments = extension->segments;
    size_t count = extension->segment_count;
    size_t added = extension->added_count;
    size_t at = count;
    while (segments[at - 1].p_type != PT_LOAD)
        at--;
    memmove(segments + at + added, segments + at, (count - at) * sizeof *segments);
    memcpy(segments + at, extension->added, added * sizeof *segments);

    size_t size = (count + added) * sizeof *segments;
    for (size_t i = 0; i < count + added; i++)
        if (segments[i].p_type == PT_PHDR)
            segments[i].p_filesz = segments[i].p_memsz = size;
    extension->header.e_phnum = (uint16_t)(count + added);
    elf_write_bytes(&extension->writes, extension->header.e_phoff, segments, size);
}

static uint64_t section_names_size(const struct elf_extension *extension)
{
    return extension->image->sections[extension->header.e_shstrndx].sh_size
         + extension->section_names.size;
}

static void write_sections(struct elf_extension *extension, uint64_t names_at, uint64_t table_at)
{
    Elf64_Shdr *names = &extension->sections[extension->header.e_shstrndx];
    const struct buffer *new_names = &extension->section_names;
    elf_write_copy(&extension->writes, names_at, names->sh_offset, names->sh_size, 0);
    elf_write_bytes(&extension->writes, names_at + names->sh_size, new_names->data,
                    new_names->size);
    extension->writes.data.failed |= new_names->failed;
    names->sh_offset = names_at;
    names->sh_size += new_names->size;

    extension->header.e_shoff = table_at;
    extension->header.e_shnum = (uint16_t)extension->section_count;
    elf_write_bytes(&extension->writes, table_at, extension->sections,
                    extension->section_count * sizeof(Elf64_Shdr));
}

static void end_with_sections(struct elf_extension *extension)
{
    uint64_t names_at = extension->end.offset;
    uint64_t table_at = elf_align(names_at + section_names_size(extension), sizeof(uint64_t));
    write_sections(extension, names_at, table_at);
    extension->end.offset = table_at + extension->section_count * sizeof(Elf64_Shdr);
}

/*
 * Appended data stays where it is, for a program that knows its offset, and a copy ends the file.
 * Programs also look for it after the section headers, the last section or the last segment, so all
 * three end where the copy starts: that segment holds the headers, and that section is empty. The
 * copy keeps its offset within a page, since a program may map it.
 */
static void end_with_appended_data(struct elf_extension *extension)
{
    const struct elf_image *image = extension->image;
    uint64_t source = image->size - extension->appended;
    uint32_t flags = extension->added[extension->added_count - 1].p_flags;
    uint64_t names_at = elf_add_section(extension, ELF_END_SECTION, flags, 0).offset;

    /* The table keeps its alignment. It falls short of the data only if it did in the original. */
    uint64_t table_room = extension->section_count * sizeof(Elf64_Shdr)
                        + (source - image->header.e_shoff) % sizeof(uint64_t);
    if (extension->section_count)
        elf_allocate(extension, flags, section_names_size(extension) + table_room, 1);
    elf_allocate(extension, flags, (source - extension->end.offset) % image->arch->page_size, 1);

    if (extension->section_count) {
        Elf64_Shdr *last = &extension->sections[extension->section_count - 1];
        last->sh_addr = extension->end.address;
        last->sh_offset = extension->end.offset;
        last->sh_addralign = 1;
        write_sections(extension, names_at, extension->end.offset - table_room);
    }
    elf_write_copy(&extension->writes, extension->end.offset, source, extension->appended, 0);
    extension->end.offset += extension->appended;
}

void elf_extension_finish(struct elf_extension *extension)
{
    elf_write_dynamic(extension);
    if (extension->appended)
        end_with_appended_data(extension);
    else if (extension->section_count)
        end_with_sections(extension);
    write_segments(extension);
    elf_write_bytes(&extension->writes, 0, &extension->header, sizeof extension->header);
}

void elf_extension_free(struct elf_extension *extension)
{
    elf_writes_free(&extension->writes);
    buffer_free(&extension->section_names);
    free(extension->segments);
    free(extension->sections);
    free(extension->dynamic);
    *extension = (struct elf_extension){0};
}
