#include "attach/internal.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/io.h"

/* More than the loader's record of a DSO has before its scopes, in words. */
#define LINK_MAP_WORDS 160

static const struct link_map *first_map;
static lookup_function libc_dlsym; /* an interposer must not be asked our questions */

void scope_begin(void)
{
    Dl_info unused;
    dladdr1(&first_map, &unused, (void **)&first_map, RTLD_DL_LINKMAP);
    while (first_map && first_map->l_prev)
        first_map = first_map->l_prev;
}

bool scope_is_global(const void *handle)
{
    return handle == RTLD_DEFAULT || handle == first_map;
}

static const struct dso_list *needed_by(struct dso *dso)
{
    bool listed = dso->needed.count > 0 || !dso->dynamic;
    for (const Elf64_Dyn *entry = dso->dynamic; !listed && entry->d_tag != DT_NULL; entry++) {
        struct dso *needed = entry->d_tag == DT_NEEDED
                               ? process_dso_named(basename(dso->strings + entry->d_un.d_val))
                               : NULL;
        if (needed)
            array_push(&dso->needed, needed);
    }
    return &dso->needed;
}

/* Appends `root` and all that it needs, breadth first as the loader searches, each DSO once. */
static void search_list_add(struct dso_list *list, struct dso *root)
{
    size_t next = list->count;
    root->marked = root->marked || array_push(list, root);
    while (next < list->count) {
        const struct dso_list *needs = needed_by(list->items[next++]);
        ARRAY_EACH (needed, needs)
            (*needed)->marked = (*needed)->marked || array_push(list, *needed);
    }
}

static void search_list_free(struct dso_list *list)
{
    ARRAY_EACH (listed, list)
        (*listed)->marked = false;
    array_free(list);
}

static bool any_initial(const struct dso *from)
{
    while (from && !from->initial)
        from = from->next;
    return from != NULL;
}

/* The initial DSOs are the program, all that they need, and the preloaded libraries. Nothing names
 * those, but they stand before one that is needed. */
void scope_mark_initial(void)
{
    for (struct dso *dso = process_dsos(); dso && !libc_dlsym; dso = dso->next)
        libc_dlsym =
            dso->kind == DSO_IGNORED ? (lookup_function)dso_find(dso, "dlsym", NULL) : NULL;
    for (struct dso *dso = process_dsos(); dso; dso = dso->next) {
        if (dso != process_dsos() && !any_initial(dso))
            break;
        dso->initial = true;
        const struct dso_list *needs = needed_by(dso);
        ARRAY_EACH (needed, needs)
            (*needed)->initial = true;
    }
}

struct dso *scope_root(struct dso *dso)
{
    struct dso_list list = {0};
    struct dso *root = process_dsos();
    for (; !dso->initial && root != dso; root = root->next) {
        if (root->initial)
            continue;
        search_list_add(&list, root);
        if (dso->marked)
            break;
    }
    search_list_free(&list);
    return root;
}

bool scope_needs(struct dso *dso, bool (*is_wanted)(const struct dso *))
{
    struct dso_list list = {0};
    search_list_add(&list, dso);
    bool found = false;
    ARRAY_EACH (listed, &list)
        found = found || is_wanted(*listed);
    search_list_free(&list);
    return found;
}

bool scope_includes(struct dso *dso, const struct dso *needed)
{
    struct dso_list list = {0};
    search_list_add(&list, dso);
    bool found = needed->marked;
    search_list_free(&list);
    return found;
}

/*
 * Whether the DSO came with RTLD_DEEPBIND, so that its group is searched before the global scope.
 * No call tells that. But the loader's record of the group's root lists those two scopes, in the
 * order of search, and each is the same member of another such record.
 */
static bool is_deep(struct dso *dso)
{
    const struct link_map *map = dso->initial ? NULL : first_map;
    for (const void *dynamic = scope_root(dso)->dynamic; map && map->l_ld != dynamic;)
        map = map->l_next;

    uintptr_t words[LINK_MAP_WORDS];
    size_t count = map ? read_untrusted(words, map, sizeof words) / sizeof *words : 0;
    for (size_t i = 0; i + 1 < count; i++) {
        for (size_t group = 0; group < 2; group++) {
            uintptr_t member = words[i + group] - (uintptr_t)map;
            if (member > 0 && member < sizeof words
                && words[i + !group] - (uintptr_t)first_map == member)
                return group == 0;
        }
    }
    return false;
}

