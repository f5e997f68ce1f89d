#include "elf/extension.h"

#include "base/text.h"

#define MAX_STEPS 32
#define MAX_SLIDE (64U << 10)

/* Tables that only the loader reads, and finds through one dynamic entry. */
static const struct loader_table {
    uint32_t type;
    int64_t address_tag;
    int64_t size_tag;
} loader_tables[] = {
    {SHT_HASH, DT_HASH, 0},         {SHT_GNU_HASH, DT_GNU_HASH, 0},
    {SHT_DYNSYM, DT_SYMTAB, 0},     {SHT_GNU_versym, DT_VERSYM, 0},
    {SHT_GNU_verdef, DT_VERDEF, 0}, {SHT_GNU_verneed, DT_VERNEED, 0},
    {SHT_RELA, DT_RELA, DT_RELASZ}, {SHT_RELA, DT_JMPREL, DT_PLTRELSZ},
    {SHT_RELR, DT_RELR, DT_RELRSZ},
};

/* Sections that linkers and C libraries put there. Any other note may be a program's variable. */
static const char *const sliding_names[] = {".interp", ".note.gnu.", ".note.ABI-tag",
                                            ".note.package", ".note.go."};

struct room_step {
    const Elf64_Shdr *section;
    const struct loader_table *table; /* set if it moves out */
    uint64_t offset, size;
    uint64_t distance; /* set if it slides */
};

struct room {
    const struct elf_image *image;
    uint64_t passed;        /* everything before this offset has been dealt with */
    uint64_t needed;        /* and everything before this one must be */
    const Elf64_Phdr *load; /* that holds the headers */
    struct room_step steps[MAX_STEPS];
    size_t step_count;
};

static bool within(uint64_t offset, uint64_t size, uint64_t start, uint64_t length)
{
    return offset >= start && size <= length && offset - start <= length - size;
}

static const Elf64_Shdr *next_in_the_way(const struct room *room)
{
    const Elf64_Shdr *first = NULL;
    for (size_t i = 0; i < room->image->section_count; i++) {
        const Elf64_Shdr *section = &room->image->sections[i];
        if (elf_section_has_bytes(section) && section->sh_offset < room->needed
            && section->sh_offset + section->sh_size > room->passed
            && (!first || section->sh_offset < first->sh_offset))
            first = section;
    }
    return first;
}

static const struct loader_table *loader_table_of(const struct elf_image *image,
                                                  const Elf64_Shdr *section)
{
    for (size_t i = 0; i < COUNT_OF(loader_tables); i++) {
        const struct loader_table *table = &loader_tables[i];
        if (section->sh_type == table->type
            && section->sh_addr == elf_dynamic_value(image, table->address_tag)
            && (!table->size_tag || section->sh_size == elf_dynamic_value(image, table->size_tag)))
            return table;
    }
    return NULL;
}

/* The dynamic strings and the dynamic table can be written anew. */
static bool is_rewritten(const struct elf_image *image, const Elf64_Shdr *section)
{
    return section->sh_type == SHT_DYNAMIC
        || (section->sh_type == SHT_STRTAB
            && section->sh_addr == elf_dynamic_value(image, DT_STRTAB));
}

static bool may_slide(const struct elf_image *image, const Elf64_Shdr *section)
{
    for (size_t i = 0; i < COUNT_OF(sliding_names); i++)
        if (text_starts_with(elf_section_name(image, section), sliding_names[i]))
            return true;
    return false;
}

/* The notes of one segment must stay together. */
static bool plan_slide(struct room *room, struct room_step *step)
{
    const struct elf_image *image = room->image;
    for (size_t i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        if (segment->p_type == PT_NOTE && segment->p_offset == step->offset
            && segment->p_filesz > step->size)
            step->size = segment->p_filesz;
    }
    if (step->size > MAX_SLIDE || !elf_at_offset(image, step->offset, step->size))
        return false;
    for (size_t i = 0; i < image->section_count; i++) {
        const Elf64_Shdr *section = &image->sections[i];
        if (elf_section_has_bytes(section)
            && within(section->sh_offset, 1, step->offset, step->size)
            && !may_slide(image, section))
            return false;
    }
    step->distance = elf_align(room->needed - step->offset, sizeof(uint64_t));
    room->needed = step->offset + step->distance + step->size;
    return true;
}

