#include "tools/memcheck/memcheck.h"

/* False if the call is to be refused, as the driver refuses what leaves an allocation. */
static bool allows(const struct cupatch_call *call, struct range access, const char *verb)
{
    struct guard found;
    if (!guard_copy(access.address, &found))
        return true;
    bool is_freed = found.state == GUARD_FREEING || found.state == GUARD_FREED;
    bool is_under = access.address < found.given.address;
    if (!is_freed && !is_under && bytes_plus(access.address, access.size) <= range_end(found.given))
        return true;
    error_in_call(call,
                  is_freed   ? MEMORY_USE_AFTER_FREE
                  : is_under ? MEMORY_UNDERRUN
                             : MEMORY_OVERRUN,
                  verb, access, &found);
    return false;
}

static bool check_end(struct work *work, const struct copy *copy, struct copy_end end,
                      const char *verb)
{
    if (end.type == CU_MEMORYTYPE_ARRAY || copy_bytes(copy) == 0)
        return true;
    uint64_t first = copy_reach(&end, 0, 0, 0);
    uint64_t last = copy_reach(&end, copy->width, copy->height - 1, copy->depth - 1);
    if (allows(work->call, (struct range){copy_start(&end), last - first}, verb))
        return true;
    work_refuse(work, CUDA_ERROR_INVALID_VALUE);
    return false;
}

void accesses_check_word(struct cupatch_call *call)
{
    struct field value = field_parameter(call, "value");
    struct range access = {field_number(field_parameter(call, "addr")),
                           value.type ? value.type->size : 0};
    if (value.type && !allows(call, access, "write"))
        cupatch_skip(call, CUDA_ERROR_INVALID_VALUE);
}

void accesses_check(struct work *work)
{
    struct copy copy;
    if (work->kind == CUPATCH_WORK_MEMSET) {
        copy = copy_of_memset_call(work->call);
        check_end(work, &copy, copy.to, "write");
        return;
    }
    bool is_good = true;
    for (size_t i = 0, count = copy_count(work->call); is_good && i < count; i++) {
        copy_of_call(work->call, i, &copy);
        is_good =
            check_end(work, &copy, copy.to, "write") && check_end(work, &copy, copy.from, "read");
    }
}

/* Memory that it may use, and that has been freed in a stream, is unmapped first. In another stream
 * than the free's it may rightly come first, so it does not wait for that. */
void accesses_note_launch(const struct given_launch *launch)
{
    bool meets_freed = false;
    bool follows_free = false;
    lock_take(&memcheck_lock);
    bool is_looked_at = launch->pointers && (!launch->is_graph || guards_count(GUARD_FREEING) > 0);
    for (size_t i = 0; is_looked_at && i < launch->pointers->count; i++) {
        struct guard *guard = guard_at(launch->pointers->items[i].address);
        if (guard && launch->site && !launch->is_graph)
            guard_note_site(guard, launch->site);
        if (guard && guard->state == GUARD_FREEING && !guard->is_put_off && launch->is_sent) {
            meets_freed = true;
            follows_free |= guard->freeing_stream == launch->stream;
        }
    }
    lock_release(&memcheck_lock);
    if (meets_freed)
        retire_soon(follows_free);
}
