#include "replay/replacement.h"

#include <string.h>

#include "api/table.h"
#include "base/text.h"
#include "cuda/source_file.h"

/* What is needed only while the plan is made. */
struct planner {
    struct replacement_plan *plan;
    struct replay *replay;
    struct error *error;
    struct buffer text;
    struct ARRAY(struct planned_module *) modules;
    struct map kernels; /* of struct program_kernel, by id */
    struct map written; /* the symbols of the variables that a graph may write, by their numbers */
};

static bool add_load(struct planner *planner, const struct record *record)
{
    struct map *modules = &planner->plan->modules;
    if (record->type == RECORD_MODULE) {
        struct planned_module *module =
            map_at(modules, record->module.id, sizeof *module, planner->error);
        if (!module)
            return false;
        module->record = record;
        module->program.contents = &module->contents;
        return array_push(&planner->modules, module) || error_set(planner->error, "out of memory");
    }
    struct planned_module *module = map_get(modules, record->kernel.module);
    if (!module || map_get(&planner->kernels, record->kernel.id))
        return recording_damaged(planner->error, "a kernel has no image, or comes twice");
    struct program_kernel *kernel =
        map_at(&planner->kernels, record->kernel.id, sizeof *kernel, planner->error);
    if (!kernel)
        return false;
    kernel->symbol = index_name(planner->replay->index, record->kernel.name);
    name_read(&kernel->name, kernel->symbol);
    kernel->parameter_count = UNKNOWN_PARAMETERS;
    kernel->number = record->kernel.id;
    kernel->next = module->program.kernels;
    module->program.kernels = kernel;
    return true;
}

/* ---- What the recording's launches and graphs tell ---- */

static void note_address(struct planner *planner, uint64_t address)
{
    ARRAY_EACH (variable, &planner->plan->variables) {
        if (address - variable->address < variable->size)
            map_put(&planner->written, variable->name,
                    (void *)index_name(planner->replay->index, variable->name));
    }
}

static void note_captured_copy(struct planner *planner, const struct record_copy *copy)
{
    const struct copy_side *to = &copy->to;
    struct copy shape = {
        .to = {CU_MEMORYTYPE_DEVICE, to->place, to->x, to->y, to->z, to->pitch, to->height},
        copy->width,
        copy->height,
        copy->depth};
    ARRAY_EACH (variable, &planner->plan->variables) {
        struct constant_copies one = {&(struct constant_copy){0, variable->address, variable->size},
                                      .count = 1};
        if (to->kind == SIDE_DEVICE && constants_are_written(&one, &shape))
            note_address(planner, variable->address);
    }
}

/* A call that may put work into a graph is taken to write each variable that it names. */
static void note_call(struct planner *planner, const struct record *record, int *captures)
{
    const struct cupatch_function *function = index_function(planner->replay->index, record);
    if (!function)
        return;
    enum meaning meaning = meaning_of(function);
    *captures += (meaning == MEANING_BEGINS_CAPTURE) - (meaning == MEANING_ENDS_CAPTURE);
    if (!has_trait(function, TRAIT_OF_GRAPH) && !(*captures > 0 && accesses_memory(function)))
        return;
    for (size_t i = 0; i < RECORD_MAX_ARGUMENTS; i++)
        note_address(planner, record->call.arguments[i]);
    for (size_t i = 0; i < record->size / sizeof(uint64_t); i++)
        note_address(planner, ((const uint64_t *)record->bytes)[i]);
}

static void note_launch(const struct planner *planner, const struct record_launch *launch)
{
    struct program_kernel *kernel = map_get(&planner->kernels, launch->kernel);
    if (kernel && kernel->threads == 0)
        kernel->threads = launch->block[0] * launch->block[1] * launch->block[2];
}

static bool survey(struct planner *planner)
{
    struct recording_reader *reader = planner->replay->reader;
    int captures = 0;
    ARRAY_EACH (load, &planner->replay->index->loads) {
        if (!add_load(planner, &load->record))
            return false;
    }
    recording_rewind(reader);
    for (struct record record; recording_next(reader, &record, planner->error);) {
        if (record.type == RECORD_VARIABLE)
            array_push(&planner->plan->variables, record.variable);
        else if (record.type == RECORD_LAUNCH)
            note_launch(planner, &record.launch);
        else if (record.type == RECORD_COPY && record.copy.flags & RECORD_CAPTURED)
            note_captured_copy(planner, &record.copy);
        else if (record.type == RECORD_CALL)
            note_call(planner, &record, &captures);
    }
    return !reader->failed;
}

/* ---- The file ---- */

static bool mentions(const struct source_tree *tree, const struct name *name)
{
    ARRAY_EACH (text, &tree->texts) {
        if (name_occurs_in(name, *text))
            return true;
    }
    return false;
}

static bool compile(struct planner *planner, bool constants_in_memory)
{
    struct replacement_plan *plan = planner->plan;
    struct compiler_job job = {.name = plan->path, .source = buffer_text(&planner->text)};
    struct source_tree tree = {0};
    struct ARRAY(const char *) templates = {0};
    struct map listed = {0};
    struct error unread;
    source_tree_read(&tree, &job, &unread);
    const struct program_kernel *kernel = NULL;
    for (size_t cursor = 0; (kernel = map_next(&planner->kernels, &cursor, NULL));) {
        if (name_is_template(&kernel->name) && !map_get(&listed, (uintptr_t)kernel->symbol)
            && mentions(&tree, &kernel->name) && array_push(&templates, kernel->symbol))
            map_put(&listed, (uintptr_t)kernel->symbol, &listed);
    }
    bool done =
        file_code_compile(&plan->code, job.name, job.source, templates.items, templates.count,
                          (struct compile_wishes){NULL, constants_in_memory}, planner->error);
    map_free(&listed);
    array_free(&templates);
    source_tree_free(&tree);
    return done;
}

