#include "tools/memcheck/memcheck.h"

#include <sys/param.h>

#include "api/values.h"
#include "arch/machine.h"
#include "base/signals.h"
#include "model/idle.h"
#include "tools/memcheck/edge_kernel.h"

/* A place has the two edges of one allocation. Only the first are checked after each launch. */
#define PLACES (1U << 18)
#define NEAR_PLACES 4096U
#define ANNOUNCED_AT_ONCE 64U
#define TABLE_BYTES (sizeof(struct edge_head) + 2 * sizeof(uint64_t) * PLACES)

#define LEAD_BYTES 256
#define LEAST_GRID 16U
#define LARGEST_GRID 256U

struct edge_table *_Atomic edge_tables;

static struct lock opening;

/* In the slot of a context that cannot have one. */
static struct edge_table refused;

bool edge_table_enter(const struct edge_table *table, int *mode)
{
    void *context = table->context;
    return context && driver_enter_context(context, mode) == 0;
}

/* ---- The table ---- */

static int write_word(const struct edge_table *table, size_t offset, uint64_t value, void *stream)
{
    return cuda.cuStreamWriteValue64_v2(stream, table->address + offset, value, 0);
}

static bool set_up(struct edge_table *table, struct error *error)
{
    void *module = NULL;
    return driver_did(cuda.cuModuleLoadData(&module, edge_kernel), "load its kernel", error)
        && driver_did(cuda.cuModuleGetFunction(&table->kernel, module, EDGE_KERNEL),
                      "load its kernel", error)
        && driver_did(cuda.cuStreamCreate(&table->stream, CU_STREAM_NON_BLOCKING), "make a stream",
                      error)
        && driver_did(cuda.cuMemAlloc_v2(&table->address, TABLE_BYTES), "allocate its table", error)
        && (table->mailbox = mailbox_open(error_in_edge, error))
        && driver_did(cuda.cuMemsetD8Async(table->address, 0, TABLE_BYTES, table->stream),
                      "clear its table", error)
        && driver_did(write_word(table, offsetof(struct edge_head, mailbox),
                                 table->mailbox->device_address, table->stream),
                      "write to its table", error)
        && driver_did(cuda.cuStreamSynchronize(table->stream), "write to its table", error);
}

static void open_table(void *argument)
{
    struct context *context = argument;
    struct edge_table *table = calloc(1, sizeof *table);
    struct error error = {"the context cannot be used"};
    int mode = 0;
    if (table)
        table->context = context->object.handle;
    bool is_entered = table && edge_table_enter(table, &mode);
    bool is_open = is_entered && set_up(table, &error);
    if (is_entered)
        driver_leave_context(mode);
    if (is_open) {
        table->next = edge_tables;
        edge_tables = table;
    } else {
        message("CUPATCH_MEMCHECK: device %d: %s; its memory is not guarded", context->device,
                error.text);
        free(table);
    }
    context->object.slots[TOOL_MEMCHECK] = is_open ? table : &refused;
}

struct edge_table *edge_table_of(struct context *context)
{
    if (!context->object.slots[TOOL_MEMCHECK]) {
        HOLD_SIGNALS;
        lock_take(&opening);
        if (!context->object.slots[TOOL_MEMCHECK])
            on_large_stack(open_table, context);
        lock_release(&opening);
    }
    struct edge_table *table = context->object.slots[TOOL_MEMCHECK];
    return table == &refused ? NULL : table;
}

static unsigned grid_for(uint32_t places)
{
    return MIN(MAX(2 * places / (CHECK_THREADS / 32) + 1, LEAST_GRID), LARGEST_GRID);
}

bool edges_check_of(struct context *context, struct check_kernel *kernel)
{
    const struct edge_table *table = edge_table_of(context);
    if (table)
        *kernel =
            (struct check_kernel){table->kernel, grid_for(table->place_count), table->address};
    return table != NULL;
}

/* The device is told of places long before they are taken, and in one stream, so in order. */
bool edges_take_place(struct edge_table *table, struct guard *guard)
{
    struct spare_places *spare =
        table->spare_near.count > 0 ? &table->spare_near : &table->spare_far;
    if (spare->count == 0 && table->place_count == PLACES)
        return false;
    guard->table = table;
    guard->place = spare->count > 0 ? spare->items[--spare->count] : table->place_count++;
    if (table->announced < MIN(table->place_count + ANNOUNCED_AT_ONCE / 2, NEAR_PLACES)) {
        table->announced += ANNOUNCED_AT_ONCE;
        write_word(table, offsetof(struct edge_head, count), 2 * (uint64_t)table->announced,
                   table->stream);
    }
    return true;
}

