/*
 * Keeps what is pending in each stream, and sends a mark after it.
 *
 * Work gets its number when its call has returned, so a mark vouches for all lower numbers, however
 * threads share the stream. No lock is held across the program's own call, which may block.
 */
#include <sys/syscall.h>
#include <unistd.h>

#include "api/values.h"
#include "base/per_thread.h"
#include "base/signals.h"
#include "tools/watch/watch.h"

/* Up to this many lanes are made before an idle one is taken from its stream. */
#define ENOUGH_LANES 16

/* A GPU's driver blocks the host well before a stream has this much pending. */
#define FIRST_CAPACITY 16
#define LARGEST_CAPACITY 4096

struct lane *watched_lanes;

static struct per_thread threads;
static _Thread_local void *own_thread;
static _Atomic uint64_t thread_count;
static uint64_t launch_count; /* with the lock */

struct watched_thread *thread_watched(void)
{
    if (own_thread)
        return own_thread;
    struct watched_thread *thread = per_thread_claim(&threads, &own_thread);
    if (thread) {
        thread->serial = ++thread_count;
        thread->id = (uint32_t)syscall(SYS_gettid);
    }
    return thread;
}

struct watched_thread *thread_watched_after(const struct watched_thread *thread)
{
    return per_thread_next(&threads, thread);
}

/* ---- With the lock ---- */

/* A word holds the low half of a number, unless a graph whose launch was lost has written to it. */
uint64_t lane_done(const struct lane *lane)
{
    uint32_t pending = (uint32_t)lane->sent - lane->page->words[lane->word];
    return pending <= lane->sent - lane->released ? lane->sent - pending : lane->released;
}

static struct sent_work *slot_of(const struct lane *lane, uint64_t number)
{
    return &lane->ring[number & (lane->capacity - 1)];
}

const struct sent_work *lane_work(const struct lane *lane, uint64_t number)
{
    return slot_of(lane, number)->number == number ? slot_of(lane, number) : NULL;
}

static void release_up_to(struct lane *lane, uint64_t last)
{
    while (lane->released < last) {
        struct sent_work *work = slot_of(lane, ++lane->released);
        if (work->number == lane->released) {
            graph_view_release(work->view);
            work->view = NULL;
        }
    }
}

void lanes_close(const struct mark_page *page)
{
    for (struct lane *lane = watched_lanes; lane; lane = lane->next) {
        if (lane->page == page) {
            release_up_to(lane, lane->sent);
            lane->page = NULL;
        }
    }
}

static struct lane *new_lane(void)
{
    HOLD_SIGNALS;
    struct lane *lane = calloc(1, sizeof *lane);
    if (!lane || !(lane->ring = calloc(FIRST_CAPACITY, sizeof *lane->ring))) {
        free(lane);
        return NULL;
    }
    lane->capacity = FIRST_CAPACITY;
    lane->next = watched_lanes;
    return watched_lanes = lane;
}

static struct lane *open_lane(struct mark_page *page)
{
    struct lane *lane = watched_lanes;
    while (lane && (lane->page || lane->calls > 0))
        lane = lane->next;
    if ((!lane && !(lane = new_lane())) || !page_take_word(page, &lane->word))
        return NULL;
    page->words[lane->word] = (uint32_t)lane->sent;
    lane->page = page;
    return lane;
}

static struct lane *find_lane(const struct mark_page *page, const struct stream_key *key)
{
    struct lane *lane = watched_lanes;
    while (lane && (lane->page != page || memcmp(&lane->key, key, sizeof *key) != 0))
        lane = lane->next;
    return lane;
}

static struct lane *take_lane(struct mark_page *page, const struct stream_key *key)
{
    struct lane *idle = NULL;
    size_t count = 0;
    for (struct lane *lane = watched_lanes; lane && (!idle || count < ENOUGH_LANES);
         lane = lane->next) {
        count += lane->page == page;
        if (lane->page == page && lane->calls == 0 && lane_done(lane) == lane->sent)
            idle = lane;
    }
    struct lane *lane = idle && count >= ENOUGH_LANES ? idle : open_lane(page);
    if (lane) {
        lane->key = *key;
        lane->is_blocking = false;
        lane->last_earliest = NEVER;
    }
    return lane;
}