static bool plan_step(struct room *room, const Elf64_Shdr *section)
{
    const struct elf_image *image = room->image;
    const void *loaded = elf_at(image, section->sh_addr, section->sh_size);
    if (room->step_count == MAX_STEPS || section->sh_offset < room->passed || !loaded
        || elf_offset_of(image, loaded) != section->sh_offset)
        return false;

    struct room_step *step = &room->steps[room->step_count++];
    *step = (struct room_step){section, loader_table_of(image, section), section->sh_offset,
                               section->sh_size, 0};
    bool planned = step->table || is_rewritten(image, section) || plan_slide(room, step);
    room->passed = step->offset + step->size;
    return planned;
}

static const Elf64_Phdr *load_of(const struct elf_image *image, uint64_t offset, uint64_t size)
{
    for (size_t i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        if (segment->p_type == PT_LOAD
            && within(offset, size, segment->p_offset, segment->p_filesz))
            return segment;
    }
    return NULL;
}

/* Section headers may have been emptied or falsified; the loader's own tables show it. */
static bool sections_are_credible(const struct elf_image *image)
{
    for (size_t i = 0; i < image->section_count; i++)
        if (image->sections[i].sh_type == SHT_STRTAB && is_rewritten(image, &image->sections[i]))
            return true;
    return false;
}

static bool plan_room(struct room *room)
{
    const struct elf_image *image = room->image;
    uint64_t start = image->header.e_phoff;
    room->passed = start + image->segment_count * sizeof(Elf64_Phdr);
    room->needed = room->passed + ELF_NEW_SEGMENTS * sizeof(Elf64_Phdr);
    if (!sections_are_credible(image))
        return false;
    for (const Elf64_Shdr *section; (section = next_in_the_way(room));)
        if (!plan_step(room, section))
            return false;
    room->load = load_of(image, start, room->needed - start);
    return room->load != NULL;
}

static void slide(struct elf_extension *extension, const struct room_step *step)
{
    const struct elf_image *image = extension->image;
    elf_write_bytes(&extension->writes, step->offset + step->distance, image->bytes + step->offset,
                    step->size);

    for (size_t i = 0; i < image->section_count; i++) {
        const Elf64_Shdr *old = &image->sections[i];
        if (elf_section_has_bytes(old)
            && within(old->sh_offset, old->sh_size, step->offset, step->size)) {
            extension->sections[i].sh_offset += step->distance;
            extension->sections[i].sh_addr += step->distance;
        }
    }
    for (size_t i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *old = &image->segments[i];
        if (old->p_type != PT_LOAD && old->p_filesz
            && within(old->p_offset, old->p_filesz, step->offset, step->size)) {
            extension->segments[i].p_offset += step->distance;
            extension->segments[i].p_vaddr += step->distance;
            extension->segments[i].p_paddr += step->distance;
        }
    }
}

static void move_out(struct elf_extension *extension, const struct room_step *step)
{
    struct elf_place place = elf_allocate(extension, PF_R, step->size, sizeof(uint64_t));
    elf_write_copy(&extension->writes, place.offset, step->offset, step->size, 0);
    elf_move_section(extension, step->table->type, step->section->sh_addr, place, step->size);
    elf_set_dynamic(extension, step->table->address_tag, place.address);
}

/*
 * In a program at a fixed address, patchelf packs the tables that it changes before the first
 * PROGBITS section, and adds a writable segment only if they do not fit there. The tables that have
 * moved out leave space for the dynamic table, which would then be read-only. An empty section
 * keeps patchelf out of that space.
 */
static void add_fence(struct elf_extension *extension, const struct room *room)
{
    Elf64_Shdr fence = {
        .sh_type = SHT_PROGBITS,
        .sh_flags = SHF_ALLOC,
        .sh_addr = room->load->p_vaddr + (room->needed - room->load->p_offset),
        .sh_offset = room->needed,
        .sh_addralign = 1,
    };
    elf_add_section_header(extension, ".cupatch.fence", fence);
}

bool elf_make_room(struct elf_extension *extension)
{
    struct room room = {.image = extension->image};
    if (!plan_room(&room))
        return false;

    for (const struct room_step *step = room.steps; step < room.steps + room.step_count; step++) {
        if (step->distance)
            slide(extension, step);
        else if (step->table)
            move_out(extension, step);
        else if (step->section->sh_type == SHT_DYNAMIC)
            extension->dynamic_displaced = true;
        else
            extension->strings_displaced = true;
    }
    if (extension->header.e_type == ET_EXEC)
        add_fence(extension, &room);
    return true;
}
