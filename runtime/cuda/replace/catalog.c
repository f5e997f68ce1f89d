#include "cuda/replace/replace.h"

#include <stdlib.h>
#include <string.h>

/* It takes the parameters over. */
static bool add_entry(struct catalog *catalog, const char *symbol,
                      struct cubin_parameters *parameters)
{
    struct catalog_entry *entry = array_extend(&catalog->entries, 1);
    if (!entry)
        return false;
    entry->symbol = strdup(symbol);
    name_read(&entry->name, symbol);
    entry->parameters = *parameters;
    *parameters = (struct cubin_parameters){0};
    return entry->symbol && !entry->name.text.failed && !entry->parameters.failed;
}

static bool index_entries(struct catalog *catalog, bool whole, struct error *error)
{
    for (size_t i = catalog->entries.count; whole && i-- > 0;) {
        struct catalog_entry *entry = &catalog->entries.items[i];
        entry->next = map_get(&catalog->by_name, name_key(&entry->name));
        whole = map_put(&catalog->by_name, name_key(&entry->name), entry);
    }
    if (!whole)
        catalog_free(catalog);
    return whole || error_set(error, "out of memory");
}

bool catalog_read(struct catalog *catalog, const struct cubin *cubin, struct error *error)
{
    struct cubin_kernels kernels = {0};
    struct cubin_parameters parameters = {0};
    cubin_kernels(cubin, &kernels);
    bool whole = !kernels.failed;
    for (size_t i = 0; whole && i < kernels.count; i++) {
        cubin_parameters(cubin, &kernels.items[i], &parameters);
        whole = add_entry(catalog, kernels.items[i].name, &parameters);
    }
    array_free(&parameters);
    array_free(&kernels);
    return index_entries(catalog, whole, error);
}

bool catalog_read_ptx(struct catalog *catalog, const struct buffer *ptx, struct error *error)
{
    struct image_contents contents = {0};
    image_contents_read(&contents, (struct device_code){buffer_text(ptx), ptx->size});
    bool whole = !contents.kernels.failed;
    ARRAY_EACH (kernel, &contents.kernels)
        whole = whole && add_entry(catalog, kernel->symbol, &kernel->parameters);
    image_contents_free(&contents);
    return index_entries(catalog, whole, error);
}

void catalog_free(struct catalog *catalog)
{
    ARRAY_EACH (entry, &catalog->entries) {
        free(entry->symbol);
        name_free(&entry->name);
        array_free(&entry->parameters);
        ARRAY_EACH (namesake, &entry->namesakes)
            free(namesake->source);
        array_free(&entry->namesakes);
    }
    array_free(&catalog->entries);
    map_free(&catalog->by_name);
    catalog->launched = catalog->reversals = 0;
}

/* The next entry whose name is alike; after NULL, the first. */
static struct catalog_entry *next_alike(const struct catalog *catalog, const struct name *name,
                                        const struct catalog_entry *after)
{
    struct catalog_entry *entry = after ? after->next : map_get(&catalog->by_name, name_key(name));
    while (entry && !names_are_alike(&entry->name, name))
        entry = entry->next;
    return entry;
}

static bool has_layout(const struct catalog_entry *entry, const struct program_kernel *kernel)
{
    if (kernel->parameter_count != entry->parameters.count)
        return kernel->parameter_count == UNKNOWN_PARAMETERS;
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        struct cubin_parameter one = entry->parameters.items[i];
        struct cubin_parameter other = kernel->parameters[i];
        bool is_placed = one.offset != UNKNOWN_OFFSET && other.offset != UNKNOWN_OFFSET;
        if (one.size != other.size || (is_placed && one.offset != other.offset))
            return false;
    }
    return true;
}

struct catalog_entry *catalog_find(const struct catalog *catalog,
                                   const struct program_kernel *kernel)
{
    struct catalog_entry *found = NULL;
    for (struct catalog_entry *entry = NULL; (entry = next_alike(catalog, &kernel->name, entry));) {
        if (names_match(&entry->name, &kernel->name) && has_layout(entry, kernel)
            && (!found || strcmp(entry->symbol, kernel->symbol) == 0))
            found = entry;
    }
    return found;
}

static void describe(struct buffer *out, const struct name *name,
                     const struct cubin_parameter *parameters, size_t count)
{
    buffer_puts(out, buffer_text(&name->text));
    if (count == UNKNOWN_PARAMETERS)
        return;
    buffer_printf(out, ", which takes %s", count ? "" : "0");
    for (size_t i = 0, end = 0; i < count; end = parameters[i].offset + parameters[i].size, i++) {
        buffer_printf(out, "%s%u", i > 0 ? "+" : "", parameters[i].size);
        if (i > 0 && parameters[i].offset != end && parameters[i].offset != UNKNOWN_OFFSET)
            buffer_printf(out, "@%u", parameters[i].offset);
    }
    buffer_puts(out, " bytes");
}

static enum fit misfit(const struct catalog_entry *entry, const struct program_kernel *kernel,
                       struct error *error)
{
    struct buffer text = {0};
    describe(&text, &entry->name, entry->parameters.items, entry->parameters.count);
    buffer_puts(&text, ", cannot replace ");
    describe(&text, &kernel->name, kernel->parameters, kernel->parameter_count);
    error_format(error, "the parameters differ: %s", buffer_text(&text));
    buffer_free(&text);
    return FIT_BAD;
}

/* An entry that serves one overload is no failed attempt at another. */
static bool is_in_use(const struct catalog *catalog, const struct catalog_entry *entry,
                      const struct program_module *module)
{
    const struct program_kernel *kernel = module->kernels;
    while (kernel && catalog_find(catalog, kernel) != entry)
        kernel = kernel->next;
    return kernel != NULL;
}

enum fit catalog_fit(const struct catalog *catalog, const struct program_module *module,
                     unsigned long known, struct error *error)
{
    enum fit fit = FIT_NONE;
    for (const struct program_kernel *kernel = module->kernels; kernel && kernel->number > known;
         kernel = kernel->next) {
        if (catalog_find(catalog, kernel)) {
            fit = FIT_GOOD;
            continue;
        }
        for (const struct catalog_entry *entry = NULL;
             (entry = next_alike(catalog, &kernel->name, entry));) {
            if (!is_in_use(catalog, entry, module))
                return misfit(entry, kernel, error);
        }
    }
    return fit;
}

bool catalog_names(const struct catalog *catalog, const struct name *name)
{
    return next_alike(catalog, name, NULL) != NULL;
}

bool catalog_names_any(const struct catalog *catalog, const struct program_module *module,
                       unsigned long known)
{
    const struct program_kernel *kernel = module->kernels;
    while (kernel && kernel->number > known && !catalog_names(catalog, &kernel->name))
        kernel = kernel->next;
    return kernel && kernel->number > known;
}

bool catalog_note_launch(struct catalog *catalog, const struct program_kernel *kernel)
{
    for (struct catalog_entry *entry = NULL; (entry = next_alike(catalog, &kernel->name, entry));) {
        catalog->launched += !entry->launched;
        entry->launched = true;
    }
    return catalog_names(catalog, &kernel->name);
}
