/* The images of modules and libraries. */
#include "tools/record/modules.h"

#include "base/io.h"
#include "cubin/whole_image.h"
#include "cuda/replace/replace.h"

static LIST_HEAD(, module_instance) instances;
static size_t unsaved_count; /* of those, at most */

struct recorded_module *module_recorded(const struct module *module)
{
    return !module ? NULL : (module->library ? module->library : module)->object.slots[TOOL_RECORD];
}

static void announce_borrowed(const struct recorded_call *current,
                              const struct module_instance *instance)
{
    struct recorded_module *owner = instance->module->owner;
    if (instance->module->borrowed.count == 0)
        return;
    file_use_context(instance->context);
    uint64_t owner_id = owner ? module_use(current, owner) : 0;
    ARRAY_EACH (each, &instance->module->borrowed) {
        struct record_shared_variable record = {instance->id, emit_name(each->symbol),
                                                owner_id,     emit_name(each->owner_symbol),
                                                each->size,   each->is_constant};
        if (owner_id)
            emit(RECORD_SHARED_VARIABLE, &record, sizeof record, NULL, 0);
        else
            emit_gap(0, "the image that holds %s was not seen", each->owner_symbol);
    }
}

static struct module_instance *instance_new(const struct recorded_call *current,
                                            struct recorded_module *module, uint64_t context)
{
    HOLD_SIGNALS;
    struct module_instance *instance = calloc(1, sizeof *instance);
    if (!instance) {
        emit_gap(0, "the recorder ran out of memory");
        return NULL;
    }
    *instance = (struct module_instance){.module = module, recorder_new_id(), context};
    instance->is_unsaved = window_is_set && module->file != file_number();
    unsaved_count += instance->is_unsaved;
    LIST_INSERT_HEAD(&instances, instance, link);
    LIST_INSERT_HEAD(&module->instances, instance, sibling_link);

    struct record_module record = module->record;
    struct device_code code = whole_image_bytes(&module->image);
    record.id = instance->id;
    record.size = code.size;
    record.part_count = module->image.part_count;
    if (!code.bytes)
        emit_gap(0, "an image does not fit in memory");
    if (module->lost_option)
        emit_gap(0,
                 "an image was loaded with a JIT option that changes its code and cannot be kept");
    announce_borrowed(current, instance);
    file_use_context(context);
    emit_data(RECORD_MODULE, &record, sizeof record, code.bytes, code.size);
    file_use_context(current->context_name);
    ARRAY_EACH (variable, &module->managed)
        announce_managed(instance, variable);
    return instance;
}

/* What comes before any context is loaded in the first. */
struct module_instance *instance_of(const struct recorded_call *current,
                                    struct recorded_module *module)
{
    uint64_t context = module->context ? module->context : file_context();
    struct module_instance *instance = NULL;
    LIST_FOREACH (instance, &module->instances, sibling_link) {
        if (!instance->context)
            instance->context = context;
        if (instance->context == context)
            return instance;
    }
    return instance_new(current, module, context);
}

uint64_t module_use(const struct recorded_call *current, struct recorded_module *module)
{
    const struct module_instance *instance = instance_of(current, module);
    return instance ? instance->id : 0;
}

bool instances_are_unsaved(void)
{
    return unsaved_count > 0;
}

struct module_instance *instance_take_unsaved(void)
{
    for (struct module_instance *each = unsaved_count ? LIST_FIRST(&instances) : NULL; each;
         each = LIST_NEXT(each, link)) {
        if (each->is_unsaved && each->module) {
            each->is_unsaved = false;
            unsaved_count--;
            return each;
        }
    }
    unsaved_count = 0;
    return NULL;
}

static void detach(struct module_instance *instance)
{
    ARRAY_EACH (variable, &instance->module->managed) {
        if (variable->record.module == instance->id) {
            host_visible_remove(variable->region);
            variable->region = NULL;
        }
    }
    code_addresses_forget(instance);
    LIST_REMOVE(instance, sibling_link);
    instance->module = NULL;
}

