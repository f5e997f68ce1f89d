#include "tools/swap/swap.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/namespace.h"
#include "base/signals.h"

#define MILLISECOND_NS UINT64_C(1000000)
#define POLL_NS (20 * MILLISECOND_NS)
#define QUICK_POLL_NS (3 * MILLISECOND_NS)
#define SLOWEST_POLL_NS (1000 * MILLISECOND_NS)

/* Looking may take up this share of the time: a slow file server is asked less often. */
#define LOOKING_SHARE 10

/* A file that never stops changing keeps a launch waiting no longer than this. */
#define MAX_SETTLING_NS (100 * MILLISECOND_NS)

/* A kernel whose file was there at the start has this long to be launched before it is missed. */
#define NAMES_GRACE_NS (2000 * MILLISECOND_NS)

/* The caller may hold what the watcher needs, such as the loader's lock. */
#define LONGEST_WAIT_NS (30000 * MILLISECOND_NS)

/* The compiler recurses, and a thread's usual stack may be small. */
#define STACK_BYTES (64U << 20)

/* glibc 2.18 has it, for the destructors of thread_local objects. */
__attribute__((weak)) int __cxa_thread_atexit_impl(void (*)(void *), void *, void *); /* NOLINT */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static enum {
    NEW,
    RUNNING,
    LEAVING,
    RESTING, /* it has no thread, until the next launch */
} state;
static bool stopped; /* for good */
static pthread_t thread;
static bool joinable;

/* A process lives as long as any thread does, so the watcher's may not be the last. It runs only
 * while one of its keepers does: the main thread, and each that has waited for it. */
static bool has_key;
static pthread_key_t keeper_key;
static unsigned keepers;
atomic_bool watcher_rests;

static unsigned long asked;
static unsigned long answered;
static atomic_bool reviews;

static bool wait_until(uint64_t end)
{
    struct timespec time = {(time_t)(end / 1000000000U), (long)(end % 1000000000U)};
    return pthread_cond_timedwait(&changed, &mutex, &time) != ETIMEDOUT;
}

struct poll_round {
    uint64_t started; /* the thread */
    uint64_t pause;
    bool asked;
    bool unfinished;
};

static bool look(struct poll_round *round, bool *changing)
{
    uint64_t start = clock_nanoseconds();
    bool differs = folder_look(changing);
    uint64_t pause = (clock_nanoseconds() - start) * LOOKING_SHARE;

    /* One slow look, on a busy machine, does not make a slow folder. */
    pause = pause > round->pause * 2 ? round->pause * 2 : pause;
    round->pause = pause < POLL_NS ? POLL_NS : pause < SLOWEST_POLL_NS ? pause : SLOWEST_POLL_NS;

    while (round->asked && *changing && clock_nanoseconds() - start < MAX_SETTLING_NS) {
        usleep(QUICK_POLL_NS / 1000);
        differs |= folder_look(changing);
    }
    return differs;
}

/* Returns when the next is due. */
static uint64_t work(struct poll_round *round)
{
    bool changing = false;
    bool all = look(round, &changing);
    all |= atomic_exchange(&reviews, false);
    if (all || round->asked || round->unfinished)
        round->unfinished = !plan_run(all);
    plan_check_names(clock_nanoseconds() - round->started > NAMES_GRACE_NS);
    plan_sweep();
    return clock_nanoseconds() + (changing ? QUICK_POLL_NS : round->pause);
}

static void *watch(void *unused)
{
    struct poll_round round = {.started = clock_nanoseconds(), .pause = POLL_NS};
    pthread_setname_np(pthread_self(), "cupatch-swap");
    pthread_mutex_lock(&mutex);
    while (state == RUNNING) {
        unsigned long question = asked;
        round.asked = question != answered;
        pthread_mutex_unlock(&mutex);
        uint64_t due = work(&round);
        pthread_mutex_lock(&mutex);
        answered = question;
        pthread_cond_broadcast(&changed);
        while (state == RUNNING && asked == answered && wait_until(due))
            continue;
    }
    state = RESTING;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    return unused;
}

