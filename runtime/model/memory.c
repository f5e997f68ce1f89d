/* Allocations by address, and the account of each device: what it holds and may still take. */
#include <search.h>
#include <string.h>

#include "model/internal.h"
#include "model/stacks.h"

#define PAGE_BITS 21 /* of a GPU */

/* With the lock. */
static struct account {
    void *tree; /* of the findable allocations */
    /* By page, what was last found there. The record may have ended, or be another's by now. */
    struct allocation *recent[1024];
    struct device_memory devices[MEMORY_DEVICES];
    uint64_t reserved[MEMORY_DEVICES];
    uint64_t in_pools[MEMORY_DEVICES];
    uint64_t changes;
    uint64_t epoch; /* rises whenever the tree changes */
} account;
static uint64_t cap = MEMORY_NO_CAP;

static struct {
    _Atomic uint64_t count, bytes;
} copies[COPY_DIRECTIONS];

void memory_set_cap(uint64_t bytes)
{
    global_lock();
    cap = bytes;
    global_unlock();
}

uint64_t memory_left_under_cap(int device)
{
    global_lock();
    uint64_t taken = device == NO_DEVICE
                       ? 0
                       : bytes_plus(account.devices[device].bytes, account.reserved[device]);
    uint64_t left = taken < cap ? cap - taken : 0;
    global_unlock();
    return left;
}

bool memory_reserve(int device, uint64_t bytes)
{
    if (device == NO_DEVICE)
        return true;
    global_lock();
    bool fits = cap == MEMORY_NO_CAP || bytes <= memory_left_under_cap(device);
    account.reserved[device] += fits ? bytes : 0;
    global_unlock();
    return fits;
}

void memory_unreserve(int device, uint64_t bytes)
{
    global_lock();
    if (device != NO_DEVICE)
        account.reserved[device] -= bytes;
    global_unlock();
}

static uint64_t last_of(const struct allocation *allocation)
{
    bool is_range = allocation->space == SPACE_ADDRESSES && allocation->bytes > 0;
    return allocation->start + (is_range ? allocation->bytes - 1 : 0);
}

/* Allocations that overlap are equal. No two in the tree do. */
static int compare(const void *left, const void *right)
{
    const struct allocation *a = left;
    const struct allocation *b = right;
    if (a->space != b->space)
        return a->space < b->space ? -1 : 1;
    return last_of(a) < b->start ? -1 : a->start > last_of(b);
}

static struct allocation *find(enum allocation_space space, uint64_t start, uint64_t bytes)
{
    struct allocation key;
    key.space = space;
    key.start = start;
    key.bytes = bytes;
    global_lock();
    struct allocation **found = tfind(&key, &account.tree, compare);
    struct allocation *allocation = found ? *found : NULL;
    global_unlock();
    return allocation;
}

struct allocation *allocation_of(enum allocation_space space, uint64_t handle)
{
    global_lock();
    struct allocation *found = find(space, handle, 1);
    global_unlock();
    return found;
}

struct allocation *allocation_at(uint64_t address)
{
    global_lock();
    struct allocation **recent = &account.recent[(address >> PAGE_BITS) % COUNT_OF(account.recent)];
    struct allocation *found = *recent;
    if (!found || !found->findable || found->space != SPACE_ADDRESSES
        || address - found->start >= found->bytes)
        *recent = found = find(SPACE_ADDRESSES, address, 1);
    global_unlock();
    return found;
}

static void set_findable(struct allocation *allocation, bool findable)
{
    account.epoch++;
    if (allocation->findable && !findable) {
        allocation->blocks_mark = blocks_mark();
        tdelete(allocation, &account.tree, compare);
    }
    struct allocation **found = findable ? tsearch(allocation, &account.tree, compare) : NULL;
    allocation->findable = found && *found == allocation;
}

/* In place: a copy of the struct would stall on the stores that made it. */
static void describe(struct memory_change *change, const struct allocation *allocation, int sign)
{
    *change = (struct memory_change){
        .device = allocation->device,
        .bytes = (int64_t)(allocation->bytes * (uint64_t)sign),
        .id = allocation->id,
        .origin = allocation->stack,
        .is_pool = allocation->is_pool,
    };
}

/* What goes with its context stays among the unfreed. `change` stays as it is if nothing counts. */
static void count(struct allocation *allocation, int sign, bool by_program,
                  struct memory_change *change)
{
    if (!allocation_is_held(allocation))
        return;
    struct device_memory *device = &account.devices[allocation->device];
    uint64_t bytes = allocation->bytes * (uint64_t)sign;
    device->bytes += bytes;
    device->unfreed_bytes += by_program ? bytes : 0;
    device->unfreed_allocations += by_program ? (uint64_t)sign : 0;
    if (device->peak_bytes < device->bytes)
        device->peak_bytes = device->bytes;
    account.in_pools[allocation->device] += allocation->is_pool ? bytes : 0;
    if (!by_program && !allocation->is_pool)
        holders_keep_lost(allocation->stack, false, allocation->bytes);

