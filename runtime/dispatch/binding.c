#include "dispatch/binding.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "api/table.h"
#include "base/error.h"
#include "base/lock.h"
#include "dispatch/chain.h"
#include "dispatch/layers.h"

static struct map symbols;
static struct library *_Atomic libraries;
static void (*_Atomic preparation)(void);
static void (*_Atomic driver_preparation)(void);
static void (*_Atomic chain_preparation)(const struct binding *binding, uint32_t floor);
static atomic_uint preparations_asked; /* of the last two kinds */

const char *binding_intern(const char *symbol)
{
    return map_intern(&symbols, symbol);
}

struct library *library_load(const char *name, enum cupatch_api api, int version)
{
    name = binding_intern(name);
    struct library *_Atomic *place = &libraries;
    for (struct library *old = NULL; (old = *place); place = &old->next) {
        if (!old->loaded && old->name == name && old->api == api && old->version == version) {
            old->loaded = true;
            return old;
        }
    }
    struct library *library = name ? malloc(sizeof *library) : NULL;
    if (library) {
        *library = (struct library){.name = name, .api = api, .version = version, .loaded = true};
        *place = library;
    }
    return library;
}

struct library *library_next(const struct library *after, enum cupatch_api api)
{
    struct library *library = after ? after->next : libraries;
    while (library && !(library->loaded && library->api == api))
        library = library->next;
    return library;
}

void library_each_binding(const struct library *library, void (*visit)(struct binding *))
{
    struct binding *binding = NULL;
    for (size_t cursor = 0; (binding = map_next(&library->bindings, &cursor, NULL));) {
        for (; binding; binding = binding->same_symbol)
            visit(binding);
    }
}

/* What another library wrote over the function goes with it. A thunk that cannot be restored is
 * given up. */
static void unload(struct binding *binding)
{
    binding->loaded = false;
    if (binding->thunk && machine_thunk_is_rewritten(binding->thunk)
        && !machine_restore_thunk(binding->thunk))
        binding->thunk = NULL;
    if (!binding->thunk)
        binding->slot = NULL;
}

void library_expect(struct library *library, size_t functions)
{
    map_expect(&symbols, functions);
    map_expect(&library->bindings, functions);
}

void library_unload(struct library *library)
{
    library->loaded = false;
    library_each_binding(library, unload);
}

/* An empty slot in a patched file falls through to the original code, which is quickest. */
static const void *straight_through(const struct binding *binding)
{
    return binding->thunk || binding->target != binding->original ? &binding->target : NULL;
}

bool bindings_are_wanted(void)
{
    return layers_first() || preparation;
}

static void reset_slot(struct binding *binding)
{
    if (binding->slot)
        *binding->slot = bindings_are_wanted() ? &binding->gate : straight_through(binding);
}

void binding_reset(struct binding *binding)
{
    binding->chains = NULL;
    reset_slot(binding);
}

void bindings_refresh(void)
{
    for (const struct library *library = libraries; library; library = library->next)
        library_each_binding(library, binding_reset);
}

void bindings_hold(void (*prepare)(void))
{
    preparation = prepare;
    bindings_refresh();
}

void bindings_before_driver(void (*prepare)(void))
{
    driver_preparation = prepare;
    preparations_asked++;
}

void bindings_before_chain(void (*prepare)(const struct binding *binding, uint32_t floor))
{
    chain_preparation = prepare;
    preparations_asked++;
}

static bool describe(struct binding *binding)
{
    if (binding->offsets)
        return true;

    const struct library *library = binding->library;
    const struct cupatch_function *function =
        binding->unidentified ? NULL : api_find_symbol(binding->symbol, library->version);
    uint16_t *offsets = calloc(function ? function->parameter_count + 1 : 1, sizeof *offsets);
    if (!offsets)
        return false;

    if (function && function->result
        && machine_place_arguments(function, offsets, &binding->passing)) {
        uint32_t size = function->result->size;
        binding->result_mask = size < sizeof(uint64_t) ? (1ULL << size * 8) - 1 : UINT64_MAX;
    } else if (!(function = api_unknown(library->api, binding->symbol))) {
        free(offsets);
        return false;
    }
    binding->function = function;
    binding->offsets = offsets;
    return true;
}

static const struct chain *find_chain(const struct binding *binding, uint32_t floor)
{
    const struct chain *chain = atomic_load_explicit(&binding->chains, memory_order_acquire);
    while (chain && chain->floor != floor)
        chain = chain->other;
    return chain;
}

static const struct chain *add_chain(struct binding *binding, uint32_t floor)
{
    struct chain *chain = describe(binding) ? chain_build(binding, floor) : NULL;
    if (!chain)
        return NULL;
    chain->other = binding->chains;
    binding->chains = chain;
    return chain;
}

/* From now on the program's calls need no gate, unless they must be announced. */
static void publish(struct binding *binding, const struct chain *chain)
{
    if (!binding->slot || preparation)
        return;
    if (chain->length == 1)
        *binding->slot = straight_through(binding);
    else if (!(binding->function->flags & CUPATCH_UNKNOWN))
        *binding->slot = chain->links;
}

/* Another thread may start the model or load a shim meanwhile. The chain will have that in it, so
 * the preparations are then made again. */
static void prepare_and_lock(const struct binding *binding, uint32_t floor)
{
    for (;;) {
        unsigned asked = preparations_asked;
        if (driver_preparation && binding->library->api == CUPATCH_DRIVER_API)
            driver_preparation();
        if (chain_preparation)
            chain_preparation(binding, floor);
        global_lock();
        if (asked == preparations_asked)
            return;
        global_unlock();
    }
}

