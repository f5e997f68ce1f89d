#include "cudart/internal.h"

#include <limits.h>

enum behaviour {
    ANCHOR,
    USES_GLOBAL_STATE, /* calls the run's state getter first */
    USES_THREAD_STATE, /* calls what __cudaPushCallConfiguration calls first: it can fail */
    FORWARDS,          /* goes on to one public function, and does nothing else */
    CALLS_NOTHING,
};

/* In address order. `arguments` counts registers and stack words that the function reads. */
static const struct nameless_row {
    const char *name;
    enum behaviour behaviour;
    unsigned arguments;
    unsigned since, until; /* the versions that have it; `until` is the first that does not */
    const char *forwards_to;
} ROWS[] = {
    {"cudaGetExportTable", USES_THREAD_STATE, .arguments = 0},
    {"__cudaRegisterFatBinary", USES_GLOBAL_STATE, .arguments = 1},
    {"__cudaRegisterFatBinaryEnd", USES_GLOBAL_STATE, .arguments = 1},
    {"__cudaUnregisterFatBinary", USES_GLOBAL_STATE, .arguments = 1},
    {"__cudaRegisterVar", USES_GLOBAL_STATE, .arguments = 8},
    {"__cudaRegisterManagedVar", USES_GLOBAL_STATE, .arguments = 8},
    {"__cudaRegisterHostVar", USES_GLOBAL_STATE, .arguments = 4},
    {"__cudaRegisterTexture", USES_GLOBAL_STATE, .arguments = 7, .until = 12000},
    {"__cudaRegisterSurface", USES_GLOBAL_STATE, .arguments = 6, .until = 12000},
    {"__cudaRegisterFunction", USES_GLOBAL_STATE, .arguments = 10},
    {NAMELESS_ANCHOR, ANCHOR, .arguments = 0},
    {"__cudaPushCallConfiguration", USES_THREAD_STATE, .arguments = 6},
    {"__cudaPopCallConfiguration", USES_THREAD_STATE, .arguments = 4},
    {"__cudaGetKernel", USES_THREAD_STATE, .arguments = 2, .since = 12000},
    {"__cudaLaunchKernel", FORWARDS, .since = 12000, .forwards_to = "cudaLaunchKernel"},
    {"__cudaLaunchKernel_ptsz", FORWARDS, .since = 12000, .forwards_to = "cudaLaunchKernel_ptsz"},
    {"__cudaRegisterUnifiedTable", USES_GLOBAL_STATE, .arguments = 5, .since = 12000},
    {"__cudaGetProcAddress", CALLS_NOTHING, .since = 13000},
};

/* The rows of the three functions that every constructor with device code uses. */
enum {
    REGISTER_ROW = 1,
    END_ROW,
    UNREGISTER_ROW
};

/* The rows that one version has, each with the function that lies in its place. */
struct nameless_group {
    const struct finder *finder;
    const struct named_run *run;
    unsigned version;
    uint64_t thread_state_getter;
    struct proposal {
        const struct nameless_row *row;
        size_t index;
        const char *doubt;
    } proposals[COUNT_OF(ROWS)];
    size_t count;
    size_t anchor; /* among the proposals */
};

static void propose(struct nameless_group *group, size_t anchor_index)
{
    unsigned version = group->version ? group->version : UINT_MAX; /* more likely new than old */
    for (const struct nameless_row *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++) {
        if (version < row->since || (row->until && version >= row->until))
            continue;
        if (row->behaviour == ANCHOR)
            group->anchor = group->count;
        group->proposals[group->count++].row = row;
    }
    for (size_t i = 0; i < group->count; i++)
        group->proposals[i].index = anchor_index + i - group->anchor;
}

static bool summarize(const struct finder *finder, size_t index, struct function_summary *summary)
{
    struct machine_code code = finder_code(finder, index);
    return code.size && code.size <= LARGEST_ENTRY
        && finder->arch->summarize(summary, &finder->decoder, code);
}

static bool has_callee(const struct function_summary *summary, uint64_t callee)
{
    for (size_t i = 0; i < summary->callee_count; i++)
        if (summary->callees[i] == callee)
            return true;
    return false;
}

