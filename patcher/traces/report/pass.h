/* The state of the second pass over a trace, which profile.c drives. Times are on the job's clock.
 */
#ifndef CUPATCH_TRACES_REPORT_PASS_H
#define CUPATCH_TRACES_REPORT_PASS_H

#include "traces/playback.h"
#include "traces/report/internal.h"

struct thread_profile {
    struct call_times *outermost; /* of the selected calls, the last that no other encloses */
    uint64_t outermost_end;
    uint64_t wait_end, allocation_end;
    struct last_call {
        uint64_t start, end;
        const struct stack *stack;
        bool sends_work, blocks, is_selected, launches_graph, is_open;
    } last;
};

struct device_profile {
    uint64_t busy_until;
    bool had_work;
    struct trace_memory memory;
    uint64_t memory_since, memory_selected_ns;
    struct series *busy_series, *memory_series;
};

struct memory_charges {
    void *charges; /* a tree, by the allocation's id */
    struct map stacks_seen;
    bool has_pytorch, has_tensors;
    struct block_profile {
        uint64_t bytes, blocks; /* in use */
        uint64_t selected_ns;
    } devices[MEMORY_DEVICES];
};

struct function_rows {
    struct call_times *times;
    struct summary_row *selected;
};

/* What tells how many kernels have no time. */
struct launch_counts {
    uint64_t kernels, timed_kernels;
    uint64_t graphs, timed_graphs; /* the second, as a whole */
    uint64_t graph_kernels;        /* those of `kernels` that may have been in graphs */
};

struct profile_pass {
    struct report_job *job;
    struct profile *profile;
    struct process_times *process;
    struct summary *selected;
    struct selector selector;
    struct function_notes notes;
    struct ARRAY(struct function_rows) functions;
    struct map kernels; /* the rows of `selected`, by the trace's name for them */
    struct map lines;   /* the profile's, by stack */
    struct line_times spare_line;
    struct map work_names; /* the profile's names, by the trace's */
    struct call_node spare_node;
    struct open_ranges ranges;
    uint64_t bounds[PHASE_COUNT + 1];
    uint64_t from, to; /* the window, cut to the trace */
    uint64_t now, selected_since;
    uint64_t covered[TIME_KINDS];
    struct map threads;
    struct thread_profile *thread; /* the last one, which is mostly the next too */
    uint32_t thread_id;
    struct thread_profile spare;
    struct device_profile devices[MEMORY_DEVICES];
    struct memory_charges memory;
    struct launch_counts launches[2]; /* outside the window and range, and inside */
    bool lacks_calls;
};

static inline uint64_t overlap(uint64_t start, uint64_t end, uint64_t from, uint64_t to)
{
    return MIN(end, to) > MAX(start, from) ? MIN(end, to) - MAX(start, from) : 0;
}

static inline enum phase phase_at(const struct profile_pass *pass, uint64_t time)
{
    return time < pass->bounds[PHASE_STEADY]    ? PHASE_STARTUP
         : time <= pass->bounds[PHASE_SHUTDOWN] ? PHASE_STEADY
                                                : PHASE_SHUTDOWN;
}

/* Charges the part of a span that is after `*until`. Spans come in the order of their starts. */
static inline void cover(struct profile_pass *pass, enum time_kind kind, uint64_t *until,
                         uint64_t start, uint64_t end)
{
    start = MAX(MAX(start, *until), pass->from);
    end = MIN(end, pass->to);
    if (end <= start)
        return;
    *until = end;
    for (enum phase phase = phase_at(pass, start); start < end && phase < PHASE_COUNT; phase++) {
        uint64_t part_end = MIN(end, pass->bounds[phase + 1]);
        pass->process->phases[phase].ns[kind] += part_end - start;
        start = part_end;
    }
}

static inline void cover_host(struct profile_pass *pass, enum time_kind kind, uint64_t start,
                              uint64_t end)
{
    cover(pass, kind, &pass->covered[kind], start, end);
}

static inline bool selects_now(const struct profile_pass *pass)
{
    return pass->ranges.in_window && ranges_select(&pass->ranges);
}

static inline struct launch_counts *launches_now(struct profile_pass *pass)
{
    return &pass->launches[selects_now(pass)];
}

static inline void add_occurrence(struct occurrences *sum, uint64_t ns, uint64_t bytes)
{
    sum->count++;
    sum->ns += ns;
    sum->bytes += bytes;
}

static inline struct summary_row *kernel_row(struct profile_pass *pass, const char *name)
{
    struct summary_row *row = map_get(&pass->kernels, (uintptr_t)name + 1);
    if (!row) {
        row = summary_kernel(pass->selected, name);
        map_put(&pass->kernels, (uintptr_t)name + 1, row);
    }
    return row;
}

/* profile.c: finds the row of the line that a stack belongs to. */

struct line_times *line_find(struct profile_pass *pass, const struct stack *stack);

/* `stack` may be NULL. The row never is. */
static inline struct line_times *line_of(struct profile_pass *pass, const struct stack *stack)
{
    struct line_times *line = map_get(&pass->lines, (uintptr_t)stack + 1);
    return line ? line : line_find(pass, stack);
}

/* flames.c: the leaf of the job's flames for a kernel, or for the call that sent other work. It is
 * never NULL, and lasts until the next. */
struct call_node *flame_at(struct profile_pass *pass, const struct stack *stack, const char *work);

/* host.c: calls, and the kernels and copies that they send. */

void host_add_call(struct profile_pass *pass, const struct trace_event *event);
void host_add_sent(struct profile_pass *pass, const struct trace_event *event);
void host_add_counted_calls(struct profile_pass *pass, const struct trace *trace);

/* devices.c: the GPUs' work and memory. */

void devices_send_work(struct profile_pass *pass, struct played_work *work);
void devices_start_work(struct profile_pass *pass, const struct played_work *work);
void devices_add_memory(struct profile_pass *pass, const struct trace_event *event);
void devices_finish(struct profile_pass *pass);

/* memory_lines.c: charges allocations and blocks to their lines. */

void memory_lines_add_allocation(struct profile_pass *pass, const struct trace_event *event);
void memory_lines_add_pool(struct profile_pass *pass, const struct trace_event *event);
void memory_lines_add_block(struct profile_pass *pass, const struct trace_event *event);
void memory_lines_finish(struct profile_pass *pass);

#endif
