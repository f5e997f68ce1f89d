#include "attach/internal.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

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
static void *find_in_global(const char *name, const char *version)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    void *address = version ? dlvsym(program, name, version) : dlsym(program, name);
    dlclose(program);
    return address;
}

void *scope_import(struct dso *importer, const char *name, const char *version,
                   enum load_phase phase)
{
    struct dso *first = first_definer(process_dsos(), name, version);
    if (!first || first->initial)
        return first ? dso_find(first, name, version) : NULL;

    /* Inside dlopen this thread holds the loader's lock, so asking it cannot deadlock. */
    void *address = NULL;
    if (phase == BEFORE_CONSTRUCTORS) {
        struct dso *global = process_dso_at(find_in_global(name, NULL));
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
    if (!caller)
        query->answer = query->next ? NULL : query->answer;
    else if (query->next && caller->initial)
        next_in_global(query, caller);
    else if (query->next || (!query->answer && !caller->initial))
        query->answer = find_in_group(caller, query->next, query->name, query->version);
}

void *scope_lookup(void *handle, const void *caller, const char *name, const char *version)
{
    struct scope_query query = {
        .next = handle == RTLD_NEXT,
        .caller = caller,
        .name = name,
        .version = version,
        .answer = find_in_global(name, version),
    };
    process_with_dsos(answer, &query);
    if (query.probe && !find_in_global(query.probe, NULL))
        query.answer = NULL;
    free(query.probe);
    return query.answer;
}
