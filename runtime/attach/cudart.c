/*
 * CUPATCH_CUDART: another implementation ends the chains of the program's cudarts. No call reaches
 * those any more, so what the library lacks fails.
 */
#include "attach/internal.h"

#include <stdio.h>
#include <string.h>

#include "api/meaning.h"
#include "format/library_names.h"

#define NOT_SUPPORTED 801 /* cudaErrorNotSupported */
#define MAJOR(version) ((version) / 1000)

/* Stands at the end of a chain where the library has no function to stand there. */
struct cudart_gate {
    struct callable_gate gate;
    const struct binding *binding;
    const char *launches_by; /* for the launch helper */
    _Atomic bool reported;
};

static bool expected;
static bool has_replaced;
static const struct dso *replacement;
static int own_version; /* 0 if it does not say */

void cudart_expect(void)
{
    expected = true;
}

/* The export, if it has the signature of `wanted`, which may be NULL. One that the tables lack for
 * the library's version is taken to be as in the program's. */
static struct cudart_export export_named(const struct library *library, const char *symbol,
                                         const struct cupatch_function *wanted)
{
    void *address = dso_find(replacement, symbol, NULL);
    const struct cupatch_function *function =
        address && own_version ? api_find_symbol(symbol, own_version) : NULL;
    if (address && !function)
        function = api_find_symbol(symbol, library->version);
    bool fits = function && (!wanted || function->signature == wanted->signature);
    return (struct cudart_export){fits ? address : NULL, fits ? function : NULL};
}

/*
 * The library's function for a call: cudaMemAdvise of CUDA 13 is cudaMemAdvise_v2 of CUDA 12, and a
 * plain function serves for its twin. With `any`, one of that name whatever its signature.
 */
static struct cudart_export find_export(const struct library *library, const char *symbol, bool any)
{
    const struct cupatch_function *wanted = api_find_symbol(symbol, library->version);
    if (!wanted || wanted->flags & CUPATCH_UNKNOWN)
        return (struct cudart_export){dso_find(replacement, symbol, NULL), NULL};

    bool is_twin = wanted->flags & CUPATCH_PER_THREAD;
    const char *streams[] = {is_twin ? strrchr(symbol, '_') : "", ""};
    static const char *const versions[] = {"", "_v2", "_v3"};
    struct cudart_export found = export_named(library, symbol, any ? NULL : wanted);
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        for (size_t j = 0; !found.address && j < COUNT_OF(versions); j++) {
            char name[128];
            snprintf(name, sizeof name, "%s%s%s", wanted->name, versions[j], streams[i]);
            found = export_named(library, name, any ? NULL : wanted);
        }
    }
    return found;
}

static void report_lack(const struct binding *binding)
{
    const char *name = basename(replacement->hook->path);
    if (find_export(binding->library, binding->symbol, true).address)
        message("%s: its %s is that of CUDA %d, with other parameters, so the call is not "
                "supported",
                name, binding->symbol, MAJOR(own_version));
    else
        message("%s: it has no %s, so the call is not supported", name, binding->symbol);
}

/* A library may have no use for the calls that register code, and then nobody misses them. A
 * managed variable has no address until it is registered. */
static struct jump refuse(struct gate *gate, struct frame *frame)
{
    static void *no_handle;
    struct cudart_gate *it = (struct cudart_gate *)gate;
    const struct cupatch_function *function =
        api_find_symbol(it->binding->symbol, it->binding->library->version);
    enum meaning meaning = function ? meaning_of(function) : MEANING_UNKNOWN;
    if (meaning == MEANING_REGISTERS || meaning == MEANING_REGISTERS_KERNEL
        || (meaning == MEANING_REGISTERS_VARIABLE && !strstr(function->name, "Managed")))
        return machine_answer(
            frame, function->result->kind == CUPATCH_POINTER ? (uintptr_t)&no_handle : 1);
    if (!atomic_exchange(&it->reported, true))
        report_lack(it->binding);
    return gate_fail(function, frame, NOT_SUPPORTED, "operation not supported");
}

/* __cudaLaunchKernel leads to cudaLaunchKernel, as it does in NVIDIA's cudart. */
static struct jump launch(struct gate *gate, struct frame *frame)
{
    const struct cudart_gate *helper = (struct cudart_gate *)gate;
    struct binding *binding = library_binding(helper->binding->library, helper->launches_by);
    return binding ? binding_route(binding, dispatch_thread.link->floor, frame)
                   : refuse(gate, frame);
}

