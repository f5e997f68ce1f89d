#include "cubin/internal.h"

#include <stdlib.h>
#include <string.h>

#include "base/demangle.h"

#define MAX_IMPORTS 64
#define VARIABLE_ALIGNMENT 8
#define REGISTERS_OF_CODE_SHIFT 24 /* in sh_info, before sm_90 */

/* The call graph is a row of pairs. A pair {0, part} starts each part. */
enum graph_part {
    CALLS = -1,          /* caller, callee */
    TAKEN = -2,          /* a function whose address is taken, its prototype */
    INDIRECT_CALLS = -3, /* caller, prototype */
};

struct detour_import {
    const char *name;
    uint32_t symbol;
};

struct detour_job {
    const struct cubin *cubin;
    const struct cubin_detours *detours;
    struct cubin_draft draft;
    size_t all_info;
    size_t zeroed;
    struct detour_import imports[MAX_IMPORTS]; /* the detoured ones come first */
    size_t import_count;
    uint32_t functions[CUBIN_DETOURS];
    size_t *kernel_info; /* by symbol: the section about a kernel that takes a detour, else 0 */
    struct error *error;
};

static void append_record(struct buffer *out, enum cubin_attribute attribute, const uint32_t *words,
                          size_t count)
{
    uint32_t head = CUBIN_RECORD_SIZED | attribute << 8 | (uint32_t)(count * sizeof *words) << 16;
    buffer_append(out, &head, sizeof head);
    buffer_append(out, words, count * sizeof *words);
}

/* The symbol by which the draft imports `name`, added if need be. 0 when there are too many. */
static uint32_t import(struct detour_job *job, const char *name)
{
    for (size_t i = 0; i < job->import_count; i++) {
        if (strcmp(job->imports[i].name, name) == 0)
            return job->imports[i].symbol;
    }
    if (job->import_count == MAX_IMPORTS)
        return 0;
    Elf64_Sym entry = {.st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC)};
    uint32_t symbol = cubin_imports(job->cubin, name)
                        ? (uint32_t)cubin_find_symbol(job->cubin, name).index
                        : draft_add_symbol(&job->draft, name, entry);
    job->imports[job->import_count++] = (struct detour_import){name, symbol};
    return symbol;
}

static bool is_import(const struct cubin_symbol *symbol)
{
    return ELF64_ST_TYPE(symbol->entry.st_info) == STT_FUNC && !symbol->section;
}

/* Gathers the detoured imports and the callee's. The driver sets a launch up for printf, say, only
 * if the kernel is known to reach it. */
static bool gather_imports(struct detour_job *job)
{
    for (size_t i = 0; i < CUBIN_DETOURS; i++)
        import(job, job->detours->imports[i]);
    for (size_t i = 1; i < job->detours->callee->symbol_count; i++) {
        struct cubin_symbol symbol = cubin_symbol(job->detours->callee, i);
        if (is_import(&symbol) && !import(job, symbol.name))
            return error_set(job->error, "the wrapper imports too many functions");
    }
    return true;
}

static uint32_t add_variable(struct detour_job *job, const struct cubin_symbol *original)
{
    if (!job->zeroed) {
        Elf64_Shdr header = {.sh_type = SHT_NOBITS, .sh_flags = SHF_ALLOC | SHF_WRITE};
        job->zeroed = draft_add_section(&job->draft, ".nv.global", header);
    }
    Elf64_Shdr *zeroed = &job->draft.sections.items[job->zeroed].header;
    if (zeroed->sh_addralign < VARIABLE_ALIGNMENT)
        zeroed->sh_addralign = VARIABLE_ALIGNMENT;
    Elf64_Sym entry = original->entry;
    entry.st_shndx = (uint16_t)job->zeroed;
    entry.st_value = zeroed->sh_size + -zeroed->sh_size % VARIABLE_ALIGNMENT;
    zeroed->sh_size = entry.st_value + entry.st_size;
    return draft_add_symbol(&job->draft, original->name, entry);
}

