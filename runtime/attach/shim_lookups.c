/*
 * A shim's own dlsym and resolver. It may start up in them, and may hand out wrappers that it does
 * not export. So it is asked whatever the program looks up, and about any other function before
 * its first call. A wrapper that it answers with joins that function's chain, and the program gets
 * cupatch's pointer. The shim's "real" function is a port, so each call passes everybody once.
 */
#include "attach/internal.h"

#include <dlfcn.h>
#include <string.h>

#include "api/meaning.h"
#include "base/lock.h"

/* What a shim has been asked about a symbol. */
enum asked {
    ASKED_DLSYM = 1,
    ASKED_RESOLVER = 2,
    HANDED_OUT = ASKED_DLSYM | ASKED_RESOLVER, /* there is no more to ask */
};

/* A shim's resolver, while it is being asked. */
struct resolver_question {
    struct hook_library *shim;
    const char *name;
};

static _Thread_local const struct resolver_question *question;

void *_Atomic *shim_resolver(struct hook_library *shim, const char *symbol)
{
    return &shim->resolvers[symbol[api_name_length(symbol)] != '\0'];
}

bool shim_has_lookups(const struct hook_library *shim)
{
    return shim->dlsym || shim->resolvers[0] || shim->resolvers[1];
}

/* The next shim, or the first after NULL, that a call entering at `floor` would pass. */
static struct hook_library *next_shim(const struct hook_library *after, uint32_t floor)
{
    struct hook_library *shim = after ? after->next : hook_libraries();
    while (shim && !(shim->started && shim->layer && shim->layer->rank >= floor))
        shim = shim->next;
    return shim;
}

lookup_function shims_dlsym(const struct hook_library *after)
{
    const struct hook_library *shim = next_shim(after, 0);
    while (shim && !shim->dlsym)
        shim = next_shim(shim, 0);
    return shim ? shim->dlsym : NULL;
}

/* What a shim calls while it answers enters below it. Gives the link to go back to. */
static const struct link *step_below(const struct hook_library *shim)
{
    const struct link *outer = dispatch_thread.link;
    dispatch_thread.link = &shim->below;
    return outer;
}

static bool was_asked(const struct hook_library *shim, const char *symbol, enum asked how)
{
    return (uintptr_t)map_get(&shim->asked, (uintptr_t)symbol) & how;
}

static void note_asked(struct hook_library *shim, const char *symbol, enum asked how)
{
    uintptr_t before = (uintptr_t)map_get(&shim->asked, (uintptr_t)symbol);
    map_put(&shim->asked, (uintptr_t)symbol, (void *)(before | how));
}

/* The binding of an export of the same library; NULL if it has none. */
static struct binding *sibling(const struct binding *binding, const char *symbol)
{
    global_lock();
    symbol = binding_intern(symbol);
    global_unlock();
    return library_binding(binding->library, symbol);
}

/* The function that a twin is the per-thread form of; any other as it is. May be NULL. */
static const struct binding *plain_form(const struct binding *binding)
{
    const struct cupatch_function *function =
        api_find_symbol(binding->symbol, binding->library->version);
    if (!function || !(function->flags & CUPATCH_PER_THREAD))
        return binding;
    char *symbol = strndup(binding->symbol, strlen(binding->symbol) - strlen("_ptsz"));
    binding = symbol ? sibling(binding, symbol) : NULL;
    free(symbol);
    return binding;
}

static bool are_interchangeable(const char *one, const char *other, int version)
{
    const struct cupatch_function *a = api_find_symbol(one, version);
    const struct cupatch_function *b = api_find_symbol(other, version);
    return one == other
        || (a && b && a->signature == b->signature && strcmp(a->name, b->name) == 0);
}

/* The shim's hook that is this function, or that is for this symbol; NULL if it has none. */
static const struct hook *hook_with(const struct hook_library *shim, const void *function,
                                    const char *symbol)
{
    ARRAY_EACH (hook, &shim->layer->hooks) {
        if (function ? hook->function == function : hook->symbol == symbol)
            return hook;
    }
    return NULL;
}

/*
 * Puts a wrapper in the binding's chain. False if it is known to have another signature, and so
 * must not get the calls of those who did not ask the shim. What the program is handed takes the
 * place of an export, since a preloaded shim would get the program's calls there.
 */
static bool join_chain(struct hook_library *shim, const struct binding *binding, void *wrapper,
                       bool for_program)
{
    if (resolver_is_named(binding->symbol)) {
        *shim_resolver(shim, binding->symbol) = wrapper;
        return true;
    }
    const struct hook *own = hook_with(shim, NULL, binding->symbol);
    const struct hook *same =
        own && own->function == wrapper ? own : hook_with(shim, wrapper, NULL);
    if (same)
        return are_interchangeable(same->symbol, binding->symbol, binding->library->version);
    if ((for_program || !own) && shim_add_function(shim, binding->symbol, wrapper))
        bindings_refresh();
    return true;
}

static bool is_port(const struct hook_library *shim, const char *symbol, const void *address)
{
    const struct port *port = machine_is_thunk(address) ? port_get(symbol, shim->layer) : NULL;
    return port && (const void *)port->thunk == address;
}

/* What a shim was asked for. */
struct shim_query {
    const char *symbol;
    const struct binding *binding; /* NULL if cupatch cannot put a wrapper in its chain */
    void *given;                   /* what the program gets without the shim */
    enum asked how;
    bool for_program;
};

