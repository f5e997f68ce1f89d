/* What a shim exports, as the program would find it if the shim were preloaded. */
#include "attach/internal.h"

#include <string.h>

/* The program has allocated by the time that a hook is loaded, and libc goes on doing so. */
static bool is_allocator(const char *name)
{
    static const char *const names[] = {
        "malloc",   "calloc", "realloc", "reallocarray",   "free",          "cfree",
        "memalign", "valloc", "pvalloc", "posix_memalign", "aligned_alloc", "malloc_usable_size",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

static void *exported(const struct hook_library *after, const char *name, bool may_be_data)
{
    const struct hook_library *shim = after ? after->next : hook_libraries();
    void *address = NULL;
    for (; shim && !address; shim = shim->next) {
        if (shim->is_shim && shim->started)
            address = may_be_data ? dso_find_any(shim->dso, name) : dso_find(shim->dso, name, NULL);
    }
    bool is_hidden =
        address && (is_allocator(name) || (!after && dso_find_any(process_program(), name)));
    return is_hidden ? NULL : address;
}

void *shims_export(const struct hook_library *after, const char *name)
{
    return exported(after, name, true);
}

/* Names with a leading underscore are C++'s and the toolchain's. A shim with a libstdc++ of its own
 * exports those, and half of it must not be mixed with the program's. */
void *shims_replacement(const char *name)
{
    return name[0] == '_' ? NULL : exported(NULL, name, false);
}

bool shim_add_function(struct hook_library *shim, const char *symbol, void *address)
{
    const struct port *port = port_get(symbol, shim->layer);
    if (!port)
        return false;
    struct hook hook = {port->symbol, shim_launch_adapter(shim, port, address), address,
                        .port = &port->gate};
    ARRAY_EACH (old, &shim->layer->hooks) {
        if (old->port == hook.port) {
            *old = hook;
            return true;
        }
    }
    return array_push(&shim->layer->hooks, hook);
}

bool shim_take_exports(struct hook_library *shim)
{
    const struct dso *dso = shim->dso;
    bool added = true;
    void *address = NULL;
    const char *symbol = NULL;
    for (size_t cursor = 0; (symbol = dso_next_export(dso, &cursor, &address));) {
        if (resolver_is_named(symbol))
            *shim_resolver(shim, symbol) = address;
        else if (api_of_name(symbol))
            added &= shim_add_function(shim, symbol, address);
    }
    shim->dlsym = (lookup_function)dso_find(dso, "dlsym", NULL);
    if (shim->is_shim && !dso->initial && dso_find(dso, "malloc", NULL))
        message("%s: its malloc is not used, since the program has allocated already; name the "
                "library in LD_PRELOAD too",
                shim->path);
    return added;
}
