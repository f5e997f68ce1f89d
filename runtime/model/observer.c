/* The model's observer: the last built-in one before CUDA. It hands each call on by its meaning. */
#include "api/table.h"
#include "base/namespace.h"
#include "dispatch/binding.h"
#include "dispatch/layers.h"
#include "model/internal.h"

/* What is followed from the start, since it costs next to nothing: names, graphs and captures. */
static const struct call_handler name_calls[MEANING_COUNT] = {
    [MEANING_BEGINS_CAPTURE] = {capture_beginning, capture_begun},
    [MEANING_ENDS_CAPTURE] = {capture_ending, capture_ended},
    [MEANING_UNLOADS] = {module_unloading, module_unloaded},
    [MEANING_GETS_KERNEL] = {NULL, kernel_got},
    [MEANING_LISTS_KERNELS] = {NULL, kernels_listed},
    [MEANING_GETS_FUNCTION] = {NULL, function_got},
    [MEANING_REGISTERS_KERNEL] = {NULL, stub_registered},
    [MEANING_GETS_STUB_KERNEL] = {NULL, stub_kernel_got},
    [MEANING_GETS_STUB_FUNCTION] = {NULL, stub_function_got},
    [MEANING_INSTANTIATES] = {source_offering, graph_instantiated},
    [MEANING_UPDATES_EXECUTABLE] = {source_offering, graph_updated},
    [MEANING_SETS_CHILD_NODE] = {NULL, graph_node_set},
    [MEANING_SETS_KERNEL_NODE] = {NULL, graph_node_set},
    [MEANING_SETS_ANY_NODE] = {NULL, graph_node_set},
    [MEANING_ENABLES_NODE] = {NULL, graph_node_enabled},
    [MEANING_DESTROYS_EXECUTABLE] = {object_destroying, graph_destroyed},
};

static void doubt_names(struct cupatch_call *call)
{
    (void)call;
    code_epoch++;
}

/* Until objects are followed, the driver is asked about a name after anything that may unload. */
static const struct call_handler doubt_calls[MEANING_COUNT] = {
    [MEANING_DETACHES_CONTEXT] = {NULL, doubt_names},
    [MEANING_DESTROYS_CONTEXT] = {NULL, doubt_names},
    [MEANING_RELEASES_PRIMARY] = {NULL, doubt_names},
    [MEANING_RESETS_PRIMARY] = {NULL, doubt_names},
    [MEANING_DESTROYS_GREEN] = {NULL, doubt_names},
};

static const struct call_handler object_calls[MEANING_COUNT] = {
    [MEANING_CREATES_CONTEXT] = {NULL, context_made},
    [MEANING_ATTACHES_CONTEXT] = {NULL, context_attached},
    [MEANING_DETACHES_CONTEXT] = {context_detaching, context_destroyed},
    [MEANING_DESTROYS_CONTEXT] = {context_destroying, context_destroyed},
    [MEANING_RETAINS_PRIMARY] = {NULL, primary_retained},
    [MEANING_RELEASES_PRIMARY] = {primary_releasing, primary_dropped},
    [MEANING_RESETS_PRIMARY] = {primary_resetting, primary_dropped},
    [MEANING_CREATES_GREEN] = {NULL, green_made},
    [MEANING_DESTROYS_GREEN] = {green_destroying, green_destroyed},

    [MEANING_CREATES_STREAM] = {stream_making, stream_made},
    [MEANING_DESTROYS_STREAM] = {object_destroying, stream_destroyed},

    [MEANING_LOADS_MODULE] = {module_loading, module_loaded},
    [MEANING_LOADS_LIBRARY] = {module_loading, module_loaded},
    [MEANING_GETS_MODULE] = {NULL, module_got},
    [MEANING_SETS_ATTRIBUTE] = {NULL, attribute_set},
    [MEANING_SETS_CACHE] = {NULL, cache_config_set},

    [MEANING_ALLOCATES] = {memory_allocating, memory_allocated},
    [MEANING_ALLOCATES_IN_STREAM] = {memory_allocating, memory_allocated},
    [MEANING_ALLOCATES_MANAGED] = {memory_allocating, memory_allocated},
    [MEANING_ALLOCATES_HOST] = {memory_allocating, memory_allocated},
    [MEANING_REGISTERS_HOST] = {memory_allocating, memory_allocated},
    [MEANING_CREATES_ARRAY] = {memory_allocating, memory_allocated},
    [MEANING_CREATES_PHYSICAL] = {memory_allocating, memory_allocated},
    [MEANING_FREES] = {memory_freeing, memory_freed},
    [MEANING_DESTROYS_ARRAY] = {memory_freeing, memory_freed},
    [MEANING_RELEASES_PHYSICAL] = {memory_freeing, memory_freed},
    [MEANING_UNMAPS] = {memory_freeing, memory_freed},
    [MEANING_MAPS] = {NULL, memory_mapped},
    [MEANING_RETAINS_PHYSICAL] = {NULL, physical_retained},
    [MEANING_GETS_POOL] = {NULL, pool_got},
    [MEANING_DESTROYS_POOL] = {object_destroying, pool_destroyed},

    [MEANING_SETS_COPY_NODE] = {NULL, graph_node_set},
    [MEANING_DESTROYS_GRAPH] = {source_destroying, NULL},
    [MEANING_ADDS_NODE] = {NULL, source_node_added},
    [MEANING_DESTROYS_NODE] = {source_node_destroying, NULL},
};

