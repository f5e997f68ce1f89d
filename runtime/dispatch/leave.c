/* Fortified, siglongjmp would refuse a jump to another stack that the program is allowed. */
#undef _FORTIFY_SOURCE

#include "dispatch/leave.h"

#include <signal.h>
#include <stdlib.h>
#include <unwind.h>

#include "base/lock.h"
#include "dispatch/observe.h"

/* No stack that CUDA can run on is smaller, so two frames that lie closer are on the same one. */
#define SMALLEST_STACK (16U << 10)

_Noreturn void __longjmp_chk(sigjmp_buf target, int value); /* NOLINT */

static const struct leave_listener *listener;

void leave_listen(const struct leave_listener *new_listener)
{
    listener = new_listener;
}

static void leave_global_lock(void)
{
    const void *frame = NULL;
    if (global_lock_is_held(&frame) && listener)
        listener->lock_left();
    global_lock_abandon();
}

static void tell_tools(const struct observation *observation)
{
    if (observation->link->built_in) {
        leave_global_lock();
        listener->call_left(&observation->observed.call);
    }
}

/* The thread's link need not be the frame's: the last link has no frame, and a signal may come
 * between the two stores. */
static void leave_innermost_frame(void)
{
    struct frame *frame = dispatch_thread.frame;
    struct observation *observation = dispatch_thread.observation;
    if (observation && observation->observed.call.frame == frame) {
        dispatch_thread.link = observation->link;
        observation->observed.call.flags |= CUPATCH_UNWOUND;
        tell_tools(observation);
        dispatch_exit_observers(observation);
        dispatch_thread.observation = observation->outer;
    }
    dispatch_thread.link = frame->outer_link;
    dispatch_thread.frame = frame->outer_frame;
}

/* ---- Exceptions and cancellation ---- */

/* The frame being left is the thread's innermost, so nothing is asked of the unwinder: this library
 * need not link with one, and works with whichever the program brought. */
int dispatch_unwind(int version, int actions)
{
    (void)version;
    if (actions & _UA_CLEANUP_PHASE && dispatch_thread.frame)
        leave_innermost_frame();
    return _URC_CONTINUE_UNWIND;
}

int dispatch_unwind_outermost(int version, int actions)
{
    (void)version;
    if (actions & _UA_CLEANUP_PHASE)
        dispatch_thread.link = &dispatch_idle;
    return _URC_CONTINUE_UNWIND;
}

/* ---- longjmp ---- */

struct jump_target {
    uintptr_t stack_pointer;
    stack_t signal_stack; /* empty unless the thread is on it */
};

static bool lies_in(const stack_t *stack, uintptr_t address)
{
    return address - (uintptr_t)stack->ss_sp < stack->ss_size;
}

static bool lie_in_own_stack(uintptr_t low, uintptr_t high)
{
    stack_t own = thread_stack();
    return own.ss_size == 0 || (lies_in(&own, low) && lies_in(&own, high));
}

/* A jump ends what lies below its target on the same stack, and a signal stack that it leaves. One
 * to any other stack is a coroutine's, which may come back. */
static bool ends(const struct jump_target *target, const void *place)
{
    uintptr_t address = (uintptr_t)place;
    bool in_handler = lies_in(&target->signal_stack, address);
    if (in_handler != lies_in(&target->signal_stack, target->stack_pointer))
        return in_handler;
    return address < target->stack_pointer
        && (in_handler || target->stack_pointer - address < SMALLEST_STACK
            || lie_in_own_stack(address, target->stack_pointer));
}

static void leave_for(void *context)
{
    const struct jump_target *target = context;
    const void *taken_at = NULL;
    if (global_lock_is_held(&taken_at) && (!taken_at || ends(target, taken_at)))
        leave_global_lock();

    const struct frame *kept = dispatch_thread.frame;
    const struct link *outermost = dispatch_thread.link;
    for (const struct frame *frame = kept; frame; frame = frame->outer_frame) {
        kept = ends(target, &frame->caller) ? frame->outer_frame : kept;
        outermost = frame->outer_link;
    }
    bool ends_all = outermost != &dispatch_idle && ends(target, dispatch_thread.entry);
    while (dispatch_thread.frame != (ends_all ? NULL : kept))
        leave_innermost_frame();
    if (ends_all)
        dispatch_thread.link = &dispatch_idle;
}

static void before_jump(const sigjmp_buf buffer)
{
    const void *frame = NULL;
    if (dispatch_thread.link == &dispatch_idle && !dispatch_thread.frame
        && !global_lock_is_held(&frame))
        return;
    int kept = errno;
    struct jump_target target = {.stack_pointer = machine_jump_stack(buffer)};
    sigaltstack(NULL, &target.signal_stack);
    if (!(target.signal_stack.ss_flags & SS_ONSTACK))
        target.signal_stack.ss_size = 0;

    /* A signal stack may be too small for the observers. */
    if (target.signal_stack.ss_size > 0)
        on_spare_stack(leave_for, &target);
    else
        leave_for(&target);
    errno = kept;
}

void leave_siglongjmp(sigjmp_buf target, int value)
{
    before_jump(target);
    siglongjmp(target, value);
}

void leave_longjmp_chk(sigjmp_buf target, int value)
{
    before_jump(target);
    __longjmp_chk(target, value);
}

/* ---- exit ---- */

bool leave_at_exit(void)
{
    leave_global_lock();
    for (const struct observation *each = dispatch_thread.observation; each; each = each->outer)
        tell_tools(each);
    return dispatch_thread.link->floor > 0 && dispatch_thread.met_gate;
}

static bool is_users(const struct link *link)
{
    return link->binding && !link->built_in && link->next != &dispatch_dead_end;
}

/* Exit handlers' calls are outermost ones. But a hook may hold a lock of its own, so a thread that
 * is in one stays there. */
void leave_exit(int status)
{
    leave_at_exit();
    bool in_hook = is_users(dispatch_thread.link);
    for (const struct frame *frame = dispatch_thread.frame; frame; frame = frame->outer_frame)
        in_hook |= is_users(frame->outer_link);
    if (!in_hook) {
        dispatch_thread.observation = NULL;
        dispatch_thread.link = &dispatch_idle;
        dispatch_thread.frame = NULL;
    }
    dispatch_thread.met_gate = false;
    exit(status);
}
