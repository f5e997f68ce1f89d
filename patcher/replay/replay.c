#include "replay/order.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "replay/extract.h"
#include "replay/find.h"
#include "replay/zeros.h"

/* What follows a gap may differ for that reason, so it cannot speak against an extracted launch
 * that a readback has already confirmed. */
static bool play_gap(struct replay *replay, const struct record *record)
{
    bool confirmed =
        replay->extracted && replay->outcome->checked_launches >= replay->extracted_launch;
    replay->gap_before_extract |= !replay->extracted;
    replay->stopped = confirmed || record->value & RECORD_STOPS;
    return true;
}

static bool play_time(struct replay *replay, const struct record *record)
{
    replay->recorded_ns = record->value;
    return true;
}

/* A file that names no contexts has them all in one, which stays. */
static bool play_context_end(struct replay *replay, const struct record *record)
{
    struct replay_context *context = record->value ? context_find(replay, record->value) : NULL;
    if (context
        && !(find_end_context(replay) && context_enter(replay, context)
             && timers_read(replay, context) && readbacks_end_context(replay, context)))
        return false;
    memory_end_context(replay, record->value);
    if (!context)
        return true;
    if (modules_remain_in(replay, context))
        return recording_damaged(replay->error, "an image outlives its context");
    order_end_context(context);
    context_destroy(replay, context);
    return true;
}

static record_handler *const handlers[RECORD_TYPE_END] = {
    [RECORD_GAP] = play_gap,
    [RECORD_MODULE] = play_load,
    [RECORD_UNLOAD] = play_unload,
    [RECORD_KERNEL] = play_load,
    [RECORD_ATTRIBUTES] = play_attributes,
    [RECORD_VARIABLE] = play_variable,
    [RECORD_ALLOCATE] = play_allocate,
    [RECORD_FREE] = play_free,
    [RECORD_CONTEXT_END] = play_context_end,
    [RECORD_COPY] = play_copy,
    [RECORD_RESULT] = play_result,
    [RECORD_HOST_WRITE] = play_host_write,
    [RECORD_HOST_READ] = play_host_read,
    [RECORD_LAUNCH] = play_launch,
    [RECORD_GRAPH_LAUNCH] = play_graph_launch,
    [RECORD_WAIT] = play_wait,
    [RECORD_CALLBACK] = play_callback,
    [RECORD_CALLBACK_BEGIN] = play_callback_begin,
    [RECORD_CALLBACK_END] = play_callback_end,
    [RECORD_CALL] = play_call,
    [RECORD_CONTEXT] = play_context,
    [RECORD_TIME] = play_time,
    [RECORD_GATE] = play_gate,
    [RECORD_GATE_PASSED] = play_gate_passed,
    [RECORD_HOST_VISIBLE] = play_host_visible,
    [RECORD_HOST_HIDDEN] = play_host_hidden,
    [RECORD_HOST_CHANGE] = play_host_change,
    [RECORD_HOST_CHECK] = play_host_check,
    [RECORD_ZERO_WRITE] = play_zero_write,
    [RECORD_ZERO_READ] = play_zero_read,
    [RECORD_NODE] = play_node,
    [RECORD_BLOCK] = find_play_block,
};

static bool begin(struct replay *replay)
{
    replay->architecture = driver_architecture(0);
    replay->outcome->history = (struct launch_history){0};
    replay->outcome->readbacks = replay->outcome->host_readbacks = 0;
    replay->outcome->presumed_host_bytes = 0;
    replay->outcome->unchecked = (struct unchecked_writes){0};
    recording_rewind(replay->reader);
    return watchdog_start(replay) && context_use(replay, 0) && preload(replay);
}

/* True if the work was done, or met a fault, which is then part of the outcome. */
static bool accept_fault(struct replay *replay, bool done)
{
    int fault = driver_take_fault();
    if (fault && !replay->outcome->fault)
        replay->outcome->fault = (uint64_t)fault;
    if (done || fault)
        return true;
    char place[64];
    snprintf(place, sizeof place, "after launch %" PRIu64, replay->outcome->history.launches);
    if (replay->outcome->history.launches > 0)
        error_prefix(replay->error, place);
    return false;
}

static bool play(struct replay *replay, const struct record *record)
{
    bool needs_context = record->type != RECORD_CONTEXT && record->type != RECORD_TIME
                      && record->type != RECORD_BLOCK;
    watchdog_expect(replay, record->type);
    return (replay->context || !needs_context || context_use(replay, 0))
        && handlers[record->type](replay, record) && find_after_record(replay)
        && (!replay->extract || extract_follow(replay, record)) && preload(replay);
}

static bool finish(struct replay *replay)
{
    struct replay_context *context = NULL;
    watchdog_expect(replay, RECORD_WAIT);
    if (!host_visible_open_gate(replay, 0) || !contexts_synchronize(replay)
        || !find_collect(replay))
        return false;
    order_wait(replay, RECORD_ALL_CONTEXTS);
    if (replay->host_visible_count > 0 && !(context_use(replay, 0) && host_visible_finish(replay)))
        return false;
    LIST_FOREACH (context, &replay->contexts, link) {
        if (context->captures <= 0
            && !(context_enter(replay, context) && timers_read(replay, context)))
            return false;
    }
    return true;
}

/* After a fault, only the data that was read before it is left to compare. */
static bool play_all(struct replay *replay)
{
    for (struct record record;
         !replay->stopped && recording_next(replay->reader, &record, replay->error);) {
        replay->records++;
        if (handlers[record.type] && (!replay->outcome->fault || record.type == RECORD_RESULT)
            && !accept_fault(replay, play(replay, &record)))
            return false;
    }
    host_nodes_release();
    if (replay->reader->failed || replay->outcome->fault)
        return !replay->reader->failed;
    return accept_fault(replay, replay->stopped ? find_collect(replay) : finish(replay));
}

/* Work that was stopped may never end, and the context could then not be destroyed. Its objects are
 * left as they are, and no other replay may follow. */
static void end(struct replay *replay, bool may_be_stuck)
{
    watchdog_rest();
    host_nodes_release();
    readbacks_clear(replay);
    if (replay->different > replay->outcome->different)
        replay->outcome->different = replay->different;
    if (!may_be_stuck) {
        modules_clear(replay);
        memory_clear();
        addresses_remove_handles();
        handles_clear();
        while (!LIST_EMPTY(&replay->contexts))
            context_destroy(replay, LIST_FIRST(&replay->contexts));
    }
    driver_take_fault();
    host_visible_clear(replay);
    order_clear();
    calls_clear();
    nodes_clear(&replay->graphs);
    buffer_free(&replay->data);
    buffer_free(&replay->spare);
}

bool replay_run(struct replay *replay, struct replay_outcome *outcome)
{
    replay->outcome = outcome;
    bool done = begin(replay);
    uint64_t start = clock_nanoseconds();
    done = done && play_all(replay);
    outcome->nanoseconds += clock_nanoseconds() - start;
    outcome->was_stopped = replay->stopped;
    end(replay, !done || outcome->fault || replay->stopped);
    return done;
}
