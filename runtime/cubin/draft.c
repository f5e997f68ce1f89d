#include "cubin/internal.h"

#include <string.h>

/* An edit adds fewer than this. Beyond SHN_LORESERVE, sections are numbered another way. */
#define SPARE_SECTIONS 32
#define CODE_ALIGNMENT 128

bool draft_open(struct cubin_draft *draft, const struct cubin *original, struct error *error)
{
    *draft = (struct cubin_draft){.original = original};
    if (!original->symbols)
        return error_set(error, "it has no symbols");
    if (original->section_count + SPARE_SECTIONS >= SHN_LORESERVE || original->symbol_sections)
        return error_set(error, "it has too many sections to take more");
    if (!array_extend(&draft->sections, original->section_count))
        return error_set(error, "out of memory");

    for (size_t i = 0; i < original->section_count; i++) {
        struct cubin_section section = cubin_section(original, i);
        if (!cubin_is_second_copy(&section))
            draft->sections.items[i].header = section.header;
    }
    return true;
}

void draft_free(struct cubin_draft *draft)
{
    ARRAY_EACH (section, &draft->sections)
        buffer_free(&section->bytes);
    array_free(&draft->sections);
}

struct buffer *draft_edit(struct cubin_draft *draft, size_t section)
{
    struct draft_section *edit = &draft->sections.items[section];
    if (!edit->edited) {
        struct cubin_section old = cubin_section(draft->original, section);
        buffer_append(&edit->bytes, old.bytes, old.size);
        edit->edited = true;
    }
    return &edit->bytes;
}

size_t draft_find_section(const struct cubin_draft *draft, const char *name)
{
    for (size_t i = 1; i < draft->original->section_count; i++) {
        if (strcmp(cubin_section(draft->original, i).name, name) == 0)
            return i;
    }
    return 0;
}

static uint32_t add_name(struct cubin_draft *draft, size_t table, const char *name)
{
    struct buffer *names = draft_edit(draft, table);
    size_t offset = names->size;
    buffer_append(names, name, strlen(name) + 1);
    return (uint32_t)offset;
}

size_t draft_add_section(struct cubin_draft *draft, const char *name, Elf64_Shdr header)
{
    header.sh_name = add_name(draft, draft->original->section_names, name);
    struct draft_section section = {header, .edited = header.sh_type != SHT_NOBITS};
    return array_push(&draft->sections, section) ? draft->sections.count - 1 : 0;
}

uint32_t draft_add_symbol(struct cubin_draft *draft, const char *name, Elf64_Sym entry)
{
    size_t table = draft->original->symbols;
    entry.st_name = add_name(draft, cubin_section(draft->original, table).header.sh_link, name);
    struct buffer *symbols = draft_edit(draft, table);
    size_t index = symbols->size / sizeof entry;
    buffer_truncate(symbols, index * sizeof entry);
    buffer_append(symbols, &entry, sizeof entry);
    return (uint32_t)index;
}

static size_t align(struct buffer *out)
{
    buffer_extend(out, -out->size % CODE_ALIGNMENT);
    return out->size;
}

/* Appends the header tables. The driver is given no size, and takes the image to end with them. */
static void write_tables(const struct cubin_draft *draft, struct buffer *out)
{
    const struct cubin *original = draft->original;
    Elf64_Ehdr header = original->header;
    header.e_shoff = align(out);
    header.e_shnum = (uint16_t)draft->sections.count;
    ARRAY_EACH (section, &draft->sections)
        buffer_append(out, &section->header, sizeof(Elf64_Shdr));

    header.e_phoff = header.e_phnum ? out->size : 0;
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        memcpy(&segment, original->bytes + original->header.e_phoff + i * sizeof segment,
               sizeof segment);
        if (segment.p_offset == original->header.e_phoff)
            segment.p_offset = header.e_phoff;
        buffer_append(out, &segment, sizeof segment);
    }
    if (!out->failed)
        memcpy(out->data, &header, sizeof header);
}

bool draft_write(struct cubin_draft *draft, struct buffer *out, struct error *error)
{
    bool failed = draft->sections.failed || draft->sections.count >= SHN_LORESERVE;
    buffer_truncate(out, 0);
    buffer_append(out, draft->original->bytes, draft->original->size);
    for (size_t i = 1; i < draft->sections.count; i++) {
        struct draft_section *section = &draft->sections.items[i];
        if (!section->edited)
            continue;
        section->header.sh_offset = align(out);
        section->header.sh_size = section->bytes.size;
        buffer_append(out, buffer_text(&section->bytes), section->bytes.size);
        failed |= section->bytes.failed;
    }
    write_tables(draft, out);
    return !(failed || out->failed) || error_set(error, "out of memory");
}
