#include "base/exit_handler.h"

#include <stdlib.h>

#include "base/lock.h"
#include "base/namespace.h"

static struct exit_handler *_Atomic exit_handlers;

void exit_handler_add(struct exit_handler *handler)
{
    global_lock();
    handler->next = exit_handlers;
    exit_handlers = handler;
    global_unlock();
}

static void run_exit_handlers(int status, void *unused)
{
    (void)status;
    (void)unused;
    for (const struct exit_handler *handler = exit_handlers; handler; handler = handler->next)
        handler->run();
}

/* All destructors run from one exit handler, so a handler added now runs after the last of them.
 * One from atexit would be tied to this library, and run at once. After dlmopen this may be the
 * library's end instead, and its libc's exit handlers never run. The priority puts it after the
 * library's own atexit handlers. */
__attribute__((destructor(102))) static void queue_exit_handlers(void)
{
    if (exit_handlers && (namespace_is_apart() || on_exit(run_exit_handlers, NULL) != 0))
        run_exit_handlers(0, NULL);
}
