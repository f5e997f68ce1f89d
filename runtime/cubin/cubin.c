#include "cubin/internal.h"

#include <string.h>

#include "base/text.h"

#define MACHINE_CUDA 190
#define FIRST_NEW_ABI 8
#define OLD_ABI_ONE_GPU 0x800
#define COMPATIBILITY_SECTION (SHT_LOPROC + 0x86)
#define COMPATIBILITY_ONE_GPU 0x09
#define SYMBOL_OF_DEVICE_OBJECT 13 /* stands for STT_OBJECT until the cubin is linked */
#define SYMBOL_IS_KERNEL 0x10
#define SYMBOL_IS_MANAGED 0x04
#define MAX_PARAMETERS 32768

static bool fits(const struct cubin *cubin, uint64_t offset, uint64_t size)
{
    return offset <= cubin->size && size <= cubin->size - offset;
}

static Elf64_Shdr section_header(const struct cubin *cubin, size_t index)
{
    Elf64_Shdr header = {0};
    if (index < cubin->section_count)
        memcpy(&header, cubin->bytes + cubin->header.e_shoff + index * sizeof header,
               sizeof header);
    return header;
}

/* Whether a section lies in the file. One of NVIDIA's own types need not: those stand for zeroed
 * variables too. */
static bool has_bytes(const struct cubin *cubin, const Elf64_Shdr *header)
{
    return header->sh_type != SHT_NULL && header->sh_type != SHT_NOBITS
        && fits(cubin, header->sh_offset, header->sh_size);
}

static const char *string_at(const struct cubin *cubin, size_t table, uint32_t offset)
{
    Elf64_Shdr header = section_header(cubin, table);
    return offset < header.sh_size ? cubin->bytes + header.sh_offset + offset : "";
}

struct cubin_section cubin_section(const struct cubin *cubin, size_t index)
{
    struct cubin_section section = {section_header(cubin, index), "", "", 0};
    if (index < cubin->section_count)
        section.name = string_at(cubin, cubin->section_names, section.header.sh_name);
    if (has_bytes(cubin, &section.header)) {
        section.bytes = cubin->bytes + section.header.sh_offset;
        section.size = section.header.sh_size;
    }
    return section;
}

static size_t section_of_symbol(const struct cubin *cubin, const struct cubin_symbol *symbol)
{
    uint32_t index = symbol->entry.st_shndx < SHN_LORESERVE ? symbol->entry.st_shndx : 0;
    if (symbol->entry.st_shndx == SHN_XINDEX) {
        struct cubin_section wide = cubin_section(cubin, cubin->symbol_sections);
        if (symbol->index < wide.size / sizeof index)
            memcpy(&index, wide.bytes + symbol->index * sizeof index, sizeof index);
    }
    return index < cubin->section_count ? index : 0;
}

struct cubin_symbol cubin_symbol(const struct cubin *cubin, size_t index)
{
    struct cubin_symbol symbol = {.name = ""};
    if (index >= cubin->symbol_count)
        return symbol;
    Elf64_Shdr table = section_header(cubin, cubin->symbols);
    memcpy(&symbol.entry, cubin->bytes + table.sh_offset + index * sizeof symbol.entry,
           sizeof symbol.entry);
    symbol.name = string_at(cubin, table.sh_link, symbol.entry.st_name);
    symbol.index = index;
    symbol.section = section_of_symbol(cubin, &symbol);
    return symbol;
}

static bool is_string_table(const struct cubin *cubin, size_t index)
{
    Elf64_Shdr header = section_header(cubin, index);
    return has_bytes(cubin, &header) && header.sh_size > 0
        && cubin->bytes[header.sh_offset + header.sh_size - 1] == '\0';
}

