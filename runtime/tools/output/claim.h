/*
 * The file that an output setting names, and how one process comes to have it for itself: names,
 * locks, and whose rights it is opened with. Two processes never have one file.
 */
#ifndef CUPATCH_TOOLS_OUTPUT_CLAIM_H
#define CUPATCH_TOOLS_OUTPUT_CLAIM_H

#include <sys/stat.h>

#include "base/buffer.h"

struct claim {
    struct buffer pattern; /* absolute */
    struct buffer path;    /* once taken */
    _Atomic int fd;
    bool regular;
    bool mapped;
    bool inherited;        /* `fd` is the parent's pipe or device, which serves this process too */
    bool owner_only;       /* a new file will hold the program's data */
    bool follows_caller;   /* the name starts from the caller's working folder or home */
    unsigned files_before; /* that this process has written under the name, and finished */
    dev_t device;
    ino_t inode;
    struct buffer first_path; /* the name at start-up, and what was there */
    struct stat first_status;
    bool first_in_use;
};

/* Checks that the file could be made, and makes nothing. The error does not name the setting. */
bool claim_init(struct claim *claim, const char *value, bool mapped, struct error *error);

/* Whether the name leads to something else than a plain file. */
bool claim_is_stream(const struct claim *claim);

/* Opens the file, or one beside it if another process has that. With the lock. Sets errno. */
bool claim_take(struct claim *claim);

/* Whether `fd` leads to the file, which is opened again if the program has closed it. */
bool claim_keep_open(struct claim *claim);

/* At exit: notes on the file that this process has had it until now. */
void claim_renew(const struct claim *claim);

/* For a forked child, which leaves the file to its parent. */
void claim_give_up(struct claim *claim);

#endif
