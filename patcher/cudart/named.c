#include "cudart/internal.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SHORTEST_RUN = 128, /* 11.1 has 318 functions */
    LONGEST_RUN = 4096, /* 13.2 has 436 */
    PROBE_STRIDE = 96,  /* any known run is hit three times */
    WIDEST_GAP = 8,     /* functions of another form that a run may skip at once */
    NEARBY = 4096,      /* functions; all of cudart has under 2,000 */
    SMALLEST_ENTRY = 128,
    FUNCTIONS_PER_RELEASE = 1 << 15,
    REFERENCES = HINT_ADDRESS | HINT_LOAD,
};

/* What one function's bytes suggest. */
struct name_hints {
    const char *name;
    bool ambiguous; /* it refers to another name too */
    unsigned indirect_calls;
};

/* Whether the bytes start with a whole string such as "cudaMalloc" or "__cudaInitModule". */
static bool is_api_name(const char *text, uint64_t available)
{
    size_t limit = available < CUDART_NAME_SIZE ? available : CUDART_NAME_SIZE;
    size_t at = limit > 2 && memcmp(text, "__", 2) == 0 ? 2 : 0;
    if (limit < at + sizeof "cudaX" || memcmp(text + at, "cuda", 4) != 0
        || !isupper((unsigned char)text[at + 4]))
        return false;
    while (at < limit && (isalnum((unsigned char)text[at]) || text[at] == '_'))
        at++;
    return at < limit && text[at] == '\0';
}

/* The bytes whose address a reference yields. Most loads are of numbers, and yield none. */
static const char *referent(const struct elf_image *image, const struct code_hint *hint,
                            uint64_t *available)
{
    uint64_t address = hint->target;
    *available = 0;
    if (hint->kind == HINT_LOAD) {
        const Elf64_Phdr *segment = elf_load_at(image, address);
        bool relocatable = segment && (segment->p_flags & PF_W || image->header.e_type == ET_EXEC);
        if (!relocatable || !elf_pointer_at(image, address, &address))
            return NULL;
    }
    return (const char *)elf_from(image, address, available);
}

static struct name_hints read_hints(const struct finder *finder, struct machine_code code)
{
    struct name_hints hints = {0};
    if (code.size > LARGEST_ENTRY)
        return hints;
    for (struct code_hint hint = {0};
         finder->arch->next_hint(code, HINT_INDIRECT_CALL | REFERENCES, &hint);) {
        if (hint.kind == HINT_INDIRECT_CALL) {
            hints.indirect_calls++;
            continue;
        }
        uint64_t available = 0;
        const char *name = referent(finder->image, &hint, &available);
        if (!name || !is_api_name(name, available))
            continue;
        hints.ambiguous |= hints.name && strcmp(name, hints.name) != 0;
        hints.name = name;
    }
    return hints;
}

static bool calls(const struct arch *arch, struct machine_code code, uint64_t callee)
{
    for (struct code_hint hint = {0}; arch->next_hint(code, HINT_CALL, &hint);)
        if (hint.target == callee)
            return true;
    return false;
}

static uint64_t first_callee(const struct finder *finder, struct machine_code code)
{
    for (struct code_hint hint = {0}; finder->arch->next_hint(code, HINT_CALL, &hint);)
        if (finder_code_at(finder, hint.target).size)
            return hint.target;
    return 0;
}

/* The room up to the next function if an entry point would fill it; else 0. Reads no code. */
static size_t plausible_size(const struct finder *finder, size_t index)
{
    if (index + 1 >= finder->functions.count)
        return 0;
    uint64_t size = elf_function_start(&finder->functions, index + 1)
                  - elf_function_start(&finder->functions, index);
    return size >= SMALLEST_ENTRY && size <= LARGEST_ENTRY ? size : 0;
}

static bool makes_callbacks(const struct arch *arch, struct machine_code code)
{
    unsigned count = 0;
    for (struct code_hint hint = {0};
         count < CALLBACKS && arch->next_hint(code, HINT_INDIRECT_CALL, &hint);)
        count++;
    return count == CALLBACKS;
}

static bool names_api_unmapped(const struct elf_image *image, struct machine_code code)
{
    for (struct code_hint hint = {0}; image->arch->next_hint(code, REFERENCES, &hint);) {
        char text[CUDART_NAME_SIZE];
        uint64_t available = 0;
        const char *bytes = referent(image, &hint, &available);
        size_t size = available < sizeof text ? available : sizeof text;
        if (bytes && elf_copy_offset(image, elf_offset_of(image, bytes), text, size)
            && is_api_name(text, size))
            return true;
    }
    return false;
}

