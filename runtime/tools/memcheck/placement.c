#include "tools/memcheck/memcheck.h"

/* Allocations that are smaller than a page may waste one part in this many of a device. */
#define WASTE_SHARE 16

/* Making physical memory takes as long as mapping it, so the latest that was freed is kept. */
#define MAX_SPARES 32
#define MAX_SPARE_BYTES (UINT64_C(256) << 20)

/* The driver aligns its own allocations to this. */
#define SHARED_LEAD 512
#define SHARED_TAIL 256

atomic_bool guards_have_peers;

/* With the lock. */
static struct guarded_device {
    uint64_t page; /* 0 until it has been asked; 1 if it cannot map memory */
    int handle_types;
    uint64_t waste, waste_budget;
    struct spare_memory {
        uint64_t physical, bytes;
    } spares[MAX_SPARES];
    size_t spare_count;
    uint64_t spare_bytes;
} devices[MEMORY_DEVICES];

static CUmemAllocationProp properties_of(int device)
{
    return (CUmemAllocationProp){CU_MEM_ALLOCATION_TYPE_PINNED, devices[device].handle_types,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, {device}}};
}

static uint64_t page_of(int device)
{
    struct guarded_device *own = &devices[device];
    size_t page = 0;
    size_t total = 0;
    lock_take(&memcheck_lock);
    if (!own->page) {
        if (driver_attribute(device,
                             CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
            own->handle_types = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        CUmemAllocationProp properties = properties_of(device);
        cuda.cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
        cuda.cuDeviceTotalMem_v2(&total, device);
        own->page = page ? page : 1;
        own->waste_budget = total / WASTE_SHARE;
    }
    lock_release(&memcheck_lock);
    return own->page;
}

/* The driver gives a larger one whole pages too. */
static uint64_t waste_of(const struct guard *guard)
{
    uint64_t page = devices[guard->device].page;
    return guard->given.size < page ? page - guard->given.size : 0;
}

static bool take_waste(const struct guard *guard)
{
    struct guarded_device *own = &devices[guard->device];
    lock_take(&memcheck_lock);
    bool fits = own->waste + waste_of(guard) <= own->waste_budget;
    own->waste += fits ? waste_of(guard) : 0;
    lock_release(&memcheck_lock);
    return fits;
}

static void return_waste(const struct guard *guard)
{
    lock_take(&memcheck_lock);
    devices[guard->device].waste -= waste_of(guard);
    lock_release(&memcheck_lock);
}

/* ---- Physical memory ---- */

/* With the lock. */
static uint64_t take_spare(struct guarded_device *own, size_t index)
{
    struct spare_memory taken = own->spares[index];
    own->spare_bytes -= taken.bytes;
    memmove(own->spares + index, own->spares + index + 1,
            (--own->spare_count - index) * sizeof taken);
    return taken.physical;
}

static bool take_physical(struct guard *guard, uint64_t bytes)
{
    struct guarded_device *own = &devices[guard->device];
    CUmemAllocationProp properties = properties_of(guard->device);
    lock_take(&memcheck_lock);
    size_t after = own->spare_count;
    while (after > 0 && own->spares[after - 1].bytes != bytes)
        after--;
    if (after > 0)
        guard->physical = take_spare(own, after - 1);
    lock_release(&memcheck_lock);
    return after > 0 || cuda.cuMemCreate(&guard->physical, bytes, &properties, 0) == 0;
}

/* Another process may still have what was exported. */
static void return_physical(const struct guard *guard)
{
    struct guarded_device *own = &devices[guard->device];
    uint64_t bytes = guard->mapped.size;
    if (bytes > MAX_SPARE_BYTES || guard->export_key || guard->state == GUARD_IMPORTED) {
        cuda.cuMemRelease(guard->physical);
        return;
    }
    lock_take(&memcheck_lock);
    while (own->spare_count == MAX_SPARES || own->spare_bytes + bytes > MAX_SPARE_BYTES)
        cuda.cuMemRelease(take_spare(own, 0));
    own->spares[own->spare_count++] = (struct spare_memory){guard->physical, bytes};
    own->spare_bytes += bytes;
    lock_release(&memcheck_lock);
}

void placement_trim(void)
{
    lock_take(&memcheck_lock);
    for (struct guarded_device *each = devices; each < devices + MEMORY_DEVICES; each++) {
        while (each->spare_count > 0)
            cuda.cuMemRelease(take_spare(each, 0));
    }
    lock_release(&memcheck_lock);
}

/* ---- Mappings ---- */

static int grant(const struct guard *guard, int device)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, {device}},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuda.cuMemSetAccess(guard->mapped.address, guard->mapped.size, &access, 1);
}