/* `symbol_map` maps the source's symbols to the draft's, and is filled as they are met. */
static bool copy_relocations(struct detour_job *job, const struct cubin_section *table,
                             uint32_t *symbol_map, size_t to)
{
    const struct cubin *source = job->detours->source;
    for (size_t i = 0; i < cubin_relocation_count(table); i++) {
        struct cubin_relocation relocation = cubin_relocation(table, i);
        struct cubin_symbol symbol = cubin_symbol(source, relocation.symbol);
        if (!symbol_map[symbol.index] && is_import(&symbol))
            symbol_map[symbol.index] = import(job, symbol.name);
        if (!symbol_map[symbol.index]
            && cubin_section(source, symbol.section).header.sh_type == SHT_NOBITS)
            symbol_map[symbol.index] = add_variable(job, &symbol);
        relocation.symbol = symbol_map[symbol.index];
        if (!relocation.symbol)
            return error_set(job->error, "the detour refers to %s", symbol.name);
        buffer_append(draft_edit(&job->draft, to), &relocation, cubin_relocation_size(table));
    }
    return true;
}

static bool is_gathered(const struct detour_job *job, uint32_t symbol)
{
    for (size_t i = 0; i < job->import_count; i++) {
        if (job->imports[i].symbol == symbol)
            return true;
    }
    return false;
}

static void append_imports(const struct detour_job *job, const struct cubin_record *old,
                           struct buffer *out)
{
    struct ARRAY(uint32_t) list = {0};
    for (size_t i = 0; i < old->size / sizeof(uint32_t); i++) {
        uint32_t symbol = cubin_word(old, i);
        if (!is_gathered(job, symbol))
            array_push(&list, symbol);
    }
    for (size_t i = 0; i < job->import_count; i++)
        array_push(&list, job->imports[i].symbol);
    out->failed |= list.failed;
    append_record(out, CUBIN_IMPORTS, list.items, list.count);
    array_free(&list);
}

/* The driver supplies a function with just the imports that its own records list. */
static void copy_records(const struct detour_job *job, const struct cubin_section *info,
                         struct buffer *out)
{
    struct cubin_record record;
    for (size_t start = 0, end = 0; cubin_next_record(info, &end, &record); start = end) {
        if (record.attribute != CUBIN_IMPORTS)
            buffer_append(out, info->bytes + start, end - start);
    }
    append_imports(job, &(struct cubin_record){.size = 0}, out);
}

/* Copies the sections that belong to a code section: its relocations and its records. */
static bool copy_companions(struct detour_job *job, size_t from, size_t to, uint32_t *symbol_map)
{
    const struct cubin *source = job->detours->source;
    for (size_t i = 1; i < source->section_count; i++) {
        struct cubin_section section = cubin_section(source, i);
        bool is_info = section.header.sh_type == CUBIN_INFO;
        if (section.header.sh_info != from || !(is_info || cubin_relocation_count(&section)))
            continue;
        section.header.sh_link = (uint32_t)job->cubin->symbols;
        section.header.sh_info = (uint32_t)to;
        size_t copy = draft_add_section(&job->draft, section.name, section.header);
        if (is_info)
            copy_records(job, &section, draft_edit(&job->draft, copy));
        else if (!copy_relocations(job, &section, symbol_map, copy))
            return false;
    }
    return true;
}

