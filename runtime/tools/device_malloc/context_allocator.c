#include "tools/device_malloc/device_malloc.h"

#include <string.h>

#include "cubin/code_addresses.h"

static const char *const slots[] = {"cupatch_malloc_slot", "cupatch_free_slot"};

bool context_enter(void *context, void **stream, struct error *error)
{
    *stream = NULL;
    if (!driver_did(cuda.cuCtxPushCurrent_v2(context), "enter the context", error))
        return false;
    if (driver_did(cuda.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING), "use the context", error))
        return true;
    cuda.cuCtxPopCurrent_v2(&context);
    return false;
}

void context_leave(void *stream)
{
    cuda.cuStreamDestroy_v2(stream);
    cuda.cuCtxPopCurrent_v2(&(void *){NULL});
}

/* Runs one thread of a kernel that the wrapper's author may have written. */
static int run_if_defined(void *module, const char *name, void *stream)
{
    void *kernel = NULL;
    if (cuda.cuModuleGetFunction(&kernel, module, name) != 0)
        return 0;
    int status = cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
    return status ? status : cuda.cuStreamSynchronize(stream);
}

/* Asking for a kernel makes a lazy driver load the functions that it calls. */
static bool load(struct loaded_wrapper *loaded, const void *image, const char *anchor,
                 struct error *error)
{
    return driver_did(cuda.cuModuleLoadDataEx(&loaded->module, image, 0, 0, 0), "load the wrapper",
                      error)
        && driver_did(cuda.cuModuleGetFunction(&(void *){NULL}, loaded->module, anchor),
                      "load the wrapper's code", error);
}

static bool load_wrapper(struct context_allocator *allocator, struct error *error)
{
    const struct linked *wrapper = wrapper_for(driver_architecture(allocator->device), error);
    return wrapper && load(&allocator->wrapper, wrapper->image.data, WRAPPER_ANCHOR, error);
}

static bool read_addresses(struct loaded_wrapper *loaded, void *stream, struct error *error)
{
    uint64_t table = 0;
    int status = cuda.cuModuleGetGlobal_v2(&table, NULL, loaded->module, "cupatch_addresses");
    if (status == 0)
        status = device_read(loaded->addresses, table, sizeof loaded->addresses, stream);
    return driver_did(status, "find the wrapper's functions", error);
}

bool context_allocator_open(struct context_allocator *allocator, void *stream, struct error *error)
{
    struct loaded_wrapper *wrapper = &allocator->wrapper;
    bool is_new = !wrapper->module;
    if (is_new && !load_wrapper(allocator, error))
        return false;
    bool set_up = source_allocator() != ALLOCATOR_FILE
                    ? builtin_provide(&allocator->builtin, wrapper->module, stream, error)
                    : !is_new
                          || driver_did(run_if_defined(wrapper->module, "cupatch_setup", stream),
                                        "run cupatch_setup", error);
    return set_up && (!is_new || read_addresses(wrapper, stream, error));
}

#define DEVICE_RUNTIME_VERSION "__CNPRT_VERSION_NUMBER__"

/* A string or the like, which the driver need not know by name, and which no code changes. */
static bool is_literal(const char *name)
{
    return strchr(name, '$') || strstr(name, "__unnamed");
}

/* A table of functions is not shared: it must lead to the twin's own. */
static bool share_variables(struct buffer *image, const struct cubin *twin, void *wrapper,
                            struct error *error)
{
    struct cubin_variable variable;
    for (size_t cursor = 0; cubin_next_variable(twin, &cursor, &variable);) {
        uint64_t address = 0;
        if (is_literal(variable.name) || strcmp(variable.name, DEVICE_RUNTIME_VERSION) == 0
            || cubin_code_addresses(twin, variable.name).end > 0)
            continue;
        if (cuda.cuModuleGetGlobal_v2(&address, NULL, wrapper, variable.name) != 0)
            return error_set(error, "the driver does not find the wrapper's %s", variable.name);
        if (!cubin_bind(image, variable.name, address, error))
            return false;
    }
    return true;
}

static bool open_twin(struct context_allocator *allocator, void *stream, struct error *error)
{
    const struct linked *twin = twin_for(driver_architecture(allocator->device), error);
    if (!twin)
        return false;
    struct buffer image = {0};
    buffer_append(&image, twin->image.data, twin->image.size);
    bool done = (!image.failed || error_set(error, "out of memory"))
             && share_variables(&image, &twin->cubin, allocator->wrapper.module, error)
             && load(&allocator->twin, image.data, TWIN_ANCHOR, error)
             && read_addresses(&allocator->twin, stream, error);
    buffer_free(&image);
    if (!done && allocator->twin.module)
        cuda.cuModuleUnload(allocator->twin.module);
    if (!done)
        allocator->twin = (struct loaded_wrapper){0};
    return done;
}

/* In a context that has given the wrapper up, the slots go back to 0. */
bool context_allocator_connect(struct context_allocator *allocator, const struct module *module,
                               bool to_twin, void *stream, struct error *error)
{
    if (to_twin && allocator->wrapper.module && !allocator->twin.module
        && !open_twin(allocator, stream, error))
        return false;
    const struct loaded_wrapper *wrapper = to_twin ? &allocator->twin : &allocator->wrapper;
    int status = 0;
    for (size_t i = 0; status == 0 && i < COUNT_OF(slots); i++) {
        uint64_t slot = 0;
        size_t size = 0;
        status = (module->is_library ? cuda.cuLibraryGetGlobal : cuda.cuModuleGetGlobal_v2)(
            &slot, &size, module->object.handle, slots[i]);
        if (status == 0)
            status = device_write(slot, &wrapper->addresses[i], sizeof(uint64_t), stream);
    }
    return status == CUDA_ERROR_NO_BINARY_FOR_GPU || driver_did(status, "connect a module", error);
}

static void tell_leaks(struct context_allocator *allocator, void *stream)
{
    mailboxes_collect();
    if (!allocator->builtin.mailbox || allocator->reported || allocator->totals.leaked_blocks == 0)
        return;
    allocator->reported = true;
    heap_leaks_tell(&allocator->builtin, stream);
}

void context_allocator_read(struct context_allocator *allocator)
{
    bool is_file = source_allocator() == ALLOCATOR_FILE;
    if (!allocator->wrapper.addresses[0] || (is_file && allocator->reported))
        return;
    struct error error;
    void *stream = NULL;
    bool entered = context_enter(allocator->context, &stream, &error);
    enum idleness idleness =
        entered ? idle_wait(allocator->context, LAST_PATIENCE_NS) : PERHAPS_IDLE;
    if (!is_file) {
        allocator->totals = builtin_read(&allocator->builtin, entered ? stream : NULL);
        allocator->totals.incomplete |= idleness != IDLE;
        if (entered && idleness == IDLE)
            tell_leaks(allocator, stream);
    } else if (idleness == BUSY) {
        message("CUPATCH_DEVICE_MALLOC: a kernel is still running, so no cupatch_report is run");
    } else if (!entered
               || !driver_did(run_if_defined(allocator->wrapper.module, "cupatch_report", stream),
                              "run it", &error)) {
        message("CUPATCH_DEVICE_MALLOC: no cupatch_report: %s", error.text);
    }
    allocator->reported |= is_file;
    if (entered)
        context_leave(stream);
}