/* A quick test that rejects nearly every function. It reads copies, so no page stays mapped. */
static bool worth_a_look(const struct finder *finder, size_t index)
{
    for (size_t i = 0; i < WIDEST_GAP; i++)
        if (!plausible_size(finder, index + i))
            return false;

    uint8_t bytes[LARGEST_ENTRY];
    struct machine_code code = {bytes, elf_function_start(&finder->functions, index),
                                plausible_size(finder, index)};
    return elf_copy(finder->image, code.address, bytes, code.size)
        && makes_callbacks(finder->arch, code) && names_api_unmapped(finder->image, code);
}

/* Fills in `function`, whatever it is, and tells whether it is built like the run's functions. */
static bool examine(const struct finder *finder, const struct named_run *run, size_t index,
                    struct named_function *function)
{
    struct machine_code code = finder_code(finder, index);
    struct name_hints hints = read_hints(finder, code);
    *function = (struct named_function){hints.name, index, code.address, NULL};
    if (!hints.name)
        function->doubt = "it lies among the runtime's public functions, but gives no name";
    else if (hints.indirect_calls < CALLBACKS || !calls(finder->arch, code, run->state_getter))
        function->doubt = "it is not built like the runtime's other functions";
    if (function->doubt)
        return false;
    if (hints.ambiguous)
        function->doubt = "it refers to the names of two functions";
    return true;
}

/* Walks from `index` by `step` to the run's end. Counts the functions that are built alike. */
static size_t extend(const struct finder *finder, struct named_run *run, size_t index, int step,
                     size_t lowest)
{
    size_t kept = run->functions.count;
    size_t found = 0;
    for (size_t gap = 0; gap <= WIDEST_GAP && found < LONGEST_RUN && index >= lowest
                         && index < finder->functions.count;
         index += (size_t)step) {
        struct named_function function;
        gap = examine(finder, run, index, &function) ? 0 : gap + 1;
        array_push(&run->functions, function);
        if (gap == 0) {
            found++;
            kept = run->functions.count;
            *(step > 0 ? &run->last : &run->first) = index;
        }
    }
    run->functions.count = kept;
    return found;
}

/* Those with no name come first. */
static int by_name(const void *left, const void *right)
{
    const char *names[] = {((const struct named_function *)left)->name,
                           ((const struct named_function *)right)->name};
    return strcmp(names[0] ? names[0] : "", names[1] ? names[1] : "");
}

static void sort_and_doubt_duplicates(struct named_run *run)
{
    struct named_function *functions = run->functions.items;
    qsort(functions, run->functions.count, sizeof *functions, by_name);
    for (size_t i = 1; i < run->functions.count; i++)
        if (functions[i].name && by_name(&functions[i - 1], &functions[i]) == 0)
            functions[i - 1].doubt = functions[i].doubt = "two functions refer to this name";
}

static bool grow_run(const struct finder *finder, struct named_run *run, size_t seed, size_t lowest)
{
    run->state_getter = first_callee(finder, finder_code(finder, seed));
    run->first = run->last = seed;
    run->functions.count = 0;
    size_t found = extend(finder, run, seed, 1, lowest);
    found += extend(finder, run, seed - 1, -1, lowest);
    return found >= SHORTEST_RUN && !run->functions.failed;
}

bool named_next_run(const struct finder *finder, size_t *cursor, struct named_run *run)
{
    for (size_t probe = *cursor; probe < finder->functions.count; probe += PROBE_STRIDE) {
        if (probe % FUNCTIONS_PER_RELEASE < PROBE_STRIDE && probe >= PROBE_STRIDE)
            elf_release(finder->image);
        if (!worth_a_look(finder, probe))
            continue;
        if (grow_run(finder, run, probe, *cursor)) {
            sort_and_doubt_duplicates(run);
            *cursor = run->last + 1;
            return true;
        }
        elf_release(finder->image);
    }
    return false;
}

const struct named_function *named_find(const struct named_run *run, const char *name)
{
    struct named_function key = {.name = name};
    const struct named_function *found =
        bsearch(&key, run->functions.items, run->functions.count, sizeof key, by_name);
    return found && !found->doubt ? found : NULL;
}

static bool is_named(const struct finder *finder, const struct named_run *run, size_t index,
                     const char *name)
{
    struct named_function function;
    return plausible_size(finder, index) && examine(finder, run, index, &function)
        && !function.doubt && strcmp(function.name, name) == 0;
}

size_t named_find_nearby(const struct finder *finder, const struct named_run *run, const char *name)
{
    for (size_t distance = 1; distance <= NEARBY && distance <= run->first; distance++)
        if (is_named(finder, run, run->first - distance, name))
            return run->first - distance;
    return finder->functions.count;
}

void named_add_all(struct finder *finder, const struct named_run *run)
{
    for (size_t i = 0; i < run->functions.count; i++) {
        const struct named_function *function = &run->functions.items[i];
        char place[CUDART_NAME_SIZE];
        if (!function->name)
            snprintf(place, sizeof place, "the function at 0x%" PRIx64, function->address);
        if (function->doubt)
            finder_skip(finder, function->name ? function->name : place, function->doubt);
        else
            finder_add(finder, function->name, function->index);
    }
}
