/* What the files of `report` share. */
#ifndef CUPATCH_TRACES_REPORT_INTERNAL_H
#define CUPATCH_TRACES_REPORT_INTERNAL_H

#include "traces/call_tree.h"
#include "traces/internal.h"
#include "traces/report/spread.h"

/* What the report finds, added up over the processes. */

enum phase {
    PHASE_STARTUP,
    PHASE_STEADY,
    PHASE_SHUTDOWN,
    PHASE_COUNT,
};

/* Each is the time during which that is true of any thread or stream, so nothing counts twice. */
enum time_kind {
    TIME_WALL,
    TIME_BUSY, /* the mean over the GPUs that had work */
    TIME_WAITING,
    TIME_IN_CALLS, /* waits too */
    TIME_KINDS,
};

struct phase_times {
    uint64_t ns[TIME_KINDS];
    uint64_t launches;
};

static inline uint64_t idle_ns(const struct phase_times *times)
{
    return times->ns[TIME_WALL] - MIN(times->ns[TIME_BUSY], times->ns[TIME_WALL]);
}

static inline uint64_t other_calls_ns(const struct phase_times *times)
{
    return times->ns[TIME_IN_CALLS] - MIN(times->ns[TIME_WAITING], times->ns[TIME_IN_CALLS]);
}

struct occurrences {
    uint64_t count, ns, bytes;
};

/* Of the calls that no other call encloses. */
struct call_times {
    const char *name;
    struct occurrences steady, other;
    uint64_t waits, allocations; /* that these made, in the steady state */
    uint64_t failures;
    const char *first_error; /* one of the profile's names, or NULL */
};

struct range_times {
    const char *name;
    uint64_t count, total_ns, gpu_ns;
    uint64_t open;      /* how many of this name are */
    uint64_t gpu_since; /* the open_ranges' `gpu_ns` when the first of those began */
};

/* What one line of the user's has caused. */
struct line_times {
    const struct place *place; /* may be a stand-in */
    uint64_t launches, gpu_ns, allocated_bytes;
    struct occurrences waits, copies, pageable;
    struct occurrences steady_waits, steady_pageable, steady_allocations;
    bool still_waits; /* where the trace ends */
};

struct gpu_gap {
    uint64_t start, ns;
    const char *next;          /* the kernel or call that ended it */
    const struct place *place; /* that sent it, or NULL */
    size_t process;
};

/* Start from {0}. */
struct profile {
    struct map names;
    struct map calls;          /* struct call_times, by one of `names` */
    struct map ranges;         /* struct range_times, likewise */
    struct map startup_gpu_ns; /* uint64_t, by one of `names` that is a kernel's */
    struct map lines;          /* struct line_times, by place */
    size_t range_names;
    bool found_range;            /* of --range */
    struct occurrences pageable; /* in any phase */
    struct occurrences steady_pageable, waits, allocations, gaps;
    struct gpu_gap longest_gap;
    struct occurrences by_events; /* kernels that events timed, and that time */
    uint64_t event_cost_ns;       /* the most of it that may be their own */
    uint64_t short_by_events;
    uint64_t whole_graphs;               /* that were timed as one */
    uint64_t launches, untimed_launches; /* of kernels, and none that failed */
    bool ends_untimed; /* a process that was killed or waits has untimed launches */
    bool still_calls,
        still_waits; /* where a trace ends; the second in a wait from the steady state */
    bool has_blocks, has_tensors;
    bool lacks_tensors; /* in some process, PyTorch has allocated and told of no tensor */
    bool failed;        /* for lack of memory */
};

#define LONG_GAP_NS 1000000

/* What a pair of events adds to a kernel's time, as measured on an H200. */
#define EVENT_LEAST_US 6
#define EVENT_MAX_US 8
#define SHORT_KERNEL_US 20

/* ranges.c: follows the NVTX ranges of one process. */

/* Start from {profile, wanted}. The caller keeps the next three up to date. */
struct open_ranges {
    struct profile *profile;
    const char *wanted; /* the name that --range gives, or NULL */
    bool in_window;
    uint64_t selected_ns; /* a clock that stands still outside the selection */
    uint64_t gpu_ns;      /* of all selected work that has been sent */
    uint64_t wanted_open;
    struct map stacks; /* by thread and domain */
    void *started;     /* a tree, by id */
};