static bool copy_function(struct detour_job *job, size_t detour, uint32_t *symbol_map)
{
    const struct cubin_detours *detours = job->detours;
    struct cubin_symbol original = cubin_find_symbol(detours->source, detours->functions[detour]);
    struct cubin_section code = cubin_section(detours->source, original.section);
    if (!original.section)
        return error_set(job->error, "the linker dropped %s", detours->functions[detour]);

    code.header.sh_link = (uint32_t)job->cubin->symbols;
    size_t section = draft_add_section(&job->draft, code.name, code.header);
    buffer_append(draft_edit(&job->draft, section), code.bytes, code.size);
    original.entry.st_shndx = (uint16_t)section;
    uint32_t symbol = draft_add_symbol(&job->draft, original.name, original.entry);
    job->draft.sections.items[section].header.sh_info =
        (code.header.sh_info & ~CUBIN_FUNCTION_OF_CODE) | symbol;
    job->functions[detour] = symbol_map[original.index] = symbol;

    struct buffer *info = draft_edit(&job->draft, job->all_info);
    append_record(info, CUBIN_FRAME_SIZE, (uint32_t[]){symbol, detours->needs.stack}, 2);
    append_record(info, CUBIN_REGISTERS, (uint32_t[]){symbol, detours->needs.registers}, 2);
    return copy_companions(job, original.section, section, symbol_map);
}

static bool copy_functions(struct detour_job *job)
{
    uint32_t *symbol_map = calloc(job->detours->source->symbol_count + 1, sizeof *symbol_map);
    bool done = symbol_map || error_set(job->error, "out of memory");
    for (size_t i = 0; done && i < CUBIN_DETOURS; i++)
        done = copy_function(job, i, symbol_map);
    free(symbol_map);
    return done;
}

static uint32_t detoured(const struct detour_job *job, uint32_t symbol)
{
    for (size_t i = 0; i < CUBIN_DETOURS; i++) {
        if (symbol == job->imports[i].symbol)
            return job->functions[i];
    }
    return symbol;
}

static void detour_relocations(struct detour_job *job, size_t index,
                               const struct cubin_section *table)
{
    size_t count = cubin_relocation_count(table);
    for (size_t i = 0; i < count; i++) {
        struct cubin_relocation relocation = cubin_relocation(table, i);
        uint32_t symbol = detoured(job, relocation.symbol);
        struct buffer *out = symbol == relocation.symbol ? NULL : draft_edit(&job->draft, index);
        relocation.symbol = symbol;
        if (out && !out->failed)
            memcpy(out->data + i * cubin_relocation_size(table), &relocation,
                   cubin_relocation_size(table));
    }
}

static void append_calls(const struct detour_job *job, struct buffer *graph)
{
    for (size_t caller = 0; caller < CUBIN_DETOURS; caller++) {
        for (size_t callee = 0; callee < job->import_count; callee++) {
            uint32_t pair[] = {job->functions[caller], job->imports[callee].symbol};
            buffer_append(graph, pair, sizeof pair);
        }
    }
}

/* The driver loads a kernel's functions lazily, and finds them through the call graph. */
static void detour_call_graph(struct detour_job *job, size_t index,
                              const struct cubin_section *graph)
{
    struct buffer *out = draft_edit(&job->draft, index);
    buffer_truncate(out, 0);
    uint32_t pair[2];
    int32_t part = 0;
    for (size_t at = 0; graph->size - at >= sizeof pair; at += sizeof pair) {
        memcpy(pair, graph->bytes + at, sizeof pair);
        bool starts_part = pair[0] == 0;
        if (starts_part && part == CALLS)
            append_calls(job, out);
        if (starts_part)
            part = (int32_t)pair[1];
        else if (part != INDIRECT_CALLS)
            pair[part != TAKEN] = detoured(job, pair[part != TAKEN]);
        buffer_append(out, pair, sizeof pair);
    }
}

static void detour_kernel(struct detour_job *job, size_t index, const struct cubin_section *info)
{
    struct cubin_symbol kernel = cubin_described(job->cubin, info);
    bool reaches = false;
    for (size_t i = 0; i < CUBIN_DETOURS; i++)
        reaches |= cubin_reaches(job->cubin, info, job->detours->imports[i]);
    if (!reaches || !cubin_is_kernel(&kernel))
        return;

    job->kernel_info[kernel.index] = index;
    struct buffer *out = draft_edit(&job->draft, index);
    buffer_truncate(out, 0);
    struct cubin_record record;
    for (size_t start = 0, end = 0; cubin_next_record(info, &end, &record); start = end) {
        if (record.attribute == CUBIN_IMPORTS)
            append_imports(job, &record, out);
        else
            buffer_append(out, info->bytes + start, end - start);
    }
}

