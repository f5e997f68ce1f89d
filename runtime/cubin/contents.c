#include "cubin/internal.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/demangle.h"
#include "base/map.h"
#include "base/text.h"

/* From sm_70 on, an instruction that reads a constant bank has the bank's number here. */
#define FIRST_WITH_WIDE_INSTRUCTIONS 70
#define INSTRUCTION_BYTES 16
#define BANK_SHIFT 54
#define BANK_MASK 31
#define BANK_OF_CONSTANTS 3
#define BANK_OF_ADDRESSES 4

/* In the header of a line table of DWARF 2 or 3; version 4 has a byte more before it. */
#define LINE_VERSION_AT 4
#define LINE_OPCODE_COUNT_AT 14

static uint64_t mix(uint64_t hash, const void *bytes, size_t size)
{
    return XXH64(bytes ? bytes : "", bytes ? size : 0, hash);
}

static void add_kernel(struct image_contents *contents, struct ptx_text name, uint64_t hash,
                       struct cubin_parameters parameters)
{
    ARRAY_EACH (parameter, &parameters)
        parameter->offset = UNKNOWN_OFFSET;
    uint32_t code =
        (uint32_t)mix(hash, parameters.items, parameters.count * sizeof *parameters.items);
    struct image_kernel kernel = {strndup(name.start, name.size), code ? code : 1, parameters};
    if (!kernel.symbol || !array_push(&contents->kernels, kernel)) {
        free(kernel.symbol);
        array_free(&kernel.parameters);
    }
}

static void add_variable(struct image_contents *contents, struct ptx_text name)
{
    char *symbol = strndup(name.start, name.size);
    if (symbol && !array_push(&contents->variables, symbol))
        free(symbol);
}

static void set_source(struct image_contents *contents, struct ptx_text path)
{
    const char *slash = memrchr(path.start, '/', path.size);
    size_t skipped = slash ? (size_t)(slash + 1 - path.start) : 0;
    if (skipped < path.size)
        contents->source = strndup(path.start + skipped, path.size - skipped);
}

static struct ptx_text text_of(const char *string)
{
    return (struct ptx_text){string, strlen(string)};
}

/* ---- Cubins ---- */

/* After the lengths of its opcodes come its folders, an empty name, and its files. */
static struct ptx_text first_file(const struct cubin_section *lines)
{
    const uint8_t *bytes = (const uint8_t *)lines->bytes;
    if (lines->size <= LINE_OPCODE_COUNT_AT + 1 || bytes[LINE_VERSION_AT] > 4)
        return text_of("");
    size_t at = LINE_OPCODE_COUNT_AT + (bytes[LINE_VERSION_AT] == 4);
    for (at += bytes[at]; at < lines->size && bytes[at];)
        at += strnlen(lines->bytes + at, lines->size - at) + 1;
    if (++at >= lines->size)
        return text_of("");
    return (struct ptx_text){lines->bytes + at, strnlen(lines->bytes + at, lines->size - at)};
}

/* An immediate value may look like a bank's number, which errs on the safe side. */
static bool may_read_module_banks(const struct cubin *cubin, const struct cubin_section *code)
{
    for (size_t at = 0; at + INSTRUCTION_BYTES <= code->size; at += INSTRUCTION_BYTES) {
        uint64_t word = 0;
        memcpy(&word, code->bytes + at, sizeof word);
        unsigned bank = word >> BANK_SHIFT & BANK_MASK;
        if (bank == BANK_OF_CONSTANTS || bank == BANK_OF_ADDRESSES)
            return true;
    }
    return cubin->architecture < FIRST_WITH_WIDE_INSTRUCTIONS;
}

/* A private name holds a tag of its file, so there the size has to do. */
static uint64_t mix_symbol(uint64_t hash, const struct cubin_symbol *symbol)
{
    bool tagged = strstr(symbol->name, "_GLOBAL__N_") || strstr(symbol->name, "_INTERNAL_");
    hash = mix(hash, &symbol->entry.st_size, sizeof symbol->entry.st_size);
    return tagged ? hash : mix(hash, symbol->name, strlen(symbol->name));
}

/* For a section of code, with the bank and the relocations that belong to it. */
struct section_sum {
    uint64_t hash;
    bool is_kernel;
    bool reaches_out; /* to something other than itself */
};

static void sum_relocations(struct section_sum *sum, const struct cubin *cubin,
                            const struct cubin_section *table)
{
    for (size_t i = 0; i < cubin_relocation_count(table); i++) {
        struct cubin_relocation relocation = cubin_relocation(table, i);
        struct cubin_symbol target = cubin_symbol(cubin, relocation.symbol);
        relocation.symbol = 0;
        sum->hash += mix_symbol(mix(0, &relocation, sizeof relocation), &target);
        sum->reaches_out |= target.section != table->header.sh_info;
    }
}

