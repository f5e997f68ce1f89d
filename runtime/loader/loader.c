/* Brings the hooks library into the process as a standalone file starts, unless it is there. */
#include "loader/internal.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory_file.h"
#include "format/loader.h"
#include "format/manifest.h"

#define BUFFER_SIZE (PACKED_HISTORY + PACKED_BLOCK + UNPACK_SLACK)

/* The linker script leaves room for it, and the patcher fills it in. */
extern const struct loader_plan loader_plan __attribute__((visibility("hidden")));

_Static_assert(sizeof loader_plan <= 128, "the room in loader.ld");

static void *at(uint64_t address)
{
    return (char *)((uintptr_t)&loader_plan - loader_plan.address + address);
}

struct load {
    struct host host;
    const char *file; /* for messages */
};

/* This and bring_library stay out of line, since the thread may have a small stack. */
__attribute__((noinline)) static void give_up(const struct load *load, const char *what,
                                              const char *cause)
{
    char line[1024];
    int size = load->host.snprintf(
        line, sizeof line,
        cause ? "cupatch: %.400s runs without cupatch: %s%.400s\n"
              : "cupatch: %.400s runs without cupatch: %s%m; patch it without --standalone\n",
        load->file, what, cause);
    host_write(&load->host, STDERR_FILENO, line, (size_t)size);
}

/* One small buffer serves every block, since a fresh page costs more than unpacking it does. */
static bool unpack_library(const struct host *host, int fd, uint8_t *buffer)
{
    const uint8_t *in = at(loader_plan.library);
    const uint8_t *end = in + loader_plan.packed_size;
    uint8_t *block = buffer + PACKED_HISTORY;
    for (size_t done = 0; done < loader_plan.library_size; done += PACKED_BLOCK) {
        size_t left = loader_plan.library_size - done;
        size_t size = left < PACKED_BLOCK ? left : PACKED_BLOCK;
        uint32_t packed = UINT32_MAX;
        if ((size_t)(end - in) >= sizeof packed) {
            __builtin_memcpy(&packed, in, sizeof packed);
            in += sizeof packed;
        }
        *host->errno_location() = ENOEXEC;
        if (packed > (size_t)(end - in)
            || !unpack_block(in, packed, block, size, done ? PACKED_HISTORY : 0)
            || !host_write(host, fd, block, size))
            return false;
        in += packed;
        for (size_t i = 0; i < PACKED_HISTORY; i += UNPACK_SLACK)
            __builtin_memcpy(buffer + i, buffer + PACKED_BLOCK + i, UNPACK_SLACK);
    }
    return true;
}

static bool fill(const struct host *host, int fd)
{
    long buffer = host->syscall(SYS_mmap, NULL, (size_t)BUFFER_SIZE, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0L);
    bool done = buffer != -1 && unpack_library(host, fd, (uint8_t *)buffer);
    if (buffer != -1)
        host->syscall(SYS_munmap, buffer, (size_t)BUFFER_SIZE);
    return done;
}

static int create_file(const struct host *host)
{
    long fd = host->syscall(SYS_memfd_create, RUNTIME_SONAME, MEMORY_FILE_CLOSE_ON_EXEC);
    long moved =
        fd < 0 ? -1 : host->syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR_ASIDE);
    if (moved >= 0)
        host->syscall(SYS_close, fd);
    return (int)(moved >= 0 ? moved : fd);
}

/* The descriptor stays open, for a debugger. See base/memory_file.h about its name. */
static const struct link_map *open_library(const struct load *load)
{
    const struct host *host = &load->host;
    char process[16] = "";
    if (host->syscall(SYS_readlinkat, AT_FDCWD, "/proc/self", process, sizeof process - 1) < 0) {
        give_up(load, "it needs /proc: ", NULL);
        return NULL;
    }

    const struct link_map *library = NULL;
    char path[48];
    int fd = create_file(host);
    host->snprintf(path, sizeof path, "/proc/%s/fd/%d", process, fd);
    bool filled = fd >= 0 && fill(host, fd);
    if (!filled && *host->errno_location() == ENOEXEC)
        give_up(load, "the hooks library in it is damaged; ", "copy or patch the file again");
    else if (!filled)
        give_up(load, "its hooks library cannot be unpacked to a file in memory: ", NULL);
    else if (!(library = host->dlopen(path, RTLD_NOW | RTLD_LOCAL)))
        give_up(load, "its hooks library does not load: ",
                host->dlerror ? host->dlerror() : "use a release of cupatch for this glibc");
    if (!library && fd >= 0)
        host->syscall(SYS_close, fd);
    return library;
}

static const struct link_map *find_library(struct load *load, struct loader_state *state)
{
    const struct host *host = &load->host;
    const struct link_map *self = host_object_at(host, (uintptr_t)at(0));
    if (!self) {
        load->file = "a standalone library";
        give_up(load, "it was opened by dlmopen; ", "patch it without --standalone");
        return NULL;
    }
    load->file = *self->l_name ? self->l_name : load->file;
    const struct link_map *library = host_object_named(host, RUNTIME_SONAME);
    if (library)
        return library;
    if (host->getauxval(AT_SECURE)) {
        give_up(load, "the process has privileges; ",
                "patch it with --runtime-dir in place of --standalone");
        return NULL;
    }
    state->phase = LOADER_LOADING;
    return open_library(load);
}

__attribute__((noinline)) static void bring_library(struct loader_state *state, const void *caller,
                                                    int argc, char **argv, char **environment)
{
    struct load load = {.file = argc > 0 && argv && argv[0] ? argv[0] : "the program"};
    if (host_find(&load.host, caller)) {
        int kept = *load.host.errno_location();

        /* dlopen would start libc itself, but with no arguments and no environment. */
        if (loader_plan.is_program)
            host_start_libc(&load.host, argc, argv, environment);
        const struct link_map *library = find_library(&load, state);
        state->announce = library ? host_export(library, "__gmon_start__") : NULL;
        *load.host.errno_location() = kept;
    }
    state->phase = LOADER_DONE;
}

/*
 * A library's first constructor. A program calls it twice: before any library has started, and as
 * one of its own constructors. Only by then is it safe to start the hooks.
 */
void loader_start(int argc, char **argv, char **environment)
{
    struct loader_state *state = at(loader_plan.state);
    if (state->phase == LOADER_NEW) {
        elf_constructor *const *preinit = at(loader_plan.preinit_array);
        for (size_t i = 0; i < loader_plan.preinit_size / sizeof *preinit; i++)
            preinit[i](argc, argv, environment);
        bring_library(state, __builtin_return_address(0), argc, argv, environment);
        if (loader_plan.is_program)
            return;
    }
    if (state->announce)
        state->announce();
    if (loader_plan.init)
        ((elf_constructor *)at(loader_plan.init))(argc, argv, environment);
}
