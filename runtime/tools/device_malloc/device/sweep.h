/* What `check` does after each launch. A block cannot tell which launch makes or frees it, so the
 * sweep fills that in, and passes on what has been found. Other kernels may be running. */
#ifndef CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_SWEEP_H
#define CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_SWEEP_H

#include "checked.h"

DEVICE uint64_t with_site(uint64_t record, uint32_t site)
{
    uint64_t known = site > 0 && site < UNKNOWN_SITE ? site : UNKNOWN_SITE;
    if (!(record >> RECORD_MADE_SHIFT & UNKNOWN_SITE))
        record |= known << RECORD_MADE_SHIFT;
    if ((record & RECORD_STATE) == RECORD_FREED && !(record >> RECORD_FREED_SHIFT & UNKNOWN_SITE))
        record |= known << RECORD_FREED_SHIFT;
    return record;
}

/* A first look takes no record, so what it sees may be half done. */
DEVICE void sweep_pooled(const struct allocator *allocator, uint64_t index, uint32_t site)
{
    uint64_t *place = &allocator->checks.records[index];
    uint64_t record = load64(place);
    if (record == 0 || (record & RECORD_STATE) == RECORD_BUSY)
        return;
    if (with_site(record, site) != record)
        swap_if64(place, record, with_site(record, site));
    unsigned char *stretch = (unsigned char *)allocator->pool.pages + index * RECORD_SPACING;
    if (!has_damage(stretch + (record & RECORD_ODD ? GRANULE : 0), record)
        || !(record = seize(place)))
        return;
    verify(&allocator->checks, stretch + (record & RECORD_ODD ? GRANULE : 0), record);
    set_record(place, record);
}

DEVICE void sweep_foreign(const struct heap_checks *checks, struct foreign_block *block,
                          uint32_t site)
{
    uint64_t record = load64(&block->record) ? seize(&block->record) : 0;
    if (!record)
        return;
    record = with_site(record, site);
    verify(checks, (unsigned char *)load64(&block->base), record);
    set_record(&block->record, record);
}

/* The share of one thread, in one of several groups. */
DEVICE void sweep(const struct allocator *allocator, uint32_t site, uint32_t group, uint32_t groups,
                  uint32_t thread, uint32_t threads)
{
    const struct heap_checks *checks = &allocator->checks;
    if (load64(counter(allocator, COUNT_MALLOCS)) == 0)
        return;
    for (uint32_t page = group; page < allocator->pool.page_count; page += groups) {
        bool is_used = (load32(&allocator->pool.states[page]) & RESERVED_MASK) != 0;
        for (uint32_t i = thread; is_used && i < PAGE_RECORDS; i += threads)
            sweep_pooled(allocator, (uint64_t)page * PAGE_RECORDS + i, site);
    }
    for (uint32_t i = group * threads + thread; i <= checks->foreign_mask; i += groups * threads)
        sweep_foreign(checks, &checks->foreign[i], site);
}

DEVICE void post(const struct heap_checks *checks, uint32_t kind,
                 const struct check_arguments *arguments)
{
    const struct check_report *found = &checks->findings[kind].report;
    uint64_t index = add64(&checks->reported->value, 1);
    if (index >= MAILBOX_REPORTS)
        return;
    struct check_report *report = &checks->mailbox[index];
    report->launch = arguments->launch;
    report->site = arguments->site;
    report->kind = kind;
    report->offset = found->offset;
    report->detail = found->detail ? with_site(found->detail, arguments->site) : 0;
    fence_to_host();
    store64(&report->address, found->address);
    fence_to_host();
}

/* For one thread of each group, when that is done. The last of them posts. A long overrun also
 * spoils the next blocks, so it is told alone. */
DEVICE void sweep_end(const struct heap_checks *checks, const struct check_arguments *arguments,
                      uint32_t groups)
{
    bool has_overrun = false;
    fence();
    if ((add64(&checks->swept->value, 1) + 1) % groups != 0)
        return;
    for (uint32_t kind = MEMORY_OVERRUN; kind <= MEMORY_INVALID_FREE; kind++) {
        uint64_t *stage = &checks->findings[kind].stage;
        if (load64(stage) != FINDING_READY
            || swap_if64(stage, FINDING_READY, FINDING_TAKEN) != FINDING_READY)
            continue;
        fence();
        if (!has_overrun || kind == MEMORY_INVALID_FREE)
            post(checks, kind, arguments);
        has_overrun |= kind == MEMORY_OVERRUN;
        set_record(stage, FINDING_NONE);
    }
}

#endif
