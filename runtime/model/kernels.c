/*
 * Kernels. A record is made as its handle is given out, and ends with its module. Some libraries
 * launch handles that no public call returned, so the driver is asked about a handle that is new,
 * and asked again after any unload, which may have freed it unseen.
 */
#include <string.h>

#include "base/demangle.h"
#include "model/internal.h"

atomic_ulong kernel_attribute_changes = 1;
_Atomic uint64_t kernel_name_changes;

static struct map texts;
static struct map display_names;
static struct map
    stub_names;              /* by the host function that stands for the kernel in cudart's calls */
static struct map functions; /* by function_key */

const char *kernel_lasting_name(const char *text)
{
    global_lock();
    text = text ? map_intern(&texts, text) : NULL;
    global_unlock();
    return text;
}

static uintptr_t function_key(const struct kernel *library_kernel, const void *context)
{
    return (uintptr_t)library_kernel ^ (uintptr_t)context * HASH_MULTIPLIER;
}

void kernel_withdraw(struct cuda_object *object)
{
    const struct kernel *kernel = (struct kernel *)object;
    kernel_name_changes++;
    if (kernel->library_kernel)
        map_put(&functions,
                function_key(kernel->library_kernel, object->owners[OWNER_CONTEXT].owner), NULL);
}

void kernel_release(struct cuda_object *object)
{
    free(atomic_exchange(&((struct kernel *)object)->parameters, NULL));
}

/* With the lock. */
static void set_module(struct kernel *kernel, struct module *module)
{
    if (!module || kernel->module)
        return;
    kernel->module = module;
    object_set_owner(&kernel->object, OWNER_PARENT, module);
    if (module->seen_loading)
        kernel->checked = 0;
}

/* Made if new. `name` lasts, and like `module` is NULL where it is not known. */
static struct kernel *meet(void *handle, bool is_library_kernel, const char *name,
                           struct module *module)
{
    uint64_t mark = objects_mark();
    struct kernel *kernel = object_of(KIND_KERNEL, handle);
    if (kernel
        && (kernel->is_library_kernel != is_library_kernel
            || (name && kernel->name && kernel->name != name)
            || (module && kernel->module && kernel->module != module)))
        object_end(kernel, mark);

    global_lock();
    kernel = object_of(KIND_KERNEL, handle);
    if (!kernel && handle && (kernel = object_new(KIND_KERNEL, handle))) {
        kernel->is_library_kernel = is_library_kernel;
        kernel->checked = code_epoch;
        object_publish(&kernel->object);
    }
    if (kernel && name && kernel->name != name) {
        kernel->name = name;
        kernel_name_changes++;
    }
    if (kernel && name && kernel->checked)
        kernel->checked = code_epoch;
    if (kernel)
        set_module(kernel, module);
    global_unlock();
    return kernel;
}

/* A driver that is too old to answer has no libraries that hide their handles. */
static struct kernel *ask_driver(void *handle, struct kernel *old)
{
    bool is_library_kernel = old && old->is_library_kernel;
    model_find_driver();
    for (int tries = 0; tries < 2; tries++, is_library_kernel = !is_library_kernel) {
        const char *name = NULL;
        if ((is_library_kernel ? cuda.cuKernelGetName : cuda.cuFuncGetName)(&name, handle) == 0
            && name)
            return meet(handle, is_library_kernel, kernel_lasting_name(name), NULL);
    }
    if (old && old->checked)
        old->checked = code_epoch;
    return old;
}

static bool is_sure(const struct kernel *kernel)
{
    return kernel->name && (!kernel->checked || kernel->checked == code_epoch);
}

struct kernel *kernel_of_handle(void *handle)
{
    struct kernel *kernel = object_of(KIND_KERNEL, handle);
    return (kernel && is_sure(kernel)) || !handle ? kernel : ask_driver(handle, kernel);
}

const char *kernel_settled_name(const void *handle, bool may_be_stub)
{
    const struct kernel *kernel = object_of(KIND_KERNEL, handle);
    if (kernel)
        return is_sure(kernel) ? kernel->name : NULL;
    return may_be_stub ? map_get(&stub_names, (uintptr_t)handle) : NULL;
}

const char *kernel_known_name(const void *handle)
{
    const struct kernel *kernel = object_of(KIND_KERNEL, handle);
    return kernel ? kernel->name : map_get(&stub_names, (uintptr_t)handle);
}