static inline bool ranges_select(const struct open_ranges *ranges)
{
    return !ranges->wanted || ranges->wanted_open > 0;
}

/* Takes any NVTX event, and TRACE_NEW_THREAD. */
void ranges_add(struct open_ranges *ranges, const struct trace_event *event);

/* Ends those that are still open. */
void ranges_finish(struct open_ranges *ranges);

/* ending.c: the calls that tell how a process has ended. */

struct noted_call {
    const char *function; /* NULL if there was no such call */
    const char *error;
    const struct stack *stack;
    const struct place *place; /* in place of `stack`, once it is kept; may be NULL */
    uint32_t thread;
    uint64_t start, end;
};

/* Each is an outermost call. Start from {0}. */
struct trace_ending {
    struct noted_call fault;   /* the first to return a sticky error */
    struct noted_call wait;    /* in progress */
    struct noted_call held_up; /* in progress, and sends work */
    struct noted_call poll;    /* the last that found work not ready */
    struct noted_call last;    /* that sent work or waited */
};

void ending_add_call(struct trace_ending *ending, const struct trace_event *event,
                     const struct function_note *note);

/* Makes it outlast its trace. */
void noted_call_keep(struct noted_call *noted, struct profile *profile);

/* Whether the process stood still in a call that is in progress where its trace ends. It may exit
 * while a helper thread waits, but the main thread is left waiting only by a watchdog. */
static inline bool is_stuck_in(const struct noted_call *call, const struct trace_facts *facts)
{
    return call->function && !facts->stopped && !facts->truncated
        && (!facts->finished || call->thread == (uint32_t)facts->pid);
}

/* survey.c: a first pass over a trace, for what the second must know from its start. */

/* Launches that follow each other with no new kernel, module or graph among them. */
struct quiet_run {
    uint64_t start;
    uint64_t launches;
};

struct trace_survey {
    struct open_ranges ranges;
    struct profile unused; /* takes what `ranges` adds up */
    uint64_t range_start;  /* when the selected range last opened */
    struct function_notes functions;
    struct map kernels;
    struct ARRAY(struct quiet_run) longest_runs; /* each is longer than all before it */
    struct quiet_run run;
    uint64_t launches;
    uint64_t call_start; /* of the last outermost call */
    uint64_t last_novelty;
    uint64_t first_work, work_end, end;
    uint64_t devices; /* a bit for each that had work or memory */
    struct trace_ending ending;
    bool has_work, has_gpu_times, awaits_wait;
};

/* With a `range`, only the launches inside it show when start-up is over. */
void survey_init(struct trace_survey *survey, const char *range);

void survey_add(struct trace_survey *survey, const struct trace_event *event);

/* Where each phase begins, and where the last ends. */
void survey_phases(const struct trace_survey *survey, bool capped,
                   uint64_t bounds[PHASE_COUNT + 1]);

void survey_free(struct trace_survey *survey);

/* series.c: a figure over time, in a fixed number of steps. */

#define SERIES_STEPS 480
#define MAX_SERIES 8 /* in one chart */

struct series {
    uint64_t start, step_ns; /* the first on the job's clock */
    uint64_t values[SERIES_STEPS];
    size_t process;
    int device;
    uint64_t weight; /* of too many series, the heaviest are kept */
};

/* Start from {0}. */
struct series_set {
    struct series items[MAX_SERIES];
    size_t count, offered;
};

void series_init(struct series *series, uint64_t start, uint64_t end);

/* Adds to each step the nanoseconds that it shares with the span. */
void series_add_time(struct series *series, uint64_t start, uint64_t end);

/* Raises each step that the span touches to `value`. */
void series_raise(struct series *series, uint64_t start, uint64_t end, uint64_t value);

void series_keep(struct series_set *set, const struct series *series);

/* job.c: reads the traces, one at a time, and keeps little of each. */

/* How far a process has come, over its whole run. */
struct rank_progress {
    uint64_t launches, collectives;
    struct noted_call call; /* that it waits in, or else its last */
    bool waits, finished;
    bool awaits_wait;      /* none has followed its last work */
    bool waits_for_itself; /* it has sent collectives, and all of them have ended */
    bool is_behind;
};

/* The ranks that those which are behind are held against. */
struct job_lag {
    size_t others;
    uint64_t sent;
    const struct noted_call *call; /* of one of them; NULL if `sent` is only their least */
    bool others_wait;              /* or else they have exited */
    bool by_collectives;           /* `sent` counts those, and not all launches */
};

