#include "replay/internal.h"

#include <string.h>

#include "cubin/variables.h"
#include "cuda/jit_options.h"

/* Refuses bytes in which the driver would look for more than there is. */
static bool image_check(const struct buffer *image, struct error *error)
{
    struct device_images entries = {0};
    struct error cause;
    bool whole =
        device_images_list((struct device_code){image->data, image->size}, &entries, &cause);
    array_free(&entries);
    return whole
        || error_set(error, "a recorded image of device code cannot be loaded: %s", cause.text);
}

/* The recorded target would keep PTX from being compiled for another GPU. */
static bool takes_option(const struct replay *replay, uint64_t name)
{
    return jit_option_effect(name) == JIT_NUMBER
        && (name != CU_JIT_TARGET || replay->architecture == replay->index->device.architecture);
}

static int load(const struct replay *replay, struct replayed_module *module, const void *image)
{
    const struct record_module *record = &module->record.module;
    int keys[RECORD_JIT_OPTIONS];
    void *values[RECORD_JIT_OPTIONS];
    unsigned count = 0;
    for (size_t i = 0; i < record->option_count; i++) {
        keys[count] = (int)(record->options[i] >> 32);
        values[count] = (void *)(record->options[i] & UINT32_MAX);
        count += takes_option(replay, record->options[i] >> 32);
    }
    if (!record->is_library && count == 0)
        return drive(cuModuleLoadData, &module->handle, image);
    if (!record->is_library)
        return drive(cuModuleLoadDataEx, &module->handle, image, count, keys, values);

    /* As in cudart, the driver may come back for the parts. */
    int lasts = CU_LIBRARY_BINARY_IS_PRESERVED;
    void *yes = (void *)1;
    int result = drive(cuLibraryLoadData, &module->library, image, keys, values, count, &lasts,
                       &yes, record->part_count > 0);
    return result ? result : drive(cuLibraryGetModule, &module->handle, module->library);
}

