/* Copies of every form, brought to one, with the data that the host gave or got. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/record/host_visible.h"

#define ARRIVAL_NAPS 1000
#define NAP_MICROSECONDS 1000

/* A copy into host-visible memory, whose data is read when its stream gets there. */
struct arrival {
    LIST_ENTRY(arrival) link;
    struct record_copy copy;
    struct copy_side host;
    struct region *region;
};

static LIST_HEAD(, arrival) arrivals;

void copies_after_fork(void)
{
    LIST_INIT(&arrivals);
}

void copies_await_arrivals(void)
{
    for (int i = 0; i < ARRIVAL_NAPS && !LIST_EMPTY(&arrivals); i++)
        unlocked(usleep(NAP_MICROSECONDS));
}

/* Managed and pinned memory are the host's, whatever the call takes them for. What cuMemMap maps is
 * the device's, even where it lies in the host's memory. The end is placed. */
static enum side_kind kind_of(const struct copy_end *end)
{
    if (end->type == CU_MEMORYTYPE_ARRAY)
        return SIDE_ARRAY;
    if (end->type == CU_MEMORYTYPE_DEVICE)
        return host_visible_find(end->place) ? SIDE_HOST : SIDE_DEVICE;
    const struct allocation *allocation = allocation_at(end->place);
    return allocation && allocation->physical ? SIDE_DEVICE : SIDE_HOST;
}

static struct copy_side side_of(const struct copy_end *end)
{
    enum side_kind kind = kind_of(end);
    return (struct copy_side){kind, end->place, end->x, end->y, end->z, end->pitch, end->height};
}

static struct record_copy record_of(const struct copy *copy)
{
    return (struct record_copy){.width = copy->width,
                                .height = copy->height,
                                .depth = copy->depth,
                                .from = side_of(&copy->from),
                                .to = side_of(&copy->to)};
}

static uint64_t row_address(const struct copy_side *side, uint64_t y, uint64_t z)
{
    return side->place + ((side->z + z) * side->height + side->y + y) * side->pitch + side->x;
}

static uint64_t span_of(const struct record_copy *copy, const struct copy_side *side)
{
    return row_address(side, copy->height - 1, copy->depth - 1) + copy->width
         - row_address(side, 0, 0);
}

/* The host's rows end to end, in `spare` unless they already lie so. NULL without memory. */
static const void *gather(const struct record_copy *copy, const struct copy_side *host,
                          struct buffer *spare)
{
    if (span_of(copy, host) == copy->width * copy->height * copy->depth)
        return (const void *)row_address(host, 0, 0);
    for (uint64_t z = 0; z < copy->depth; z++) {
        for (uint64_t y = 0; y < copy->height; y++)
            buffer_append(spare, (const void *)row_address(host, y, z), copy->width);
    }
    if (spare->failed)
        emit_gap(0, "the recorder ran out of memory");
    return spare->failed ? NULL : spare->data;
}

static void emit_readback(const struct record_copy *copy, const struct copy_side *host)
{
    struct buffer spare = {0};
    struct record_data result = {copy->readback, copy->width * copy->height * copy->depth};
    const void *data = copy->readback ? gather(copy, host, &spare) : NULL;
    if (data)
        emit_data(RECORD_RESULT, &result, sizeof result, data, result.size);
    buffer_free(&spare);
}

static struct region *region_of(const struct copy_side *side)
{
    return side->kind == SIDE_HOST ? host_visible_find(row_address(side, 0, 0)) : NULL;
}

static void arrival_end(struct arrival *arrival)
{
    HOLD_SIGNALS;
    LIST_REMOVE(arrival, link);
    host_visible_release(arrival->region);
    free(arrival);
}

static void arrived(void *context)
{
    struct arrival *arrival = context;
    recorder_lock();
    scans_for_signals();
    if (!arrival->region->removed && !arrival->region->ending)
        emit_readback(&arrival->copy, &arrival->host);
    arrival_end(arrival);
    recorder_unlock();
}

static struct arrival *arrival_new(const struct record_copy *copy, const struct copy_side *host)
{
    HOLD_SIGNALS;
    struct arrival *arrival = malloc(sizeof *arrival);
    if (arrival) {
        *arrival = (struct arrival){.copy = *copy, *host, region_of(host)};
        arrival->region->pending++;
        LIST_INSERT_HEAD(&arrivals, arrival, link);
    }
    return arrival;
}