/* The driver's linker needs a context. */
static bool finish(struct file_code *code, struct error *error)
{
    void *context = NULL;
    if (!file_code_needs_linker(code))
        return file_code_finish(code, error);
    bool done = must(error, cuCtxCreate_v2, &context, 0, 0) && file_code_link(code, error);
    if (context)
        drive(cuCtxDestroy_v2, context);
    return done;
}

static bool has_written_constant(const struct planner *planner)
{
    const char *symbol = NULL;
    for (size_t cursor = 0; (symbol = map_next(&planner->written, &cursor, NULL));) {
        if (variables_have_constant(&planner->plan->code, symbol))
            return true;
    }
    return false;
}

/* A copy before a graph's launch would come too early for what the graph itself writes. */
static bool make_code(struct planner *planner)
{
    struct file_code *code = &planner->plan->code;
    struct error *error = planner->error;
    bool is_source = text_ends_with(planner->plan->path, ".cu");
    code->architecture = driver_architecture(0);
    if (!source_file_read(&planner->text, planner->plan->path, error)
        || !(is_source ? compile(planner, false) : file_code_take(code, &planner->text, error))
        || !finish(code, error))
        return false;
    if (is_source && has_written_constant(planner)) {
        file_code_free(code);
        if (!compile(planner, true) || !finish(code, error))
            return false;
    }
    return !has_written_constant(planner) || error_set(error, CONSTANTS_REFUSAL);
}

/* ---- The choice ---- */

struct planned_module *planned_module_read(struct replacement_plan *plan, uint64_t id,
                                           struct replay *replay)
{
    struct planned_module *module = map_get(&plan->modules, id);
    if (module->is_read)
        return module;
    struct buffer image = {0};
    module->is_read = recording_load(replay->reader, module->record, module->record->module.size,
                                     &image, replay->error);
    if (module->is_read)
        image_contents_read(&module->contents,
                            (struct device_code){buffer_text(&image), image.size});
    buffer_free(&image);
    for (struct program_kernel *kernel = module->program.kernels; kernel; kernel = kernel->next) {
        const struct image_kernel *listed = image_contents_find(&module->contents, kernel->symbol);
        kernel->parameters = listed ? listed->parameters.items : NULL;
        kernel->parameter_count = listed ? listed->parameters.count : UNKNOWN_PARAMETERS;
    }
    return module->is_read ? module : NULL;
}

/* The file's author could know of every recorded kernel. */
static bool note_namesakes(const struct planner *planner)
{
    struct file_code *code = &planner->plan->code;
    ARRAY_EACH (load, &planner->replay->index->loads) {
        const struct record_kernel *record = &load->record.kernel;
        const struct program_kernel *kernel =
            load->record.type == RECORD_KERNEL ? map_get(&planner->kernels, record->id) : NULL;
        if (!kernel || !catalog_note_launch(&code->catalog, kernel))
            continue;
        const struct planned_module *module =
            planned_module_read(planner->plan, record->module, planner->replay);
        if (!module)
            return false;
        namesakes_note(code, kernel, &module->contents, STANDING_FOREKNOWN);
    }
    return true;
}

/* A kernel with other parameters is a mere namesake if the file's kernel fits another, and the file
 * has nothing else for its module. */
static bool is_mere_namesake(const struct catalog *catalog, const struct program_module *module)
{
    ARRAY_EACH (entry, &catalog->entries) {
        if (entry->launched && entry->namesakes.count == 0)
            return false;
    }
    const struct program_kernel *kernel = module->kernels;
    while (kernel && !catalog_find(catalog, kernel))
        kernel = kernel->next;
    return !kernel;
}

static bool choose(const struct planner *planner)
{
    struct replacement_plan *plan = planner->plan;
    struct aim aim = aim_of(plan->path);
    bool done = namesakes_check_aim(&plan->code, &aim, planner->error);
    bool said = false;
    for (size_t i = 0; done && i < planner->modules.count; i++) {
        struct planned_module *module = planner->modules.items[i];
        enum verdict verdict = namesakes_judge(&plan->code, &aim, &module->program, 0,
                                               &module->left_out, planner->error);
        module->takes = verdict == VERDICT_TAKES;
        if (verdict == VERDICT_OTHERS && !said)
            message("%s: %s", plan->path, planner->error->text);
        said |= verdict == VERDICT_OTHERS;
        done = verdict != VERDICT_UNDECIDED
            && (verdict != VERDICT_MISFIT
                || is_mere_namesake(&plan->code.catalog, &module->program));
    }
    array_free(&aim.codes);
    return done;
}

bool replacement_plan(struct replacement_plan *plan, const char *path, struct replay *replay)
{
    struct planner planner = {plan, replay, .error = replay->error};
    plan->path = path;
    bool surveyed = survey(&planner);
    bool done = surveyed && make_code(&planner) && note_namesakes(&planner) && choose(&planner);
    if (surveyed && !done)
        error_prefix(replay->error, path);
    buffer_free(&planner.text);
    array_free(&planner.modules);
    map_free(&planner.kernels);
    map_free(&planner.written);
    return done;
}