void edges_return_place(struct guard *guard)
{
    struct edge_table *table = guard->table;
    if (table && guard->place != NO_PLACE)
        array_push(guard->place < NEAR_PLACES ? &table->spare_near : &table->spare_far,
                   guard->place);
    guard->place = NO_PLACE;
}

/* ---- Edges ---- */

/* The one before it, and the one after. Either may be empty. */
static struct range edge_of(const struct guard *guard, size_t side)
{
    uint64_t lead = MIN(guard->given.address - guard->mapped.address, LEAD_BYTES);
    uint64_t end = range_end(guard->given);
    uint64_t last = MIN(end / 16 * 16 + EDGE_REACH, range_end(guard->mapped));
    return side == 0 ? (struct range){guard->given.address - lead, lead}
                     : (struct range){end, last - end};
}

static int write_edge(const struct guard *guard, size_t side, uint64_t edge, void *stream)
{
    size_t offset = sizeof(struct edge_head) + (2 * (size_t)guard->place + side) * sizeof edge;
    return write_word(guard->table, offset, edge, stream);
}

int edges_enter(const struct guard *guard, void *stream)
{
    int status = 0;
    for (size_t side = 0; status == 0 && side < 2; side++) {
        struct range edge = edge_of(guard, side);
        if (edge.size > 0)
            status = write_edge(guard, side,
                                edge.address | EDGE_LIVES | edge.size << EDGE_SIZE_SHIFT, stream);
    }
    return status;
}

static int fill(struct range range, unsigned char byte, void *stream)
{
    return range.size > 0 ? cuda.cuMemsetD8Async(range.address, byte, range.size, stream) : 0;
}

/* For a small one, one call over both edges is quicker than two. */
int edges_paint(const struct guard *guard, void *stream)
{
    struct range before = edge_of(guard, 0);
    struct range after = edge_of(guard, 1);
    if (guard->given.size < (1U << 20)) {
        before.size = range_end(after) - before.address;
        after.size = 0;
    }
    int status = fill(before, GUARD_BYTE, stream);
    status = status ? status : fill(after, GUARD_BYTE, stream);
    status = status ? status : fill(guard->given, NEW_BYTE, stream);
    return status ? status : edges_enter(guard, stream);
}

static int check(const struct edge_table *table, uint32_t first, uint32_t count)
{
    struct check_arguments arguments = {
        .state = table->address, .count = 2 * count, .first = 2 * first};
    return cuda.cuLaunchKernel(table->kernel, grid_for(count), 1, 1, CHECK_THREADS, 1, 1, 0,
                               table->stream, (void *[]){&arguments}, NULL);
}

/* A near place has been checked since the last launch, unless that was another device's. */
int edges_withdraw(const struct guard *guard)
{
    int status =
        guard->place >= NEAR_PLACES || guards_have_peers ? check(guard->table, guard->place, 1) : 0;
    for (size_t side = 0; status == 0 && side < 2; side++) {
        if (edge_of(guard, side).size > 0)
            status = write_edge(guard, side, 0, guard->table->stream);
    }
    return status;
}

void edges_check_last(struct edge_table *table)
{
    int mode = 0;
    if (!table || table == &refused || !edge_table_enter(table, &mode))
        return;
    int status = 0;
    if (idle_wait(table->context, LAST_PATIENCE_NS) == BUSY)
        message("CUPATCH_MEMCHECK: a kernel is still running, so its errors are not known");
    else if (table->place_count == 0 || (status = check(table, 0, table->place_count)) == 0)
        status = cuda.cuStreamSynchronize(table->stream);
    mailboxes_collect();
    if (api_is_sticky((unsigned)status))
        checks_meet_fault(status);
    driver_leave_context(mode);
}

void edges_end(struct edge_table *table)
{
    if (!table || table == &refused)
        return;
    table->context = NULL;
    mailbox_close(table->mailbox);
    retire_context(table);
    lock_take(&memcheck_lock);
    array_free(&table->spare_near);
    array_free(&table->spare_far);
    lock_release(&memcheck_lock);
}

void edges_after_fork(void)
{
    edge_tables = NULL;
    opening = (struct lock){0};
}