static bool read_header(struct cubin *cubin, struct error *error)
{
    Elf64_Ehdr *header = &cubin->header;
    if (!fits(cubin, 0, sizeof *header) || memcmp(cubin->bytes, ELFMAG, SELFMAG) != 0)
        return error_set(error, "not a cubin");
    memcpy(header, cubin->bytes, sizeof *header);
    if (header->e_machine != MACHINE_CUDA || header->e_ident[EI_CLASS] != ELFCLASS64
        || header->e_shentsize != sizeof(Elf64_Shdr))
        return error_set(error, "an ELF file, but not a 64-bit cubin");

    cubin->section_count = fits(cubin, header->e_shoff, sizeof(Elf64_Shdr));
    Elf64_Shdr first = section_header(cubin, 0);
    cubin->section_count = header->e_shnum ? header->e_shnum : (uint32_t)first.sh_size;
    cubin->section_names = header->e_shstrndx == SHN_XINDEX ? first.sh_link : header->e_shstrndx;
    if (cubin->section_count == 0
        || !fits(cubin, header->e_shoff, cubin->section_count * sizeof first)
        || !fits(cubin, header->e_phoff, (uint64_t)header->e_phnum * sizeof(Elf64_Phdr)))
        return error_set(error, "the cubin is cut short at byte %zu", cubin->size);

    bool new_abi = header->e_ident[EI_ABIVERSION] >= FIRST_NEW_ABI;
    cubin->architecture = (new_abi ? header->e_flags >> 8 : header->e_flags) & 0xff;
    cubin->suffix = !new_abi && header->e_flags & OLD_ABI_ONE_GPU ? 'a' : 0;
    cubin->relocatable = header->e_type == ET_REL;
    return true;
}

static bool check_sections(struct cubin *cubin, struct error *error)
{
    for (size_t i = 1; i < cubin->section_count; i++) {
        Elf64_Shdr header = section_header(cubin, i);
        bool needs_bytes = header.sh_type != SHT_NULL && header.sh_type != SHT_NOBITS
                        && header.sh_type <= CUBIN_CALL_GRAPH;
        if (needs_bytes && !has_bytes(cubin, &header))
            return error_set(error, "the cubin ends at byte %zu, inside section %zu", cubin->size,
                             i);
        if (header.sh_type == SHT_SYMTAB)
            cubin->symbols = i;
        else if (header.sh_type == SHT_SYMTAB_SHNDX && !cubin->symbol_sections)
            cubin->symbol_sections = i;
    }
    Elf64_Shdr symbols = section_header(cubin, cubin->symbols);
    if (!is_string_table(cubin, cubin->section_names)
        || (cubin->symbols && !is_string_table(cubin, symbols.sh_link)))
        return error_set(error, "the cubin's names are damaged");
    cubin->symbol_count = cubin->symbols ? symbols.sh_size / sizeof(Elf64_Sym) : 0;
    return true;
}

static void read_suffix(struct cubin *cubin)
{
    for (size_t i = 1; i < cubin->section_count; i++) {
        if (section_header(cubin, i).sh_type != COMPATIBILITY_SECTION)
            continue;
        struct cubin_section section = cubin_section(cubin, i);
        struct cubin_record record;
        for (size_t cursor = 0; cubin_next_record(&section, &cursor, &record);) {
            if (record.attribute == COMPATIBILITY_ONE_GPU && cubin_word(&record, 0))
                cubin->suffix = 'a';
        }
        return;
    }
}

bool cubin_open(struct cubin *cubin, const void *bytes, size_t size, struct error *error)
{
    *cubin = (struct cubin){.bytes = bytes, .size = size};
    if (!read_header(cubin, error) || !check_sections(cubin, error))
        return false;
    read_suffix(cubin);
    return true;
}

struct cubin_symbol cubin_find_symbol(const struct cubin *cubin, const char *name)
{
    for (size_t i = 1; i < cubin->symbol_count; i++) {
        struct cubin_symbol symbol = cubin_symbol(cubin, i);
        if (strcmp(symbol.name, name) == 0)
            return symbol;
    }
    return (struct cubin_symbol){.name = ""};
}

bool cubin_imports(const struct cubin *cubin, const char *name)
{
    struct cubin_symbol symbol = cubin_find_symbol(cubin, name);
    return symbol.index && symbol.entry.st_shndx == SHN_UNDEF;
}

bool cubin_is_kernel(const struct cubin_symbol *symbol)
{
    return ELF64_ST_TYPE(symbol->entry.st_info) == STT_FUNC && symbol->section
        && symbol->entry.st_other & SYMBOL_IS_KERNEL;
}

