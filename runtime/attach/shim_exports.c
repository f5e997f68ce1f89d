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

static atomic_bool any_shim;

bool shims_exist(void)
{
    return any_shim;
}

static void *exported(const struct hook_library *after, const char *name, bool may_be_data)
{
    const struct hook_library *shim = after ? after->next : hook_libraries();
    void *address = NULL;
    for (; shim && !address; shim = shim->next) {
        if (shim->is_shim && shim->started)
            address = may_be_data ? dso_find_any(shim->dso, name) : dso_find(shim->dso, name, NULL);
    }
    return address && !is_allocator(name) ? address : NULL;
}

static void *unless_programs(const char *name, void *address)
{
    return address && !dso_find_any(process_program(), name) ? address : NULL;
}

void *shims_export(const char *name)
{
    return unless_programs(name, exported(NULL, name, true));
}

/* Names with a leading underscore are C++'s and the toolchain's. A shim with a libstdc++ of its own
 * exports those, and half of it must not be mixed with the program's. */
void *shims_replacement(const char *name, bool is_unbound)
{
    return !any_shim || name[0] == '_' ? NULL
                                       : unless_programs(name, exported(NULL, name, is_unbound));
}

struct next_query {
    const struct hook_library *shim;
    const char *name, *version;
    void *address; /* to begin with, the global scope's */
};

/* A hook library may be in the global scope too, but has its place among the hooks. */
static void pass_hooks(void *context)
{
    struct next_query *query = context;
    const struct dso *own = query->shim->dso;
    const struct dso *dso = own->initial ? own : process_dso_at(query->address);
    if (!dso || (dso != process_program() && !dso->hook))
        return;
    for (query->address = NULL; !query->address && (dso = dso->next);)
        query->address = dso->hook ? NULL : dso_find(dso, query->name, query->version);
}

void *shims_next(const struct hook_library *shim, const char *name, const char *version)
{
    void *address = exported(shim, name, true);
    if (address || !shim || is_allocator(name))
        return address;

    /* The loader is right about a preloaded shim, unless it would answer with an earlier hook. */
    const struct hook_library *earlier = hook_libraries();
    while (earlier != shim && !dso_find(earlier->dso, name, version))
        earlier = earlier->next;
    if (shim->dso->initial && earlier == shim)
        return NULL;
    struct next_query query = {shim, name, version, scope_global(name, version)};
    process_with_dsos(pass_hooks, &query);
    return query.address;
}

const struct hook *shim_hook_with(const struct hook_library *shim, const void *function,
                                  const char *symbol)
{
    ARRAY_EACH (hook, &shim->layer->hooks) {
        if (function ? hook->function == function : hook->symbol == symbol)
            return hook;
    }
    return NULL;
}

bool shim_add_function(struct hook_library *shim, const char *symbol, void *address)
{
    const struct port *port = port_get(symbol, shim->layer);
    if (!port)
        return false;
    struct hook hook = {port->symbol, shim_adapter(shim, port, address), address,
                        .port = &port->gate};
    struct hook *old = (struct hook *)shim_hook_with(shim, NULL, port->symbol);
    if (old)
        *old = hook;
    return old || array_push(&shim->layer->hooks, hook);
}

bool shim_take_exports(struct hook_library *shim)
{
    const struct dso *dso = shim->dso;
    bool added = true;
    void *address = NULL;
    const char *symbol = NULL;
    for (size_t cursor = 0; (symbol = dso_next_export(dso, &cursor, &address));) {
        if (shim_resolver(shim, symbol))
            shim_resolver(shim, symbol)->own = address;
        else if (api_of_name(symbol) && !resolver_is_named(symbol))
            added &= shim_add_function(shim, symbol, address);
    }
    shim->dlsym = (lookup_function)dso_find(dso, "dlsym", NULL);
    shim->dlvsym = (lookup_function)dso_find(dso, "dlvsym", NULL);
    if (shim->is_shim || shim_has_lookups(shim))
        any_shim = true;
    if (shim->is_shim && !dso->initial && dso_find(dso, "malloc", NULL))
        message("%s: its malloc is not used, since the program has allocated already; name the "
                "library in LD_PRELOAD too",
                shim->path);
    return added;
}
