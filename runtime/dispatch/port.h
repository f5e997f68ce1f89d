/*
 * A port is a CUDA function as a hook library sees it. Inside the shim's own hook for that function
 * it continues the current call. Otherwise it starts a new call, below the library's layer, in the
 * cudart or driver that the thread's current call belongs to, else in the first one seen.
 */
#ifndef CUPATCH_DISPATCH_PORT_H
#define CUPATCH_DISPATCH_PORT_H

#include "dispatch/binding.h"
#include "dispatch/layers.h"

struct port {
    struct gate gate;
    const char *symbol;
    enum cupatch_api api;
    const struct layer *layer; /* calls enter below it; NULL: below whichever layer is calling */
    cupatch_code thunk;
    struct port *other;   /* the same symbol, for another layer */
    struct map spellings; /* by library: the symbol there that has the signature the hook expects */
    _Atomic bool reported;
};

/* Made if new; NULL when out of room. Needs the lock. */
struct port *port_get(const char *symbol, const struct layer *layer);

/* The binding that a call would reach now, or NULL. */
struct binding *port_binding(struct port *port);

/* `look` runs before a call for which the known libraries may be out of date, or lack
 * the driver. */
void port_on_doubt(void (*look)(enum cupatch_api api));

#endif