/* A callback right behind the copy runs before the program can learn that the data is there. */
static void await_data(const struct record_copy *copy, const struct copy_side *host)
{
    struct arrival *arrival = copy->flags & RECORD_PINNED ? arrival_new(copy, host) : NULL;
    if (arrival) {
        if (unlocked(cuda.cuLaunchHostFunc(stream_handle(copy->stream), arrived, arrival)) == 0)
            return;
        arrival_end(arrival);
    }
    if (copy->flags & RECORD_BLOCKING || stream_wait(copy->stream))
        emit_readback(copy, host);
}

static bool is_being_filled(const struct record_copy *copy, const struct copy_side *host)
{
    const struct arrival *other = NULL;
    uint64_t start = row_address(host, 0, 0);
    LIST_FOREACH (other, &arrivals, link) {
        uint64_t other_start = row_address(&other->host, 0, 0);
        if (start < other_start + span_of(&other->copy, &other->host)
            && other_start < start + span_of(copy, host))
            return true;
    }
    return false;
}

/* Earlier work on the stream may have yet to write what the copy will read. */
static void emit_upload(const struct recorded_call *current, const struct record_copy *copy,
                        const struct copy_side *host)
{
    bool is_later = copy->flags & RECORD_PINNED;
    if (is_later && callbacks_pending()
        && !stream_add_wait(current, "a host callback may write memory that a copy reads",
                            callbacks_pending))
        return;
    if (is_later && is_being_filled(copy, host)
        && !stream_add_wait(current, "a copy reads pinned memory that another has yet to fill",
                            NULL))
        return;

    struct buffer spare = {0};
    size_t size = copy->width * copy->height * copy->depth;
    const void *data = gather(copy, host, &spare);
    if (data) {
        host_visible_expose_pointers(data, size);
        emit_data(RECORD_COPY, copy, sizeof *copy, data, size);
    }
    buffer_free(&spare);
}

static void expose_to_graphs(const struct record_copy *copy, struct copy_side *side)
{
    if (side->kind == SIDE_HOST) {
        host_visible_expose_to_graphs(row_address(side, 0, 0), span_of(copy, side));
        side->kind = SIDE_DEVICE;
    }
}

static bool is_empty(const struct record_copy *copy)
{
    return copy->width == 0 || copy->height == 0 || copy->depth == 0;
}

/* Replay has the memory that the device can reach, and copies to and from it as the program did. */
static void place_in_replay(struct copy_side *side)
{
    const struct region *region = region_of(side);
    if (region && region->scanned)
        side->kind = SIDE_DEVICE;
}

static void emit_between_hosts(const struct recorded_call *current, const struct record_copy *copy)
{
    if (region_of(&copy->to) || region_of(&copy->from))
        stream_add_wait(current, "a copy goes from host memory to host memory", NULL);
}

/* The record keeps no layout for the host's side, which is given back. */
static struct copy_side take_host_side(struct record_copy *copy, struct copy_side *side)
{
    struct copy_side host = *side;
    copy->flags |= region_of(&host) && !(copy->flags & RECORD_BLOCKING) ? RECORD_PINNED : 0;
    *side = (struct copy_side){.kind = SIDE_HOST};
    return host;
}

static void emit_to_host(struct record_copy copy)
{
    struct copy_side host = take_host_side(&copy, &copy.to);
    copy.readback = recorder_new_id();
    emit(RECORD_COPY, &copy, sizeof copy, NULL, 0);
    await_data(&copy, &host);
}

static void emit_from_host(const struct recorded_call *current, struct record_copy copy)
{
    struct copy_side host = take_host_side(&copy, &copy.from);
    emit_upload(current, &copy, &host);
}

