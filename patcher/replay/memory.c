#include "replay/internal.h"

#include <inttypes.h>
#include <search.h>

#define GPU_PAGE ((uint64_t)2 << 20)

/* A loop in which `at` is the address of each page that the range touches. */
#define PAGES_EACH(at, range)                                                                      \
    for (uint64_t at = (range).address / GPU_PAGE * GPU_PAGE;                                      \
         (at) < (range).address + (range).size; (at) += GPU_PAGE)

/* Plain memory of device 0, to read and write. */
static const CUmemAllocationProp device_memory = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                                  .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
static const CUmemAccessDesc full_access = {.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
                                            .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

/* Pages that were mapped together. Small allocations share them. */
struct physical_block {
    struct range range;
    uint64_t users; /* of each page, added up */
};

static struct map allocations; /* by recorded address */
static void *holders;          /* a tree of those; of two that overlap, it has the newer */
static struct map blocks;      /* by the actual address of each of their pages */
static struct map mappings;    /* by the same: how many of the recording's own cuMemMap touch it */

/* By pages, not allocations: a driver may have let the program stray into their padding. */
static bool is_mapped(struct range range)
{
    PAGES_EACH (at, range) {
        if (!map_get(&blocks, at) && !map_get(&mappings, at))
            return false;
    }
    return true;
}

uint64_t memory_locate(struct range range, enum presence presence, struct error *error)
{
    uint64_t actual = address_in_variable(range);
    if (actual)
        return actual;
    actual = address_in_reservation(range);
    if (actual && (presence == RESERVED || is_mapped((struct range){actual, range.size})))
        return actual;
    error_format(error,
                 "the range of %" PRIu64 " B at 0x%" PRIx64 " leaves the memory that was recorded",
                 range.size, range.address);
    return 0;
}

static bool count_mapping(struct range range, int change)
{
    bool counted = true;
    PAGES_EACH (at, range)
        counted &= map_put(&mappings, at, (void *)((intptr_t)map_get(&mappings, at) + change));
    return counted;
}

static void unmap(struct physical_block *block)
{
    drive(cuMemUnmap, block->range.address, block->range.size);
    PAGES_EACH (at, block->range)
        map_put(&blocks, at, NULL);
    free(block);
}

/* A pool's memory stays mapped after it is freed, until the room or the address is needed. During a
 * capture the device cannot be waited for, so nothing is unmapped. */
static void unmap_idle(struct replay *replay)
{
    struct physical_block *block = NULL;
    if (contexts_capture(replay) || !contexts_synchronize(replay))
        return;
    for (size_t cursor = 0; (block = map_next(&blocks, &cursor, NULL));) {
        if (block->users == 0)
            unmap(block);
    }
}

/* So that each pass of --find starts alike. */
static bool clear(struct replay *replay, struct range range)
{
    void *stream = replay->context->copy_stream;
    return must(replay->error, cuMemsetD8Async, range.address, 0, range.size, stream)
        && must(replay->error, cuStreamSynchronize, stream);
}

static bool map_block(struct replay *replay, struct range range)
{
    uint64_t handle = 0;
    int result = drive(cuMemCreate, &handle, range.size, &device_memory, 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        unmap_idle(replay);
        result = drive(cuMemCreate, &handle, range.size, &device_memory, 0);
    }
    if (!driver_check("an allocation", result, replay->error))
        return false;
    bool mapped = must(replay->error, cuMemMap, range.address, range.size, 0, handle, 0)
               && must(replay->error, cuMemSetAccess, range.address, range.size, &full_access, 1)
               && (!replay->search || clear(replay, range));
    drive(cuMemRelease, handle);
    struct physical_block *block =
        mapped ? map_at(&blocks, range.address, sizeof *block, replay->error) : NULL;
    if (!block)
        return false;
    *block = (struct physical_block){range, range.size / GPU_PAGE};
    PAGES_EACH (at, range) {
        if (!map_put(&blocks, at, block))
            return error_set(replay->error, "out of memory");
    }
    return true;
}

static bool use_pages(struct replay *replay, struct range range)
{
    uint64_t end = range.address + range.size;
    for (uint64_t at = range.address / GPU_PAGE * GPU_PAGE, next = 0; at < end; at = next) {
        struct physical_block *block = map_get(&blocks, at);
        for (next = at + GPU_PAGE; !block && next < end && !map_get(&blocks, next);)
            next += GPU_PAGE;
        if (block)
            block->users++;
        else if (!map_block(replay, (struct range){at, next - at}))
            return false;
    }
    return true;
}

/* Makes way for the recording's own cuMemMap, which follows. */
static bool prepare_mapping(struct replay *replay, struct range range)
{
    bool is_taken = false;
    PAGES_EACH (at, range)
        is_taken |= map_get(&blocks, at) != NULL;
    if (is_taken)
        unmap_idle(replay);
    return count_mapping(range, 1) || error_set(replay->error, "out of memory");
}

struct replayed_allocation *memory_holder(uint64_t address)
{
    struct replayed_allocation **node = tfind(&(struct range){address, 1}, &holders, range_compare);
    return node ? *node : NULL;
}

static void forget(struct replayed_allocation *allocation)
{
    if (memory_holder(allocation->actual.address) == allocation)
        tdelete(allocation, &holders, range_compare);
    map_put(&allocations, allocation->recorded.address, NULL);
    free(allocation);
}

bool memory_allocate(struct replay *replay, const struct record *record)
{
    const struct record_memory *memory = &record->memory;
    struct range actual = {memory->address, memory->size};
    size_t total = 0;
    if (!(actual.address = address_in_reservation(actual)))
        return recording_damaged(replay->error, "the file changed while it was read");
    if (drive(cuDeviceTotalMem_v2, &total, 0) == 0 && memory->size > total)
        return driver_check("an allocation", CUDA_ERROR_OUT_OF_MEMORY, replay->error);
    if (!(memory->kind == MEMORY_MAPPED ? prepare_mapping : use_pages)(replay, actual))
        return false;

    /* What a graph copies may be named twice. The older memory then stays to the end. */
    struct replayed_allocation *allocation =
        map_at(&allocations, memory->address, sizeof *allocation, replay->error);
    if (!allocation)
        return false;
    while (tdelete(&actual, &holders, range_compare))
        continue;
    *allocation = (struct replayed_allocation){actual, *memory, record->stack,
                                               .birth = replay->outcome->history.launches};
    return tsearch(allocation, &holders, range_compare)
        || error_set(replay->error, "out of memory");
}

/* A graph's memory stays, since the graph may be launched again. Other memory goes at once, so
 * that a kernel that uses it afterwards faults as it did. */
void memory_free(struct replay *replay, uint64_t address)
{
    struct replayed_allocation *allocation = map_get(&allocations, address);
    uint64_t kind = allocation ? allocation->recorded.kind : MEMORY_GRAPH;
    if (kind == MEMORY_GRAPH || kind == MEMORY_MAPPED)
        return;
    PAGES_EACH (at, allocation->actual) {
        struct physical_block *block = map_get(&blocks, at);
        if (block && --block->users == 0 && kind != MEMORY_POOL && replay->context->captures <= 0) {
            drive(cuCtxSynchronize);
            unmap(block);
        }
    }
    forget(allocation);
}

void memory_end_context(struct replay *replay, uint64_t recorded)
{
    const struct replayed_allocation *each = NULL;
    for (size_t cursor = 0; (each = map_next(&allocations, &cursor, NULL));) {
        if (each->recorded.context == recorded)
            memory_free(replay, each->recorded.address);
    }
}

/* One call may end several mappings. After a hole, the next starts a page. */
void memory_unmapped(struct range range)
{
    for (uint64_t at = range.address, step = 0; at - range.address < range.size; at += step) {
        struct replayed_allocation *allocation = map_get(&allocations, at);
        step = GPU_PAGE - at % GPU_PAGE;
        if (allocation && allocation->recorded.kind == MEMORY_MAPPED) {
            step = allocation->actual.size;
            count_mapping(allocation->actual, -1);
            forget(allocation);
        }
    }
}

static void allocation_free(void *value)
{
    struct replayed_allocation *allocation = value;
    if (allocation->recorded.kind == MEMORY_MAPPED)
        drive(cuMemUnmap, allocation->actual.address, allocation->actual.size);
    free(allocation);
}

void memory_clear(void)
{
    struct physical_block *block = NULL;
    while (holders)
        tdelete(*(void **)holders, &holders, range_compare);
    map_clear(&allocations, allocation_free);
    map_free(&mappings);
    for (size_t cursor = 0; (block = map_next(&blocks, &cursor, NULL));)
        unmap(block);
}

void memory_list(struct ranges *ranges)
{
    const struct replayed_allocation *each = NULL;
    for (size_t cursor = 0; (each = map_next(&allocations, &cursor, NULL));)
        array_push(ranges, each->actual);
    ranges_sort(ranges);
}
