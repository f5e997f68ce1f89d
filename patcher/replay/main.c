/* The program behind `cupatch replay`, `cupatch extract`, and `cupatch diff` of recordings. */
#include "replay/internal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/personality.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "replay/extract.h"
#include "replay/replacement.h"
#include "replay/report.h"
#include "replay/request.h"
#include "stacks/places.h"

#define ATTEMPT_VARIABLE "CUPATCH_REPLAY_ATTEMPT"
#define MAX_ATTEMPTS 4
#define USUAL_PASSES 3
#define FLUSH_SIZE ((size_t)64 << 10)

enum replay_status {
    EQUAL,
    DIFFERENT,
    REFUSED,
};

struct replay_job {
    char **words;
    const char *path;
    uint64_t repeat, min_readbacks;
    struct replay given; /* what each replay starts from */
    struct recording_reader reader;
    struct recording_index index;
    struct recording_reader other_reader; /* of `diff` */
    struct recording_index other_index;
    struct find_results findings;
    struct buffer out;
    int out_fd;
    enum replay_status status;
    struct error error;
};

static bool parse_count(struct replay_job *job, const char *option, enum replay_word word,
                        uint64_t least, uint64_t *count)
{
    const char *text = job->words[word];
    char *end = NULL;
    *count = strtoull(text, &end, 10);
    return !*text
        || (*text >= '0' && *text <= '9' && !*end && *count >= least && *count < UINT64_MAX)
        || error_set(&job->error, "%s %s: not a number from %" PRIu64 " up", option, text, least);
}

static bool parse_symbols(struct replay_job *job)
{
    for (char **path = job->words + REPLAY_WORD_COUNT; *path; path++)
        if (!places_search(*path, &job->error))
            return false;
    places_come_from(job->path);
    return true;
}

static bool parse_find(struct replay_job *job)
{
    const char *goal = job->words[REPLAY_FIND];
    bool is_nan = text_is_word(goal, "nan");
    job->findings = (struct find_results){is_nan ? FIND_NAN : FIND_DIVERGENCE,
                                          .wants_all = *job->words[REPLAY_ALL]};
    if (!*goal)
        return !*job->words[REPLAY_ALL] || *job->words[REPLAY_OTHER]
            || error_set(&job->error,
                         "--all lists what --find finds; add --find divergence or --find nan");
    if (!is_nan && !text_is_word(goal, "divergence"))
        return error_set(&job->error, "--find %s: use divergence or nan", goal);
    if (*job->words[REPLAY_LIST] || *job->words[REPLAY_KERNEL])
        return error_set(&job->error, "--find does not work with --%s; leave one of them out",
                         *job->words[REPLAY_LIST] ? "list" : "kernel");
    if (is_nan && job->repeat > 0)
        return error_set(&job->error, "--find nan makes one pass; leave out --repeat");
    return job->repeat != 1
        || error_set(&job->error,
                     "--find divergence compares passes, so --repeat must be 2 or more");
}

static bool parse(struct replay_job *job)
{
    const char *tolerance = job->words[REPLAY_TOLERANCE];
    if (*job->words[REPLAY_LIST]
        && (*job->words[REPLAY_KERNEL] || *job->words[REPLAY_REPEAT] || *tolerance
            || *job->words[REPLAY_MIN_READBACKS]))
        return error_set(&job->error, "--list runs nothing; leave out --kernel, --repeat, "
                                      "--tolerance and --min-readbacks");
    job->given.has_timeout = *job->words[REPLAY_TIMEOUT];
    return parse_symbols(job)
        && parse_count(job, "--timeout", REPLAY_TIMEOUT, 0, &job->given.timeout_ns)
        && parse_count(job, "--repeat", REPLAY_REPEAT, 1, &job->repeat)
        && parse_count(job, "--min-readbacks", REPLAY_MIN_READBACKS, 0, &job->min_readbacks)
        && parse_count(job, "--launch", REPLAY_LAUNCH, 1, &job->given.extracted_launch)
        && parse_find(job)
        && (!*tolerance || tolerance_parse(&job->given.tolerance, tolerance, &job->error));
}

