#include "traces/report/internal.h"

#include <stdio.h>
#include <string.h>

#include "base/demangle.h"
#include "base/text.h"

/* ---- Where the time went ---- */

static void add_time_and_share(struct report_table *table, uint64_t part, uint64_t whole)
{
    table_time(table, part);
    table_share(table, part, whole);
}

static void add_times(struct report_table *table, const struct phase_times *times, bool with_idle)
{
    const uint64_t *ns = times->ns;
    table_time(table, ns[TIME_WALL]);
    add_time_and_share(table, ns[TIME_BUSY], ns[TIME_WALL]);
    add_time_and_share(table, with_idle ? idle_ns(times) : 0, ns[TIME_WALL]);
    add_time_and_share(table, ns[TIME_WAITING], ns[TIME_WALL]);
    add_time_and_share(table, other_calls_ns(times), ns[TIME_WALL]);
    table_count(table, times->launches);
}

#define TIME_HEADINGS                                                                              \
    "time", "GPU busy", "", "GPU idle", "", "host waiting", "", "other calls", "", "launches"

void phase_table(struct report_table *table, const struct report_job *job, size_t rows)
{
    static const char *const names[PHASE_COUNT] = {"start-up", "steady state", "shutdown"};
    struct phase_times phases[PHASE_COUNT];
    (void)rows;
    HEADINGS(TIME_HEADINGS);
    table->title = job_mean_times(job, phases) > 1 ? "mean process" : "";
    table->names_first = true;
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++) {
        if (phases[phase].ns[TIME_WALL] == 0)
            continue;
        table_row(table, job->working > 0 ? names[phase] : "whole run", NULL, 0);
        add_times(table, &phases[phase], shows_idle(job, all_are_timed(job), phase));
    }
}

static const struct phase_times *main_phase(const struct process_times *process)
{
    return &process->phases[process->has_work ? PHASE_STEADY : PHASE_STARTUP];
}

static uint64_t load_of(const struct process_times *process)
{
    return main_phase(process)->ns[process->has_gpu_times ? TIME_BUSY : TIME_WAITING];
}

static int by_load(const void *left, const void *right)
{
    const struct process_times *a = *(const struct process_times *const *)left;
    const struct process_times *b = *(const struct process_times *const *)right;
    return load_of(a) != load_of(b) ? (load_of(a) < load_of(b) ? 1 : -1) : (a > b) - (a < b);
}

static int by_rank(const void *left, const void *right)
{
    const struct process_times *a = *(const struct process_times *const *)left;
    const struct process_times *b = *(const struct process_times *const *)right;
    return a->rank != b->rank ? (a->rank > b->rank ? 1 : -1) : (a > b) - (a < b);
}

/* Of too many, those at both extremes are shown. */
void process_table(struct report_table *table, const struct report_job *job, size_t rows)
{
    struct ARRAY(const struct process_times *) list = {0};
    HEADINGS(TIME_HEADINGS, "peak memory");
    table->title = job->working > 0 ? "steady state" : "whole run";
    table->weighed = job->has_gpu_times ? "GPU busy" : "host waiting";
    table->names_first = true;
    ARRAY_EACH (process, &job->processes)
        if (process_counts(job, process))
            array_push(&list, process);
    size_t shown = list.count > 1 ? MIN(list.count, MAX(rows, 2)) : 0;
    if (shown > 0)
        qsort(list.items, list.count, sizeof(void *), shown < list.count ? by_load : by_rank);
    for (size_t i = 0; i < shown; i++) {
        const struct process_times *process =
            list.items[i < shown / 2 ? i : list.count - shown + i];
        if (i == shown / 2 && shown < list.count) {
            table_rest(table, list.count - shown);
            for (size_t column = 0; headings[column]; column++)
                table_text(table, NULL);
        }
        table_row(table, process->label, NULL, (double)load_of(process));
        add_times(table, main_phase(process),
                  shows_idle(job, process->has_gpu_times, PHASE_STEADY));
        table_text(table, process->peak_bytes ? size_text(process->peak_bytes).text : NULL);
    }
    array_free(&list);
}

