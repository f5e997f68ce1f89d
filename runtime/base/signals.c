#include "base/signals.h"

#include <pthread.h>

#include "base/array.h"

/* A fault whose signal is blocked kills the process, even if the program has a handler for it. */
struct signal_hold signals_hold(void)
{
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    struct signal_hold held;
    sigset_t set;
    sigfillset(&set);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&set, faults[i]);
    pthread_sigmask(SIG_BLOCK, &set, &held.mask);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &held.cancellation);
    return held;
}

void signals_release(const struct signal_hold *held)
{
    pthread_setcancelstate(held->cancellation, NULL);
    pthread_sigmask(SIG_SETMASK, &held->mask, NULL);
}
