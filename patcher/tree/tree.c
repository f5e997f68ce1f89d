#include "tree/internal.h"

#include <stdlib.h>

typedef bool item_step(const struct tree_job *job, size_t index, struct error *error);

/* Lists the input without its own cupatch.libs/, since every patched file is patched anew. */
static bool list_input(struct tree_job *job, struct error *error)
{
    const struct rewrite_options *options = job->options;
    struct tree *tree = job->tree;
    struct path output = path_real(options->output);
    struct path old_folder = path_join(options->input, RUNTIME_FOLDER);
    struct path old_mark = path_join(options->input, OUTPUT_MARK);
    const char *const except[] = {output.text, old_folder.text, old_mark.text, NULL};
    if (!listing_read(&tree->listing, options->input, except, error))
        return false;
    tree->entries = calloc(tree->listing.count, sizeof *tree->entries);
    return tree->entries || error_set(error, "out of memory");
}

static bool collect_bundled_files(struct tree_job *job, struct error *error)
{
    job->bundled.arch = machine_of_tree(job);
    job->bundled.carried = job->options->standalone;
    return bundled_files_collect(&job->bundled, &job->options->hooks, &job->options->settings,
                                 job->tree->folder.text, &job->tree->warnings, error)
        && (!job->bundled.carried || !job->bundled.arch
            || cargo_collect(&job->cargo, &job->bundled, error));
}

static bool for_each_item(const struct tree_job *job, item_step *step, struct error *error)
{
    for (size_t i = 0; i < job->tree->listing.count; i++)
        if (!step(job, i, error))
            return false;
    return true;
}

/* This must come before the commit, while the files that it replaces can be seen. */
static bool warn_of_privileges(const struct tree_job *job, size_t index, struct error *error)
{
    (void)error;
    struct tree_entry *entry = &job->tree->entries[index];
    struct item_paths paths = job_paths(job, index);
    bool patched = job->tree->entries[entry->first_name].result.patched;
    if (!entry->left_out)
        privileges_warn(paths.input.text, paths.output.text, patched && !job->options->runtime_dir,
                        &entry->result.warnings);
    return true;
}

/* Fills cupatch.libs/. An existing one may serve other programs, so it is only added to. */
static bool install_bundle(const struct tree_job *job, struct error *error)
{
    const struct rewrite_options *options = job->options;
    struct tree *tree = job->tree;
    for (size_t i = 0; i < tree->listing.count; i++)
        tree->patched_count += tree->entries[i].result.patched;
    if (tree->patched_count == 0) {
        lines_add(&tree->warnings,
                  "%s: no file in it uses CUDA, so it was only copied; patch the program or the "
                  "interpreter that loads CUDA",
                  options->input);
        return true;
    }
    struct bundle bundle = bundle_for(staging_top(&job->staging), options->runtime_dir);
    return options->standalone || bundle_install(&bundle, &job->bundled, &tree->warnings, error);
}

/* Only the finished tree shows which libraries a file still finds. */
static void collect_warnings(const struct tree_job *job)
{
    struct tree *tree = job->tree;
    for (size_t i = 0; i < tree->listing.count; i++) {
        lines_add_all(&tree->warnings, NULL, &tree->entries[i].result.warnings);
        if (!tree->entries[i].result.patched)
            continue;
        struct item_paths paths = job_paths(job, i);
        struct elf_image image;
        struct error unused;
        if (elf_open(&image, paths.input.text, &unused))
            origin_warn_of_move(&image, paths.input.text, paths.output.text, &tree->warnings);
        elf_close(&image);
    }
}

bool tree_rewrite(struct tree *tree, const struct rewrite_options *options,
                  struct progress_line *progress, struct error *error)
{
    struct tree_job job = {.options = options,
                           .tree = tree,
                           .progress = progress,
                           .real_input = path_real(options->input)};
    tree->folder = bundle_for(options->output, options->runtime_dir).folder;

    bool done = overlap_check_folders(options, error) && list_input(&job, error)
             && links_find(&job, error) && collect_bundled_files(&job, error)
             && overlap_check_files(&job, error)
             && staging_open(&job.staging, options->output, &tree->listing, error)
             && for_each_item(&job, copy_node, error) && workers_copy_files(&job, error)
             && for_each_item(&job, links_make, error)
             && for_each_item(&job, warn_of_privileges, error) && overlap_mark(&job, error)
             && install_bundle(&job, error) && staging_commit(&job.staging, &tree->listing, error);

    staging_close(&job.staging, &tree->listing);
    if (done)
        collect_warnings(&job);
    cargo_free(&job.cargo);
    bundled_files_free(&job.bundled);
    return done;
}

void tree_free(struct tree *tree)
{
    for (size_t i = 0; tree->entries && i < tree->listing.count; i++)
        rewrite_result_free(&tree->entries[i].result);
    free(tree->entries);
    listing_free(&tree->listing);
    lines_free(&tree->warnings);
}
