/*
 * Calls that never return: the program leaves them by an exception, cancellation, longjmp or exit.
 * A signal handler may do the last two at any instruction. The program's imports of those functions
 * lead here, so the thread is put right while the calls' frames are alive, and a call that does
 * return pays nothing.
 */
#ifndef CUPATCH_DISPATCH_LEAVE_H
#define CUPATCH_DISPATCH_LEAVE_H

#include <setjmp.h>

#include "dispatch/link.h"

/* Each may be told twice of one thing. */
struct leave_listener {
    /* The thread holds the global lock, in code that will not go on. */
    void (*lock_left)(void);
    /* It comes before the exits of the call's built-in observers. One of them may have been in the
     * middle of a step, and gets no exit. If the process is ending, none does. */
    void (*call_left)(const struct cupatch_call *call);
};

void leave_listen(const struct leave_listener *listener);

/* For a thread that is ending the process. Whether calls may since have gone past the tools, as
 * they do if it began that inside a hook. */
bool leave_at_exit(void);

/* What stands in for libc's functions. The first does for longjmp and _longjmp too. */
_Noreturn void leave_siglongjmp(sigjmp_buf target, int value);
_Noreturn void leave_longjmp_chk(sigjmp_buf target, int value);
_Noreturn void leave_exit(int status);

#endif
