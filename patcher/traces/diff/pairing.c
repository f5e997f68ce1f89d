#include "traces/diff/internal.h"

#include <stdlib.h>
#include <string.h>

/* Threads that differ are tried against this many on either side of their place in the order. */
#define REACH 64

struct candidate {
    struct traced_thread *a, *b;
    uint64_t agreed;
    bool both_main;
    bool same_name;
    size_t distance;
    size_t place;
};

static void join(struct traced_thread *a, struct traced_thread *b, uint64_t agreed)
{
    a->partner = b;
    b->partner = a;
    a->agreed = b->agreed = agreed;
}

/* Among equals the main thread comes last, so that it is the one left over for the other main. */
static int by_history(const void *left, const void *right)
{
    const struct traced_thread *a = *(struct traced_thread *const *)left;
    const struct traced_thread *b = *(struct traced_thread *const *)right;
    if (a->history.hash != b->history.hash)
        return a->history.hash < b->history.hash ? -1 : 1;
    if (a->is_main != b->is_main)
        return a->is_main ? 1 : -1;
    return (a->id > b->id) - (a->id < b->id);
}

/* Puts in `list` those that have no partner yet. False without memory. */
static bool list_unpaired(struct traced_run *run, struct thread_list *list)
{
    array_clear(list);
    ARRAY_EACH (thread, &run->order)
        if (!(*thread)->partner)
            array_push(list, *thread);
    return !list->failed;
}

static void pair_equal(struct traced_thread **a, size_t a_count, struct traced_thread **b,
                       size_t b_count)
{
    if (a_count == 0 || b_count == 0)
        return;
    qsort(a, a_count, sizeof(struct traced_thread *), by_history);
    qsort(b, b_count, sizeof(struct traced_thread *), by_history);
    for (size_t i = 0, j = 0; i < a_count && j < b_count;) {
        uint64_t a_hash = a[i]->history.hash;
        uint64_t b_hash = b[j]->history.hash;
        if (a_hash == b_hash && a[i]->history.calls == b[j]->history.calls)
            join(a[i], b[j], a[i]->history.calls);
        i += a_hash <= b_hash;
        j += b_hash <= a_hash;
    }
}

static uint64_t count_agreed(struct traced_run *first, const struct traced_thread *a,
                             struct traced_run *second, const struct traced_thread *b)
{
    uint64_t low = 0;
    uint64_t high = a->history.calls < b->history.calls ? a->history.calls : b->history.calls;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (thread_step(first, a, middle).hash == thread_step(second, b, middle).hash)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int by_fit(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;
    if (a->both_main != b->both_main)
        return a->both_main ? -1 : 1;
    if (a->agreed != b->agreed)
        return a->agreed > b->agreed ? -1 : 1;
    if (a->same_name != b->same_name)
        return a->same_name ? -1 : 1;
    if (a->distance != b->distance)
        return a->distance < b->distance ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

static bool pair_best(struct traced_run *first, const struct thread_list *firsts,
                      struct traced_run *second, const struct thread_list *seconds)
{
    struct ARRAY(struct candidate) candidates = {0};
    for (size_t i = 0; i < firsts->count; i++) {
        for (size_t j = i > REACH ? i - REACH : 0; j < seconds->count && j <= i + REACH; j++) {
            struct traced_thread *a = firsts->items[i];
            struct traced_thread *b = seconds->items[j];
            struct candidate candidate = {
                .a = a,
                .b = b,
                .agreed = count_agreed(first, a, second, b),
                .both_main = a->is_main && b->is_main,
                .same_name = strcmp(a->name, b->name) == 0,
                .distance = i > j ? i - j : j - i,
                .place = i + j,
            };
            array_push(&candidates, candidate);
        }
    }
    if (candidates.count > 0)
        qsort(candidates.items, candidates.count, sizeof *candidates.items, by_fit);
    ARRAY_EACH (candidate, &candidates)
        if (!candidate->a->partner && !candidate->b->partner)
            join(candidate->a, candidate->b, candidate->agreed);
    bool done = !candidates.failed;
    array_free(&candidates);
    return done;
}

bool pair_threads(struct traced_run *first, struct traced_run *second)
{
    struct thread_list a = {0};
    struct thread_list b = {0};
    bool done = list_unpaired(first, &a) && list_unpaired(second, &b);
    pair_equal(a.items, a.count, b.items, b.count);
    done = done && list_unpaired(first, &a) && list_unpaired(second, &b)
        && pair_best(first, &a, second, &b);
    array_free(&a);
    array_free(&b);
    return done;
}