static void join_if_gone(void)
{
    if (state == RESTING && joinable) {
        pthread_join(thread, NULL);
        joinable = false;
    }
}

/* The thread is joined, so that the exit handlers are left to one of the program's. */
static void rest(void)
{
    int cancellation = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    if (state == RUNNING) {
        state = LEAVING;
        watcher_rests = true;
        pthread_cond_broadcast(&changed);
    }
    for (uint64_t end = clock_nanoseconds() + LONGEST_WAIT_NS; state == LEAVING && wait_until(end);)
        continue;
    join_if_gone();
    pthread_setcancelstate(cancellation, NULL);
}

static void keeper_ended(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&mutex);
    if (--keepers == 0)
        rest();
    pthread_mutex_unlock(&mutex);
}

static void become_keeper(void)
{
    if (has_key && !pthread_getspecific(keeper_key)
        && pthread_setspecific(keeper_key, &keepers) == 0)
        keepers++;
}

static void stop(void)
{
    pthread_mutex_lock(&mutex);
    if (!stopped && state != NEW) {
        stopped = true;
        rest();
        if (state == RESTING)
            plan_check_names(true);
    }
    pthread_mutex_unlock(&mutex);
}

static void stop_with_main_thread(void *unused)
{
    (void)unused;
    stop();
}

/* The compiler adds exit handlers as it works, and those would run before ours. A thread's own
 * destructors come before them all. */
void watcher_prepare(void)
{
    if (namespace_is_apart())
        return; /* a key would overwrite the program's, and a destructor would keep the namespace */
    has_key = pthread_key_create(&keeper_key, keeper_ended) == 0;
    if (syscall(SYS_gettid) != getpid())
        return;
    become_keeper();
    if (__cxa_thread_atexit_impl)
        __cxa_thread_atexit_impl(stop_with_main_thread, NULL, &state);
}

/* The program's signals must reach its own threads. */
static int create_thread(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all;
    sigset_t kept;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &kept);
    int result = pthread_create(&thread, &attributes, watch, NULL);
    pthread_sigmask(SIG_SETMASK, &kept, NULL);
    pthread_attr_destroy(&attributes);
    return result;
}

static void set_up(void)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&changed, &attributes);
    pthread_condattr_destroy(&attributes);
    atexit(stop);
    state = RESTING;
}

/* A thread that has been told to leave, and has not yet, just stays. */
static void wake(void)
{
    become_keeper();
    watcher_rests = false;
    if (stopped)
        return;
    if (state == NEW)
        set_up();
    join_if_gone();
    if (state == RESTING && (errno = create_thread()) != 0) {
        stopped = true;
        message("CUPATCH_SWAP: no thread to watch the folder: %m; nothing is swapped");
        return;
    }
    state = RUNNING;
    joinable = true;
}

/* A thread that a signal handler takes out of a wait spoils the condition variable. So signals come
 * only between short waits. */
void watcher_settle(void)
{
    unsigned long question = 0;
    uint64_t end = clock_nanoseconds() + LONGEST_WAIT_NS;
    for (bool waits = true; waits;) {
        HOLD_SIGNALS;
        pthread_mutex_lock(&mutex);
        wake();
        if (state == RUNNING && question == 0) {
            question = ++asked;
            pthread_cond_broadcast(&changed);
        }
        waits = state == RUNNING && answered < question && clock_nanoseconds() < end;
        if (waits)
            wait_until(clock_nanoseconds() + QUICK_POLL_NS);
        pthread_mutex_unlock(&mutex);
    }
}

void watcher_review(void)
{
    reviews = true;
    watcher_settle();
}

void watcher_after_fork(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    stopped |= state != NEW;
    state = NEW;
    keepers = has_key && pthread_getspecific(keeper_key) != NULL;
}
