/* Compares two passes, launch by launch: of one recording, or of two. */
#include "replay/find/internal.h"

#include <string.h>
#include <sys/param.h>

#include "base/demangle.h"

struct hashed_memory {
    struct given_memory given;
    uint64_t before, after;
};

/* What the first pass saw, and what the one in hand has found against it. */
struct comparison_of_passes {
    struct ARRAY(struct probed_launch) launches;
    struct ARRAY(struct hashed_memory) memories;
    struct hashed_readbacks readbacks;
    struct find_results *findings;
    size_t next;
};

static bool keep(void *context, const struct probed_launch *launch,
                 const struct probed_memory *memories)
{
    struct comparison_of_passes *passes = context;
    struct probed_launch kept = *launch;
    kept.first_memory = passes->memories.count;
    for (size_t i = 0; i < launch->memory_count; i++)
        array_push(&passes->memories,
                   {memories[i].given, memories[i].before.hash, memories[i].after.hash});
    return array_push(&passes->launches, kept) && !passes->memories.failed;
}

/* The name of an anonymous namespace changes with each build. */
static bool are_namesakes(const struct probed_launch *one, const struct probed_launch *other)
{
    if (!one->name || !other->name)
        return !one->name && !other->name && one->count == other->count;
    if (strcmp(one->name, other->name) == 0)
        return true;
    struct buffer names[2] = {{0}};
    describe_kernel(&names[0], one->name);
    describe_kernel(&names[1], other->name);
    bool are_equal = strcmp(buffer_text(&names[0]), buffer_text(&names[1])) == 0;
    buffer_free(&names[0]);
    buffer_free(&names[1]);
    return are_equal;
}

/* An address inside a struct may be left over from another call, and so lead elsewhere in each run.
 */
static bool correspond(const struct given_memory *one, const struct given_memory *other)
{
    return one->size == other->size && one->variable == other->variable
        && one->place == other->place && (one->is_direct || one->birth == other->birth);
}

/* The first of each kind that differs. */
struct differences {
    const struct given_memory *input, *variable, *output;
};

static struct differences compare_memories(const struct hashed_memory *old, size_t old_count,
                                           const struct probed_memory *now, size_t count)
{
    struct differences found = {0};
    for (size_t i = 0; i < old_count; i++) {
        size_t at = i < count && correspond(&old[i].given, &now[i].given) ? i : 0;
        while (at < count && !correspond(&old[i].given, &now[at].given))
            at++;
        if (at == count)
            continue;
        bool was_equal = old[i].before == now[at].before.hash;
        bool is_only_read =
            old[i].before == old[i].after && now[at].before.hash == now[at].after.hash;
        const struct given_memory **kind = was_equal                             ? &found.output
                                         : old[i].given.variable && is_only_read ? &found.variable
                                                                                 : &found.input;
        if (!*kind && (!was_equal || old[i].after != now[at].after.hash))
            *kind = &old[i].given;
    }
    return found;
}

static void note_input(struct find_results *findings, const struct probed_launch *launch,
                       const struct given_memory *memory)
{
    if (!findings->handed_on.launch.number)
        findings->handed_on =
            (struct finding){*launch, .memory = memory ? *memory : (struct given_memory){0}};
}

/* Variables may hold addresses, and parameters padding. So those count only if results differ. */
static bool compare(void *context, const struct probed_launch *launch,
                    const struct probed_memory *memories)
{
    struct comparison_of_passes *passes = context;
    struct find_results *findings = passes->findings;
    const struct probed_launch *old =
        passes->next < passes->launches.count ? &passes->launches.items[passes->next] : NULL;
    if (findings->parting[1].number)
        return true;
    if (!old || !are_namesakes(old, launch)) {
        findings->parting[0] = old ? *old : (struct probed_launch){0};
        findings->parting[1] = *launch;
        return true;
    }
    passes->next++;
    findings->launches = launch->number + launch->count - 1;
    struct differences found = compare_memories(passes->memories.items + old->first_memory,
                                                old->memory_count, memories, launch->memory_count);
    if (found.input || (found.output && (found.variable || old->scalars != launch->scalars))) {
        note_input(findings, old,
                   found.input                       ? found.input
                   : old->scalars != launch->scalars ? NULL
                                                     : found.variable);
        return true;
    }
    if (!found.output || (findings->culprits.count > 0 && !findings->wants_all))
        return true;
    const char *doubt =
        old->shape != launch->shape ? "its grid or block differs too"
        : old->parameters != launch->parameters
            ? "some bytes of a struct among its parameters differ too"
        : findings->handed_on.launch.number
            ? "other memory differed before it, which it may reach through a stored pointer"
            : NULL;
    return array_push(&findings->culprits, {*old, *found.output, .doubt = doubt});
}

