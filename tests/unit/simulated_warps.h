/*
 * Stands in for the device allocator's machine.cuh. Each lane is a coroutine, and at every access
 * to shared memory a seeded choice says who goes on, so a run tries many orders and can be
 * repeated.
 */
#ifndef CUPATCH_TESTS_SIMULATED_WARPS_H
#define CUPATCH_TESTS_SIMULATED_WARPS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

#define DEVICE static inline
#define DEVICE_YIELDING static
#define LANES 128U
#define LANE_STACK 65536

static struct lane {
    ucontext_t context;
    bool waits;
    bool done;
    uint32_t active; /* what warp_active answers */
    uint32_t meeting;
    uint64_t brought;
    uint64_t heard[32];
} lanes_of_gpu[LANES];

static uint32_t current;
static unsigned chance;
static ucontext_t scheduler;

static uint32_t random_below(uint32_t limit)
{
    return (uint32_t)rand_r(&chance) % limit;
}

static void pass(void)
{
    swapcontext(&lanes_of_gpu[current].context, &scheduler);
}

static void maybe_pass(void)
{
    if (random_below(4) == 0)
        pass();
}

static void (*lane_program)(void);

static void lane_main(void)
{
    lane_program();
    lanes_of_gpu[current].done = true;
}

/* False if the lanes end up waiting for each other. */
static bool launch(void (*program)(void))
{
    static char stacks[LANES][LANE_STACK];
    lane_program = program;
    for (uint32_t i = 0; i < LANES; i++) {
        struct lane *lane = &lanes_of_gpu[i];
        *lane = (struct lane){.done = false};
        getcontext(&lane->context);
        lane->context.uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = LANE_STACK};
        lane->context.uc_link = &scheduler;
        makecontext(&lane->context, lane_main, 0);
    }
    for (uint32_t left = LANES; left > 0; left -= lanes_of_gpu[current].done) {
        current = random_below(LANES);
        for (uint32_t tried = 0; lanes_of_gpu[current].done || lanes_of_gpu[current].waits;) {
            if (++tried > LANES)
                return false;
            current = (current + 1) % LANES;
        }
        swapcontext(&scheduler, &lanes_of_gpu[current].context);
    }
    return true;
}

#define lane_id() (current % 32)
#define warp_noise() random_below(3)
#define warp_active() (lanes_of_gpu[current].active)
#define count_bits(word) (uint32_t) __builtin_popcount(word)
#define lowest_bit(word) (uint32_t) __builtin_ctzll(word)
#define highest_bit(word) (uint32_t)(31 - __builtin_clz(word))

/* Waits for all of `lanes`, and gives what each has brought. */
static const uint64_t *meet(uint32_t lanes, uint64_t value)
{
    struct lane *warp = &lanes_of_gpu[current - lane_id()];
    struct lane *own = &lanes_of_gpu[current];
    own->waits = true;
    own->meeting = lanes;
    own->brought = value;
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
        if (!warp[lowest_bit(rest)].waits || warp[lowest_bit(rest)].meeting != lanes) {
            pass();
            return own->heard;
        }
    }
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
        warp[lowest_bit(rest)].waits = false;
        for (uint32_t other = 0; other < 32; other++)
            warp[lowest_bit(rest)].heard[other] = warp[other].brought;
    }
    return own->heard;
}

static uint32_t lanes_with(uint32_t lanes, const uint64_t *values, uint64_t value)
{
    uint32_t found = 0;
    for (uint32_t i = 0; i < 32; i++)
        found |= (uint32_t)(values[i] == value) << i;
    return found & lanes;
}

#define warp_ballot(lanes, vote) lanes_with(lanes, meet(lanes, vote), true)
#define warp_match(lanes, key) lanes_with(lanes, meet(lanes, key), key)
#define warp_shuffle(lanes, value, lane) (meet(lanes, value)[lane])

#define fence() maybe_pass()
#define fence_to_host() maybe_pass()
#define load8(word) (maybe_pass(), *(word))
#define load32 load8
#define load64 load8
#define peek64 load8
#define store8(word, value) (*(word) = (value))
#define store64 store8

#define DEFINE_UPDATE(name, type, result, ...)                                                     \
    static inline type name(type word[static 1], __VA_ARGS__)                                      \
    {                                                                                              \
        maybe_pass();                                                                              \
        type old = *word;                                                                          \
        *word = (result);                                                                          \
        return old;                                                                                \
    }

DEFINE_UPDATE(add32, uint32_t, old + value, uint32_t value)
DEFINE_UPDATE(add64, uint64_t, old + value, uint64_t value)
DEFINE_UPDATE(or64, uint64_t, old | value, uint64_t value)
DEFINE_UPDATE(and64, uint64_t, value &old, uint64_t value)
DEFINE_UPDATE(exchange64, uint64_t, value, uint64_t value)
DEFINE_UPDATE(raise64, uint64_t, old > value ? old : value, uint64_t value)
DEFINE_UPDATE(swap_if32, uint32_t, old == expected ? value : old, uint32_t expected, uint32_t value)
DEFINE_UPDATE(swap_if64, uint64_t, old == expected ? value : old, uint64_t expected, uint64_t value)
#define bump64 add64

#endif
