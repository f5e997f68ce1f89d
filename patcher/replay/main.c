/* The program behind `cupatch replay` and `cupatch extract`. */
#include "replay/internal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/personality.h>
#include <unistd.h>

#include "base/io.h"
#include "replay/extract.h"
#include "replay/report.h"
#include "replay/request.h"

#define ATTEMPT_VARIABLE "CUPATCH_REPLAY_ATTEMPT"
#define MAX_ATTEMPTS 4
#define FLUSH_SIZE ((size_t)64 << 10)

enum replay_status {
    EQUAL,
    DIFFERENT,
    REFUSED,
};

struct replay_job {
    char **words;
    const char *path;
    uint64_t repeat;
    struct replay given; /* what each replay starts from */
    struct recording_reader reader;
    struct recording_index index;
    struct buffer out;
    enum replay_status status;
    struct error error;
};

static bool parse_count(const char *option, const char *text, uint64_t *count, struct error *error)
{
    char *end = NULL;
    *count = strtoull(text, &end, 10);
    return !*text || (*text >= '0' && *text <= '9' && !*end && *count > 0 && *count < UINT64_MAX)
        || error_set(error, "%s %s: not a number from 1 up", option, text);
}

static bool parse(struct replay_job *job)
{
    const char *tolerance = job->words[REPLAY_TOLERANCE];
    if (*job->words[REPLAY_LIST]
        && (*job->words[REPLAY_KERNEL] || *job->words[REPLAY_REPEAT] || *tolerance))
        return error_set(&job->error,
                         "--list runs nothing; leave out --kernel, --repeat and --tolerance");
    return parse_count("--repeat", job->words[REPLAY_REPEAT], &job->repeat, &job->error)
        && parse_count("--launch", job->words[REPLAY_LAUNCH], &job->given.extracted_launch,
                       &job->error)
        && (!*tolerance || tolerance_parse(&job->given.tolerance, tolerance, &job->error));
}

static bool flush(struct replay_job *job)
{
    bool written = write_all(STDOUT_FILENO, job->out.data, job->out.size)
                || error_set(&job->error, "standard output: %m");
    buffer_truncate(&job->out, 0);
    return written;
}

static bool print(struct replay_job *job, struct replay_report report)
{
    report.path = job->path;
    report.index = &job->index;
    (*job->words[REPLAY_JSON] ? report_json : report_text)(&job->out, &report);
    return flush(job);
}

static bool run_list(struct replay_job *job)
{
    uint64_t launches = 0;
    for (struct record record;
         !*job->words[REPLAY_JSON] && recording_next(&job->reader, &record, &job->error);) {
        list_record(&job->out, &job->index, &record, launches);
        launches += launches_in(&record);
        if (job->out.size > FLUSH_SIZE && !flush(job))
            return false;
    }
    return !job->reader.failed && print(job, (struct replay_report){0});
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

static bool run_replay(struct replay_job *job)
{
    static struct buffer replacement;
    static struct replay_outcome outcome;
    static struct replay_outcome baseline;
    const char *kernels = job->words[REPLAY_KERNEL];
    struct replay_report report = {.outcome = &outcome};
    outcome.replacing = *kernels;
    job->given.replacement = *kernels ? &replacement : NULL;
    job->given.timed = job->repeat > 0 || *kernels;
    if (!reserve(job) || (*kernels && !replacement_read(kernels, &replacement, &job->error))
        || !run_repeatedly(job, &outcome))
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
    job->status = is_reproduced(&job->index, &outcome) ? EQUAL : DIFFERENT;
    return print(job, report);
}

static bool write_at(void *context, const void *bytes, size_t size, uint64_t offset)
{
    int fd = *(const int *)context;
    return lseek(fd, (off_t)offset, SEEK_SET) >= 0 && write_all(fd, bytes, size);
}

static bool write_extract(struct replay_job *job, int fd)
{
    static struct replay_outcome outcome;
    struct recording_writer writer;
    struct replay replay = job->given;
    replay.extract = &writer;
    if (!recording_start(&writer, write_at, &fd, NULL))
        return error_set(&job->error, "out of memory");
    bool ran = replay_run(&replay, &outcome);
    bool reached = replay.extracted
                || (ran && outcome.fault && outcome.history.launches == replay.extracted_launch);
    if (reached)
        extract_conclude(&replay, ran ? NULL : &job->error);
    if (!recording_finish(&writer))
        return error_set(&job->error, "%s: %m", job->words[REPLAY_OUTPUT]);
    if (ran && !reached)
        return error_set(&job->error, "replay ends at launch %" PRIu64 "; choose one up to there",
                         outcome.history.launches);
    return reached;
}

/* The new file is then replayed, by a new process, which shows that it has all that it needs. */
static bool run_extract(struct replay_job *job)
{
    char *output = job->words[REPLAY_OUTPUT];
    struct buffer temporary = {0};
    if (job->given.extracted_launch > job->index.launches)
        return error_set(&job->error, "has %" PRIu64 " launch%s; --list numbers them",
                         job->index.launches, job->index.launches == 1 ? "" : "es");
    if (!reserve(job))
        return false;
    buffer_printf(&temporary, "%s.XXXXXX", output);
    int fd = temporary.failed ? -1 : mkostemp(temporary.data, O_CLOEXEC);
    bool done = (fd >= 0 || error_set(&job->error, "%s: %m", output)) && write_extract(job, fd)
             && ((close(fd) == 0 && rename(temporary.data, output) == 0)
                 || error_set(&job->error, "%s: %m", output));
    if (!done && fd >= 0)
        unlink(temporary.data);
    buffer_free(&temporary);
    if (!done)
        return false;

    job->words[REPLAY_RECORDING] = output;
    job->words[REPLAY_LAUNCH] = "";
    unsetenv(ATTEMPT_VARIABLE);
    execv("/proc/self/exe", job->words);
    return error_set(&job->error, "%s was written, but could not be checked: %m", output);
}

static bool run(struct replay_job *job)
{
    int fd = open(job->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool opened = recording_open(&job->reader, fd, &job->error);
    job->reader.checks_data = *job->words[REPLAY_LIST];
    if (!opened || !index_build(&job->index, &job->reader, &job->error))
        return false;
    job->reader.checks_data = false;
    if (*job->words[REPLAY_LIST])
        return run_list(job);
    return job->given.extracted_launch ? run_extract(job) : run_replay(job);
}

int main(int argc, char **argv)
{
    static struct replay_job job;
    if (argc != REPLAY_WORD_COUNT) {
        message("this program is started by cupatch replay and cupatch extract");
        return REFUSED;
    }
    job.given = (struct replay){&job.reader, &job.index, .error = &job.error};
    job.words = argv;
    job.path = argv[REPLAY_RECORDING];
    if (!parse(&job))
        message("%s", job.error.text);
    else if (!run(&job))
        message("%s: %s", job.path, job.error.text);
    else
        return (int)job.status;
    return REFUSED;
}
