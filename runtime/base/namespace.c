#include "base/namespace.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/stub_library.h"

static _Atomic enum {
    NOT_KNOWN,
    WITH_PROGRAM,
    APART
} place;

/* The loader lists the caller's namespace, and only the program has no name. */
static int note_first(struct dl_phdr_info *first, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    place = *first->dlpi_name ? APART : WITH_PROGRAM;
    return 1;
}

bool namespace_is_apart(void)
{
    if (place == NOT_KNOWN)
        dl_iterate_phdr(note_first, NULL);
    return place == APART;
}

/*
 * The loader keeps a library in which RTLD_DEFAULT has found a name for as long as the one that
 * asked. So a stub library exports a new name and needs `library`. It needs this one too, which
 * brings it into our search.
 */
void *namespace_keep(void *library)
{
    static _Atomic unsigned count;
    struct link_map *map = NULL;
    Dl_info self;
    if (!library || !namespace_is_apart() || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0
        || !dladdr((void *)&count, &self))
        return library;

    char name[32];
    snprintf(name, sizeof name, "cupatch_keeps_%u", count++);
    struct buffer strings = {0};
    struct error unused;
    buffer_printf(&strings, "%c%s%c%s%c%s%c", 0, map->l_name, 0, self.dli_fname, 0, name, 0);
    void *stub = stub_library_open(&strings, 2, &unused);
    buffer_free(&strings);
    if (stub && dlsym(RTLD_DEFAULT, name))
        dlclose(library);
    if (stub)
        dlclose(stub);
    return library;
}

void *namespace_reserve(size_t size)
{
    void *room = NULL;
    if (namespace_is_apart() && !namespace_keep(stub_library_with_room(size, &room)))
        dlerror();
    return room;
}

/* The program's __cxa_finalize, which drops the fork handlers of an owner. Its address is ours. */
static void (*finalize)(void *owner);

/* What pthread_atfork calls. That is linked last of all code, so it would cost start-up a fault. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                      void *owner);
extern __attribute__((visibility("hidden"))) void *__dso_handle;
/* NOLINTEND(bugprone-reserved-identifier) */

void namespace_at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void))
{
    __register_atfork(prepare, parent, child, __dso_handle);
    void *libc =
        namespace_is_apart() ? dlmopen(LM_ID_BASE, LIBC_SO, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!libc)
        return;
    __typeof__(&__register_atfork) add = dlsym(libc, "__register_atfork");
    finalize = dlsym(libc, "__cxa_finalize");
    if (add && finalize)
        add(prepare, parent, child, &finalize);
    dlclose(libc);
}

__attribute__((destructor(101))) static void drop_fork_handlers(void)
{
    if (finalize)
        finalize(&finalize);
}
