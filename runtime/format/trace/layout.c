#include "format/trace/layout.h"

#include <string.h>

#define MIXER 0x9e3779b97f4a7c15U

/* Fletcher's two sums, over words: they keep up with memory, and notice a change of order too. */
static uint32_t checksum(const unsigned char *bytes, size_t size)
{
    uint64_t sum = size;
    uint64_t sum_of_sums = 0;
    uint64_t word = 0;
    for (; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        sum += word;
        sum_of_sums += sum;
    }
    word = 0;
    memcpy(&word, bytes, size);
    uint64_t mixed = (sum + word) * MIXER;
    mixed = (mixed ^ mixed >> 32 ^ sum_of_sums) * MIXER;
    return (uint32_t)(mixed >> 32);
}

uint32_t trace_header_checksum(const struct trace_header *header)
{
    size_t start = offsetof(struct trace_header, pid);
    return checksum((const unsigned char *)header + start,
                    offsetof(struct trace_header, tick) - start)
         ^ checksum((const unsigned char *)header->filter,
                    strnlen(header->filter, sizeof header->filter));
}

uint32_t trace_block_checksum(const struct trace_block *block, uint32_t size)
{
    size_t start = offsetof(struct trace_block, mapped_at);
    return checksum((const unsigned char *)block + start, sizeof *block - start + size);
}