/* ---- Tables of the heaviest rows ---- */

static int by_weight(const void *left, const void *right)
{
    const struct ranked_row *a = left;
    const struct ranked_row *b = right;
    for (size_t i = 0; i < COUNT_OF(a->figures); i++)
        if (a->figures[i] != b->figures[i])
            return a->figures[i] < b->figures[i] ? 1 : -1;
    return strcmp(a->name, b->name);
}

static void sort(struct ranking *ranking)
{
    if (ranking->count > 0)
        qsort(ranking->items, ranking->count, sizeof *ranking->items, by_weight);
}

static struct ranked_row sum_from(const struct ranking *ranking, size_t first)
{
    struct ranked_row sum = {0};
    for (size_t row = first; row < ranking->count; row++)
        for (size_t i = 0; i < COUNT_OF(sum.figures); i++)
            sum.figures[i] += ranking->items[row].figures[i];
    return sum;
}

/* Adds a row's cells. */
typedef void cell_maker(struct report_table *table, const uint64_t *figures, const uint64_t *totals,
                        bool is_rest);

static void add_ranking(struct report_table *table, struct ranking *ranking, size_t rows,
                        bool are_kernels, cell_maker *add_cells)
{
    struct ranked_row total = sum_from(ranking, 0);
    size_t weighed = total.figures[0] > 0 ? 0 : 1;
    struct buffer name = {0};
    struct buffer full_name = {0};
    for (size_t i = 0; i < MIN(rows, ranking->count); i++) {
        const struct ranked_row *row = &ranking->items[i];
        buffer_truncate(&name, 0);
        buffer_truncate(&full_name, 0);
        (are_kernels ? describe_kernel_briefly : text_escape)(&name, row->name);
        (are_kernels ? describe_kernel : text_escape)(&full_name, row->name);
        table_row(table, buffer_text(&name), buffer_text(&full_name),
                  (double)row->figures[weighed]);
        add_cells(table, row->figures, total.figures, false);
    }
    if (rows < ranking->count) {
        struct ranked_row rest = sum_from(ranking, rows);
        table_rest(table, ranking->count - rows);
        add_cells(table, rest.figures, total.figures, true);
    }
    table->cells.text.failed |= ranking->failed;
    buffer_free(&name);
    buffer_free(&full_name);
    array_free(ranking);
}

void rank_kernels(struct ranking *ranking, const struct report_job *job)
{
    const struct summary_row *row = NULL;
    for (size_t cursor = 0; (row = map_next(&job->spread.total.kernels, &cursor, NULL));)
        array_push(ranking, {row->name,
                             {row->gpu_ns, row->count, row->timed, row->errors,
                              profile_startup_ns(&job->profile, row->name)}});
    sort(ranking);
}

static void add_whole_graphs(struct ranking *ranking, const struct report_job *job)
{
    struct ranked_row graphs = {.name = "(graphs, each timed as a whole)"};
    const struct summary_row *row = NULL;
    for (size_t cursor = 0; (row = map_next(&job->spread.total.calls, &cursor, NULL));) {
        if (meaning_of_symbol(row->name) == MEANING_LAUNCHES_GRAPH) {
            graphs.figures[KERNEL_GPU_NS] += row->gpu_ns;
            graphs.figures[KERNEL_TIMED] = graphs.figures[KERNEL_LAUNCHES] += row->timed;
        }
    }
    array_push(ranking, graphs);
    sort(ranking);
}