    account.changes++;
    allocation->id = sign > 0 ? account.changes : allocation->id;
    describe(change, allocation, sign);
    change->serial = account.changes;
    change->now = *device;
    change->is_lost = !by_program;
}

static void give_room_back(struct allocation *allocation)
{
    const struct cuda_object *context = allocation->object.owners[OWNER_CONTEXT].owner;
    if (allocation->freeing.bytes == 0)
        count(allocation, -1, !context || context->alive, &allocation->freeing);
}

void allocation_withdraw(struct cuda_object *object)
{
    struct allocation *allocation = (struct allocation *)object;
    set_findable(allocation, false);
    give_room_back(allocation);
    if (allocation->physical
        && (--allocation->physical->mappings > 0 || allocation->physical->holds > 0))
        allocation->physical = NULL;
}

/* A mapping still has its physical memory here only if it was the last to keep that. */
void allocation_release(struct cuda_object *object)
{
    const struct allocation *allocation = (struct allocation *)object;
    if (allocation->freeing.bytes != 0)
        RAISE(memory_changed, &allocation->freeing);
    object_end(allocation->physical, UINT64_MAX);
}

/* The tree gives its topmost match, which parts the range about evenly. */
static void drop_between(enum allocation_space space, uint64_t first, uint64_t last, uint64_t mark,
                         bool all_holds)
{
    global_lock();
    struct allocation *found = find(space, first, last - first + 1);
    uint64_t start = found ? found->start : 0;
    uint64_t end = found ? last_of(found) : UINT64_MAX;
    uint64_t serial = found ? found->object.serial : UINT64_MAX;
    bool drops = found && serial <= mark;
    if (drops && (found->holds = all_holds ? 0 : found->holds - 1) == 0)
        set_findable(found, false);
    bool ends = drops && found->holds == 0 && found->mappings == 0;

    /* The thread that freed it may find it gone, and ask for the room before its record ends. */
    if (ends)
        give_room_back(found);
    global_unlock();

    if (start > first)
        drop_between(space, first, start - 1, mark, all_holds);
    if (ends)
        object_end(found, serial);
    if (end < last)
        drop_between(space, end + 1, last, mark, all_holds);
}

void allocations_drop(enum allocation_space space, uint64_t start, uint64_t bytes, uint64_t mark)
{
    drop_between(space, start, start + (bytes > 0 ? bytes - 1 : 0), mark, false);
}

/* In one step, so that no other thread finds the room counted twice, or not at all. */
static void add(const struct allocation *wanted, uint64_t reserved, uint64_t physical_handle)
{
    struct memory_change change = {0};
    const struct stack *stack = wanted->stack ? wanted->stack : stack_here();
    global_lock();
    if (tfind(wanted, &account.tree, compare)) {
        global_unlock();
        drop_between(wanted->space, wanted->start, last_of(wanted), UINT64_MAX, true);
        global_lock();
    }
    memory_unreserve(wanted->device, reserved);
    struct allocation *allocation = object_new(KIND_ALLOCATION, (void *)wanted->start);
    if (allocation) {
        allocation->space = wanted->space;
        allocation->kind = wanted->kind;
        allocation->start = wanted->start;
        allocation->bytes = wanted->bytes;
        allocation->device = wanted->device;
        allocation->context = wanted->context;
        allocation->stack = stack;
        allocation->holds = 1;
        if (physical_handle && (allocation->physical = find(SPACE_PHYSICAL, physical_handle, 1))) {
            allocation->physical->mappings++;
            allocation->device = allocation->physical->device;
        }
        object_set_owner(&allocation->object, OWNER_CONTEXT, wanted->context);
        set_findable(allocation, true);
        count(allocation, 1, true, &change);
    }
    global_unlock();
    if (change.bytes != 0)
        RAISE(memory_changed, &change);
}

void allocation_add(const struct allocation *wanted, uint64_t reserved)
{
    add(wanted, reserved, 0);
}

void allocation_map(uint64_t start, uint64_t bytes, uint64_t physical_handle)
{
    add(
        &(struct allocation){
            .kind = CUPATCH_MEMORY_MAPPED, .start = start, .bytes = bytes, .device = NO_DEVICE},
        0, physical_handle);
}

