/* The report as text: short enough for a screen, one table alone, or every row of everything. */
#include "traces/report/internal.h"

#include <string.h>

/* With room below it for what `cupatch run` and the shell add. */
#define SCREEN_LINES 57

/* Of the short report's kernels; its other tables have half as many. */
#define USUAL_ROWS 12

#define LEAST_WIDTH 110
#define MAX_WIDTH 160
#define SENTENCE_WIDTH 120

struct report_text {
    struct buffer *out;
    const struct report_job *job;
    size_t width; /* SIZE_MAX where nothing is to be cut */
    bool left_out;
    size_t dropped; /* how many of these tables it leaves out */
};

static table_maker *const minor_tables[] = {copy_table, steady_call_table, range_table,
                                            memory_table, process_table};

static void print_table(struct report_text *text, table_maker *make, size_t rows)
{
    for (size_t i = 0; i < COUNT_OF(minor_tables); i++)
        if (i < text->dropped && make == minor_tables[i])
            return;
    struct report_table table = {0};
    make(&table, text->job, rows);
    table_print(text->out, &table, text->width == SIZE_MAX);
    text->left_out |= table.left_out > 0;
    table_free(&table);
}

static void print_wrapped(struct report_text *text, const char *mark, const char *line)
{
    size_t room =
        text->width == SIZE_MAX ? SIZE_MAX : MIN(text->width, SENTENCE_WIDTH) - strlen(mark);
    for (bool first = true; *line; first = false) {
        size_t length = strlen(line);
        const char *space = length > room ? memrchr(line, ' ', room + 1) : NULL;
        length = space ? (size_t)(space - line) : length;
        buffer_printf(text->out, "%*s%.*s\n", (int)strlen(mark), first ? mark : "", (int)length,
                      line);
        line += length + (space != NULL);
    }
}

static void print_notes(struct report_text *text)
{
    struct lines notes = {0};
    notes_list(&notes, text->job);
    if (text->left_out)
        lines_add(&notes, "--by kernel, call%s shows more rows of one table, and --all every row.",
                  text->job->has_stacks ? ", range or line" : " or range");
    buffer_puts(text->out, notes.count > 0 ? "\n" : "");
    for (const char *line = NULL; (line = lines_next(&notes, line));)
        print_wrapped(text, "", line);
    lines_free(&notes);
}

static void print_gaps(struct report_text *text, size_t open_calls)
{
    struct lines gaps = {0};
    gaps_list(&gaps, text->job, open_calls);
    for (const char *line = NULL; (line = lines_next(&gaps, line));) {
        bool apart = text->width == SIZE_MAX ? *line != ' ' : line == lines_next(&gaps, NULL);
        buffer_printf(text->out, "%s%s\n", apart ? "\n" : "", line);
    }
    lines_free(&gaps);
}

static void print_suspects(struct report_text *text, size_t rows)
{
    struct lines lines = {0};
    suspects_list(&lines, text->job, rows);
    for (const char *line = NULL; (line = lines_next(&lines, line));)
        buffer_printf(text->out, "%s%s\n", *line == ' ' ? "" : "\n", line);
    lines_free(&lines);
}

static void print_findings(struct report_text *text, size_t places)
{
    struct findings findings = {0};
    findings_list(&findings, text->job, places);
    buffer_puts(text->out, findings.texts.count > 0 ? "\nWorth attention\n" : "");
    for (const char *line = NULL; (line = lines_next(&findings.texts, line));)
        print_wrapped(text, "- ", line);
    findings_free(&findings);
}

static void print_title(struct report_text *text)
{
    buffer_puts(text->out, "CUDA calls of ");
    describe_job(text->out, text->job);
    buffer_putc(text->out, '\n');
}

/* Scripts read the tables that come first here. */
static void print_everything(struct report_text *text)
{
    print_title(text);
    summary_print_table(text->out, &text->job->spread.total);
    describe_missing_times(text->out, text->job);
    buffer_puts(text->out, lacks_many_times(text->job) ? "\n" : "");
    if (text->job->processes.count > 1)
        spread_print_table(text->out, &text->job->spread);
    print_table(text, phase_table, SIZE_MAX);
    print_table(text, process_table, SIZE_MAX);
    print_table(text, range_table, SIZE_MAX);
    print_table(text, line_table, SIZE_MAX);
    print_notes(text);
    print_findings(text, SIZE_MAX);
    print_gaps(text, MAX_OPEN_LINES);
    print_suspects(text, SIZE_MAX);
}

