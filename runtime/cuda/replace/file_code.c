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
    code->kind.kind = IMAGE_CUBIN;
    return done;
}

static bool open_image(struct cubin *cubin, const struct file_code *code, struct error *error)
{
    return cubin_open(cubin, code->image.data, code->image.size, error);
}

static bool is_relocatable(const struct file_code *code)
{
    struct cubin cubin;
    struct error ignored;
    return open_image(&cubin, code, &ignored) && cubin.relocatable;
}

/* Only a linked cubin can have its variables bound. */
bool file_code_needs_linker(const struct file_code *code)
{
    struct ptx_text rest = {buffer_text(&code->image), code->image.size};
    struct ptx_variable variable;
    while (code->kind.kind == IMAGE_PTX && ptx_next_variable(&rest, &variable)) {
        if (memmem(rest.start, rest.size, variable.name.start, variable.name.size))
            return true;
    }
    return is_relocatable(code);
}

bool file_code_finish(struct file_code *code, struct error *error)
{
    struct cubin cubin;
    if (code->kind.kind == IMAGE_PTX)
        return catalog_read_ptx(&code->catalog, &code->image, error);
    return open_image(&cubin, code, error) && catalog_read(&code->catalog, &cubin, error);
}

bool file_code_link(struct file_code *code, struct error *error)
{
    bool is_linked = code->kind.kind == IMAGE_CUBIN && !is_relocatable(code);
    return (is_linked || link_image(code, error)) && file_code_finish(code, error);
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
