#include "tools/gpu_time/exact.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "arch/machine.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/namespace.h"
#include "base/signals.h"
#include "tools/gpu_time/gpu_time.h"

/* CUDA 13.0 has 807. */
#define MAX_CALLBACK_IDS 2048

/* The thread that starts CUPTI needs the loader's lock, which one that waits for it may hold. */
#define LOCK_PATIENCE_NS 10000000000

/* How long another profiler's start waits for the work that is under way. */
#define DRAIN_NS 2000000000
#define DRAIN_PAUSE_US 2000

#define GIVES_WAY                                                                                  \
    "CUPATCH_GPU_TIME gives way to another profiler: %s, so GPU times come from events"

static _Atomic enum {
    OFF, /* for good */
    WAITING,
    STARTING,
    RUNNING,
    LEAVING,
} state;

static struct lock lock; /* for a change of state */
static enum gpu_time_mode mode;
static void (*pass_on)(const struct gpu_span *span);
static atomic_bool is_claimed;
static atomic_bool has_subscribed;
static pid_t owner;
static struct cupti cupti;
static void *subscriber;

/* By the id of a driver function's callback. */
static uint8_t work_kinds[MAX_CALLBACK_IDS];

/* The work that this thread is sending. Its span's kind is 0 between calls. */
static _Thread_local struct sending {
    struct gpu_span span;
    uint64_t kernels;
} sending;

void exact_init(enum gpu_time_mode wanted, void (*finished)(const struct gpu_span *span))
{
    mode = wanted;
    pass_on = finished;
    if (mode == GPU_TIME_EXACT || mode == GPU_TIME_AUTO)
        state = WAITING;
}

/* Tools further in may send work of their own around the program's. */
static void on_call(void *unused, uint32_t domain, uint32_t id, const struct cupti_call *call)
{
    (void)unused;
    if (domain == ABI_CUPTI_CB_DOMAIN_DRIVER_API && call->callbackSite == ABI_CUPTI_API_ENTER
        && id < MAX_CALLBACK_IDS && work_kinds[id] && work_kinds[id] == sending.span.kind)
        senders_add(call->correlationId, &sending.span);
}

