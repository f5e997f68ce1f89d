#include "cuda/replace/replace.h"

#include <string.h>

#include "cuda/linker.h"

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

bool file_code_take(struct file_code *code, const struct buffer *content, struct error *error)
{
    struct device_code bytes = {buffer_text(content), content->size};
    if (!device_image_choose(bytes, code->architecture, &code->kind, error))
        return explain_misfit(bytes, error);
    if (!device_image_unpack(&code->kind, &code->image, error))
        return false;
    if (!code->source) {
        struct image_contents contents = {0};
        image_contents_read(&contents, (struct device_code){code->image.data, code->image.size});
        code->source = contents.source;
        contents.source = NULL;
        image_contents_free(&contents);
    }
    return true;
}

static bool link_image(struct file_code *code, struct error *error)
{
    struct buffer linked = {0};
    struct linker_input input = {.kind = code->kind.kind,
                                 .code = {code->image.data, code->image.size}};
    struct linker_job job = {.inputs = &input,
                             .input_count = 1,
                             .architecture = code->architecture,
                             .suffix = code->kind.suffix};
    bool done = linker_run(&job, &linked, error);
    buffer_free(&code->image);
    code->image = linked;
    return done;
}

static bool open_image(struct cubin *cubin, const struct file_code *code, struct error *error)
{
    return cubin_open(cubin, code->image.data, code->image.size, error);
}

/* Only a linked cubin can have its variables bound. */
bool file_code_link(struct file_code *code, struct error *error)
{
    struct cubin cubin = {.relocatable = true};
    if (code->kind.kind == IMAGE_CUBIN && !open_image(&cubin, code, error))
        return false;
    if (cubin.relocatable && !(link_image(code, error) && open_image(&cubin, code, error)))
        return false;
    return catalog_read(&code->catalog, &cubin, error);
}

void file_code_free(struct file_code *code)
{
    buffer_free(&code->image);
    free(code->source);
    map_free(&code->tables);
    map_free(&code->doubtful);
    catalog_free(&code->catalog);
    *code = (struct file_code){.architecture = code->architecture};
}