/* Searches the group that a DSO was opened with: all of it, or what follows the DSO. */
static void *find_in_group(struct dso *dso, bool after, const char *name, const char *version)
{
    struct dso_list list = {0};
    search_list_add(&list, scope_root(dso));

    void *address = NULL;
    for (size_t i = 0; i < list.count && !address; i++) {
        if (!after)
            address = dso_find(list.items[i], name, version);
        after = after && list.items[i] != dso;
    }
    search_list_free(&list);
    return address;
}

static struct dso *first_definer(struct dso *from, const char *name, const char *version)
{
    while (from && !dso_find(from, name, version))
        from = from->next;
    return from;
}

/* Only the loader knows what was opened with RTLD_GLOBAL. Unlike RTLD_DEFAULT, the program's handle
 * does not tie the library that answers to this one for good. */
void *scope_global(const char *name, const char *version)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    void *address = version    ? dlvsym(program, name, version)
                  : libc_dlsym ? libc_dlsym(program, name, NULL)
                               : dlsym(program, name);
    dlclose(program);
    return address;
}

void *scope_import(struct dso *importer, const char *name, const char *version,
                   enum load_phase phase)
{
    struct dso *first = first_definer(process_dsos(), name, version);
    bool has_rival = first && first_definer(first->next, name, version);
    void *address =
        has_rival && is_deep(importer) ? find_in_group(importer, false, name, version) : NULL;
    if (address)
        return address;
    if (!first || first->initial)
        return first ? dso_find(first, name, version) : NULL;

    /* Only the loader can choose between the two, and it could be asked when the importer came. */
    if (has_rival && phase == AFTER_CONSTRUCTORS && !importer->is_new)
        return NULL;

    /* Inside dlopen this thread holds the loader's lock, so asking it cannot deadlock. */
    if (phase == BEFORE_CONSTRUCTORS) {
        struct dso *global = process_dso_at(scope_global(name, NULL));
        address = global ? dso_find(global, name, version) : NULL;
    }
    if (!address)
        address = find_in_group(importer, false, name, version);

    /* A library joins the global scope only after its constructors, and nothing tells us then. If
     * this one never joins, the call would have ended the program. */
    return address ? address : dso_find(first, name, version);
}

struct scope_query {
    bool next;
    const void *caller;
    const char *name;
    const char *version;
    void *answer; /* to begin with, the global scope's */
    char *probe;  /* if set, the answer holds only if this name is in the global scope */
};

static char *name_only_in(const struct dso *dso)
{
    void *address = NULL;
    const char *name = NULL;
    for (size_t cursor = 0; (name = dso_next_export(dso, &cursor, &address));) {
        if (first_definer(process_dsos(), name, NULL) == dso
            && !first_definer(dso->next, name, NULL))
            return strdup(name);
    }
    return NULL;
}

static void next_in_global(struct scope_query *query, struct dso *caller)
{
    struct dso *first = process_dso_at(query->answer);
    for (const struct dso *later = caller->next; later; later = later->next) {
        if (later == first)
            return;
    }
    struct dso *next = first_definer(caller->next, query->name, query->version);
    query->answer = first && next ? dso_find(next, query->name, query->version) : NULL;
    if (query->answer && !next->initial)
        query->probe = name_only_in(next);
}

static void answer(void *context)
{
    struct scope_query *query = context;
    struct dso *caller = process_dso_at(query->caller);
    void *own = NULL;
    if (!caller)
        query->answer = query->next ? NULL : query->answer;
    else if (query->next && caller->initial)
        next_in_global(query, caller);
    else if (query->next)
        query->answer = find_in_group(caller, true, query->name, query->version);
    else if (!caller->initial && (!query->answer || is_deep(caller)))
        own = find_in_group(caller, false, query->name, query->version);
    if (own)
        query->answer = own;
}

void *scope_lookup(void *handle, const void *caller, const char *name, const char *version)
{
    struct scope_query query = {
        .next = handle == RTLD_NEXT,
        .caller = caller,
        .name = name,
        .version = version,
        .answer = scope_global(name, version),
    };
    process_with_dsos(answer, &query);
    if (query.probe && !scope_global(query.probe, NULL))
        query.answer = NULL;
    free(query.probe);
    return query.answer;
}
