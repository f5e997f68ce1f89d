#include "replay/order.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"

#define SECOND UINT64_C(1000000000)
#define NAP_MICROSECONDS 100000
#define BASE_NS (10 * SECOND)
#define SLOWDOWN 20 /* that another GPU, or a tool that checks each access, may cause */
#define UNTIMED_NS (600 * SECOND)

/* In place of the time at which the record in hand is overdue. */
#define RESTING UINT64_MAX
#define BARKING 0

static _Atomic uint64_t deadline = RESTING;
static uint64_t allowed;
static struct replay *watched;

static void *watch(void *unused)
{
    for (;; usleep(NAP_MICROSECONDS)) {
        uint64_t seen = deadline;
        if (clock_nanoseconds() > seen && atomic_compare_exchange_strong(&deadline, &seen, BARKING))
            break;
    }
    watched->outcome->stuck_ns = allowed;
    order_list_unfinished(&watched->outcome->unfinished);
    watched->on_stuck(watched);
    return unused;
}

bool watchdog_start(struct replay *replay)
{
    static bool started;
    pthread_t thread;
    watched = replay;
    started = started || pthread_create(&thread, NULL, watch, NULL) == 0;
    return started || error_set(replay->error, "no thread can be started");
}

/* Once the watchdog reads the replay's state, this thread must leave it alone. */
static void set_deadline(uint64_t time)
{
    if (atomic_exchange(&deadline, time) == BARKING) {
        for (;;)
            pause();
    }
}

void watchdog_feed(void)
{
    uint64_t time = bytes_plus(clock_nanoseconds(), allowed);
    set_deadline(allowed ? time : RESTING);
}

/* No work can have run for longer than the program had. Compiling and profiling happen inside the
 * calls that load and launch, so those get more time, unless a held stream may block them. */
void watchdog_expect(const struct replay *replay, enum record_type type)
{
    uint64_t pause = replay->index->longest_pause_ns;
    set_deadline(RESTING);
    allowed = replay->recorded_ns
                ? bytes_plus(bytes_plus(BASE_NS, replay->recorded_ns), bytes_times(pause, SLOWDOWN))
                : UNTIMED_NS;
    if (allowed < UNTIMED_NS && (type == RECORD_MODULE || type == RECORD_LAUNCH)
        && !order_may_be_held())
        allowed = UNTIMED_NS;
    allowed = replay->has_timeout ? replay->timeout_ns : allowed;
    watchdog_feed();
}

void watchdog_rest(void)
{
    set_deadline(RESTING);
    allowed = 0;
}
