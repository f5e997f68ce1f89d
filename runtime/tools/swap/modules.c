#include "tools/swap/swap.h"

#include <string.h>

#include "base/lock.h"
#include "base/text.h"
#include "format/saved_source/saved_source.h"

/* Variables in anonymous namespaces, and the like: no other compilation names them the same. */
static struct map tagged_symbols;

static bool has_text(const char *symbol, const struct name *wanted)
{
    size_t length = wanted->arguments - wanted->identifier;
    if (!memmem(symbol, strlen(symbol), buffer_text(&wanted->text) + wanted->identifier, length))
        return false;
    struct name name;
    name_read(&name, symbol);
    bool same = strcmp(buffer_text(&name.text), buffer_text(&wanted->text)) == 0;
    name_free(&name);
    return same;
}

/* A function's static variables are not registered, but carry the tag that the kernels have. */
static bool find_retagged(const struct original_module *module, const char *symbol,
                          uint64_t *address, size_t *size)
{
    struct buffer other = {0};
    bool found = false;
    for (const struct original *original = module->originals; original && !found;
         original = original->next) {
        buffer_truncate(&other, 0);
        found = symbol_retag(&other, symbol, original->symbol)
             && cuda.cuModuleGetGlobal_v2(address, size, module->handle, buffer_text(&other)) == 0;
    }
    buffer_free(&other);
    return found;
}

bool module_find_variable(const struct original_module *module, const char *symbol,
                          uint64_t *address, size_t *size)
{
    if (cuda.cuModuleGetGlobal_v2(address, size, module->handle, symbol) == 0)
        return true;

    struct name name;
    name_read(&name, symbol);
    const char *text = buffer_text(&name.text);
    bool found = strcmp(text, symbol) != 0
              && cuda.cuModuleGetGlobal_v2(address, size, module->handle, text) == 0;
    const char *other = NULL;
    for (size_t cursor = 0; !found && (other = map_next(&tagged_symbols, &cursor, NULL));)
        found = has_text(other, &name)
             && cuda.cuModuleGetGlobal_v2(address, size, module->handle, other) == 0;
    name_free(&name);
    return found || find_retagged(module, symbol, address, size);
}

static void note_symbol(const char *symbol, size_t length)
{
    struct buffer text = {0};
    buffer_append(&text, symbol, length);
    global_lock();
    map_intern(&tagged_symbols, buffer_text(&text));
    global_unlock();
    buffer_free(&text);
}

/* In PTX and in a cubin's strings alike, a symbol is a run of such characters. */
static void note_symbols_in(struct device_code image)
{
    const char *bytes = image.bytes;
    if (!symbol_is_tagged(bytes, image.size))
        return;
    for (size_t at = 0, end = 0; at < image.size; at = end + 1) {
        for (end = at; end < image.size && text_is_in_name(bytes[end]);)
            end++;
        if (bytes[at] == '_' && symbol_is_tagged(bytes + at, end - at))
            note_symbol(bytes + at, end - at);
    }
}

void modules_note_variable(struct cupatch_call *call)
{
    const char *symbol = pointer_argument(call, 3);
    if (symbol && symbol_is_tagged(symbol, strlen(symbol)))
        note_symbol(symbol, strlen(symbol));
}

void modules_note_load(struct module *module, const struct module_load *load)
{
    struct device_code image;
    if (load->given && bare_image_find(load->given, &image)) {
        originals_note_image_hash(module, content_hash(image.bytes, image.size));
        note_symbols_in(image);
    }
}
