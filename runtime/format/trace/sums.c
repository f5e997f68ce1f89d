#include "format/trace/internal.h"

#include <stdlib.h>
#include <string.h>

bool trace_sums_init(struct trace_sums *sums, const struct trace_names *names)
{
    sums->counts[TRACE_TALLY_CALL] = names->functions.count;
    sums->counts[TRACE_TALLY_KERNEL] = names->texts.count;
    sums->counts[TRACE_TALLY_COPY] = COPY_DIRECTIONS;
    sums->counts[TRACE_TALLY_MEMORY] = MEMORY_DEVICES;
    sums->counts[TRACE_TALLY_COUNTED] = names->functions.count;
    sums->counts[TRACE_TALLY_UNFREED] = names->stacks.things[STACK_ENTRY_STACK].count + 1;
    sums->counts[TRACE_TALLY_UNFREED_BLOCKS] = sums->counts[TRACE_TALLY_UNFREED];
    sums->counts[TRACE_TALLY_BLOCKS] = MEMORY_DEVICES;
    for (int kind = TRACE_TALLY_CALL; kind < TRACE_TALLY_KINDS; kind++) {
        if (!(sums->tallies[kind] = calloc(sums->counts[kind], sizeof(struct trace_tally))))
            return false;
    }
    return true;
}

void trace_sums_free(struct trace_sums *sums)
{
    for (int kind = TRACE_TALLY_CALL; kind < TRACE_TALLY_KINDS; kind++)
        free(sums->tallies[kind]);
}

static void add_unfreed(struct trace_unfreed *sum, const struct trace_unfreed *more)
{
    sum->count += more->count;
    sum->bytes += more->bytes;
    sum->peak_bytes = sum->peak_bytes > more->peak_bytes ? sum->peak_bytes : more->peak_bytes;
    sum->has_tensors |= more->has_tensors;
}

/* False if its key names nothing. */
static bool add_tally(struct trace_sums *sums, const struct trace_tally *tally)
{
    if (tally->key >= sums->counts[tally->kind])
        return false;
    struct trace_tally *sum = &sums->tallies[tally->kind][tally->key];
    if (tally->kind == TRACE_TALLY_MEMORY) {
        trace_sums_keep(sum, tally->memory);
        return true;
    }
    if (tally->kind >= TRACE_TALLY_UNFREED && tally->kind <= TRACE_TALLY_BLOCKS) {
        add_unfreed(&sum->unfreed, &tally->unfreed);
        return true;
    }
    sum->count += tally->count;
    sum->errors += tally->errors;
    sum->amount += tally->amount;
    sum->timed += tally->timed;
    sum->gpu_ns += tally->gpu_ns;
    return true;
}

/* A truncated file may have lost a key's definition, and one in use may have gained it since. */
static bool load(struct trace_sums *sums, const struct trace_file *file, bool counts,
                 struct error *error)
{
    struct buffer scratch = {0};
    bool good = true;
    for (size_t i = 0; good && i < file->tallies.count; i++) {
        const struct trace_block *block =
            trace_file_load(file, file->tallies.items[i], &scratch, error);
        good = block != NULL;
        for (size_t j = 0; good && j < block->used / sizeof(struct trace_tally); j++) {
            const struct trace_tally *tally = (const struct trace_tally *)block->body + j;
            if (tally->kind >= TRACE_TALLY_CALL && tally->kind < TRACE_TALLY_KINDS
                && counts == (tally->kind == TRACE_TALLY_COUNTED))
                good = add_tally(sums, tally) || file->in_use || file->truncated
                    || error_set(error, TRACE_DAMAGED " in its totals");
        }
    }
    buffer_free(&scratch);
    return good;
}

bool trace_sums_load_counts(struct trace_sums *sums, const struct trace_file *file,
                            struct error *error)
{
    return !(file->header.flags & TRACE_ONLY_WORK) || load(sums, file, true, error);
}

bool trace_sums_load(struct trace_sums *sums, const struct trace_file *file, struct error *error)
{
    for (int kind = TRACE_TALLY_CALL; kind < TRACE_TALLY_KINDS; kind++) {
        if (kind != TRACE_TALLY_COUNTED)
            memset(sums->tallies[kind], 0, sums->counts[kind] * sizeof(struct trace_tally));
    }
    return load(sums, file, false, error);
}

static void add_to_row(struct summary_row *row, const struct trace_tally *tally)
{
    row->count += tally->count;
    row->errors += tally->errors;
    row->timed += tally->timed;
    row->gpu_ns += tally->gpu_ns;
}

static void add_calls(const struct trace_sums *sums, const struct trace_file *file,
                      const struct trace_names *names, struct summary *summary)
{
    for (uint32_t key = 1; key < sums->counts[TRACE_TALLY_CALL]; key++) {
        struct trace_tally tally = sums->tallies[TRACE_TALLY_CALL][key];
        const struct trace_function *function = names->functions.items[key];
        tally.count += sums->tallies[TRACE_TALLY_COUNTED][key].count;
        /* A truncated file may have a call's failure, and not its count. */
        tally.count = tally.count > tally.errors ? tally.count : tally.errors;
        if (tally.count > 0 || tally.timed > 0) {
            struct summary_row *row = summary_call(summary, function->described.symbol);
            add_to_row(row, &tally);
            row->total_ns += trace_nanoseconds(file, tally.amount);
            row->unknown |= (function->described.flags & CUPATCH_UNKNOWN) != 0;
            row->counted |= sums->tallies[TRACE_TALLY_COUNTED][key].count > 0;
        }
    }
}

static void add_kernels(const struct trace_sums *sums, const struct trace_names *names,
                        struct summary *summary)
{
    for (uint32_t key = 0; key < sums->counts[TRACE_TALLY_KERNEL]; key++) {
        const struct trace_tally *tally = &sums->tallies[TRACE_TALLY_KERNEL][key];
        if (tally->count > 0 || tally->timed > 0)
            add_to_row(summary_kernel(summary, names->texts.items[key]), tally);
    }
}

void trace_sums_add_to(const struct trace_sums *sums, const struct trace_file *file,
                       const struct trace_names *names, struct summary *summary)
{
    add_calls(sums, file, names, summary);
    add_kernels(sums, names, summary);
    ARRAY_EACH (error, &names->errors)
        memcheck_add_error(summary, error);
    summary->memcheck.is_on |= names->has_placements;
    for (enum placement each = 0; each < PLACEMENTS; each++)
        summary->memcheck.placed[each] += names->placed[each];
}
