#include "tools/swap/swap.h"

#include <stdlib.h>

static const struct settings *settings;

void compiled_file_use_settings(const struct settings *given)
{
    settings = given;
}

struct compiled_file *compiled_file_find(const struct swap_file *file,
                                         const struct original_module *module)
{
    struct compiled_file *compiled = file->compiled;
    while (compiled
           && (compiled->code.architecture != module->architecture
               || compiled->constants_in_memory != module->graph_writes_constants))
        compiled = compiled->next;
    return compiled;
}

static bool has_template(const struct compiled_file *compiled, const char *symbol)
{
    ARRAY_EACH (known, &compiled->templates) {
        if (*known == symbol)
            return true;
    }
    return false;
}

/* A saved source brings its own list of templates. */
void compiled_file_want(struct swap_file *file, const struct original_module *module,
                        unsigned long known)
{
    struct compiled_file *compiled = compiled_file_find(file, module);
    if (!compiled && (compiled = calloc(1, sizeof *compiled))) {
        compiled->next = file->compiled;
        compiled->version = file->version;
        compiled->code.architecture = module->architecture;
        compiled->constants_in_memory = module->graph_writes_constants;
        file->compiled = compiled;
    }
    for (const struct program_kernel *kernel = module->program.kernels;
         compiled && file->kind == SWAP_FILE_SOURCE && kernel && kernel->number > known;
         kernel = kernel->next) {
        if (name_is_template(&kernel->name) && !has_template(compiled, kernel->symbol)
            && swap_file_mentions(file, &kernel->name)) {
            array_push(&compiled->templates, kernel->symbol);
            compiled->state = COMPILED_WANTED;
        }
    }
}

/* The first of its texts is the recipe. */
static bool compile_saved_source(const struct swap_file *file, struct file_code *code,
                                 struct compile_wishes wishes, struct error *error)
{
    const char *const *file_names = recipe_list(&file->recipe, RECIPE_FILE);
    const char *const *names = recipe_list(&file->recipe, RECIPE_NAME);
    struct ARRAY(char *) texts = {0};
    bool done = true;
    for (size_t i = 0; done && file_names[i]; i++) {
        struct buffer text = {0};
        recipe_place_text(&text, file->folder, file_names[i],
                          buffer_text(&file->texts.items[i + 1]), 0);
        if (!(done = !text.failed && array_push(&texts, text.data)))
            buffer_free(&text);
    }
    done = (done && array_push(&texts, NULL)) || error_set(error, "out of memory");
    if (done) {
        struct compiler_job job = {
            .name = names[0],
            .source = texts.items[0],
            .options = recipe_list(&file->recipe, RECIPE_OPTION),
            .header_names = names + 1,
            .header_texts = (const char *const *)texts.items + 1,
            .expressions = recipe_list(&file->recipe, RECIPE_EXPRESSION),
        };
        done = file_code_compile_job(code, &job, wishes, error);
    }
    ARRAY_EACH (text, &texts)
        free(*text);
    array_free(&texts);
    return done;
}

static bool make(struct swap_file *file, struct compiled_file *compiled, struct error *error)
{
    struct compile_wishes wishes = {settings_text(settings, SETTING_DEBUG_INFO),
                                    compiled->constants_in_memory};
    if (file->texts.items[file->kind == SWAP_FILE_SAVED_SOURCE].size == 0)
        return error_set(error, "it is empty");
    if (file->kind == SWAP_FILE_IMAGE)
        return file_code_take(&compiled->code, file->texts.items, error);
    if (file->kind == SWAP_FILE_SAVED_SOURCE)
        return compile_saved_source(file, &compiled->code, wishes, error);
    return file_code_compile(&compiled->code, swap_file_path(file), buffer_text(file->texts.items),
                             compiled->templates.items, compiled->templates.count, wishes, error);
}

static void conclude(struct swap_file *file, struct compiled_file *compiled, bool done,
                     const struct error *error)
{
    compiled->state = done ? compiled->state + 1 : COMPILED_FAILED;
    if (!done)
        swap_file_complain(file, error->text);
}

void compiled_file_make(struct swap_file *file, struct compiled_file *compiled)
{
    static unsigned long serials;
    struct error error;
    file_code_free(&compiled->code);
    compiled->noted = compiled->noted_images = 0;
    compiled->serial = ++serials;
    conclude(file, compiled, make(file, compiled, &error), &error);
}

bool compiled_file_finish(struct swap_file *file, struct compiled_file *compiled)
{
    struct error error;
    if (compiled->state == COMPILED_MADE)
        conclude(file, compiled, file_code_link(&compiled->code, &error), &error);
    return compiled->state == COMPILED_READY;
}

static void note_original(const struct swap_file *file, struct file_code *code,
                          const struct original *original)
{
    const struct program_kernel *kernel = &original->kernel;
    struct module_image *image = original->module->image;
    if (!catalog_note_launch(&code->catalog, kernel)
        || original->module->architecture != code->architecture
        || swap_file_reach(file, image->hash) == REACH_NONE)
        return;
    module_image_read(image);
    namesakes_note(code, kernel, &image->contents,
                   kernel->number <= file->foreknown ? STANDING_FOREKNOWN : STANDING_LAUNCHED);
}

/* The oldest comes first, as the user is to see them. */
static void note_originals(const struct swap_file *file, struct compiled_file *compiled)
{
    struct ARRAY(const struct original *) news = {0};
    for (const struct original *original = LIST_FIRST(&launched.originals);
         original && original->kernel.number > compiled->noted;
         original = LIST_NEXT(original, link))
        array_push(&news, original);
    for (size_t i = news.failed ? 0 : news.count; i-- > 0;) {
        note_original(file, &compiled->code, news.items[i]);
        compiled->noted = news.items[i]->kernel.number;
    }
    array_free(&news);
}

/* A compiler such as Inductor loads its kernels before it launches the first. So one that is
 * launched early need not take a file that is meant for a later one. */
static void note_images(struct compiled_file *compiled)
{
    const struct module_image *newest = modules_newest_bare_image();
    for (const struct module_image *image = newest; image && image->number > compiled->noted_images;
         image = LIST_NEXT(image, link)) {
        if (!image->context || !contexts_are_several
            || driver_architecture(image->context->device) == compiled->code.architecture)
            namesakes_note_image(&compiled->code, &image->contents);
    }
    if (newest && newest->number > compiled->noted_images)
        compiled->noted_images = newest->number;
}

void compiled_file_catch_up(const struct swap_file *file, struct compiled_file *compiled)
{
    note_originals(file, compiled);
    if (file->kind != SWAP_FILE_SAVED_SOURCE)
        note_images(compiled);
}

void compiled_file_sweep(struct swap_file *file)
{
    for (struct compiled_file *compiled = NULL;
         (compiled = file->compiled) && compiled->version != file->version;) {
        file->compiled = compiled->next;
        array_free(&compiled->templates);
        file_code_free(&compiled->code);
        free(compiled);
    }
}
