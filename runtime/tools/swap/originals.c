#include "tools/swap/swap.h"

#include "base/lock.h"

struct launched launched;

static struct lock lock;
static struct original *spare_originals;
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
        module->handle = record->object.handle;
        module->record = record;
        record->object.slots[TOOL_SWAP] = module;
    }
    return module;
}

void originals_note_image_hash(struct module *record, uint64_t image_hash)
{
    struct original_module *module = original_module_of(record);
    if (module)
        module->image_hash = image_hash;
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
    const struct original_module *of_library = library ? library->object.slots[TOOL_SWAP] : NULL;
    module->listed = true;
    module->context = context;
    module->device = context->device;
    module->architecture = driver_architecture(context->device);
    module->image_hash = of_library ? of_library->image_hash : module->image_hash;
    LIST_INSERT_HEAD(&launched.modules, module, link);
}

static struct original *add(struct kernel *function, struct context *context, uint64_t threads)
{
    static unsigned long count;
    struct original_module *module = original_module_of(function->module);
    struct original *original =
        spare_originals || !module ? spare_originals : calloc(1, sizeof *original);
    if (!module || !original)
        return NULL;
    if (!module->listed)
        list_module(module, function->module->context ? function->module->context : context->host);
    spare_originals = original->next;
    original->settled = false;
    original->function = function->object.handle;
    original->record = function;
    original->module = module;
    original->next = module->originals;
    original->number = ++count;
    original->symbol = function->name;
    name_read(&original->name, original->symbol);
    original->parameters = function->parameters;
    original->threads = threads;
    module->originals = original;
    LIST_INSERT_HEAD(&launched.originals, original, link);
    module_note_change(module);
    function->object.slots[TOOL_SWAP] = original;
    return original;
}

static bool is_known_enough(struct kernel *function)
{
    return !given_up && kernel_of_handle(function->object.handle) == function && function->name
        && kernel_module(function) && kernel_parameters(function);
}

struct original *original_get(struct kernel *kernel, struct context *context, uint64_t threads)
{
    if (!driver_has(cuda.cuFuncGetParamInfo) && !atomic_exchange(&given_up, true))
        message("CUPATCH_SWAP: this driver cannot tell a kernel's parameters, so nothing is "
                "swapped; it needs one for CUDA 12.4 or later");
    struct kernel *function = kernel && context ? kernel_function(kernel, context) : NULL;
    struct original *original = function ? function->object.slots[TOOL_SWAP] : NULL;
    if (!function
        || (original ? kernel->object.slots[TOOL_SWAP] != NULL : !is_known_enough(function)))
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
    name_free(&original->name);
    LIST_REMOVE(original, link);
    original->module->originals = original->next;
    original->next = spare_originals;
    spare_originals = original;
}

static void drop(struct original_module *module)
{
    module->record->object.slots[TOOL_SWAP] = NULL;
    module->record = NULL;
    while (module->originals)
        drop_original(module->originals);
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