static const struct chain *first_call(struct binding *binding, uint32_t floor)
{
    int kept = errno;
    void (*prepare)(void) = preparation;
    if (prepare)
        prepare();

    prepare_and_lock(binding, floor);
    const struct chain *chain = find_chain(binding, floor);
    if (!chain)
        chain = add_chain(binding, floor);
    if (chain && floor == 0)
        publish(binding, chain);
    global_unlock();
    errno = kept;
    return chain;
}

struct jump binding_route(struct binding *binding, uint32_t floor, struct frame *frame)
{
    const struct chain *chain = find_chain(binding, floor);
    if (!chain)
        chain = first_call(binding, floor);

    if (!chain)
        return (struct jump){binding->target, NULL};
    const struct link *link = chain->links;
    if (!(binding->function->flags & CUPATCH_UNKNOWN))
        return (struct jump){link->run, link};

    /* Its arguments cannot be copied, so it jumps to the function, or to a shim that goes on
     * through a port. */
    dispatch_announce(link, frame);
    while (link->observer_count > 0)
        link = link->next;
    return (struct jump){link->code, NULL};
}

struct jump gate_fail(const struct cupatch_function *function, struct frame *frame, int error,
                      const char *text)
{
    const struct cupatch_type *result = function ? function->result : NULL;
    if (result && result->kind == CUPATCH_STRUCT)
        return machine_answer_zeros(frame, result->size);
    if (result && result->kind == CUPATCH_STRING)
        return machine_answer(frame, (uintptr_t)text);
    return machine_answer(frame, !result || result->kind == CUPATCH_ENUM ? (uint32_t)error : 0);
}

static struct jump arrive(struct gate *gate, struct frame *frame)
{
    dispatch_thread.met_gate = true;
    return binding_route((struct binding *)gate, dispatch_thread.link->floor, frame);
}

struct jump dispatch_reroute(const struct link *first, struct frame *frame)
{
    return arrive(&first->binding->gate, frame);
}

struct binding *binding_find(const struct library *library, const char *interned_symbol)
{
    struct binding *binding = map_get(&library->bindings, (uintptr_t)interned_symbol);
    while (binding && (!binding->loaded || binding->unidentified))
        binding = binding->same_symbol;
    return binding;
}

struct binding *library_binding(struct library *library, const char *interned_symbol)
{
    struct binding *binding = binding_find(library, interned_symbol);
    if (!binding && interned_symbol && library->bind_export) {
        global_lock();
        binding = library->bind_export(library, interned_symbol);
        global_unlock();
    }
    return binding;
}

static struct binding *new_binding(struct library *library, const char *symbol, bool unidentified)
{
    struct binding *binding = malloc(sizeof *binding);
    if (!binding)
        return NULL;
    *binding = (struct binding){
        .gate = {machine_gate, arrive},
        .unidentified = unidentified,
        .library = library,
        .symbol = symbol,
        .same_symbol = map_get(&library->bindings, (uintptr_t)symbol),
    };
    if (map_put(&library->bindings, (uintptr_t)symbol, binding))
        return binding;
    free(binding);
    return NULL;
}

struct binding *binding_get(struct library *library, const char *symbol, const void *original,
                            bool unidentified)
{
    symbol = binding_intern(symbol);
    if (!symbol)
        return NULL;

    struct binding *spare = NULL;
    struct binding *binding = map_get(&library->bindings, (uintptr_t)symbol);
    for (; binding; binding = binding->same_symbol) {
        if (binding->loaded && binding->original == original)
            return binding;
        if (!binding->loaded && binding->unidentified == unidentified)
            spare = binding;
    }

    binding = spare ? spare : new_binding(library, symbol, unidentified);
    if (binding) {
        binding->original = original;
        binding_set_target(binding, (cupatch_code)original);
        binding->loaded = true;
    }
    return binding;
}

/* Only for a binding that nobody is calling yet, so its chains can be mended in place. */
void binding_set_target(struct binding *binding, cupatch_code target)
{
    binding->target = target;
    for (struct chain *chain = binding->chains; chain; chain = chain->other)
        chain->links[chain->length - 1].code = target;
}

void binding_use_slot(struct binding *binding, dispatch_slot *slot)
{
    binding->slot = slot;
    reset_slot(binding);
    const struct chain *chain = find_chain(binding, 0);
    if (chain)
        publish(binding, chain);
}

cupatch_code binding_thunk(struct binding *binding)
{
    static bool reported;
    dispatch_slot *slot = NULL;
    if (binding->thunk)
        return binding->thunk;

    binding->thunk = machine_new_thunk(&slot);
    if (binding->thunk) {
        binding_use_slot(binding, slot);
    } else if (!reported) {
        reported = true;
        message("%s: too many CUDA functions in one process; %s and later ones are not intercepted",
                binding->library->name, binding->symbol);
    }
    return binding->thunk;
}

/* The slot is filled last. Reading it is all that orders a caller's view of the gate. */
void *gate_new(const void *model, size_t size,
               struct jump (*decide)(struct gate *gate, struct frame *frame))
{
    dispatch_slot *slot = NULL;
    cupatch_code thunk = machine_new_thunk(&slot);
    struct callable_gate *gate = thunk ? malloc(size) : NULL;
    if (gate) {
        memcpy(gate, model, size);
        *gate = (struct callable_gate){{machine_gate, decide}, thunk};
#ifdef __SANITIZE_THREAD__
        void AnnotateBenignRaceSized(const char *, int, const void *, size_t, const char *);
        AnnotateBenignRaceSized(__FILE__, __LINE__, gate, size, "the slot is read in assembly");
#endif
        *slot = gate;
    }
    return gate;
}
