/*
 * When host-visible memory is scanned. The host's writes must be in the recording before work that
 * may overwrite them, and the device's before the host may: so before work is sent, and after a
 * wait.
 */
#include <string.h>

#include "base/clock.h"
#include "tools/record/host_visible.h"

#define SIGNAL_REGION_SIZE ((uint64_t)1 << 20)
#define SENDER_PATIENCE_NS 200000000U

static bool always_waits;
static int managed_is_concurrent = -1; /* until the driver has been asked */

/* A program may ask again and again about the same work. */
struct finished_wait {
    uint64_t sent, context, stream, event;
};

static struct {
    struct finished_wait last_wait;
    uint64_t sent;       /* rises as each call that sends work begins, and as it ends */
    uint64_t scanned_at; /* its value when all work had ended and all was scanned */
    unsigned senders;    /* calls whose kernel may be running, though its record is yet to come */
    unsigned gates;
    bool after_wait; /* no kernel has been sent since the program last waited */
    const struct recorded_call *in_graph; /* the launch of a graph that is being waited for */
    bool graph_recorded;
} work;

void scans_init(bool always)
{
    always_waits = always;
}

void scans_forget(void)
{
    work = (__typeof__(work)){0};
}

static void scan_all(uint64_t flags)
{
    bool whole = host_visible_scan(ANY_EXPOSURE, UINT64_MAX);
    emit_value(RECORD_HOST_CHECK, whole ? flags : 0);
}

/* Without concurrent access, the host faults if it reads managed memory while any kernel runs. */
static bool managed_needs_waits(const struct recorded_call *current)
{
    if (managed_is_concurrent < 0 && host_visible_has_managed() && current->context)
        managed_is_concurrent =
            unlocked(driver_attribute(current->context->device,
                                      CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS))
            != 0;
    return managed_is_concurrent == 0;
}

/* Why the work must be waited for, or NULL. */
static const char *cause_of_waits(const struct recorded_call *current, bool has_host_nodes)
{
    if (has_host_nodes)
        return "a graph may have host nodes that use memory which the device can reach";
    if (managed_needs_waits(current))
        return "this GPU does not let the host read managed memory while a kernel runs";
    return always_waits ? "CUPATCH_RECORD_WAITS is set" : NULL;
}

static void await_earlier_work(const struct recorded_call *current, unsigned reach)
{
    if (callbacks_pending())
        stream_add_wait(current, "a host callback may write memory that the next work reads",
                        callbacks_pending);
    bool settled = !host_visible_unsettled(reach)
                || stream_add_wait(current,
                                   "work is given pinned memory that a copy has "
                                   "yet to fill",
                                   NULL);
    for (uint64_t since = 0; settled && host_visible_unsettled(reach);)
        settled = recorder_linger(&since);
}

void scans_before_work(struct recorded_call *current, unsigned reach)
{
    if (reach & TO_EACH_KERNEL && (work.after_wait || always_waits)) {
        reach |= TO_SOME_KERNELS;
        work.after_wait = false;
    }
    snapshot_save(current);
    bool reaches = host_visible_any(reach);
    if (reaches) {
        bool has_host_nodes = reach & TO_GRAPHS && callbacks_have_nodes();
        const char *cause = cause_of_waits(current, has_host_nodes);
        if (cause)
            emit_added_wait(cause);
        await_earlier_work(current, reach);
        for (uint64_t since = 0;
             has_host_nodes && callbacks_nodes_pending() && recorder_linger(&since);)
            continue;
        do
            host_visible_scan(reach, UINT64_MAX);
        while (snapshot_save(current));
        current->synchronous = cause != NULL;
        if (cause && work_kind_of(current->call->function) == CUPATCH_WORK_GRAPH) {
            work.in_graph = current;
            work.graph_recorded = false;
        }
    }
    work.sent++;
    current->sends = reaches && work_kind_of(current->call->function) != CUPATCH_WORK_COPY;
    work.senders += current->sends;
}

static void end_sending(struct recorded_call *current)
{
    work.senders -= current->sends && work.senders > 0;
    current->sends = false;
}

void scans_after_work(struct recorded_call *current)
{
    end_sending(current);
    work.sent++;
    work.graph_recorded |= work.in_graph == current;
    if (current->synchronous && stream_wait(current->stream)) {
        emit_value(RECORD_WAIT, current->stream);
        scan_all(CHECK_CERTAIN);
    }
}

