/* The files in the swap folder. Only the watcher's thread uses them. */
#ifndef CUPATCH_TOOLS_SWAP_FILES_H
#define CUPATCH_TOOLS_SWAP_FILES_H

#include <sys/stat.h>

#include "cuda/replace/replace.h"
#include "format/saved_source/saved_source.h"

/* ---- input.c: one watched file. It is opened at every look, since only that makes a network
 * file system ask its server, and no change event comes from another machine. ---- */

struct input {
    char *path;
    uint64_t hash;       /* of its content; 0 while it is missing */
    uint64_t stamp;      /* stands for its identity, size and times */
    uint64_t stamp_seen; /* when that last changed, by this machine's clock */
    int64_t saved;       /* by the file system's clock */
    const char *problem; /* why it cannot be used, or NULL */
};

/* Reads it again only if it may have changed, or into `text` if that is not NULL. */
void input_look(struct input *input, struct buffer *text);

/* NULL, or why other users could put code into the process through this file or folder. */
const char *exposure_of(const struct stat *status);

/* ---- swap_file.c: what may replace kernels: a file with the headers that it includes, or a saved
 * program's options with its sources ---- */

enum swap_file_kind {
    SWAP_FILE_SOURCE,
    SWAP_FILE_IMAGE,
    SWAP_FILE_SAVED_SOURCE,
};

struct swap_file {
    struct swap_file *next;
    enum swap_file_kind kind;
    const char *folder;
    char *file_name;
    struct aim aim;
    struct ARRAY(struct input) inputs; /* the first is `file_name` */
    uint64_t taken;                    /* the fingerprint of the inputs that the rest comes from */
    uint64_t candidate;                /* another, which counts once it has lasted */
    uint64_t candidate_since;

    unsigned long version; /* unique among all swap files; 0 before the first */
    bool live;             /* it is there and, if it is a saved source, has been edited */
    bool broken;           /* live, but this version is of no use, as has been said */
    bool from_start;
    int64_t saved;
    struct ARRAY(struct buffer) texts; /* one for each input, while it is live */
    struct recipe recipe;

    /* For those who use this version. */
    struct compiled_file *compiled;
    uint64_t last_complaint;
    bool names_checked;
    bool planned;
    unsigned long foreknown; /* then, the newest original from before it was saved */
};

struct swap_file *swap_file_new(const char *folder, const char *file_name,
                                enum swap_file_kind kind);

enum swap_file_change {
    SWAP_FILE_SAME,
    SWAP_FILE_CHANGING,
    SWAP_FILE_CHANGED,
};

enum swap_file_change swap_file_look(struct swap_file *file);

bool swap_file_is_gone(const struct swap_file *file);

/* The file that the user knows it by. */
const char *swap_file_path(const struct swap_file *file);

/* Whether the identifier is a word of its texts. */
bool swap_file_mentions(const struct swap_file *file, const struct name *name);

/* Says what is wrong with this version, unless that is what was said last. */
void swap_file_complain(struct swap_file *file, const char *cause);

/* The same, where `ending` says what comes of it. */
void swap_file_report(struct swap_file *file, const char *cause, const char *ending);

/* Its compiled files have been freed. */
void swap_file_free(struct swap_file *file);

/* ---- folder.c ---- */

/* Makes it if it is missing, and refuses one that other users can write to. */
bool folder_open(const char *setting, struct error *error);

/* Reads the folder. Whether a file has changed; `changing`: whether one is about to. */
bool folder_look(bool *changing);

struct swap_file *folder_files(void);

/* Frees the swap files that are gone, once nothing refers to them. */
void folder_sweep(void);

enum reach {
    REACH_NONE,
    REACH_BY_NAME,
    REACH_OWN_IMAGE, /* the image came from this saved source */
};

/* Whether the file may replace the kernels of a module with that image hash. */
enum reach swap_file_reach(const struct swap_file *file, uint64_t image_hash);

/* Whether the source was saved with these options only. */
bool saved_source_is_alone(const struct swap_file *file);

#endif