/* The launches of one kernel from one line into one stream. */
struct suspect {
    const char *kernel;              /* one of the profile's names */
    const struct place *place;       /* may be NULL */
    const struct place *graph_place; /* that launched its graph, or NULL */
    uint64_t stream;
    bool knows_stream;
    bool returned_fault;
    uint64_t launches;
    uint64_t first, last; /* their numbers */
    uint64_t first_ns, last_ns;
};

struct suspects ARRAY(struct suspect);

/* A sticky error, or else a wait that has not returned. */
struct trouble {
    size_t process;
    uint64_t shift; /* from its times to the job's */
    struct noted_call call;
    struct suspects suspects; /* the likeliest first */
    uint64_t launches;        /* also of those that found no room there */
    bool is_complete;         /* no filter or cap has hidden calls */
    bool was_watched;         /* CUPATCH_WATCH was set to tell of it */
};

struct process_times {
    char label[24]; /* "rank 3" */
    int rank;       /* -1 if it had none */
    struct phase_times phases[PHASE_COUNT];
    uint64_t peak_bytes;
    struct rank_progress progress;
    bool has_work, has_gpu_times;
};

#define MAX_OPEN_LINES 40 /* calls in progress that are listed, of all processes */

/* Start from {inputs, options}. */
struct report_job {
    struct trace_inputs *inputs;
    const struct report_options *options;
    struct json *json; /* if set, each process is written into its open array */
    bool wants_series;
    struct call_tree *flames; /* if set, it gets the selected work */

    struct spread spread;
    struct profile profile;
    struct ARRAY(struct process_times) processes;
    struct series_set memory_series, busy_series;
    struct buffer title, program; /* the program and pid are the first process's */
    int32_t pid;
    uint64_t start_unix_ns;                   /* the wall clock at the job's time 0 */
    size_t working;                           /* processes that sent work */
    size_t untimed;                           /* those of them that have no GPU times */
    uint64_t last_rank_start, first_rank_end; /* the second is 0 until there is a rank */
    bool has_gpu_times, has_event_times, has_exact_times;
    size_t most_devices; /* that one process had work on */

    struct ARRAY(struct trouble) troubles;
    size_t suspect_rows;
    struct job_lag lag;
    uint64_t read_unix_ns; /* the wall clock before the first trace was opened */
    bool hides_progress;   /* a trace lacks its end, or its process is still at work */

    struct lines open_calls; /* the first few */
    size_t open_call_count;
    size_t unfinished, stopped, truncated, filtered, only_work; /* processes */
    struct buffer filter;                                       /* of the first that had one */
    size_t with_stacks;                                         /* of those that sent work */
    bool has_stacks;
    bool filters_differ;
    uint64_t dropped_calls;
};

bool job_read(struct report_job *job, struct error *error);

/* A launcher that sent no work is left out of the times, unless no process sent any. */
bool process_counts(const struct report_job *job, const struct process_times *process);

/* The mean over the processes that count. Gives their number. */
size_t job_mean_times(const struct report_job *job, struct phase_times phases[PHASE_COUNT]);

void job_free(struct report_job *job);

static inline bool selects_by_time(const struct report_options *options)
{
    return options->selection.from > 0 || options->selection.to != NO_END || options->range;
}

/* Whether a mean over the processes can tell when their GPUs were busy. */
static inline bool all_are_timed(const struct report_job *job)
{
    return job->has_gpu_times && job->untimed == 0;
}

#define NOTABLE_SHARE 20 /* a twentieth */

/* Whether there are GPU times, but too few to go by, as after a kill. */
static inline bool lacks_many_times(const struct report_job *job)
{
    return job->has_gpu_times
        && job->profile.untimed_launches > job->profile.launches / NOTABLE_SHARE;
}

/* Processes with no times at all leave the others' figures as they are. */
static inline bool busy_is_too_low(const struct report_job *job)
{
    return all_are_timed(job) && lacks_many_times(job);
}

/* A filter hides work, and the GPU was not idle during that. Nor was it during launches that have
 * no time, and a hang after the last timed work counts as shutdown. */
static inline bool shows_idle(const struct report_job *job, bool has_gpu_times, enum phase phase)
{
    return has_gpu_times && !job->options->selection.filter
        && !(job->profile.ends_untimed && phase == PHASE_SHUTDOWN) && !busy_is_too_low(job);
}