const void *kernel_stub(const void *handle, const void *cudart)
{
    const struct kernel *kernel = object_of(KIND_KERNEL, handle);
    return kernel && kernel->stub_cudart == cudart ? kernel->stub : handle;
}

const char *kernel_display_name(const char *name)
{
    const char *display = map_get(&display_names, (uintptr_t)name);
    if (display || !name)
        return display;
    struct buffer text = {0};
    demangle(&text, name);
    global_lock();
    display = text.failed ? NULL : kernel_lasting_name(buffer_text(&text));
    map_put(&display_names, (uintptr_t)name, (void *)display);
    global_unlock();
    buffer_free(&text);
    return display ? display : name;
}

static struct kernel *meet_function(void *handle, struct kernel *of, struct context *context)
{
    struct kernel *function = meet(handle, false, of->name, NULL);
    global_lock();
    if (function && context && !function->library_kernel) {
        function->library_kernel = of;
        function->checked = of->checked ? function->checked : 0;
        object_set_owner(&function->object, OWNER_CONTEXT, context->host);
        object_set_owner(&function->object, OWNER_PARENT, of);
        map_put(&functions, function_key(of, context->host), function);
        if (function->module && of->module)
            module_meet(function->module->object.handle, false, context, of->module);
    }
    global_unlock();
    return function;
}

/* A function that was loaded unseen is taken to be of the context that it runs in. */
static struct kernel *place_function(struct kernel *function, struct context *context)
{
    if (function->checked && context && !function->object.owners[OWNER_CONTEXT].owner) {
        global_lock();
        object_set_owner(&function->object, OWNER_CONTEXT, context->host);
        if (function->module)
            module_meet(function->module->object.handle, false, context, NULL);
        global_unlock();
    }
    return function;
}

struct kernel *kernel_function(struct kernel *kernel, struct context *context)
{
    if (!kernel->is_library_kernel)
        return place_function(kernel, context);
    if (!context)
        return NULL;
    struct kernel *function = map_get(&functions, function_key(kernel, context->host));
    void *handle = context->object.handle;
    int mode = 0;
    if ((function && function->library_kernel == kernel)
        || driver_enter_context(handle, &mode) != 0)
        return function;
    int result = cuda.cuKernelGetFunction(&handle, kernel->object.handle); /* may load the code */
    driver_leave_context(mode);
    return result == 0 ? meet_function(handle, kernel, context) : NULL;
}

void kernel_seek_library(struct kernel *function, struct context *context)
{
    struct cuda_objects kernels = objects_list(KIND_KERNEL);
    for (size_t i = 0; i < kernels.count && !function->library_kernel; i++) {
        struct kernel *each = (struct kernel *)kernels.items[i];
        if (each->is_library_kernel && each->name == function->name)
            kernel_function(each, context);
    }
    array_free(&kernels);
}

struct module *kernel_module(struct kernel *kernel)
{
    void *handle = NULL;
    if (kernel->module
        || (kernel->is_library_kernel ? cuda.cuKernelGetLibrary
                                      : cuda.cuFuncGetModule)(&handle, kernel->object.handle))
        return kernel->module;
    struct module *library = kernel->library_kernel ? kernel_module(kernel->library_kernel) : NULL;
    global_lock();
    struct context *context = (struct context *)kernel->object.owners[OWNER_CONTEXT].owner;
    set_module(kernel, module_meet(handle, kernel->is_library_kernel, context, library));
    global_unlock();
    return kernel->module;
}

/* A handle that may have been freed unseen may now be another kernel of the same name. A layout
 * that is replaced for that reason is not freed: a thread may be reading it. */
const struct parameter_layout *kernel_parameters(struct kernel *kernel)
{
    uint64_t epoch = code_epoch;
    struct parameter_layout *known = kernel->parameters;
    if (known && (!kernel->checked || kernel->parameters_checked == epoch))
        return known;
    struct parameter_layout *asked =
        parameters_ask(kernel->object.handle, kernel->is_library_kernel);
    bool is_news =
        asked
        && (!known || known->count != asked->count
            || memcmp(known->places, asked->places, asked->count * sizeof *asked->places) != 0);
    if (is_news && atomic_compare_exchange_strong(&kernel->parameters, &known, asked))
        known = asked;
    else
        free(asked);
    kernel->parameters_checked = epoch;
    return known;
}

