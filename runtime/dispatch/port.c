#include "dispatch/port.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "api/table.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/text.h"
#include "dispatch/link.h"

/* CUDA_ERROR_NOT_INITIALIZED and cudaErrorInitializationError; to NVRTC, invalid input. */
#define NOT_INITIALIZED 3

static void (*look_again)(enum cupatch_api api);

void port_on_doubt(void (*look)(enum cupatch_api api))
{
    look_again = look;
}

/* cudaMemAdvise of CUDA 13 is cudaMemAdvise_v2 of CUDA 12. "" if the library has no such twin. */
static const char *find_spelling(const struct port *port, const struct library *library)
{
    const struct cupatch_function *meant =
        api_find_symbol(port->symbol, port->layer->cudart_version);
    for (size_t i = 0; meant && i < api_symbol_count(); i++) {
        const char *symbol = api_symbol_at(i);
        const struct cupatch_function *same_symbol = text_starts_with(symbol, meant->name)
                                                       ? api_find_symbol(symbol, library->version)
                                                       : NULL;
        if (same_symbol && strcmp(same_symbol->name, meant->name) == 0
            && same_symbol->signature == meant->signature && same_symbol->flags == meant->flags)
            return binding_intern(symbol);
    }
    return "";
}

static const char *spelling(struct port *port, const struct library *library)
{
    int built_for =
        port->layer && port->api == CUPATCH_RUNTIME_API ? port->layer->cudart_version : 0;
    if (built_for == 0 || built_for / 1000 == library->version / 1000)
        return port->symbol;

    const char *symbol = map_get(&port->spellings, (uintptr_t)library);
    if (!symbol) {
        global_lock();
        symbol = find_spelling(port, library);
        map_put(&port->spellings, (uintptr_t)library, (void *)symbol);
        global_unlock();
    }
    return symbol;
}

static struct binding *binding_in(struct port *port, struct library *library)
{
    return library_binding(library, spelling(port, library));
}

struct binding *port_binding(struct port *port)
{
    const struct binding *current = dispatch_thread.link->binding;
    if (current && current->library->api == port->api && current->library->loaded)
        return binding_in(port, current->library);

    struct binding *binding = NULL;
    for (struct library *library = NULL; !binding && (library = library_next(library, port->api));)
        binding = binding_in(port, library);
    return binding;
}

static struct jump refuse(struct port *port, struct frame *frame)
{
    static const char *const providers[] = {
        [CUPATCH_DRIVER_API] = "driver",
        [CUPATCH_RUNTIME_API] = "cudart",
        [CUPATCH_NVRTC_API] = "NVRTC",
    };
    if (!atomic_exchange(&port->reported, true))
        message("a hook called %s, which no %s in this program provides with that signature; "
                "the call fails",
                port->symbol, providers[port->api]);

    return gate_fail(api_find_symbol(port->symbol, api_newest_version()), frame, NOT_INITIALIZED,
                     "no CUDA runtime is loaded");
}

static struct jump start_call(struct gate *gate, struct frame *frame)
{
    struct port *port = (struct port *)gate;
    if (!dispatch_thread.link->binding || !library_next(NULL, port->api))
        look_again(port->api);

    struct binding *binding = port_binding(port);
    if (!binding)
        return refuse(port, frame);
    uint32_t floor = dispatch_thread.link->floor;
    if (port->layer && floor <= port->layer->rank)
        floor = port->layer->rank + 1;

    /* A library that has rewritten the function must see a hook's own calls too. */
    if (port->layer && port->layer->name && floor == dispatch_thread.link->floor && binding->thunk
        && machine_thunk_is_rewritten(binding->thunk))
        return (struct jump){binding->thunk, NULL};
    return binding_route(binding, floor, frame);
}

struct port *port_get(const char *symbol, const struct layer *layer)
{
    static struct map ports;
    symbol = binding_intern(symbol);
    struct port *others = map_get(&ports, (uintptr_t)symbol);
    for (struct port *port = others; port; port = port->other) {
        if (port->layer == layer)
            return port;
    }

    dispatch_slot *slot = NULL;
    cupatch_code thunk = symbol ? machine_new_thunk(&slot) : NULL;
    struct port *port = thunk ? malloc(sizeof *port) : NULL;
    if (!port)
        return NULL;
    *port = (struct port){
        .gate = {machine_stub(port), start_call},
        .symbol = symbol,
        .api = api_of_name(symbol),
        .layer = layer,
        .thunk = thunk,
        .other = others,
    };
    *slot = port;
    map_put(&ports, (uintptr_t)symbol, port);
    return port;
}
