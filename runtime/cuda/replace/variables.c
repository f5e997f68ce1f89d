#include "cuda/replace/replace.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "cuda/copies.h"

struct sharing {
    struct buffer *image;
    struct cubin cubin;
    const struct file_code *code;
    struct sharing_notes *notes;
};

/* One of the module's variables. */
struct variable_match {
    uint64_t address;
    size_t size;
    unsigned count; /* of those that have the name */
    char *symbol;   /* for the caller to free */
};

static void try_symbol(struct variable_match *match, const struct program_module *module,
                       const char *symbol)
{
    uint64_t address = 0;
    size_t size = 0;
    if (cuda.cuModuleGetGlobal_v2(&address, &size, module->handle, symbol) != 0
        && (!module->library
            || cuda.cuLibraryGetManaged(&address, &size, module->library, symbol) != 0))
        return;
    free(match->symbol);
    *match = (struct variable_match){address, size, match->count + 1, strdup(symbol)};
}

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

/* In an anonymous namespace, a variable carries the tag that the kernels have. */
static void try_retagged(struct variable_match *match, const struct program_module *module,
                         const char *symbol)
{
    struct buffer other = {0};
    for (const struct program_kernel *kernel = module->kernels; kernel && match->count == 0;
         kernel = kernel->next) {
        buffer_truncate(&other, 0);
        if (symbol_retag(&other, symbol, kernel->symbol))
            try_symbol(match, module, buffer_text(&other));
    }
    buffer_free(&other);
}

/* For an image that is not known, or whose code for this GPU has more than was read. */
static void guess(struct variable_match *match, const struct program_module *module,
                  const char *symbol, const struct name *name)
{
    const char *other = buffer_text(&name->text);
    try_symbol(match, module, symbol);
    if (match->count == 0 && strcmp(other, symbol) != 0)
        try_symbol(match, module, other);
    for (size_t cursor = 0; match->count == 0 && module->registered
                            && (other = map_next(module->registered, &cursor, NULL));) {
        if (has_text(other, name))
            try_symbol(match, module, other);
    }
    try_retagged(match, module, symbol);
}

/* Finds the module's variable that has the source name of `symbol`. Files that were linked together
 * may each have a private one. */
static struct variable_match find_variable(const struct program_module *module, const char *symbol)
{
    struct variable_match match = {0};
    struct variable_match exact = {0};
    struct name name;
    name_read(&name, symbol);
    ARRAY_EACH (other, &module->contents->variables) {
        if (strcmp(*other, symbol) == 0)
            try_symbol(&exact, module, symbol);
        else if (has_text(*other, &name))
            try_symbol(&match, module, *other);
    }
    if (match.count > 1)
        try_retagged(&exact, module, symbol);
    if (exact.count > 0) {
        free(match.symbol);
        match = (struct variable_match){exact.address, exact.size, 1, exact.symbol};
    }
    if (match.count == 0)
        guess(&match, module, symbol, &name);
    name_free(&name);
    return match;
}

/* The compiler keeps variables whose every use it has folded. */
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

/* Headers define empty objects, such as cuda::std::ignore, and constants with reserved names. */
static bool is_worth_naming(const struct cubin_variable *variable, const struct name *name)
{
    bool is_empty_object = name->identifier > 0 && variable->size == 1;
    return !is_empty_object && !text_starts_with(buffer_text(&name->text) + name->identifier, "__");
}

static bool is_state(const struct sharing *sharing, const struct cubin_variable *variable,
                     const struct name *name)
{
    if (symbol_is_compilers(variable->name) || name_is_template_member(name)
        || tables_have(&sharing->code->tables, name))
        return false;
    size_t symbol = cubin_find_symbol(&sharing->cubin, variable->name).index;
    return variable->space == CUBIN_CONSTANT || is_used(&sharing->cubin, symbol);
}

static void note(struct buffer *list, const char *name)
{
    buffer_printf(list, "%s%s", list->size ? ", " : "", name);
}