/* Each slot has a place of its own in a ring of twice the size. */
static void grow(struct lane *lane)
{
    HOLD_SIGNALS;
    size_t capacity = 2 * lane->capacity;
    struct sent_work *ring = calloc(capacity, sizeof *ring);
    if (!ring)
        return;
    for (size_t i = 0; i < lane->capacity; i++)
        ring[lane->ring[i].number ? lane->ring[i].number & (capacity - 1) : i] = lane->ring[i];
    free(lane->ring);
    lane->ring = ring;
    lane->capacity = capacity;
}

/* A full ring keeps the oldest work, which is what can be running. The thread gets the memory of
 * the slot's pointers in return for its own. */
static uint64_t keep(struct lane *lane, struct sent_work *work)
{
    uint64_t done = lane_done(lane);
    release_up_to(lane, done);
    work->number = ++lane->sent;
    work->marked = NEVER;
    lane->last_launch = work->launch ? work->number : lane->last_launch;
    if (slot_of(lane, work->number)->number > done && lane->capacity < LARGEST_CAPACITY)
        grow(lane);
    struct sent_work *slot = slot_of(lane, work->number);
    if (slot->number <= done) {
        struct sent_work old = *slot;
        *slot = *work;
        *work = old;
    } else if (work->earliest < lane->last_marked) {
        lane->lost_overlap = work->number;
    }
    return lane->sent;
}

/* Whether another kernel may run beside this work, or one of its own beside another. */
static bool has_company(const struct lane *own, const struct sent_work *work)
{
    bool has = own->calls > 0 || (work->view && work->view->marks->plan.chain_count > 1);
    for (const struct lane *lane = watched_lanes; lane; lane = lane->next)
        has |=
            lane != own && lane->page && (lane->calls > 0 || lane_done(lane) < lane->last_launch);
    return has;
}

/* The lane stays with its stream until `calls` is lowered. */
static void withdraw(struct watched_thread *thread)
{
    graph_view_release(thread->work.view);
    thread->work.view = NULL;
    thread->lane = NULL;
}

/* ---- Without it ---- */

static struct stream_key key_of(const struct context *context, void *stream,
                                const struct watched_thread *thread)
{
    const struct cuda_object *record = object_of(KIND_STREAM, stream);
    uint64_t serial = stream == CU_STREAM_PER_THREAD ? thread->serial : record ? record->serial : 0;
    return (struct stream_key){context->object.serial, serial, stream};
}

/* No order is promised for the default streams of a green context. */
static bool is_blocking(const struct context *context, void *stream)
{
    unsigned flags = 0;
    if (!stream || stream == CU_STREAM_PER_THREAD)
        return context->host == context;
    return cuda.cuStreamGetFlags(stream, &flags) == 0 && !(flags & CU_STREAM_NON_BLOCKING);
}

/* Whether its stream is new to the lane. */
static bool publish(struct watched_thread *thread, struct mark_page *page,
                    const struct stream_key *key, bool overlaps)
{
    struct sent_work *work = &thread->work;
    lock_take(&watch_lock);
    struct lane *known = find_lane(page, key);
    struct lane *lane = known ? known : take_lane(page, key);
    work->began = (struct call_start){++watch_ticket, objects_mark(), blocks_mark()};
    work->launch = runs_kernels(thread->sender->function) ? ++launch_count : 0;
    if (lane) {
        if (checks_are_on && work->launch && has_company(lane, work))
            checks_note_overlap(work->launch);
        thread->follow_up.arguments.launch = work->launch;
        overlaps &= lane->last_earliest != NEVER;
        work->earliest = lane->last_earliest = overlaps ? lane->last_earliest : watch_ticket;
        lane->thread = key->stream == CU_STREAM_PER_THREAD ? thread->id : 0;
        lane->calls++;
        thread->has_failed = false;
        thread->lane = lane;
    } else {
        withdraw(thread);
        pages_doubt();
    }
    lock_release(&watch_lock);
    return lane && !known;
}

