/* Memory by line: what each of the user's lines has allocated, and what it has left unfreed. Where
 * a pool tells of its blocks, they count in place of the allocations that hold them. */
#include "traces/report/pass.h"

#include <search.h>
#include <string.h>

#include "format/library_names.h"

/* A live allocation that a line has been charged for. Its first block would take that back. */
struct charge {
    uint64_t id;
    struct line_times *line;
    bool is_segment; /* PyTorch's allocator made it */
};

static int by_id(const void *left, const void *right)
{
    uint64_t a = ((const struct charge *)left)->id;
    uint64_t b = ((const struct charge *)right)->id;
    return (a > b) - (a < b);
}

static void keep_charge(struct profile_pass *pass, struct charge wanted)
{
    struct charge *charge = malloc(sizeof *charge);
    if (charge)
        *charge = wanted;
    struct charge **kept = charge ? tsearch(charge, &pass->memory.charges, by_id) : NULL;
    pass->profile->failed |= !kept;
    if (!kept || *kept != charge)
        free(charge);
}

/* Its line is NULL if none has been charged for it. */
static struct charge take_charge(struct profile_pass *pass, uint64_t id)
{
    struct charge **found = tfind(&(struct charge){.id = id}, &pass->memory.charges, by_id);
    if (!found)
        return (struct charge){0};
    struct charge *kept = *found;
    struct charge charge = *kept;
    tdelete(kept, &pass->memory.charges, by_id);
    free(kept);
    return charge;
}

static void take_back(struct charge charge, uint64_t bytes)
{
    if (charge.line)
        charge.line->allocated_bytes -= MIN(bytes, charge.line->allocated_bytes);
}

static bool is_pytorchs(struct memory_charges *memory, const struct stack *stack)
{
    const bool *known = map_get(&memory->stacks_seen, (uintptr_t)stack);
    if (!stack || known)
        return known && *known;
    static bool answers[] = {false, true};
    bool found = false;
    for (uint32_t i = 0; !found && i < stack->count; i++) {
        const struct code_object *object = stack->frames[i]->object;
        found = object && library_is_named(basename(object->path), "libc10_cuda");
    }
    map_put(&memory->stacks_seen, (uintptr_t)stack, &answers[found]);
    return found;
}

/* A segment that never held a tensor, such as a part of one that did not fit, counts for nothing.
 */
void memory_lines_add_allocation(struct profile_pass *pass, const struct trace_event *event)
{
    const struct trace_memory *memory = &event->memory;
    if (memory->change <= 0) {
        struct charge charge = take_charge(pass, memory->id);
        if (charge.is_segment && pass->memory.has_tensors)
            take_back(charge, (uint64_t)-memory->change);
        return;
    }
    bool is_segment = is_pytorchs(&pass->memory, event->stack);
    pass->memory.has_pytorch |= is_segment;
    if (!selects_now(pass) || !pass->job->has_stacks)
        return;
    struct line_times *line = line_of(pass, event->stack);
    line->allocated_bytes += (uint64_t)memory->change;
    keep_charge(pass, (struct charge){memory->id, line, is_segment});
}

void memory_lines_add_pool(struct profile_pass *pass, const struct trace_event *event)
{
    take_back(take_charge(pass, event->pool.id), event->pool.bytes);
}

/* Gives a selection what the device's blocks have held since their last change. */
static void settle_blocks(struct profile_pass *pass, int index)
{
    struct block_profile *device = &pass->memory.devices[index];
    if (pass->selected && (selects_now(pass) || device->selected_ns != pass->ranges.selected_ns)) {
        struct device_blocks *totals = &pass->selected->memory.blocks[index];
        *totals = (struct device_blocks){MAX(totals->peak_bytes, device->bytes), device->blocks,
                                         device->bytes};
    }
    device->selected_ns = pass->ranges.selected_ns;
}

void memory_lines_add_block(struct profile_pass *pass, const struct trace_event *event)
{
    const struct trace_block_change *block = &event->block;
    if (block->change > 0 && selects_now(pass))
        line_of(pass, event->stack)->allocated_bytes += (uint64_t)block->change;
    pass->profile->has_blocks = true;
    pass->memory.has_tensors |= block->is_tensor;
    settle_blocks(pass, block->device);
    pass->memory.devices[block->device].bytes = block->bytes_in_use;
    pass->memory.devices[block->device].blocks = block->blocks_in_use;
    settle_blocks(pass, block->device);
}

void memory_lines_finish(struct profile_pass *pass)
{
    struct memory_charges *memory = &pass->memory;
    for (int i = 0; i < MEMORY_DEVICES; i++)
        settle_blocks(pass, i);
    if (pass->selected)
        pass->selected->memory.has_tensors = memory->has_tensors;
    pass->profile->has_tensors |= memory->has_tensors;
    pass->profile->lacks_tensors |= memory->has_pytorch && !memory->has_tensors;
    tdestroy(memory->charges, free);
    map_free(&memory->stacks_seen);
}

/* ---- In the report ---- */

void memory_lines_note(struct lines *notes, const struct report_job *job)
{
    const struct profile *profile = &job->profile;
    enum report_view view = job->options->view;
    if (!job->has_stacks || (view != REPORT_OVERVIEW && view != REPORT_BY_LINE))
        return;
    if (profile->has_blocks)
        lines_add(notes, "Memory by line counts %s, in place of the %s that hold them.",
                  profile->has_tensors ? "PyTorch's tensors" : "a pool's blocks",
                  profile->has_tensors ? "segments" : "allocations");
    if (profile->lacks_tensors)
        lines_add(notes,
                  "%s reported no tensors, as under its cudaMallocAsync backend, so memory by line "
                  "counts the segments that it took from CUDA.",
                  profile->has_tensors ? "In some processes PyTorch" : "PyTorch");
}

void memory_lines_print_json(struct json *json, const struct report_job *job)
{
    if (job->has_stacks)
        json_string(json, "allocated_bytes_of",
                    job->profile.has_tensors  ? "tensors"
                    : job->profile.has_blocks ? "blocks"
                                              : "allocations");
}

static void add_leak_cells(struct report_table *table, uint64_t bytes, const uint64_t counts[2])
{
    table_size(table, bytes);
    table_count(table, counts[false]);
    table_count(table, counts[true]);
}

void leak_table(struct report_table *table, const struct report_job *job, size_t rows)
{
    static const char *const headings[2][2][4] = {
        {{"never freed", "allocations", "blocks"}, {"never freed", "allocations", "tensors"}},
        {{"in use at the end", "allocations", "blocks"},
         {"in use at the end", "allocations", "tensors"}},
    };
    const struct memory_totals *memory = &job->spread.total.memory;
    uint64_t other_bytes = 0;
    uint64_t other_counts[2] = {0};
    table->headings = headings[memory->before_exit][memory->has_tensors];
    table->title = "allocated at";
    ARRAY_EACH (leak, &memory->leaks) {
        if ((size_t)(leak - memory->leaks.items) >= rows) {
            other_bytes += leak->bytes;
            other_counts[leak->of_blocks] += leak->count;
            continue;
        }
        const struct place *place = leak->place ? leak->place : &no_users_place;
        uint64_t counts[2] = {0};
        counts[leak->of_blocks] = leak->count;
        table_place_row(table, place, (double)leak->bytes);
        add_leak_cells(table, leak->bytes, counts);
    }
    if (memory->leaks.count > rows) {
        table_rest(table, memory->leaks.count - rows);
        add_leak_cells(table, other_bytes, other_counts);
    }
}
