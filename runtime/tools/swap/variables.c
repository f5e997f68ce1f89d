#include "tools/swap/swap.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cubin/cubin.h"

struct sharing {
    struct buffer *image;
    struct cubin cubin;
    const struct swap_file *file;
    const struct original_module *module;
    struct buffer *unshared;
};

/* The compiler keeps variables whose every use it has folded, and those that headers define. */
static bool is_used(const struct cubin *cubin, size_t symbol)
{
    for (size_t i = 1; i < cubin->section_count; i++) {
        struct cubin_section table = cubin_section(cubin, i);
        for (size_t j = 0; j < cubin_relocation_count(&table); j++) {
            if (cubin_relocation(&table, j).symbol == symbol)
                return true;
        }
    }
    return false;
}

/* A const table is code rather than state: an edit to it must count. Only its source can tell. */
static bool is_table(const struct sharing *sharing, size_t symbol, const struct name *name)
{
    const struct swap_file *file = sharing->file;
    size_t section = cubin_symbol(&sharing->cubin, symbol).section;
    bool has_value = cubin_section(&sharing->cubin, section).size > 0;
    for (size_t i = 0; has_value && file->kind != SWAP_FILE_IMAGE && i < file->texts.count; i++) {
        if (name_is_const_in(name, buffer_text(&file->texts.items[i])))
            return true;
    }
    return false;
}

/* Headers define empty objects, such as cuda::std::ignore, and constants of their own. */
static bool is_worth_naming(const struct swap_file *file, const struct cubin_variable *variable,
                            const struct name *name)
{
    bool is_empty_object = name->identifier > 0 && variable->size == 1;
    return !is_empty_object && (file->kind == SWAP_FILE_IMAGE || swap_file_mentions(file, name));
}

static bool is_state(const struct sharing *sharing, const struct cubin_variable *variable,
                     const struct name *name)
{
    if (symbol_is_compilers(variable->name) || name_is_template_member(name))
        return false;
    size_t symbol = cubin_find_symbol(&sharing->cubin, variable->name).index;
    return variable->space == CUBIN_CONSTANT
        || (is_used(&sharing->cubin, symbol) && !is_table(sharing, symbol, name));
}

static bool share(const struct sharing *sharing, const struct cubin_variable *variable,
                  const struct name *spelled, struct error *error)
{
    const char *name = buffer_text(&spelled->text);
    uint64_t address = 0;
    size_t size = 0;
    if (!module_find_variable(sharing->module, variable->name, &address, &size)) {
        if (is_worth_naming(sharing->file, variable, spelled))
            buffer_printf(sharing->unshared, "%s%s", sharing->unshared->size ? ", " : "", name);
        return true;
    }
    if (size != variable->size)
        return error_set(error, "its variable %s has %" PRIu64 " bytes, and the program's has %zu",
                         name, variable->size, size);
    return variable->space == CUBIN_CONSTANT
        || cubin_bind(sharing->image, variable->name, address, error);
}

bool variables_share(struct buffer *image, const struct swap_file *file,
                     const struct original_module *module, struct buffer *unshared,
                     struct error *error)
{
    struct sharing sharing = {.image = image, .file = file, .module = module, .unshared = unshared};
    struct cubin_variable variable;
    bool done = cubin_open(&sharing.cubin, image->data, image->size, error);
    for (size_t next = 0; done && cubin_next_variable(&sharing.cubin, &next, &variable);) {
        struct name name;
        name_read(&name, variable.name);
        if (is_state(&sharing, &variable, &name))
            done = share(&sharing, &variable, &name, error);
        name_free(&name);
    }
    return done;
}

static int by_place(const void *one, const void *other)
{
    uint64_t first = ((const struct constant_copy *)one)->to;
    uint64_t second = ((const struct constant_copy *)other)->to;
    return (first > second) - (first < second);
}

/* Neighbours that lie alike in both banks make one copy. Those with no source only part them. */
static void join(struct constant_copies *copies, struct constant_copy *all, size_t count)
{
    if (count > 1)
        qsort(all, count, sizeof *all, by_place);
    for (size_t i = 0; i < count; i++) {
        struct constant_copy run = all[i];
        while (run.from && i + 1 < count && all[i + 1].from
               && all[i + 1].from - run.from == all[i + 1].to - run.to) {
            i++;
            run.size = all[i].to + all[i].size - run.to;
        }
        if (run.from)
            array_push(copies, run);
    }
}

bool variables_list_constants(struct constant_copies *copies, const struct buffer *image,
                              void *handle, const struct original_module *module,
                              struct error *error)
{
    struct cubin cubin;
    struct cubin_variable variable;
    struct constant_copies all = {0};
    bool done = cubin_open(&cubin, image->data, image->size, error);
    for (size_t cursor = 0; done && cubin_next_variable(&cubin, &cursor, &variable);) {
        struct constant_copy copy = {0};
        if (variable.space != CUBIN_CONSTANT)
            continue;
        if (symbol_is_compilers(variable.name)
            || !module_find_variable(module, variable.name, &copy.from, &copy.size))
            copy.from = 0;
        int result = cuda.cuModuleGetGlobal_v2(&copy.to, &copy.size, handle, variable.name);
        if (result != 0)
            done = error_set(error, "its constant %s cannot be found: %s", variable.name,
                             driver_error(result));
        array_push(&all, copy);
    }
    join(copies, all.items, all.count);
    done = done && (!(all.failed || copies->failed) || error_set(error, "out of memory"));
    array_free(&all);
    return done;
}
