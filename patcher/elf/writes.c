#include "elf/extension.h"

#include <inttypes.h>
#include <stdlib.h>

void elf_write_bytes(struct elf_writes *writes, uint64_t offset, const void *bytes, size_t size)
{
    if (size == 0)
        return;
    array_push(&writes->list, {.offset = offset, .size = size, .source = writes->data.size});
    buffer_append(&writes->data, bytes, size);
}

void elf_write_copy(struct elf_writes *writes, uint64_t offset, uint64_t source, uint64_t size,
                    uint32_t addend)
{
    if (size)
        array_push(&writes->list, {offset, size, true, source, addend});
}

void elf_write_edit(struct elf_writes *writes, uint64_t source, const void *bytes, size_t size)
{
    uint64_t offset = source;
    for (size_t i = 0; i < writes->list.count; i++) {
        struct elf_write copy = writes->list.items[i];
        uint64_t before = source - copy.source;
        if (!copy.copied || before >= copy.size || size > copy.size - before)
            continue;
        offset = copy.offset + before;
        writes->list.items[i] = writes->list.items[--writes->list.count];
        elf_write_copy(writes, copy.offset, copy.source, before, copy.addend);
        elf_write_copy(writes, offset + size, source + size, copy.size - before - size,
                       copy.addend);
        break;
    }
    elf_write_bytes(writes, offset, bytes, size);
}

static int by_offset(const void *left, const void *right)
{
    const struct elf_write *a = left;
    const struct elf_write *b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

bool elf_writes_finish(struct elf_writes *writes, struct error *error)
{
    if (writes->list.failed || writes->data.failed)
        return error_set(error, "out of memory");
    struct elf_write *list = writes->list.items;
    if (writes->list.count)
        qsort(list, writes->list.count, sizeof *list, by_offset);

    for (size_t i = 1; i < writes->list.count; i++)
        if (list[i - 1].offset + list[i - 1].size > list[i].offset)
            return error_set(error, "two of its parts overlap at byte %" PRIu64 "; it is damaged",
                             list[i].offset);
    return true;
}

void elf_writes_free(struct elf_writes *writes)
{
    array_free(&writes->list);
    buffer_free(&writes->data);
}