/* Returns what the program gets. */
static void *take_answer(struct hook_library *shim, const struct shim_query *query, void *answer)
{
    const struct binding *binding = query->binding;
    global_lock();
    bool is_wrapper = answer && answer != query->given && !is_port(shim, query->symbol, answer)
                   && !(binding && answer == binding->original);
    bool has_joined =
        binding && is_wrapper && join_chain(shim, binding, answer, query->for_program);
    const struct binding *plain =
        has_joined && query->how == ASKED_RESOLVER ? plain_form(binding) : NULL;
    if (plain)
        note_asked(shim, plain->symbol, HANDED_OUT);
    if (binding)
        note_asked(shim, binding->symbol, is_wrapper ? HANDED_OUT : query->how);
    global_unlock();
    return answer && (has_joined || !is_wrapper) ? query->given : answer;
}

static void *ask_dlsym(struct hook_library *shim, void *handle, const struct shim_query *query)
{
    const struct link *outer = step_below(shim);
    void *answer = shim->dlsym(handle, query->symbol, NULL);
    dispatch_thread.link = outer;
    return take_answer(shim, query, answer);
}

void *shims_look_up(void *handle, const char *symbol, void *given, const struct binding *binding)
{
    uint32_t floor = dispatch_thread.link->floor;
    for (struct hook_library *shim = NULL; (shim = next_shim(shim, floor));) {
        struct shim_query query = {symbol, binding, given, ASKED_DLSYM, true};
        void *answer = shim->dlsym ? ask_dlsym(shim, handle, &query) : given;
        if (answer != given)
            return answer;
    }
    return given;
}

static int ask_resolver(struct hook_library *shim, void *resolver, const struct resolver_ask *ask)
{
    const struct resolver_question *outer_question = question;
    const struct link *outer = step_below(shim);
    question = &(struct resolver_question){shim, ask->name};
    int result = ((resolver_function)resolver)(ask->name, ask->answer, ask->version, ask->flags,
                                               ask->status);
    question = outer_question;
    dispatch_thread.link = outer;
    return result;
}

int shims_resolve(const char *resolver, const struct resolver_ask *ask, int result,
                  const struct binding *binding)
{
    binding = binding && !binding->unidentified ? binding : NULL;
    if (question && strcmp(question->name, ask->name) == 0) {
        global_lock();
        const struct port *port = binding ? port_get(binding->symbol, question->shim->layer) : NULL;
        global_unlock();
        if (port)
            *ask->answer = (void *)port->thunk;
        return result;
    }

    uint32_t floor = dispatch_thread.link->floor;
    void *given = result == 0 ? *ask->answer : NULL;
    struct shim_query query = {binding ? binding->symbol : ask->name, binding, given,
                               ASKED_RESOLVER, true};
    for (struct hook_library *shim = NULL; (shim = next_shim(shim, floor));) {
        void *own = *shim_resolver(shim, resolver);
        if (!own)
            continue;
        if ((result = ask_resolver(shim, own, ask)) == 0)
            *ask->answer = take_answer(shim, &query, *ask->answer);
        if (given ? result != 0 || *ask->answer != given : result == 0 && *ask->answer)
            break;
    }
    return result;
}

/* A static cudart has no handle. */
static void offer_to_dlsym(struct hook_library *shim, const struct binding *binding)
{
    if (!binding || !shim->dlsym || was_asked(shim, binding->symbol, ASKED_DLSYM))
        return;
    const struct library *library = binding->library;
    void *handle = library->bind_export ? dlopen(library->name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    ask_dlsym(
        shim, handle ? handle : RTLD_DEFAULT,
        &(struct shim_query){binding->symbol, binding, (void *)binding->thunk, ASKED_DLSYM, false});
    if (handle)
        dlclose(handle);
    dlerror();
}

static void offer_to_resolver(struct hook_library *shim, const struct binding *binding)
{
    void *resolver = shim->resolvers[1] ? shim->resolvers[1] : shim->resolvers[0];
    if (!binding || !resolver || was_asked(shim, binding->symbol, ASKED_RESOLVER))
        return;
    const struct cupatch_function *function = api_find_symbol(binding->symbol, 0);
    int version = function ? api_sole_version(function) : 0;
    void *answer = NULL;
    int status = 0;
    if (version == 0
        || ask_resolver(shim, resolver,
                        &(struct resolver_ask){function->name, &answer, version, 0, &status}))
        answer = NULL;
    take_answer(shim,
                &(struct shim_query){binding->symbol, binding, (void *)binding->thunk,
                                     ASKED_RESOLVER, false},
                answer);
}

/* A resolver is asked for the plain form alone, and not for a name with several versions in use:
 * many shims keep one wrapper and one real function for each name. */
void shims_offer(const struct binding *binding, uint32_t floor)
{
    bool is_driver = binding->library->api == CUPATCH_DRIVER_API;
    for (struct hook_library *shim = NULL; (shim = next_shim(shim, floor));) {
        if (binding->unidentified || !shim_has_lookups(shim))
            continue;
        if (is_driver) {
            offer_to_dlsym(shim, sibling(binding, "cuGetProcAddress"));
            offer_to_dlsym(shim, sibling(binding, "cuGetProcAddress_v2"));
        }
        const struct binding *plain = plain_form(binding);
        offer_to_dlsym(shim, plain);
        offer_to_dlsym(shim, binding);
        if (is_driver && !resolver_is_named(binding->symbol))
            offer_to_resolver(shim, plain);
    }
}
