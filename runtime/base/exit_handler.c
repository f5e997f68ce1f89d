#include "base/exit_handler.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/lock.h"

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

/* After dlmopen the hooks library has a libc of its own, whose exit handlers never run. */
static bool exit_is_ours(void)
{
    Dl_info unused;
    void *self = NULL;
    Lmid_t space = LM_ID_BASE;
    if (dladdr1((void *)&exit_handlers, &unused, &self, RTLD_DL_LINKMAP))
        dlinfo(self, RTLD_DI_LMID, &space);
    return space == LM_ID_BASE;
}

/* All destructors run from one exit handler, so a handler added now runs after the last of them.
 * One from atexit would be tied to this library, and run at once. */
__attribute__((destructor)) static void queue_exit_handlers(void)
{
    if (exit_handlers && (!exit_is_ours() || on_exit(run_exit_handlers, NULL) != 0))
        run_exit_handlers(0, NULL);
}
