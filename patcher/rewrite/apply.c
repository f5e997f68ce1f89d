#include "rewrite/plan.h"

#include <string.h>
#include <unistd.h>

#include "files/file_io.h"

#define WINDOW_SIZE (64U << 10)

/* Makes nearby writes in one system call, since each entry point brings five small ones. */
static bool write_window(const struct elf_writes *writes, size_t *next, int fd)
{
    uint8_t window[WINDOW_SIZE];
    const struct elf_write *first = &writes->list.items[*next];
    uint64_t size = first->size;
    size_t end = *next + 1;
    for (; end < writes->list.count; end++) {
        const struct elf_write *write = &writes->list.items[end];
        if (write->copied || write->offset + write->size - first->offset > sizeof window)
            break;
        size = write->offset + write->size - first->offset;
    }
    if (end == *next + 1) {
        *next = end;
        return file_write(fd, first->offset, writes->data.data + first->source, size);
    }

    if (!file_read(fd, first->offset, window, size))
        return false;
    for (; *next < end; ++*next) {
        const struct elf_write *write = &writes->list.items[*next];
        memcpy(window + (write->offset - first->offset), writes->data.data + write->source,
               write->size);
    }
    return file_write(fd, first->offset, window, size);
}

/* Copies go first, because the other writes may cover their sources. */
static bool write_everything(const struct patch_plan *plan, int fd)
{
    const struct elf_writes *writes = &plan->extension.writes;
    for (size_t i = 0; i < writes->list.count; i++) {
        const struct elf_write *write = &writes->list.items[i];
        if (write->copied
            && !file_copy_range(plan->image->fd, write->source, fd, write->offset, write->size,
                                write->addend))
            return false;
    }
    for (size_t i = 0; i < writes->list.count;) {
        if (writes->list.items[i].copied)
            i++;
        else if (!write_window(writes, &i, fd))
            return false;
    }
    return file_write(fd, plan->manifest_offset, plan->manifest.data, plan->manifest.size);
}

bool apply_plan(const struct patch_plan *plan, uint64_t original_hash, int fd)
{
    struct manifest_digests digests = plan->digests;
    digests.original_hash = original_hash;
    return ftruncate(fd, (off_t)digests.patched_size) == 0 && write_everything(plan, fd)
        && file_write(fd, plan->digests_offset, &digests, sizeof digests)
        && patched_hash_added(fd, &digests, plan->digests_offset, &digests.added_hash)
        && file_write(fd, plan->digests_offset, &digests, sizeof digests);
}
