#include "attach/internal.h"

#include "base/lock.h"

struct hook_load {
    struct layer *layer;
    struct hook_library *library;
    bool failed;
    cupatch_entry entry;
    struct error *error;
};

static _Thread_local struct hook_load *loading;

static void take_exports(void *context)
{
    (void)context;
    struct hook_library *library = loading->library;
    library->below = (struct link){.next = &dispatch_dead_end, .floor = library->layer->rank + 1};
    imports_retarget(library->dso, AFTER_CONSTRUCTORS);
    loading->failed = !shim_take_exports(library) && !error_set(loading->error, "out of memory");
    loading->entry = (cupatch_entry)dso_find(library->dso, CUPATCH_ENTRY_POINT, NULL);
    if (!loading->entry && library->layer->hooks.count == 0 && !shim_has_lookups(library))
        message(
            "%s: it defines no CUDA function and no CUPATCH_HOOK, so no CUDA call will reach it",
            library->layer->name);
}

static void finish(void *context)
{
    (void)context;
    struct hook_library *library = loading->library;
    library->started = !loading->failed;
    if (loading->failed)
        array_free(&library->layer->hooks);
    else if (shim_has_lookups(library))
        bindings_before_chain(shims_offer);
    if (library->is_shim)
        imports_retarget_all();
    bindings_refresh();
}

static bool start(const char *path, const struct cupatch_host *host)
{
    if (!hook_library_open(path, loading->layer, &loading->library, loading->error))
        return false;
    if (!loading->library)
        return true;
    process_with_dsos(take_exports, NULL);

    const char *refusal = loading->entry && !loading->failed ? loading->entry(host) : NULL;
    if (refusal && !loading->failed)
        loading->failed = !error_set(loading->error, "%s", refusal);
    process_with_dsos(finish, NULL);
    return !loading->failed;
}

bool hooks_load(const char *path, const struct cupatch_host *host, struct error *error)
{
    if (hook_library_is_repeated(path))
        return true;
    global_lock();
    struct hook_load state = {.layer = layers_add_library(path), .error = error};
    global_unlock();

    loading = &state;
    bool loaded = state.layer ? start(path, host) : error_set(error, "out of memory");
    loading = NULL;
    if (!loaded)
        error_prefix(error, path);
    return loaded;
}

bool hooks_add_hook(const struct cupatch_hook *hook)
{
    if (!loading) {
        message("a hook can be added only while its library's entry point runs");
        return false;
    }
    bool whole = hook->struct_size >= offsetof(struct cupatch_hook, code) + sizeof hook->code
              && hook->symbol && hook->code;
    if (!whole || !api_of_name(hook->symbol)) {
        loading->failed = !error_set(loading->error, "it hooks %s, which is no CUDA function",
                                     whole ? hook->symbol : "something");
        return false;
    }

    global_lock();
    struct hook copy = {binding_intern(hook->symbol), hook->code,
                        .cuda_version = (int)hook->cuda_version};
    if (api_of_name(hook->symbol) == CUPATCH_RUNTIME_API)
        loading->layer->cudart_version = copy.cuda_version;
    loading->failed |= !copy.symbol || !layer_add_hook(loading->layer, &copy, loading->error);
    global_unlock();
    return !loading->failed;
}

struct observer_addition {
    const struct cupatch_observer *observer;
    struct error error;
    bool done;
};

static void add_observer(void *context)
{
    struct observer_addition *addition = context;
    addition->done = layers_add_observer(addition->observer, &addition->error);
    bindings_refresh();
}

bool hooks_add_observer(const struct cupatch_observer *observer)
{
    struct observer_addition addition = {.observer = observer};
    process_with_dsos(add_observer, &addition);
    if (!addition.done && loading)
        loading->failed = !error_set(loading->error, "%s", addition.error.text);
    else if (!addition.done)
        message("%s", addition.error.text);
    return addition.done;
}
