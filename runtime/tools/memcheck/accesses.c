#include "tools/memcheck/memcheck.h"

/* False if the work has been refused, as the driver refuses what leaves an allocation. */
static bool check_end(struct work *work, const struct copy *copy, struct copy_end end,
                      const char *verb)
{
    if (end.type == CU_MEMORYTYPE_ARRAY || copy_bytes(copy) == 0)
        return true;
    uint64_t first = copy_reach(&end, 0, 0, 0);
    uint64_t last = copy_reach(&end, copy->width, copy->height - 1, copy->depth - 1);
    struct range access = {bytes_plus(end.place, first), last - first};
    lock_take(&memcheck_lock);
    const struct guard *guard = guard_at(access.address);
    struct guard found = guard ? *guard : (struct guard){0};
    lock_release(&memcheck_lock);
    bool is_freed = found.state == GUARD_FREEING || found.state == GUARD_FREED;
    bool is_under = access.address < found.given.address;
    if (!guard
        || (!is_freed && !is_under
            && bytes_plus(access.address, access.size) <= range_end(found.given)))
        return true;
    error_in_call(work->call,
                  is_freed   ? MEMORY_USE_AFTER_FREE
                  : is_under ? MEMORY_UNDERRUN
                             : MEMORY_OVERRUN,
                  verb, access, &found);
    work_refuse(work, CUDA_ERROR_INVALID_VALUE);
    return false;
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

/* Memory that it may use, and that has been freed in a stream, is unmapped first. */
void accesses_note_launch(const struct given_launch *launch)
{
    bool meets_freed = !launch->pointers;
    lock_take(&memcheck_lock);
    for (size_t i = 0; launch->pointers && i < launch->pointers->count; i++) {
        struct guard *guard = guard_at(launch->pointers->items[i].address);
        if (guard && launch->site)
            guard_note_site(guard, launch->site);
        meets_freed |= guard && guard->state == GUARD_FREEING;
    }
    lock_release(&memcheck_lock);
    if (meets_freed)
        retire_if_due(true);
}