/* A handle that has been released comes back, as long as its memory is mapped. */
void allocation_retain(uint64_t physical_handle, uint64_t address)
{
    global_lock();
    const struct allocation *mapping = allocation_at(address);
    struct allocation *physical = mapping ? mapping->physical : NULL;
    if (physical && physical->holds++ == 0) {
        physical->start = physical_handle;
        object_renew(&physical->object);
        set_findable(physical, true);
    }
    global_unlock();
}

/* True if the account has counted it apart from the pools until now. */
static bool make_pool(struct allocation *allocation)
{
    bool is_news = !allocation->is_pool && allocation_is_held(allocation);
    allocation->is_pool = true;
    if (is_news)
        account.in_pools[allocation->device] += allocation->bytes;
    return is_news;
}

/* A block may span hundreds of mappings, so the first remembers how far they have been walked. */
enum claim allocations_claim(struct allocation *head, uint64_t last, struct memory_change *pool)
{
    if (last > last_of(head) && head->kind != CUPATCH_MEMORY_MAPPED)
        return CLAIM_REFUSED;
    if (head->claimed_epoch != account.epoch)
        head->claimed_end = head->start;
    head->claimed_epoch = account.epoch;
    while (head->claimed_end <= last) {
        struct allocation *next = allocation_at(head->claimed_end);
        if (!next || next->kind != head->kind)
            return CLAIM_REFUSED;
        head->claimed_end = last_of(next) + 1;
        struct allocation *counted = next->physical ? next->physical : next;
        bool is_news = make_pool(counted);
        next->is_pool = true;
        if (is_news) {
            describe(pool, counted, 1);
            return CLAIM_NEW_POOL;
        }
    }
    return CLAIM_DONE;
}

uint64_t memory_held(int device)
{
    return account.devices[device].bytes;
}

uint64_t memory_outside_pools(int device)
{
    return account.devices[device].bytes - account.in_pools[device];
}

/* The driver does not know a graph's allocation until the launch has come that far. */
static bool is_on_device(const struct copy_end *end)
{
    if (end->type != CU_MEMORYTYPE_UNIFIED)
        return end->type != CU_MEMORYTYPE_HOST;
    global_lock();
    const struct allocation *allocation = allocation_at(end->place);
    bool on_device = allocation && allocation->device != NO_DEVICE;
    global_unlock();
    return on_device;
}

enum copy_direction copy_direction(const struct copy *copy)
{
    static const enum copy_direction directions[2][2] = {
        {COPY_HOST_TO_HOST, COPY_HOST_TO_DEVICE},
        {COPY_DEVICE_TO_HOST, COPY_DEVICE_TO_DEVICE},
    };
    return directions[is_on_device(&copy->from)][is_on_device(&copy->to)];
}

static bool is_pageable(const struct copy *copy, enum copy_direction direction)
{
    if (direction != COPY_HOST_TO_DEVICE && direction != COPY_DEVICE_TO_HOST)
        return false;
    return !allocation_at(direction == COPY_HOST_TO_DEVICE ? copy->from.place : copy->to.place);
}

void memory_count_copy(const struct copy *copy)
{
    enum copy_direction direction = copy_direction(copy);
    copies[direction].count++;
    copies[direction].bytes += copy_bytes(copy);
    RAISE(copied, direction, copy_bytes(copy), is_pageable(copy, direction));
}

void memory_read(struct memory_totals *totals)
{
    global_lock();
    memcpy(totals->devices, account.devices, sizeof account.devices);
    blocks_read(totals->blocks);
    totals->has_tensors = blocks_are_tensors();
    global_unlock();
    for (int i = 0; i < COPY_DIRECTIONS; i++)
        totals->copies[i] =
            (struct copy_totals){.count = copies[i].count, .bytes = copies[i].bytes};
}

void memory_mend(const struct cuda_object *first_allocation)
{
    account.tree = NULL;
    for (int i = 0; i < MEMORY_DEVICES; i++)
        account.devices[i].bytes = account.in_pools[i] = 0;
    for (const struct cuda_object *each = first_allocation; each; each = LIST_NEXT(each, link)) {
        struct allocation *allocation = (struct allocation *)each;
        set_findable(allocation, allocation->findable);
        if (!allocation_is_held(allocation))
            continue;
        account.devices[allocation->device].bytes += allocation->bytes;
        account.in_pools[allocation->device] += allocation->is_pool ? allocation->bytes : 0;
    }
    blocks_mend();
}

void memory_after_fork(void)
{
    memset(&account, 0, sizeof account);
    memset(copies, 0, sizeof copies);
    blocks_after_fork();
    holders_after_fork();
}
