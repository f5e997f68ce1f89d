/* The images of modules and libraries, and their variables. */
#include "base/io.h"
#include "cubin/whole_image.h"
#include "tools/record/host_visible.h"

struct managed_variable {
    struct record_variable record;
    struct region *region;
};

/* In the slot of what a load gave. */
struct recorded_module {
    LIST_ENTRY(recorded_module) link;
    struct record_module record; /* its id is 0 until it is used */
    struct whole_image image;
    bool lost_option; /* one that changes its code, and that the record cannot hold */
    uint64_t context;
    bool has_variables;
    struct map announced;                          /* the addresses of its variables */
    struct ARRAY(struct managed_variable) managed; /* these outlive a context */
};

static LIST_HEAD(, recorded_module) used_libraries;
static struct map variable_names;

struct recorded_module *module_recorded(const struct module *module)
{
    return !module ? NULL : (module->library ? module->library : module)->object.slots[TOOL_RECORD];
}

static void announce_managed(struct recorded_module *module, struct managed_variable *variable)
{
    struct record_variable *record = &variable->record;
    record->module = module->record.id;
    map_put(&module->announced, record->address, module);
    emit(RECORD_VARIABLE, record, sizeof *record, NULL, 0);
    variable->region = host_visible_add(NULL, record->address, record->size, REGION_VARIABLE);
}

uint64_t module_use(const struct recorded_call *current, struct recorded_module *module)
{
    uint64_t context = context_named(current->context);
    if (!module->context)
        module->context = context;
    else if (context && module->context != context && module->has_variables)
        emit_gap(0, "a library with variables is used in two contexts at once");
    if (module->record.id)
        return module->record.id;

    HOLD_SIGNALS;
    module->record.id = recorder_new_id();
    if (module->record.is_library)
        LIST_INSERT_HEAD(&used_libraries, module, link);
    struct device_code code = whole_image_bytes(&module->image);
    module->record.size = code.size;
    module->record.part_count = module->image.part_count;
    if (!code.bytes)
        emit_gap(0, "an image does not fit in memory");
    if (module->lost_option)
        emit_gap(0,
                 "an image was loaded with a JIT option that changes its code and cannot be kept");
    emit_data(RECORD_MODULE, &module->record, sizeof module->record, code.bytes, code.size);
    ARRAY_EACH (variable, &module->managed)
        announce_managed(module, variable);
    return module->record.id;
}

static void retire(struct recorded_module *module)
{
    if (!module->record.id)
        return;
    ARRAY_EACH (variable, &module->managed)
        host_visible_remove(variable->region);
    emit_value(RECORD_UNLOAD, module->record.id);
    map_free(&module->announced);
    if (module->record.is_library)
        LIST_REMOVE(module, link);
    module->record.id = module->context = 0;
}

void modules_end(struct module *module)
{
    struct recorded_module *recorded = module->object.slots[TOOL_RECORD];
    if (!recorded)
        return;
    retire(recorded);
    whole_image_free(&recorded->image);
    array_free(&recorded->managed);
    free(recorded);
}

/* Replay runs every context in one, so it loads a library anew to have its variables start over. */
void modules_end_context(uint64_t context)
{
    for (struct recorded_module *each = LIST_FIRST(&used_libraries), *next = NULL; each;
         each = next) {
        next = LIST_NEXT(each, link);
        if (each->context == context)
            retire(each);
    }
}

void modules_after_fork(void)
{
    LIST_INIT(&used_libraries);
}

static bool is_preserved(const struct jit_options *options)
{
    for (unsigned i = 0; options->names && options->values && i < options->count; i++) {
        if (options->names[i] == CU_LIBRARY_BINARY_IS_PRESERVED)
            return options->values[i] != NULL;
    }
    return false;
}

static bool take_image(struct recorded_module *module, const struct module_load *load)
{
    return load->path
             ? read_file(&module->image.joined, load->path)
             : whole_image_take(&module->image, load->image, is_preserved(&load->library_options));
}

static void take_options(struct recorded_module *module, const struct jit_options *jit)
{
    struct record_module *record = &module->record;
    for (unsigned i = 0; jit->names && jit->values && i < jit->count; i++) {
        uint64_t name = (unsigned)jit->names[i];
        bool is_number = jit_option_effect(name) == JIT_NUMBER;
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
    recorded->record.is_library = module->is_library;
    recorded->context = context_named(module->context);
    take_options(recorded, &load->jit);
    if (take_image(recorded, load)) {
        module->object.slots[TOOL_RECORD] = recorded;
    } else {
        whole_image_free(&recorded->image);
        free(recorded);
    }
}

/* The program may have asked for only the address or only the size. */
void find_variable_exit(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    const struct module *holder = object_of(KIND_MODULE, pointer_argument(call, 2));
    struct recorded_module *module = module_recorded(holder);
    const char *name = map_intern(&variable_names, pointer_argument(call, 3));
    bool managed = meaning_of(call->function) == MEANING_GETS_MANAGED_VARIABLE;
    struct record_variable variable = {0};
    if (module)
        unlocked((managed              ? cuda.cuLibraryGetManaged
                  : holder->is_library ? cuda.cuLibraryGetGlobal
                                       : cuda.cuModuleGetGlobal_v2)(
            &variable.address, &variable.size, holder->object.handle, name));
    if (!module || !variable.address) {
        emit_gap(0, "the image that holds %s was not seen", name ? name : "a variable");
        return;
    }
    variable.module = module_use(current, module);
    if (map_get(&module->announced, variable.address))
        return;
    map_put(&module->announced, variable.address, module);
    variable.name = emit_name(name);
    if (!managed
        && !unlocked(address_attribute(variable.address, CU_POINTER_ATTRIBUTE_IS_MANAGED))) {
        module->has_variables = true;
        emit(RECORD_VARIABLE, &variable, sizeof variable, NULL, 0);
    } else {
        HOLD_SIGNALS;
        if (array_push(&module->managed, {.record = variable}))
            announce_managed(module, &module->managed.items[module->managed.count - 1]);
    }
}
