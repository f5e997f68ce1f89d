#include "tools/swap/swap.h"

#include <stdlib.h>
#include <string.h>

bool catalog_read(struct catalog *catalog, const struct cubin *cubin, struct error *error)
{
    struct cubin_kernels kernels = {0};
    cubin_kernels(cubin, &kernels);
    bool failed = kernels.failed;
    for (size_t i = 0; !failed && i < kernels.count; i++) {
        struct cubin_kernel kernel = kernels.items[i];
        struct catalog_entry *entry = array_extend(&catalog->entries, 1);
        if (entry) {
            entry->symbol = strdup(kernel.name);
            name_read(&entry->name, kernel.name);
            cubin_parameters(cubin, &kernel, &entry->parameters);
        }
        failed = !entry || !entry->symbol || entry->name.text.failed || entry->parameters.failed;
    }
    array_free(&kernels);
    for (size_t i = catalog->entries.count; !failed && i-- > 0;) {
        struct catalog_entry *entry = &catalog->entries.items[i];
        entry->next = map_get(&catalog->by_name, name_key(&entry->name));
        failed = !map_put(&catalog->by_name, name_key(&entry->name), entry);
    }
    if (failed)
        catalog_free(catalog);
    return !failed || error_set(error, "out of memory");
}

void catalog_free(struct catalog *catalog)
{
    ARRAY_EACH (entry, &catalog->entries) {
        free(entry->symbol);
        name_free(&entry->name);
        array_free(&entry->parameters);
    }
    array_free(&catalog->entries);
    map_free(&catalog->by_name);
    catalog->launched = catalog->noted = 0;
}

/* The next entry whose name is like the original's; after NULL, the first. */
static struct catalog_entry *next_alike(const struct catalog *catalog,
                                        const struct original *original,
                                        const struct catalog_entry *after)
{
    struct catalog_entry *entry =
        after ? after->next : map_get(&catalog->by_name, name_key(&original->name));
    while (entry && !names_are_alike(&entry->name, &original->name))
        entry = entry->next;
    return entry;
}

static bool has_layout(const struct catalog_entry *entry, const struct original *original)
{
    size_t count = entry->parameters.count;
    return count == original->parameters->count
        && (count == 0
            || memcmp(entry->parameters.items, original->parameters->places,
                      count * sizeof *entry->parameters.items)
                   == 0);
}

const struct catalog_entry *catalog_find(const struct catalog *catalog,
                                         const struct original *original)
{
    const struct catalog_entry *found = NULL;
    for (const struct catalog_entry *entry = NULL;
         (entry = next_alike(catalog, original, entry));) {
        if (names_match(&entry->name, &original->name) && has_layout(entry, original)
            && (!found || strcmp(entry->symbol, original->symbol) == 0))
            found = entry;
    }
    return found;
}

static void describe(struct buffer *out, const struct name *name,
                     const struct cubin_parameter *parameters, size_t count)
{
    buffer_printf(out, "%s, which takes %s", buffer_text(&name->text), count ? "" : "0");
    for (size_t i = 0, end = 0; i < count; end = parameters[i].offset + parameters[i].size, i++) {
        buffer_printf(out, "%s%u", i > 0 ? "+" : "", parameters[i].size);
        if (i > 0 && parameters[i].offset != end)
            buffer_printf(out, "@%u", parameters[i].offset);
    }
    buffer_puts(out, " bytes");
}

static enum fit misfit(const struct catalog_entry *entry, const struct original *original,
                       struct error *error)
{
    struct buffer text = {0};
    describe(&text, &entry->name, entry->parameters.items, entry->parameters.count);
    buffer_puts(&text, ", cannot replace ");
    describe(&text, &original->name, original->parameters->places, original->parameters->count);
    error_format(error, "the parameters differ: %s", buffer_text(&text));
    buffer_free(&text);
    return FIT_BAD;
}

/* An entry that serves one overload is no failed attempt at another. */
static bool is_in_use(const struct catalog *catalog, const struct catalog_entry *entry,
                      const struct original_module *module)
{
    const struct original *original = module->originals;
    while (original && catalog_find(catalog, original) != entry)
        original = original->next;
    return original != NULL;
}

enum fit catalog_fit(const struct catalog *catalog, const struct original_module *module,
                     unsigned long known, struct error *error)
{
    enum fit fit = FIT_NONE;
    for (const struct original *original = module->originals; original && original->number > known;
         original = original->next) {
        if (catalog_find(catalog, original)) {
            fit = FIT_GOOD;
            continue;
        }
        for (const struct catalog_entry *entry = NULL;
             (entry = next_alike(catalog, original, entry));) {
            if (!is_in_use(catalog, entry, module))
                return misfit(entry, original, error);
        }
    }
    return fit;
}

bool catalog_names_any(const struct catalog *catalog, const struct original_module *module,
                       unsigned long known)
{
    const struct original *original = module->originals;
    while (original && original->number > known && !next_alike(catalog, original, NULL))
        original = original->next;
    return original && original->number > known;
}

size_t catalog_note_launches(struct catalog *catalog)
{
    const struct original *newest = LIST_FIRST(&launched.originals);
    for (const struct original *original = newest; original && original->number > catalog->noted;
         original = LIST_NEXT(original, link)) {
        for (struct catalog_entry *entry = NULL; (entry = next_alike(catalog, original, entry));) {
            catalog->launched += !entry->launched;
            entry->launched = true;
        }
    }
    if (newest && newest->number > catalog->noted)
        catalog->noted = newest->number;
    return catalog->launched;
}
