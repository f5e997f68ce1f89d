/* The patterns of `check` around a block and in a freed one, and the errors that they show. */
#ifndef CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_PATTERNS_H
#define CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_PATTERNS_H

#include <stdbool.h>

#include "state.h"

#define GUARD_WORD (GUARD_BYTE * UINT64_C(0x0101010101010101))

/* Of a freed block. One thread paints and checks all of it. */
#define PAINTED_BYTES 4096U

enum finding_stage {
    FINDING_NONE,
    FINDING_TAKEN,
    FINDING_READY,
};

/* `to` is aligned, as a word is. */
struct painted {
    unsigned char *from, *to;
};

DEVICE uint64_t padded_size(uint64_t size)
{
    return (size + GRANULE - 1) / GRANULE * GRANULE;
}

/* What an error of that kind spoils, in the block whose first edge is at `base`. */
DEVICE struct painted painted_for(enum memory_error_kind kind, unsigned char *base, uint64_t record)
{
    unsigned char *start = base + HEAP_EDGE;
    uint64_t size = record >> RECORD_SIZE_SHIFT;
    uint64_t padded = padded_size(size);
    struct painted part = {start + size, start + padded + HEAP_EDGE};
    if (kind == MEMORY_UNDERRUN) {
        part.from = base;
        part.to = start;
    } else if (kind == MEMORY_USE_AFTER_FREE) {
        bool is_freed = (record & RECORD_STATE) == RECORD_FREED;
        part.from = start;
        part.to = start + (!is_freed ? 0 : padded < PAINTED_BYTES ? padded : PAINTED_BYTES);
    }
    return part;
}

DEVICE void paint(struct painted part)
{
    for (; (uintptr_t)part.from % sizeof(uint64_t) != 0; part.from++)
        *part.from = GUARD_BYTE;
    for (; part.from < part.to; part.from += sizeof(uint64_t))
        *(uint64_t *)part.from = GUARD_WORD;
}

DEVICE bool is_spoilt(struct painted part)
{
    uint64_t differing = 0;
    for (; (uintptr_t)part.from % sizeof(uint64_t) != 0; part.from++)
        differing |= *part.from ^ GUARD_BYTE;
    for (; part.from < part.to; part.from += sizeof(uint64_t))
        differing |= *(const uint64_t *)part.from ^ GUARD_WORD;
    return differing != 0;
}

DEVICE_YIELDING bool has_damage(unsigned char *base, uint64_t record)
{
    bool has = false;
    for (uint32_t kind = MEMORY_OVERRUN; kind <= MEMORY_USE_AFTER_FREE; kind++)
        has |= is_spoilt(painted_for((enum memory_error_kind)kind, base, record));
    return has;
}

/* `record` is 0 if no block is known at the address. */
DEVICE_YIELDING void note_finding(const struct heap_checks *checks, uint32_t kind,
                                  const void *address, int64_t offset, uint64_t record)
{
    struct heap_finding *finding = &checks->findings[kind];
    if (swap_if64(&finding->stage, FINDING_NONE, FINDING_TAKEN) != FINDING_NONE)
        return;
    finding->report.address = (uintptr_t)address;
    finding->report.offset = offset;
    finding->report.detail = record;
    fence();
    store64(&finding->stage, FINDING_READY);
}

/* For the thread that has made the record busy. It paints again, so each error is found once. */
DEVICE_YIELDING void verify(const struct heap_checks *checks, unsigned char *base, uint64_t record)
{
    if (!has_damage(base, record))
        return;
    bool is_freed = (record & RECORD_STATE) == RECORD_FREED;
    for (uint32_t kind = MEMORY_OVERRUN; kind <= MEMORY_USE_AFTER_FREE; kind++) {
        struct painted part = painted_for((enum memory_error_kind)kind, base, record);
        while (part.from < part.to && *part.from == GUARD_BYTE)
            part.from++;
        if (part.from == part.to)
            continue;
        note_finding(checks, is_freed ? (uint32_t)MEMORY_USE_AFTER_FREE : kind, base + HEAP_EDGE,
                     part.from - (base + HEAP_EDGE), record);
        paint(part);
    }
}

/* Makes a record busy, and gives what it was. 0 if there is none. Whoever has it busy waits for
 * nobody, so this wait ends. */
DEVICE_YIELDING uint64_t seize(uint64_t *place)
{
    for (;;) {
        uint64_t record = load64(place);
        if (record == 0)
            return 0;
        if ((record & RECORD_STATE) != RECORD_BUSY
            && swap_if64(place, record, record | RECORD_BUSY) == record) {
            fence();
            return record;
        }
    }
}

DEVICE void set_record(uint64_t *place, uint64_t record)
{
    fence();
    store64(place, record);
}

#endif
