#include "replay/order.h"

#include <string.h>

#include "replay/extract.h"
#include "replay/find.h"

#define MAX_ATTRIBUTES 32

/* `kernel` is NULL for a graph, here and below. */
static bool launch_begins(struct replay *replay, const struct record *record,
                          const struct replayed_kernel *kernel,
                          const struct launch_parameters *parameters, void *stream)
{
    return find_before_work(replay, stream) && constants_copy(replay, kernel, stream)
        && find_before_launch(replay, record, kernel, parameters) && timer_start(replay, stream);
}

/* Where a fault is expected, each launch that can end is waited for, to learn which one it is. */
static bool await_fault(struct replay *replay, const struct record *record, void *stream)
{
    bool awaits_host =
        record->type == RECORD_GRAPH_LAUNCH && record->graph_launch.flags & RECORD_IN_STEP;
    if (!replay->index->fault || awaits_host || order_may_be_held())
        return true;
    replay->outcome->awaited_launch = replay->outcome->history.launches;
    watchdog_expect(replay, RECORD_WAIT);
    return must(replay->error, cuStreamSynchronize, stream);
}

static bool launch_ends(struct replay *replay, const struct record *record,
                        const struct replayed_kernel *kernel, void *stream)
{
    struct replay_outcome *outcome = replay->outcome;
    const uint32_t *names = (const void *)record->bytes;
    for (uint64_t i = 0; i < launches_in(record); i++)
        outcome->history.recent[++outcome->history.launches % RECENT_LAUNCHES] =
            kernel ? kernel->name : index_name(replay->index, names[i]);
    if (!outcome->first_replaced && (kernel ? kernel->replaced : outcome->replaced))
        outcome->first_replaced = outcome->history.launches;
    return timer_stop(replay, kernel, stream) && find_after_launch(replay)
        && await_fault(replay, record, stream)
        && order_add_work(replay, kernel ? record->launch.stream : record->graph_launch.stream,
                          launches_in(record))
        && host_visible_after_work(replay);
}

static bool send(struct replay *replay, const struct record *record,
                 const struct replayed_kernel *kernel, struct launch_parameters *parameters,
                 void *stream)
{
    const struct record_launch *launch = &record->launch;
    CUlaunchAttribute attributes[MAX_ATTRIBUTES + 1];
    CUlaunchConfig config = {
        .gridDimX = launch->grid[0],
        .gridDimY = launch->grid[1],
        .gridDimZ = launch->grid[2],
        .blockDimX = launch->block[0],
        .blockDimY = launch->block[1],
        .blockDimZ = launch->block[2],
        .sharedMemBytes = launch->shared_bytes,
        .hStream = stream,
        .attrs = attributes,
        .numAttrs = launch->attribute_count,
    };
    if (launch->attribute_count > MAX_ATTRIBUTES)
        return recording_damaged(replay->error, "a launch has too many attributes");
    memcpy(attributes, record->bytes, config.numAttrs * sizeof *attributes);
    if (!attributes_translate(replay, attributes, config.numAttrs))
        return false;
    if (launch->flags & RECORD_COOPERATIVE)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    return must(replay->error, cuLaunchKernelEx, &config, kernel->function, parameters->pointers,
                NULL);
}

bool play_launch(struct replay *replay, const struct record *record)
{
    const struct record_launch *launch = &record->launch;
    size_t skipped = launch->attribute_count * RECORD_LAUNCH_ATTRIBUTE;
    const struct replayed_kernel *kernel = kernel_for(replay, launch->kernel);
    struct launch_parameters *parameters =
        kernel ? kernel_parameters(kernel, record->bytes + skipped, record->size - skipped,
                                   replay->error)
               : NULL;
    void *stream = NULL;
    if (!parameters || !stream_for(launch->stream, &stream, replay->error))
        return false;
    if (launch->flags & RECORD_CAPTURED)
        return send(replay, record, kernel, parameters, stream);

    bool chosen = replay->outcome->history.launches + 1 == replay->extracted_launch;
    return (!chosen || extract_before(replay, record, kernel, parameters))
        && launch_begins(replay, record, kernel, parameters, stream)
        && send(replay, record, kernel, parameters, stream)
        && launch_ends(replay, record, kernel, stream) && (!chosen || extract_after(replay));
}

/* Such a graph may follow no other work. */
static bool does_nothing(const struct replay *replay, const struct record *record)
{
    const struct record *nodes = launches_in(record) ? NULL : nodes_of(&replay->graphs, record);
    for (uint64_t i = 0; nodes && i < record->graph_launch.node_count; i++) {
        if (nodes[i].node.kind != NODE_IDLE)
            return false;
    }
    return nodes != NULL;
}

bool launch_whole_graph(struct replay *replay, const struct record *record)
{
    const struct record_graph_launch *launch = &record->graph_launch;
    void *graph = handle_find("CUgraphExec", launch->graph);
    void *stream = NULL;
    if (!graph)
        return error_set(replay->error, "a graph is launched that was not recorded");
    if (!stream_for(launch->stream, &stream, replay->error))
        return false;
    if (launch->flags & RECORD_CAPTURED || does_nothing(replay, record))
        return must(replay->error, cuGraphLaunch, graph, stream);

    host_nodes_synchronize(stream, launch->flags & RECORD_IN_STEP);
    return launch_begins(replay, record, NULL, NULL, stream)
        && must(replay->error, cuGraphLaunch, graph, stream)
        && launch_ends(replay, record, NULL, stream);
}