static bool share(const struct sharing *sharing, const struct cubin_variable *variable,
                  const struct name *spelled, struct variable_match match, struct error *error)
{
    const char *name = buffer_text(&spelled->text);
    bool doubtful = tables_have(&sharing->code->doubtful, spelled);
    if (match.count == 0 || (doubtful && match.size != variable->size)) {
        if (is_worth_naming(variable, spelled))
            note(&sharing->notes->unshared, name);
        return true;
    }
    if (match.count > 1)
        return error_set(error,
                         "the program's module has %u variables named %s, in different files",
                         match.count, name);
    if (match.size != variable->size)
        return error_set(error, "its variable %s has %" PRIu64 " bytes, and the program's has %zu",
                         name, variable->size, match.size);
    if (doubtful)
        note(&sharing->notes->doubtful, name);
    struct shared_variable *shared = match.symbol ? array_extend(&sharing->notes->shared, 1) : NULL;
    if (shared)
        *shared = (struct shared_variable){strdup(variable->name), strdup(match.symbol), match.size,
                                           variable->space == CUBIN_CONSTANT};
    if (!shared || !shared->symbol || !shared->owner_symbol)
        return error_set(error, "out of memory");
    return shared->is_constant || cubin_bind(sharing->image, variable->name, match.address, error);
}

bool variables_share(struct buffer *image, const struct file_code *code,
                     const struct program_module *module, struct sharing_notes *notes,
                     struct error *error)
{
    struct sharing sharing = {.image = image, .code = code, .notes = notes};
    struct cubin_variable variable;
    buffer_append(image, code->image.data, code->image.size);
    if (image->failed || code->kind.kind == IMAGE_PTX)
        return !image->failed || error_set(error, "out of memory");
    bool done = cubin_open(&sharing.cubin, image->data, image->size, error);
    for (size_t next = 0; done && cubin_next_variable(&sharing.cubin, &next, &variable);) {
        struct name name;
        name_read(&name, variable.name);
        if (is_state(&sharing, &variable, &name)) {
            struct variable_match match = find_variable(module, variable.name);
            done = share(&sharing, &variable, &name, match, error);
            free(match.symbol);
        }
        name_free(&name);
    }
    return done;
}

void sharing_notes_report(const struct sharing_notes *notes, const char *path)
{
    if (notes->unshared.size > 0)
        message("%s: the program's module has no %s, so the replacement starts with its own", path,
                notes->unshared.data);
    if (notes->doubtful.size > 0)
        message("%s: %s keeps the program's value, since its address is passed on; to edit it as a "
                "const table, declare it outside the function",
                path, notes->doubtful.data);
}

void sharing_notes_free(struct sharing_notes *notes)
{
    ARRAY_EACH (shared, &notes->shared) {
        free(shared->symbol);
        free(shared->owner_symbol);
    }
    array_free(&notes->shared);
    buffer_free(&notes->unshared);
    buffer_free(&notes->doubtful);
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

bool variables_list_constants(struct constant_copies *copies, const struct file_code *code,
                              void *handle, const struct program_module *module,
                              struct error *error)
{
    struct cubin cubin;
    struct cubin_variable variable;
    struct constant_copies all = {0};
    if (code->kind.kind == IMAGE_PTX)
        return true;
    bool done = cubin_open(&cubin, code->image.data, code->image.size, error);
    for (size_t cursor = 0; done && cubin_next_variable(&cubin, &cursor, &variable);) {
        struct constant_copy copy = {0};
        if (variable.space != CUBIN_CONSTANT)
            continue;
        if (!symbol_is_compilers(variable.name)) {
            struct variable_match match = find_variable(module, variable.name);
            copy.from = match.size == variable.size ? match.address : 0;
            free(match.symbol);
        }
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

bool variables_have_constant(const struct file_code *code, const char *symbol)
{
    struct cubin cubin;
    struct cubin_variable variable;
    struct error ignored;
    struct name name;
    name_read(&name, symbol);
    bool found = false;
    bool is_cubin = cubin_open(&cubin, code->image.data, code->image.size, &ignored);
    for (size_t cursor = 0; is_cubin && !found && cubin_next_variable(&cubin, &cursor, &variable);)
        found = variable.space == CUBIN_CONSTANT && has_text(variable.name, &name);
    name_free(&name);
    return found;
}

/* The gaps between its rows count as written. */
bool constants_are_written(const struct constant_copies *copies, const struct copy *write)
{
    const struct copy_end *to = &write->to;
    if (to->type == CU_MEMORYTYPE_ARRAY || copy_bytes(write) == 0)
        return false;
    uint64_t pitch = to->pitch ? to->pitch : to->x + write->width;
    uint64_t rows = to->height ? to->height : to->y + write->height;
    uint64_t start = to->place + (to->z * rows + to->y) * pitch + to->x;
    uint64_t end = start + ((write->depth - 1) * rows + write->height - 1) * pitch + write->width;
    ARRAY_EACH (copy, copies) {
        if (start < copy->from + copy->size && copy->from < end)
            return true;
    }
    return false;
}