static void add_kernel_cells(struct report_table *table, const uint64_t *figures,
                             const uint64_t *totals, bool is_rest)
{
    size_t shared = totals[KERNEL_GPU_NS] > 0 ? KERNEL_GPU_NS : KERNEL_LAUNCHES;
    table_mean(table, figures[KERNEL_GPU_NS], figures[KERNEL_TIMED] > 0);
    table_share(table, figures[shared], totals[shared]);
    table_count(table, figures[KERNEL_LAUNCHES]);
    table_mean(table, figures[KERNEL_GPU_NS], is_rest ? 0 : figures[KERNEL_TIMED]);
    /* Such a kernel, as of an autotuner, matters less than its place in the table suggests. */
    bool is_of_startup = !is_rest && figures[KERNEL_STARTUP_NS] > figures[KERNEL_GPU_NS] / 2;
    table_share(table, is_of_startup ? figures[KERNEL_STARTUP_NS] : 0, figures[KERNEL_GPU_NS]);
    table_count(table, figures[KERNEL_ERRORS]);
}

void kernel_table(struct report_table *table, const struct report_job *job, size_t rows)
{
    struct ranking ranking = {0};
    HEADINGS("GPU time", "share", "launches", "each", "start-up", "errors");
    table->title = "kernel";
    describe_missing_times(&table->caveat, job);
    rank_kernels(&ranking, job);
    if (job->profile.whole_graphs > 0)
        add_whole_graphs(&ranking, job);
    add_ranking(table, &ranking, rows, true, add_kernel_cells);
}

void rank_ranges(struct ranking *ranking, const struct report_job *job)
{
    const struct range_times *range = NULL;
    for (size_t cursor = 0; (range = map_next(&job->profile.ranges, &cursor, NULL));)
        if (range->count > 0)
            array_push(ranking, {range->name, {range->total_ns, range->count, range->gpu_ns}});
    sort(ranking);
}

/* Ranges nest, so the times of several do not add up. */
static void add_range_cells(struct report_table *table, const uint64_t *figures,
                            const uint64_t *totals, bool is_rest)
{
    (void)totals;
    table_mean(table, figures[RANGE_NS], !is_rest);
    table_count(table, figures[RANGE_COUNT]);
    table_mean(table, figures[RANGE_NS], is_rest ? 0 : figures[RANGE_COUNT]);
    table_time(table, is_rest ? 0 : figures[RANGE_GPU_NS]);
}

void range_table(struct report_table *table, const struct report_job *job, size_t rows)
{
    struct ranking ranking = {0};
    HEADINGS("time", "count", "each", "GPU time");
    table->title = "NVTX range";
    rank_ranges(&ranking, job);
    add_ranking(table, &ranking, rows, false, add_range_cells);
}

static void list_calls(struct ranking *ranking, const struct report_job *job, bool only_steady,
                       bool with_nested)
{
    const struct summary_row *row = NULL;
    for (size_t cursor = 0; (row = map_next(&job->spread.total.calls, &cursor, NULL));) {
        const struct call_times *found = profile_call(&job->profile, row->name);
        struct call_times times = found ? *found : (struct call_times){0};
        struct occurrences other = only_steady ? (struct occurrences){0} : times.other;
        uint64_t count = times.steady.count + other.count;
        if (count > 0 || (with_nested && row->count > 0))
            array_push(ranking, {row->name,
                                 {times.steady.ns + other.ns, count, row->count, times.steady.ns,
                                  row->errors}});
    }
    sort(ranking);
}

void rank_calls(struct ranking *ranking, const struct report_job *job)
{
    list_calls(ranking, job, false, true);
}

static void add_host_cells(struct report_table *table, const uint64_t *figures,
                           const uint64_t *totals, bool is_rest)
{
    add_time_and_share(table, figures[CALL_NS], totals[CALL_NS]);
    table_count(table, figures[CALL_COUNT]);
    table_mean(table, figures[CALL_NS], is_rest || !figures[CALL_NS] ? 0 : figures[CALL_COUNT]);
}

static void add_call_cells(struct report_table *table, const uint64_t *figures,
                           const uint64_t *totals, bool is_rest)
{
    add_host_cells(table, figures, totals, is_rest);
    table_time(table, figures[CALL_STEADY_NS]);
    table_count(table, figures[CALL_ALL]);
    table_count(table, figures[CALL_ERRORS]);
}

