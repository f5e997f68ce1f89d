/* Guards, by address and by state. */
#include "tools/memcheck/memcheck.h"

#include <search.h>

struct lock memcheck_lock;

static struct known_guards {
    void *tree;
    uint64_t lowest, highest; /* of all that there have been */
    struct guards_of_state {
        struct guard_list list;
        uint64_t count, bytes;
    } states[GUARD_IMPORTED + 1];
} known;

struct guard_list *guards_in(enum guard_state state)
{
    struct guard_list *list = &known.states[state].list;
    if (TAILQ_EMPTY(list))
        TAILQ_INIT(list);
    return list;
}

uint64_t guards_count(enum guard_state state)
{
    return known.states[state].count;
}

uint64_t guards_bytes(enum guard_state state)
{
    return known.states[state].bytes;
}

static void enlist(struct guard *guard)
{
    struct guard_list *list = guards_in(guard->state);
    TAILQ_INSERT_TAIL(list, guard, link);
    known.states[guard->state].count++;
    known.states[guard->state].bytes += guard->region.size;
}

static void delist(struct guard *guard)
{
    TAILQ_REMOVE(&known.states[guard->state].list, guard, link);
    known.states[guard->state].count--;
    known.states[guard->state].bytes -= guard->region.size;
}

bool guard_add(struct guard *guard)
{
    struct guard **found = tsearch(guard, &known.tree, range_compare);
    if (!found || *found != guard)
        return false;
    if (!known.lowest || guard->region.address < known.lowest)
        known.lowest = guard->region.address;
    if (range_end(guard->region) > known.highest)
        known.highest = range_end(guard->region);
    enlist(guard);
    return true;
}

void guard_remove(struct guard *guard)
{
    tdelete(guard, &known.tree, range_compare);
    delist(guard);
}

void guard_set_state(struct guard *guard, enum guard_state state)
{
    delist(guard);
    guard->state = state;
    enlist(guard);
}

struct guard *guard_at(uint64_t address)
{
    struct guard **found = address >= known.lowest && address < known.highest
                             ? tfind(&(struct range){address, 1}, &known.tree, range_compare)
                             : NULL;
    return found ? *found : NULL;
}

bool guard_copy(uint64_t address, struct guard *copy)
{
    lock_take(&memcheck_lock);
    const struct guard *guard = guard_at(address);
    if (guard)
        *copy = *guard;
    lock_release(&memcheck_lock);
    return guard != NULL;
}

struct guard *guard_holding(uint64_t address)
{
    struct guard *guard = guard_at(address);
    return guard && (guard->state == GUARD_LIVE || guard->state == GUARD_IMPORTED)
                && address - guard->given.address < guard->given.size
             ? guard
             : NULL;
}

/* The newest comes first. */
void guard_note_site(struct guard *guard, const struct launch_site *site)
{
    size_t at = 0;
    while (at + 1 < KEPT_SITES && guard->sites[at] != site)
        at++;
    for (; at > 0; at--)
        guard->sites[at] = guard->sites[at - 1];
    guard->sites[0] = site;
}

void guards_after_fork(void)
{
    memcheck_lock = (struct lock){0};
    known = (struct known_guards){0};
}
