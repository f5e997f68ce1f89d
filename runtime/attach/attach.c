/* Decides what each new DSO is, and attaches to it accordingly. */
#include "attach/internal.h"

#include "base/memory_file.h"
#include "format/library_names.h"

static const struct stored_listener *stored_listener;
static bool started_with_cupatch;
static bool is_in_scope;
static bool was_unpacked;

static enum dso_kind kind_of(const struct dso *dso)
{
    if (dso->api == CUPATCH_DRIVER_API)
        return DSO_DRIVER;
    if (dso->api || dso->hook || dso->manifest)
        return DSO_CALLER;
    if (library_is_ignored(dso->soname) || dso_segment(dso, &stored_listener))
        return DSO_IGNORED;
    if (dso_find(dso, "dlsym", NULL))
        return DSO_INTERPOSER;
    return holders_may_follow(dso) ? DSO_CALLER : DSO_IGNORED;
}

/* Providers that were loaded before the dlopen that brought the hooks library may be in use. */
static void note_initial_dsos(void)
{
    scope_mark_initial();
    struct dso *self = process_dso_at(&stored_listener);
    struct dso *carrier = carrier_find();
    struct dso *bringer = carrier ? carrier : self;
    is_in_scope = !self || self->initial;
    started_with_cupatch = !bringer || bringer->initial;

    was_unpacked = !is_in_scope && is_memory_file(self->path);
    if (carrier == process_dsos())
        imports_announce_all();
    else if (carrier)
        carrier_mark_started(carrier);

    struct dso *root = started_with_cupatch ? process_dsos() : scope_root(bringer);
    bool is_earlier = true;
    for (struct dso *dso = process_dsos(); dso; dso = dso->next) {
        is_earlier &= dso != root;
        dso->was_running = is_earlier || (carrier && !dso->initial && !scope_includes(root, dso));
        if (dso->api && dso->was_running)
            late_arrival(dso);
    }
}

static void attach_dsos(enum load_phase phase)
{
    struct dso *program = process_dsos();
    for (struct dso *dso = program; dso; dso = dso->next) {
        if (dso->kind == DSO_NEW) {
            hook_library_recognize(dso);
            dso->api = hook_of(dso) ? 0 : provider_api(dso);
            dso->kind = kind_of(dso);
            dso->is_interpreter = interpreter_is_in(dso);
            hook_library_check_second_copy(dso);
        }
    }
    if (program && !program->initial)
        note_initial_dsos();

    for (struct dso *dso = program; dso; dso = dso->next) {
        if (!dso->followed) {
            provider_attach(dso);
            patched_attach(dso, stored_listener);
        }
    }
    if (program && program->is_new && !*program->path && started_with_cupatch)
        overlay_attach(program);
    for (struct dso *dso = program; dso; dso = dso->next) {
        if (dso->is_new)
            cudart_attach(dso);
        if (!dso->followed)
            late_check(dso, phase, imports_retarget(dso, phase));
    }
    for (struct dso *dso = program; dso; dso = dso->next)
        dso->is_new = false;
}

void attach_begin(const struct stored_listener *listener)
{
    stored_listener = listener;
    scope_begin();
    process_on_change(attach_dsos);
}

bool process_started_with_cupatch(void)
{
    return started_with_cupatch;
}

bool process_has_cupatch_in_scope(void)
{
    return is_in_scope;
}

bool process_unpacked_cupatch(void)
{
    return was_unpacked;
}

/* An interposer may turn out to be a stored shim, whose constructors look up what it calls. */
static void keep_if_needy(void *context)
{
    const void **address = context;
    const struct dso *dso = process_dso_at(*address);
    if (!dso || !(dso->manifest || (was_unpacked && dso->initial && dso->kind == DSO_INTERPOSER)))
        *address = NULL;
}

bool process_needs_hooks_at(const void *address)
{
    process_with_dsos(keep_if_needy, &address);
    return address != NULL;
}