/* A callback for every function would slow the many calls that only ask. */
static void watch_work(void)
{
    for (uint32_t id = 1; id < MAX_CALLBACK_IDS; id++) {
        const char *symbol = NULL;
        if (cupti.cuptiGetCallbackName(ABI_CUPTI_CB_DOMAIN_DRIVER_API, id, &symbol)
                == ABI_CUPTI_SUCCESS
            && symbol
            && (work_kinds[id] = (uint8_t)work_kind_of_meaning(meaning_of_symbol(symbol))))
            cupti.cuptiEnableCallback(1, subscriber, ABI_CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
}

static bool yield_to(const char *sign)
{
    message(GIVES_WAY, sign);
    return false;
}

static bool fall_back(const char *cause)
{
    if (mode == GPU_TIME_EXACT)
        message("CUPATCH_GPU_TIME=exact: %s. GPU times come from events", cause);
    return false;
}

/* Subscribing comes first: it changes nothing, and fails if another tool has CUPTI. */
static bool take_cupti(void)
{
    static struct error error;
    const char *injected = getenv("CUDA_INJECTION64_PATH");
    if (injected && *injected)
        return yield_to("CUDA_INJECTION64_PATH is set, as Nsight does");
    if (is_claimed)
        return yield_to("the program uses CUPTI");
    if (namespace_is_apart())
        return fall_back("CUPTI cannot be used from a library that dlmopen has loaded");
    if (!cupti_open(&cupti, &error))
        return fall_back(error.text);
    if (!senders_init())
        return fall_back("out of memory");

    uint32_t result = cupti.cuptiSubscribe(&subscriber, on_call, NULL);
    if (result == ABI_CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return yield_to("CUPTI is in use");
    if (!cupti_did(&cupti, result, &error))
        return fall_back(error.text);
    has_subscribed = true;
    watch_work();
    if (cupti_did(&cupti, activity_start(&cupti, pass_on), &error))
        return true;
    cupti.cuptiUnsubscribe(subscriber);
    return fall_back(error.text);
}

static void start(void *unused)
{
    (void)unused;
    HOLD_SIGNALS;
    int kept = errno;
    int capture_mode = driver_relax_capture();
    state = STARTING;
    owner = getpid();
    state = take_cupti() ? RUNNING : OFF;
    driver_restore_capture(capture_mode);
    errno = kept;
}

/* Work that was timed by events while CUPTI started might be timed twice. */
bool exact_start(void)
{
    if ((state == WAITING || state == STARTING) && lock_take_within(&lock, LOCK_PATIENCE_NS)) {
        if (state == WAITING)
            on_large_stack(start, NULL);
        lock_release(&lock);
    }
    return state == STARTING || state == RUNNING;
}

void exact_work_begin(const struct gpu_span *span, uint64_t kernels)
{
    sending = (struct sending){*span, kernels};
}

void exact_work_end(bool sent)
{
    sending.span.kind = 0;
    if (!sent)
        return;
    activity_kernels_awaited += (int64_t)sending.kernels;
    flusher_notify();
}

void exact_instantiated(struct graph *graph)
{
    if (state == RUNNING)
        nodes_instantiated(graph, &cupti);
}

/* A child of vfork shares our memory, and none of our threads. */
static bool is_running_here(void)
{
    return state == RUNNING && owner == getpid();
}

static void flush(bool forced)
{
    if (!flusher_flush(forced) && (activity_has_buffers_out() || exact_missing() > 0))
        activity_flush(forced);
}

void exact_collect(void)
{
    if (is_running_here())
        flush(false);
}

void gpu_time_collect_early(void)
{
    if (is_running_here())
        flusher_flush(true);
}

/* CUPTI ends in an exit handler of its own, so it is not called after this. */
void exact_close(void)
{
    if (state == OFF || !lock_take_within(&lock, LOCK_PATIENCE_NS))
        return;
    if (is_running_here()) {
        flush(true);
        flusher_stop();
        activity_use = ACTIVITY_IGNORED;
    }
    state = OFF;
    lock_release(&lock);
}

/* A wait for the context could last for ever, and would spoil a capture. */
static void leave(void *unused)
{
    (void)unused;
    HOLD_SIGNALS;
    activity_use = ACTIVITY_OF_SENDERS;
    state = LEAVING;
    flusher_stop();
    uint64_t deadline = clock_nanoseconds() + DRAIN_NS;
    for (activity_flush(false); activity_has_buffers_out() && activity_kernels_awaited > 0
                                && clock_nanoseconds() < deadline;
         activity_flush(false))
        usleep(DRAIN_PAUSE_US);
    activity_stop();
    cupti.cuptiUnsubscribe(subscriber);
    state = OFF;
}

const void *gpu_time_cupti(void)
{
    return has_subscribed ? (const void *)cupti.cuptiSubscribe : NULL;
}

static void say_given_way(const void *function)
{
    Dl_info theirs;
    Dl_info ours;
    if (dladdr(function, &theirs) && dladdr(gpu_time_cupti(), &ours)
        && theirs.dli_fbase != ours.dli_fbase)
        message("the program's profiler uses %s, which cannot work now that CUPATCH_GPU_TIME has "
                "started "
                "%s; put the profiler's in LD_PRELOAD, or set CUPATCH_GPU_TIME=1",
                theirs.dli_fname, ours.dli_fname);
    else
        message(GIVES_WAY " from here on", "the program uses CUPTI");
}

void gpu_time_give_way(const void *function)
{
    is_claimed = true;
    if (state == OFF || state == WAITING || !lock_take_within(&lock, LOCK_PATIENCE_NS))
        return;
    bool leaves = is_running_here();
    if (leaves)
        on_large_stack(leave, NULL);
    lock_release(&lock);
    if (leaves)
        say_given_way(function);
}

/* A kernel in the body of a conditional node has a record, though none was awaited. */
uint64_t exact_missing(void)
{
    int64_t kernels = activity_kernels_awaited;
    return (kernels > 0 ? (uint64_t)kernels : 0) + activity_copies_lost;
}

void exact_call_left(void)
{
    sending.span.kind = 0;
    senders_call_left();
    lock_abandon(&lock);
}

/* A child cannot use the CUDA that its parent has started, nor that CUPTI. */
void exact_after_fork(void)
{
    lock = (struct lock){0};
    if (state != WAITING)
        state = OFF;
    activity_use = ACTIVITY_IGNORED;
    activity_kernels_awaited = 0;
    activity_copies_lost = 0;
}