static void passes_free(struct comparison_of_passes *passes)
{
    array_free(&passes->launches);
    array_free(&passes->memories);
    array_free(&passes->readbacks);
}

static bool run_first(struct comparison_of_passes *passes, const struct replay *given,
                      struct given_memory watched, struct replay_outcome *outcome)
{
    return search_run(&(struct find_pass){FIND_DIVERGENCE, keep, passes, watched,
                                          .readbacks = &passes->readbacks},
                      given, outcome);
}

static bool run_again(struct comparison_of_passes *passes, const struct replay *given,
                      struct given_memory watched, struct replay_outcome *outcome)
{
    struct hashed_readbacks readbacks = {0};
    passes->next = 0;
    bool done = search_run(
        &(struct find_pass){FIND_DIVERGENCE, compare, passes, watched, .readbacks = &readbacks},
        given, outcome);
    const struct hashed_readback *other =
        readbacks_compare(&passes->readbacks, &readbacks, passes->findings->launches);
    if (other)
        passes->findings->readback = *other;
    array_free(&readbacks);
    return done;
}

/* A fault leaves the process no working GPU, and a gap may leave work that never ends. */
static bool can_go_on(const struct replay *given, const struct replay_outcome *outcome)
{
    return (!outcome->fault && !outcome->was_stopped)
        || error_set(given->error,
                     "it ends in a %s, so it cannot be replayed again to compare; "
                     "record a window that closes before that",
                     outcome->fault ? "fault" : "gap");
}

static bool compare_passes(const struct replay *given, uint64_t count, struct given_memory watched,
                           struct replay_outcome *outcome, struct find_results *findings)
{
    struct comparison_of_passes passes = {.findings = findings};
    bool done = run_first(&passes, given, watched, outcome);
    for (findings->passes = 1; done && findings->passes < count && !findings_differ(findings);
         findings->passes++)
        done = can_go_on(given, outcome) && run_again(&passes, given, watched, outcome);
    passes_free(&passes);
    return done;
}

/* The input or readback that differs before any launch's output does. Else its address is 0. */
static struct given_memory unexplained(const struct find_results *findings)
{
    const struct hashed_readback *readback = &findings->readback;
    uint64_t culprit =
        findings->culprits.count > 0 ? findings->culprits.items->launch.number : UINT64_MAX;
    uint64_t input =
        findings->handed_on.launch.number ? findings->handed_on.launch.number : UINT64_MAX;
    if (readback->number && readback->launches < MIN(culprit, input))
        return (struct given_memory){readback->recorded.address, .size = readback->recorded.size};
    return input < culprit ? findings->handed_on.memory : (struct given_memory){0};
}

/* What is unexplained, a launch wrote through a pointer that lay in memory. That launch shows when
 * all are probed there. */
bool find_divergence(const struct replay *given, uint64_t passes, struct replay_outcome *outcome,
                     struct find_results *findings)
{
    if (!compare_passes(given, passes, (struct given_memory){0}, outcome, findings))
        return false;
    struct given_memory watched = unexplained(findings);
    if (!watched.address || outcome->fault)
        return true;
    struct find_results closer = {FIND_DIVERGENCE, .wants_all = findings->wants_all};
    bool done = compare_passes(given, passes, watched, outcome, &closer);
    if (closer.culprits.count > 0) {
        array_free(&findings->culprits);
        *findings = closer;
    }
    return done;
}

bool find_difference(const struct replay given[2], struct replay_outcome outcomes[2],
                     struct find_results *findings)
{
    struct comparison_of_passes passes = {.findings = findings};
    struct given_memory none = {0};
    findings->passes = 2;
    bool done = run_first(&passes, &given[0], none, &outcomes[0]) && can_go_on(given, outcomes)
             && run_again(&passes, &given[1], none, &outcomes[1]);
    if (!findings->parting[1].number && passes.next < passes.launches.count)
        findings->parting[0] = passes.launches.items[passes.next];
    passes_free(&passes);
    return done;
}
