#include "replay/replacement.h"

/* PTX that has not been linked has no list of variables, so the driver is asked for the recorded
 * ones. The code writes none of them. */
static void add_copies_by_name(const struct replay *replay, struct replayed_module *module,
                               struct replayed_module *owner)
{
    const struct replacement_plan *plan = replay->replacement;
    ARRAY_EACH (variable, &plan->variables) {
        const char *name = index_name(replay->index, variable->name);
        struct constant_copy copy = {0};
        if (plan->code.kind.kind != IMAGE_PTX || variable->module != owner->record.module.id
            || drive(cuModuleGetGlobal_v2, &copy.to, &copy.size, module->replacement, name) != 0)
            continue;
        struct range from = module_variable(owner, name);
        copy.from = from.address;
        if (from.size == copy.size)
            array_push(&module->replacement_constants, copy);
    }
}

/* A module that swapping loaded has the variables of the one that it stood in for. */
static bool load(struct replay *replay, struct replayed_module *module)
{
    struct replacement_plan *plan = replay->replacement;
    struct replayed_module *owner =
        module->owner ? map_get(&replay->modules, module->owner) : module;
    if (!owner)
        return recording_damaged(replay->error, "a shared variable has no image");
    const struct planned_module *planned =
        planned_module_read(plan, owner->record.module.id, replay);
    if (!planned)
        return false;
    struct program_module program = planned->program;
    program.handle = owner->handle;
    program.library = owner->library;

    struct buffer image = {0};
    struct sharing_notes notes = {0};
    struct error *error = replay->error;
    bool done = variables_share(&image, &plan->code, &program, &notes, error)
             && must(error, cuModuleLoadData, &module->replacement, image.data)
             && variables_list_constants(&module->replacement_constants, &plan->code,
                                         module->replacement, &program, error);
    if (done)
        add_copies_by_name(replay, module, owner);
    done = done && constants_follow(replay, module);
    if (!done)
        error_prefix(error, plan->path);
    else if (!plan->has_noted)
        sharing_notes_report(&notes, plan->path);
    plan->has_noted |= notes.unshared.size > 0 || notes.doubtful.size > 0;
    sharing_notes_free(&notes);
    buffer_free(&image);
    return done;
}

static bool is_left_out(const struct planned_module *planned, uint64_t id)
{
    ARRAY_EACH (number, &planned->left_out) {
        if (*number == id)
            return true;
    }
    return false;
}

/* The plan has gone by the image, and the driver has the last word on the parameters. */
bool replacement_apply(struct replay *replay, const struct record_kernel *recorded)
{
    const struct replacement_plan *plan = replay->replacement;
    const struct planned_module *planned = plan ? map_get(&plan->modules, recorded->module) : NULL;
    if (!planned || !planned->takes || is_left_out(planned, recorded->id))
        return true;
    struct replayed_kernel *kernel = kernel_for(replay, recorded->id);
    struct program_kernel loaded = {.symbol = kernel->name,
                                    .parameters = kernel->layout->places,
                                    .parameter_count = kernel->layout->count};
    name_read(&loaded.name, loaded.symbol);
    const struct catalog_entry *entry = catalog_find(&plan->code.catalog, &loaded);
    loaded.parameter_count = UNKNOWN_PARAMETERS;
    bool is_named = catalog_find(&plan->code.catalog, &loaded) != NULL;
    name_free(&loaded.name);
    if (!entry)
        return !is_named
            || error_set(replay->error, "%s: the parameters differ from those of %s", plan->path,
                         kernel->name);

    struct replayed_module *module = kernel->module;
    kernel->replaced = true;
    replay->outcome->replaced++;
    return (module->replacement || load(replay, module))
        && must(replay->error, cuModuleGetFunction, &kernel->function, module->replacement,
                entry->symbol);
}
