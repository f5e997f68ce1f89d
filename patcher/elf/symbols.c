#include "elf/tables.h"

#include <string.h>

/* Names lie all over their table, and each one read can map 64 KiB of it. */
#define SYMBOLS_PER_RELEASE 256
#define SMALL_STRING_TABLE (16U << 20)
#define ROWS_PER_RELEASE (1U << 17)

static bool word_at(const struct elf_image *image, uint64_t address, uint32_t *word)
{
    const void *bytes = elf_at(image, address, sizeof *word);
    if (bytes)
        memcpy(word, bytes, sizeof *word);
    return bytes != NULL;
}

/* The last hashed symbol ends the chain of the highest bucket. 0 if nothing is hashed. */
static uint64_t count_by_gnu_hash(const struct elf_image *image, uint64_t address)
{
    struct {
        uint32_t bucket_count, first_hashed, bloom_count, bloom_shift;
    } header;
    if (!elf_copy(image, address, &header, sizeof header) || header.bucket_count > ELF_MAX_ROWS)
        return 0;

    uint64_t buckets = address + sizeof header + (uint64_t)header.bloom_count * 8;
    uint32_t last = 0;
    uint32_t word = 0;
    for (uint64_t i = 0; i < header.bucket_count && word_at(image, buckets + i * 4, &word); i++)
        last = word > last ? word : last;
    if (last == 0 || last < header.first_hashed)
        return 0;

    uint64_t chains = buckets + (uint64_t)header.bucket_count * 4;
    for (uint64_t i = last; i < ELF_MAX_ROWS; i++)
        if (!word_at(image, chains + (i - header.first_hashed) * 4, &word) || word & 1)
            return i + 1;
    return 0;
}

static uint64_t count_by_relocations(const struct elf_image *image)
{
    uint64_t count = 0;
    struct elf_relocations walk = elf_symbol_relocations(image);
    for (Elf64_Rela row; elf_next_relocation(&walk, &row);)
        count = ELF64_R_SYM(row.r_info) >= count ? ELF64_R_SYM(row.r_info) + 1 : count;
    return count;
}

/* Works out the number of symbols, which no dynamic entry gives. */
static uint64_t count_dynamic_symbols(const struct elf_image *image)
{
    for (size_t i = 0; i < image->section_count; i++)
        if (image->sections[i].sh_type == SHT_DYNSYM
            && image->sections[i].sh_addr == elf_dynamic_value(image, DT_SYMTAB))
            return image->sections[i].sh_size / sizeof(Elf64_Sym);

    uint32_t chain_count = 0;
    if (elf_dynamic(image, DT_HASH)
        && word_at(image, elf_dynamic_value(image, DT_HASH) + 4, &chain_count))
        return chain_count;

    uint64_t count = 0;
    if (elf_dynamic(image, DT_GNU_HASH))
        count = count_by_gnu_hash(image, elf_dynamic_value(image, DT_GNU_HASH));
    return count ? count : count_by_relocations(image);
}

struct elf_symbols elf_symbols(const struct elf_image *image)
{
    uint64_t count = elf_dynamic(image, DT_SYMTAB) ? count_dynamic_symbols(image) : 0;
    uint64_t strings_size = elf_dynamic_value(image, DT_STRSZ);
    struct elf_symbols walk = {
        .image = image,
        .rows = elf_at(image, elf_dynamic_value(image, DT_SYMTAB), count * sizeof(Elf64_Sym)),
        .strings = elf_at(image, elf_dynamic_value(image, DT_STRTAB), strings_size),
    };
    if (!walk.rows || !walk.strings || count > ELF_MAX_ROWS)
        return walk;

    /* The strings end at their last NUL, since patchelf fills the end of a table with X. */
    const char *end = memrchr(walk.strings, '\0', strings_size);
    walk.strings_size = end ? (uint64_t)(end - walk.strings) + 1 : 0;
    walk.count = count;
    return walk;
}

bool elf_next_symbol(struct elf_symbols *walk)
{
    if (walk->next >= walk->count)
        return false;
    memcpy(&walk->symbol, walk->rows + walk->next * sizeof walk->symbol, sizeof walk->symbol);
    walk->name =
        walk->symbol.st_name < walk->strings_size ? walk->strings + walk->symbol.st_name : "";
    size_t period =
        walk->strings_size > SMALL_STRING_TABLE ? SYMBOLS_PER_RELEASE : ROWS_PER_RELEASE;
    if (++walk->next % period == 0)
        elf_release(walk->image);
    return true;
}

static bool has_symbol(const struct elf_image *image, const char *name, bool defined)
{
    for (struct elf_symbols walk = elf_symbols(image); elf_next_symbol(&walk);)
        if ((walk.symbol.st_shndx != SHN_UNDEF) == defined && strcmp(walk.name, name) == 0)
            return true;
    return false;
}

bool elf_imports(const struct elf_image *image, const char *name)
{
    return has_symbol(image, name, false);
}

bool elf_defines(const struct elf_image *image, const char *name)
{
    return has_symbol(image, name, true);
}
