#include "cubin/internal.h"

#include <elf.h>
#include <string.h>

#include "base/io.h"

#define TEXT_STEP 1024

static bool read_whole(void *to, const void *from, size_t size)
{
    return read_untrusted(to, from, size) == size;
}

static bool read_wrapper(const void *address, struct fatbin_wrapper *wrapper)
{
    return read_whole(wrapper, address, sizeof *wrapper) && wrapper->magic == WRAPPER_MAGIC;
}

static bool reaches(const char *start, uint64_t size)
{
    char last = 0;
    return size > 0 && size <= PTRDIFF_MAX && read_whole(&last, start + size - 1, 1);
}

static uint64_t extend(uint64_t end, uint64_t offset, uint64_t size)
{
    uint64_t other = size > UINT64_MAX - offset ? UINT64_MAX : offset + size;
    return size > 0 && other > end ? other : end;
}

/* A cubin's size. Its header tables usually come last, but need not. */
static uint64_t cubin_extent(const char *start)
{
    Elf64_Ehdr header;
    Elf64_Shdr section;
    if (!read_whole(&header, start, sizeof header) || !reaches(start, header.e_shoff)
        || !read_whole(&section, start + header.e_shoff, sizeof section))
        return 0;
    uint64_t count = header.e_shnum ? header.e_shnum : (uint32_t)section.sh_size;
    uint64_t end = extend(0, header.e_shoff, count * sizeof section);
    if (!reaches(start, end))
        return 0;
    for (uint64_t i = 1; i < count; i++) {
        memcpy(&section, start + header.e_shoff + i * sizeof section, sizeof section);
        if (section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC)
            end = extend(end, section.sh_offset, section.sh_size);
    }
    return extend(end, header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize);
}

static uint64_t text_extent(const char *start)
{
    char piece[TEXT_STEP];
    for (size_t at = 0, got = 0; (got = read_untrusted(piece, start + at, sizeof piece));
         at += got) {
        const char *end = memchr(piece, 0, got);
        if (end)
            return at + (size_t)(end - piece) + 1;
    }
    return 0;
}

static uint64_t extent(const char *start)
{
    uint32_t head[4] = {0};
    read_untrusted(head, start, sizeof head);
    if (head[0] == FATBIN_MAGIC)
        return fatbin_size((struct device_code){head, PTRDIFF_MAX});
    return memcmp(head, ELFMAG, SELFMAG) == 0 ? cubin_extent(start) : text_extent(start);
}

bool loaded_image_find(const void *address, struct device_code *code, struct error *error)
{
    struct fatbin_wrapper wrapper;
    const char *start = read_wrapper(address, &wrapper) ? wrapper.fatbin : address;
    *code = (struct device_code){start, start ? extent(start) : 0};
    return reaches(start, code->size)
        || error_set(error, "no whole device image lies at %p", address);
}

bool loaded_image_part(const void *address, size_t index, struct device_code *code)
{
    struct fatbin_wrapper wrapper;
    const char *part = NULL;
    struct error ignored;
    return read_wrapper(address, &wrapper) && wrapper.version == WRAPPER_WITH_PARTS && wrapper.parts
        && read_whole(&part, wrapper.parts + index, sizeof part) && part
        && loaded_image_find(part, code, &ignored);
}
