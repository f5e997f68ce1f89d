#include "attach/internal.h"

#include <string.h>

#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"
#include "dispatch/port.h"

struct hook_load {
    const char *path;
    struct layer *layer;
    const struct link_map *map;
    bool failed;
    cupatch_entry entry;
    struct error *error;
};

static _Thread_local struct hook_load *loading;

/* A hook library must be known before its constructors, where shims look up what they call. */
struct layer *hooks_layer_of(const struct dso *dso)
{
    if (!loading)
        return NULL;
    const char *name = strchr(loading->path, '/') ? dso->path : basename(dso->path);
    return strcmp(name, loading->path) == 0 ? loading->layer : NULL;
}

/* A shim has its own dlsym or resolver to catch what LD_PRELOAD misses. Here every call reaches it
 * anyway, so those are left out. */
static bool is_lookup_of_its_own(const char *symbol)
{
    return strcmp(symbol, "dlsym") == 0 || strcmp(symbol, "dlvsym") == 0
        || text_starts_with(symbol, "cuGetProcAddress");
}

static void add_shim_functions(const struct dso *dso)
{
    struct buffer passed_over = {0};
    void *address = NULL;
    const char *symbol = NULL;
    for (size_t cursor = 0; (symbol = dso_next_export(dso, &cursor, &address));) {
        if (is_lookup_of_its_own(symbol)) {
            buffer_printf(&passed_over, "%s%s", passed_over.size ? " and " : "", symbol);
        } else if (api_of_name(symbol)) {
            const struct port *port = port_get(symbol, dso->layer);
            struct hook hook = {symbol, (cupatch_code)address, .port = port ? &port->gate : NULL};
            loading->failed |= !layer_add_hook(dso->layer, &hook, loading->error);
        }
    }
    if (passed_over.size > 0)
        message(
            "%s: its own %s will be passed over; calls reach the CUDA functions that it exports",
            loading->path, buffer_text(&passed_over));
    buffer_free(&passed_over);
}

static void take_exports(void *context)
{
    (void)context;
    struct dso *dso = process_dso_at(loading->map->l_ld);
    if (!dso || !dso->layer)
        loading->failed =
            !error_set(loading->error, "the program has it loaded already, so it cannot be a hook "
                                       "too; take it out of LD_PRELOAD, or use a copy");
    if (loading->failed || dso->layer != loading->layer)
        return;

    imports_retarget(dso, AFTER_CONSTRUCTORS);
    add_shim_functions(dso);
    loading->entry = (cupatch_entry)dso_find(dso, CUPATCH_ENTRY_POINT, NULL);
    if (!loading->entry && dso->layer->hooks.count == 0)
        message("%s: it defines no CUDA function and no CUPATCH_HOOK, so no call will reach it",
                loading->path);
}

static void finish(void *context)
{
    (void)context;
    if (loading->failed)
        array_free(&loading->layer->hooks);
    bindings_refresh();
}

static bool start(const struct cupatch_host *host)
{
    loading->map = hook_file_open(loading->path, loading->error);
    if (!loading->map)
        return false;
    process_with_dsos(take_exports, NULL);

    const char *refusal = loading->entry && !loading->failed ? loading->entry(host) : NULL;
    if (refusal && !loading->failed)
        loading->failed = !error_set(loading->error, "%s", refusal);
    process_with_dsos(finish, NULL);
    return !loading->failed;
}

/* A stored hook is called STEM-HASH.so, after the STEM.so that it is a copy of. */
static bool original_is_loaded(const char *path)
{
    for (const struct layer *layer = layers_first(); layer; layer = layer->next) {
        const char *name = layer->name ? basename(layer->name) : "";
        size_t stem = strcspn(name, ".");
        if (stem > 0 && strncmp(basename(path), name, stem) == 0 && basename(path)[stem] == '-'
            && files_are_equal(layer->name, path))
            return true;
    }
    return false;
}

bool hooks_load(const char *path, const struct cupatch_host *host, struct error *error)
{
    global_lock();
    bool repeated = original_is_loaded(path);
    struct hook_load state = {
        .path = path, .layer = repeated ? NULL : layers_add_library(path), .error = error};
    global_unlock();
    if (repeated)
        return true;

    loading = &state;
    bool loaded = state.layer ? start(host) : error_set(error, "out of memory");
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
