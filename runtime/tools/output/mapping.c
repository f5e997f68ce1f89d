#include "tools/output/mapping.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/namespace.h"

/* Twice the trace's image in memory. What does not fit lies elsewhere, and is never removed. */
#define RESERVED_BYTES ((size_t)256 << 20)

#define BLANK (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED)

/* It must never have a hole, since the loader would also unmap whatever came to lie there. */
static char *_Atomic reserved;
static _Atomic size_t used;

static void blank_in_child(void)
{
    if (used > 0)
        (void)mmap(reserved, used, PROT_READ | PROT_WRITE, BLANK, -1, 0);
}

void mapping_prepare(void)
{
    if (reserved)
        return;
    reserved = namespace_reserve(RESERVED_BYTES);
    if (reserved)
        namespace_at_fork(NULL, NULL, blank_in_child);
}

static bool is_reserved(const void *address)
{
    return reserved && (uintptr_t)address - (uintptr_t)reserved < RESERVED_BYTES;
}

static void *take_reserved(size_t size)
{
    size_t page_size = (size_t)getpagesize();
    size = (size + page_size - 1) / page_size * page_size;
    for (size_t start = used; reserved && size <= RESERVED_BYTES - start;) {
        if (atomic_compare_exchange_weak(&used, &start, start + size))
            return reserved + start;
    }
    return NULL;
}

void *mapping_new(void *address, size_t size, int flags, int fd, uint64_t offset)
{
    if (!address && (address = take_reserved(size)))
        flags |= MAP_FIXED;
    void *mapped = mmap(address, size, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset);
    return mapped == MAP_FAILED ? NULL : mapped;
}

void mapping_free(void *address, size_t size)
{
    if (is_reserved(address))
        (void)mmap(address, size, PROT_NONE, BLANK, -1, 0);
    else
        munmap(address, size);
}

void mapping_keep_from_children(void *address, size_t size)
{
    if (!is_reserved(address))
        madvise(address, size, MADV_DONTFORK);
}
