#include "tools/device_malloc/device_malloc.h"

#include "base/io.h"

#define MAX_LIBRARY_OPTIONS 16

/* Without the program's promise that the image will last, the driver keeps a copy. */
static int load_image(const struct module_load *load, const void *image)
{
    int names[MAX_LIBRARY_OPTIONS];
    void *values[MAX_LIBRARY_OPTIONS];
    struct module_load changed = *load;
    struct jit_options *kept = &changed.library_options;
    const struct jit_options *given = &load->library_options;
    *kept = (struct jit_options){0, names, values};
    for (unsigned i = 0; given->names && given->values && i < given->count; i++) {
        if (given->names[i] != CU_LIBRARY_BINARY_IS_PRESERVED
            && kept->count < MAX_LIBRARY_OPTIONS) {
            names[kept->count] = given->names[i];
            values[kept->count++] = given->values[i];
        }
    }
    changed.path = NULL;
    changed.image = image;
    return module_load(&changed);
}

static void unload(const struct module_load *load)
{
    struct module *module = object_of(KIND_MODULE, *load->handle);
    if (module)
        module_unload(module);
}

static bool load_rebound(const struct module_load *load, struct rebinding *rebinding)
{
    if (!driver_did(load_image(load, rebinding->image.data), "load it once it is rebound",
                    &rebinding->error))
        return false;
    if (contexts_add_module(object_of(KIND_MODULE, *load->handle), rebinding->twin_devices))
        return true;
    unload(load);
    return error_set(&rebinding->error, "out of memory");
}

/* An image that the driver refuses anyway is the program's affair, and gets no message. */
static int load_original(const struct module_load *load, const struct rebinding *rebinding)
{
    static const char *const outcomes[] = {
        [ADMITTED] = "its calls are not counted",
        [SWITCHED_OFF] = "every module keeps the original malloc and free",
        [DENIED] = "loading it fails, so that no allocator frees the other's memory",
    };
    int status = load_image(load, rebinding->address);
    if (status != 0)
        return status;
    const char *name = buffer_text(&rebinding->name);
    const char *cause = rebinding->error.text;
    if (rebinding->verdict == UNREADABLE) {
        message("CUPATCH_DEVICE_MALLOC: %s cannot be read: %s; if it allocates, it keeps the "
                "original malloc and free",
                name, cause);
        return 0;
    }

    enum admission admission = contexts_admit_original();
    if (rebinding->verdict == NO_WRAPPER)
        message("CUPATCH_DEVICE_MALLOC: the wrapper cannot be used: %s; %s", cause,
                outcomes[admission]);
    else
        message("CUPATCH_DEVICE_MALLOC: %s cannot be rebound: %s; %s", name, cause,
                outcomes[admission]);
    if (admission != DENIED)
        return 0;
    unload(load);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static void load_in_place(struct module_load *load, const void *address)
{
    struct rebinding rebinding = {address, load->is_library, .options = load->jit};
    rebind(&rebinding);
    if (rebinding.verdict != LEFT_ALONE) {
        bool rebound = rebinding.verdict == REBOUND && load_rebound(load, &rebinding);
        load->result = rebound ? 0 : load_original(load, &rebinding);
        load->answered = true;
    }
    rebinding_free(&rebinding);
}

/* The driver knows a file's size, and refuses one that is cut short. */
static bool is_whole(const struct buffer *file)
{
    struct device_images images = {0};
    struct error ignored;
    bool whole =
        device_images_list((struct device_code){buffer_text(file), file->size}, &images, &ignored);
    array_free(&images);
    return whole;
}

void load_rebound_if_needed(struct module_load *load)
{
    if (!contexts_note_load())
        return;
    struct buffer file = {0};
    int mode = driver_relax_capture();
    if (!load->path)
        load_in_place(load, load->image);
    else if (read_file(&file, load->path) && is_whole(&file))
        load_in_place(load, file.data);
    driver_restore_capture(mode);
    buffer_free(&file);
}
