/* What the steps of a comparison share. */
#ifndef CUPATCH_COMPARE_INTERNAL_H
#define CUPATCH_COMPARE_INTERNAL_H

#include <poll.h>
#include <signal.h>

#include "compare/compare.h"
#include "files/paths.h"

/*
 * shared_stdin.c: gives every run the same standard input. A file is rewound. A pipe is read only
 * as fast as a run takes it, and kept for the next, so one that never closes holds up no program
 * that ignores it. A terminal counts as empty.
 */

struct shared_stdin {
    bool is_file;
    bool ended;     /* the source has no more */
    int spool;      /* all that the source has given */
    uint64_t size;  /* of the spool; for a file, the offset that it came with */
    uint64_t given; /* to the current run */
    int pipe[2];
};

bool stdin_open(struct shared_stdin *input, const char *spool_path, struct error *error);

/* The descriptor for a new run to read, or -1 with errno. It lasts until stdin_end_run. */
int stdin_begin_run(struct shared_stdin *input);

/* What to wait for before stdin_feed; its descriptor is negative when there is nothing to do. */
struct pollfd stdin_wait(const struct shared_stdin *input);

/* On failure errno has the cause. */
bool stdin_feed(struct shared_stdin *input);

void stdin_end_run(struct shared_stdin *input);
void stdin_close(struct shared_stdin *input);

/* process.c: runs a program in a session of its own, with a time limit and output to files. */

/* While these are held, a request to stop ends the run first, and leaves time to tidy up. */
struct held_signals {
    int fd;
    sigset_t old_mask;
    int received;
};

struct process_options {
    const char *program; /* searched for in PATH if it has no slash */
    const char *const *argv;
    const char *output_paths[2]; /* for stdout and stderr */
    uint64_t timeout_ns;         /* 0 for none */
    struct shared_stdin *input;
    struct held_signals *signals;
};

struct process_result {
    int status; /* as waitpid gives it */
    bool timed_out;
    bool left_children; /* that kept its output open, and were killed */
    uint64_t duration_ns;
};

bool signals_hold(struct held_signals *signals, struct error *error);

/* Does not return if a signal came meanwhile. */
void signals_release(struct held_signals *signals);

/* Nothing of the program's process group is alive afterwards. */
bool process_run(const struct process_options *options, struct process_result *result,
                 struct error *error);

/* loader.c: false if the dynamic loader refused to start the program, so that it never ran. The
 * error calls it `name`, whereas the loader goes by argv[0]. */
bool loader_check(const char *name, const struct process_options *options,
                  const struct process_result *result, struct error *error);

/* count.c: counts the calls that a run and its children had intercepted. They write capped traces,
 * whose totals are exact and, unlike the stats, outlive a crash or _exit. */

/* Start from {0}. */
struct call_count {
    uint64_t calls;
    uint64_t registrations; /* not among `calls`: nvcc's start-up code makes them before main */
    size_t processes;       /* that made any of `calls` */
};

/* Sets the environment so that programs started from now on leave their traces under `folder`. */
bool count_arrange(const char *folder, struct error *error);

/* Adds up the traces there, and removes them. */
bool count_collect(const char *folder, struct call_count *count, struct error *error);

/* watched.c: a file that the program writes. It is put back as it was found after every run. */

enum file_state {
    FILE_MISSING,
    FILE_UNTOUCHED,
    FILE_WRITTEN,
};

struct watched_file {
    const char *path;
    struct path backup;
    struct path link; /* what it said, if it was a link */
    struct path real; /* with links followed */
    bool existed;
    size_t old_folders;   /* how much of the path names folders that existed */
    struct stat found;    /* as the user left it */
    struct stat prepared; /* as the current run got it */
};

bool watched_save(struct watched_file *file, const char *path, const char *backup,
                  struct error *error);

/* Call before each run. */
void watched_prepare(struct watched_file *file);

/* Copies what a run has left, if anything, to `copy`. */
bool watched_collect(const struct watched_file *file, const char *copy, enum file_state *state,
                     struct error *error);

/* If this fails, the backup is the only copy. */
bool watched_restore(const struct watched_file *file, struct error *error);

/* runs.c: the runs of a comparison, each from the same state, and a folder for their outputs. */

enum run_id {
    RUN_ORIGINAL,
    RUN_PATCHED,
    RUN_AGAIN, /* of the original */
    RUN_COUNT,
};

/* A run's outputs are numbered: stdout, stderr, then the files. */
#define FIRST_FILE 2

struct run_result {
    struct process_result process;
    struct call_count intercepted;
};

struct run_file {
    struct watched_file watched;
    enum file_state states[RUN_COUNT];
};

struct program_runs {
    const struct compare_options *options;
    struct run_result results[RUN_COUNT];
    struct run_file *files;
    struct ARRAY(const char *) argv;
    struct path folder;
    bool keep_folder; /* it holds the only copy of a file */
    struct shared_stdin input;
    struct held_signals signals;
};

/* Close it whatever the result. It changes this process's environment, for the runs to inherit. */
bool runs_open(struct program_runs *runs, const struct compare_options *options,
               struct error *error);

bool runs_make(struct program_runs *runs, enum run_id run, struct error *error);

/* Where an output of a run is kept. */
struct path runs_output(const struct program_runs *runs, enum run_id run, size_t output);

void runs_close(struct program_runs *runs);

/* binary.c: whether a file is not text, and so has no lines to ignore: it has a NUL anywhere, or
 * too many bytes that are not printable. Its offset stays as it is. */
bool file_is_binary(int fd);

/* content.c: the first difference between two files of any size and kind, in constant memory. */

/* Start from {0}, and free the text. */
struct content_difference {
    bool found;
    uint64_t equal_lines;      /* before it, not counting those that were ignored */
    uint64_t ignored_lines[2]; /* before it, in each file */
    bool patterns_unused;      /* there are some, but a file is binary */
    struct buffer text; /* " at line 3:", then lines of context: - the first file, + the second */
};

bool content_compare(const char *first, const char *second, const struct ignore *ignore,
                     struct content_difference *difference, struct error *error);

#endif
