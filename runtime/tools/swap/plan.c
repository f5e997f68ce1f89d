#include "tools/swap/swap.h"

#include <stdlib.h>

/* How long a load waits for the GPU to finish what it has, before it is left for later. */
#define PATIENCE_NS 2000000000U

/* What has come of one swap file for one module. */
struct attempt {
    struct attempt *next;
    struct swap_file *file;
    struct loaded_file *loaded; /* of the last version that worked, or NULL */
    unsigned long version;      /* of the swap file, when `reach` was found */
    enum reach reach;
    bool in_memory;          /* as the compiled file that `wanted` is about has its constants */
    unsigned long wanted;    /* the newest original that the compiled file knows of */
    unsigned long serial;    /* of the compiled file that was tried last */
    unsigned long tried;     /* the newest original at that time */
    unsigned long reversals; /* of its catalog, then */
    enum verdict verdict;
    struct kernel_numbers left_out; /* the originals that `loaded` is not for */
    struct fence fence;
};

/* A file has been found to be for another kernel than the one that it was taken to be for. */
static bool reversed;

static unsigned long newest_original(const struct original_module *module)
{
    return module->program.kernels ? module->program.kernels->number : 0;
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
        array_free(&attempt->left_out);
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
        attempt->reach = swap_file_reach(file, module->image->hash);
        attempt->wanted = 0;
    }
    if (attempt->reach != REACH_NONE)
        compiled_file_want(file, module, attempt->wanted);
    attempt->wanted = newest_original(module);
}

static void note_all_changed(void)
{
    struct original_module *module = NULL;
    LIST_FOREACH (module, &launched.modules, link)
        module_note_change(module);
}

/* An original that is new in the same round as a file may have been launched after it was saved. */
static void list_wants(void)
{
    static unsigned long planned;
    struct original_module *module = NULL;
    for (struct swap_file *file = folder_files(); file; file = file->next) {
        compiled_file_sweep(file);
        file->foreknown = file->planned ? file->foreknown : planned;
        file->planned = true;
    }
    const struct original *newest = LIST_FIRST(&launched.originals);
    planned = newest && newest->kernel.number > planned ? newest->kernel.number : planned;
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
        sharing_notes_report(&loaded->notes, loaded->path);
    set_loaded(module, attempt, loaded);
    return true;
}

/* Originals that the file was good for still are, so only those after `known` can change that. */
static void judge(struct attempt *attempt, const struct compiled_file *compiled,
                  struct original_module *module, unsigned long known)
{
    struct swap_file *file = attempt->file;
    struct aim aim = file->aim;
    aim.path = swap_file_path(file);
    aim.at_all |= attempt->reach == REACH_OWN_IMAGE;
    struct error error;
    struct kernel_numbers left_out = {0};
    enum verdict verdict =
        namesakes_judge(&compiled->code, &aim, &module->program, known, &left_out, &error);
    attempt->verdict = known > 0 && verdict == VERDICT_UNNAMED ? VERDICT_TAKES : verdict;

    if (verdict == VERDICT_TAKES && known == 0) {
        array_clear(&attempt->left_out);
        module->chosen = 0;
    }
    ARRAY_EACH (number, &left_out)
        array_push(&attempt->left_out, *number);
    array_free(&left_out);
    /* An earlier version may stay, but is not for kernels that have come since. */
    for (const struct program_kernel *kernel = module->program.kernels;
         verdict == VERDICT_UNDECIDED && kernel && kernel->number > attempt->tried;
         kernel = kernel->next)
        array_push(&attempt->left_out, kernel->number);

    if (verdict == VERDICT_MISFIT)
        swap_file_complain(file, error.text);
    else if (verdict == VERDICT_UNDECIDED || verdict == VERDICT_OTHERS)
        swap_file_report(file, error.text,
                         verdict == VERDICT_OTHERS ? ""
                                                   : "; until then, this version replaces none");
}

/* A version that names no running kernel at all is a slip, not a wish to have the originals back.
 */
static bool must_let_go(const struct attempt *attempt, const struct compiled_file *compiled)
{
    if (attempt->verdict == VERDICT_UNDECIDED)
        return attempt->loaded && attempt->loaded->version == compiled->version;
    return attempt->verdict == VERDICT_OTHERS
        || (attempt->verdict == VERDICT_UNNAMED && compiled->code.catalog.launched > 0);
}

/* False if it must wait. */
static bool try_swap_file(struct attempt *attempt, struct original_module *module)
{
    struct swap_file *file = attempt->file;
    struct compiled_file *compiled =
        attempt->reach != REACH_NONE ? compiled_file_find(file, module) : NULL;
    if (!compiled || !compiled_file_finish(file, compiled))
        return true;
    const struct catalog *catalog = &compiled->code.catalog;
    unsigned long reversals = catalog->reversals;
    compiled_file_catch_up(file, compiled);
    reversed |= catalog->reversals != reversals;

    bool same = compiled->serial == attempt->serial && catalog->reversals == attempt->reversals;
    if (same && attempt->tried == newest_original(module))
        return true;
    bool is_news = !same || catalog_names_any(catalog, &module->program, attempt->tried);
    if (is_news)
        judge(attempt, compiled, module,
              same && attempt->verdict == VERDICT_TAKES ? attempt->tried : 0);
    bool is_loaded = attempt->loaded && attempt->loaded->serial == compiled->serial;
    if (must_let_go(attempt, compiled))
        set_loaded(module, attempt, NULL);
    else if (attempt->verdict == VERDICT_TAKES && is_news && !is_loaded
             && !load(attempt, compiled, module))
        return false;
    attempt->serial = compiled->serial;
    attempt->reversals = catalog->reversals;
    attempt->tried = newest_original(module);
    return true;
}

static bool serves(const struct attempt *attempt, const struct original *original)
{
    ARRAY_EACH (number, &attempt->left_out) {
        if (*number == original->kernel.number)
            return false;
    }
    return attempt->loaded != NULL;
}

/* Of two files with the kernel, the one that was saved last wins. */
static void choose(struct original *original)
{
    struct replacement *best = NULL;
    for (const struct attempt *attempt = original->module->attempts; attempt;
         attempt = attempt->next) {
        bool newer =
            serves(attempt, original) && (!best || attempt->loaded->saved > best->loaded->saved);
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
    for (struct program_kernel *kernel = module->program.kernels;
         !again && kernel && kernel->number > module->chosen; kernel = kernel->next)
        choose(original_with(kernel));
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
        list_wants();
        swap_unlock();
        bool made_any = compile_wanted();
        swap_lock();
        if (made_any)
            note_all_changed();
        outcomes = serve_changed();
        swap_unlock();
        files_changed = reversed;
        reversed = false;
    } while (files_changed || outcomes & 1U << SERVE_AGAIN);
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
