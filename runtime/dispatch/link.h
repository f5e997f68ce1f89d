/*
 * A chain is the list of links that one function's calls go through: observers, hooks, and last the
 * real function. Each thread knows the link that it is in, which is how a hook with the plain CUDA
 * signature finds the next one.
 */
#ifndef CUPATCH_DISPATCH_LINK_H
#define CUPATCH_DISPATCH_LINK_H

#include "arch/machine.h"

struct link {
    cupatch_code enter; /* for a call from the program */
    cupatch_code run;   /* for a call from the link before */
    cupatch_code code;
    const struct link *next;
    const struct gate *port; /* what a shim calls to continue, or NULL */
    uint32_t floor; /* CUDA calls made inside this link pass only layers of this rank and above */
    uint32_t stack_words;
    bool light;
    bool has_extras;     /* as in struct passing */
    bool built_in;       /* as its observers are */
    bool first_observed; /* the link that adds to the depth */
    uint32_t observer_count;
    const struct cupatch_observer *const *observers;
    struct binding *_Atomic binding; /* stored last: whoever reads it sees the rest of the chain */
    uint32_t function_id; /* of a link of observers: the binding's, without the way there */
};

struct thread_state {
    const struct link *link;
    struct frame *frame;
    const void *const *entry; /* to the return address of an outermost call that has no frame */
    struct observation *observation; /* the innermost */
    int *error_number;               /* errno, once it has been needed */
    bool met_gate;      /* a call has been routed in C, as every call from inside a hook is */
    void *trace_writer; /* these are needed on every call, or on every launch */
    void *stats_block;
    void *hazard_pointer;
};

/* This thread's. It is found in line, which costs less than any other thread-local variable. */
#define dispatch_thread (*(struct thread_state *)machine_thread())

/* The link of a thread that is in no call. */
extern const struct link dispatch_idle;

/* Follows that one, and the real function. It aborts. */
extern const struct link dispatch_dead_end;

/* ---- Called by the stubs ---- */

/* A hook's own call met the program's chain, at `first`: finds the shorter one. */
struct jump dispatch_reroute(const struct link *first, struct frame *frame);

/* The code of a link of observers. */
typedef uint64_t observed_code(const struct link *link, struct frame *frame);

/* A built-in observer's shorter ways. Each may be NULL, or give that. */
struct fast_paths {
    /* Gives what does the work of dispatch_observe in a link that has this observer alone. */
    observed_code *(*alone)(const struct cupatch_function *function);
    /* Gives the `enter` of such a link that is first, and that only the real function follows. It
     * is called as that function is, also from inside a link. */
    cupatch_code (*entry)(const struct link *link);
};

uint64_t dispatch_observe(const struct link *link, struct frame *frame);

/* The unwinder's personality routines for a link's frame, in leave.c. */
int dispatch_unwind(int version, int actions);
int dispatch_unwind_outermost(int version, int actions);

/* ---- observe.c ---- */

/* An unknown function's arguments cannot be copied, so its observers get `enter` alone. */
void dispatch_announce(const struct link *link, struct frame *frame);

/* The call whose hook this thread is in, if its arguments were kept, as they are for work. */
bool dispatch_current_call(struct cupatch_call *call);

/* Where this thread's current call returns to, beyond the links before. NULL if there is none. */
const void *dispatch_caller(void);

/* What the built-in observers of a link have worked out about a call. It starts out not filled. */
struct call_memo {
    bool filled;
    uint64_t words[56];
};

struct observed_call {
    struct cupatch_call call;
    struct call_memo memo;
};

static inline struct call_memo *dispatch_memo(const struct cupatch_call *call)
{
    return &((struct observed_call *)call)->memo;
}

/* From an observer's exit: makes the call again, from the next link on, and takes its result. */
void dispatch_again(struct cupatch_call *call);

#endif
