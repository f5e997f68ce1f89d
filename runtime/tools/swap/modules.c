#include "tools/swap/swap.h"

#include <string.h>

#include "base/io.h"
#include "base/lock.h"
#include "format/saved_source/saved_source.h"

struct map registered_symbols;

/* The newest first. The global lock guards the head, and only the swap lock's holder removes. */
static LIST_HEAD(, module_image) bare_images;

void modules_note_variable(struct cupatch_call *call)
{
    const char *symbol = pointer_argument(call, 3);
    if (!symbol || !symbol_is_tagged(symbol, strlen(symbol)))
        return;
    global_lock();
    map_intern(&registered_symbols, symbol);
    global_unlock();
}

static void take_bare(struct module_image *image, struct device_code code)
{
    static unsigned long count;
    image_contents_read(&image->contents, code);
    global_lock();
    image->number = ++count;
    LIST_INSERT_HEAD(&bare_images, image, link);
    global_unlock();
}

static void take_fatbin(struct module_image *image, struct device_code code, bool lasts)
{
    if (!lasts)
        buffer_append(&image->copy, code.bytes, code.size);
    image->unread = lasts ? code : (struct device_code){image->copy.data, image->copy.size};
}

void modules_note_load(struct module *module, const struct module_load *load)
{
    struct module_image *image = load->stand_in ? NULL : originals_image_of(module);
    if (!image)
        return;
    struct buffer file = {0};
    struct device_code code = {0};
    struct error ignored;
    bool found = load->path
                   ? read_file(&file, load->path)
                   : loaded_image_find(load->given ? load->given : load->image, &code, &ignored);
    code = load->path ? (struct device_code){buffer_text(&file), file.size} : code;
    image->context = module->context;
    if (found && fatbin_size(code) > 0) {
        take_fatbin(image, code, load->given && jit_options_preserve_image(&load->library_options));
    } else if (found) {
        image->hash = load->given ? content_hash(code.bytes, code.size) : 0;
        take_bare(image, code);
    }
    buffer_free(&file);
}

void module_image_read(struct module_image *image)
{
    if (image->unread.size > 0)
        image_contents_read(&image->contents, image->unread);
    image->unread = (struct device_code){0};
    buffer_free(&image->copy);
}

void module_image_free(struct module_image *image)
{
    global_lock();
    if (image->number > 0)
        LIST_REMOVE(image, link);
    global_unlock();
    image_contents_free(&image->contents);
    buffer_free(&image->copy);
    *image = (struct module_image){0};
}

const struct module_image *modules_newest_bare_image(void)
{
    global_lock();
    const struct module_image *newest = LIST_FIRST(&bare_images);
    global_unlock();
    return newest;
}

void module_images_after_fork(void)
{
    LIST_INIT(&bare_images);
}