static void grant_to_peers(const struct guard *guard)
{
    int count = 0;
    cuda.cuDeviceGetCount(&count);
    for (int peer = 0, can = 0; peer < count; peer++) {
        if (peer != guard->device && cuda.cuDeviceCanAccessPeer(&can, peer, guard->device) == 0
            && can)
            grant(guard, peer);
    }
}

void placement_open_to_peers(void)
{
    if (atomic_exchange(&guards_have_peers, true))
        return;
    lock_take(&memcheck_lock);
    const struct guard *guard = NULL;
    TAILQ_FOREACH(guard, guards_in(GUARD_LIVE), link)
    {
        if (!guard->is_shared)
            grant_to_peers(guard);
    }
    lock_release(&memcheck_lock);
}

static bool reserve(struct range *region)
{
    if (cuda.cuMemAddressReserve(&region->address, region->size, 0, 0, 0) == 0)
        return true;
    retire_addresses(true);
    return cuda.cuMemAddressReserve(&region->address, region->size, 0, 0, 0) == 0;
}

bool placement_map(struct guard *guard, uint64_t bytes, uint64_t offset)
{
    uint64_t page = page_of(guard->device);
    guard->region.size = bytes_plus(bytes, 2 * page);
    if (!reserve(&guard->region))
        return false;
    guard->mapped = (struct range){guard->region.address + page, bytes};
    guard->given.address = guard->mapped.address + offset;
    bool is_mapped = cuda.cuMemMap(guard->mapped.address, bytes, 0, guard->physical, 0) == 0;
    if (is_mapped && grant(guard, guard->device) == 0) {
        if (guards_have_peers)
            grant_to_peers(guard);
        return true;
    }
    if (is_mapped)
        cuda.cuMemUnmap(guard->mapped.address, bytes);
    placement_release_addresses(guard);
    return false;
}

static bool place_guarded(struct guard *guard, uint64_t alignment)
{
    uint64_t page = page_of(guard->device);
    uint64_t bytes = rounded_up(guard->given.size, page);
    uint64_t offset =
        memcheck_options.side == GUARD_END ? bytes - rounded_up(guard->given.size, alignment) : 0;
    if (page == 1 || !take_waste(guard))
        return false;
    bool has_memory = take_physical(guard, bytes);
    if (!has_memory) {
        placement_trim();
        has_memory = take_physical(guard, bytes);
    }
    if (has_memory && placement_map(guard, bytes, offset))
        return true;
    if (has_memory)
        cuda.cuMemRelease(guard->physical);
    return_waste(guard);
    return false;
}

/* With no lead, the driver takes the program's pointer for that of its own allocation. */
static bool place_shared(struct guard *guard)
{
    uint64_t lead = memcheck_options.side == GUARD_START ? SHARED_LEAD : 0;
    guard->is_shared = true;
    guard->physical = 0;
    guard->region.size = bytes_plus(rounded_up(guard->given.size, 16), lead + SHARED_TAIL);
    if (cuda.cuMemAlloc_v2(&guard->region.address, guard->region.size) != 0)
        return false;
    guard->mapped = guard->region;
    guard->given.address = guard->region.address + lead;
    return true;
}

bool placement_make(struct guard *guard, uint64_t alignment)
{
    guard->is_shared = false;
    return place_guarded(guard, alignment) || place_shared(guard);
}

void placement_release(struct guard *guard)
{
    if (guard->is_shared) {
        cuda.cuMemFree_v2(guard->region.address);
        return;
    }
    cuda.cuMemUnmap(guard->mapped.address, guard->mapped.size);
    return_physical(guard);
    if (guard->state != GUARD_IMPORTED)
        return_waste(guard);
}

void placement_release_addresses(const struct guard *guard)
{
    if (!guard->is_shared)
        cuda.cuMemAddressFree(guard->region.address, guard->region.size);
}

void placement_after_fork(void)
{
    memset(devices, 0, sizeof devices);
    guards_have_peers = false;
}