static bool behaves(const struct nameless_group *group, const struct proposal *proposal)
{
    const struct nameless_row *row = proposal->row;
    struct function_summary summary;
    if (!summarize(group->finder, proposal->index, &summary) || summary.arguments != row->arguments)
        return false;
    if (row->behaviour == USES_GLOBAL_STATE)
        return summary.callees[0] == group->run->state_getter;
    if (row->behaviour == USES_THREAD_STATE)
        return has_callee(&summary, group->thread_state_getter)
            && group->thread_state_getter != group->run->state_getter;
    if (row->behaviour == FORWARDS) {
        const struct named_function *callee = named_find(group->run, row->forwards_to);
        return callee && summary.callee_count == 1 && summary.callees[0] == callee->address;
    }
    /* A function that calls nothing could be any, so a known version must be one that has it. */
    return summary.callee_count == 0 && group->version;
}

/* Whether another row behaves the same, so that only its place tells this function from that. */
static bool has_lookalike(const struct nameless_row *row)
{
    for (const struct nameless_row *other = ROWS; other < ROWS + COUNT_OF(ROWS); other++)
        if (other != row && !row->forwards_to && other->behaviour == row->behaviour
            && other->arguments == row->arguments)
            return true;
    return false;
}

/*
 * Goes outwards from the anchor. A misfit means that the order has changed, somewhere on this side:
 * so nothing beyond it is trusted, nor is anything before it that only the order could name.
 */
static void check_side(struct nameless_group *group, int step)
{
    size_t misfit = group->anchor + (size_t)step;
    while (misfit < group->count && behaves(group, &group->proposals[misfit]))
        misfit += (size_t)step;
    if (misfit >= group->count)
        return;

    bool beyond = false;
    for (size_t i = group->anchor + (size_t)step; i < group->count; i += (size_t)step) {
        if (beyond || has_lookalike(group->proposals[i].row))
            group->proposals[i].doubt = "its neighbours are not in the known order";
        beyond |= i == misfit;
    }
    group->proposals[misfit].doubt = "the function in its usual place does not behave like it";
}

static void check_constructors(struct nameless_group *group)
{
    const struct elf_functions *functions = &group->finder->functions;
    const struct proposal *proposals = group->proposals;
    if (proposals[REGISTER_ROW].doubt)
        return;
    struct registration registration = {
        .begin = elf_function_start(functions, proposals[REGISTER_ROW].index),
        .end = elf_function_start(functions, proposals[END_ROW].index),
        .undo = elf_function_start(functions, proposals[UNREGISTER_ROW].index),
        .lowest = elf_function_start(functions, proposals[0].index),
        .highest = elf_function_start(functions, proposals[group->anchor].index),
    };
    if (!constructors_disagree(group->finder, &registration))
        return;
    for (size_t i = 0; i < group->anchor; i++)
        if (has_lookalike(proposals[i].row))
            group->proposals[i].doubt = "the program's constructors register device code otherwise";
}

static struct nameless_group checked_group(const struct finder *finder, const struct named_run *run,
                                           size_t anchor, unsigned version)
{
    struct nameless_group group = {.finder = finder, .run = run, .version = version};
    propose(&group, anchor);
    if (anchor >= finder->functions.count) {
        for (size_t i = 0; i < group.count; i++)
            group.proposals[i].doubt = "no function refers to the name " NAMELESS_ANCHOR;
        return group;
    }
    struct function_summary push;
    if (summarize(finder, anchor + 1, &push))
        group.thread_state_getter = push.callees[0];
    check_side(&group, -1);
    check_side(&group, 1);
    check_constructors(&group);
    return group;
}

bool nameless_present(const struct finder *finder, const struct named_run *run, size_t anchor)
{
    struct nameless_group group = checked_group(finder, run, anchor, 0);
    return !group.proposals[group.anchor - 1].doubt && !group.proposals[group.anchor + 1].doubt;
}

void nameless_add_all(struct finder *finder, const struct named_run *run, size_t anchor,
                      unsigned version)
{
    struct nameless_group group = checked_group(finder, run, anchor, version);
    for (size_t i = 0; i < group.count; i++) {
        const struct proposal *proposal = &group.proposals[i];
        if (proposal->doubt)
            finder_skip(finder, proposal->row->name, proposal->doubt);
        else
            finder_add(finder, proposal->row->name, proposal->index);
    }
}
