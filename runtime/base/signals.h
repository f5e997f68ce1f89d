/*
 * Puts off the program's signals, and cancellation, for a step that must not be left half done: a
 * handler may call exit or longjmp. It costs two system calls, so it is for steps that are rare or
 * make such calls anyway, and that never wait for long.
 */
#ifndef CUPATCH_BASE_SIGNALS_H
#define CUPATCH_BASE_SIGNALS_H

#include <signal.h>

struct signal_hold {
    sigset_t mask;
    int cancellation;
};

/* Until the end of the enclosing block. */
#define HOLD_SIGNALS                                                                               \
    struct signal_hold held_ __attribute__((cleanup(signals_release), unused)) = signals_hold()

struct signal_hold signals_hold(void);
void signals_release(const struct signal_hold *held);

#endif
