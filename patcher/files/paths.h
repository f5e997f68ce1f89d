/* File names: their parts, where they lead, and where this installation keeps its own files. */
#ifndef CUPATCH_FILES_PATHS_H
#define CUPATCH_FILES_PATHS_H

#include <limits.h>
#include <sys/stat.h>

#include "base/buffer.h"

/* A path as a value. One that does not fit is empty, so that using it fails. The `text` of a
 * function's result lasts until the end of the expression that it stands in. */
struct path {
    char text[PATH_MAX];
};

struct path path_of(const char *text);

/* "." on either side is left out. */
struct path path_join(const char *folder, const char *name);
struct path path_without_slashes(const char *path); /* at its end */
struct path path_folder(const char *path);
const char *path_name(const char *path);

/* With every link followed; as it was if it leads nowhere. */
struct path path_real(const char *path);

/* What a symbolic link says. Empty, with errno, if `path` is none. */
struct path path_of_link(const char *path);

/* TMPDIR, or else /tmp. */
const char *path_temporary_folder(void);

/* Removes a folder and all below it, as far as it can. Links are not followed. */
void path_remove_folder(const char *path);

/* A file that came with the command: the hooks library, or a helper program. */
struct path path_installed(const char *name);

static inline bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Whether one file was not written to between the two looks. */
static inline bool same_version(const struct stat *a, const struct stat *b)
{
    return a->st_size == b->st_size && a->st_mtim.tv_sec == b->st_mtim.tv_sec
        && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

bool path_is_folder(const char *path);

/* Whether `path`, which need not exist yet, is `folder` or lies somewhere below it. */
bool path_lies_in(const char *path, const char *folder);

/* Whether both exist and lead to one file or folder. */
bool path_same(const char *a, const char *b);

/* False for anything but a regular file that can be read. */
bool file_starts_with(const char *path, const char *magic);

/* Names the file that an error is about and gives false, for `step(...) || blame(path, error)`. */
static inline bool blame(const char *path, struct error *error)
{
    error_prefix(error, path);
    return false;
}

/* listing.c: everything below a folder, in an order that does not depend on the file system. */

struct listed_file {
    char *name;         /* from the top; "." for the top itself */
    struct stat status; /* of a link itself, except for the top */
};

/* The top comes first, and each folder before what it holds. Start from {0}. */
struct folder_listing ARRAY(struct listed_file);

/* Leaves out the paths in `except`, which ends in NULL. Errors name the file. */
bool listing_read(struct folder_listing *listing, const char *top, const char *const *except,
                  struct error *error);

void listing_free(struct folder_listing *listing);

#endif
