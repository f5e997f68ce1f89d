/* Judges whether a launch has made NaNs, by the counts of its probes and by its name. */
#include "replay/find/internal.h"

/* Fewer, in the low halves of words, may be the fractions of 32-bit floats. */
#define CONVINCING_LOW_HALVES 3

#define ALL_FLOATS (FLOATS_16 | FLOATS_32 | FLOATS_64)

struct nan_search {
    struct find_results *findings;
    struct map types;  /* by a kernel's name */
    struct map births; /* plus 1, of the memory that launches were given, by address */
    struct finding first_given;
};

/* The widths that a kernel may compute in. */
static unsigned possible_widths(struct kernel_types types)
{
    return types.has_integers ? types.floats : ALL_FLOATS;
}

/* A block is of one type, so an odd pattern anywhere in it rules that width out. */
static unsigned fitting_widths(const struct given_memory *given, const struct nan_counts *counts)
{
    return given->is_block ? FLOATS_64 | (counts->has_odd_16 ? 0 : FLOATS_16)
                                 | (counts->has_odd_32 ? 0 : FLOATS_32)
                           : ALL_FLOATS;
}

static unsigned widths_made(const struct probed_memory *memory, struct kernel_types types)
{
    const struct nan_counts *before = &memory->before.nans;
    const struct nan_counts *after = &memory->after.nans;
    uint64_t enough = types.floats & FLOATS_16 && !after->has_odd_16 ? 1 : CONVINCING_LOW_HALVES;
    unsigned made =
        (after->made_high > before->made_high || after->made_low >= before->made_low + enough
             ? FLOATS_16
             : 0)
        | (after->made_32 > before->made_32 ? FLOATS_32 : 0)
        | (after->made_64 > before->made_64 ? FLOATS_64 : 0);
    return made & possible_widths(types) & fitting_widths(&memory->given, after);
}

enum prior_nans {
    NO_NANS,
    OVERWRITTEN_NANS,
    NANS_NEARBY,
    NANS_IN_INPUT,
};

/* PyTorch's deterministic mode fills each new tensor with literal NaNs. */
static enum prior_nans nans_before(const struct probed_memory *memory, struct kernel_types types)
{
    const struct nan_counts *before = &memory->before.nans;
    const struct nan_counts *after = &memory->after.nans;
    unsigned widths = possible_widths(types) & fitting_widths(&memory->given, before);
    bool has_16 = widths & FLOATS_16;
    bool has_made = (has_16
                     && (before->made_high > 0
                         || before->made_low >= (before->has_odd_16 ? CONVINCING_LOW_HALVES : 1)))
                 || (widths & FLOATS_32 && before->made_32 > 0)
                 || (widths & FLOATS_64 && before->made_64 > 0);
    bool has_wide = widths & (FLOATS_32 | FLOATS_64);
    uint64_t literals =
        has_16 * (uint64_t)before->literal_16 + has_wide * (uint64_t)before->literal_wide;
    uint64_t left = has_16 * (uint64_t)after->literal_16 + has_wide * (uint64_t)after->literal_wide;
    if (!has_made && literals == 0)
        return NO_NANS;
    if (!memory->given.is_exact)
        return NANS_NEARBY;
    return !has_made && left < literals && memory->given.is_block ? OVERWRITTEN_NANS
                                                                  : NANS_IN_INPUT;
}

static const char *doubt_about(unsigned made, struct kernel_types types, enum prior_nans prior)
{
    if (prior == NANS_NEARBY)
        return "there were NaNs beside its inputs, in the same allocation or module";
    if (prior == OVERWRITTEN_NANS)
        return "it overwrote NaNs, which may also have been its input";
    if (!(made & types.floats))
        return "its name does not say that it computes in that type";
    return made == FLOATS_32 && types.points_to_int
             ? "it also takes integers, and INT_MAX looks the same"
             : NULL;
}

/* Where outputs are NaN already, no count rises. Memory that an earlier launch had is left out,
 * since that one may have filled it with look-alikes. */
static bool note_given(struct nan_search *search, const struct probed_launch *launch,
                       const struct probed_memory *memory, struct kernel_types types)
{
    const struct given_memory *given = &memory->given;
    void *birth = (void *)(given->birth + 1);
    if (search->first_given.launch.number || !given->is_exact
        || map_get(&search->births, given->address) == birth)
        return true;
    unsigned held = widths_made(&(struct probed_memory){*given, .after = memory->before}, types);
    if (held && !types.has_integers && !types.points_to_int)
        search->first_given =
            (struct finding){*launch, *given, .doubt = doubt_about(held, types, NO_NANS)};
    return map_put(&search->births, given->address, birth);
}

static bool judge(void *context, const struct probed_launch *launch,
                  const struct probed_memory *memories)
{
    struct nan_search *search = context;
    struct find_results *findings = search->findings;
    struct kernel_types *types = map_get(&search->types, (uintptr_t)launch->name + 1);
    if (!types) {
        if (!(types = map_at(&search->types, (uintptr_t)launch->name + 1, sizeof *types,
                             &(struct error){0})))
            return false;
        *types = kernel_types_of(launch->name);
    }
    const struct probed_memory *output = NULL;
    const struct probed_memory *input = NULL;
    enum prior_nans prior = NO_NANS;
    for (const struct probed_memory *each = memories; each < memories + launch->memory_count;
         each++) {
        output = output || !widths_made(each, *types) ? output : each;
        enum prior_nans held = nans_before(each, *types);
        if (held > prior) {
            prior = held;
            input = each;
        }
        if (!note_given(search, launch, each, *types))
            return false;
    }
    findings->launches = launch->number + launch->count - 1;
    bool has_any = findings->culprits.count > 0 || findings->handed_on.launch.number;
    if (output && prior == NANS_IN_INPUT && !has_any)
        findings->handed_on = (struct finding){*launch, .memory = input->given};
    if (!output || prior == NANS_IN_INPUT || (prior != NO_NANS && has_any)
        || (findings->culprits.count > 0 && !findings->wants_all))
        return true;
    unsigned made = widths_made(output, *types);
    const char *type = made & FLOATS_32 ? "f32" : made & FLOATS_64 ? "f64" : "bf16 or f16";
    return array_push(&findings->culprits,
                      {*launch, output->given, type, doubt_about(made, *types, prior)});
}

bool find_nan(const struct replay *given, struct replay_outcome *outcome,
              struct find_results *findings)
{
    struct nan_search search = {.findings = findings};
    findings->passes = 1;
    bool done =
        search_run(&(struct find_pass){FIND_NAN, judge, .context = &search}, given, outcome);
    if (findings->culprits.count == 0 && !findings->handed_on.launch.number)
        findings->handed_on = search.first_given;
    map_clear(&search.types, free);
    map_free(&search.births);
    return done;
}
