/*
 * An unmap does not wait for the GPU, and any stream's check may be reading any edge. So memory is
 * unmapped only when its context has been idle, and again after its edges have left the table.
 */
#include "tools/memcheck/memcheck.h"

#include "model/idle.h"

/* Stream-ordered frees wait for the next wait for the device, up to these. */
#define MAX_WAITING 256
#define MAX_WAITING_BYTES (UINT64_C(4) << 30)

/* For a wait of cupatch's own, and for a mere look. */
#define PATIENCE_NS 1000000000
#define GLANCE_NS 1000000

/* The addresses of freed memory stay unmapped, up to these. */
#define MAX_FREED 16384
#define MAX_FREED_BYTES (UINT64_C(256) << 30)

struct guard_batch ARRAY(struct guard *);

/* Keeps a guard that is being freed from being retired twice. */
static struct lock retiring;

void retire_addresses(bool all)
{
    lock_take(&memcheck_lock);
    while (guards_count(GUARD_FREED) > (all ? 0 : MAX_FREED)
           || guards_bytes(GUARD_FREED) > MAX_FREED_BYTES) {
        struct guard *guard = TAILQ_FIRST(guards_in(GUARD_FREED));
        guard_remove(guard);
        placement_release_addresses(guard);
        free(guard);
    }
    lock_release(&memcheck_lock);
}

/* The driver may give a shared one's addresses out at once. `has_memory` is false for one whose
 * memory has gone with its context. */
static void release(struct guard *guard, bool has_memory)
{
    lock_take(&memcheck_lock);
    edges_return_place(guard);
    struct guard old = *guard;
    if (old.is_shared || old.state == GUARD_IMPORTED)
        guard_remove(guard);
    lock_release(&memcheck_lock);
    if (has_memory)
        placement_release(&old);
    if (old.is_shared || old.state == GUARD_IMPORTED) {
        placement_release_addresses(&old);
        free(guard);
        return;
    }
    lock_take(&memcheck_lock);
    guard_set_state(guard, GUARD_FREED);
    lock_release(&memcheck_lock);
}

static void add_all(struct guard_batch *batch, enum guard_state state)
{
    lock_take(&memcheck_lock);
    struct guard *guard = NULL;
    TAILQ_FOREACH(guard, guards_in(state), link)
    array_push(batch, guard);
    lock_release(&memcheck_lock);
}

/* A stream of any context may have used memory that belongs to none, or that peers can reach. */
static bool may_have_used(const struct edge_table *table, const struct guard_batch *batch)
{
    bool may = guards_have_peers;
    ARRAY_EACH (guard, batch)
        may |= (*guard)->table == table || (*guard)->outlives_context;
    return may;
}

static int wait_for_users(const struct guard_batch *batch, bool withdraws)
{
    int status = 0;
    int mode = 0;
    for (const struct edge_table *table = edge_tables; table && !status; table = table->next) {
        if (!may_have_used(table, batch) || !edge_table_enter(table, &mode))
            continue;
        ARRAY_EACH (guard, batch) {
            if (withdraws && !status && (*guard)->table == table && (*guard)->place != NO_PLACE)
                status = edges_withdraw(*guard);
        }
        status = status ? status : cuda.cuCtxSynchronize();
        driver_leave_context(mode);
    }
    return status;
}

/* A wait for a context would spoil a capture. */
static int retire(const struct guard_batch *batch)
{
    if (batch->count == 0)
        return 0;
    bool is_quiet = captures_pause();
    int status = is_quiet ? wait_for_users(batch, false) : 0;
    status = is_quiet && !status ? wait_for_users(batch, true) : status;
    captures_resume();
    mailboxes_collect();
    int mode = driver_relax_capture();
    for (size_t i = 0; is_quiet && status == 0 && i < batch->count; i++)
        release(batch->items[i], true);
    retire_addresses(false);
    driver_restore_capture(mode);
    return status;
}

