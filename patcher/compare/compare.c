#include "compare/internal.h"

#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>

#include "base/text.h"

/* What is compared is numbered: how the run ended, then its outputs. */
#define ENDING 0
#define FIRST_OUTPUT 1

struct program_comparison {
    struct program_runs runs;
    struct buffer details;
    struct lines equal, changed, unsteady; /* names of what was compared */
    struct buffer ignored;                 /* a line for each output that --ignore bore on */
    bool ran_again;
};

static void describe_ending(struct buffer *out, const struct process_result *process)
{
    if (process->timed_out)
        buffer_puts(out, "stopped at the time limit");
    else if (WIFSIGNALED(process->status))
        buffer_printf(out, "killed by signal %d (%s)", WTERMSIG(process->status),
                      strsignal(WTERMSIG(process->status)));
    else
        buffer_printf(out, "exit status %d", WEXITSTATUS(process->status));
}

static void compare_endings(const struct program_runs *runs, enum run_id other,
                            struct content_difference *found)
{
    const struct process_result *a = &runs->results[RUN_ORIGINAL].process;
    const struct process_result *b = &runs->results[other].process;
    found->found = b->timed_out || (a->status & ~WCOREFLAG) != (b->status & ~WCOREFLAG);
    buffer_puts(&found->text, ":\n  - ");
    describe_ending(&found->text, a);
    buffer_puts(&found->text, "\n  + ");
    describe_ending(&found->text, b);
    buffer_putc(&found->text, '\n');
}

static const struct run_file *file_of(const struct program_runs *runs, size_t aspect)
{
    return aspect < FIRST_OUTPUT + FIRST_FILE ? NULL
                                              : &runs->files[aspect - FIRST_OUTPUT - FIRST_FILE];
}

static const char *name_of(const struct program_runs *runs, size_t aspect)
{
    static const char *const names[] = {"exit status", "stdout", "stderr"};
    return aspect < COUNT_OF(names) ? names[aspect] : file_of(runs, aspect)->watched.path;
}

static bool compare_aspect(const struct program_comparison *comparison, size_t aspect,
                           enum run_id other, struct content_difference *found, struct error *error)
{
    static const char *const states[] = {
        [FILE_MISSING] = "missing",
        [FILE_UNTOUCHED] = "not written",
        [FILE_WRITTEN] = "written",
    };
    const struct program_runs *runs = &comparison->runs;
    const struct run_file *file = file_of(runs, aspect);
    if (aspect == ENDING) {
        compare_endings(runs, other, found);
        return true;
    }
    if (file
        && (file->states[RUN_ORIGINAL] != file->states[other]
            || file->states[other] == FILE_MISSING)) {
        found->found = file->states[RUN_ORIGINAL] != file->states[other];
        buffer_printf(&found->text, ":\n  - %s\n  + %s\n", states[file->states[RUN_ORIGINAL]],
                      states[file->states[other]]);
        return true;
    }
    struct path first = runs_output(runs, RUN_ORIGINAL, aspect - FIRST_OUTPUT);
    struct path second = runs_output(runs, other, aspect - FIRST_OUTPUT);
    return content_compare(first.text, second.text, &comparison->runs.options->ignore, found,
                           error);
}

static void show(struct program_comparison *comparison, const char *name, const char *verb,
                 const struct content_difference *found)
{
    buffer_putc(&comparison->details, '\n');
    text_escape(&comparison->details, name);
    buffer_printf(&comparison->details, " %s%s", verb, buffer_text(&found->text));
}

/* Runs the original again, and blames the patch only if that run stays equal for more lines. */
static bool explain(struct program_comparison *comparison, size_t aspect,
                    const struct content_difference *found, struct error *error)
{
    const char *name = name_of(&comparison->runs, aspect);
    struct content_difference own = {0};
    bool done = (comparison->ran_again || runs_make(&comparison->runs, RUN_AGAIN, error))
             && compare_aspect(comparison, aspect, RUN_AGAIN, &own, error);
    comparison->ran_again = true;

    bool unsteady = own.found && own.equal_lines <= found->equal_lines;
    lines_add(unsteady ? &comparison->unsteady : &comparison->changed, "%s", name);
    show(comparison, name, "differs (- original, + patched)", found);
    if (unsteady)
        show(comparison, name, "also differs between two runs of the original", &own);
    buffer_free(&own.text);
    return done;
}

static void note_ignored(struct buffer *out, const char *name,
                         const struct content_difference *found)
{
    const uint64_t *lines = found->ignored_lines;
    if (found->patterns_unused)
        print_line(out, "ignored in %s: nothing, as it is binary", name);
    else if (lines[0] + lines[1] > 0)
        print_line(out,
                   "ignored in %s: %" PRIu64 " line%s of the original, %" PRIu64 " of the patched",
                   name, lines[0], plural(lines[0]), lines[1]);
}