static void print_one_table(struct report_text *text, size_t rows)
{
    static const struct {
        table_maker *make;
        const char *row;
    } views[] = {
        [REPORT_BY_KERNEL] = {kernel_table, "kernel"},
        [REPORT_BY_CALL] = {call_table, "call"},
        [REPORT_BY_RANGE] = {range_table, "NVTX range"},
        [REPORT_BY_LINE] = {line_table, "launch, wait, copy or allocation"},
    };
    enum report_view view = text->job->options->view;
    print_title(text);
    size_t title_end = text->out->size;
    print_table(text, views[view].make, rows);
    if (view == REPORT_BY_LINE && !text->job->has_stacks)
        buffer_puts(text->out, "\nThe trace has no stacks: " HOW_TO_GET_STACKS ".\n");
    else if (text->out->size == title_end)
        buffer_printf(text->out, "\nThere is no %s.\n", views[view].row);
    else if (view == REPORT_BY_LINE && lines_need_debug_info(text->job))
        buffer_puts(text->out, "\nBuild with -g to get lines. Without it, your code that was "
                               "inlined into a library's template is missed.\n");
    else if (view == REPORT_BY_CALL)
        buffer_puts(text->out, "\nCalls inside other calls, and calls that were only counted, are "
                               "in \"all calls\" alone.\n");
    if (text->left_out)
        buffer_puts(text->out, "\n--top N or --all shows more rows.\n");
    text->left_out = false;
    print_notes(text);
    print_gaps(text, 1);
}

static void print_overview(struct report_text *text, size_t rows)
{
    size_t fewer = text->job->options->top ? rows : (rows + 1) / 2;
    print_title(text);
    print_table(text, phase_table, rows);
    print_table(text, process_table, text->job->options->top ? rows : rows * 2 / 3);
    print_table(text, kernel_table, rows);
    print_table(text, line_table, fewer);
    print_table(text, range_table, fewer);
    print_table(text, steady_call_table, fewer);
    print_table(text, copy_table, rows);
    print_table(text, memory_table, text->job->options->top ? MEMORY_DEVICES : fewer);
    print_table(text, leak_table, text->job->options->top ? rows : (fewer + 1) / 2);
    print_notes(text);
    print_gaps(text, fewer);
    print_suspects(text, rows);
    memcheck_print_table(text->out, &text->job->spread.total.memcheck, rows);
    print_findings(text, rows);
}

static size_t count_lines(const struct buffer *text)
{
    size_t count = 0;
    for (size_t i = 0; i < text->size; i++)
        count += text->data[i] == '\n';
    return count;
}

static void append_clipped(struct buffer *out, const struct buffer *text, size_t width)
{
    out->failed |= text->failed;
    for (const char *line = buffer_text(text); *line;) {
        size_t length = strcspn(line, "\n");
        append_cut(out, line, length, width);
        buffer_putc(out, '\n');
        line += length + (line[length] != '\0');
    }
}

static void remove_empty_lines(struct buffer *text)
{
    for (char *empty; text->data && (empty = strstr(text->data, "\n\n")); text->size--)
        memmove(empty, empty + 1, strlen(empty));
}

/* The tables give up rows until all fits. Where even that is too little, the empty lines go, and
 * then whole tables. */
static void print_fitted(struct buffer *out, const struct report_job *job)
{
    const struct report_options *options = job->options;
    bool is_overview = options->view == REPORT_OVERVIEW;
    size_t width = options->width ? MIN(MAX(options->width, LEAST_WIDTH), MAX_WIDTH) : MAX_WIDTH;
    struct buffer draft = {0};
    size_t rows = options->top ? options->top : is_overview ? USUAL_ROWS : SCREEN_LINES - 4;
    do {
        buffer_truncate(&draft, 0);
        (is_overview ? print_overview
                     : print_one_table)(&(struct report_text){&draft, job, width, false, 0}, rows);
    } while (!options->top && count_lines(&draft) > SCREEN_LINES && --rows > 0);
    if (rows == 0)
        remove_empty_lines(&draft);
    for (size_t dropped = 1; rows == 0 && is_overview && count_lines(&draft) > SCREEN_LINES
                             && dropped <= COUNT_OF(minor_tables);
         dropped++) {
        buffer_truncate(&draft, 0);
        print_overview(&(struct report_text){&draft, job, width, true, dropped}, 1);
        remove_empty_lines(&draft);
    }
    append_clipped(out, &draft, width);
    buffer_free(&draft);
}

void report_print_text(struct buffer *out, const struct report_job *job)
{
    struct report_text text = {out, job, SIZE_MAX, false, 0};
    if (job->options->top != REPORT_ALL)
        print_fitted(out, job);
    else if (job->options->view == REPORT_OVERVIEW)
        print_everything(&text);
    else
        print_one_table(&text, SIZE_MAX);
}
