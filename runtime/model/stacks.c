/*
 * A walk gives addresses, which are only hashed. Their hash finds the stack in a cache. Only when
 * that fails are the frames looked at, and the stack found by its contents.
 */
#include "model/stacks.h"

#include <assert.h>

#include "base/hash.h"
#include "base/signals.h"
#include "dispatch/binding.h"
#include "dispatch/observe.h"
#include "model/internal.h"
#include "unwind/python.h"

#define BUDGET_MIB 64

#define CACHE_WAYS 4
#define CACHE_SET_BITS 13

atomic_bool stacks_are_followed;

/* `check` is the hash, exclusive-or the stack's address. So a cell that two threads wrote at once
 * matches no hash. */
static struct cache_cell {
    _Atomic uint64_t check;
    const struct stack *_Atomic stack;
} (*cache)[CACHE_WAYS];

/* With the lock. */
static struct map texts, frames, stacks;
static size_t bytes_kept;

/* Set once, since walks read them without the lock. */
static bool (*is_hook)(uintptr_t address);
static python_symbol_finder *finder;

static _Atomic uint64_t interpreter_epoch; /* the native_epoch at which it was last seen */

static const struct stack *_Atomic lent;
static _Thread_local const struct stack *own_loan;
static _Thread_local bool is_borrower;

void stacks_find_python_with(python_symbol_finder *given)
{
    assert(!finder);
    finder = given;
}

void stacks_leave_out(bool (*given)(uintptr_t address))
{
    assert(!is_hook);
    is_hook = given;
}

void model_follow_stacks(void)
{
    model_follow_objects();
    native_start();
    global_lock();
    if (!cache && (cache = calloc((size_t)1 << CACHE_SET_BITS, sizeof *cache))) {
        stacks_are_followed = true;
        bindings_refresh();
    }
    global_unlock();
}

/* ---- Records ---- */

/* With the lock. The one lasting copy of those bytes; NULL if it is new, and there is no room. */
static const void *keep(struct map *map, const void *bytes, size_t size)
{
    const void *known = map_interned_bytes(map, bytes, size);
    if (known || bytes_kept > (size_t)BUDGET_MIB << 20)
        return known;
    bytes_kept += size + 4 * sizeof(struct map_cell);
    if (bytes_kept > (size_t)BUDGET_MIB << 20)
        message("this process has %d MiB of different stacks; calls from new places get none",
                BUDGET_MIB);
    return map_intern_bytes(map, bytes, size);
}

static void add_frame(struct buffer *stack, const struct stack_frame *frame)
{
    buffer_append(stack, &frame, sizeof(const struct stack_frame *));
    stack->failed |= !frame;
}

static void add_native_frame(struct buffer *stack, uintptr_t address)
{
    struct stack_frame frame;
    memset(&frame, 0, sizeof frame);
    if ((is_hook && is_hook(address)) || !native_locate(address, &frame))
        return;
    global_lock();
    add_frame(stack, keep(&frames, &frame, sizeof frame));
    global_unlock();
}

static void add_python_frame(void *stack, const char *file, const char *function, uint32_t line)
{
    struct stack_frame frame;
    memset(&frame, 0, sizeof frame);
    global_lock();
    frame.file = keep(&texts, file, strlen(file) + 1);
    frame.function = keep(&texts, function, strlen(function) + 1);
    frame.line = line;
    add_frame(stack, frame.file && frame.function ? keep(&frames, &frame, sizeof frame) : NULL);
    global_unlock();
}

static size_t count_of(const struct buffer *stack)
{
    return (stack->size - sizeof(struct stack)) / sizeof(const struct stack_frame *);
}

static const struct stack *record_of(const uintptr_t *addresses, size_t count,
                                     const struct stack *borrowed)
{
    struct buffer made = {0};
    buffer_extend(&made, sizeof(struct stack));
    for (size_t i = 0; i < count; i++)
        add_native_frame(&made, addresses[i]);
    size_t most = count_of(&made) + STACK_PYTHON_LIMIT;
    python_each_frame(add_python_frame, &made);
    for (size_t i = 0; borrowed && i < borrowed->count && count_of(&made) < most; i++) {
        if (!borrowed->frames[i]->object)
            add_frame(&made, borrowed->frames[i]);
    }

    const struct stack *stack = NULL;
    if (!made.failed && count_of(&made) > 0) {
        ((struct stack *)made.data)->count = (uint32_t)count_of(&made);
        global_lock();
        stack = keep(&stacks, made.data, made.size);
        global_unlock();
    }
    buffer_free(&made);
    return stack;
}