/* The parts are added up, since their order means nothing. */
static void sum_sections(struct section_sum *sums, const struct cubin *cubin)
{
    for (size_t i = 1; i < cubin->section_count; i++) {
        struct cubin_section section = cubin_section(cubin, i);
        size_t about = section.header.sh_info < cubin->section_count ? section.header.sh_info : 0;
        if (cubin_is_second_copy(&section))
            continue;
        if (cubin_section(cubin, about).header.sh_flags & SHF_ALLOC)
            sum_relocations(&sums[about], cubin, &section);
        if (text_starts_with(section.name, ".text."))
            sums[i].reaches_out |= may_read_module_banks(cubin, &section);
        if (text_starts_with(section.name, ".text.") || strcmp(section.name, ".nv.constant3") == 0
            || strcmp(section.name, ".nv.global.init") == 0)
            sums[i].hash += mix(0, section.bytes, section.size);
        else if (text_starts_with(section.name, ".nv.constant2"))
            sums[about].hash += mix(0, section.bytes, section.size);
    }
}

/* nvcc compiles such a kernel again in each file that uses it, and C++ has all be the same. Only a
 * template's mangled name has a result type. */
static bool is_public_template(const struct cubin_symbol *symbol)
{
    struct buffer plain = {0};
    demangle(&plain, symbol->name);
    bool is_template = text_starts_with(buffer_text(&plain), "void ");
    buffer_free(&plain);
    return is_template && ELF64_ST_BIND(symbol->entry.st_info) != STB_LOCAL;
}

static void read_kernels(struct image_contents *contents, const struct cubin *cubin,
                         struct section_sum *sums, bool in_fatbin)
{
    struct ARRAY(struct cubin_symbol) symbols = {0};
    for (size_t i = 0; i < cubin->symbol_count; i++) {
        struct cubin_symbol symbol = cubin_symbol(cubin, i);
        if (cubin_is_kernel(&symbol) && array_push(&symbols, symbol))
            sums[symbol.section].is_kernel = true;
    }
    uint64_t shared = 0;
    for (size_t i = 0; i < cubin->section_count; i++)
        shared += sums[i].is_kernel ? 0 : sums[i].hash;

    struct cubin_kernels kernels = {0};
    cubin_kernels(cubin, &kernels);
    for (size_t i = 0; i < kernels.count && i < symbols.count; i++) {
        const struct cubin_symbol *symbol = &symbols.items[i];
        const struct section_sum *own = &sums[symbol->section];
        uint64_t hash = in_fatbin && is_public_template(symbol)
                          ? mix(0, symbol->name, strlen(symbol->name))
                          : own->hash + (own->reaches_out ? shared : 0);
        struct cubin_parameters parameters = {0};
        cubin_parameters(cubin, &kernels.items[i], &parameters);
        add_kernel(contents, text_of(kernels.items[i].name), hash, parameters);
    }
    array_free(&kernels);
    array_free(&symbols);
}

static void read_cubin(struct image_contents *contents, struct device_code code, bool in_fatbin)
{
    struct cubin cubin;
    struct error ignored;
    struct section_sum *sums = NULL;
    if (!cubin_open(&cubin, code.bytes, code.size, &ignored)
        || !(sums = calloc(cubin.section_count, sizeof *sums)))
        return;
    sum_sections(sums, &cubin);
    struct cubin_variable variable;
    for (size_t cursor = 0; cubin_next_variable(&cubin, &cursor, &variable);)
        add_variable(contents, text_of(variable.name));
    read_kernels(contents, &cubin, sums, in_fatbin);
    free(sums);

    for (size_t i = 1; i < cubin.section_count && !contents->source; i++) {
        struct cubin_section section = cubin_section(&cubin, i);
        if (strcmp(section.name, ".debug_line") == 0)
            set_source(contents, first_file(&section));
    }
}

/* ---- PTX ---- */

struct ptx_definition {
    struct ptx_text name, text;
    const char *body; /* of a kernel; else NULL */
    size_t reached;   /* by the kernel of this number */
};

struct ptx_outline {
    struct ARRAY(struct ptx_definition) definitions;
    struct map by_name;
};

static void read_outline(struct ptx_outline *outline, struct image_contents *contents,
                         struct ptx_text ptx)
{
    struct ptx_variable variable;
    struct ptx_function function;
    for (struct ptx_text rest = ptx; ptx_next_variable(&rest, &variable);) {
        add_variable(contents, variable.name);
        array_push(&outline->definitions, {variable.name, variable.text, NULL, 0});
    }
    for (struct ptx_text rest = ptx; ptx_next_function(&rest, &function);) {
        const char *start = function.name.start + function.name.size;
        struct ptx_text text = {start, (size_t)(rest.start - start)};
        if (function.body.start)
            array_push(&outline->definitions,
                       {function.name, text, function.is_kernel ? function.body.start : NULL, 0});
    }
    ARRAY_EACH (definition, &outline->definitions)
        map_put(&outline->by_name, ptx_key(definition->name), definition);
}

