/*
 * A binding is one function of one copy of cudart or of the driver, and the slot that its calls
 * arrive through. The slot leads straight to the function while nobody wants calls. Otherwise it
 * leads to the binding's gate, which builds the chain at the first call and puts that in the slot.
 *
 * Libraries and bindings are never freed. When a library is unloaded and loaded again, its records
 * and thunks serve again.
 */
#ifndef CUPATCH_DISPATCH_BINDING_H
#define CUPATCH_DISPATCH_BINDING_H

#include "arch/machine.h"
#include "base/map.h"

struct library {
    struct library *_Atomic next;
    const char *name;
    enum cupatch_api api;
    int version;
    _Atomic bool loaded;
    bool is_replaced; /* a cudart whose calls go to CUPATCH_CUDART's library */
    /* Binds an exported symbol, for a hook that calls it. NULL where all are bound at once. */
    struct binding *(*bind_export)(struct library *library, const char *symbol);
    struct map bindings; /* by interned symbol */
};

struct binding {
    struct gate gate;
    cupatch_code target;  /* its address makes a link that is only the function */
    const void *original; /* the target, unless that stands in for the function */
    _Atomic bool loaded;
    bool unidentified; /* a resolver gave it: some version of `symbol`, but who knows which */
    struct library *library;
    const char *symbol;
    struct binding *_Atomic same_symbol; /* the same symbol at another address */
    dispatch_slot *slot;
    cupatch_code thunk; /* NULL where the slot is a patched file's */

    /* From the first call that somebody wants. */
    const struct cupatch_function *function;
    uint16_t *offsets;
    struct passing passing;
    uint64_t result_mask;
    struct chain *_Atomic chains;
};

/* A gate with an address that can be called. Other structs start with one. */
struct callable_gate {
    struct gate gate;
    cupatch_code thunk;
};

/* ---- These need the lock. Those that return a pointer give NULL when they run out of
 * room. ---- */

struct library *library_load(const char *name, enum cupatch_api api, int version);
void library_unload(struct library *library);
void library_each_binding(const struct library *library, void (*visit)(struct binding *));

/* Makes room for that many bindings at once, which is quicker and smaller than growing. */
void library_expect(struct library *library, size_t functions);

/* A copy of `model`, a struct of `size` bytes that starts with a callable_gate, with that set. */
void *gate_new(const void *model, size_t size,
               struct jump (*decide)(struct gate *gate, struct frame *frame));

/* The copy of a symbol's text that bindings are found by. */
const char *binding_intern(const char *symbol);

/* The binding of a function, made if new. It does nothing until it is given a slot. */
struct binding *binding_get(struct library *library, const char *symbol, const void *original,
                            bool unidentified);

void binding_set_target(struct binding *binding, cupatch_code target);
void binding_use_slot(struct binding *binding, dispatch_slot *slot);
cupatch_code binding_thunk(struct binding *binding);

/* Drop one binding's chains, or all of them, after a target or the layers have changed. */
void binding_reset(struct binding *binding);
void bindings_refresh(void);

/* Has `prepare` run, without the lock, before the next call goes anywhere. */
void bindings_hold(void (*prepare)(void));

/* The same before the first call of each driver function, from now on. */
void bindings_before_driver(void (*prepare)(void));

/* The same before each chain is built, which may give the layers more hooks. */
void bindings_before_chain(void (*prepare)(const struct binding *binding, uint32_t floor));

/* Whether somebody wants calls, or may once the settings are applied. */
bool bindings_are_wanted(void);

/* ---- These do not. ---- */

/* The next loaded library of an API in the order that they were seen; the first, after NULL. */
struct library *library_next(const struct library *after, enum cupatch_api api);
struct binding *binding_find(const struct library *library, const char *interned_symbol);

/* The binding of one of the library's functions, made if new. NULL if it has no such function. */
struct binding *library_binding(struct library *library, const char *interned_symbol);

/* Where a call goes that enters at `floor`. */
struct jump binding_route(struct binding *binding, uint32_t floor, struct frame *frame);

/* Ends a gate's call with an error, or with what stands for one. `function` may be NULL. */
struct jump gate_fail(const struct cupatch_function *function, struct frame *frame, int error,
                      const char *text);

#endif
