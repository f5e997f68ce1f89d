/* What must be shipped with a patched file, and what the file must find where it goes. */
#ifndef CUPATCH_BUNDLE_BUNDLE_H
#define CUPATCH_BUNDLE_BUNDLE_H

#include "base/array.h"
#include "elf/image.h"
#include "files/lines.h"
#include "files/paths.h"
#include "format/loader.h"
#include "format/manifest.h"
#include "settings/settings.h"

/* bundled_files.c: finds the hooks, and the inputs that settings name, which ship with an output.
 * Each is named by its content, so that outputs can share a folder. This only reads. */

/* Start from {0}, and set `arch` and `carried`. */
struct bundled_files {
    const struct arch *arch; /* of the patched files; NULL only if there are none */
    bool carried;            /* they will lie in a standalone file, and not in a folder */
    struct lines hooks;      /* their names, in chain order */
    struct lines settings;   /* "CUPATCH_NAME=value", as they are to be stored */
    struct lines files;      /* the name of every file in the folder, */
    struct lines sources;    /* and where it comes from */
};

/* Checks and names it all, for a place in `folder`. Errors name the file. */
bool bundled_files_collect(struct bundled_files *bundled, const struct lines *hooks,
                           const struct settings *settings, const char *folder,
                           struct lines *warnings, struct error *error);

/* Adds a line for each hook and input of a patched file that is not in order in `folder`. */
void bundled_files_check(const char *folder, const struct manifest *manifest,
                         struct lines *problems);

/* Whether the name of a bundled file has this hash of its content. */
bool is_named_for(const char *path, uint64_t hash);

void bundled_files_free(struct bundled_files *bundled);

/* bundle.c: the folder that ships with an output: the hooks library and the bundled files. */

struct bundle {
    struct path folder;
    bool is_runtime_dir; /* privileged programs may load from it, so nobody else may write to it */
    bool durable;
};

/* The folder for files that are patched into `place`. `runtime_dir` may be NULL. */
struct bundle bundle_for(const char *place, const char *runtime_dir);

/* The folder that the patched file at `path` uses. */
struct path bundle_find(const char *path, const struct manifest *manifest);

/* The installed hooks library for that processor. */
bool bundle_hooks_library(const struct arch *arch, struct path *library, struct error *error);

/* Creates the folder, and puts there each file that it lacks or has in another form. A hooks
 * library of a later release stays, since it serves this release's files too. A folder that
 * serves another processor is refused. */
bool bundle_install(const struct bundle *bundle, const struct bundled_files *bundled,
                    struct lines *warnings, struct error *error);

/* Adds a line for each file that a patched file needs from `folder`, and that is not in order. */
void bundle_check(const char *folder, const struct arch *arch, const struct manifest *manifest,
                  struct lines *problems);

/* cargo.c: the same things, as a standalone file carries them. */

struct cargo_file {
    const char *name;
    uint64_t offset, size; /* in the cargo's bytes */
};

/* Start from {0}. */
struct cargo {
    struct buffer loader; /* its code, after room for a loader_plan */
    uint64_t entry;       /* the offset there at which it starts */
    struct buffer bytes;  /* the packed hooks library, and then the files */
    uint64_t packed_size, library_size;
    struct ARRAY(struct cargo_file) files;
};

/* The names are those of `bundled`, which must last. */
bool cargo_collect(struct cargo *cargo, const struct bundled_files *bundled, struct error *error);
void cargo_free(struct cargo *cargo);

/* Adds a line for each thing in a standalone file that is not in order. */
void cargo_check(const struct elf_image *image, const struct manifest *manifest,
                 struct lines *problems);

/* origin.c: warnings about $ORIGIN, the folder that a file finds its libraries from. For a program
 * that is where the file really is; for a library, the folder of the name that it was opened by. */

struct path origin_of(const struct elf_image *image, const char *path);

/* Names the libraries that the file finds at `from`, and that its copy at `to` will not. */
void origin_warn_of_move(const struct elf_image *image, const char *from, const char *to,
                         struct lines *warnings);

/* The same for a library that is to be carried, and so will lie in no folder. */
void origin_warn_of_carrying(const struct elf_image *image, const char *path,
                             struct lines *warnings);

/* Warns if `path`, about to be patched in place, is a link into another folder. */
void origin_warn_of_link(const struct elf_image *image, const char *path, bool needs_folder_beside,
                         struct lines *warnings);

#endif
