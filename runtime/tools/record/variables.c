/* Modules' variables: those that the program asks for, and all that a window finds in use. */
#include "tools/record/modules.h"

#include "cubin/variables.h"

/* The driver keeps a module's code and data no further apart than this. */
#define NEARBY ((uint64_t)1 << 40)

const char *variable_name(const char *name)
{
    static struct map names;
    return map_intern(&names, name);
}

void announce_managed(struct module_instance *instance, struct managed_variable *variable)
{
    struct record_variable *record = &variable->record;
    const struct module_instance *first = LIST_FIRST(&instance->module->instances);
    if (LIST_NEXT(first, sibling_link))
        emit_gap(0, "a library with __managed__ variables is used in two contexts at once");
    if (variable->region)
        return;
    record->module = instance->id;
    map_put(&instance->announced, record->address, instance);
    emit(RECORD_VARIABLE, record, sizeof *record, NULL, 0);
    variable->region = host_visible_add(NULL, record->address, record->size, REGION_VARIABLE);
}

/* In the current context. The program may have asked for only the address or only the size. */
static struct record_variable locate(const struct module *holder, const char *name, bool managed)
{
    struct record_variable variable = {.of_library = managed && holder->is_library};
    unlocked((variable.of_library  ? cuda.cuLibraryGetManaged
              : holder->is_library ? cuda.cuLibraryGetGlobal
                                   : cuda.cuModuleGetGlobal_v2)(&variable.address, &variable.size,
                                                                holder->object.handle, name));
    return variable;
}

static unsigned architecture_of(const struct recorded_call *current)
{
    return unlocked(driver_architecture(current->context ? current->context->device : 0));
}

/* True if it is new to the file, and lies in device memory. */
static bool announce(struct module_instance *instance, struct record_variable variable,
                     const char *name, unsigned architecture, bool is_asked)
{
    struct recorded_module *module = instance->module;
    if (map_get(&instance->announced, variable.address))
        return false;
    map_put(&instance->announced, variable.address, instance);
    variable.module = instance->id;
    variable.name = emit_name(name);
    code_addresses_watch(&(struct variable_source){instance, &module->image, name, architecture,
                                                   module->for_debugging},
                         variable.address, variable.size);
    if (!variable.of_library
        && !unlocked(address_attribute(variable.address, CU_POINTER_ATTRIBUTE_IS_MANAGED))) {
        emit(RECORD_VARIABLE, &variable, sizeof variable, NULL, 0);
        return true;
    }
    HOLD_SIGNALS;
    if (is_asked)
        code_addresses_read(variable.address, variable.size); /* the host needs no copy for it */
    if (array_push(&module->managed, {.record = variable}))
        announce_managed(instance, &module->managed.items[module->managed.count - 1]);
    return false;
}

static struct asked_variable asked_in(const struct recorded_call *current,
                                      const struct module *holder)
{
    return (struct asked_variable){
        variable_name(pointer_argument(current->call, 3)),
        holder && holder->context ? context_named(holder->context) : current->context_name,
        meaning_of(current->call->function) == MEANING_GETS_MANAGED_VARIABLE,
    };
}

void find_variable_exit(struct recorded_call *current)
{
    const struct module *holder = object_of(KIND_MODULE, pointer_argument(current->call, 2));
    struct recorded_module *module = module_recorded(holder);
    struct asked_variable asked = asked_in(current, holder);
    struct record_variable variable =
        module ? locate(holder, asked.name, asked.is_managed) : (struct record_variable){0};
    if (!variable.address) {
        emit_gap(0, "the image that holds %s was not seen", asked.name ? asked.name : "a variable");
        return;
    }
    unsigned architecture = architecture_of(current);
    file_use_context(asked.context);
    struct module_instance *instance = instance_of(current, module);
    snapshot_save(current);
    if (instance)
        announce(instance, variable, asked.name, architecture, true);
}

/* ---- For windows ---- */

