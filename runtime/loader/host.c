#include "loader/internal.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

#include "attach/dso.h"
#include "base/io.h"

/* What the compiler and dso_symbols.c expect of a C library. Older headers have macros. */
#undef strcmp
#undef memset
#undef memcpy

int strcmp(const char *one, const char *other) /* NOLINT: glibc's names for them are reserved */
{
    for (; *one && *one == *other; one++)
        other++;
    return (unsigned char)*one - (unsigned char)*other;
}

void *memset(void *to, int byte, size_t size) /* NOLINT */
{
    for (size_t at = 0; at < size; at++)
        ((char *)to)[at] = (char)byte;
    return to;
}

void *memcpy(void *to, const void *from, size_t size) /* NOLINT */
{
    for (size_t at = 0; at < size; at++)
        ((char *)to)[at] = ((const char *)from)[at];
    return to;
}

/* The dynamic loader has added the base to some addresses, if it could write to them. */
static struct dso tables_of(uintptr_t base, const Elf64_Dyn *dynamic)
{
    struct dso dso = {.base = base, .dynamic = dynamic};
    dso_read_symbols(&dso, dso_dynamic_value(&dso, DT_STRTAB) < base ? base : 0);
    return dso;
}

void *host_export(const struct link_map *object, const char *name)
{
    struct dso dso = tables_of(object->l_addr, object->l_ld);
    return dso_find(&dso, name, NULL);
}

const struct link_map *host_object_named(const struct host *host, const char *soname)
{
    for (const struct link_map *object = host->first; object; object = object->l_next) {
        const char *name = object->l_ld ? tables_of(object->l_addr, object->l_ld).soname : NULL;
        if (name && strcmp(name, soname) == 0)
            return object;
    }
    return NULL;
}

const struct link_map *host_object_at(const struct host *host, uintptr_t base)
{
    const struct link_map *object = host->first;
    while (object && object->l_addr != base)
        object = object->l_next;
    return object;
}

/* An object's code follows its header with no gap. */
static const Elf64_Ehdr *header_before(const void *code)
{
    const char *page = (const char *)((uintptr_t)code & -SMALLEST_PAGE);
    while (page[0] != ELFMAG0 || page[1] != ELFMAG1 || page[2] != ELFMAG2 || page[3] != ELFMAG3)
        page -= SMALLEST_PAGE;
    return (const Elf64_Ehdr *)page;
}

/* The dynamic loader exports its list of objects, for debuggers. */
static const struct link_map *first_object(const void *caller)
{
    const Elf64_Ehdr *header = header_before(caller);
    const Elf64_Phdr *segments = (const void *)((const char *)header + header->e_phoff);
    uintptr_t base = 0;
    uintptr_t dynamic = 0;
    for (size_t i = 0; i < header->e_phnum; i++) {
        if (segments[i].p_type == PT_LOAD && segments[i].p_offset == 0)
            base = (uintptr_t)header - segments[i].p_vaddr;
        if (segments[i].p_type == PT_DYNAMIC)
            dynamic = segments[i].p_vaddr;
    }
    if (!dynamic)
        return NULL;
    struct dso dso = tables_of(base, (const Elf64_Dyn *)(base + dynamic));
    const struct r_debug *debug = dso_find_any(&dso, "_r_debug");
    return debug ? debug->r_map : NULL;
}

bool host_find(struct host *host, const void *caller)
{
    host->first = first_object(caller);
    host->libc = host_object_named(host, "libc.so.6");
    if (!host->libc)
        return false;
    host->syscall = host_export(host->libc, "syscall");
    host->snprintf = host_export(host->libc, "snprintf");
    host->getauxval = host_export(host->libc, "getauxval");
    host->errno_location = host_export(host->libc, "__errno_location");
    host->dlerror = host_export(host->libc, "dlerror");

    /* Before 2.34 dlopen is in libdl, which may not be loaded; libc has one for its own use. */
    host->dlopen = host_export(host->libc, host->dlerror ? "dlopen" : "__libc_dlopen_mode");
    return host->syscall && host->snprintf && host->getauxval && host->errno_location
        && host->dlopen;
}

void host_start_libc(const struct host *host, int argc, char **argv, char **environment)
{
    const struct dso libc = {.base = host->libc->l_addr, .dynamic = host->libc->l_ld};
    uintptr_t first = dso_dynamic_value(&libc, DT_INIT);
    elf_constructor *const *rest = (void *)(libc.base + dso_dynamic_value(&libc, DT_INIT_ARRAY));
    if (first)
        ((elf_constructor *)(libc.base + first))(argc, argv, environment);
    for (size_t i = 0; i < dso_dynamic_value(&libc, DT_INIT_ARRAYSZ) / sizeof *rest; i++)
        rest[i](argc, argv, environment);
}

bool host_write(const struct host *host, int fd, const void *bytes, size_t size)
{
    uint64_t both = SIGNAL_BIT(SIGPIPE) | SIGNAL_BIT(SIGXFSZ);
    uint64_t kept = 0;
    long written = 0;
    host->syscall(SYS_rt_sigprocmask, SIG_BLOCK, &both, &kept, sizeof kept);
    for (size_t at = 0; at < size && written >= 0; at += (size_t)written)
        written = host->syscall(SYS_write, fd, (const char *)bytes + at, size - at);

    int cause = *host->errno_location();
    uint64_t raised = cause == EPIPE ? SIGNAL_BIT(SIGPIPE) : SIGNAL_BIT(SIGXFSZ);
    if (written < 0 && (cause == EPIPE || cause == EFBIG))
        host->syscall(SYS_rt_sigtimedwait, &raised, NULL, &(struct timespec){0}, sizeof raised);
    host->syscall(SYS_rt_sigprocmask, SIG_SETMASK, &kept, NULL, sizeof kept);
    *host->errno_location() = cause;
    return written >= 0;
}
