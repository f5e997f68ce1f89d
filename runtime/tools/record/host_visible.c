#include <stdlib.h>
#include <string.h>

#include "base/io.h"
#include "format/recording/hash.h"
#include "tools/record/host_visible.h"

#define BLOCK ((size_t)4096)
#define LONGEST_RUN ((size_t)64 << 20)

static struct {
    LIST_HEAD(, region) variables;
    LIST_HEAD(, region) pageable; /* these may overlap */
    LIST_HEAD(, region) exposed;
    uint64_t lowest, end; /* of all that host_visible_find has ever known */
} regions;
static unsigned exposures; /* of all regions together; it may have bits to spare */
static uint64_t exposure_changes;

static struct {
    unsigned reach; /* 0 outside a step */
    bool recorded;
} step;

struct region *host_visible_find(uint64_t address)
{
    if (address - regions.lowest >= regions.end - regions.lowest)
        return NULL;
    const struct allocation *allocation = allocation_at(address);
    struct region *region = allocation ? allocation->object.slots[TOOL_RECORD] : NULL;
    if (region)
        return region;
    LIST_FOREACH (region, &regions.variables, link) {
        if (address - region->address < region->size)
            break;
    }
    return region;
}

static struct region *region_new(uint64_t address, uint64_t size, enum region_kind kind)
{
    struct region *region = malloc(sizeof *region);
    if (region)
        *region = (struct region){.address = address, .size = size, .kind = kind};
    else
        emit_gap(0, "the recorder ran out of memory");
    return region;
}

struct region *host_visible_add(struct allocation *allocation, uint64_t address, uint64_t size,
                                enum region_kind kind)
{
    HOLD_SIGNALS;
    struct region *region = region_new(address, size, kind);
    if (!region)
        return NULL;
    if (allocation)
        allocation->object.slots[TOOL_RECORD] = region;
    else
        LIST_INSERT_HEAD(&regions.variables, region, link);
    regions.lowest = regions.end > 0 && regions.lowest < address ? regions.lowest : address;
    regions.end = regions.end > address + size ? regions.end : address + size;
    if (kind != REGION_PINNED)
        host_visible_expose(region, TO_ALL);
    return region;
}

static void emit_region(enum record_type type, const struct region *region)
{
    struct record_memory record = {
        .address = region->address,
        .size = region->size,
        .kind = region->kind == REGION_MANAGED ? MEMORY_MANAGED : MEMORY_HOST,
    };
    if (region->kind != REGION_VARIABLE)
        emit(type, &record, sizeof record, NULL, 0);
}

void host_visible_release(struct region *region)
{
    if (--region->pending == 0 && region->removed) {
        free(region->hashes);
        free(region);
    }
}

void host_visible_remove(struct region *region)
{
    if (!region)
        return;
    if (region->announced)
        emit_region(RECORD_FREE, region);
    if (region->kind == REGION_VARIABLE)
        LIST_REMOVE(region, link);
    if (region->exposure)
        LIST_REMOVE(region, exposed_link);
    region->removed = true;
    region->pending++;
    host_visible_release(region);
}

void host_visible_after_fork(void)
{
    memset(&regions, 0, sizeof regions);
    exposures = 0;
}

void host_visible_expose(struct region *region, enum exposure exposure)
{
    exposures |= region->exposure & exposure;
    if (region->exposure & exposure)
        return;
    HOLD_SIGNALS;
    if (!region->announced) {
        region->hashes = calloc(region->size / BLOCK + 1, sizeof *region->hashes);
        region->announced = region->hashes || emit_gap(0, "the recorder ran out of memory");
        if (!region->announced)
            return;
        emit_region(RECORD_ALLOCATE, region);
    }
    if (!region->exposure)
        LIST_INSERT_HEAD(&regions.exposed, region, exposed_link);
    exposure_changes++;
    region->exposure |= exposure;
    exposures |= exposure;
}

void host_visible_expose_pointers(const void *bytes, size_t size, enum exposure exposure)
{
    uint64_t lowest = regions.lowest;
    uint64_t span = regions.end - lowest;
    for (size_t at = 0; span > 0 && at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, sizeof word);
        struct region *region = word - lowest < span ? host_visible_find(word) : NULL;
        if (region)
            host_visible_expose(region, exposure);
    }
}

