#include "tools/swap/swap.h"

#include <stdlib.h>

/* How long a load waits for the GPU to finish what it has, before it is left for later. */
#define PATIENCE_NS 2000000000U

/* What has come of one swap file for one module. */
struct attempt {
    struct attempt *next;
    struct swap_file *file;
    struct loaded_file *loaded; /* of the last version that worked, or NULL */
    unsigned long version;      /* of the swap file, when `applies` was found */
    bool applies;
    bool in_memory;       /* as the compiled file that `wanted` is about has its constants */
    unsigned long wanted; /* the newest original that the compiled file knows of */
    unsigned long serial; /* of the compiled file that was tried last */
    unsigned long tried;  /* the newest original at that time */
    enum fit fit;         /* as it was then */
    struct fence fence;
};

static unsigned long newest_original(const struct original_module *module)
{
    return module->originals ? module->originals->number : 0;
}

static void set_loaded(struct original_module *module, struct attempt *attempt,
                       struct loaded_file *loaded)
{
    module->chosen = attempt->loaded == loaded ? module->chosen : 0;
    loaded_file_release(attempt->loaded);
    attempt->loaded = loaded;
}

static struct attempt *attempt_of(struct original_module *module, struct swap_file *file)
{
    struct attempt *attempt = module->attempts;
    while (attempt && attempt->file != file)
        attempt = attempt->next;
    if (!attempt && (attempt = calloc(1, sizeof *attempt))) {
        attempt->next = module->attempts;
        attempt->file = file;
        module->attempts = attempt;
    }
    return attempt;
}

static void drop_ended_attempts(struct original_module *module)
{
    for (struct attempt **place = &module->attempts, *attempt = NULL; (attempt = *place);) {
        if (module->record && attempt->file->live) {
            place = &attempt->next;
            continue;
        }
        *place = attempt->next;
        set_loaded(module, attempt, NULL);
        if (context_is_usable(module->context))
            fence_free(&attempt->fence);
        free(attempt);
    }
}

static void want(struct original_module *module, struct swap_file *file)
{
    struct attempt *attempt = attempt_of(module, file);
    if (!attempt)
        return;
    if (attempt->version != file->version || attempt->in_memory != module->graph_writes_constants) {
        attempt->version = file->version;
        attempt->in_memory = module->graph_writes_constants;
        attempt->applies =
            file->kind != SWAP_FILE_SAVED_SOURCE || saved_source_is_for(file, module->image_hash);
        attempt->wanted = 0;
    }
    if (attempt->applies)
        compiled_file_want(file, module, attempt->wanted);
    attempt->wanted = newest_original(module);
}

static void note_all_changed(void)
{
    struct original_module *module = NULL;
    LIST_FOREACH (module, &launched.modules, link)
        module_note_change(module);
}

static void list_wants(void)
{
    struct original_module *module = NULL;
    for (struct swap_file *file = folder_files(); file; file = file->next)
        compiled_file_sweep(file);
    LIST_FOREACH (module, &launched.changed_modules, changed_link) {
        for (struct swap_file *file = folder_files(); file; file = file->next) {
            if (file->live && !file->broken)
                want(module, file);
        }
        module->wanted = newest_original(module);
    }
}

/* Whether there was any to make. */
static bool compile_wanted(void)
{
    bool any = false;
    for (struct swap_file *file = folder_files(); file; file = file->next) {
        for (struct compiled_file *compiled = file->compiled; compiled; compiled = compiled->next) {
            any |= compiled->state == COMPILED_WANTED;
            if (compiled->state == COMPILED_WANTED)
                compiled_file_make(file, compiled);
        }
    }
    return any;
}

/* False if it must wait. */
static bool load(struct attempt *attempt, const struct compiled_file *compiled,
                 struct original_module *module)
{
    bool first_look = !attempt->fence.event;
    if (fence_look(&attempt->fence, module->context->object.handle, first_look ? PATIENCE_NS : 0)
        == FENCE_PENDING) {
        if (first_look)
            swap_file_complain(attempt->file,
                               "it waits until the GPU has finished the work that it has");
        return false;
    }
    struct error error;
    struct loaded_file *loaded = loaded_file_load(attempt->file, compiled, module, &error);
    if (!loaded) {
        swap_file_complain(attempt->file, error.text);
        return true;
    }
    if (!attempt->loaded || attempt->loaded->version != loaded->version)
        report_unshared(loaded);
    set_loaded(module, attempt, loaded);
    return true;
}

/*
 * A file's kernels may depend on each other, so a module gets all of a version or nothing. A
 * version that names no running kernel at all is a slip, not a wish to have the originals back.
 */
