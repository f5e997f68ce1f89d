/*
 * The wrapper's line is that of the kernel's definition, so only its name shows that nvcc made it.
 * It calls a stub named __device_stub_ and the kernel's symbol. Even a stub that was inlined
 * leaves that name among the symbols, as part of the name of its static variable.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "base/demangle.h"
#include "base/text.h"
#include "stacks/internal.h"

#define STUB_PREFIX "__device_stub_"

/* "scale" in _ZN5space5scaleIfEEvPT_. The demangler refuses long names, and those of nvcc's device
 * lambdas. */
static void add_mangled_identifier(struct buffer *out, const char *symbol)
{
    bool is_nested = symbol[2] == 'N';
    const char *at = symbol + 2 + is_nested;
    do {
        at += *at == 'L';
        if (!text_is_digit(*at))
            return;
        char *start = NULL;
        size_t length = strtoul(at, &start, 10);
        at = start + strnlen(start, length);
        buffer_truncate(out, 0);
        buffer_append(out, start, (size_t)(at - start));
    } while (is_nested);
}

/* Debug information has a static function's identifier, and then any template arguments. */
static void add_identifier(struct buffer *out, const char *name)
{
    if (text_starts_with(name, "_Z"))
        add_mangled_identifier(out, name);
    else
        buffer_append(out, name, strcspn(name, "<"));
}

static void add_kernel(struct map *kernels, const char *symbol, size_t length)
{
    struct buffer mangled = {0};
    struct buffer name = {0};
    struct buffer identifier = {0};
    buffer_append(&mangled, symbol, length);
    demangle(&name, buffer_text(&mangled));
    add_identifier(&identifier, buffer_text(&mangled));
    map_intern(kernels, buffer_text(&name));
    map_intern(kernels, buffer_text(&identifier));
    buffer_free(&mangled);
    buffer_free(&name);
    buffer_free(&identifier);
}

/* In a mangled name, the stub's is preceded by its length. */
static size_t length_before(const char *stub, const char *start)
{
    size_t length = 0;
    for (size_t unit = 1; stub > start && text_is_digit(stub[-1]) && unit < UINT_MAX; unit *= 10)
        length += unit * (size_t)(*--stub - '0');
    return length;
}

static void read_names(struct map *kernels, const char *start, const char *end)
{
    static const char sought[] = STUB_PREFIX "_Z";
    const size_t prefix = strlen(STUB_PREFIX);
    for (const char *at = start; (at = memmem(at, (size_t)(end - at), sought, strlen(sought)));
         at += prefix) {
        size_t length = length_before(at, start);
        if (length > prefix && length <= (size_t)(end - at))
            add_kernel(kernels, at + prefix, length - prefix);
    }
}

void kernel_wrappers_read(struct map *kernels, const struct object_file *file, int fd)
{
    size_t lead = file->names_offset % (size_t)getpagesize();
    size_t size = lead + file->names_size;
    char *names = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, (off_t)(file->names_offset - lead));
    if (names == MAP_FAILED)
        return;
    read_names(kernels, names + lead, names + size);
    munmap(names, size);
}

/*
 * A host function may share a kernel's identifier, so whole names are compared where there are any.
 * There are none for an extern "C" kernel, nor where the host has another type for a device lambda.
 */
bool is_kernel_wrapper(const struct map *kernels, const char *symbol, const char *name)
{
    if (text_ends_with(name, ")") && !strstr(name, "dl_wrapper_t<"))
        return map_interned(kernels, name);
    struct buffer identifier = {0};
    add_identifier(&identifier, symbol);
    bool is_kernel = map_interned(kernels, buffer_text(&identifier));
    buffer_free(&identifier);
    return is_kernel;
}
