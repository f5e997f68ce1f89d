/*
 * Patches a folder, such as an install prefix or an unpacked wheel, into another: each file that
 * uses CUDA is patched, and the rest is copied. On failure no part of the output appears.
 */
#ifndef CUPATCH_TREE_TREE_H
#define CUPATCH_TREE_TREE_H

#include "files/paths.h"
#include "files/progress.h"
#include "rewrite/rewrite.h"

/* What became of one item of the listing. */
struct tree_entry {
    size_t first_name; /* of the same file, in the listing; its own index unless a hard link */
    uint64_t depths;   /* bit N: one of the file's names or links lies N folders below the top */
    bool left_out;
    struct rewrite_result result;
};

/* Start from {0}, and free it whatever the outcome. */
struct tree {
    struct folder_listing listing;
    struct tree_entry *entries;
    size_t patched_count;
    struct path folder;    /* the bundle's */
    struct lines warnings; /* of the whole and of every entry */
};

/* `progress` may be NULL. */
bool tree_rewrite(struct tree *tree, const struct rewrite_options *options,
                  struct progress_line *progress, struct error *error);

void tree_free(struct tree *tree);

#endif
