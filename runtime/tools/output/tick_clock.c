#include "tools/output/tick_clock.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define SOURCES "/sys/devices/system/clocksource/clocksource0/available_clocksource"

/* With readings that are good to some 50 ns, this gives the rate to 0.1%. */
#define SHORTEST_MEASURE_NS 50000
#define TRIES 3

struct reading {
    uint64_t ticks;
    uint64_t ns;
};

/* Linux withdraws a counter that differs between cores. A sandbox may have no list at all. */
static bool counter_is_usable(void)
{
    char sources[256] = "";
    int fd = open(SOURCES, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return counter_is_steady();
    bool listed = read(fd, sources, sizeof sources - 1) > 0 && strstr(sources, COUNTER_NAME " ");
    close(fd);
    return listed && counter_is_steady();
}

/* Of a few tries, the one that was least interrupted. */
static struct reading read_both(const struct tick_clock *clock)
{
    struct reading best = {0};
    uint64_t narrowest = UINT64_MAX;
    for (int i = 0; i < TRIES; i++) {
        uint64_t before = tick_clock_read(clock);
        uint64_t ns = clock_nanoseconds();
        uint64_t width = tick_clock_read(clock) - before;
        if (width < narrowest) {
            narrowest = width;
            best = (struct reading){before + width / 2, ns};
        }
    }
    return best;
}

void tick_clock_start(struct tick_clock *clock)
{
    if (clock->start_ns == 0)
        clock->counts_cycles = counter_is_usable();
    struct reading now = read_both(clock);
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    clock->start_ticks = now.ticks;
    clock->start_ns = now.ns;
    clock->start_unix_ns = (uint64_t)wall.tv_sec * 1000000000U + (uint64_t)wall.tv_nsec;
}

uint64_t tick_clock_measure(const struct tick_clock *clock)
{
    const uint64_t nanosecond = (uint64_t)1 << 32;
    if (!clock->counts_cycles)
        return nanosecond;
    struct reading now = read_both(clock);
    while (now.ns - clock->start_ns < SHORTEST_MEASURE_NS)
        now = read_both(clock);
    double ticks = (double)(now.ticks - clock->start_ticks) + 1;
    return (uint64_t)((double)(now.ns - clock->start_ns) / ticks * (double)nanosecond) | 1;
}
