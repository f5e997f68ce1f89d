#include "base/stub_library.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#include "base/memory_file.h"

#define STUB_TAGS 5

extern const Elf64_Ehdr __ehdr_start; /* NOLINT: the linker's name for this library's header */

/* The start of the file. The symbols, their one hash chain and the strings follow. */
struct stub_library {
    Elf64_Ehdr header;
    Elf64_Phdr segments[4]; /* the last is the room, if any */
    Elf64_Dyn dynamic[STUB_TAGS + STUB_LIBRARY_MAX_NEEDED + 1];
};

static void append_hash_table(struct buffer *file, uint32_t symbol_count)
{
    uint32_t start[] = {1, symbol_count, symbol_count - 1, 0};
    buffer_append(file, start, sizeof start);
    for (uint32_t previous = 0; previous + 1 < symbol_count; previous++)
        buffer_append(file, &previous, sizeof previous);
}

/* The names start at `at`. Returns the number of symbols. */
static uint32_t append_symbols(struct buffer *file, const struct buffer *strings, size_t at)
{
    uint32_t count = 1;
    buffer_extend(file, sizeof(Elf64_Sym));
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
        .dynamic = {{DT_SYMTAB, {sizeof(struct stub_library)}},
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

static void build_stub_library(struct buffer *file, const struct buffer *strings, size_t needed)
{
    Elf64_Dyn needs[STUB_LIBRARY_MAX_NEEDED] = {0};
    size_t at = 1;
    for (size_t i = 0; i < needed; i++, at += strlen(strings->data + at) + 1)
        needs[i] = (Elf64_Dyn){DT_NEEDED, {at}};

    buffer_extend(file, sizeof(struct stub_library));
    uint32_t symbol_count = append_symbols(file, strings, at);
    size_t hash_at = file->size;
    append_hash_table(file, symbol_count);
    size_t strings_at = file->size;
    buffer_append(file, strings->data, strings->size);
    if (file->failed)
        return;
    struct stub_library *start = (struct stub_library *)file->data;
    *start = stub_library_start(hash_at, strings_at, file->size);
    memcpy(start->dynamic + STUB_TAGS, needs, sizeof needs);
}

/* The descriptor stays open: the loader knows the stub by that name, and a debugger opens it. Frees
 * `file`. */
static void *open_file(struct buffer file, struct error *error)
{
    struct buffer path = {0};
    int fd = file.failed ? -1 : memory_file_create("cupatch", file.data, file.size, &path);
    void *opened = NULL;
    if (fd < 0)
        error_format(error, "no file in memory for its CUDA imports: %m; link it with -z lazy");
    else if (!(opened = dlopen(path.data, RTLD_LAZY | RTLD_LOCAL)))
        error_format(error, "%s", dlerror());
    if (!opened && fd >= 0)
        close(fd);
    buffer_free(&path);
    buffer_free(&file);
    return opened;
}

void *stub_library_open(const struct buffer *strings, size_t needed, struct error *error)
{
    struct buffer file = {.failed = strings->failed};
    if (!file.failed)
        build_stub_library(&file, strings, needed);
    return open_file(file, error);
}

void *stub_library_with_room(size_t size, void **room)
{
    struct buffer file = {0};
    struct error unused;
    size_t page_size = (size_t)getpagesize();
    build_stub_library(&file, &(struct buffer){.data = "", .size = 1}, 0);
    if (!file.failed)
        ((struct stub_library *)file.data)->segments[3] = (Elf64_Phdr){
            .p_type = PT_LOAD, .p_vaddr = page_size, .p_memsz = size, .p_align = page_size};

    void *opened = open_file(file, &unused);
    struct link_map *map = NULL;
    *room = opened && dlinfo(opened, RTLD_DI_LINKMAP, &map) == 0 ? (void *)(map->l_addr + page_size)
                                                                 : NULL;
    return opened;
}
