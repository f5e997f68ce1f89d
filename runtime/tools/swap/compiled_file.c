#include "tools/swap/swap.h"

#include <stdlib.h>

struct compiled_file *compiled_file_find(const struct swap_file *file,
                                         const struct original_module *module)
{
    struct compiled_file *compiled = file->compiled;
    while (compiled
           && (compiled->architecture != module->architecture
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
        compiled->architecture = module->architecture;
        compiled->constants_in_memory = module->graph_writes_constants;
        file->compiled = compiled;
    }
    for (const struct original *original = module->originals;
         compiled && file->kind == SWAP_FILE_SOURCE && original && original->number > known;
         original = original->next) {
        if (name_is_template(&original->name) && !has_template(compiled, original->symbol)
            && swap_file_mentions(file, &original->name)) {
            array_push(&compiled->templates, original->symbol);
            compiled->state = COMPILED_WANTED;
        }
    }
}

static bool explain_misfit(struct device_code content, struct error *error)
{
    struct device_images list = {0};
    struct buffer kinds = {0};
    struct error cause = *error;
    bool readable = device_images_list(content, &list, error);
    for (size_t i = 0; readable && i < list.count; i++)
        buffer_printf(&kinds, "%s %s_%u%.1s", i > 0 ? "," : ", only for",
                      list.items[i].kind == IMAGE_CUBIN ? "sm" : "compute",
                      list.items[i].architecture, &list.items[i].suffix);
    error_format(error, "%s%s", cause.text, buffer_text(&kinds));
    array_free(&list);
    buffer_free(&kinds);
    return false;
}

static bool take_image(struct compiled_file *compiled, const struct buffer *content,
                       struct error *error)
{
    struct device_code bytes = {buffer_text(content), content->size};
    if (!device_image_choose(bytes, compiled->architecture, &compiled->kind, error))
        return explain_misfit(bytes, error);
    return device_image_unpack(&compiled->kind, &compiled->image, error);
}

static bool make(struct swap_file *file, struct compiled_file *compiled, struct error *error)
{
    if (file->texts.items[file->kind == SWAP_FILE_SAVED_SOURCE].size == 0)
        return error_set(error, "it is empty");
    if (file->kind == SWAP_FILE_IMAGE)
        return take_image(compiled, file->texts.items, error);

    struct compiler_output output = {0};
    bool done = source_compile(file, compiled, &output, error)
             && take_image(compiled, &output.image, error);
    compiler_output_free(&output);
    return done;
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
    catalog_free(&compiled->catalog);
    compiled->serial = ++serials;
    conclude(file, compiled, make(file, compiled, &error), &error);
}

static bool link_image(struct compiled_file *compiled, struct error *error)
{
    struct buffer linked = {0};
    struct linker_input input = {.kind = compiled->kind.kind,
                                 .code = {compiled->image.data, compiled->image.size}};
    struct linker_job job = {.inputs = &input,
                             .input_count = 1,
                             .architecture = compiled->architecture,
                             .suffix = compiled->kind.suffix};
    bool done = linker_run(&job, &linked, error);
    buffer_free(&compiled->image);
    compiled->image = linked;
    return done;
}

static bool open_image(struct cubin *cubin, const struct compiled_file *compiled,
                       struct error *error)
{
    return cubin_open(cubin, compiled->image.data, compiled->image.size, error);
}

/* Only a linked cubin can have its variables bound. */
static bool finish(struct compiled_file *compiled, struct error *error)
{
    struct cubin cubin = {.relocatable = true};
    if (compiled->kind.kind == IMAGE_CUBIN && !open_image(&cubin, compiled, error))
        return false;
    if (cubin.relocatable && !(link_image(compiled, error) && open_image(&cubin, compiled, error)))
        return false;
    return catalog_read(&compiled->catalog, &cubin, error);
}

bool compiled_file_finish(struct swap_file *file, struct compiled_file *compiled)
{
    struct error error;
    if (compiled->state == COMPILED_MADE)
        conclude(file, compiled, finish(compiled, &error), &error);
    return compiled->state == COMPILED_READY;
}

void compiled_file_sweep(struct swap_file *file)
{
    for (struct compiled_file *compiled = NULL;
         (compiled = file->compiled) && compiled->version != file->version;) {
        file->compiled = compiled->next;
        array_free(&compiled->templates);
        buffer_free(&compiled->image);
        catalog_free(&compiled->catalog);
        free(compiled);
    }
}