/* The module or library that a call names, whose type tells which. */
static struct module *module_argument(const struct cupatch_call *call, unsigned index)
{
    bool is_library = strcmp(call->function->parameters[index].type->name, "CUlibrary") == 0;
    return module_meet(pointer_argument(call, index), is_library, NULL, NULL);
}

void kernel_got(struct cupatch_call *call)
{
    struct module *module = call_succeeded(call) ? module_argument(call, 1) : NULL;
    if (module)
        meet(output_argument(call, 0), module->is_library,
             kernel_lasting_name(pointer_argument(call, 2)), module);
}

/* The array may be longer than the module has kernels. */
void kernels_listed(struct cupatch_call *call)
{
    struct module *module = call_succeeded(call) ? module_argument(call, 2) : NULL;
    void *const *handles = pointer_argument(call, 0);
    unsigned count = 0;
    if (module && handles)
        (module->is_library ? cuda.cuLibraryGetKernelCount
                            : cuda.cuModuleGetFunctionCount)(&count, module->object.handle);
    for (unsigned i = 0; i < count && i < unsigned_argument(call, 1); i++)
        meet(handles[i], module->is_library, NULL, module);
}

/* Libraries ask before each launch. */
void function_got(struct cupatch_call *call)
{
    void *handle = call_succeeded(call) ? output_argument(call, 0) : NULL;
    if (!handle || handle == pointer_argument(call, 1))
        return;
    const struct kernel *function = object_of(KIND_KERNEL, handle);
    struct kernel *of = object_of(KIND_KERNEL, pointer_argument(call, 1));
    if (of && function
        && (function->library_kernel == of
            || (!objects_are_followed && function->name == of->name)))
        return;
    if ((of = of ? of : meet(pointer_argument(call, 1), true, NULL, NULL)))
        meet_function(handle, of, objects_are_followed ? context_of_thread() : NULL);
}

/* Libraries set the same value again before each launch. A CUkernel's call names a device last. */
void attribute_set(struct cupatch_call *call)
{
    unsigned at = parameter_with(call->function, ROLE_KERNEL);
    struct kernel *kernel = object_of(KIND_KERNEL, pointer_argument(call, at));
    uint64_t attribute = number_argument(call, at == 0);
    uint64_t setting = attribute << 48 | (number_argument(call, 3) + 1) << 32
                     | number_argument(call, (at == 0) + 1);
    size_t place = attribute % COUNT_OF(kernel->attributes_set);
    if (call_succeeded(call)
        && (!kernel || atomic_exchange(&kernel->attributes_set[place], setting) != setting))
        kernel_attribute_changes++;
}

/* The driver has no call that tells it. */
void cache_config_set(struct cupatch_call *call)
{
    struct kernel *kernel =
        call_succeeded(call) ? kernel_of_handle(pointer_argument(call, 0)) : NULL;
    int config = (int)unsigned_argument(call, 1) + 1;
    if (kernel && atomic_exchange(&kernel->cache_config, config) != config)
        kernel_attribute_changes++;
}

void stub_registered(struct cupatch_call *call)
{
    global_lock();
    if (!(call->flags & CUPATCH_UNWOUND))
        map_put(&stub_names, (uintptr_t)pointer_argument(call, 1),
                (void *)kernel_lasting_name(pointer_argument(call, 3)));
    kernel_name_changes++;
    global_unlock();
}

/* cudart may have got the handle through the driver's private interface. */
static void name_after_stub(const struct cupatch_call *call, bool is_library_kernel)
{
    const char *name = map_get(&stub_names, (uintptr_t)pointer_argument(call, 1));
    void *handle = name && call_succeeded(call) ? output_argument(call, 0) : NULL;
    const struct kernel *known = object_of(KIND_KERNEL, handle);
    if (handle && handle != pointer_argument(call, 1) && (!known || known->checked))
        meet(handle, known ? known->is_library_kernel : is_library_kernel, name, NULL);
}

void stub_kernel_got(struct cupatch_call *call)
{
    name_after_stub(call, true);
    bool is_helper = call->function->flags & CUPATCH_HELPER && call_succeeded(call);
    struct kernel *kernel = is_helper ? object_of(KIND_KERNEL, output_argument(call, 0)) : NULL;
    if (kernel) {
        kernel->stub = pointer_argument(call, 1);
        kernel->stub_cudart = call->library;
    }
}

void stub_function_got(struct cupatch_call *call)
{
    name_after_stub(call, false);
}

void kernels_after_fork(void)
{
    functions = (struct map){NULL};
}
