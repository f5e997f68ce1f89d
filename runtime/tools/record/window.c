/*
 * Opens and closes the window. Its rule only says that it is wanted. It opens at the start of the
 * next driver call, once no other call, no capture and no work is under way.
 */
#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lock.h"
#include "model/idle.h"
#include "tools/record/host_visible.h"
#include "tools/record/window.h"

#define SECOND UINT64_C(1000000000)
#define PATIENCE_NS (20 * SECOND)
#define CLOSING_PATIENCE_NS SECOND
#define GATED_PATIENCE_NS (SECOND / 20) /* once a stream has waited for a word of memory */
#define NAP_MICROSECONDS 100

bool window_is_set;

static struct window {
    enum window_state {
        WINDOW_CLOSED,
        WINDOW_CHANGING, /* other threads wait, while one opens or closes it */
        WINDOW_OPEN,
        WINDOW_OVER,
    } _Atomic state;
    struct lock changing;
    atomic_bool is_wanted, has_worked, has_begun, has_gates;
    atomic_long calls; /* under way, other than waits */
    _Atomic uint64_t launches;
    _Atomic uint64_t next_try_ns;
    uint64_t launches_before;
    unsigned times_open;
    const char *hindrance; /* what last kept it from opening */
} window;

void window_after_fork(void)
{
    window = (struct window){0};
    rule_after_fork();
}

bool window_is_wanted(void)
{
    return window.is_wanted;
}

bool window_is_open(void)
{
    return window.state == WINDOW_OPEN || window.state == WINDOW_CHANGING;
}

bool window_is_over(void)
{
    return window.state == WINDOW_OVER;
}

/* ---- Opening ---- */

static uint64_t time_until(uint64_t deadline)
{
    uint64_t now = clock_nanoseconds();
    return now < deadline ? deadline - now : 0;
}

/* A kernel may be waiting for the program, so nothing blocks until the work has ended. The wait for
 * the context then tells of a fault. */
static int await_context(void *context, uint64_t deadline)
{
    int status = cuda.cuCtxPushCurrent_v2(context);
    if (status != 0)
        return status;
    bool is_busy = idle_wait(context, time_until(deadline)) == BUSY;
    status = is_busy ? CUDA_ERROR_NOT_READY : cuda.cuCtxSynchronize();
    cuda.cuCtxPopCurrent_v2(&(void *){NULL});
    return status;
}

/* Gives what kept the process from coming to rest, or NULL. `newest` gets a context, if it has
 * none, and `status` any error that the GPU's work has met. */
static const char *await_quiet(uint64_t patience, struct context **newest, int *status)
{
    uint64_t deadline = clock_nanoseconds() + (window.has_gates ? GATED_PATIENCE_NS : patience);
    *status = 0;
    while (window.calls > 0) {
        if (time_until(deadline) == 0)
            return "another thread's call did not return";
        usleep(NAP_MICROSECONDS);
    }
    if (captures_are_under_way())
        return "a capture was under way";
    struct cuda_objects contexts = objects_list(KIND_CONTEXT);
    ARRAY_EACH (each, &contexts) {
        struct context *context = (struct context *)*each;
        *newest = *newest ? *newest : context->host;
        if (*status == 0 && context->host == context)
            *status = await_context(context->object.handle, deadline);
    }
    array_free(&contexts);
    return *status == 0                    ? NULL
         : *status == CUDA_ERROR_NOT_READY ? "the GPU's work did not end"
                                           : "the GPU had met a fault";
}

static void begin_file(struct recorded_call *current, struct context *context)
{
    bool pushed = context && cuda.cuCtxPushCurrent_v2(context->object.handle) == 0;
    current->context = pushed ? context : NULL;
    current->context_name = context_named(current->context);
    current->captured = false;
    recorder_lock();
    file_use_stack(NULL);
    modules_forget_uses();
    file_next();
    gaps_forget();
    scans_forget();
    streams_forget();
    window.times_open++;
    window.launches_before = window.launches;
    if (file_begin()) {
        file_use_context(current->context_name);
        emit_value(RECORD_WINDOW, window.launches_before);
        old_objects_emit(current);
    }
    rule_emit_early_ranges();
    recorder_unlock();
    if (pushed)
        cuda.cuCtxPopCurrent_v2(&(void *){NULL});
    current->context_name = 0;
}

