/*
 * The libraries that cupatch loads for the user, and that there is one copy of each. The program
 * may have loaded the same library itself, or may open it later to turn a switch. A stored one is
 * a copy under another name, which the loader would take for a second library.
 */
#include "attach/internal.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory_file.h"
#include "base/text.h"
#include "format/library_names.h"

static struct hook_library *_Atomic first;
static _Thread_local struct hook_library *opening;
static _Thread_local const char *opening_path; /* as the loader is given it */

struct hook_library *hook_libraries(void)
{
    return first;
}

bool hooks_have_code_at(uintptr_t address)
{
    const struct hook_library *library = first;
    while (library && !dso_segment(library->dso, (const void *)address))
        library = library->next;
    return library != NULL;
}

static void join(struct hook_library *library, struct dso *dso)
{
    library->dso = dso;
    library->is_shim = library->layer && !dso_find(dso, CUPATCH_ENTRY_POINT, NULL);
    dso->hook = library;
    struct hook_library *_Atomic *place = &first;
    while (*place)
        place = &(*place)->next;
    *place = library;
}

/* A hook library must be known before its constructors, where shims look up what they call. */
void hook_library_recognize(struct dso *dso)
{
    const char *name = opening && strchr(opening_path, '/') ? dso->path : basename(dso->path);
    if (opening && !opening->dso && strcmp(name, opening_path) == 0)
        join(opening, dso);
}

/* A stored library is called STEM-HASH.so, after the STEM.so that it is a copy of. */
static bool is_named_after(const char *stored, const char *original)
{
    char stem[NAME_MAX + 1];
    const char *name = basename(original);
    const char *end = strstr(name, ".so");
    snprintf(stem, sizeof stem, "%.*s", end ? (int)(end - name) : NAME_MAX, name);
    return library_is_named(basename(stored), stem) && basename(stored)[strlen(stem)] == '-';
}

bool hook_library_is_repeated(const char *path)
{
    const struct hook_library *library = first;
    while (library
           && !(is_named_after(path, library->path) && files_are_equal(library->path, path)))
        library = library->next;
    return library != NULL;
}

/* Takes over a DSO that the program has loaded. Its constructors may be still to come. */
static bool adopt(struct hook_library *library, struct dso *dso)
{
    if ((dso->api && library->layer) || dso->kind == DSO_IGNORED)
        return false;
    join(library, dso);
    if (library->layer) {
        dso->kind = DSO_CALLER;
        provider_pass_over(dso);
    }
    imports_retarget_all();
    return true;
}

static void prefer_loaded_copy(void *context)
{
    struct hook_library *library = context;
    struct dso *dso = strchr(library->path, '/') ? process_dsos() : NULL;
    while (
        dso
        && (dso->hook || is_memory_file(dso->path) || !files_are_equal(dso->path, library->path)))
        dso = dso->next;
    library->path = strdup(dso ? dso->path : library->path);
    if (dso && library->path)
        adopt(library, dso);
}

struct hook_opening {
    struct hook_library *library;
    const struct link_map *map;
    struct error *error;
    bool refused;
};

static void take_dso(void *context)
{
    struct hook_opening *it = context;
    struct dso *dso = process_dso_at(it->map->l_ld);
    it->refused = dso && !dso->hook && !adopt(it->library, dso);
    if (it->refused)
        error_format(it->error, "it is the program's own %s, so it cannot be a hook too",
                     dso->soname);
}

/* The loader needs a real file for one that is carried. */
static bool open_file(struct hook_library *library, struct error *error)
{
    const struct carried_file *carried = carried_file(library->path);
    struct buffer path = {0};
    int fd = -1;
    if (carried)
        fd = memory_file_create(basename(carried->path), carried->bytes, carried->size, &path);

    opening = library;
    opening_path = carried ? buffer_text(&path) : library->path;
    struct hook_opening it = {.library = library, .error = error};
    if (carried && fd < 0)
        error_format(error, "it cannot be unpacked to a file in memory: %m");
    else
        it.map = hook_file_open(opening_path, library->layer != NULL, error);
    if (it.map)
        process_with_dsos(take_dso, &it);
    else if (fd >= 0)
        close(fd);
    opening = NULL;
    buffer_free(&path);
    return it.map && !it.refused;
}

bool hook_library_open(const char *path, struct layer *layer, struct hook_library **opened,
                       struct error *error)
{
    struct hook_library *library = malloc(sizeof *library);
    if (library) {
        *library = (struct hook_library){.path = path, .layer = layer};
        process_with_dsos(prefer_loaded_copy, library);
    }
    if (!library || !library->path) {
        free(library);
        return error_set(error, "out of memory");
    }

    bool done = open_file(library, error);
    *opened = library->dso ? library : NULL;
    if (!*opened) {
        free((void *)library->path);
        free(library);
    }
    return done;
}

/* Whether a file has the very name that a stored shim had. The loader itself goes by sonames. */
static bool is_namesake(const struct hook_library *library, const char *path)
{
    return library->is_shim && text_ends_with(path, ".so") && is_named_after(library->path, path)
        && !library_api(basename(path));
}

/* A bare name is searched for in ways that depend on the caller, so there the name must decide. A
 * shim that opens its own name means the library that it wraps. */
const char *hook_library_in_place_of(const char *path, const struct hook_library *caller)
{
    for (const struct hook_library *library = first; library; library = library->next) {
        const char *file = is_memory_file(library->dso->path) ? library->path : library->dso->path;
        if (strchr(path, '/') ? files_are_equal(path, file)
                              : library != caller && is_namesake(library, path))
            return library->dso->path;
    }
    return path;
}

void hook_library_check_second_copy(const struct dso *dso)
{
    for (const struct hook_library *library = first; library; library = library->next) {
        if (!dso->hook && is_namesake(library, dso->path))
            missed(dso->path, "the program has loaded it beside the hook of that name, and the two "
                              "share no state; store this very file, or name it in CUPATCH_HOOKS");
    }
}