int retire_freed(void)
{
    struct guard_batch batch = {0};
    lock_take(&memcheck_lock);
    bool has_any = guards_count(GUARD_FREEING) > 0;
    lock_release(&memcheck_lock);
    if (!has_any)
        return 0;
    lock_take(&retiring);
    add_all(&batch, GUARD_FREEING);
    int status = retire(&batch);
    lock_release(&retiring);
    array_free(&batch);
    return status;
}

/* It stays the program's if the wait fails, as the driver's own would. */
int retire_for_free(uint64_t address)
{
    lock_take(&retiring);
    int status = retire_freed();
    lock_take(&memcheck_lock);
    struct guard *guard = status ? guard_at(address) : NULL;
    if (guard && guard->state == GUARD_FREEING)
        guard_set_state(guard, GUARD_LIVE);
    lock_release(&memcheck_lock);
    lock_release(&retiring);
    return status;
}

int retire_import(uint64_t address)
{
    lock_take(&retiring);
    lock_take(&memcheck_lock);
    struct guard *guard = guard_holding(address);
    lock_release(&memcheck_lock);
    int status = guard ? retire(&(struct guard_batch){.items = &guard, .count = 1})
                       : CUDA_ERROR_INVALID_VALUE;
    lock_release(&retiring);
    return status;
}

static bool becomes_idle(const struct guard_batch *batch, uint64_t patience_ns)
{
    bool is_idle = true;
    int mode = 0;
    for (const struct edge_table *table = edge_tables; table && is_idle; table = table->next) {
        if (may_have_used(table, batch) && edge_table_enter(table, &mode)) {
            is_idle = idle_wait(table->context, patience_ns) == IDLE;
            driver_leave_context(mode);
        }
    }
    return is_idle;
}

void retire_soon(bool is_patient)
{
    struct guard_batch batch = {0};
    if (!lock_take_within(&retiring, GLANCE_NS))
        return;
    add_all(&batch, GUARD_FREEING);
    if (becomes_idle(&batch, is_patient ? PATIENCE_NS : GLANCE_NS)) {
        retire(&batch);
    } else {
        lock_take(&memcheck_lock);
        ARRAY_EACH (guard, &batch)
            (*guard)->is_put_off = true;
        lock_release(&memcheck_lock);
    }
    lock_release(&retiring);
    array_free(&batch);
}

/* Those that have been put off are the oldest. */
void retire_if_due(void)
{
    uint64_t count = 0;
    uint64_t bytes = 0;
    const struct guard *guard = NULL;
    lock_take(&memcheck_lock);
    TAILQ_FOREACH_REVERSE(guard, guards_in(GUARD_FREEING), guard_list, link)
    {
        if (guard->is_put_off)
            break;
        count++;
        bytes += guard->mapped.size;
    }
    lock_release(&memcheck_lock);
    if (count >= MAX_WAITING || bytes > MAX_WAITING_BYTES)
        retire_soon(true);
}

void retire_context(struct edge_table *table)
{
    struct guard_batch batch = {0};
    const struct stack *stack = stack_here();
    lock_take(&retiring);
    lock_take(&memcheck_lock);
    add_all(&batch, GUARD_LIVE);
    add_all(&batch, GUARD_FREEING);
    add_all(&batch, GUARD_IMPORTED);
    ARRAY_EACH (each, &batch) {
        struct guard *guard = *each;
        bool is_own = guard->table == table;
        bool stays = guard->state == GUARD_LIVE && guard->outlives_context && !guard->is_shared;
        if (is_own) {
            guard->table = NULL;
            guard->went_with_context = guard->state == GUARD_LIVE && !stays;
            guard->freed = guard->went_with_context ? stack : guard->freed;
        }
        *each = is_own && !stays ? guard : NULL;
    }
    lock_release(&memcheck_lock);
    ARRAY_EACH (guard, &batch) {
        if (*guard)
            release(*guard, !(*guard)->is_shared);
    }
    lock_release(&retiring);
    array_free(&batch);
    placement_trim();
}

void retire_call_left(void)
{
    lock_abandon(&retiring);
}

void retire_after_fork(void)
{
    retiring = (struct lock){0};
}
