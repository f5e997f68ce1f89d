/* Modules and libraries: their way through the tools to the driver, and their end. */
#include "model/internal.h"

enum scratch {
    CONTEXT,
    ANSWERED,
    MODULE = 0,
    MARK,
};

struct module *module_meet(void *handle, bool is_library, struct context *context,
                           struct module *library)
{
    global_lock();
    struct module *module = object_of(KIND_MODULE, handle);
    if (!module && handle && (module = object_new(KIND_MODULE, handle))) {
        module->is_library = is_library;
        object_publish(&module->object);
    }
    if (module && context && !module->context && !module->is_library) {
        module->context = context->host;
        object_set_owner(&module->object, OWNER_CONTEXT, context->host);
    }
    if (module && library && library != module && !module->library && !module->seen_loading) {
        module->library = library;
        module->seen_loading = library->seen_loading;
        object_set_owner(&module->object, OWNER_PARENT, library);
    }
    global_unlock();
    return module;
}

void module_got(struct cupatch_call *call)
{
    if (!call_succeeded(call))
        return;
    struct module *library = module_meet(pointer_argument(call, 1), true, NULL, NULL);
    uint64_t mark = objects_mark();
    struct module *old = object_of(KIND_MODULE, output_argument(call, 0));
    if (old && (old->library == library || old == library))
        return;
    object_end(old && old->seen_loading ? old : NULL, mark);
    module_meet(output_argument(call, 0), false, context_of_thread(), library);
}

static void offer_to_tools(struct module_load *load)
{
    const struct running_tools *running = running_tools;
    while (!load->answered && load->next_tool < TOOL_COUNT) {
        const struct tool *tool = running->by_id[load->next_tool++];
        if (tool && tool->module_loading)
            tool->module_loading(load);
    }
}

static void add(const struct module_load *load, struct context *context)
{
    object_end_former(KIND_MODULE, *load->handle);
    global_lock();
    struct module *module = module_meet(*load->handle, load->is_library, context, NULL);
    if (module)
        module->seen_loading = true;
    global_unlock();
    if (module)
        RAISE(module_loaded, module, load);
}

/* A tool that changes a load gives it an image. */
int module_load(const struct module_load *load)
{
    struct module_load own = *load;
    offer_to_tools(&own);
    if (own.answered)
        return own.result;
    const struct jit_options *jit = &own.jit;
    const struct jit_options *more = &own.library_options;
    int result = 0;
    if (own.is_library)
        result = cuda.cuLibraryLoadData(own.handle, own.image, jit->names, jit->values, jit->count,
                                        more->names, more->values, more->count);
    else if (jit->count > 0)
        result =
            cuda.cuModuleLoadDataEx(own.handle, own.image, jit->count, jit->names, jit->values);
    else
        result = cuda.cuModuleLoadData(own.handle, own.image);
    if (result == 0)
        add(&own, own.is_library ? NULL : context_of_thread());
    return result;
}

/* A library's own options follow the JIT's count. */
static struct module_load decode(const struct cupatch_call *call)
{
    bool from_file = call->function->parameters[1].type->kind == CUPATCH_STRING;
    unsigned next = parameter_with(call->function, ROLE_JIT_COUNT) + 1;
    struct module_load load = {
        .handle = pointer_argument(call, 0),
        .is_library = meaning_of(call->function) == MEANING_LOADS_LIBRARY,
        .path = from_file ? pointer_argument(call, 1) : NULL,
        .image = from_file ? NULL : pointer_argument(call, 1),
        .jit = jit_options_of(call),
    };
    load.given = load.image;
    if (load.is_library)
        load.library_options =
            (struct jit_options){unsigned_argument(call, next + 2), pointer_argument(call, next),
                                 pointer_argument(call, next + 1)};
    return load;
}

void module_loading(struct cupatch_call *call)
{
    struct module_load load = decode(call);
    if (load.handle && (load.path || load.image))
        offer_to_tools(&load);
    call->scratch[ANSWERED] = load.answered;
    if (load.answered)
        cupatch_skip(call, load.result);
    else
        call->scratch[CONTEXT] = load.is_library ? 0 : (uintptr_t)context_of_thread();
}

void module_loaded(struct cupatch_call *call)
{
    struct module_load load = decode(call);
    if (!call->scratch[ANSWERED] && call_succeeded(call) && load.handle)
        add(&load, (struct context *)call->scratch[CONTEXT]);
}

/* A library takes its modules along. */
static void may_end(struct module *module, uint64_t mark)
{
    struct cuda_objects parts = {0};
    const struct ownership *owned = NULL;
    global_lock();
    LIST_FOREACH (owned, &module->object.owned, link) {
        if (owned->object->kind == KIND_MODULE)
            array_push(&parts, owned->object);
    }
    global_unlock();
    ARRAY_EACH (part, &parts)
        RAISE(ending, *part);
    array_free(&parts);
    object_may_end(module, mark);
}

static void conclude(struct module *module, uint64_t mark, bool unloaded)
{
    code_epoch += unloaded;
    if (unloaded)
        object_end(module, mark);
    else if (module)
        module->object.ending = false;
}

int module_unload(struct module *module)
{
    uint64_t mark = objects_mark();
    may_end(module, mark);
    int result =
        (module->is_library ? cuda.cuLibraryUnload : cuda.cuModuleUnload)(module->object.handle);
    conclude(module, mark, result == 0);
    return result;
}

void module_unloading(struct cupatch_call *call)
{
    call->scratch[MARK] = objects_mark();
    struct module *module = object_of(KIND_MODULE, pointer_argument(call, 0));
    call->scratch[MODULE] = (uintptr_t)module;
    if (module)
        may_end(module, call->scratch[MARK]);
}

void module_unloaded(struct cupatch_call *call)
{
    conclude((struct module *)call->scratch[MODULE], call->scratch[MARK], call_succeeded(call));
}
