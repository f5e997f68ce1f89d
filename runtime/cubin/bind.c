#include "cubin/internal.h"

#include <string.h>

#include "base/text.h"

/* Where each type of relocation puts which bytes of an address. */
static const struct relocation_field {
    uint32_t type;
    uint8_t at;
    uint8_t size;
    uint8_t shift;
} fields[] = {
    {2, 0, 8, 0},   /* a slot in a constant bank */
    {4, 0, 8, 0},   /* a pointer's initial value */
    {56, 4, 4, 0},  /* an instruction's operand: the low half */
    {57, 4, 4, 32}, /* and the high half */
};

size_t cubin_relocation_size(const struct cubin_section *table)
{
    return table->header.sh_type == SHT_RELA ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
}

size_t cubin_relocation_count(const struct cubin_section *table)
{
    bool relocates = table->header.sh_type == SHT_RELA || table->header.sh_type == SHT_REL;
    return relocates ? table->size / cubin_relocation_size(table) : 0;
}

struct cubin_relocation cubin_relocation(const struct cubin_section *table, size_t index)
{
    struct cubin_relocation relocation = {0};
    memcpy(&relocation, table->bytes + index * cubin_relocation_size(table),
           cubin_relocation_size(table));
    return relocation;
}

bool cubin_is_second_copy(const struct cubin_section *section)
{
    return text_starts_with(section->name, ".nv.merc.")
        || text_starts_with(section->name, ".nv.capmerc.");
}

static bool place(const struct cubin_section *target, const struct cubin_relocation *relocation,
                  bool addend_in_place, uint64_t address)
{
    const struct relocation_field *field = fields;
    while (field < fields + COUNT_OF(fields) && field->type != relocation->type)
        field++;
    if (field == fields + COUNT_OF(fields) || relocation->offset > target->size
        || target->size - relocation->offset < (size_t)field->at + field->size)
        return false;

    char *bytes = (char *)target->bytes + relocation->offset + field->at;
    uint64_t value = 0;
    if (addend_in_place)
        memcpy(&value, bytes, field->size);
    value += (address + (uint64_t)relocation->addend) >> field->shift;
    memcpy(bytes, &value, field->size);
    return true;
}

static void store_header(const struct cubin *cubin, size_t index, const Elf64_Shdr *header)
{
    memcpy((char *)cubin->bytes + cubin->header.e_shoff + index * sizeof *header, header,
           sizeof *header);
}

/* Applies the relocations against `symbol`, and closes up the others. */
static bool bind_table(const struct cubin *cubin, size_t index, const struct cubin_symbol *symbol,
                       uint64_t address, struct error *error)
{
    struct cubin_section table = cubin_section(cubin, index);
    struct cubin_section target = cubin_section(cubin, table.header.sh_info);
    size_t count = cubin_relocation_count(&table);
    if (count == 0 || !(target.header.sh_flags & SHF_ALLOC))
        return true;

    size_t size = cubin_relocation_size(&table);
    table.header.sh_size = 0;
    for (size_t i = 0; i < count; i++) {
        struct cubin_relocation relocation = cubin_relocation(&table, i);
        if (relocation.symbol != symbol->index) {
            memcpy((char *)table.bytes + table.header.sh_size, &relocation, size);
            table.header.sh_size += size;
        } else if (!place(&target, &relocation, table.header.sh_type == SHT_REL, address)) {
            return error_set(error, "a relocation of type %u cannot be bound", relocation.type);
        }
    }
    store_header(cubin, index, &table.header);
    return true;
}

static bool overlaps(const struct cubin_section *section, uint64_t offset, uint64_t size)
{
    return section->size > 0 && section->header.sh_offset < offset + size
        && offset < section->header.sh_offset + section->size;
}

/* An edit in place must not reach the tables that cubin_open has checked. */
static bool has_tables_apart(const struct cubin *cubin)
{
    size_t names[] = {cubin->section_names, cubin_section(cubin, cubin->symbols).header.sh_link};
    for (size_t i = 0; i < cubin->section_count; i++) {
        struct cubin_section section = cubin_section(cubin, i);
        if (overlaps(&section, cubin->header.e_shoff, cubin->section_count * sizeof(Elf64_Shdr)))
            return false;
        bool edited = section.header.sh_flags & SHF_ALLOC || cubin_relocation_count(&section);
        for (size_t n = 0; edited && n < COUNT_OF(names); n++) {
            Elf64_Shdr table = cubin_section(cubin, names[n]).header;
            if (overlaps(&section, table.sh_offset, table.sh_size))
                return false;
        }
    }
    return true;
}

bool cubin_bind(struct buffer *image, const char *name, uint64_t address, struct error *error)
{
    struct cubin cubin;
    if (!cubin_open(&cubin, image->data, image->size, error))
        return false;
    struct cubin_symbol symbol = cubin_find_symbol(&cubin, name);
    if (!symbol.index)
        return true;
    if (!has_tables_apart(&cubin))
        return error_set(error, "the cubin's sections overlap");

    for (size_t i = 1; i < cubin.section_count; i++) {
        struct cubin_section section = cubin_section(&cubin, i);
        if (cubin_is_second_copy(&section) && i != cubin.symbols) {
            store_header(&cubin, i, &(Elf64_Shdr){0});
        } else if (!bind_table(&cubin, i, &symbol, address, error)) {
            error_prefix(error, name);
            return false;
        }
    }
    return true;
}
