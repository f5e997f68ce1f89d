#include "tools/swap/swap.h"

#include "base/lock.h"

struct launched launched;

static struct lock lock;
static struct program_kernel *spare_originals;
static atomic_bool given_up;

void swap_lock(void)
{
    lock_take(&lock);
}

void swap_unlock(void)
{
    lock_release(&lock);
}

void swap_call_left(const struct cupatch_call *call)
{
    (void)call;
    lock_abandon(&lock);
    replacement_let_go();
}

/* Made if new. */
static struct original_module *original_module_of(struct module *record)
{
    struct original_module *module = record->object.slots[TOOL_SWAP];
    if (!module && (module = calloc(1, sizeof *module))) {
        module->program.handle = record->object.handle;
        module->record = record;
        record->object.slots[TOOL_SWAP] = module;
    }
    return module;
}

struct module_image *originals_image_of(struct module *record)
{
    struct original_module *module = original_module_of(record);
    return module ? &module->own_image : NULL;
}

void module_note_change(struct original_module *module)
{
    if (!module->changed)
        LIST_INSERT_HEAD(&launched.changed_modules, module, changed_link);
    module->changed = true;
}

static void list_module(struct original_module *module, struct context *context)
{
    const struct module *library = module->record->library;
    struct original_module *of_library = library ? library->object.slots[TOOL_SWAP] : NULL;
    module->listed = true;
    module->context = context;
    module->device = context->device;
    module->architecture = driver_architecture(context->device);
    module->image = of_library ? &of_library->own_image : &module->own_image;
    module->program.contents = &module->image->contents;
    module->program.registered = &registered_symbols;
    LIST_INSERT_HEAD(&launched.modules, module, link);
}

static struct original *add(struct kernel *function, struct context *context, uint64_t threads)
{
    static unsigned long count;
    struct original_module *module = original_module_of(function->module);
    if (!module)
        return NULL;
    struct original *original =
        spare_originals ? original_with(spare_originals) : calloc(1, sizeof *original);
    if (!original)
        return NULL;
    if (!module->listed)
        list_module(module, function->module->context ? function->module->context : context->host);
    spare_originals = original->kernel.next;
    original->settled = false;
    original->function = function->object.handle;
    original->record = function;
    original->module = module;
    const struct parameter_layout *layout = function->parameters;
    original->kernel = (struct program_kernel){
        .symbol = function->name,
        .parameters = layout->places,
        .parameter_count = layout->count,
        .threads = threads,
        .number = ++count,
        .next = module->program.kernels,
    };
    name_read(&original->kernel.name, original->kernel.symbol);
    module->program.kernels = &original->kernel;
    LIST_INSERT_HEAD(&launched.originals, original, link);
    module_note_change(module);
    function->object.slots[TOOL_SWAP] = original;
    return original;
}

/* A graph's node tells only the function, where the program gave a CUkernel. The image is that
 * kernel's library's. */
static void find_library_kernel(struct kernel *function, struct context *context)
{
    struct ARRAY(void *) handles = {0};
    global_lock();
    struct cuda_objects kernels = objects_list(KIND_KERNEL);
    ARRAY_EACH (object, &kernels) {
        const struct kernel *kernel = (struct kernel *)*object;
        if (kernel->is_library_kernel && kernel->name == function->name && !kernel->checked)
            array_push(&handles, kernel->object.handle);
    }
    global_unlock();
    for (size_t i = 0; i < handles.count && !function->library_kernel; i++) {
        struct kernel *kernel = object_of(KIND_KERNEL, handles.items[i]);
        if (kernel)
            kernel_function(kernel, context);
    }
    array_free(&kernels);
    array_free(&handles);
}

static bool is_known_enough(struct kernel *function, struct context *context)
{
    if (given_up || kernel_of_handle(function->object.handle) != function || !function->name
        || !kernel_module(function))
        return false;
    if (!function->library_kernel && !function->module->seen_loading)
        find_library_kernel(function, context);
    return kernel_parameters(function);
}

struct original *original_get(struct kernel *kernel, struct context *context, uint64_t threads)
{
    if (!driver_has(cuda.cuFuncGetParamInfo) && !atomic_exchange(&given_up, true))
        message("CUPATCH_SWAP: this driver cannot tell a kernel's parameters, so nothing is "
                "swapped; it needs one for CUDA 12.4 or later");
    struct kernel *function = kernel && context ? kernel_function(kernel, context) : NULL;
    struct original *original = function ? function->object.slots[TOOL_SWAP] : NULL;
    if (!function
        || (original ? kernel->object.slots[TOOL_SWAP] != NULL
                     : !is_known_enough(function, context)))
        return original;
    swap_lock();
    if (!(original = function->object.slots[TOOL_SWAP]))
        original = add(function, context, threads);
    if (!kernel->object.slots[TOOL_SWAP] && function->library_kernel == kernel)
        kernel->object.slots[TOOL_SWAP] = original;
    swap_unlock();
    return original;
}

static void drop_original(struct original *original)
{
    struct kernel *library_kernel = original->record->library_kernel;
    original->record->object.slots[TOOL_SWAP] = NULL;
    if (library_kernel && library_kernel->object.slots[TOOL_SWAP] == original)
        library_kernel->object.slots[TOOL_SWAP] = NULL;
    loaded_files_publish(original, NULL);
    name_free(&original->kernel.name);
    LIST_REMOVE(original, link);
    original->module->program.kernels = original->kernel.next;
    original->kernel.next = spare_originals;
    spare_originals = &original->kernel;
}

static void drop(struct original_module *module)
{
    module->record->object.slots[TOOL_SWAP] = NULL;
    module->record = NULL;
    while (module->program.kernels)
        drop_original(original_with(module->program.kernels));
    module_image_free(&module->own_image);
    if (module->changed)
        LIST_REMOVE(module, changed_link);
    module->changed = false;
    if (!module->listed) {
        free(module);
        return;
    }
    LIST_REMOVE(module, link);
    LIST_INSERT_HEAD(&launched.dropped_modules, module, link);
}

/* For a context it is enough to have taken the lock: the watcher now keeps out of it. */
void originals_object_ending(struct cuda_object *object)
{
    swap_lock();
    if (object->kind == KIND_MODULE && object->slots[TOOL_SWAP])
        drop(object->slots[TOOL_SWAP]);
    swap_unlock();
}

static void lose_context(const struct context *context)
{
    struct original_module *module = NULL;
    LIST_FOREACH (module, &launched.dropped_modules, link)
        module->context = module->context == context ? NULL : module->context;
    loaded_files_lose_context(context);
}

void originals_object_ended(struct cuda_object *object)
{
    if (object->kind != KIND_CONTEXT && !object->slots[TOOL_SWAP])
        return;
    swap_lock();
    void *own = object->slots[TOOL_SWAP];
    if (object->kind == KIND_CONTEXT)
        lose_context((struct context *)object);
    else if (own)
        drop(object->kind == KIND_KERNEL ? ((struct original *)own)->module : own);
    swap_unlock();
}

void originals_after_fork(void)
{
    lock = (struct lock){0};
    given_up = given_up || !LIST_EMPTY(&launched.modules);
    launched = (struct launched){.modules = {NULL}};
}