static bool compare_all(struct program_comparison *comparison, struct error *error)
{
    size_t count = FIRST_OUTPUT + FIRST_FILE + comparison->runs.options->files.count;
    bool done = true;
    for (size_t aspect = 0; done && aspect < count; aspect++) {
        struct content_difference found = {0};
        done = compare_aspect(comparison, aspect, RUN_PATCHED, &found, error)
            && (!found.found || explain(comparison, aspect, &found, error));
        if (!found.found)
            lines_add(&comparison->equal, "%s", name_of(&comparison->runs, aspect));
        note_ignored(&comparison->ignored, name_of(&comparison->runs, aspect), &found);
        buffer_free(&found.text);
    }
    return done;
}

static bool check_finished(const struct program_runs *runs, struct error *error)
{
    bool input_is_open = !runs->input.is_file && !runs->input.ended;
    return !runs->results[RUN_ORIGINAL].process.timed_out
        || error_set(error, "%s: timed out, so there is nothing to compare with; raise --timeout%s",
                     runs->options->original,
                     input_is_open ? ", or close the standard input if it waits for that" : "");
}

/* A misspelt or stale --file must not pass for an equal one. */
static bool check_files_written(const struct program_runs *runs, bool differs, struct error *error)
{
    for (size_t i = 0; i < runs->options->files.count; i++) {
        const struct run_file *file = &runs->files[i];
        if (file->states[RUN_ORIGINAL] != file->states[RUN_PATCHED])
            continue;
        if (file->states[RUN_ORIGINAL] != FILE_WRITTEN && !differs)
            return error_set(error, "%s: neither run wrote it; check the name given to --file",
                             file->watched.path);
        if (file->states[RUN_ORIGINAL] != FILE_WRITTEN)
            message("%s: neither run wrote it", file->watched.path);
    }
    return true;
}

static void print_count(struct buffer *out, const struct call_count *count)
{
    buffer_printf(out, ", %" PRIu64 " call%s intercepted", count->calls, plural(count->calls));
    if (count->processes > 1)
        buffer_printf(out, " in %zu processes", count->processes);
    if (count->registrations > 0)
        buffer_printf(out, " (and %" PRIu64 " that only register kernels)", count->registrations);
}

static void print_runs(struct buffer *out, const struct program_runs *runs)
{
    for (enum run_id id = RUN_ORIGINAL; id <= RUN_PATCHED; id++) {
        const struct run_result *run = &runs->results[id];
        buffer_puts(out, id == RUN_ORIGINAL ? "original: " : "patched:  ");
        describe_ending(out, &run->process);
        buffer_puts(out, ", ");
        text_duration(out, run->process.duration_ns);
        if (id == RUN_PATCHED)
            print_count(out, &run->intercepted);
        buffer_puts(out,
                    run->process.left_children ? "; its background processes were killed\n" : "\n");
    }
}

static void print_names(struct buffer *out, const char *verdict, const struct lines *names,
                        const char *advice)
{
    struct buffer list = {0};
    lines_join(names, names->count, &list);
    if (names->count > 0)
        print_line(out, "%s: %s%s", verdict, buffer_text(&list), advice);
    buffer_free(&list);
}

static bool judge_calls(struct buffer *out, uint64_t calls, uint64_t min_calls)
{
    if (calls < min_calls)
        buffer_printf(out, "FAILED: %" PRIu64 " calls intercepted; --min-calls is %" PRIu64 "\n",
                      calls, min_calls);
    if (calls == 0)
        buffer_puts(out, "WARNING: no calls were intercepted, so this says nothing about the "
                         "patch\ncheck that the second program is the patched one, that it reaches "
                         "CUDA, and that CUPATCH_DISABLE is off\n");
    return calls >= min_calls;
}

static bool print_verdict(struct buffer *out, const struct program_comparison *comparison)
{
    bool differs = comparison->ran_again;
    print_runs(out, &comparison->runs);
    if (differs)
        buffer_printf(out, "%s\n", buffer_text(&comparison->details));
    buffer_puts(out, buffer_text(&comparison->ignored));
    print_names(out, differs ? "the same" : "equal", &comparison->equal, "");
    print_names(out, "changed by the patch", &comparison->changed, "");
    print_names(out, "the original differs from itself", &comparison->unsteady,
                "; drop the lines that vary with --ignore");
    return judge_calls(out, comparison->runs.results[RUN_PATCHED].intercepted.calls,
                       comparison->runs.options->min_calls)
        && !differs;
}

bool compare_programs(const struct compare_options *options, struct buffer *out, bool *passed,
                      struct error *error)
{
    struct program_comparison comparison = {0};
    struct program_runs *runs = &comparison.runs;

    bool done = runs_open(runs, options, error) && runs_make(runs, RUN_ORIGINAL, error)
             && check_finished(runs, error) && runs_make(runs, RUN_PATCHED, error)
             && compare_all(&comparison, error)
             && check_files_written(runs, comparison.ran_again, error);
    *passed = done && print_verdict(out, &comparison);

    runs_close(runs);
    buffer_free(&comparison.details);
    buffer_free(&comparison.ignored);
    lines_free(&comparison.equal);
    lines_free(&comparison.changed);
    lines_free(&comparison.unsteady);
    return done;
}