/* A thread that is sending already has come here from a signal handler. */
void lane_call_begins(const struct cupatch_call *call, struct work *work)
{
    void *stream = work ? work->stream : stream_argument(call);
    struct context *context = work ? work_context(work) : context_of_stream(stream);
    struct watched_thread *thread = thread_watched();
    struct mark_page *page = page_of(context);
    if (!context || (page && page->health != CONTEXT_LIVES))
        return;
    if (!page || !thread || thread->lane) {
        pages_doubt();
        return;
    }
    operation_of_call(&thread->work.operation, call, work, &thread->packed);
    thread->sender = call;
    bool is_graph = thread->work.operation.kind == OPERATION_GRAPH;
    thread->work.view =
        is_graph ? graph_view_of(object_of(KIND_GRAPH, pointer_argument(call, 0)), context) : NULL;
    thread->work.kernel_number = follow_up_count(work);
    thread->follow_up =
        follow_up_prepare(context, stream, &thread->work.operation, thread->work.view);
    struct stream_key key = key_of(context, stream, thread);
    if (publish(thread, page, &key, launch_may_overlap(call)))
        thread->lane->is_blocking = is_blocking(context, stream);
}

static void send_mark(struct watched_thread *thread, struct lane *lane)
{
    lock_take(&lane->sending);
    lock_take(&watch_lock);
    uint64_t number = lane->page ? keep(lane, &thread->work) : 0;
    uint64_t address =
        lane->page && lane->page->device_address ? page_address(lane->page, lane->word) : 0;
    withdraw(thread);
    lock_release(&watch_lock);

    bool is_sent =
        number && follow_up_send(&thread->follow_up, lane->key.stream, address, (uint32_t)number);
    int status = address && !is_sent
                   ? cuda.cuStreamWriteValue32_v2(lane->key.stream, address, (uint32_t)number, 0)
                   : 0;

    lock_take(&watch_lock);
    lane->last_marked = address && status == 0 ? ++watch_ticket : NEVER;
    if (lane->last_marked != NEVER)
        lane->marked = number;
    if (api_is_sticky((unsigned)status) && lane->page && lane->page->refused == NEVER)
        lane->page->refused = ++watch_ticket;
    if (number && lane_work(lane, number))
        slot_of(lane, number)->marked = lane->last_marked;
    lane->calls--;
    lock_release(&watch_lock);
    lock_release(&lane->sending);
    if (status != 0 && !api_is_sticky((unsigned)status) && status != CUDA_ERROR_DEINITIALIZED)
        pages_complain(status);
}

static struct watched_thread *sender_of(const struct cupatch_call *call)
{
    struct watched_thread *thread = own_thread;
    return thread && thread->lane && thread->sender == call ? thread : NULL;
}

/* A call that returns a fault may have caused it, so it is still under way for that report. */
void lane_call_ends(const struct cupatch_call *call, bool is_pending)
{
    struct watched_thread *thread = sender_of(call);
    if (thread && is_pending) {
        send_mark(thread, thread->lane);
        return;
    }
    if (thread)
        thread->has_failed = call->result != 0;
    if (api_is_sticky(call->result))
        fault_notice(call);
    if (!thread)
        return;
    lock_take(&watch_lock);
    launch_count -= thread->work.launch && thread->work.launch == launch_count;
    thread->lane->calls--;
    withdraw(thread);
    lock_release(&watch_lock);
}

/* With the lock. What may be half changed is forgotten, so the lane's pending work has no names. */
static void forget(struct lane *lane, struct watched_thread *thread)
{
    struct sent_work *ring = calloc(FIRST_CAPACITY, sizeof *ring);
    if (ring) {
        lane->ring = ring;
        lane->capacity = FIRST_CAPACITY;
    }
    lane->lost_overlap = lane->sent;
    thread->work = (struct sent_work){0};
}

/* Its work may have been sent. A lane whose count of calls stays wrong only stays in use. */
void lane_call_left(const struct cupatch_call *call)
{
    struct watched_thread *thread = sender_of(call);
    if (thread && lock_is_held(&watch_lock))
        forget(thread->lane, thread);
    lock_abandon(&watch_lock);
    lock_take(&watch_lock);
    for (struct lane *lane = watched_lanes; lane; lane = lane->next)
        lock_abandon(&lane->sending);
    if (thread) {
        thread->lane->calls--;
        withdraw(thread);
        pages_doubt();
    }
    lock_release(&watch_lock);
}

void lanes_init(void)
{
    if (!threads.size)
        per_thread_init(&threads, sizeof(struct watched_thread));
}

void lanes_after_fork(void)
{
    watched_lanes = NULL;
    launch_count = 0;
    per_thread_abandon(&threads, &own_thread);
}
