#include "attach/internal.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "format/library_names.h"

/* Stands between a resolver's binding and the resolver, to replace its answers with thunks. */
struct resolver_gate {
    struct gate gate;
    struct binding *binding;
    cupatch_code thunk;
};

static struct map binding_of_thunk;

/* As binding_get, but with a thunk and ready for calls. */
static struct binding *bind_function(struct library *library, const char *symbol, void *address,
                                     bool unidentified);

enum cupatch_api provider_api(const struct dso *dso)
{
    if (library_is_named(dso->soname, "libcuda"))
        return CUPATCH_DRIVER_API;
    if (library_is_named(dso->soname, "libnvrtc") || library_is_named(dso->soname, "libnvrtc.alt"))
        return CUPATCH_NVRTC_API;
    if (!library_is_named(dso->soname, "libcudart"))
        return 0;

    /* A patched libcudart is bound through its entry points, as a static one is. */
    struct manifest manifest;
    dso_manifest(dso, &manifest);
    return manifest.entry_count == 0 ? CUPATCH_RUNTIME_API : 0;
}

static struct library *library_of(const struct dso *dso)
{
    return dso->api && dso->libraries.count > 0 ? dso->libraries.items[0] : NULL;
}

static struct dso *provider_of(const struct library *library)
{
    struct dso *dso = process_dsos();
    while (dso && library_of(dso) != library)
        dso = dso->next;
    return dso;
}

struct dso *provider_exporting(const char *symbol)
{
    struct dso *dso = process_dsos();
    while (dso && !(library_of(dso) && dso_find(dso, symbol, NULL)))
        dso = dso->next;
    return dso;
}

static struct binding *bind_export(struct library *library, const char *symbol)
{
    const struct dso *dso = provider_of(library);
    void *address = dso ? dso_find(dso, symbol, NULL) : NULL;
    return address ? bind_function(library, symbol, address, false) : NULL;
}

/* The soname gives the major version, and that is all that the ABI depends on. */
static int cudart_version(const struct dso *dso)
{
    const char *suffix = strstr(dso->soname, ".so.");
    return suffix ? (int)(strtoul(suffix + strlen(".so."), NULL, 10) % 1000) * 1000 : 0;
}

void provider_attach(struct dso *dso)
{
    enum cupatch_api api = dso->api;
    if (!api || library_of(dso))
        return;
    struct library *library =
        library_load(dso->path, api, api == CUPATCH_RUNTIME_API ? cudart_version(dso) : 0);
    if (library) {
        library->bind_export = bind_export;
        array_push(&dso->libraries, library);
    }
}

/* __cudaLaunchKernel is a jump to cudaLaunchKernel, and inside a shared cudart that jump passes no
 * import. Making it here instead shows a launch the same way, however cudart is linked. */
static void join_launch_helper(struct binding *binding)
{
    struct library *library = binding->library;
    if (!text_starts_with(binding->symbol, "__cudaLaunchKernel"))
        return;
    const char *symbol = binding->symbol + strlen("__");
    if (!api_find_symbol(binding->symbol, library->version)
        || !api_find_symbol(symbol, library->version))
        return;
    struct binding *launch = bind_export(library, symbol);
    if (launch)
        binding_set_target(binding, launch->thunk);
}

static void bind_answer(void *context)
{
    const struct resolution *resolution = context;
    const char *symbol = resolver_identify(resolution, provider_of(resolution->library));
    const struct binding *binding = bind_function(
        resolution->library, symbol ? symbol : resolution->name, *resolution->answer, !symbol);
    if (binding)
        *resolution->answer = (void *)binding->thunk;
}

static struct jump resolve(struct gate *gate, struct frame *frame)
{
    struct resolution resolution;
    int result = resolver_call(((struct resolver_gate *)gate)->binding, frame, &resolution);
    if (resolution.answer)
        process_with_dsos(bind_answer, &resolution);
    return machine_answer(frame, (uint32_t)result);
}

static struct resolver_gate *resolver_gate_for(struct binding *binding)
{
    static struct map gates;
    struct resolver_gate *gate = map_get(&gates, (uintptr_t)binding);
    if (gate)
        return gate;

    dispatch_slot *slot = NULL;
    cupatch_code thunk = machine_new_thunk(&slot);
    gate = thunk ? malloc(sizeof *gate) : NULL;
    if (gate) {
        *gate = (struct resolver_gate){{machine_gate, resolve}, binding, thunk};
        *slot = gate;
        map_put(&gates, (uintptr_t)binding, gate);
    }
    return gate;
}

static void wrap_resolver(struct binding *binding)
{
    bool known = api_find_symbol(binding->symbol, 0) && !binding->unidentified;
    const struct resolver_gate *gate = known ? resolver_gate_for(binding) : NULL;
    if (gate)
        binding_set_target(binding, gate->thunk);
    else if (!binding->thunk)
        missed(binding->symbol, "this resolver is not known, so calls through its answers "
                                "go unseen; a later cupatch may know it");
}

static struct binding *bind_function(struct library *library, const char *symbol, void *address,
                                     bool unidentified)
{
    struct binding *binding = binding_get(library, symbol, address, unidentified);
    if (binding && binding->target == (cupatch_code)address) {
        if (resolver_is_named(binding->symbol))
            wrap_resolver(binding);
        join_launch_helper(binding);
    }
    if (!binding || !binding_thunk(binding))
        return NULL;
    map_put(&binding_of_thunk, (uintptr_t)binding->thunk, binding);
    return binding;
}

const void *provider_unwrap(const void *address)
{
    const struct binding *binding = map_get(&binding_of_thunk, (uintptr_t)address);
    return binding ? binding->original : address;
}

void *provider_wrap(const char *symbol, void *address)
{
    const struct dso *dso = process_dso_at(address);
    if (dso && dso->kind == DSO_INTERPOSER)
        dso = provider_exporting(symbol);
    struct library *library = dso ? library_of(dso) : NULL;
    if (!library || library->api != api_of_name(symbol) || !dso_find(dso, symbol, NULL))
        return address;
    struct binding *binding = bind_function(library, symbol, address, false);
    return binding ? (void *)binding->thunk : address;
}
