/* A clock for timing calls. Its ticks are the cycle counter's where that can be trusted, since it
 * is read in half the time, and else nanoseconds. */
#ifndef CUPATCH_TOOLS_OUTPUT_TICK_CLOCK_H
#define CUPATCH_TOOLS_OUTPUT_TICK_CLOCK_H

#include "arch/machine.h"
#include "base/clock.h"

struct tick_clock {
    bool counts_cycles;
    uint64_t start_ticks;
    uint64_t start_ns;
    uint64_t start_unix_ns;
};

/* Makes now the start. */
void tick_clock_start(struct tick_clock *clock);

static inline uint64_t tick_clock_read(const struct tick_clock *clock)
{
    return clock->counts_cycles ? counter_read() : clock_nanoseconds();
}

/* The length of a tick since the start, in nanoseconds times 2^32. */
uint64_t tick_clock_measure(const struct tick_clock *clock);

#endif
