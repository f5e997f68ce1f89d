/* Kernels: who they are, their attributes and their parameters; and their launches. */
#include <stdlib.h>
#include <string.h>

#include "tools/record/host_visible.h"

/* In the slot of a function. */
struct recorded_kernel {
    struct recorded_module *module;
    uint64_t module_id; /* a library gets a new one after its context has ended */
    const struct parameter_layout *layout;
    unsigned long attribute_changes;
    struct record_attributes attributes;
};

/* Without the lock. A function that came from a CUkernel need not be asked for its module. */
static const struct module *ask_about(struct kernel *function, struct context *context)
{
    if (kernel_of_handle(function->object.handle) != function || !function->name
        || !kernel_parameters(function))
        return NULL;
    if (!function->library_kernel && !module_recorded(kernel_module(function)))
        kernel_seek_library(function, context);
    return kernel_module(function->library_kernel ? function->library_kernel : function);
}

static struct recorded_kernel *learn(struct kernel *function, struct context *context)
{
    struct recorded_module *module = module_recorded(unlocked(ask_about(function, context)));
    struct recorded_kernel *kernel = function->object.slots[TOOL_RECORD];
    if (!kernel && module && (kernel = malloc(sizeof *kernel))) {
        *kernel = (struct recorded_kernel){module, .layout = function->parameters};
        function->object.slots[TOOL_RECORD] = kernel;
    }
    return kernel;
}

/* Attributes are read, not followed: they can be set on either handle, and behind the API. */
static void refresh_attributes(struct recorded_kernel *kernel, void *function)
{
    struct record_attributes now = {.kernel = kernel->attributes.kernel};
    unsigned long changes = kernel_attribute_changes;
    recorder_unlock();
    for (int i = 0; i < RECORD_ATTRIBUTE_COUNT; i++) {
        int value = 0;
        cuda.cuFuncGetAttribute(&value, RECORD_FIRST_ATTRIBUTE + i, function);
        now.values[i] = (uint32_t)value;
    }
    recorder_lock();
    if (!kernel->attribute_changes || memcmp(&now, &kernel->attributes, sizeof now) != 0)
        emit(RECORD_ATTRIBUTES, &now, sizeof now, NULL, 0);
    kernel->attributes = now;
    kernel->attribute_changes = changes;
}

uint64_t kernel_use(const struct recorded_call *current, struct kernel *kernel,
                    const struct parameter_layout **layout)
{
    struct kernel *function = kernel;
    if (kernel && (kernel->is_library_kernel || kernel->checked))
        function = unlocked(kernel_function(kernel, current->context));
    struct recorded_kernel *recorded = function ? function->object.slots[TOOL_RECORD] : NULL;
    if (!function || (!recorded && !(recorded = learn(function, current->context))))
        return 0;
    uint64_t module = module_use(current, recorded->module);
    if (module != recorded->module_id) {
        HOLD_SIGNALS;
        struct record_kernel record = {recorder_new_id(), module, emit_name(function->name),
                                       recorded->layout->count + 1};
        emit(RECORD_KERNEL, &record, sizeof record, NULL, 0);
        recorded->module_id = module;
        recorded->attributes.kernel = record.id;
        recorded->attribute_changes = 0;
    }
    if (recorded->attribute_changes != kernel_attribute_changes)
        refresh_attributes(recorded, function->object.handle);
    *layout = recorded->layout;
    return recorded->attributes.kernel;
}

void parameters_show(const struct recorded_call *current, const char *parameters,
                     const struct parameter_layout *layout, unsigned exposure)
{
    pageable_check(current, parameters, layout);
    host_visible_expose_parameters(parameters, layout, exposure);
    snapshot_follow_pointers(parameters, layout->size);
}

static bool take_attributes(struct recorded_call *current)
{
    const CUlaunchConfig *config = (const void *)number_in_role(current->call, ROLE_CONFIG);
    size_t count = config ? config->numAttrs : 0;
    const void *attributes = count > 0 ? config->attrs : NULL;
    buffer_truncate(&current->bytes, 0);
    if (!attributes)
        return true;
    current->launch.attribute_count = count;
    buffer_append(&current->bytes, attributes, count * RECORD_LAUNCH_ATTRIBUTE);
    return !current->bytes.failed && described_attributes(current, count);
}

/* The parameters are read before the call, since they say which host memory it can reach. */
void launch_enter(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    struct work *work = work_of(call);
    const struct cupatch_launch *launch = work_launch(work);
    const struct parameter_layout *layout = NULL;
    current->launch = (struct record_launch){
        .kernel = kernel_use(current, work->kernel, &layout),
        .stream = current->stream,
        .flags = (current->captured ? RECORD_CAPTURED : 0)
               | (has_trait(call->function, TRAIT_COOPERATIVE) ? RECORD_COOPERATIVE : 0),
        .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
        .block = {launch->block[0], launch->block[1], launch->block[2]},
        .shared_bytes = launch->shared_bytes,
    };
    current->dropped = !current->launch.kernel || !take_attributes(current)
                    || !parameters_pack(&current->bytes, layout, launch->arguments, launch->extra);
    if (current->dropped)
        return;

    size_t skipped = current->launch.attribute_count * RECORD_LAUNCH_ATTRIBUTE;
    parameters_show(current, current->bytes.data + skipped, layout,
                    current->captured ? TO_GRAPHS : TO_THIS_CALL);
    if (!current->captured)
        scans_before_work(current, TO_THIS_CALL | TO_EACH_KERNEL);
}

void launch_exit(struct recorded_call *current)
{
    if (current->dropped) {
        emit_gap(0, "a launch's image or parameters could not be found, which takes a driver for "
                    "CUDA 12.4 or later");
        return;
    }
    emit(RECORD_LAUNCH, &current->launch, sizeof current->launch, current->bytes.data,
         current->bytes.size);
    scans_after_work(current);
}
