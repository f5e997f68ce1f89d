#include "arch/machine.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

/* As much as a thread usually has. Only the pages that are used take memory. */
#define STACK_BYTES ((size_t)8 << 20)
#define GUARD_BYTES ((size_t)64 << 10)

/* A caller with this much left keeps the work. */
#define ENOUGH_BYTES ((size_t)1 << 20)

static char *_Atomic spare;

/* A coroutine's stack is not the thread's, and nothing tells its size. */
static bool has_room(void)
{
    static _Thread_local void *bottom;
    static _Thread_local size_t size;
    pthread_attr_t attributes;
    if (!bottom && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &bottom, &size);
        pthread_attr_destroy(&attributes);
    }
    size_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)bottom;
    return left >= ENOUGH_BYTES && left < size;
}

static char *new_stack(void)
{
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return NULL;
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    return stack;
}

static void set_spare(char *stack)
{
    char *other = atomic_exchange(&spare, stack);
    if (other)
        munmap(other, STACK_BYTES);
}

__attribute__((destructor(101))) static void free_spare(void)
{
    set_spare(NULL);
}

/* A garbage collector's signal handler takes all from its own frame to the thread's first for the
 * stack, so no handler may run meanwhile. */
void on_large_stack(void (*work)(void *context), void *context)
{
    if (has_room()) {
        work(context);
        return;
    }
    sigset_t all;
    sigset_t kept;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &kept);
    char *stack = atomic_exchange(&spare, NULL);
    if (stack || (stack = new_stack())) {
        machine_call_on_stack(context, work, stack + STACK_BYTES);
        set_spare(stack);
    } else {
        work(context);
    }
    pthread_sigmask(SIG_SETMASK, &kept, NULL);
}