/* After a long wait in vain, the program gets as long to go on. */
static void try_to_open(struct recorded_call *current)
{
    if (captures_are_under_way()) {
        window.hindrance = "a capture was under way";
        return;
    }
    uint64_t start = clock_nanoseconds();
    lock_take(&window.changing);
    if (window.state == WINDOW_CLOSED && window.is_wanted && start >= window.next_try_ns) {
        window.state = WINDOW_CHANGING;
        struct context *context = context_of_thread();
        window.hindrance = await_quiet(PATIENCE_NS, &context, &(int){0});
        uint64_t now = clock_nanoseconds();
        if (!window.hindrance) {
            begin_file(current, context ? context->host : NULL);
        } else if (now - start >= PATIENCE_NS) {
            message("the window cannot open yet: %s within 20 s", window.hindrance);
            window.next_try_ns = now + PATIENCE_NS;
        }
        window.state = window.hindrance ? WINDOW_CLOSED : WINDOW_OPEN;
    }
    lock_release(&window.changing);
}

/* ---- Closing ---- */

/* With the recorder's lock. */
static void finish_file(void)
{
    bool was_whole = recorder_writer() != NULL;
    uint64_t count = window.launches - window.launches_before;
    file_finish();
    snapshot_window_closed();
    if (was_whole && *file_path())
        message("%s: the window has closed, with %" PRIu64 " launch%s", file_path(), count,
                count == 1 ? "" : "es");
}

/* The program may learn of a fault in the window's work only later, so the recorder asks. */
static void close_window(void)
{
    lock_take(&window.changing);
    bool was_open = window.state == WINDOW_OPEN;
    int status = 0;
    window.is_wanted = false;
    if (was_open) {
        window.state = WINDOW_CHANGING;
        await_quiet(CLOSING_PATIENCE_NS, &(struct context *){NULL}, &status);
    }
    window.state = WINDOW_CLOSED;
    recorder_lock();
    if (was_open) {
        emit_result(status);
        copies_await_arrivals();
        finish_file();
    }
    rule_emit_early_ranges();
    recorder_unlock();
    window.state = rule_comes_again() ? WINDOW_CLOSED : WINDOW_OVER;
    lock_release(&window.changing);
}

void window_want(bool is_wanted)
{
    if (window.state == WINDOW_OVER)
        return;
    if (is_wanted)
        window.is_wanted = true;
    else if (window.is_wanted)
        close_window();
}

/* A launcher sends no work, and has nothing to say. */
void window_finish(void)
{
    if (window.state == WINDOW_OPEN)
        finish_file();
    if (window.times_open == 0 && atomic_exchange(&window.has_worked, false)) {
        struct buffer cause = {0};
        if (window.hindrance)
            buffer_puts(&cause, window.hindrance);
        else
            rule_say_why_not(&cause, window.launches);
        message("%s never opened, so nothing was recorded: %s", setting_name(SETTING_RECORD_WINDOW),
                buffer_text(&cause));
        buffer_free(&cause);
    }
    window.state = WINDOW_OVER;
}

/* ---- Around each call ---- */

/* Calls that came before the tool may have made objects that the model lacks. */
static void note_first_call(void)
{
    if (window.has_begun || atomic_exchange(&window.has_begun, true) || !context_of_thread())
        return;
    recorder_lock();
    old_objects_doubt("CUDA was in use before cupatch was loaded");
    recorder_unlock();
}

bool window_enter(struct recorded_call *current)
{
    const struct cupatch_function *function = current->call->function;
    enum meaning meaning = meaning_of(function);
    bool waits = meaning == MEANING_WAITS || meaning == MEANING_POLLS;
    note_first_call();
    current->launches = runs_kernels(function) ? work_kernel_count(work_of(current->call)) : 0;
    if (!window.has_worked && work_kind_of(function))
        window.has_worked = true;
    if (meaning == MEANING_WAITS_FOR_VALUE)
        window.has_gates = true;
    rule_before_call(window.launches, current->launches);
    if (window.is_wanted && window.state == WINDOW_CLOSED)
        try_to_open(current);
    while (!waits && !(function->flags & CUPATCH_UNKNOWN)) {
        window.calls++;
        if (window.state != WINDOW_CHANGING) {
            current->holds_window = true;
            break;
        }
        window.calls--;
        lock_take(&window.changing);
        lock_release(&window.changing);
    }
    return window.state == WINDOW_OPEN;
}

static void let_go(struct recorded_call *current)
{
    if (current->holds_window) {
        current->holds_window = false;
        window.calls--;
    }
}

void window_exit(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    if (current->launches > 0 && call_succeeded(call))
        window.launches += current->launches;
    if (meaning_of(call->function) == MEANING_WAITS)
        rule_after_wait();
    let_go(current);
}

void window_call_left(struct recorded_call *current)
{
    if (lock_is_held(&window.changing) && window.state == WINDOW_CHANGING)
        window.state = recorder_writer() ? WINDOW_OPEN : WINDOW_CLOSED;
    lock_abandon(&window.changing);
    let_go(current);
}