static bool check_fit(const struct replay *replay, const char *what, int result)
{
    if (result != CUDA_ERROR_NO_BINARY_FOR_GPU && result != CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return driver_check(what, result, replay->error);
    return error_set(replay->error,
                     "its device code does not fit this GPU (sm_%u) and driver; it was recorded "
                     "on %s (sm_%u)",
                     replay->architecture, replay->index->device_name,
                     (unsigned)replay->index->device.architecture);
}

static bool read_image(struct replay *replay, const struct replayed_module *module)
{
    return recording_load(replay->reader, &module->record, module->record.module.size,
                          &replay->data, replay->error);
}

bool play_module(struct replay *replay, const struct record *record)
{
    if (map_get(&replay->modules, record->module.id))
        return recording_damaged(replay->error, "an image comes twice");
    struct replayed_module *module =
        map_at(&replay->modules, record->module.id, sizeof *module + record->size, replay->error);
    if (!module)
        return false;
    module->context = replay->context;
    module->record = *record;
    module->record.bytes = memcpy(module + 1, record->bytes, record->size);
    if (!read_image(replay, module) || !image_check(&replay->data, replay->error)
        || !shared_variables_bind(replay, module, &replay->data))
        return false;
    const void *image = replay->data.data;
    if (record->module.part_count > 0)
        image = whole_image_wrap(&module->image, (struct device_code){image, replay->data.size},
                                 record->module.part_count, replay->error);
    return image && check_fit(replay, "loading an image", load(replay, module, image))
        && shared_variables_list_constants(replay, module);
}

static void kernel_free(void *kernel)
{
    free(((struct replayed_kernel *)kernel)->layout);
    free(kernel);
}

static void module_free(void *value)
{
    struct replayed_module *module = value;
    uintptr_t recorded = 0;
    void *actual = NULL;
    if (module->replacement)
        drive(cuModuleUnload, module->replacement);
    if (module->library)
        drive(cuLibraryUnload, module->library);
    else if (module->handle)
        drive(cuModuleUnload, module->handle);
    for (size_t cursor = 0; (actual = map_next(&module->relocated, &cursor, &recorded));)
        addresses_remove_variable(recorded, (uintptr_t)actual);
    whole_image_free(&module->image);
    map_free(&module->relocated);
    map_free(&module->variable_numbers);
    array_free(&module->kernel_ids);
    array_free(&module->variables);
    array_free(&module->constants);
    array_free(&module->replacement_constants);
    free(module);
}

static struct replayed_module *module_for(const struct replay *replay, uint64_t id)
{
    struct replayed_module *module = map_get(&replay->modules, id);
    if (!module)
        (void)recording_damaged(replay->error, "an image is used that is not loaded");
    return module;
}

bool play_unload(struct replay *replay, const struct record *record)
{
    struct replayed_module *module = module_for(replay, record->value);
    struct replay_context *current = replay->context;
    if (!module || !context_enter(replay, module->context))
        return false;
    ARRAY_EACH (id, &module->kernel_ids) {
        kernel_free(map_get(&replay->kernels, *id));
        map_put(&replay->kernels, *id, NULL);
    }
    map_put(&replay->with_constants, record->value, NULL);
    map_put(&replay->modules, record->value, NULL);
    module_free(module);
    return context_enter(replay, current);
}

bool modules_remain_in(const struct replay *replay, const struct replay_context *context)
{
    const struct replayed_module *each = NULL;
    for (size_t cursor = 0; (each = map_next(&replay->modules, &cursor, NULL));) {
        if (each->context == context)
            return true;
    }
    return false;
}

void modules_clear(struct replay *replay)
{
    map_clear(&replay->kernels, kernel_free);
    struct replayed_module *each = NULL;
    for (size_t cursor = 0; (each = map_next(&replay->modules, &cursor, NULL));) {
        context_enter(replay, each->context);
        module_free(each);
    }
    map_free(&replay->modules);
    map_free(&replay->with_constants);
}

static struct map variable_names;

static bool list_variable(struct replayed_module *module, struct replayed_variable variable)
{
    variable.name = map_intern(&variable_names, variable.name);
    return variable.name && array_push(&module->variables, variable)
        && map_put(&module->variable_numbers, (uintptr_t)variable.name,
                   (void *)module->variables.count);
}

bool module_set_variable(struct replayed_module *module, const char *name, struct range actual)
{
    return list_variable(module, (struct replayed_variable){name, actual, false});
}

static bool ask_for_variable(const struct replayed_module *module,
                             struct replayed_variable *variable)
{
    struct range *actual = &variable->actual;
    if (variable->of_library)
        return module->library
            && drive(cuLibraryGetManaged, &actual->address, &actual->size, module->library,
                     variable->name)
                   == 0;
    return drive(cuModuleGetGlobal_v2, &actual->address, &actual->size, module->handle,
                 variable->name)
        == 0;
}

/* `of_library` says where to look first, since compute-sanitizer counts a call that fails. */
static struct range find_variable(struct replayed_module *module, const char *name, bool of_library)
{
    size_t number =
        (size_t)map_get(&module->variable_numbers, (uintptr_t)map_intern(&variable_names, name));
    if (number)
        return module->variables.items[number - 1].actual;
    struct replayed_variable variable = {name, .of_library = of_library};
    bool found = ask_for_variable(module, &variable);
    if (!found) {
        variable.of_library = !of_library;
        found = ask_for_variable(module, &variable);
    }
    return found && list_variable(module, variable) ? variable.actual : (struct range){0};
}

struct range module_variable(struct replayed_module *module, const char *name)
{
    return find_variable(module, name, false);
}

bool play_variable(struct replay *replay, const struct record *record)
{
    struct range recorded = {record->variable.address, record->variable.size};
    const char *name = index_name(replay->index, record->variable.name);
    struct replayed_module *module = module_for(replay, record->variable.module);
    struct replay_context *current = replay->context;
    if (!module || !context_enter(replay, module->context))
        return false;
    struct range actual = find_variable(module, name, record->variable.of_library);
    if (!context_enter(replay, current))
        return false;
    if (actual.size != recorded.size)
        return error_set(replay->error, "on this GPU, the image has no such variable as %s", name);
    return (map_put(&module->relocated, recorded.address, (void *)actual.address)
            && addresses_add_variable(recorded, actual.address))
        || error_set(replay->error, "out of memory");
}

static void list_named_variable(void *module, const struct image_variable *variable)
{
    find_variable(module, variable->name, variable->is_managed);
}

bool module_list_variables(struct replay *replay, struct replayed_module *module)
{
    if (!read_image(replay, module))
        return false;
    image_each_variable((struct device_code){replay->data.data, replay->data.size},
                        replay->architecture, list_named_variable, module);
    module->has_all_variables = true;
    return true;
}

/* Where the driver gives none, it is asked again for the reason. */
struct parameter_layout *kernel_layout(void *function, struct error *error)
{
    struct parameter_layout *layout = parameters_ask(function, false);
    if (!layout && must(error, cuFuncGetParamInfo, function, 0, &(size_t){0}, &(size_t){0}))
        error_format(error, "out of memory");
    return layout;
}

bool play_kernel(struct replay *replay, const struct record *record)
{
    uint64_t id = record->kernel.id;
    struct replayed_module *module = module_for(replay, record->kernel.module);
    if (!module)
        return false;
    if (map_get(&replay->kernels, id))
        return recording_damaged(replay->error, "a kernel comes twice");
    struct replayed_kernel *kernel = map_at(&replay->kernels, id, sizeof *kernel, replay->error);
    if (!kernel || !array_push(&module->kernel_ids, id))
        return error_set(replay->error, "out of memory");
    kernel->name = index_name(replay->index, record->kernel.name);
    kernel->module = module;
    int result = drive(cuModuleGetFunction, &kernel->function, module->handle, kernel->name);
    if (result == 0 && record->kernel.parameters)
        kernel->layout = parameters_ask_counted(kernel->function, record->kernel.parameters - 1);
    return check_fit(replay, kernel->name, result)
        && (kernel->layout || (kernel->layout = kernel_layout(kernel->function, replay->error)));
}

struct replayed_kernel *kernel_for(struct replay *replay, uint64_t id)
{
    struct replayed_kernel *kernel = map_get(&replay->kernels, id);
    if (kernel && kernel->layout)
        return kernel;
    (void)recording_damaged(replay->error, "a kernel is used that is not loaded");
    return NULL;
}

/* A value that this GPU or the replacement cannot take matters only if a launch then fails. */
bool play_attributes(struct replay *replay, const struct record *record)
{
    struct replayed_kernel *kernel = kernel_for(replay, record->attributes.kernel);
    for (int i = 0; kernel && i < RECORD_ATTRIBUTE_COUNT; i++) {
        int wanted = (int)record->attributes.values[i];
        int value = 0;
        if (drive(cuFuncGetAttribute, &value, RECORD_FIRST_ATTRIBUTE + i, kernel->function) == 0
            && value != wanted)
            drive(cuFuncSetAttribute, kernel->function, RECORD_FIRST_ATTRIBUTE + i, wanted);
        kernel->attributes = record->attributes;
    }
    return kernel != NULL;
}

struct launch_parameters *kernel_parameters(const struct replayed_kernel *kernel, const char *bytes,
                                            size_t size, struct error *error)
{
    static struct launch_parameters parameters;
    const struct parameter_layout *layout = kernel->layout;
    if (size > sizeof parameters.bytes || layout->size > size
        || layout->count > COUNT_OF(parameters.pointers)) {
        error_format(error, "on this GPU, a kernel takes other parameters than it did");
        return NULL;
    }
    for (size_t i = 0; i < layout->count; i++)
        parameters.pointers[i] = parameters.bytes + layout->places[i].offset;
    memcpy(parameters.bytes, bytes, size);
    addresses_translate(parameters.bytes, size);
    parameters.size = size;
    return &parameters;
}
