/*
 * Work is what a call sends to the device: a launch, a graph launch, a copy or a memset. It is
 * decoded once for all the tools that see the call, and what takes a question to the driver is
 * found out when the first of them asks.
 */
#ifndef CUPATCH_MODEL_WORK_H
#define CUPATCH_MODEL_WORK_H

#include "dispatch/link.h"
#include "model/objects.h"

struct work {
    const struct cupatch_call *call;
    enum cupatch_work_kind kind;
    void *stream;       /* NULL is always the legacy stream */
    const void *handle; /* the kernel of a launch, as the call named it */
    const void **handle_argument;

    unsigned known; /* which of the next are; the functions below give them */
    struct kernel *kernel;
    const char *name;
    enum stream_state state;
    struct context *context;
    union {
        struct cupatch_launch launch;
        struct copy copy;
    };

    unsigned open_count; /* the tools that have yet to get work_end */
    struct open_work {
        const struct tool *tool;
        void *own;
    } open[TOOL_COUNT];
};

enum work_known {
    KNOWN_KERNEL = 1, /* and the name: they have been checked */
    KNOWN_STATE = 2,
    KNOWN_CONTEXT = 4,
    KNOWN_LAUNCH = 8,
    KNOWN_FIRST_COPY = 16,
};

/* The call is work. Before it has run, a pointer to a launch's configuration must be good. */
void work_decode(struct work *work, const struct cupatch_call *call);

/* The same for a call that a tool is told of, but only the first time. */
static inline struct work *work_of(const struct cupatch_call *call)
{
    struct call_memo *memo = dispatch_memo(call);
    if (!memo->filled)
        work_decode((struct work *)memo->words, call);
    memo->filled = true;
    return (struct work *)memo->words;
}

/* The shape and arguments of a launch. It has a name if the model has one by now. */
const struct cupatch_launch *work_launch(struct work *work);

/* ---- These may ask the driver, so the caller holds no lock. ---- */

void work_check_kernel(struct work *work);

/* NULL for a host function, and for a handle that nobody knows. It also completes the name. */
static inline struct kernel *work_kernel(struct work *work)
{
    if (!(work->known & KNOWN_KERNEL))
        work_check_kernel(work);
    return work->kernel;
}

static inline const char *work_name(struct work *work)
{
    work_kernel(work);
    return work->name;
}

static inline enum stream_state work_state(struct work *work)
{
    if (!(work->known & KNOWN_STATE))
        work->state = stream_state(work->stream);
    work->known |= KNOWN_STATE;
    return work->state;
}

struct context *work_context(struct work *work);

/* One of the copy_count(work->call) copies, with its ends placed. It lasts until the next. */
const struct copy *work_copy(struct work *work, size_t index);
enum copy_direction copy_direction(const struct copy *copy);

/* `stack` is that of a graph's node, or NULL. */
typedef void kernel_visitor(void *context, const char *name, const struct stack *stack);

/* Once the call has ended: visits the name, or NULL, of each kernel that it sent to run or failed
 * to. The device decides about conditional nodes, so their bodies are left out. */
void work_each_kernel(struct work *work, kernel_visitor *visit, void *context);

/* How many kernels it sends to run. A recording numbers its launches by this count. */
uint64_t work_kernel_count(struct work *work);

/* As a hook is told of it. The call may be cudart's. */
struct cupatch_work work_summary(struct work *work);

/* ---- For a tool that stands below the hooks ---- */

/* From work_begin: the call ends with this error. No later tool sees it. */
void work_refuse(struct work *work, int error);

/* Gives the driver another kernel. The tool puts `handle` back at work_end. */
static inline void work_set_kernel(struct work *work, const void *handle)
{
    *work->handle_argument = handle;
}

/* From work_end: sends the work again, through the later tools. That gives the call its result. */
void work_resend(struct work *work, enum tool_id sender);

/* ---- For a tool that sees cudart's calls as well as the driver's ---- */

/* A launch passes through both, and the innermost call counts, since its handle has a name. `count`
 * is the thread's own, and `at_enter` what it was when this call began. */
static inline bool work_is_innermost(uint64_t *count, uint64_t at_enter)
{
    return (*count)++ == at_enter;
}

#endif
