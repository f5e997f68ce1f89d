/*
 * The thread that notices when nothing ends. It only reads marks and makes no CUDA call, since the
 * driver may be what is stuck. It leaves when it has nothing to wait for, so that it never keeps a
 * process alive, and the next call that may block starts it again.
 */
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/signals.h"
#include "tools/watch/watch.h"

#define SHORTEST_LOOK_NS 1000000
#define LONGEST_LOOK_NS 100000000
#define LOOKS_PER_STALL 8
#define IDLE_LOOKS 10
#define JOIN_SECONDS 5
#define SHOWN_WORK 64

uint64_t stall_time_ns;

static _Atomic uint32_t stopped;

/* With the lock. */
static struct stall_watcher {
    pthread_t thread;
    bool is_joinable, is_running;
    uint64_t calls;    /* that have begun */
    uint64_t progress; /* a hash of all that moves when something ends; 0 while idle */
    uint64_t since_ns;
    bool has_told;
} watcher;

/* ---- Looking, with the lock ---- */

static bool has_pending_work(void)
{
    for (const struct lane *lane = watched_lanes; lane; lane = lane->next) {
        if (lane->page && lane->page->health == CONTEXT_LIVES && lane_done(lane) < lane->marked)
            return true;
    }
    return false;
}

/* The ticket of the longest call that waits for the GPU, or NEVER. Any other may just be slow, as
 * loading a module is. `is_in_call` is about all of them. */
static uint64_t longest_wait(bool *is_in_call)
{
    uint64_t ticket = NEVER;
    for (const struct watched_thread *thread = NULL; (thread = thread_watched_after(thread));) {
        *is_in_call |= thread->call != NULL;
        if (thread->call && (meaning_of(thread->function) == MEANING_WAITS || thread->lane))
            ticket = MIN(ticket, thread->entered);
    }
    return ticket;
}

static uint64_t read_progress(bool *is_in_call)
{
    uint64_t wait = longest_wait(is_in_call);
    bool is_pending = has_pending_work();
    if (!is_pending && wait == NEVER)
        return 0;
    uint64_t hash = is_pending ? NEVER : wait;
    for (const struct mark_page *page = mark_pages; page; page = page->next) {
        for (uint32_t i = 0; i < page->words_used; i++)
            hash = page->words[i] ? hash_pair(hash, i, page->words[i]) : hash;
    }
    return hash ? hash : 1;
}

/* ---- Telling, without it ---- */

static void say_work(struct buffer *text)
{
    struct suspect_list running = suspects_of_stall();
    for (size_t i = 0; i < running.count && i < SHOWN_WORK; i++) {
        buffer_puts(text, running.items[i].operation.kind == OPERATION_WAIT ? "  waiting: "
                                                                            : "  running: ");
        words_for_suspect(text, &running.items[i]);
        message_flush(text);
    }
    if (running.count > SHOWN_WORK)
        message("  and %zu more", running.count - SHOWN_WORK);
    if (running.count == 0)
        message("  no work that cupatch saw is running");
    suspects_free(&running);
}

static void say_threads(struct buffer *text)
{
    struct ARRAY(struct watched_thread) copies = {0};
    lock_take(&watch_lock);
    for (const struct watched_thread *thread = NULL; (thread = thread_watched_after(thread));) {
        if (thread->call)
            array_push(&copies,
                       {.id = thread->id, .function = thread->function, .stack = thread->stack});
    }
    lock_release(&watch_lock);
    ARRAY_EACH (thread, &copies) {
        buffer_printf(text, "  thread %u waits in %s", thread->id, thread->function->name);
        stack_print_place(text, ", at ", thread->stack);
        message_flush(text);
    }
    if (copies.count == 0)
        message("  no thread waits in a CUDA call");
    array_free(&copies);
}

static void tell(void)
{
    struct buffer text = {0};
    buffer_puts(&text, "nothing has ended on the GPU for ");
    text_duration(&text, stall_time_ns);
    words_for_process(&text);
    buffer_putc(&text, ':');
    message_flush(&text);
    say_work(&text);
    say_threads(&text);
    buffer_free(&text);
}

/* ---- The thread ---- */

/* False when it has been idle for long enough to leave. */
static bool look(uint64_t *calls, int *idle)
{
    bool is_in_call = false;
    uint64_t now = clock_nanoseconds();
    lock_take(&watch_lock);
    uint64_t progress = read_progress(&is_in_call);
    if (progress != watcher.progress) {
        watcher.progress = progress;
        watcher.since_ns = now;
        watcher.has_told = false;
    }
    bool is_awaited = progress && !watcher.has_told;
    bool is_due = is_awaited && now - watcher.since_ns >= stall_time_ns;
    watcher.has_told |= is_due;
    *idle = is_awaited || is_in_call || *calls != watcher.calls ? 0 : *idle + 1;
    *calls = watcher.calls;
    bool stays = watcher.is_running = *idle < IDLE_LOOKS;
    lock_release(&watch_lock);
    if (is_due)
        tell();
    return stays;
}

static void *run(void *unused)
{
    uint64_t period = MIN(MAX(stall_time_ns / LOOKS_PER_STALL, SHORTEST_LOOK_NS), LONGEST_LOOK_NS);
    uint64_t calls = 0;
    pthread_setname_np(pthread_self(), "cupatch-watch");
    for (int idle = 0; !stopped && look(&calls, &idle);)
        syscall(SYS_futex, &stopped, FUTEX_WAIT_PRIVATE, 0,
                &(struct timespec){.tv_nsec = (long)period});
    return unused;
}

/* With the lock, which a thread that is leaving does not take again. */
static void start_thread(void)
{
    HOLD_SIGNALS; /* the new thread keeps them blocked */
    if (watcher.is_joinable)
        pthread_join(watcher.thread, NULL);
    watcher.is_running = true;
    watcher.is_joinable = (errno = pthread_create(&watcher.thread, NULL, run, NULL)) == 0;
    if (!watcher.is_joinable)
        message("CUPATCH_WATCH: no thread to watch for stalls: %m");
}

/* A call inside another, from a signal handler, is left out. */
void stall_call_begins(const struct cupatch_call *call)
{
    struct watched_thread *thread = thread_watched();
    if (!thread || thread->call)
        return;
    const struct stack *stack = stack_here();
    lock_take(&watch_lock);
    thread->function = call->function;
    thread->stack = stack;
    thread->entered = ++watch_ticket;
    thread->call = call;
    watcher.calls++;
    if (!watcher.is_running && !stopped)
        start_thread();
    lock_release(&watch_lock);
}

void stall_call_ends(const struct cupatch_call *call)
{
    struct watched_thread *thread = thread_watched();
    if (thread && thread->call == call)
        thread->call = NULL;
}

/* It may be writing to a pipe that nobody reads, and the exit must not hang for that. */
void stall_stop(void)
{
    stopped = true;
    syscall(SYS_futex, &stopped, FUTEX_WAKE_PRIVATE, 1);
    lock_take(&watch_lock);
    bool joins = watcher.is_joinable;
    watcher.is_joinable = watcher.is_running = false;
    lock_release(&watch_lock);
    /* Not time(): binding that runs a resolver in libc, which every idle process would map. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += JOIN_SECONDS;
    if (joins)
        pthread_timedjoin_np(watcher.thread, NULL, &deadline);
}

void stall_start(uint64_t nanoseconds)
{
    stall_time_ns = nanoseconds;
    stopped = false;
}

void stall_after_fork(void)
{
    watcher = (struct stall_watcher){0};
}