atomic_bool objects_are_followed;

static model_resolver *resolver;

/* A load that a tool makes stands for the program's, so observers at CUPATCH_INSIDE see it. */
cupatch_code model_function(const char *symbol)
{
    const struct cupatch_function *function = api_find_symbol(symbol, 0);
    enum meaning meaning = function ? meaning_of(function) : MEANING_UNKNOWN;
    bool loads = meaning == MEANING_LOADS_MODULE || meaning == MEANING_LOADS_LIBRARY;
    global_lock();
    const struct layer *layer = layers_place(CUPATCH_INSIDE, loads);
    global_unlock();
    return resolver(symbol, layer);
}

/* No thread may wait for another here: it may hold the loader's lock. */
void model_find_driver(void)
{
    static atomic_bool found;
    if (!found && driver_bind(model_function))
        found = true;
}

/* What a call of an unknown function does cannot be followed, and it might begin a capture. */
static bool wants(void *calls, const struct cupatch_function *function)
{
    if (calls == name_calls && function->api == CUPATCH_DRIVER_API
        && function->flags & CUPATCH_UNKNOWN)
        streams_doubt_captures();
    return calls != (objects_are_followed ? doubt_calls : object_calls)
        && handler_for(calls, function);
}

static void enter(void *calls, struct cupatch_call *call)
{
    call_step *step = ((const struct call_handler *)calls)[meaning_of(call->function)].enter;
    if (step)
        step(call);
}

static void leave(void *calls, struct cupatch_call *call)
{
    call_step *step = ((const struct call_handler *)calls)[meaning_of(call->function)].exit;
    if (step)
        step(call);
}

static bool observe(const struct call_handler *calls)
{
    return layers_add_built_in(
        (struct observer){.callbacks = {0, CUPATCH_INSIDE, (void *)calls, wants, enter, leave}});
}

void model_follow_objects(void)
{
    if (objects_are_followed)
        return;
    global_lock();
    objects_are_followed = true;
    bindings_refresh();
    global_unlock();
}

static void after_fork(void)
{
    objects_after_fork();
    contexts_after_fork();
    streams_after_fork();
    kernels_after_fork();
    memory_after_fork();
    checks_after_fork();
    tools_after_fork();
}

bool model_start(const struct tool *const tools[TOOL_COUNT], model_resolver *resolve)
{
    resolver = resolve;
    namespace_at_fork(NULL, NULL, after_fork);
    global_lock();
    bindings_before_driver(model_find_driver);
    bool added = tools_observe(tools) && observe(name_calls) && observe(doubt_calls)
              && node_stacks_observe() && observe(object_calls) && work_observe();
    bindings_refresh();
    global_unlock();
    return added;
}
