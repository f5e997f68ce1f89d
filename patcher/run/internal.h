/* The parts of `cupatch run`. run.c uses the others. */
#ifndef CUPATCH_RUN_INTERNAL_H
#define CUPATCH_RUN_INTERNAL_H

#include <dirent.h>

#include "files/paths.h"
#include "run/run.h"
#include "settings/run.h"

/* command.c: finds and starts the command as a shell would. */

enum shell_status {
    SHELL_CANNOT_RUN = 126,
    SHELL_NOT_FOUND = 127,
};

/* Gives 0, or says why not and gives the shell's status. */
int command_find(const char *name, struct path *file);

/* Says so if the loader will not preload into this program. False if it would fail at that. */
bool command_check_preload(const char *name, const char *file);

/* Becomes the command. Otherwise it says why not, and exits with the shell's status. */
_Noreturn void command_exec(const char *file, const char *const *words);

/* settings.c: checks the settings, and puts them in the environment with absolute paths, since a
 * child may change its folder. `trace` is the profile's file name, or NULL. */
bool settings_export(const struct run_options *options, const char *trace, bool *checks_memory,
                     struct error *error);

/* error_file.c: how the processes of a run tell it of memory errors. */

bool error_file_make(struct path *file, struct error *error);

/* Removes it. An error turns a status of 0 into 1. */
void error_file_judge(const struct path *file, int *status);

/* preload.c: has the loader bring the hooks library into every program that starts from here. */

/* Start from {0}. */
struct preloaded_library {
    struct path link_folder; /* temporary; empty if LD_PRELOAD can name the library itself */
};

bool preload_export(struct preloaded_library *preload, struct error *error);
void preload_clean_up(const struct preloaded_library *preload);

/* trace_folder.c: where a profile's traces go. Earlier runs, and others that are under way, may
 * have theirs in the same folder. */

/* Start from {0}. */
struct trace_folder {
    const char *name;      /* as the user gave it */
    struct buffer path;    /* absolute */
    struct buffer pattern; /* of this run's traces, for CUPATCH_TRACE */
    unsigned run;          /* in their names */
    DIR *listing;
    bool is_new;
};

/* Works out the names, and touches nothing. */
void trace_folder_plan(struct trace_folder *folder, const char *name,
                       const struct run_identity *run);

/* Makes the folder, and moves the traces of runs that have ended out of the way. */
bool trace_folder_open(struct trace_folder *folder, struct error *error);

/* Adds the paths of this run's traces. */
void trace_folder_list(struct trace_folder *folder, struct lines *traces);

/* Removes a new folder that has stayed empty. */
void trace_folder_close(struct trace_folder *folder);

/* witness.c: tells a signal that was sent to the whole process group, as Ctrl-C is, from one for
 * this process alone. The kernel does not say, so a second process in the group is asked. */

struct signal_witness {
    pid_t pid; /* -1 if it could not be started */
    int socket;
};

/* Call it with every signal blocked. `words` are argv's last strings. */
void witness_start(struct signal_witness *witness, const char *const *words);

/* Ask once for each signal that this process has received. */
bool witness_got(const struct signal_witness *witness, int signal_number);

void witness_stop(const struct signal_witness *witness);

/* child.c: runs the command to its end, and meanwhile stands in for it: passes signals on, and
 * stops when job control stops it. `status` is waitpid's. */
bool child_run(const char *file, const char *const *words, int *status, struct error *error);

#endif