static inline bool selects_part(const struct report_options *options)
{
    return selects_by_time(options) || options->selection.filter;
}

/* profile.c: the second pass over a trace. It fills in the job's last process. */

/* `shift` leads from the trace's clock to the job's. `selected`, unless it is NULL, gets the totals
 * of what the options select. */
void profile_read(struct report_job *job, struct trace_input *input,
                  const struct trace_survey *survey, uint64_t shift, struct summary *selected);

/* NULL if no such call was selected. */
const struct call_times *profile_call(const struct profile *profile, const char *symbol);

/* The GPU time of the launches that a kernel had before the steady state. */
uint64_t profile_startup_ns(const struct profile *profile, const char *kernel);

void profile_free(struct profile *profile);

/* suspects.c: the launches since the last good wait. No selection applies to them. */

/* Adds the job's last process to its troubles, if it had any. That reads the trace twice more. */
void suspects_find(struct report_job *job, const struct trace_input *input,
                   const struct trace_survey *survey, uint64_t shift);

/* Those of the worst trouble, or for SIZE_MAX of all. A line that starts with a space belongs to
 * the one before. */
void suspects_list(struct lines *lines, const struct report_job *job, size_t rows);

void suspects_print_json(struct json *json, const struct report_job *job);

/* ranks.c: the ranks that are behind. No selection applies to them either. */

void progress_note(struct report_job *job, struct rank_progress *progress,
                   const struct trace_facts *facts, const struct trace_survey *survey,
                   const struct summary *totals);

/* After the last process. */
void lag_find(struct report_job *job);

/* Appends nothing unless a rank is behind. */
void lag_describe(struct buffer *out, const struct report_job *job);

void lag_print_json(struct json *json, const struct report_job *job);

/* table.c: a table whose cells are text already, for a terminal or a page. */

#define MAX_COLUMNS 12

/* Every text is escaped, as for a terminal. */
struct report_table {
    const char *title;           /* the heading of the names */
    const char *const *headings; /* NULL ends them; an empty one goes on with the one before */
    const char *weighed;         /* what the bars stand for, if not the first column */
    struct buffer caveat;        /* a sentence to go below it */
    bool names_first;
    bool is_narrow; /* its columns are no wider than they must be, to leave room for the names */
    struct lines cells;           /* for each row: its name, its full name, and the columns */
    struct ARRAY(double) weights; /* of each row, for a bar */
    size_t left_out;              /* rows, for which one row stands */
};

/* In a function that has a `table`. */
#define HEADINGS(...)                                                                              \
    static const char *const headings[] = {__VA_ARGS__, NULL};                                     \
    _Static_assert(COUNT_OF(headings) <= MAX_COLUMNS, "a row has room for each");                  \
    table->headings = headings

/* `full_name` may be NULL. The row's cells must follow. */
void table_row(struct report_table *table, const char *name, const char *full_name, double weight);
void table_place_row(struct report_table *table, const struct place *place, double weight);

/* The row for `count` that are left out. */
void table_rest(struct report_table *table, size_t count);

/* A cell is "-" for a count, time or share of 0, and for the text NULL. A column that has nothing
 * else is not shown. */
void table_count(struct report_table *table, uint64_t count);
void table_size(struct report_table *table, uint64_t bytes);
void table_time(struct report_table *table, uint64_t nanoseconds);
void table_mean(struct report_table *table, uint64_t nanoseconds, uint64_t count);
void table_share(struct report_table *table, uint64_t part, uint64_t whole);
void table_text(struct report_table *table, const char *text);

/* Start from {0}. */
struct table_cursor {
    const char *name, *full_name;
    const char *cells[MAX_COLUMNS];
    double weight;
    size_t count; /* of the rows so far */
    const char *last;
};

bool table_next_row(const struct report_table *table, struct table_cursor *row);

/* Sets each column's width, or 0 for one that is not shown. Gives that of the names. */
size_t table_measure(const struct report_table *table, size_t widths[MAX_COLUMNS]);

/* Appends an empty line and the table, unless it has no rows. */
void table_print(struct buffer *out, const struct report_table *table, bool full_names);

void table_free(struct report_table *table);

/* A figure as text, for use within one expression. */
struct figure_text {
    char text[32];
};

