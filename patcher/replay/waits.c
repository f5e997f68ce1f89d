#include "replay/order.h"

#include <sched.h>
#include <stdatomic.h>

#include "base/clock.h"

#define HOST_NODE_SECONDS 60

/* In a synchronous graph launch, each host node waits until its recorded writes have been made. */
static atomic_bool synchronous;
static _Atomic uint64_t waiting_node;
static void *graph_stream;

void host_node(void *id)
{
    if (!synchronous)
        return;
    waiting_node = (uintptr_t)id;
    while (synchronous && waiting_node)
        sched_yield();
}

void host_nodes_synchronize(void *stream, bool on)
{
    graph_stream = stream;
    synchronous = on;
}

void host_nodes_release(void)
{
    synchronous = false;
    waiting_node = 0;
}

bool host_node_is_held(void)
{
    return waiting_node != 0;
}

bool play_callback_begin(struct replay *replay, const struct record *record)
{
    uint64_t deadline = clock_nanoseconds() + HOST_NODE_SECONDS * UINT64_C(1000000000);
    while (synchronous && !waiting_node && clock_nanoseconds() < deadline
           && drive(cuStreamQuery, graph_stream) == CUDA_ERROR_NOT_READY)
        sched_yield();
    return waiting_node == record->value
        || error_set(replay->error, "a graph's host nodes did not run in the recorded order");
}

bool play_callback_end(struct replay *replay, const struct record *record)
{
    (void)replay;
    (void)record;
    waiting_node = 0;
    return true;
}

/* Outside a graph, a callback's effects are in the records that follow it. */
bool play_callback(struct replay *replay, const struct record *record)
{
    void *stream = NULL;
    return !record->callback.node
        || (stream_for(record->callback.stream, &stream, replay->error)
            && must(replay->error, cuLaunchHostFunc, stream, (void *)host_node,
                    (void *)record->callback.node));
}

/* Another thread may have destroyed the stream, or begun to capture it, while this one waited. */
static bool wait_for(struct replay *replay, uint64_t recorded)
{
    bool captures = replay->context->captures > 0;
    if (recorded == RECORD_ALL_CONTEXTS)
        return contexts_synchronize(replay);
    if (recorded == RECORD_ALL_STREAMS)
        return captures || must(replay->error, cuCtxSynchronize);
    void *stream = handle_find("CUstream", recorded);
    int status = 0;
    if (contexts_capture(replay) && (drive(cuStreamIsCapturing, stream, &status) != 0 || status))
        return true;
    return (recorded && !stream) || must(replay->error, cuStreamSynchronize, stream);
}

bool play_wait(struct replay *replay, const struct record *record)
{
    void *stream = handle_find("CUstream", record->value);
    if (!stream || stream == graph_stream)
        host_nodes_release();
    if (!wait_for(replay, record->value))
        return false;
    order_wait(replay, record->value);
    return true;
}

/* A captured graph must keep its shape, since later calls may name its nodes by position. */
static bool capture_placeholder(struct replay *replay, void *stream)
{
    return (replay->context->scratch
            || must(replay->error, cuMemAlloc_v2, &replay->context->scratch, 1))
        && must(replay->error, cuMemsetD8Async, replay->context->scratch, 0, 1, stream);
}

/* A pool may give out memory that another stream freed, and then orders the two by itself. */
static bool follow_frees(struct replay *replay, void *stream)
{
    const struct replay_context *context = NULL;
    LIST_FOREACH (context, &replay->contexts, link) {
        size_t cursor = 0;
        uintptr_t key = 0;
        for (void *event = NULL; (event = map_next(&context->free_events, &cursor, &key));) {
            if ((context != replay->context || key != (uintptr_t)stream + 1)
                && !must(replay->error, cuStreamWaitEvent, stream, event, 0))
                return false;
        }
    }
    return true;
}

bool play_allocate(struct replay *replay, const struct record *record)
{
    const struct record_memory *memory = &record->memory;
    void *stream = NULL;
    if (!stream_for(memory->stream, &stream, replay->error) || !memory_allocate(replay, record))
        return false;
    if (memory->flags & RECORD_CAPTURED)
        return capture_placeholder(replay, stream);
    return memory->kind != MEMORY_POOL || follow_frees(replay, stream);
}

bool play_free(struct replay *replay, const struct record *record)
{
    const struct record_memory *memory = &record->memory;
    void *stream = NULL;
    if (!stream_for(memory->stream, &stream, replay->error))
        return false;
    if (memory->flags & RECORD_CAPTURED)
        return capture_placeholder(replay, stream);
    memory_free(replay, memory->address);
    if (memory->kind != MEMORY_POOL)
        return true;

    void *event = map_get(&replay->context->free_events, (uintptr_t)stream + 1);
    return (event || must(replay->error, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING))
        && map_put(&replay->context->free_events, (uintptr_t)stream + 1, event)
        && must(replay->error, cuEventRecord, event, stream);
}