void variables_note_asked(struct recorded_call *current)
{
    const struct module *holder = object_of(KIND_MODULE, pointer_argument(current->call, 2));
    struct recorded_module *module = module_recorded(holder);
    struct asked_variable asked = asked_in(current, holder);
    if (!module || !asked.name)
        return;
    ARRAY_EACH (known, &module->asked) {
        if (known->name == asked.name && known->context == asked.context)
            return;
    }
    HOLD_SIGNALS;
    array_push(&module->asked, asked);
}

static bool is_recorded_context(const struct recorded_call *current, uint64_t handle)
{
    const struct context *context = object_of(KIND_CONTEXT, (void *)handle);
    return current->context
        && (!handle || (context && context->device == current->context->device));
}

void variables_use_asked(struct recorded_call *current)
{
    struct cuda_objects modules = objects_list(KIND_MODULE);
    ARRAY_EACH (each, &modules) {
        struct recorded_module *module = (*each)->slots[TOOL_RECORD];
        for (size_t i = 0; module && i < module->asked.count; i++) {
            if (is_recorded_context(current, module->asked.items[i].context)) {
                file_use_context(module->asked.items[i].context);
                instance_of(current, module);
            }
        }
    }
    array_free(&modules);
}

struct old_variable {
    struct range range;
    bool may_hold_addresses;
};

struct saving {
    struct module_instance *instance;
    unsigned architecture;
    struct ARRAY(struct old_variable) variables;
    uint64_t address; /* of the one in hand */
};

static bool is_borrowed(const struct recorded_module *module, const char *name)
{
    ARRAY_EACH (each, &module->borrowed) {
        if (each->symbol == name)
            return true;
    }
    return false;
}

static void add_variable(void *context, const struct image_variable *found)
{
    struct saving *saving = context;
    const struct recorded_module *module = saving->instance->module;
    const char *name = variable_name(found->name);
    if (!module || !name || is_borrowed(module, name))
        return;
    struct record_variable variable = locate(module->loaded, name, found->is_managed);
    if (variable.address && variable.size > 0
        && announce(saving->instance, variable, name, saving->architecture, false))
        array_push(&saving->variables,
                   {{variable.address, variable.size}, found->may_hold_addresses});
}

/* An address of code, or of a variable that has no name, is another in replay. So what the driver
 * puts there stays. */
static bool can_be_replayed(void *context, uint64_t word)
{
    const struct saving *saving = context;
    return word - saving->address + NEARBY > 2 * NEARBY || allocation_at(word)
        || range_find(&saving->variables, word);
}

/* All get their records before any gets its contents, which may point to another. */
static void save(struct saving *saving)
{
    struct recorded_module *module = saving->instance->module;
    image_each_variable(whole_image_bytes(&module->image), saving->architecture, add_variable,
                        saving);
    for (size_t i = 0; saving->instance->module && i < module->asked.count; i++) {
        struct asked_variable asked = module->asked.items[i];
        if (!asked.context || asked.context == saving->instance->context)
            add_variable(saving, &(struct image_variable){asked.name, asked.is_managed, true});
    }
    ranges_sort(&saving->variables);
    ARRAY_EACH (each, &saving->variables) {
        saving->address = each->range.address;
        snapshot_save_variable(each->range, each->may_hold_addresses ? can_be_replayed : NULL,
                               saving);
    }
    if (saving->variables.failed)
        emit_gap(0, "the recorder ran out of memory");
}

void variables_save(struct recorded_call *current)
{
    for (struct module_instance *instance; (instance = instance_take_unsaved());) {
        struct saving saving = {instance, .architecture = architecture_of(current)};
        bool pushed =
            instance->context && unlocked(cuda.cuCtxPushCurrent_v2((void *)instance->context)) == 0;
        save(&saving);
        if (pushed)
            unlocked(cuda.cuCtxPopCurrent_v2(&(void *){NULL}));
        array_free(&saving.variables);
    }
}