/* The names of labels and parameters depend on the function's name and place in its module. */
static bool is_incidental(struct ptx_text token, struct ptx_text function)
{
    return *token.start == '$'
        || (token.size > function.size && memcmp(token.start, function.start, function.size) == 0
            && token.start[function.size] == '_');
}

/* Takes in each definition that the kernel reaches. */
static uint64_t hash_reached(struct ptx_outline *outline, struct ptx_definition *kernel)
{
    size_t number = (size_t)(kernel - outline->definitions.items) + 1;
    struct ARRAY(struct ptx_definition *) reached = {0};
    struct map ranks = {0}; /* of incidental names, by their first use */
    uint64_t hash = 0;
    uintptr_t rank_count = 0;
    kernel->reached = number;
    array_push(&reached, kernel);
    for (size_t i = 0; i < reached.count; i++) {
        const struct ptx_definition *definition = reached.items[i];
        for (struct ptx_text token, rest = definition->text; ptx_next_code_token(&rest, &token);) {
            uintptr_t key = ptx_key(token);
            struct ptx_definition *other = map_get(&outline->by_name, key);
            if (other && other->reached != number && array_push(&reached, other))
                other->reached = number;
            if (is_incidental(token, definition->name)) {
                if (!map_get(&ranks, key))
                    map_put(&ranks, key, (void *)++rank_count);
                key = (uintptr_t)map_get(&ranks, key);
            }
            hash = mix(hash, &key, sizeof key);
        }
    }
    map_free(&ranks);
    array_free(&reached);
    return hash;
}

static void read_ptx(struct image_contents *contents, struct ptx_text ptx)
{
    struct ptx_outline outline = {0};
    read_outline(&outline, contents, ptx);
    ARRAY_EACH (each, &outline.definitions) {
        struct cubin_parameters parameters = {0};
        if (!each->body)
            continue;
        ptx_parameters((struct ptx_text){each->text.start, (size_t)(each->body - each->text.start)},
                       &parameters);
        add_kernel(contents, each->name, hash_reached(&outline, each), parameters);
    }
    map_free(&outline.by_name);
    array_free(&outline.definitions);
    set_source(contents, ptx_first_file(ptx));
}

/* ---- Either ---- */

/* The cubin for the newest GPU, else the newest PTX. */
static struct device_image choose_entry(struct device_code image)
{
    struct device_images entries = {0};
    struct device_image best = {.kind = IMAGE_OTHER};
    struct error ignored;
    device_images_list(image, &entries, &ignored);
    ARRAY_EACH (entry, &entries) {
        if (entry->kind > best.kind
            || (entry->kind == best.kind && entry->architecture > best.architecture))
            best = *entry;
    }
    array_free(&entries);
    return best;
}

/* A kernel starts with its symbol. */
static int by_symbol(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

void image_contents_read(struct image_contents *contents, struct device_code image)
{
    struct device_image entry = choose_entry(image);
    struct device_code code = entry.stored;
    struct buffer unpacked = {0};
    struct error ignored;
    if (entry.compression != IMAGE_PLAIN) {
        entry.kind = device_image_unpack(&entry, &unpacked, &ignored) ? entry.kind : IMAGE_OTHER;
        code = (struct device_code){buffer_text(&unpacked), unpacked.size};
    }
    if (entry.kind == IMAGE_CUBIN)
        read_cubin(contents, code, fatbin_size(image) > 0);
    else if (entry.kind == IMAGE_PTX)
        read_ptx(contents, (struct ptx_text){code.bytes, code.size});
    buffer_free(&unpacked);
    if (contents->kernels.count > 1)
        qsort(contents->kernels.items, contents->kernels.count, sizeof *contents->kernels.items,
              by_symbol);
}

void image_contents_free(struct image_contents *contents)
{
    ARRAY_EACH (kernel, &contents->kernels) {
        free(kernel->symbol);
        array_free(&kernel->parameters);
    }
    ARRAY_EACH (variable, &contents->variables)
        free(*variable);
    array_free(&contents->kernels);
    array_free(&contents->variables);
    free(contents->source);
    contents->source = NULL;
}

const struct image_kernel *image_contents_find(const struct image_contents *contents,
                                               const char *symbol)
{
    if (contents->kernels.count == 0)
        return NULL;
    return bsearch(&symbol, contents->kernels.items, contents->kernels.count,
                   sizeof *contents->kernels.items, by_symbol);
}

uint32_t image_contents_code(const struct image_contents *contents, const char *symbol)
{
    const struct image_kernel *kernel = image_contents_find(contents, symbol);
    return kernel ? kernel->code : UNKNOWN_CODE;
}