static void emit_copy(const struct recorded_call *current, struct record_copy copy)
{
    if (is_empty(&copy))
        return;
    if (copy.from.kind == SIDE_DEVICE && copy.to.kind == SIDE_HOST)
        code_addresses_read(row_address(&copy.from, 0, 0), span_of(&copy, &copy.from));
    copy.stream = current->stream;
    copy.flags = takes_stream(current) ? 0 : RECORD_BLOCKING;
    if (current->captured) {
        copy.flags = RECORD_CAPTURED;
        expose_to_graphs(&copy, &copy.from);
        expose_to_graphs(&copy, &copy.to);
    }
    struct record_copy given = copy;
    place_in_replay(&copy.from);
    place_in_replay(&copy.to);
    if (copy.from.kind == SIDE_HOST && copy.to.kind == SIDE_HOST)
        emit_between_hosts(current, &copy);
    else if (copy.from.kind == SIDE_HOST)
        emit_from_host(current, copy);
    else if (copy.to.kind == SIDE_HOST)
        emit_to_host(copy);
    else
        emit(RECORD_COPY, &copy, sizeof copy, NULL, 0);

    /* A scan cannot show that a copy wrote what was there before, so it is a readback as well. */
    if (given.from.kind != SIDE_HOST && given.to.kind != copy.to.kind) {
        enum region_kind kind = region_of(&given.to)->kind;
        if ((kind == REGION_MANAGED || kind == REGION_VARIABLE) && !stream_is_idle(given.stream))
            given.flags = 0;
        emit_to_host(given);
    }
}

static void store_side(const struct copy_side *side, int *type, uint64_t *device, void **array)
{
    bool is_array = side->kind == SIDE_ARRAY;
    *type = is_array ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_DEVICE;
    *device = is_array ? 0 : side->place;
    *array = is_array ? (void *)side->place : NULL;
}

static void reach_side(const struct copy_side *side)
{
    if (side->kind == SIDE_DEVICE)
        snapshot_reach(row_address(side, 0, 0));
}

struct record_copy copy_of_node(const struct copy *given)
{
    struct record_copy copy = record_of(given);
    if (!is_empty(&copy)) {
        reach_side(&copy.from);
        reach_side(&copy.to);
        expose_to_graphs(&copy, &copy.from);
        expose_to_graphs(&copy, &copy.to);
    }
    return copy;
}

void copy_expose_node(CUDA_MEMCPY3D *shape)
{
    struct copy given = copy_of_shape(shape);
    recorder_unlock();
    copy_place_ends(&given);
    recorder_lock();
    struct record_copy copy = copy_of_node(&given);
    shape->srcHost = shape->dstHost = NULL;
    store_side(&copy.from, &shape->srcMemoryType, &shape->srcDevice, &shape->srcArray);
    store_side(&copy.to, &shape->dstMemoryType, &shape->dstDevice, &shape->dstArray);
}

static struct record_copy copy_number(const struct recorded_call *current, size_t i)
{
    return record_of(unlocked(work_copy(work_of(current->call), i)));
}

static void name_side(const struct copy_side *side)
{
    struct region *region = region_of(side);
    if (region && (region->hashes || scans_have_gates()))
        host_visible_expose(region, TO_THIS_CALL);
}

/* The driver refuses a call whose shape or lists are missing. */
static bool lacks_a_pointer(const struct cupatch_call *call)
{
    for (uint32_t i = 0; i < call->function->parameter_count; i++) {
        if (call->function->parameters[i].type->kind == CUPATCH_POINTER
            && !pointer_argument(call, i))
            return true;
    }
    return false;
}

/* The host may have written what the copy reads, or a flag that work before it waits for. */
void copy_enter(struct recorded_call *current)
{
    if (current->captured)
        return;
    bool is_plain =
        (window_is_set || host_visible_any(ANY_EXPOSURE)) && !lacks_a_pointer(current->call);
    for (size_t i = 0; is_plain && i < copy_count(current->call); i++) {
        struct record_copy copy = copy_number(current, i);
        reach_side(&copy.from);
        reach_side(&copy.to);
        name_side(&copy.from);
        name_side(&copy.to);
    }
    scans_before_work(current, is_plain ? TO_THIS_CALL : ANY_EXPOSURE);
    scans_before_wait(current);
}

/* A copy that returns with its data is a wait, and the program may read other results after it. */
void copy_exit(struct recorded_call *current)
{
    bool may_have_waited = !takes_stream(current);
    for (size_t i = 0, count = copy_count(current->call); i < count; i++) {
        struct record_copy copy = copy_number(current, i);
        emit_copy(current, copy);
        may_have_waited |= copy.to.kind == SIDE_HOST && !region_of(&copy.to);
    }
    scans_after_work(current);
    if (may_have_waited && !current->captured)
        scans_after_likely_wait(current);
}
