#include "base/lock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/namespace.h"

#define NS_PER_SECOND 1000000000U
#define LONGEST_SLEEP_NS (NS_PER_SECOND / 10)

static struct lock global;
static const void *volatile global_frame;

static void futex(struct lock *lock, int operation, int value, const struct timespec *deadline)
{
    int kept = errno;
    syscall(SYS_futex, &lock->contended, operation | FUTEX_PRIVATE_FLAG, value, deadline, NULL,
            FUTEX_BITSET_MATCH_ANY);
    errno = kept;
}

static inline bool try_take(struct lock *lock)
{
    uintptr_t self = (uintptr_t)pthread_self();
    uintptr_t owner = atomic_load(&lock->owner);
    if (owner == self)
        lock->depth++;
    return owner == self || (!owner && atomic_compare_exchange_strong(&lock->owner, &owner, self));
}

/* A release wakes one thread, which marks the lock again on behalf of the others. A signal handler
 * may take that thread away first, so nobody sleeps for long. */
__attribute__((noinline)) static bool wait_for(struct lock *lock, uint64_t until)
{
    for (lock->contended = 1; !try_take(lock); lock->contended = 1) {
        uint64_t now = clock_nanoseconds();
        if (now >= until)
            return false;
        uint64_t end = until - now < LONGEST_SLEEP_NS ? until : now + LONGEST_SLEEP_NS;
        futex(lock, FUTEX_WAIT_BITSET, 1,
              &(struct timespec){(time_t)(end / NS_PER_SECOND), (long)(end % NS_PER_SECOND)});
    }
    return true;
}

void lock_take(struct lock *lock)
{
    if (!try_take(lock))
        wait_for(lock, UINT64_MAX);
}

bool lock_take_within(struct lock *lock, uint64_t nanoseconds)
{
    return try_take(lock) || (nanoseconds > 0 && wait_for(lock, clock_nanoseconds() + nanoseconds));
}

void lock_release(struct lock *lock)
{
    if (lock->depth > 0) {
        lock->depth--;
        return;
    }
    lock->owner = 0;
    if (lock->contended && atomic_exchange(&lock->contended, 0))
        futex(lock, FUTEX_WAKE, 1, NULL);
}

bool lock_is_held(const struct lock *lock)
{
    return lock->owner == (uintptr_t)pthread_self();
}

/* Even a thread that does not hold it may owe the others their waking. */
void lock_abandon(struct lock *lock)
{
    if (lock_is_held(lock)) {
        lock->depth = 0;
        lock->owner = 0;
    }
    lock->contended = 0;
    futex(lock, FUTEX_WAKE, INT_MAX, NULL);
}

void global_lock(void)
{
    lock_take(&global);
    if (global.depth == 0)
        global_frame = __builtin_frame_address(0);
}

void global_unlock(void)
{
    if (global.depth == 0)
        global_frame = NULL;
    lock_release(&global);
}

bool global_lock_is_held(const void **frame)
{
    bool held = lock_is_held(&global);
    *frame = held ? global_frame : NULL;
    return held;
}

void global_lock_abandon(void)
{
    if (lock_is_held(&global))
        global_frame = NULL;
    lock_abandon(&global);
}

void global_lock_guard_fork(void)
{
    namespace_at_fork(global_lock, global_unlock, global_unlock);
}