/* The driver writes what kernels print to standard output, where it would spoil the JSON. */
static bool divert_device_printf(struct replay_job *job)
{
    if (!*job->words[REPLAY_JSON])
        return true;
    job->out_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return (job->out_fd >= 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
        || error_set(&job->error, "standard output: %m");
}

static bool flush(struct replay_job *job)
{
    bool written = write_all(job->out_fd, job->out.data, job->out.size)
                || error_set(&job->error, "standard output: %m");
    buffer_truncate(&job->out, 0);
    return written;
}

static bool print(struct replay_job *job, struct replay_report report)
{
    report.path = job->path;
    report.index = report.index ? report.index : &job->index;
    report.has_tolerance = job->given.tolerance.relative > 0;
    report.min_readbacks = job->min_readbacks;
    job->status = !report.outcome || is_in_order(&report) ? EQUAL : DIFFERENT;
    (*job->words[REPLAY_JSON] ? report_json : report_text)(&job->out, &report);
    return flush(job);
}

static bool run_list(struct replay_job *job)
{
    struct listing listing = {0};
    bool listed = true;
    for (struct record record;
         listed && !*job->words[REPLAY_JSON] && recording_next(&job->reader, &record, &job->error);)
        listed = list_record(&job->out, &job->index, &listing, &record, &job->error)
              && (job->out.size <= FLUSH_SIZE || flush(job));
    listing_free(&listing);
    return listed && !job->reader.failed && print(job, (struct replay_report){0});
}

/* A new process has its own memory elsewhere, so an address that is taken is likely free there. */
static bool reserve(struct replay_job *job)
{
    bool any_moved = false;
    if (!addresses_reserve(&job->index.reservations, &any_moved, &job->error))
        return false;
    if (!any_moved)
        return true;
    const char *given = getenv(ATTEMPT_VARIABLE);
    char next[] = {(char)((given ? *given : '1') + 1), '\0'};
    if (next[0] >= '1' && next[0] <= '0' + MAX_ATTEMPTS && setenv(ATTEMPT_VARIABLE, next, 1) == 0) {
        personality((unsigned)personality(0xffffffff) & ~(unsigned)ADDR_NO_RANDOMIZE);
        execv("/proc/self/exe", job->words);
    }
    message("%s: a recorded address is taken; its memory goes elsewhere, and pointers follow",
            job->path);
    return true;
}

/* A fault leaves the process no working GPU, and a gap may leave work that never ends. */
static bool run_repeatedly(struct replay_job *job, struct replay_outcome *outcome)
{
    for (outcome->repeats = 1;; outcome->repeats++) {
        struct replay replay = job->given;
        if (!replay_run(&replay, outcome))
            return false;
        if (outcome->repeats >= job->repeat || outcome->fault || replay.stopped)
            return true;
    }
}

/* Timing sends a graph's nodes one at a time, which hides a race between its branches. This pass
 * leaves the figures that are held against those of the baseline, which is timed too. */
static bool run_graphs_whole(struct replay_job *job, struct replay_outcome *outcome)
{
    struct replay replay = job->given;
    const struct replay_outcome timed = *outcome;
    if (!replay.timed || !job->index.has_built_lists || outcome->fault || outcome->was_stopped
        || outcome->different)
        return true;
    replay.timed = false;
    bool done = replay_run(&replay, outcome);
    outcome->nanoseconds = timed.nanoseconds;
    outcome->presumed_host_bytes = timed.presumed_host_bytes;
    outcome->unchecked = timed.unchecked;
    return done;
}

static bool run_replay(struct replay_job *job)
{
    static struct replacement_plan replacement;
    static struct replay_outcome outcome;
    static struct replay_outcome baseline;
    const char *kernels = job->words[REPLAY_KERNEL];
    struct replay_report report = {.outcome = &outcome};
    outcome.replacing = *kernels;
    job->given.replacement = *kernels ? &replacement : NULL;
    job->given.timed = job->repeat > 0 || *kernels;
    if (!reserve(job) || !divert_device_printf(job)
        || (*kernels && !replacement_plan(&replacement, kernels, &job->given))
        || !run_repeatedly(job, &outcome) || !run_graphs_whole(job, &outcome))
        return false;
    if (*kernels && !outcome.replaced && !outcome.fault)
        return error_set(&job->error, "%s has none of its kernels; --list names them", kernels);
    if (job->repeat && (outcome.fault || outcome.repeats < job->repeat))
        message("%s: --repeat ends at a %s, so times are missing", job->path,
                outcome.fault ? "fault" : "gap");

    job->given.replacement = NULL;
    if (*kernels && !outcome.fault && !job->index.fault && job->index.gaps.count == 0) {
        if (!run_repeatedly(job, &baseline))
            return false;
        if (baseline.different > 0)
            message("%s: the recorded kernels give other results too; try --tolerance", job->path);
        report.baseline = &baseline;
    } else if (*kernels) {
        message("%s: --kernel compares speed only in a complete run with no fault", job->path);
    }
    return print(job, report);
}

static bool run_find(struct replay_job *job)
{
    static struct replay_outcome outcome;
    if (!reserve(job) || !divert_device_printf(job))
        return false;
    bool done = job->findings.goal == FIND_NAN
                  ? find_nan(&job->given, &outcome, &job->findings)
                  : find_divergence(&job->given, job->repeat ? job->repeat : USUAL_PASSES, &outcome,
                                    &job->findings);
    return done
        && print(job, (struct replay_report){.outcome = &outcome, .findings = &job->findings});
}

static bool open_recording(struct replay_job *job, struct recording_reader *reader,
                           struct recording_index *index)
{
    int fd = open(job->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool opened = recording_open(reader, fd, &job->error);
    reader->checks_data = *job->words[REPLAY_LIST];
    opened = opened && index_build(index, reader, &job->error);
    reader->checks_data = false;
    return opened;
}

/* One process replays both, so it reserves the addresses of both. `job->path` names the one that an
 * error is about. */
static bool run_diff(struct replay_job *job)
{
    static struct replay_outcome outcomes[2];
    struct replay given[2] = {job->given, job->given};
    struct replay_report reports[2] = {
        {job->path, &job->index, &outcomes[0], .findings = &job->findings},
        {job->words[REPLAY_OTHER], &job->other_index, .outcome = &outcomes[1]},
    };
    given[1].reader = &job->other_reader;
    given[1].index = &job->other_index;
    job->path = reports[1].path;
    if (!open_recording(job, &job->other_reader, &job->other_index))
        return false;
    if (job->index.launches + job->other_index.launches == 0)
        return error_set(&job->error, "neither recording has a launch, so nothing can be compared");
    job->path = reports[0].path;
    ARRAY_EACH (range, &job->other_index.reservations)
        array_push(&job->index.reservations, *range);
    ranges_merge(&job->index.reservations);
    if (!reserve(job) || !divert_device_printf(job))
        return false;
    bool done = find_difference(given, outcomes, &job->findings);
    job->path = reports[outcomes[1].repeats > 0].path;
    if (!done)
        return false;
    job->status = are_alike(reports) ? EQUAL : DIFFERENT;
    (*job->words[REPLAY_JSON] ? difference_json : difference_text)(&job->out, reports);
    return flush(job);
}

/* The new file is then replayed, by a new process, which shows that it has all that it needs. */
static bool run_extract(struct replay_job *job)
{
    char *output = job->words[REPLAY_OUTPUT];
    if (!extract_check(&job->given) || !reserve(job) || !extract_write(&job->given, output))
        return false;

    job->words[REPLAY_RECORDING] = output;
    job->words[REPLAY_LAUNCH] = "";
    unsetenv(ATTEMPT_VARIABLE);
    execv("/proc/self/exe", job->words);
    return error_set(&job->error, "%s was written, but could not be checked: %m", output);
}

static bool run(struct replay_job *job)
{
    if (!open_recording(job, &job->reader, &job->index))
        return false;
    if (*job->words[REPLAY_LIST])
        return run_list(job);
    if (*job->words[REPLAY_OTHER])
        return run_diff(job);
    if (*job->words[REPLAY_FIND])
        return run_find(job);
    return job->given.extracted_launch ? run_extract(job) : run_replay(job);
}

static struct replay_job job;

/* The driver's exit handlers would wait for the work. */
static void give_up(const struct replay *replay)
{
    job.path = replay->index == &job.index ? job.path : job.words[REPLAY_OTHER];
    const struct find_results *findings = *job.words[REPLAY_FIND] ? &job.findings : NULL;
    if (!print(&job, (struct replay_report){
                         .index = replay->index, .outcome = replay->outcome, .findings = findings}))
        message("%s: %s", job.path, job.error.text);
    _exit(DIFFERENT);
}

static int finish(void)
{
    places_warn();
    return (int)job.status;
}

int main(int argc, char **argv)
{
    if (argc < REPLAY_WORD_COUNT) {
        message("this program is started by cupatch replay, extract and diff");
        return REFUSED;
    }
    job.given = (struct replay){&job.reader, &job.index, .error = &job.error, .on_stuck = give_up};
    job.words = argv;
    job.out_fd = STDOUT_FILENO;
    job.path = argv[REPLAY_RECORDING];
    if (!parse(&job))
        message("%s", job.error.text);
    else if (!run(&job))
        message("%s: %s", job.path, job.error.text);
    else
        return finish();
    return REFUSED;
}
