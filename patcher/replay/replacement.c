#include "replay/internal.h"

#include <string.h>

#include "base/text.h"
#include "cuda/source_file.h"

static bool compile(const char *path, struct buffer *image, struct error *error)
{
    struct compiler_job job = {
        .name = path, .source = buffer_text(image), .architecture = (int)driver_architecture(0)};
    struct compiler_output output = {0};
    bool compiled = compiler_run(&job, &output, error);
    buffer_truncate(image, 0);
    buffer_append(image, output.image.data, output.image.size);
    compiler_output_free(&output);
    return compiled;
}

bool replacement_read(const char *path, struct buffer *image, struct error *error)
{
    bool read = source_file_read(image, path, error)
             && (!text_ends_with(path, ".cu") || compile(path, image, error))
             && image_check(image, error);
    if (!read)
        error_prefix(error, path);
    return read;
}

/* Each context has its own copy. */
static bool load_here(struct replay *replay)
{
    void **module = &replay->context->replacement_module;
    int result = *module ? 0 : drive(cuModuleLoadData, module, replay->replacement->data);
    return driver_check("loading the file of --kernel", result, replay->error);
}

static bool pair_variables(struct replay *replay, struct replayed_module *module)
{
    if (!module->lists_all_variables && !module_list_variables(replay, module))
        return false;
    while (module->paired < module->variables.count) {
        const struct replayed_variable *variable = &module->variables.items[module->paired++];
        struct variable_pair pair = {.original = variable->actual.address};
        if (drive(cuModuleGetGlobal_v2, &pair.replacement, &pair.size,
                  module->context->replacement_module, variable->name)
            != 0)
            continue;
        if (pair.size != variable->actual.size)
            return error_set(replay->error, "--kernel: %s has another size than it had",
                             variable->name);
        if (!array_push(&module->pairs, pair)
            || !map_put(&replay->paired_modules, module->record.module.id, module))
            return error_set(replay->error, "out of memory");
    }
    return true;
}

bool replacement_apply(struct replay *replay, const struct record_kernel *recorded)
{
    struct replayed_kernel *kernel = kernel_for(replay, recorded->id);
    const char *name = kernel->name;
    void *function = NULL;
    if (replay->replacement && !load_here(replay))
        return false;
    if (!replay->replacement
        || drive(cuModuleGetFunction, &function, replay->context->replacement_module, name))
        return true;

    struct parameter_layout *layout = kernel_layout(function, replay->error);
    if (!layout)
        return false;
    bool same =
        layout->count == kernel->layout->count
        && memcmp(layout->places, kernel->layout->places, layout->count * sizeof *layout->places)
               == 0;
    free(layout);
    if (!same)
        return error_set(replay->error, "--kernel: %s takes other parameters than it did", name);
    kernel->function = function;
    kernel->replaced = kernel->module->has_replaced_kernels = true;
    replay->outcome->replaced++;
    return pair_variables(replay, kernel->module);
}

bool replacement_follow_variable(struct replay *replay, const struct record_variable *recorded)
{
    struct replayed_module *module = map_get(&replay->modules, recorded->module);
    return !module->has_replaced_kernels || pair_variables(replay, module);
}

static bool copy_variables(struct replay *replay, const struct replayed_module *module,
                           void *stream, bool inward)
{
    ARRAY_EACH (pair, &module->pairs) {
        uint64_t to = inward ? pair->replacement : pair->original;
        uint64_t from = inward ? pair->original : pair->replacement;
        if (!must(replay->error, cuMemcpyDtoDAsync_v2, to, from, pair->size, stream))
            return false;
    }
    return true;
}

bool replacement_copy_variables(struct replay *replay, const struct replayed_kernel *kernel,
                                void *stream, bool inward)
{
    const struct replayed_module *each = NULL;
    if (kernel)
        return !kernel->replaced || copy_variables(replay, kernel->module, stream, inward);
    for (size_t cursor = 0; (each = map_next(&replay->paired_modules, &cursor, NULL));) {
        if (each->context == replay->context && !copy_variables(replay, each, stream, inward))
            return false;
    }
    return true;
}
