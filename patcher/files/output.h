/* The files that commands write. */
#ifndef CUPATCH_FILES_OUTPUT_H
#define CUPATCH_FILES_OUTPUT_H

#include <signal.h>

#include "files/lines.h"
#include "files/paths.h"

/* interrupts.c: holds back the signals that would end the process, until it has cleaned up. */

/* Start from {0}. */
struct interrupts {
    bool held;
    sigset_t old_mask;
};

/* For this thread, and those that it starts from now on. */
void interrupts_hold(struct interrupts *interrupts);

bool interrupts_pending(const struct interrupts *interrupts);

/* One that is pending ends the process here. */
void interrupts_release(struct interrupts *interrupts);

/* output.c: a file that appears whole, by rename, or not at all. Until then it has no name where
 * the file system allows that, so that not even a kill leaves anything behind. */

/* Start from {0}. */
struct output_file {
    bool open;
    int fd; /* for reading and writing */
    struct path path;
    struct path temporary;        /* empty while it has no name */
    struct interrupts interrupts; /* held while it has a temporary name */
};

/* Refuses to replace `input`, or anything but a file or a link. Errors name the file. */
bool output_check(const char *path, const char *input, struct error *error);

bool output_open(struct output_file *output, const char *path, struct error *error);

/* Words the error for a write that failed with errno, and gives false. */
bool output_failed(const struct output_file *output, struct error *error);

/* A `durable` file is on the disk, under its name, when this returns. */
bool output_commit(struct output_file *output, mode_t mode, bool durable, struct error *error);

/* Discards it, unless it was committed. */
void output_close(struct output_file *output);

/* Puts a folder's list of names on the disk. */
bool output_sync_folder(const char *folder);

/*
 * destination.c: where the result of patching or restoring goes, and what it inherits from the
 * input: the permissions always, the owner and extended attributes in place, and privileges never.
 */

/* Start from {0}. */
struct destination {
    struct output_file output;
    bool in_place;
    bool uses_origin; /* to find the hooks library; the caller sets it */
    const char *input;
    struct stat input_status;
};

/* With no `output`, it will durably replace the file that `input` leads to. */
bool destination_open(struct destination *destination, const char *input, int input_fd,
                      const char *output, struct error *error);

/* Fails if the input has been written to in the meantime. */
bool destination_commit(struct destination *destination, struct lines *warnings,
                        struct error *error);

void destination_close(struct destination *destination);

/* Setuid, setgid or capabilities. Links are not followed. */
bool file_has_privileges(const char *path);

/* An output never gets setuid, setgid or capabilities, so this warns if `input` has them, or else
 * the file at `output` that is about to be replaced. Links are not followed. `uses_origin`: the
 * output could not find the hooks library if it had them. */
void privileges_warn(const char *input, const char *output, bool uses_origin,
                     struct lines *warnings);

#endif