void host_visible_expose_to_graphs(uint64_t address, uint64_t size, bool written)
{
    struct region *region = host_visible_find(address);
    for (struct region *known = LIST_FIRST(&regions.pageable); !region && known;
         known = LIST_NEXT(known, link))
        region = known->address == address && known->size == size ? known : NULL;
    if (!region) {
        HOLD_SIGNALS;
        if ((region = region_new(address, size, REGION_PAGEABLE)))
            LIST_INSERT_HEAD(&regions.pageable, region, link);
    }
    if (region) {
        region->written_by_graph |= written;
        host_visible_expose(region, TO_GRAPHS);
    }
}

static bool block_changed(struct region *region, const char *bytes, size_t offset)
{
    size_t size = region->size - offset < BLOCK ? region->size - offset : BLOCK;
    uint64_t old = region->hashes[offset / BLOCK];
    region->hashes[offset / BLOCK] = recording_hash(bytes + offset, size).low | 1;
    return region->hashes[offset / BLOCK] != old;
}

static void emit_changes(struct region *region, const char *bytes, enum record_type type)
{
    for (size_t start = 0; start < region->size;) {
        size_t end = start;
        while (end < region->size && end - start < LONGEST_RUN && block_changed(region, bytes, end))
            end += BLOCK;
        struct record_data run = {region->address + start,
                                  (end < region->size ? end : region->size) - start};
        if (run.size > 0)
            emit_data(type, &run, sizeof run, bytes + start, run.size);
        host_visible_expose_pointers(bytes + start, run.size, TO_ALL);
        start = end - start == LONGEST_RUN ? end : end + BLOCK;
    }
}

static void scan_pageable(struct region *region, enum record_type type)
{
    if (type == RECORD_HOST_READ && !region->written_by_graph)
        return;
    char *copy = malloc(region->size);
    if (!copy)
        emit_gap(0, "the recorder ran out of memory");
    else if (read_untrusted(copy, (const void *)region->address, region->size) == region->size)
        emit_changes(region, copy, type);
    free(copy);
}

static void scan(enum record_type type, unsigned reach)
{
    struct region *region = NULL;
    LIST_FOREACH (region, &regions.exposed, exposed_link) {
        if (region->exposure & reach && region->kind == REGION_PAGEABLE)
            scan_pageable(region, type);
        else if (region->exposure & reach)
            emit_changes(region, (const char *)region->address, type);
    }
}

/* What the host wrote may point into further regions. */
static void scan_writes(void)
{
    for (uint64_t seen = exposure_changes - 1; seen != exposure_changes;) {
        seen = exposure_changes;
        scan(RECORD_HOST_WRITE, step.reach);
    }
}

/* Also brings `exposures` up to date. */
static bool has_pending_copy(unsigned reach)
{
    const struct region *region = NULL;
    bool pending = false;
    exposures = 0;
    LIST_FOREACH (region, &regions.exposed, exposed_link) {
        exposures |= region->exposure;
        pending |= region->exposure & reach && region->pending > 0;
    }
    return pending;
}

bool host_visible_begin_step(uint64_t stream, bool is_graph)
{
    unsigned reach = TO_THIS_CALL | TO_ALL | (is_graph ? TO_GRAPHS : 0);
    if (!(exposures & reach))
        return false;
    bool settled = !(callbacks_pending() || has_pending_copy(reach)) || stream_wait(stream);
    for (uint64_t since = 0; settled && has_pending_copy(reach);)
        settled = recorder_linger(&since);
    if (!settled || !(exposures & reach))
        return false;
    step.reach = reach;
    scan_writes();
    return true;
}

void host_visible_finish_step(uint64_t stream)
{
    step.recorded = true;
    if (stream_wait(stream)) {
        emit_value(RECORD_WAIT, stream);
        scan(RECORD_HOST_READ, step.reach);
    }
}

void host_visible_end_step(void)
{
    HOLD_SIGNALS;
    for (struct region *region = LIST_FIRST(&regions.exposed), *next = NULL; region;
         region = next) {
        next = LIST_NEXT(region, exposed_link);
        if (!(region->exposure &= ~(unsigned)TO_THIS_CALL))
            LIST_REMOVE(region, exposed_link);
    }
    step.reach = 0;
    step.recorded = false;
}

/* The node may run before the launch of its graph has been recorded. */
bool host_visible_begin_callback(uint64_t id)
{
    for (uint64_t since = 0; step.reach & TO_GRAPHS && !step.recorded;) {
        if (!recorder_linger(&since))
            return false;
    }
    if (!(step.reach & TO_GRAPHS))
        return false;
    emit_value(RECORD_CALLBACK_BEGIN, id);
    scan(RECORD_HOST_READ, step.reach);
    return true;
}

void host_visible_end_callback(void)
{
    scan_writes();
    emit(RECORD_CALLBACK_END, NULL, 0, NULL, 0);
}