static void detour_sections(struct detour_job *job)
{
    for (size_t i = 1; i < job->cubin->section_count; i++) {
        struct cubin_section section = cubin_section(job->cubin, i);
        if (section.header.sh_type == CUBIN_CALL_GRAPH)
            detour_call_graph(job, i, &section);
        else if (section.header.sh_type == CUBIN_INFO)
            detour_kernel(job, i, &section);
        else
            detour_relocations(job, i, &section);
    }
}

static bool raise_registers(struct detour_job *job, uint32_t symbol, uint32_t *registers)
{
    struct cubin_symbol kernel = cubin_symbol(job->cubin, symbol);
    struct cubin_section info = cubin_section(job->cubin, job->kernel_info[symbol]);
    uint32_t needed = job->detours->needs.registers;
    uint32_t room = cubin_register_room(&info, *registers);
    if (needed > room) {
        struct buffer name = {0};
        demangle(&name, kernel.name);
        error_format(job->error,
                     "the wrapper needs %u registers, but the launch bounds of %s leave %u; build "
                     "the wrapper with -maxrregcount=%u",
                     needed, buffer_text(&name), room, room);
        buffer_free(&name);
        return false;
    }
    if (needed > *registers)
        *registers = needed;
    uint32_t *code_info = &job->draft.sections.items[kernel.section].header.sh_info;
    if (*code_info & ~CUBIN_FUNCTION_OF_CODE)
        *code_info = (*code_info & CUBIN_FUNCTION_OF_CODE) | *registers << REGISTERS_OF_CODE_SHIFT;
    return true;
}

static bool raise_needs(struct detour_job *job)
{
    struct cubin_section info = cubin_section(job->cubin, job->all_info);
    struct buffer *out = draft_edit(&job->draft, job->all_info);
    struct cubin_record record;
    for (size_t cursor = 0; cubin_next_record(&info, &cursor, &record);) {
        uint32_t symbol = cubin_word(&record, 0);
        uint32_t value = cubin_word(&record, 1);
        if (record.size != 2 * sizeof value || symbol >= job->cubin->symbol_count
            || !job->kernel_info[symbol] || out->size < cursor)
            continue;
        if (record.attribute == CUBIN_REGISTERS && !raise_registers(job, symbol, &value))
            return false;
        if (record.attribute == CUBIN_STACK_SIZE)
            value = cubin_needs_nested((struct cubin_needs){0, value}, job->detours->needs).stack;
        memcpy(out->data + cursor - sizeof value, &value, sizeof value);
    }
    return true;
}

static bool begin(struct detour_job *job)
{
    if (job->cubin->relocatable)
        return error_set(job->error, "it has not been linked");
    if (!draft_open(&job->draft, job->cubin, job->error))
        return false;
    job->all_info = draft_find_section(&job->draft, ".nv.info");
    job->zeroed = draft_find_section(&job->draft, ".nv.global");
    if (!job->all_info
        || (job->zeroed && job->draft.sections.items[job->zeroed].header.sh_type != SHT_NOBITS))
        return error_set(job->error, "its layout is not one that cupatch knows");
    job->kernel_info = calloc(job->cubin->symbol_count + 1, sizeof *job->kernel_info);
    return job->kernel_info || error_set(job->error, "out of memory");
}

bool cubin_detour(const struct cubin *cubin, const struct cubin_detours *detours,
                  struct buffer *out, struct error *error)
{
    struct detour_job job = {.cubin = cubin, .detours = detours, .error = error};
    bool done = begin(&job) && gather_imports(&job) && copy_functions(&job);
    if (done)
        detour_sections(&job);
    done = done && raise_needs(&job) && draft_write(&job.draft, out, error);
    free(job.kernel_info);
    draft_free(&job.draft);
    return done;
}
