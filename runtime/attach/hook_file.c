/*
 * Lazy binding lets most hook libraries load with CUDA imports that nothing defines. One that was
 * linked with -z now or -fno-plt, or that takes a function's address, needs definitions at once. It
 * gets them from a stub library, made in memory, that exports the missing names and needs the hook.
 * Both are opened RTLD_LOCAL, so the program never sees those names. The stub has no code, as the
 * hook's imports are retargeted before it runs.
 */
#include "attach/internal.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"

/* MFD_CLOEXEC, which glibc names only from 2.27. */
#define MEMFD_CLOSE_ON_EXEC 1U

extern const Elf64_Ehdr __ehdr_start; /* NOLINT: the linker's name for this library's header */

/* The start of the file. The symbols, their one hash chain and the strings follow. */
struct stub_library {
    Elf64_Ehdr header;
    Elf64_Phdr segments[3];
    Elf64_Dyn dynamic[7];
};

static void append_hash_table(struct buffer *file, uint32_t symbol_count)
{
    uint32_t start[] = {1, symbol_count, symbol_count - 1, 0};
    buffer_append(file, start, sizeof start);
    for (uint32_t previous = 0; previous + 1 < symbol_count; previous++)
        buffer_append(file, &previous, sizeof previous);
}

/* `strings` holds the hook's path, then the missing names. Returns the number of symbols. */
static uint32_t append_symbols(struct buffer *file, const struct buffer *strings)
{
    uint32_t count = 1;
    buffer_extend(file, sizeof(Elf64_Sym));
    size_t at = 1 + strlen(strings->data + 1) + 1;
    for (; at < strings->size; at += strlen(strings->data + at) + 1, count++) {
        Elf64_Sym symbol = {
            .st_name = (uint32_t)at,
            .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
            .st_shndx = 1,
            .st_value = 1,
        };
        buffer_append(file, &symbol, sizeof symbol);
    }
    return count;
}

static struct stub_library stub_library_start(size_t hash, size_t strings, size_t size)
{
    size_t dynamic = offsetof(struct stub_library, dynamic);
    size_t dynamic_size = sizeof(struct stub_library) - dynamic;
    struct stub_library stub_library = {
        .header = __ehdr_start,
        .segments = {{PT_LOAD, PF_R | PF_W, 0, 0, 0, size, size, (uint64_t)getpagesize()},
                     {PT_DYNAMIC, PF_R | PF_W, dynamic, dynamic, dynamic, dynamic_size,
                      dynamic_size, 8},
                     {.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W}},
        .dynamic = {{DT_NEEDED, {1}},
                    {DT_SYMTAB, {sizeof(struct stub_library)}},
                    {DT_SYMENT, {sizeof(Elf64_Sym)}},
                    {DT_HASH, {hash}},
                    {DT_STRTAB, {strings}},
                    {DT_STRSZ, {size - strings}}},
    };
    stub_library.header.e_phoff = offsetof(struct stub_library, segments);
    stub_library.header.e_phnum = COUNT_OF(stub_library.segments);
    stub_library.header.e_shoff = stub_library.header.e_shnum = stub_library.header.e_shstrndx = 0;
    return stub_library;
}

static void build_stub_library(struct buffer *file, const struct buffer *strings)
{
    buffer_extend(file, sizeof(struct stub_library));
    uint32_t symbol_count = append_symbols(file, strings);
    size_t hash_at = file->size;
    append_hash_table(file, symbol_count);
    size_t strings_at = file->size;
    buffer_append(file, strings->data, strings->size);
    if (!file->failed)
        *(struct stub_library *)file->data = stub_library_start(hash_at, strings_at, file->size);
}

/* The descriptor stays open: the loader knows the stub by that name, and a debugger opens
 * it. */
static bool open_stub_library(const struct buffer *strings, struct error *error)
{
    struct buffer file = {0};
    build_stub_library(&file, strings);
    int fd = fd_move_aside((int)syscall(SYS_memfd_create, "cupatch", MEMFD_CLOSE_ON_EXEC));
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), fd);

    bool opened = false;
    if (fd < 0 || file.failed || !write_quietly(fd, file.data, file.size))
        error_format(error, "no file in memory for its CUDA imports: %m; link it with -z lazy");
    else
        opened = dlopen(path, RTLD_LAZY | RTLD_LOCAL) || error_set(error, "%s", dlerror());
    if (!opened && fd >= 0)
        close(fd);
    buffer_free(&file);
    return opened;
}

/* Adds the CUDA function that the loader's message says the hook lacks, if it names one. */
static bool add_missing_name(struct buffer *strings, const char *hook, const char *cause)
{
    static const char words[] = ": undefined symbol: ";
    const char *found = strstr(cause, basename(hook));
    found = found ? strstr(found, words) : NULL;
    const char *name = found ? found + strlen(words) : "";
    if (!api_has_symbol(name))
        return false;
    buffer_append(strings, name, strlen(name) + 1);
    return !strings->failed;
}

static void *open_library(const char *path, bool is_hook, struct error *error)
{
    void *handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (handle)
        return handle;
    error_format(error, "%s", dlerror());

    struct buffer strings = {0};
    buffer_printf(&strings, "%c%s%c", '\0', path, '\0');
    bool opened = false;
    for (size_t tries = is_hook ? api_symbol_count() : 0;
         !opened && tries > 0 && add_missing_name(&strings, path, error->text); tries--)
        opened = open_stub_library(&strings, error);
    buffer_free(&strings);
    return opened ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : NULL;
}

/* A word in `path` that dlopen would expand, or NULL. There is no way to quote them. */
static const char *loader_word_in(const char *path)
{
    static const char *const words[] = {"$ORIGIN", "$LIB", "$PLATFORM"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strstr(path, words[i]))
            return words[i];
    }
    return NULL;
}

const struct link_map *hook_file_open(const char *path, bool is_hook, struct error *error)
{
    struct error cause = {""};
    void *handle = open_library(path, is_hook, &cause);
    struct link_map *map = NULL;
    if (handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0)
        return map;

    if (loader_word_in(path) && access(path, F_OK) == 0) {
        error_format(error, "the loader would misread the %s in its path; rename that folder",
                     loader_word_in(path));
        return NULL;
    }

    /* The loader's message starts with the path, which our caller will put there again. */
    bool named =
        text_starts_with(cause.text, path) && text_starts_with(cause.text + strlen(path), ": ");
    error_format(error, "the %s does not load: %s", is_hook ? "hook" : "library",
                 cause.text + (named ? strlen(path) + 2 : 0));
    return NULL;
}
