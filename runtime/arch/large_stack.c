#include "arch/machine.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/signals.h"

/* As much as a thread usually has. Only the pages that are used take memory. */
#define STACK_BYTES ((size_t)8 << 20)
#define GUARD_BYTES ((size_t)64 << 10)

/* A caller with this much left keeps the work. */
#define ENOUGH_BYTES ((size_t)1 << 20)

static char *_Atomic spare;

stack_t thread_stack(void)
{
    static _Thread_local stack_t own;
    pthread_attr_t attributes;
    if (!own.ss_size && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &own.ss_sp, &own.ss_size);
        pthread_attr_destroy(&attributes);
    }
    return own;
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
void on_spare_stack(void (*work)(void *context), void *context)
{
    HOLD_SIGNALS;
    char *stack = atomic_exchange(&spare, NULL);
    if (stack || (stack = new_stack())) {
        machine_call_on_stack(context, work, stack + STACK_BYTES);
        set_spare(stack);
    } else {
        work(context);
    }
}

/* A coroutine's stack is not the thread's, and nothing tells its size. */
void on_large_stack(void (*work)(void *context), void *context)
{
    stack_t own = thread_stack();
    size_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)own.ss_sp;
    if (left >= ENOUGH_BYTES && left < own.ss_size)
        work(context);
    else
        on_spare_stack(work, context);
}