static cupatch_code gate_for(const struct binding *binding,
                             struct jump (*decide)(struct gate *, struct frame *))
{
    static struct map gates;
    struct cudart_gate *gate = map_get(&gates, (uintptr_t)binding);
    if (!gate) {
        struct cudart_gate model = {
            .binding = binding,
            .launches_by = decide == launch ? binding_intern(binding->symbol + strlen("__")) : NULL,
        };
        gate = gate_new(&model, sizeof model, decide);
        map_put(&gates, (uintptr_t)binding, gate);
    }
    return gate ? gate->gate.thunk : NULL;
}

static cupatch_code target_for(const struct binding *binding)
{
    const struct library *library = binding->library;
    const struct cupatch_function *function = api_find_symbol(binding->symbol, library->version);
    const char *name = function ? function->name : "";
    bool launches = find_export(library, "cudaLaunchKernel", false).address;
    if (launches && strcmp(name, "__cudaLaunchKernel") == 0)
        return gate_for(binding, launch);
    if (launches && strcmp(name, "__cudaGetKernel") == 0)
        return cudart_get_kernel;

    cupatch_code code = cudart_configuration_helper(replacement, name);
    if (!code)
        code = (cupatch_code)find_export(library, binding->symbol, false).address;
    if (!code && strcmp(name, "cudaGetDeviceProperties") == 0)
        code = cudart_convert_properties(function, find_export(library, binding->symbol, true));
    return code ? code : gate_for(binding, refuse);
}

static int last_resort(void)
{
    return NOT_SUPPORTED;
}

void cudart_substitute(struct binding *binding)
{
    if (!replacement || !binding->library->is_replaced)
        return;
    cupatch_code target = target_for(binding);
    binding_set_target(binding, target ? target : (cupatch_code)last_resort);
}

static void check_version(const struct dso *dso, const struct library *library)
{
    static bool reported;
    if (reported || !own_version || !library->version
        || MAJOR(own_version) == MAJOR(library->version))
        return;
    reported = true;
    message("%s is of CUDA %d, and %s was built for CUDA %d; calls that differ between the two "
            "are not supported, so build both for one",
            basename(replacement->hook->path), MAJOR(own_version),
            *dso->path && !dso->api ? dso->path : "the program", MAJOR(library->version));
}

static void replace_in(const struct dso *dso, const struct library *library)
{
    has_replaced |= dso != replacement || dso->initial;
    check_version(dso, library);
    library_each_binding(library, cudart_substitute);
    library_each_binding(library, binding_reset);
}

static bool is_cudart(const struct library *library)
{
    return library && library->api == CUPATCH_RUNTIME_API;
}

void cudart_attach(const struct dso *dso)
{
    ARRAY_EACH (library, &dso->libraries) {
        if (!is_cudart(*library))
            continue;
        (*library)->is_replaced = expected && !dso->was_running;
        if (replacement && (*library)->is_replaced)
            replace_in(dso, *library);
    }
}

static void replace_loaded(void *context)
{
    replacement = context;
    imports_retarget(context, AFTER_CONSTRUCTORS);
    for (const struct dso *dso = process_dsos(); dso; dso = dso->next) {
        ARRAY_EACH (library, &dso->libraries) {
            if (is_cudart(*library) && (*library)->is_replaced)
                replace_in(dso, *library);
            else if (is_cudart(*library) && dso != replacement)
                message("%s: its cudart was running before CUPATCH_CUDART came, and is not "
                        "replaced; store the setting in the program",
                        *dso->path ? dso->path : "the program");
        }
    }
}

__attribute__((destructor)) static void report_disuse(void)
{
    if (replacement && !has_replaced)
        message("CUPATCH_CUDART: no cudart was replaced; a static one must be in a file that is "
                "patched, and not with --imports-only");
}

bool cudart_replace(const char *path, struct error *error)
{
    struct hook_library *library = NULL;
    bool opened = hook_library_open(path, NULL, &library, error)
               && (library || error_set(error, "it is a hook already"));
    if (!opened) {
        error_prefix(error, path);
        return false;
    }
    int (*get_version)(int *) =
        (int (*)(int *))dso_find(library->dso, "cudaRuntimeGetVersion", NULL);
    if (!get_version || get_version(&own_version) != 0)
        own_version = library_cudart_version(library->dso->soname);
    process_with_dsos(replace_loaded, library->dso);
    return true;
}
