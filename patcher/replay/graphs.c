#include "replay/order.h"

#include "replay/extract.h"
#include "replay/find.h"

bool play_node(struct replay *replay, const struct record *record)
{
    return nodes_take(&replay->graphs, record, replay->error);
}

static bool send_memset(struct replay *replay, const struct record_memset *set, uint64_t recorded)
{
    uint64_t row = bytes_times(set->width, set->value_size);
    struct copy shape = {
        .to = {CU_MEMORYTYPE_DEVICE, set->address, .pitch = set->height > 1 ? set->pitch : 0},
        row,
        set->height,
        1};
    void *stream = NULL;
    if (!stream_for(recorded, &stream, replay->error)
        || !bounds_locate(&shape, &shape.to, replay->error) || !find_before_work(replay, stream))
        return false;
#define SET(bits, type)                                                                            \
    must(replay->error, cuMemsetD2D##bits##Async, shape.to.place, shape.to.pitch,                  \
         (type)set->value, set->width, set->height, stream)
    bool sent = set->value_size == 1 ? SET(8, uint8_t)
              : set->value_size == 2 ? SET(16, uint16_t)
                                     : SET(32, uint32_t);
    return sent && order_add_work(replay, recorded, 0) && host_visible_after_work(replay);
}

/* A node keeps the shared memory that its kernel allowed when the graph was made. */
static bool allow_shared_memory(struct replay *replay, const struct record_launch *launch)
{
    struct replayed_kernel *kernel = kernel_for(replay, launch->kernel);
    if (!kernel || launch->shared_bytes <= kernel->attributes.values[0])
        return kernel != NULL;
    struct record raised = {RECORD_ATTRIBUTES, .attributes = kernel->attributes};
    raised.attributes.kernel = launch->kernel;
    raised.attributes.values[0] = launch->shared_bytes;
    return play_attributes(replay, &raised);
}

static bool send_node(struct replay *replay, const struct record *node, uint64_t stream)
{
    if (node->node.kind == NODE_IDLE)
        return true;
    if (node->node.kind == NODE_MEMSET)
        return send_memset(replay, &node->node.memset, stream);
    struct record work = node_as_work(node, stream);
    watchdog_expect(replay, work.type);
    bool sent = work.type == RECORD_COPY
                  ? play_copy(replay, &work)
                  : allow_shared_memory(replay, &work.launch) && play_launch(replay, &work);
    return sent && (!replay->extract || extract_follow(replay, &work));
}

/* Where nodes that record and wait for events are left out, a wait on each side orders no less. */
static bool send_nodes(struct replay *replay, const struct record_graph_launch *launch,
                       const struct record *nodes)
{
    bool waits = launch->flags & RECORD_HAS_EVENTS;
    bool sent = !waits || contexts_synchronize(replay);
    replay->in_graph = true;
    for (uint64_t i = 0; sent && !replay->stopped && i < launch->node_count; i++)
        sent = send_node(replay, &nodes[i], launch->stream);
    replay->in_graph = false;
    return sent && (!waits || contexts_synchronize(replay));
}

bool play_graph_launch(struct replay *replay, const struct record *record)
{
    const struct record_graph_launch *launch = &record->graph_launch;
    uint64_t before = replay->outcome->history.launches;
    bool is_extracted = replay->extracted_launch > before
                     && replay->extracted_launch <= before + launches_in(record);
    bool may_stick = launch->flags & RECORD_HAS_EVENTS && order_may_be_held();
    bool is_opened = launch->flags & RECORD_UNBUILT || is_extracted || replay->search
                  || (replay->timed && !may_stick);
    if (!(launch->flags & RECORD_LISTED) && is_extracted)
        return error_set(replay->error, "that launch is part of a graph whose nodes the recording "
                                        "does not list; choose one that is not");
    if (!(launch->flags & RECORD_LISTED) || !is_opened)
        return launch_whole_graph(replay, record);
    const struct record *nodes = nodes_of(&replay->graphs, record);
    return nodes ? send_nodes(replay, launch, nodes)
                 : recording_damaged(replay->error, "a graph lacks some of its nodes");
}