/* ---- The cache ---- */

static inline bool cache_find(uint64_t hash, const struct stack **stack)
{
    const struct cache_cell *set = cache[hash >> (64 - CACHE_SET_BITS)];
    for (int way = 0; way < CACHE_WAYS; way++) {
        *stack = set[way].stack;
        if ((set[way].check ^ (uintptr_t)*stack) == hash)
            return true;
    }
    return false;
}

static void cache_add(uint64_t hash, const struct stack *stack)
{
    static atomic_uint victim;
    struct cache_cell *set = cache[hash >> (64 - CACHE_SET_BITS)];
    unsigned way = 0;
    while (way < CACHE_WAYS && set[way].check != 0)
        way++;
    way = way < CACHE_WAYS ? way : victim++ % CACHE_WAYS;
    set[way].stack = stack;
    set[way].check = hash ^ (uintptr_t)stack;
}

/* ---- Walks ---- */

/* Whether it has come or gone. */
__attribute__((noinline)) static bool look_for_python(void)
{
    HOLD_SIGNALS;
    uint64_t epoch = native_epoch;
    bool changed = finder && python_find(finder);
    interpreter_epoch = epoch;
    return changed;
}

__attribute__((noinline)) static const struct stack *
learn(uint64_t hash, const uintptr_t *addresses, size_t count, const struct stack *borrowed)
{
    HOLD_SIGNALS;
    const struct stack *stack = record_of(addresses, count, borrowed);
    cache_add(hash, stack);
    return stack;
}

static const struct stack *walk(void)
{
    uintptr_t addresses[STACK_NATIVE_LIMIT + 1];
    if (interpreter_epoch != native_epoch)
        look_for_python();
    for (;;) {
        const struct stack *borrowed = lent && is_borrower ? lent : NULL;
        uint64_t hash = python_fingerprint();
        struct address_range stop = hash ? python_code() : (struct address_range){0};
        size_t count = native_unwind(addresses, STACK_NATIVE_LIMIT, stop);
        addresses[count] = 0;
        hash = hash_pair(hash, (uintptr_t)borrowed, native_epoch);
        for (size_t i = 0; i < count; i += 2)
            hash = hash_pair(hash, addresses[i], addresses[i + 1]);

        const struct stack *stack = NULL;
        if (cache_find(hash, &stack))
            return stack;
        if (python_code().end || !look_for_python())
            return learn(hash, addresses, count, borrowed);
    }
}

const struct stack *stack_capture(void)
{
    struct observation *innermost = dispatch_thread.observation;
    for (const struct observation *each = innermost; each; each = each->outer) {
        if (each->stack)
            return each->stack;
    }
    int kept = errno;
    const struct stack *stack = walk();
    errno = kept;
    for (struct observation *each = innermost; each; each = each->outer)
        each->stack = stack;
    return stack;
}

/* ---- Loans ---- */

/* Nothing tells whose work a borrower is doing, so it gets a stack only if all lenders agree. */
static void change_loan(const struct stack *stack)
{
    static struct ARRAY(const struct stack *) loans;
    global_lock();
    for (size_t i = 0; own_loan && i < loans.count; i++) {
        if (loans.items[i] == own_loan) {
            loans.items[i] = loans.items[--loans.count];
            own_loan = NULL;
        }
    }
    own_loan = stack && array_push(&loans, stack) ? stack : NULL;
    const struct stack *agreed = loans.count > 0 ? loans.items[0] : lent;
    ARRAY_EACH (loan, &loans)
        agreed = *loan == agreed ? agreed : NULL;
    lent = agreed;
    global_unlock();
}

/* A borrower that lent in turn, as in a nested backward pass, would make the stack grow for ever.
 */
void stack_lend(void)
{
    if (is_borrower)
        return;
    const struct stack *stack = stack_here();
    if (!stack)
        lent = NULL;
    change_loan(stack);
}

void stack_end_loan(void)
{
    if (own_loan)
        change_loan(NULL);
}

void stack_borrow(void)
{
    is_borrower = true;
}