static void retire(struct module_instance *instance)
{
    if (instance->module)
        detach(instance);
    emit_value(RECORD_UNLOAD, instance->id);
    LIST_REMOVE(instance, link);
    map_free(&instance->announced);
    free(instance);
}

/* Swapping unloads on a thread of its own, perhaps before the last launch has had its record. So in
 * the recording its modules stay until their context ends. */
void modules_end(struct module *module)
{
    struct recorded_module *recorded = module->object.slots[TOOL_RECORD];
    if (!recorded)
        return;
    for (struct module_instance *each = LIST_FIRST(&recorded->instances), *next = NULL; each;
         each = next) {
        next = LIST_NEXT(each, sibling_link);
        (recorded->stands_in ? detach : retire)(each);
    }
    whole_image_free(&recorded->image);
    array_free(&recorded->managed);
    array_free(&recorded->asked);
    array_free(&recorded->borrowed);
    free(recorded);
}

void modules_end_context(uint64_t context)
{
    for (struct module_instance *each = LIST_FIRST(&instances), *next = NULL; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->context == context || !each->context)
            retire(each);
    }
}

void modules_forget_uses(void)
{
    while (!LIST_EMPTY(&instances))
        retire(LIST_FIRST(&instances));
    struct cuda_objects modules = objects_list(KIND_MODULE);
    ARRAY_EACH (each, &modules) {
        struct recorded_module *module = (*each)->slots[TOOL_RECORD];
        if (module)
            array_clear(&module->managed);
    }
    array_free(&modules);
}

void modules_after_fork(void)
{
    LIST_INIT(&instances);
    code_addresses_forget(NULL);
}

static bool take_stand_in(struct recorded_module *module, const struct stand_in *stand_in)
{
    module->stands_in = true;
    module->owner = module_recorded(stand_in->owner);
    ARRAY_EACH (each, stand_in->variables) {
        struct borrowed_variable variable = {variable_name(each->symbol),
                                             variable_name(each->owner_symbol), each->size,
                                             each->is_constant};
        if (!variable.symbol || !variable.owner_symbol || !array_push(&module->borrowed, variable))
            return false;
    }
    return whole_image_take(&module->image, stand_in->unbound, false);
}

static bool take_image(struct recorded_module *module, const struct module_load *load)
{
    if (load->stand_in)
        return take_stand_in(module, load->stand_in);
    return load->path ? read_file(&module->image.joined, load->path)
                      : whole_image_take(&module->image, load->image,
                                         jit_options_preserve_image(&load->library_options));
}

static void take_options(struct recorded_module *module, const struct jit_options *jit)
{
    struct record_module *record = &module->record;
    for (unsigned i = 0; jit->names && jit->values && i < jit->count; i++) {
        uint64_t name = (unsigned)jit->names[i];
        bool is_number = jit_option_effect(name) == JIT_NUMBER;
        module->for_debugging |= name == CU_JIT_GENERATE_DEBUG_INFO && jit->values[i];
        if (is_number && record->option_count < RECORD_JIT_OPTIONS)
            record->options[record->option_count++] =
                name << 32 | (uint32_t)(uintptr_t)jit->values[i];
        else if (is_number || jit_option_is_opaque(name, jit->values[i]))
            module->lost_option = true;
    }
}

/* An image that cannot be read is a gap only if one of its kernels is launched. */
void modules_keep_image(struct module *module, const struct module_load *load)
{
    HOLD_SIGNALS;
    struct recorded_module *recorded = calloc(1, sizeof *recorded);
    if (!recorded)
        return;
    recorded->loaded = module;
    recorded->file = file_number();
    recorded->record.is_library = module->is_library;
    recorded->context = context_named(module->context);
    take_options(recorded, &load->jit);
    if (take_image(recorded, load)) {
        module->object.slots[TOOL_RECORD] = recorded;
    } else {
        whole_image_free(&recorded->image);
        array_free(&recorded->borrowed);
        free(recorded);
    }
}
