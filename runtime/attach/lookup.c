#include "attach/internal.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "dispatch/port.h"

/* dlvsym's type. It serves for dlsym too, which ignores the third argument. */
typedef void *(*lookup_function)(void *handle, const char *name, const char *version);

struct lookup_gate {
    struct gate gate;
    struct lookup_gate *next;
    lookup_function real;
    bool versioned;
    bool interposed; /* `real` is not libc's, and must be asked whatever we know */
    struct layer *hook;
    cupatch_code thunk;
};

struct lookup_result {
    const struct lookup_gate *lookup;
    const char *name;
    void *address;
    bool scoped; /* asked of RTLD_NEXT or RTLD_DEFAULT */
};

bool lookup_is_named(const char *name)
{
    static const char *const names[] = {"dlsym", "dlvsym", "dladdr", "dladdr1"};
    for (size_t i = 0; name[0] == 'd' && i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

/* Whether a provider exports `symbol`, or a static cudart has it. */
static bool is_loaded(const char *symbol)
{
    if (provider_exporting(symbol))
        return true;
    symbol = binding_intern(symbol);
    const struct library *library = NULL;
    while ((library = library_next(library, CUPATCH_RUNTIME_API)) && !binding_find(library, symbol))
        continue;
    return library != NULL;
}

void *lookup_port(struct layer *hook, const char *symbol)
{
    const struct port *port =
        api_has_symbol(symbol) || is_loaded(symbol) ? port_get(symbol, hook) : NULL;
    return port ? (void *)port->thunk : NULL;
}

/* Whether a hook that looks `symbol` up should find it: not if the loaded libraries lack it. */
static bool hook_may_call(const struct layer *hook, const char *symbol)
{
    if (!library_next(NULL, api_of_name(symbol)) || is_loaded(symbol))
        return true;

    /* A library that is loaded later may bring calls to the shim's own function of that name. */
    const struct dso *dso = process_dsos();
    while (dso && dso->layer != hook)
        dso = dso->next;
    return dso && dso_find(dso, symbol, NULL);
}

/* Programs find their CUDA library by asking dladdr where one of its functions lies. */
static struct jump answer_dladdr(struct gate *gate, struct frame *frame)
{
    frame->integers[0] = (uintptr_t)provider_unwrap((void *)frame->integers[0]);
    return (struct jump){(cupatch_code)((struct lookup_gate *)gate)->real, NULL};
}

static void replace(void *context)
{
    struct lookup_result *it = context;
    struct layer *hook = it->lookup->hook;
    if (lookup_is_named(it->name)) {
        it->address = it->address ? lookup_wrap(it->name, it->address, hook) : NULL;
        return;
    }

    void *wrapped = provider_wrap(it->name, it->address);
    bool is_cuda = wrapped != it->address;
    void *port = hook && (is_cuda || (it->scoped && hook_may_call(hook, it->name)))
                   ? lookup_port(hook, it->name)
                   : NULL;
    it->address = port ? port : wrapped;
}

static struct jump answer_dlsym(struct gate *gate, struct frame *frame)
{
    const struct lookup_gate *lookup = (struct lookup_gate *)gate;
    void *handle = (void *)frame->integers[0];
    const char *name = (const char *)frame->integers[1];
    const char *version = lookup->versioned ? (const char *)frame->integers[2] : NULL;
    bool scoped = handle == RTLD_NEXT || handle == RTLD_DEFAULT;

    /* RTLD_NEXT depends on who calls, so a lookup that is not ours must leave by a jump. */
    struct jump not_ours = {(cupatch_code)lookup->real, NULL};
    if (!name || !(api_of_name(name) || lookup_is_named(name))) {
        /* Allocators ask RTLD_NEXT from inside the loader, where nothing else may be done. */
        if (!scoped)
            process_update(AFTER_CONSTRUCTORS);
        return not_ours;
    }

    bool imitated = scoped && !lookup->interposed;
    void *found = imitated ? scope_lookup(handle, frame->caller, name, version)
                           : lookup->real(handle, name, version);
    struct lookup_result replacement = {lookup, name, found, scoped};
    process_with_dsos(replace, &replacement);
    if (imitated && replacement.address == found)
        return not_ours;

    if (scoped && replacement.address)
        dlerror();
    return machine_answer(frame, (uintptr_t)replacement.address);
}

void *lookup_wrap(const char *name, void *address, struct layer *hook)
{
    static struct lookup_gate *lookups;
    const struct dso *owner = process_dso_at(address);
    if (!owner || machine_is_thunk(address) || dso_find(owner, name, NULL) != address)
        return address;
    for (const struct lookup_gate *lookup = lookups; lookup; lookup = lookup->next) {
        if (lookup->real == (lookup_function)address && lookup->hook == hook)
            return (void *)lookup->thunk;
    }

    dispatch_slot *slot = NULL;
    cupatch_code thunk = machine_new_thunk(&slot);
    struct lookup_gate *lookup = thunk ? malloc(sizeof *lookup) : NULL;
    if (!lookup)
        return address;
    *lookup = (struct lookup_gate){
        .gate = {machine_gate, text_starts_with(name, "dladdr") ? answer_dladdr : answer_dlsym},
        .next = lookups,
        .real = (lookup_function)address,
        .versioned = strcmp(name, "dlvsym") == 0,
        .interposed = owner->kind != DSO_IGNORED,
        .hook = hook,
        .thunk = thunk,
    };
    *slot = lookup;
    lookups = lookup;
    return (void *)thunk;
}