void steady_call_table(struct report_table *table, const struct report_job *job, size_t rows)
{
    struct ranking ranking = {0};
    HEADINGS("host time", "share", "calls", "each");
    struct phase_times phases[PHASE_COUNT];
    job_mean_times(job, phases);
    bool has_steady = phases[PHASE_STEADY].ns[TIME_WALL] > 0;
    table->title = has_steady ? "CUDA call, in the steady state" : "CUDA call";
    list_calls(&ranking, job, has_steady, false);
    add_ranking(table, &ranking, rows, false, add_host_cells);
}

void call_table(struct report_table *table, const struct report_job *job, size_t rows)
{
    struct ranking ranking = {0};
    HEADINGS("host time", "share", "calls", "each", "steady state", "all calls", "errors");
    table->title = "CUDA call";
    rank_calls(&ranking, job);
    add_ranking(table, &ranking, rows, false, add_call_cells);
}

/* ---- Copies and memory ---- */

void copy_table(struct report_table *table, const struct report_job *job, size_t rows)
{
    (void)rows;
    HEADINGS("bytes", "copies", "GPU time", "per second");
    table->title = "direction";
    for (enum copy_direction direction = 0; direction < COPY_DIRECTIONS; direction++) {
        const struct copy_totals *copies = &job->spread.total.memory.copies[direction];
        if (copies->count == 0)
            continue;
        double rate = (double)copies->bytes * 1e9 / (double)MAX(copies->gpu_ns, 1);
        table_row(table, copy_direction_words(direction), NULL, (double)copies->bytes);
        table_size(table, copies->bytes);
        table_count(table, copies->count);
        table_time(table, copies->gpu_ns);
        bool has_rate = copies->gpu_ns > 0 && all_are_timed(job);
        table_text(table, has_rate ? size_text((uint64_t)MIN(rate, 1e18)).text : NULL);
    }
}

static void add_device_cells(struct report_table *table, const uint64_t *figures,
                             const uint64_t *totals, bool is_rest)
{
    bool has_blocks = totals[3] > 0;
    table_text(table, is_rest ? NULL : size_text(figures[0]).text);
    table_size(table, figures[1]);
    table_count(table, figures[2]);
    table_text(table, has_blocks && !is_rest ? size_text(figures[3]).text : NULL);
    table_text(table, has_blocks ? size_text(figures[4]).text : NULL);
}

void memory_table(struct report_table *table, const struct report_job *job, size_t rows)
{
    static const char *const headings[2][2][6] = {
        {{"peak", "never freed", "allocations", "blocks' peak", "blocks left"},
         {"peak", "never freed", "allocations", "tensors' peak", "tensors left"}},
        {{"peak", "in use at the end", "allocations", "blocks' peak", "blocks left"},
         {"peak", "in use at the end", "allocations", "tensors' peak", "tensors left"}},
    };
    const struct memory_totals *memory = &job->spread.total.memory;
    struct ranking ranking = {0};
    char names[MEMORY_DEVICES][16];
    table->headings = headings[memory->before_exit || memory->of_selection][memory->has_tensors];
    table->title =
        job->working > 1 ? "memory; the peak is one process's, the rest are sums" : "memory";
    for (int i = 0; i < MEMORY_DEVICES; i++) {
        const struct device_memory *device = &memory->devices[i];
        snprintf(names[i], sizeof names[i], "GPU %d", i);
        if (device->peak_bytes > 0)
            array_push(&ranking,
                       {names[i],
                        {device->peak_bytes, device->unfreed_bytes, device->unfreed_allocations,
                         memory->blocks[i].peak_bytes, memory->blocks[i].unfreed_bytes}});
    }
    if (ranking.count > rows)
        sort(&ranking);
    add_ranking(table, &ranking, rows, false, add_device_cells);
}
