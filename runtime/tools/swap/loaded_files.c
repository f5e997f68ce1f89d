#include "tools/swap/swap.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

atomic_ulong loaded_files_epoch = 1;
atomic_long loaded_files_with_constants;

static struct loaded_file *loaded_files;
static atomic_bool some_unused;

void loaded_file_release(struct loaded_file *loaded)
{
    if (loaded && --loaded->users == 0)
        some_unused = true;
}

int loaded_file_copy_constants(const struct loaded_file *loaded, void *stream)
{
    const struct constant_copy *copies = loaded->constants.items;
    int result = 0;
    for (size_t i = 0; result == 0 && i < loaded->constants.count; i++)
        result = cuda.cuMemcpyDtoDAsync_v2(copies[i].to, copies[i].from, copies[i].size, stream);
    return result;
}

static bool load_module(struct loaded_file *loaded, const struct buffer *image,
                        const struct stand_in *stand_in, struct error *error)
{
    struct cubin cubin;
    if (!cubin_open(&cubin, image->data, image->size, error)
        || !catalog_read(&loaded->catalog, &cubin, error))
        return false;
    void *handle = NULL;
    int result = module_load(&(struct module_load){
        &handle, .image = image->data, .stand_in = stand_in, .next_tool = TOOL_SWAP + 1});
    if (result != 0)
        return error_set(error, "the driver does not load it: %s", driver_error(result));
    loaded->handle = handle;
    loaded->replacements = calloc(loaded->catalog.entries.count + 1, sizeof *loaded->replacements);
    return loaded->replacements || error_set(error, "out of memory");
}

static bool find_function(struct loaded_file *loaded, const struct catalog_entry *entry,
                          const struct program_kernel *kernel, struct error *error)
{
    struct replacement *replacement = &loaded->replacements[entry - loaded->catalog.entries.items];
    const char *name = buffer_text(&entry->name.text);
    if (replacement->function)
        return true;
    void *function = NULL;
    int result = cuda.cuModuleGetFunction(&function, loaded->handle, entry->symbol);
    if (result != 0)
        return error_set(error, "the driver does not load %s: %s", name, driver_error(result));

    int most = 0;
    if (cuda.cuFuncGetAttribute(&most, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function) == 0
        && kernel->threads > (unsigned)most)
        return error_set(error,
                         "its registers or launch bounds allow %s %d threads in a block, and the "
                         "program launches %" PRIu64,
                         name, most, kernel->threads);
    replacement->loaded = loaded;
    replacement->function = function;
    return true;
}

static bool find_functions(struct loaded_file *loaded, const struct original_module *module,
                           struct error *error)
{
    for (const struct program_kernel *kernel = module->program.kernels; kernel;
         kernel = kernel->next) {
        const struct catalog_entry *entry = catalog_find(&loaded->catalog, kernel);
        if (entry && !find_function(loaded, entry, kernel, error))
            return false;
    }
    return true;
}

static bool check_constants(const struct loaded_file *loaded, const struct original_module *module,
                            struct error *error)
{
    return loaded->constants.count == 0 || !module->graph_writes_constants
        || error_set(error, CONSTANTS_REFUSAL);
}

struct loaded_file *loaded_file_load(const struct swap_file *file,
                                     const struct compiled_file *compiled,
                                     const struct original_module *module, struct error *error)
{
    struct loaded_file *loaded = calloc(1, sizeof *loaded);
    if (!loaded) {
        error_format(error, "out of memory");
        return NULL;
    }
    loaded->next = loaded_files;
    loaded->context = module->context;
    loaded->path = strdup(swap_file_path(file));
    loaded->version = file->version;
    loaded->serial = compiled->serial;
    loaded->saved = file->saved;
    loaded_files = loaded;

    struct buffer image = {0};
    struct stand_in stand_in = {module->record, compiled->code.image.data, &loaded->notes.shared};
    bool done = (loaded->path || error_set(error, "out of memory"))
             && variables_share(&image, &compiled->code, &module->program, &loaded->notes, error)
             && load_module(loaded, &image, &stand_in, error)
             && find_functions(loaded, module, error)
             && variables_list_constants(&loaded->constants, &compiled->code, loaded->handle,
                                         &module->program, error)
             && check_constants(loaded, module, error);
    buffer_free(&image);
    loaded_files_with_constants += loaded->constants.count > 0;
    loaded->users = done;
    if (!done)
        some_unused = true;
    return done ? loaded : NULL;
}

struct replacement *loaded_file_replacement(struct loaded_file *loaded,
                                            const struct original *original)
{
    struct error ignored;
    const struct catalog_entry *entry = catalog_find(&loaded->catalog, &original->kernel);
    if (!entry || !check_constants(loaded, original->module, &ignored)
        || !find_function(loaded, entry, &original->kernel, &ignored))
        return NULL;
    return &loaded->replacements[entry - loaded->catalog.entries.items];
}

void loaded_files_publish(struct original *original, struct replacement *replacement)
{
    if (replacement)
        replacement->loaded->users++;
    struct replacement *old = atomic_exchange(&original->replacement, replacement);
    loaded_file_release(old ? old->loaded : NULL);
    loaded_files_epoch += old != replacement;
}

void loaded_files_lose_context(const struct context *context)
{
    for (struct loaded_file *loaded = loaded_files; loaded; loaded = loaded->next) {
        if (loaded->context == context) {
            loaded->context = NULL;
            loaded->fence.event = NULL;
        }
    }
}

static bool is_held(const struct loaded_file *loaded)
{
    return hazard_pointers_any(loaded->replacements,
                               loaded->catalog.entries.count * sizeof *loaded->replacements);
}

static bool unload(struct loaded_file *loaded)
{
    struct module *module = loaded->context ? object_of(KIND_MODULE, loaded->handle) : NULL;
    void *context = module ? loaded->context->object.handle : NULL;
    if (module && !context_is_usable(loaded->context))
        return false;
    if (!module || cuda.cuCtxPushCurrent_v2(context) != 0)
        return true;
    bool idle = fence_look(&loaded->fence, context, 0) == FENCE_PASSED;
    if (idle)
        module_unload(module);
    cuda.cuCtxPopCurrent_v2(&context);
    return idle;
}

static void loaded_file_free(struct loaded_file *loaded)
{
    loaded_files_with_constants -= loaded->constants.count > 0;
    array_free(&loaded->constants);
    sharing_notes_free(&loaded->notes);
    catalog_free(&loaded->catalog);
    free(loaded->replacements);
    free(loaded->path);
    free(loaded);
}

/* A thread that holds a loaded file may become a user, so the users are counted again after the
 * holds. */
void loaded_files_retire(void)
{
    if (!atomic_exchange(&some_unused, false))
        return;
    for (struct loaded_file **place = &loaded_files, *loaded = NULL; (loaded = *place);) {
        if (loaded->users == 0 && !is_held(loaded) && loaded->users == 0 && unload(loaded)) {
            *place = loaded->next;
            loaded_file_free(loaded);
        } else {
            if (loaded->users == 0)
                some_unused = true;
            place = &loaded->next;
        }
    }
}
