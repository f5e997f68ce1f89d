#include "rewrite/rewrite.h"

#include "bundle/bundle.h"
#include "files/file_io.h"

/* The output starts as a copy of the original, which is made while the original is searched. */
static bool start_from_original(const struct rewrite_task *task, struct background_copy *copy,
                                struct error *error)
{
    if (!is_patched(task->image)) {
        file_start_copy(copy, task->image->fd, task->output->fd, task->image->size);
        return true;
    }
    if (!restore_into(task->output, task->image, task->input, error))
        return false;
    elf_close(task->image);
    return elf_open_fd(task->image, task->output->fd, error) || blame(task->input, error);
}

/* An entry point that is left alone would run the real cudart beside its replacement. */
static bool check_replacement(const struct rewrite_task *task, struct patch_plan *plan,
                              const struct cudart_search *cudart, struct error *error)
{
    const struct lines *settings = task->request.settings;
    bool replaces = false;
    for (const char *line = NULL; settings && (line = lines_next(settings, line));)
        replaces |= text_starts_with(line, "CUPATCH_CUDART=" BUNDLED_PREFIX);
    if (!replaces || !cudart->versions.count)
        return true;
    if (plan->redirected == 0)
        return error_set(error, "its static cudart %s, so --cudart cannot replace it",
                         task->request.imports_only ? "is left alone by --imports-only"
                                                    : "has no entry point that can be redirected");
    if (plan->redirected < cudart->entries.count + cudart->skips.count)
        lines_add(&plan->warnings, "the entry points that are left alone still run its own cudart, "
                                   "and not the replacement");
    return true;
}

/* In a privileged process the loader does nothing, since it could not tell who has made /proc. */
static bool check_privileges(const struct rewrite_task *task, struct error *error)
{
    return !task->request.cargo || !file_has_privileges(path_real(task->input).text)
        || error_set(error,
                     "%s: it is setuid or setgid, or has capabilities, which a standalone file "
                     "cannot safely have; use --runtime-dir in place of --standalone",
                     task->input);
}

static bool patch_copy(const struct rewrite_task *task, struct background_copy *copy,
                       struct rewrite_result *result, struct error *error)
{
    const struct elf_image *image = task->image;
    struct patch_plan plan;
    uint64_t hash = 0;
    bool done = ((plan_patch(&plan, image, &result->usage, &task->request, error)
                  && check_replacement(task, &plan, &result->usage.cudart, error))
                 || blame(task->input, error))
             && (file_hash(image->fd, 0, image->size, NULL, 0, &hash)
                 || error_set(error, "%s: cannot read it: %m", task->input))
             && ((file_await_copy(copy) && apply_plan(&plan, hash, task->output->fd))
                 || output_failed(task->output, error));
    result->entry_count = plan.redirected;
    lines_add_all(&result->warnings, task->input, &plan.warnings);
    plan_free(&plan);
    return done;
}

bool rewrite_image(const struct rewrite_task *task, struct rewrite_result *result,
                   struct error *error)
{
    struct background_copy copy = {0};
    result->replaced_patch = is_patched(task->image);
    struct manifest earlier;
    if (result->replaced_patch && patched_manifest(&earlier, task->image, error)) {
        result->earlier_hooks = earlier.hook_count;
        result->earlier_settings = earlier.setting_count;
    }
    result->is_program = elf_is_program(task->image);

    bool done = start_from_original(task, &copy, error)
             && (cuda_usage_find(&result->usage, task->image, error) || blame(task->input, error));
    result->patched = !task->only_cuda || result->replaced_patch || shows_cuda(&result->usage);
    done = done
        && (!result->patched
            || (check_privileges(task, error) && patch_copy(task, &copy, result, error)));

    bool copied = file_await_copy(&copy);
    return done && (copied || output_failed(task->output, error));
}

struct file_job {
    const struct rewrite_options *options;
    struct rewrite_result *result;
    struct error *error;

    struct elf_image image;
    struct destination destination;
    struct bundle bundle;
    struct bundled_files bundled;
    struct cargo cargo;
};

static bool open_input(struct file_job *job)
{
    const char *input = job->options->input;
    if (!elf_open(&job->image, input, job->error) || !admit_image(&job->image, job->error))
        return blame(input, job->error);
    return destination_open(&job->destination, input, job->image.fd, job->options->output,
                            job->error);
}

static bool collect_bundled_files(struct file_job *job)
{
    const struct rewrite_options *options = job->options;
    struct path place = path_folder(job->destination.output.path.text);
    job->bundle = bundle_for(place.text, options->runtime_dir);
    job->destination.uses_origin = !options->runtime_dir;
    job->bundled.arch = job->image.arch;
    job->bundled.carried = options->standalone;
    job->bundle.durable = job->destination.in_place;
    bool done = bundled_files_collect(&job->bundled, &options->hooks, &options->settings,
                                      job->bundle.folder.text, &job->result->warnings, job->error);
    for (const char *source = NULL; done && (source = lines_next(&job->bundled.sources, source));)
        done = !options->output || output_check(options->output, source, job->error);
    return done && (!options->standalone || cargo_collect(&job->cargo, &job->bundled, job->error));
}

static bool write_output(struct file_job *job)
{
    const struct rewrite_options *options = job->options;
    struct lines *warnings = &job->result->warnings;
    struct rewrite_task task = {
        .input = options->input,
        .image = &job->image,
        .output = &job->destination.output,
        .request = {.hooks = &job->bundled.hooks,
                    .settings = &job->bundled.settings,
                    .runtime_dir = options->runtime_dir,
                    .cargo = options->standalone ? &job->cargo : NULL,
                    .imports_only = options->imports_only},
    };
    if (!rewrite_image(&task, job->result, job->error))
        return false;
    if (options->output)
        origin_warn_of_move(&job->image, options->input, options->output, warnings);
    else
        origin_warn_of_link(&job->image, options->input,
                            !options->runtime_dir && !options->standalone, warnings);

    /* The image may hold the output open, and a program that is open for writing cannot start. */
    elf_close(&job->image);
    return true;
}

bool rewrite_file(const struct rewrite_options *options, struct rewrite_result *result,
                  struct path *folder, struct error *error)
{
    struct file_job job = {.options = options, .result = result, .error = error};

    bool done = open_input(&job) && collect_bundled_files(&job) && write_output(&job)
             && (options->standalone
                 || bundle_install(&job.bundle, &job.bundled, &result->warnings, error))
             && destination_commit(&job.destination, &result->warnings, error);

    *folder = job.bundle.folder;
    cargo_free(&job.cargo);
    bundled_files_free(&job.bundled);
    destination_close(&job.destination);
    elf_close(&job.image);
    return done;
}

void rewrite_result_free(struct rewrite_result *result)
{
    cuda_usage_free(&result->usage);
    lines_free(&result->warnings);
}