static bool try_swap_file(struct attempt *attempt, struct original_module *module)
{
    struct swap_file *file = attempt->file;
    struct compiled_file *compiled = attempt->applies ? compiled_file_find(file, module) : NULL;
    if (!compiled
        || (compiled->serial == attempt->serial && attempt->tried == newest_original(module))
        || !compiled_file_finish(file, compiled))
        return true;

    struct error error;
    bool is_news = compiled->serial != attempt->serial
                || catalog_names_any(&compiled->catalog, module, attempt->tried);
    /* Originals that fitted still do, so only the new ones can change that. */
    bool fitted = compiled->serial == attempt->serial && attempt->fit == FIT_GOOD;
    if (is_news)
        attempt->fit = catalog_fit(&compiled->catalog, module, fitted ? attempt->tried : 0, &error);
    if (fitted && attempt->fit == FIT_NONE)
        attempt->fit = FIT_GOOD;
    bool is_loaded = attempt->loaded && attempt->loaded->serial == compiled->serial;
    size_t launches = catalog_note_launches(&compiled->catalog);
    if (attempt->fit == FIT_BAD && is_news)
        swap_file_complain(file, error.text);
    else if (attempt->fit == FIT_NONE && launches > 0)
        set_loaded(module, attempt, NULL);
    else if (attempt->fit == FIT_GOOD && is_news && !is_loaded && !load(attempt, compiled, module))
        return false;
    attempt->serial = compiled->serial;
    attempt->tried = newest_original(module);
    return true;
}

/* Of two files with the kernel, the one that was saved last wins. */
static void choose(struct original *original)
{
    struct replacement *best = NULL;
    for (const struct attempt *attempt = original->module->attempts; attempt;
         attempt = attempt->next) {
        bool newer = attempt->loaded && (!best || attempt->loaded->saved > best->loaded->saved);
        struct replacement *candidate =
            newer ? loaded_file_replacement(attempt->loaded, original) : NULL;
        best = candidate ? candidate : best;
    }
    const struct replacement *old = original->replacement;
    if (best != old) {
        loaded_files_publish(original, best);
        report_change(original, old ? old->loaded : NULL, best ? best->loaded : NULL);
    }
}

/* A copy before the graph's launch would come too early for what the graph itself writes. */
static bool finds_graph_writing_constants(struct original_module *module)
{
    for (const struct attempt *attempt = module->attempts;
         attempt && !module->graph_writes_constants; attempt = attempt->next) {
        if (attempt->loaded && graphs_write_constants_of(attempt->loaded))
            return module->graph_writes_constants = true;
    }
    return false;
}

enum service {
    SERVED,
    SERVE_AGAIN, /* at once */
    SERVE_LATER,
};

static enum service serve(struct original_module *module)
{
    if (!context_is_usable(module->context))
        return SERVE_LATER;
    drop_ended_attempts(module);
    bool waits = false;
    void *context = module->context->object.handle;
    if ((!module->attempts && module->chosen > 0) || cuda.cuCtxPushCurrent_v2(context) != 0)
        return SERVED;
    for (struct attempt *attempt = module->attempts; attempt; attempt = attempt->next)
        waits |= !try_swap_file(attempt, module);
    bool again = finds_graph_writing_constants(module);
    for (struct original *original = module->originals;
         !again && original && original->number > module->chosen; original = original->next)
        choose(original);
    module->chosen = again ? 0 : newest_original(module);
    cuda.cuCtxPopCurrent_v2(&context);
    return again ? SERVE_AGAIN : waits ? SERVE_LATER : SERVED;
}

/* A bit for each kind of service. An original that came during the compilation has yet to be
 * wanted.
 */
static unsigned serve_changed(void)
{
    unsigned outcomes = 0;
    for (struct original_module *module = LIST_FIRST(&launched.changed_modules), *next = NULL;
         module; module = next) {
        enum service service = serve(module);
        next = module->changed ? LIST_NEXT(module, changed_link)
                               : LIST_FIRST(&launched.changed_modules);
        if (service == SERVED && module->changed && module->wanted == newest_original(module)) {
            LIST_REMOVE(module, changed_link);
            module->changed = false;
        }
        outcomes |= 1U << service;
    }
    return outcomes;
}

/* Else another thread's capture would forbid this one to load. */
static void relax_capture_mode(void)
{
    static bool relaxed;
    if (!relaxed && folder_files())
        driver_relax_capture();
    relaxed |= folder_files() != NULL;
}

/* Only what has changed is looked at, so a new kernel costs the same among few and among many. */
bool plan_run(bool files_changed)
{
    unsigned outcomes = 0;
    relax_capture_mode();
    do {
        swap_lock();
        if (files_changed)
            note_all_changed();
        files_changed = false;
        list_wants();
        swap_unlock();
        bool made_any = compile_wanted();
        swap_lock();
        if (made_any)
            note_all_changed();
        outcomes = serve_changed();
        swap_unlock();
    } while (outcomes & 1U << SERVE_AGAIN);
    return !(outcomes & 1U << SERVE_LATER);
}

void plan_check_names(bool those_too)
{
    for (struct swap_file *file = folder_files(); file; file = file->next) {
        if (!file->live || file->names_checked || (file->from_start && !those_too))
            continue;
        file->names_checked = true;
        report_unmatched(file);
    }
}

/* A module that still waits to be served must let go of a file before that is freed. */
void plan_sweep(void)
{
    struct original_module *module = NULL;
    swap_lock();
    for (struct original_module *next = LIST_FIRST(&launched.dropped_modules); (module = next);) {
        next = LIST_NEXT(module, link);
        drop_ended_attempts(module);
        free(module);
    }
    LIST_INIT(&launched.dropped_modules);
    LIST_FOREACH (module, &launched.changed_modules, changed_link)
        drop_ended_attempts(module);
    loaded_files_retire();
    swap_unlock();
    folder_sweep();
}