void scans_end_call(struct recorded_call *current)
{
    end_sending(current);
    if (work.in_graph == current)
        work.in_graph = NULL;
    host_visible_end_call(current->ordered);
}

/* A change that came before its launch in the file would pass for the host's. */
static void await_senders(void)
{
    uint64_t since = 0;
    while (work.senders > 0 && (!since || clock_nanoseconds() - since < SENDER_PATIENCE_NS)
           && recorder_linger(&since))
        continue;
}

/* Where managed memory forces waits, each piece of work has had its scan. */
static bool has_news(void)
{
    return work.sent != work.scanned_at && host_visible_any(ANY_EXPOSURE)
        && managed_is_concurrent != 0;
}

void scans_for_signals(void)
{
    if (has_news() && !work.in_graph) {
        await_senders();
        host_visible_scan(TO_EACH_KERNEL, SIGNAL_REGION_SIZE);
    }
}

void scans_before_wait(struct recorded_call *current)
{
    current->sent_before = work.sent;
    if (has_news() && !managed_needs_waits(current) && !unlocked(driver_has_shut_down()))
        scans_for_signals();
}

/* Replay also waits for what other threads have sent meanwhile, which the program did not. */
void scans_after_wait(const struct recorded_call *current, bool certain)
{
    work.after_wait = true;
    if (!has_news())
        return;
    certain &= current->sent_before == work.sent && work.senders == 0;
    struct finished_wait wait = {work.sent, current->context_name, current->stream, current->event};
    if (certain && memcmp(&wait, &work.last_wait, sizeof wait) == 0)
        return;
    work.last_wait = certain ? wait : (struct finished_wait){0};
    await_senders();
    scan_all(certain ? CHECK_CERTAIN : 0);
    if (certain && current->stream == RECORD_ALL_STREAMS && !contexts_are_several)
        work.scanned_at = work.sent;
}

/* The legacy stream must not be asked during a capture. */
void scans_after_likely_wait(struct recorded_call *current)
{
    current->sent_before = work.sent;
    bool certain = has_news() && (current->stream || streams_maybe_capturing == 0)
                && stream_is_idle(current->stream);
    if (certain)
        emit_value(RECORD_WAIT, current->stream);
    scans_after_wait(current, certain);
}

void scans_after_other_wait(bool certain)
{
    work.after_wait = true;
    if (has_news()) {
        certain &= work.senders == 0;
        await_senders();
        scan_all(certain ? CHECK_CERTAIN : 0);
    }
}

static void pass_gate(void *id)
{
    recorder_lock();
    work.gates--;
    if (managed_is_concurrent != 0) {
        await_senders();
        host_visible_scan(ANY_EXPOSURE, UINT64_MAX);
    }
    emit_value(RECORD_GATE_PASSED, (uintptr_t)id);
    recorder_unlock();
}

/* Any thread may open the gate at any time. A callback right behind it sees what the host has
 * written by then, and nothing of the work that follows. */
void scans_behind_gate(const struct recorded_call *current, uint64_t id)
{
    work.gates++;
    if (unlocked(cuda.cuLaunchHostFunc(stream_handle(current->stream), pass_gate, (void *)id))
        != 0) {
        work.gates--;
        emit_gap(RECORD_STOPS, "%s waits for a write to host memory",
                 current->call->function->name);
    }
}

bool scans_have_gates(void)
{
    return work.gates > 0;
}

bool scans_have_recorded(const struct recorded_call *current)
{
    return work.in_graph == current && work.graph_recorded;
}

/* A node may run before its graph's launch returns. The driver even waits for it there, if the
 * graph copies from host memory to host memory. */
bool scans_before_node(uint64_t node)
{
    if (!work.in_graph)
        return false;
    if (!work.graph_recorded)
        graph_launch_emit(work.in_graph);
    work.graph_recorded = true;
    emit_value(RECORD_CALLBACK_BEGIN, node);
    scan_all(CHECK_AT_HOST_NODE);
    return true;
}

void scans_after_node(void)
{
    host_visible_scan(ANY_EXPOSURE, UINT64_MAX);
    emit(RECORD_CALLBACK_END, NULL, 0, NULL, 0);
}
