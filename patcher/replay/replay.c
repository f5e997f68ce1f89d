#include "replay/internal.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"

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

static bool play_and_replace_kernel(struct replay *replay, const struct record *record)
{
    return play_kernel(replay, record) && replacement_apply(replay, &record->kernel);
}

static record_handler *const handlers[RECORD_TYPE_END] = {
    [RECORD_GAP] = play_gap,
    [RECORD_MODULE] = play_module,
    [RECORD_UNLOAD] = play_unload,
    [RECORD_KERNEL] = play_and_replace_kernel,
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
};

static bool begin(struct replay *replay)
{
    replay->architecture = driver_architecture(0);
    replay->outcome->history = (struct launch_history){0};
    replay->outcome->readbacks = 0;
    recording_rewind(replay->reader);
    return must(replay->error, cuCtxCreate_v2, &replay->context, 0, 0)
        && must(replay->error, cuStreamCreate, &replay->copy_stream, CU_STREAM_NON_BLOCKING)
        && replacement_load(replay);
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

/* After a fault, only the data that was read before it is left to compare. */
static bool play_all(struct replay *replay)
{
    for (struct record record;
         !replay->stopped && recording_next(replay->reader, &record, replay->error);) {
        record_handler *play = handlers[record.type];
        if (play && (!replay->outcome->fault || record.type == RECORD_RESULT)
            && !accept_fault(replay, play(replay, &record)))
            return false;
        replay->stopped |= replay->extracted && replay->different > 0;
    }
    host_nodes_release();
    if (replay->reader->failed || replay->stopped || replay->outcome->fault)
        return !replay->reader->failed;
    return accept_fault(replay,
                        replay->captures > 0
                            || (must(replay->error, cuCtxSynchronize) && timers_read(replay)));
}

/* Work that was stopped may never end, and the context could then not be destroyed. Its objects are
 * left as they are, and no other replay may follow. */
static void end(struct replay *replay, bool may_be_stuck)
{
    host_nodes_release();
    if (replay->different > replay->outcome->different)
        replay->outcome->different = replay->different;
    if (!may_be_stuck) {
        modules_clear(replay);
        memory_clear();
        addresses_remove_handles();
        handles_clear();
        drive(cuCtxDestroy_v2, replay->context);
    }
    driver_take_fault();
    readbacks_clear(replay);
    map_free(&replay->free_events);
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
    end(replay, !done || outcome->fault || replay->stopped);
    return done;
}
