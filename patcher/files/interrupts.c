#include "files/output.h"

#include "base/buffer.h"

static const int ending_signals[] = {SIGHUP, SIGINT, SIGTERM};

void interrupts_hold(struct interrupts *interrupts)
{
    sigset_t held;
    struct sigaction action;
    sigemptyset(&held);
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        if (sigaction(ending_signals[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL)
            sigaddset(&held, ending_signals[i]);
    interrupts->held = pthread_sigmask(SIG_BLOCK, &held, &interrupts->old_mask) == 0;
}

bool interrupts_pending(const struct interrupts *interrupts)
{
    sigset_t pending;
    sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        if (sigismember(&pending, ending_signals[i])
            && !sigismember(&interrupts->old_mask, ending_signals[i]))
            return true;
    return false;
}

void interrupts_release(struct interrupts *interrupts)
{
    if (interrupts->held)
        pthread_sigmask(SIG_SETMASK, &interrupts->old_mask, NULL);
    interrupts->held = false;
}
