#include "elf/tables.h"

#include <string.h>

struct elf_functions elf_functions(const struct elf_image *image)
{
    struct elf_functions none = {.image = image};
    const Elf64_Phdr *segment = elf_segment(image, PT_GNU_EH_FRAME);
    struct frame_index header;
    if (!segment || !elf_copy(image, segment->p_vaddr, &header, sizeof header)
        || memcmp(header.format, FRAME_INDEX_FORMAT, sizeof header.format) != 0
        || header.count > ELF_MAX_ROWS)
        return none;

    const uint8_t *rows = elf_at(image, segment->p_vaddr + sizeof header,
                                 header.count * sizeof(struct elf_function_row));
    uint64_t frames = segment->p_vaddr + offsetof(struct frame_index, frames) + header.frames;
    return rows ? (struct elf_functions){image, segment->p_vaddr, frames, rows, header.count}
                : none;
}

static struct elf_function_row row_of(const struct elf_functions *functions, size_t index)
{
    struct elf_function_row row;
    memcpy(&row, functions->rows + index * sizeof row, sizeof row);
    return row;
}

uint64_t elf_function_start(const struct elf_functions *functions, size_t index)
{
    return functions->base + row_of(functions, index).start;
}

size_t elf_function_index(const struct elf_functions *functions, uint64_t address)
{
    size_t low = 0;
    for (size_t high = functions->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (elf_function_start(functions, middle) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? low - 1 : functions->count;
}

/*
 * A record gives its start and size in 4 bytes each, or in 8 under the large code model. Its CIE
 * says which, but so does the start that the index has for it: after a 4-byte start comes the size,
 * which is never the sign extension that an 8-byte start has there, unless it is 0.
 */
static uint64_t size_in_record(const uint8_t *fields, uint64_t available)
{
    uint32_t narrow = 0;
    uint64_t wide = 0;
    memcpy(&narrow, fields + 4, sizeof narrow);
    if ((narrow != 0 && narrow != UINT32_MAX) || available < 16)
        return narrow;
    memcpy(&wide, fields + 8, sizeof wide);
    return wide;
}

bool elf_function(const struct elf_functions *functions, size_t index,
                  struct elf_function *function)
{
    if (index >= functions->count)
        return false;
    function->address = elf_function_start(functions, index);
    function->record = functions->base + row_of(functions, index).record;

    uint64_t available = 0;
    const uint8_t *record = elf_from(functions->image, function->record, &available);
    uint32_t length = 0;
    if (available < sizeof(struct frame_record))
        return false;
    memcpy(&length, record, sizeof length);
    if (length > available - sizeof length || length < sizeof(struct frame_record) - sizeof length)
        return false;

    size_t start_at = offsetof(struct frame_record, start);
    function->size = size_in_record(record + start_at, length + sizeof length - start_at);
    return elf_at(functions->image, function->address, function->size) != NULL;
}

bool elf_function_at(const struct elf_functions *functions, uint64_t address,
                     struct elf_function *function)
{
    return elf_function(functions, elf_function_index(functions, address), function)
        && address - function->address < function->size;
}
