#include "tools/gpu_time/timer.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/signals.h"

/* A launch looks at its own stream once this many wait there, and now and then at all of them. */
#define BATCH 16
#define LAUNCHES_PER_ROUND 256

/* The driver gives times as floats, which are good to a few nanoseconds only over this long. */
#define ANCHOR_LIFE_NS 50000000
#define NS_PER_MS 1e6

/* It stays with its timer for good. */
struct timing {
    struct timing *next;
    struct timer *timer;
    void *first_event;
    void *second_event;
    uint64_t recorded_ns;
    uint64_t launch_ns;   /* how long the driver took to send a kernel */
    struct gpu_span span; /* until it is collected, its start is when the work was sent */
};

/* The timings of one stream finish in order. */
struct queue {
    struct queue *next;
    void *stream;
    uint32_t thread; /* whose own stream it is, or 0 */
    size_t length;
    struct timing *first;
    struct timing *last;
};

/* It serves one context after another, and is never freed. */
struct timer {
    struct timer *next;
    struct lock lock;
    void *_Atomic context; /* NULL while it serves none */
    uint64_t id;           /* of the context that its events belong to, if it has any */
    unsigned launches;
    struct queue *queues;       /* none is empty */
    struct queue *spare_queues; /* so that a steady run stays out of malloc */
    struct timing *spare;
    void *anchor; /* an event that has happened, at about `anchor_ns` */
    uint64_t anchor_ns;
};

static void (*pass_on)(const struct gpu_span *span);
static struct timer *_Atomic timers;
static _Atomic uint64_t missing;

void timers_init(void (*finished)(const struct gpu_span *span))
{
    pass_on = finished;
}

static int event_elapsed(void *from, void *to, int64_t *nanoseconds)
{
    float milliseconds = 0;
    int result = cuda.cuEventElapsedTime(&milliseconds, from, to);
    *nanoseconds = (int64_t)(milliseconds * NS_PER_MS + (milliseconds < 0 ? -0.5 : 0.5));
    return result;
}

static void event_destroy(void *event)
{
    if (event)
        cuda.cuEventDestroy_v2(event);
}

/* ---- With the timer's lock ---- */

/*
 * Events have no wall time, and making one that has would mean waiting for it. But work starts
 * after it was sent and ends before it is collected, and each span that breaks a bound corrects the
 * anchor.
 */
static void place_in_time(struct timer *timer, struct timing *timing)
{
    struct gpu_span *span = &timing->span;
    int64_t since = 0;
    bool anchored = timer->anchor && event_elapsed(timer->anchor, timing->first_event, &since) == 0;
    uint64_t guess = anchored ? timer->anchor_ns + (uint64_t)since : span->start_ns;
    uint64_t latest = clock_nanoseconds() - span->duration_ns;
    uint64_t start = guess < latest ? guess : latest;
    if (start > span->start_ns)
        span->start_ns = start;
    timer->anchor_ns += span->start_ns - guess;

    if (!anchored || since > ANCHOR_LIFE_NS) {
        void *old = timer->anchor;
        timer->anchor = timing->first_event;
        timer->anchor_ns = span->start_ns;
        timing->first_event = old;
    }
}

/* A GPU with nothing to do passes the first event at once, and then waits for the launch call. That
 * takes microseconds, or milliseconds where the driver must first set up for the kernel. */
static void leave_out_launch(struct timing *timing, uint64_t sent_ns)
{
    struct gpu_span *span = &timing->span;
    uint64_t queued = span->start_ns - sent_ns;
    uint64_t idle = timing->launch_ns > queued ? timing->launch_ns - queued : 0;
    idle = idle < span->duration_ns ? idle : span->duration_ns;
    span->start_ns += idle;
    span->duration_ns -= idle;
}

static void keep_spare(struct timer *timer, struct timing *timing)
{
    timing->next = timer->spare;
    timer->spare = timing;
}

/* A signal handler that left malloc would leave it locked. */
static void *allocate(size_t size)
{
    HOLD_SIGNALS;
    return calloc(1, size);
}

static struct timing *take_spare(struct timer *timer)
{
    struct timing *timing = timer->spare;
    if (timing)
        timer->spare = timing->next;
    else if ((timing = allocate(sizeof *timing)))
        timing->timer = timer;
    return timing;
}

static struct timing *take_first(struct queue *queue)
{
    struct timing *timing = queue->first;
    queue->first = timing->next;
    queue->length--;
    return timing;
}

static void collect_queue(struct timer *timer, struct queue *queue)
{
    for (struct timing *timing = NULL; (timing = queue->first);) {
        int64_t duration = 0;
        int answer = event_elapsed(timing->first_event, timing->second_event, &duration);
        if (answer == CUDA_ERROR_NOT_READY)
            return;
        if (answer == 0) {
            timing->span.duration_ns = duration > 0 ? (uint64_t)duration : 0;
            uint64_t sent_ns = timing->span.start_ns;
            place_in_time(timer, timing);
            leave_out_launch(timing, sent_ns);
            pass_on(&timing->span);
            missing--;
        }
        keep_spare(timer, take_first(queue));
    }
}

/* One queue, or with NULL all. */
static void collect(struct timer *timer, const struct queue *only)
{
    if (!timer->queues)
        return;
    int mode = driver_relax_capture();
    for (struct queue **place = &timer->queues, *queue = NULL; (queue = *place);) {
        if (!only || queue == only)
            collect_queue(timer, queue);
        if (queue->first) {
            place = &queue->next;
        } else {
            *place = queue->next;
            queue->next = timer->spare_queues;
            timer->spare_queues = queue;
        }
    }
    driver_restore_capture(mode);
}