/* With three digits: "1.92 us". */
struct figure_text time_text(uint64_t nanoseconds);
struct figure_text size_text(uint64_t bytes);
struct figure_text share_text(uint64_t part, uint64_t whole);

/* Appends `length` bytes of `text`, or as many as fit in `limit` with "..." after them. */
void append_cut(struct buffer *out, const char *text, size_t length, size_t limit);

/* Appends a place, short enough for a sentence. */
void append_place(struct buffer *out, const struct place *place);

/* tables.c: the report's tables. Each starts from {0}, and gets at most `rows` rows and the rest.
 */

typedef void table_maker(struct report_table *table, const struct report_job *job, size_t rows);

table_maker phase_table, kernel_table, range_table, call_table, steady_call_table, copy_table,
    memory_table, process_table;

struct ranked_row {
    const char *name;
    uint64_t figures[5]; /* rows are sorted by each in turn */
};

enum {
    KERNEL_GPU_NS,
    KERNEL_LAUNCHES,
    KERNEL_TIMED,
    KERNEL_ERRORS,
    KERNEL_STARTUP_NS
};
enum {
    RANGE_NS,
    RANGE_COUNT,
    RANGE_GPU_NS
};
enum {
    CALL_NS,
    CALL_COUNT,
    CALL_ALL,
    CALL_STEADY_NS,
    CALL_ERRORS
};

/* The heaviest first. Start from {0}. */
struct ranking ARRAY(struct ranked_row);

void rank_kernels(struct ranking *ranking, const struct report_job *job);
void rank_ranges(struct ranking *ranking, const struct report_job *job);
void rank_calls(struct ranking *ranking, const struct report_job *job);

/* line_table.c: the user's lines, in the report's forms. */

/* Start from {0}. */
struct line_list ARRAY(const struct line_times *);

typedef uint64_t line_weigher(const struct line_times *line);

/* The heaviest first. With `weigh`, only the user's own lines that it gives a weight. */
void rank_lines(struct line_list *list, const struct report_job *job, line_weigher *weigh);

table_maker line_table;

/* Whether building with -g would give the table more lines. */
bool lines_need_debug_info(const struct report_job *job);

/* Writes "lines" into an open object. */
void lines_print_json(struct json *json, const struct report_job *job, size_t rows);

/* memory_lines.c: where unfreed memory was allocated, and what memory by line counts. */

table_maker leak_table;
void memory_lines_note(struct lines *notes, const struct report_job *job);

/* Writes "allocated_bytes_of" into an open object. */
void memory_lines_print_json(struct json *json, const struct report_job *job);

/* findings.c: what deserves attention, in sentences that are escaped. */

/* Each line of `kinds` is the key in JSON of that line of `texts`. */
struct findings {
    struct lines kinds, texts;
};

/* Each sentence names at most `places` of the user's lines, and never more than a few. */
void findings_list(struct findings *findings, const struct report_job *job, size_t places);
void findings_free(struct findings *findings);

/* remarks.c: the other sentences, escaped too. */

/* What the figures stand for, and how far they can be trusted. */
void notes_list(struct lines *notes, const struct report_job *job);

/* Appends a sentence for a ranking by GPU time, if many launches have none. */
void describe_missing_times(struct buffer *out, const struct report_job *job);

/* What the traces lack. A line that starts with a space belongs to the one before. */
void gaps_list(struct lines *gaps, const struct report_job *job, size_t open_calls);

/* Appends its title and what is selected: "2 processes, from 1.5 s, in the range step". */
void describe_job(struct buffer *out, const struct report_job *job);

/* chart.c: each appends a chart of the job's series to a page, unless it has none. */

void busy_chart_print(struct buffer *out, const struct report_job *job);
void memory_chart_print(struct buffer *out, const struct report_job *job);

/* flames.c: appends a flame graph of the job's work to a page, unless it has no stacks. */
void flame_graph_print(struct buffer *out, const struct report_job *job);

/* page.c: appends text that stays text, in an element or between double quotes. */
void page_put_text(struct buffer *out, const char *text, size_t limit);

/* text.c and json.c: the report's two forms. The second reads the job itself. */

void report_print_text(struct buffer *out, const struct report_job *job);
bool report_print_json(struct buffer *out, struct report_job *job, struct error *error);

/* Writes "phases" into an open object. */
void phases_print_json(struct json *json, const struct report_job *job,
                       const struct phase_times phases[PHASE_COUNT], bool has_gpu_times);

#endif
