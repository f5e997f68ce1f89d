/* What the steps of patching a folder share. */
#ifndef CUPATCH_TREE_INTERNAL_H
#define CUPATCH_TREE_INTERNAL_H

#include "bundle/bundle.h"
#include "tree/tree.h"

/* staging.c: a hidden folder in which a tree is made, so that it appears whole. A new output
 * appears by one rename. Into an existing one items move singly, and all move back on a failure. */

#define STAGING_PREFIX ".cupatch-"

/* Start from {0}. */
struct staging {
    const char *output;
    bool output_exists;
    struct path hidden;
    struct path tree;  /* inside that; the caller creates it */
    mode_t *old_modes; /* by item: of the read-only folders that are writable for now, else 0 */
    struct interrupts interrupts;
};

/* Refuses an output in which `listing` would put a file in a folder's place, or the reverse. */
bool staging_open(struct staging *staging, const char *output, const struct folder_listing *listing,
                  struct error *error);

/* Where to put what belongs at the output's top, and is not in the listing. */
static inline const char *staging_top(const struct staging *staging)
{
    return staging->output_exists ? staging->output : staging->tree.text;
}

/* False once a signal has asked the process to end. */
bool staging_may_go_on(const struct staging *staging, struct error *error);

/* Items that were not made are passed over. Folders that are new get the listing's modes. */
bool staging_commit(struct staging *staging, const struct folder_listing *listing,
                    struct error *error);

/* Removes what is left. A signal that came meanwhile then ends the process. */
void staging_close(struct staging *staging, const struct folder_listing *listing);

struct tree_job {
    const struct rewrite_options *options;
    struct tree *tree;
    struct progress_line *progress; /* or NULL; for the calling thread alone */
    struct path real_input;
    struct bundled_files bundled;
    struct cargo cargo;
    struct staging staging;
};

/* The three paths of an item. */
struct item_paths {
    struct path input, staged, output;
};

static inline struct item_paths job_paths(const struct tree_job *job, size_t index)
{
    const char *name = job->tree->listing.items[index].name;
    return (struct item_paths){path_join(job->options->input, name),
                               path_join(job->staging.tree.text, name),
                               path_join(job->options->output, name)};
}

/* links.c: keeps a tree's links, and lets a file find cupatch.libs/ by each of its names. */

/* Fills in each entry's `first_name` and `depths`. */
bool links_find(const struct tree_job *job, struct error *error);

/* Adds the places of cupatch.libs/, from $ORIGIN, for a file with these `depths`. */
void links_list_folders(uint64_t depths, struct lines *folders);

/* Makes the item if it is a link of either kind. The files must be there already. */
bool links_make(const struct tree_job *job, size_t index, struct error *error);

/* machine.c: a tree has one cupatch.libs/, which serves one processor. If files for several use
 * CUDA, that of the hooks is chosen, or that of the input's own cupatch.libs/, or else the first of
 * ARCHES. Call it after links_find. NULL only if there is nothing to patch. */
const struct arch *machine_of_tree(const struct tree_job *job);

/* Whether the file is patched, and starts by the input's cupatch.libs/, which is not copied. */
bool needs_old_bundle(const struct tree_job *job, const char *path, const struct elf_image *image);

/* Whether the file uses CUDA, and can be patched. */
bool would_be_patched(const char *path);

/* overlap.c: keeps a tree's output from replacing any of its input. An output may lie inside the
 * input if it is new, empty, or marked as made there by an earlier run. */

/* The mark. cupatch.libs/ could not serve, as it also stands beside a single patched file. */
#define OUTPUT_MARK ".made-by-cupatch"

bool overlap_check_folders(const struct rewrite_options *options, struct error *error);

/* Refuses to replace a file that is to be bundled, or what a link in the input leads to. */
bool overlap_check_files(const struct tree_job *job, struct error *error);

/* Marks an output that lies inside the input. */
bool overlap_mark(const struct tree_job *job, struct error *error);

/* copy.c: brings one item of a tree into the staging folder. Errors name the file. */

/* Makes the item if it is a folder or a named pipe, and notes it if it cannot be copied at all. */
bool copy_node(const struct tree_job *job, size_t index, struct error *error);

/* The libraries that the hooks library does not follow, and must not be made to by a patch. */
bool is_never_patched(const char *path, const struct elf_image *image);

/* Copies a regular file, patched if it uses CUDA. Threads may do this for different items. */
bool copy_file(const struct tree_job *job, size_t index, struct error *error);

/* workers.c: copies and patches a tree's regular files on every processor, the largest first. Stops
 * early at the first failure, or at a signal. */
bool workers_copy_files(const struct tree_job *job, struct error *error);

#endif