/* If the context has gone already, its events have gone with it. */
static void empty_timer(struct timer *timer, bool context_lives)
{
    for (struct queue *queue = NULL; (queue = timer->queues); free(queue)) {
        timer->queues = queue->next;
        while (queue->first)
            keep_spare(timer, take_first(queue));
    }
    for (struct timing *timing = timer->spare; timing; timing = timing->next) {
        event_destroy(context_lives ? timing->first_event : NULL);
        event_destroy(context_lives ? timing->second_event : NULL);
        timing->first_event = timing->second_event = NULL;
    }
    event_destroy(context_lives ? timer->anchor : NULL);
    timer->anchor = NULL;
}

static struct queue *take_spare_queue(struct timer *timer)
{
    struct queue *queue = timer->spare_queues;
    if (queue)
        timer->spare_queues = queue->next;
    return queue ? queue : allocate(sizeof *queue);
}

static struct queue *enqueue(struct timer *timer, struct timing *timing)
{
    uint32_t thread = timing->span.stream == CU_STREAM_PER_THREAD ? timing->span.thread : 0;
    struct queue *queue = timer->queues;
    while (queue && (queue->stream != timing->span.stream || queue->thread != thread))
        queue = queue->next;
    if (queue) {
        queue->last->next = timing;
    } else if ((queue = take_spare_queue(timer))) {
        *queue = (struct queue){timer->queues, timing->span.stream, thread, .first = timing};
        timer->queues = queue;
    } else {
        return NULL;
    }
    timing->next = NULL;
    queue->last = timing;
    queue->length++;
    return queue;
}

/* ---- Without it ---- */

static struct timer *timer_of(struct context *context)
{
    void *_Atomic *slot = &context->object.slots[TOOL_GPU_TIME];
    if (*slot)
        return *slot;
    global_lock();
    struct timer *timer = timers;
    while (timer && timer->context)
        timer = timer->next;
    if (!*slot && !timer && (timer = malloc(sizeof *timer))) {
        *timer = (struct timer){.next = timers};
        timers = timer;
    }
    if (!*slot && timer) {
        timer->context = context->object.handle;
        *slot = timer;
    }
    global_unlock();
    return *slot;
}

/* A stream need not belong to the thread's current context. */
static void create_events(struct timing *timing)
{
    int mode = 0;
    if (driver_enter_context(timing->span.context, &mode) != 0)
        return;
    if (!timing->first_event && cuda.cuEventCreate(&timing->first_event, 0) != 0)
        timing->first_event = NULL;
    if (!timing->second_event && cuda.cuEventCreate(&timing->second_event, 0) != 0)
        timing->second_event = NULL;
    driver_leave_context(mode);
}

/* Code that cupatch does not follow may have ended the context, and its events with it. */
struct timing *timing_start(const struct gpu_span *span, struct context *context)
{
    struct timer *timer = driver_has(cuda.cuEventElapsedTime) ? timer_of(context) : NULL;
    if (!timer)
        return NULL;
    uint64_t id = driver_context_id(span->context);
    lock_take(&timer->lock);
    if (id != timer->id)
        empty_timer(timer, false);
    timer->id = id;
    struct timing *timing = take_spare(timer);
    lock_release(&timer->lock);
    if (!timing)
        return NULL;

    timing->span = *span;
    if (!timing->first_event || !timing->second_event)
        create_events(timing);
    timing->span.start_ns = clock_nanoseconds();
    bool recorded = timing->first_event && timing->second_event
                 && cuda.cuEventRecord(timing->first_event, span->stream) == 0;
    timing->recorded_ns = clock_nanoseconds();
    if (!recorded)
        timing_end(timing, false);
    return recorded ? timing : NULL;
}

void timing_end(struct timing *timing, bool sent)
{
    struct timer *timer = timing->timer;
    bool starts_at_return =
        timing->span.function->flags & CUPATCH_LAUNCH && !driver_launches_wait();
    timing->launch_ns = starts_at_return ? clock_nanoseconds() - timing->recorded_ns : 0;
    bool recorded = sent && cuda.cuEventRecord(timing->second_event, timing->span.stream) == 0;
    missing += sent;

    lock_take(&timer->lock);
    const struct queue *queue = recorded ? enqueue(timer, timing) : NULL;
    if (!queue)
        keep_spare(timer, timing);
    else if (++timer->launches % LAUNCHES_PER_ROUND == 0)
        collect(timer, NULL);
    else if (queue->length >= BATCH)
        collect(timer, queue);
    lock_release(&timer->lock);
}

/* A signal handler may have come here from the middle of a timer's code. */
void timers_collect(void)
{
    for (struct timer *timer = timers; timer; timer = timer->next) {
        if (lock_is_held(&timer->lock))
            continue;
        lock_take(&timer->lock);
        collect(timer, NULL);
        lock_release(&timer->lock);
    }
}

void timer_close(struct context *context, bool has_gone)
{
    struct timer *timer = context->object.slots[TOOL_GPU_TIME];
    if (!timer)
        return;
    lock_take(&timer->lock);
    bool lives = !has_gone && driver_context_id(timer->context) == timer->id;
    if (lives)
        collect(timer, NULL);
    empty_timer(timer, lives);
    if (has_gone)
        timer->context = NULL;
    lock_release(&timer->lock);
}

/* Lists that may be half changed are forgotten, and their timings count as missing. */
void timers_call_left(const struct cupatch_call *call)
{
    (void)call;
    for (struct timer *timer = timers; timer; timer = timer->next) {
        if (lock_is_held(&timer->lock)) {
            timer->queues = timer->spare_queues = NULL;
            timer->spare = NULL;
            timer->anchor = NULL;
        }
        lock_abandon(&timer->lock);
    }
}

uint64_t timers_missing(void)
{
    return missing;
}

void timers_after_fork(void)
{
    timers = NULL;
    missing = 0;
}