void cubin_kernels(const struct cubin *cubin, struct cubin_kernels *out)
{
    size_t *info_of_code = calloc(cubin->section_count, sizeof *info_of_code);
    array_clear(out);
    out->failed = !info_of_code;
    for (size_t i = 1; !out->failed && i < cubin->section_count; i++) {
        Elf64_Shdr header = section_header(cubin, i);
        if (header.sh_type == CUBIN_INFO && header.sh_info < cubin->section_count)
            info_of_code[header.sh_info] = i;
    }
    for (size_t i = 0; !out->failed && i < cubin->symbol_count; i++) {
        struct cubin_symbol symbol = cubin_symbol(cubin, i);
        if (cubin_is_kernel(&symbol))
            array_push(out, {symbol.name, info_of_code[symbol.section]});
    }
    free(info_of_code);
}

bool cubin_next_variable(const struct cubin *cubin, size_t *cursor, struct cubin_variable *variable)
{
    while (*cursor < cubin->symbol_count) {
        struct cubin_symbol symbol = cubin_symbol(cubin, (*cursor)++);
        unsigned type = ELF64_ST_TYPE(symbol.entry.st_info);
        const char *section = cubin_section(cubin, symbol.section).name;
        bool constant = strcmp(section, ".nv.constant3") == 0;
        if ((type != STT_OBJECT && type != SYMBOL_OF_DEVICE_OBJECT)
            || !(constant || text_starts_with(section, ".nv.global")))
            continue;
        *variable = (struct cubin_variable){symbol.name, symbol.entry.st_size, CUBIN_CONSTANT};
        if (!constant)
            variable->space =
                symbol.entry.st_other & SYMBOL_IS_MANAGED ? CUBIN_MANAGED : CUBIN_DEVICE;
        return true;
    }
    return false;
}

/* A record is a form, an attribute and 16 bits: its value, or the size of one that follows. */
bool cubin_next_record(const struct cubin_section *info, size_t *cursor,
                       struct cubin_record *record)
{
    struct {
        uint8_t form;
        uint8_t attribute;
        uint16_t value;
    } head;
    if (info->size - *cursor < sizeof head)
        return false;
    const char *start = info->bytes + *cursor;
    memcpy(&head, start, sizeof head);
    size_t following = head.form == CUBIN_RECORD_SIZED ? head.value : 0;
    if (following > info->size - *cursor - sizeof head)
        return false;
    *record = (struct cubin_record){head.attribute, start + sizeof head, following};
    if (head.form != CUBIN_RECORD_SIZED) {
        record->bytes -= sizeof head.value;
        record->size = head.form == CUBIN_RECORD_BYTE ? 1 : sizeof head.value;
    }
    *cursor += sizeof head + following;
    return true;
}

uint32_t cubin_word(const struct cubin_record *record, size_t index)
{
    uint32_t word = 0;
    size_t at = index * sizeof word;
    if (at < record->size)
        memcpy(&word, record->bytes + at,
               record->size - at < sizeof word ? record->size - at : sizeof word);
    return word;
}

struct cubin_symbol cubin_described(const struct cubin *cubin, const struct cubin_section *info)
{
    size_t code = info->header.sh_type == CUBIN_INFO ? info->header.sh_info : 0;
    return cubin_symbol(cubin,
                        code ? section_header(cubin, code).sh_info & CUBIN_FUNCTION_OF_CODE : 0);
}

static void add_parameter(struct cubin_parameters *out, const struct cubin_record *record)
{
    uint32_t place = cubin_word(record, 1);
    uint32_t shape = cubin_word(record, 2);
    struct cubin_parameter parameter = {
        .offset = place >> 16,
        .size = record->attribute == CUBIN_PARAMETER ? shape >> 18 : shape & 0xffff,
    };
    size_t index = (place & 0xffff) % MAX_PARAMETERS;
    if (index < out->count || array_extend(out, index + 1 - out->count))
        out->items[index] = parameter;
}

void cubin_parameters(const struct cubin *cubin, const struct cubin_kernel *kernel,
                      struct cubin_parameters *out)
{
    struct cubin_section info = cubin_section(cubin, kernel->info);
    struct cubin_record record;
    array_clear(out);
    for (size_t cursor = 0; cubin_next_record(&info, &cursor, &record);) {
        if (record.attribute == CUBIN_PARAMETER || record.attribute == CUBIN_WIDE_PARAMETER)
            add_parameter(out, &record);
    }
}
