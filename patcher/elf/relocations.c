#include "elf/tables.h"

#include <string.h>

#define ROWS_PER_RELEASE (1U << 17)

static struct elf_relocation_rows rows_of(const struct elf_image *image, int64_t address_tag,
                                          int64_t size_tag)
{
    uint64_t size = elf_dynamic_value(image, size_tag);
    const uint8_t *rows = elf_at(image, elf_dynamic_value(image, address_tag), size);
    if (!rows || size / sizeof(Elf64_Rela) > ELF_MAX_ROWS)
        return (struct elf_relocation_rows){0};
    return (struct elf_relocation_rows){rows, size / sizeof(Elf64_Rela)};
}

static size_t count_relative(const struct elf_image *image, struct elf_relocation_rows rows)
{
    uint64_t count = elf_dynamic_value(image, DT_RELACOUNT);
    return count < rows.left ? count : rows.left;
}

struct elf_relocations elf_symbol_relocations(const struct elf_image *image)
{
    struct elf_relocations walk = {
        image, {rows_of(image, DT_RELA, DT_RELASZ), rows_of(image, DT_JMPREL, DT_PLTRELSZ)}};
    size_t skipped = count_relative(image, walk.tables[0]);
    if (skipped) {
        walk.tables[0].next += skipped * sizeof(Elf64_Rela);
        walk.tables[0].left -= skipped;
    }
    return walk;
}

bool elf_next_relocation(struct elf_relocations *walk, Elf64_Rela *row)
{
    struct elf_relocation_rows *rows = &walk->tables[walk->tables[0].left ? 0 : 1];
    if (!rows->left)
        return false;
    if (rows->left-- % ROWS_PER_RELEASE == 0)
        elf_release(walk->image);
    memcpy(row, rows->next, sizeof *row);
    rows->next += sizeof *row;
    return true;
}

static const uint8_t *find_sorted(const struct elf_image *image, uint64_t slot, Elf64_Rela *row)
{
    struct elf_relocation_rows rows = rows_of(image, DT_RELA, DT_RELASZ);
    for (size_t low = 0, high = count_relative(image, rows); low < high;) {
        size_t middle = low + (high - low) / 2;
        memcpy(row, rows.next + middle * sizeof *row, sizeof *row);
        if (row->r_offset == slot)
            return rows.next + middle * sizeof *row;
        if (row->r_offset < slot)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

/* Where the slot's relocation lies in the file, or NULL. */
static const uint8_t *find_relocation(const struct elf_image *image, uint64_t slot, Elf64_Rela *row)
{
    const uint8_t *found = find_sorted(image, slot, row);
    for (struct elf_relocations walk = elf_symbol_relocations(image); !found;) {
        const uint8_t *next = walk.tables[walk.tables[0].left ? 0 : 1].next;
        if (!elf_next_relocation(&walk, row))
            break;
        found = row->r_offset == slot ? next : NULL;
    }
    return found;
}

/* An even word is a slot; each odd word after it is a bitmap of the next 63. */
static bool in_relr(const struct elf_image *image, uint64_t slot)
{
    uint64_t size = elf_dynamic_value(image, DT_RELRSZ);
    const uint8_t *words = elf_at(image, elf_dynamic_value(image, DT_RELR), size);
    uint64_t next = 0;
    for (uint64_t at = 0; words && at + 8 <= size && next <= slot; at += 8) {
        uint64_t word = 0;
        memcpy(&word, words + at, sizeof word);
        uint64_t bit = (slot - next) / 8;
        if (word & 1 ? slot % 8 == 0 && bit < 63 && word >> (bit + 1) & 1 : word == slot)
            return true;
        next = word & 1 ? next + UINT64_C(63) * 8 : word + 8;
    }
    return false;
}

bool elf_pointer_at(const struct elf_image *image, uint64_t slot, uint64_t *target)
{
    const void *stored = elf_at(image, slot, sizeof *target);
    Elf64_Rela row;
    if (!stored)
        return false;
    if (find_relocation(image, slot, &row)) {
        *target = (uint64_t)row.r_addend;
        return ELF64_R_TYPE(row.r_info) == image->arch->relative_relocation;
    }
    memcpy(target, stored, sizeof *target);
    return image->header.e_type == ET_EXEC ? elf_load_at(image, *target) != NULL
                                           : in_relr(image, slot);
}

const void *elf_pointer_source(const struct elf_image *image, uint64_t slot)
{
    Elf64_Rela row;
    const uint8_t *found = find_relocation(image, slot, &row);
    return found ? found + offsetof(Elf64_Rela, r_addend) : elf_at(image, slot, sizeof slot);
}
