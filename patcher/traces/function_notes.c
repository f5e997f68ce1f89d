#include "traces/internal.h"

#include "api/table.h"

const struct function_note *function_note_make(struct function_notes *notes,
                                               const struct cupatch_function *function)
{
    static const struct function_note nothing;
    if (function->id >= notes->count && !array_extend(notes, function->id + 1 - notes->count))
        return &nothing;
    enum meaning meaning = meaning_of_symbol(function->symbol);
    const struct cupatch_function *described =
        api_find_symbol(function->symbol, api_newest_version());
    notes->items[function->id] = (struct function_note){
        .described = described,
        .meaning = meaning,
        .sends_work = meaning == MEANING_LAUNCHES || meaning == MEANING_LAUNCHES_GRAPH
                   || meaning == MEANING_COPIES || meaning == MEANING_SETS_MEMORY,
        .has_stream = described && has_role(described, ROLE_STREAM),
        .is_made = true,
    };
    return &notes->items[function->id];
}

const char *name_of_work(struct function_notes *notes, const struct trace_gpu *gpu)
{
    if (gpu->kernel)
        return gpu->kernel;
    if (gpu->kind == CUPATCH_WORK_GRAPH
        || function_note(notes, gpu->function)->meaning != MEANING_LAUNCHES_GRAPH)
        return gpu->function->symbol;
    return gpu->kind == CUPATCH_WORK_COPY   ? "copy"
         : gpu->kind == CUPATCH_WORK_MEMSET ? "memset"
                                            : SUMMARY_UNNAMED_KERNEL;
}
