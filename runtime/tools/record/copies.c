/* Copies of every form, brought to one, with the data that the host gave or got. */
#include <stdlib.h>
#include <string.h>

#include "tools/record/host_visible.h"

/* A copy into host-visible memory, whose data is read when its stream gets there. */
struct arrival {
    struct record_copy copy;
    struct copy_side host;
    struct region *region;
};

/* Managed and mapped memory are the host's, whatever the call takes them for. The end is placed. */
static struct copy_side side_of(const struct copy_end *end)
{
    enum side_kind kind = end->type == CU_MEMORYTYPE_DEVICE && !host_visible_find(end->place)
                            ? SIDE_DEVICE
                        : end->type == CU_MEMORYTYPE_ARRAY ? SIDE_ARRAY
                                                           : SIDE_HOST;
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

static void arrived(void *context)
{
    struct arrival *arrival = context;
    recorder_lock();
    if (!arrival->region->removed)
        emit_readback(&arrival->copy, &arrival->host);
    host_visible_release(arrival->region);
    recorder_unlock();
    free(arrival);
}

/* A callback right behind the copy runs before the program can learn that the data is there. */
static void await_data(const struct record_copy *copy, const struct copy_side *host)
{
    struct region *region = host_visible_find(row_address(host, 0, 0));
    bool returned = copy->flags & RECORD_BLOCKING && (!region || region->kind == REGION_PINNED);
    struct arrival *arrival = region && !returned ? malloc(sizeof *arrival) : NULL;
    if (arrival) {
        *arrival = (struct arrival){*copy, *host, region};
        region->pending++;
        if (unlocked(cuda.cuLaunchHostFunc(stream_handle(copy->stream), arrived, arrival)) == 0)
            return;
        host_visible_release(region);
        free(arrival);
    }
    if (returned || stream_wait(copy->stream))
        emit_readback(copy, host);
}

/* Earlier work on the stream may have yet to write what the copy will read. */
static void emit_upload(const struct record_copy *copy, const struct copy_side *host)
{
    const struct region *region = host_visible_find(row_address(host, 0, 0));
    bool unsettled = callbacks_pending() || (region && region->pending > 0);
    if (unsettled && !stream_wait(copy->stream))
        return;

    struct buffer spare = {0};
    size_t size = copy->width * copy->height * copy->depth;
    const void *data = gather(copy, host, &spare);
    if (data) {
        host_visible_expose_pointers(data, size, TO_ALL);
        emit_data(RECORD_COPY, copy, sizeof *copy, data, size);
    }
    buffer_free(&spare);
}

static void expose_to_graphs(const struct record_copy *copy, struct copy_side *side)
{
    if (side->kind == SIDE_HOST) {
        host_visible_expose_to_graphs(row_address(side, 0, 0), span_of(copy, side),
                                      side == &copy->to);
        side->kind = SIDE_DEVICE;
    }
}

static bool is_empty(const struct record_copy *copy)
{
    return copy->width == 0 || copy->height == 0 || copy->depth == 0;
}

static void emit_copy(const struct recorded_call *current, struct record_copy copy)
{
    if (is_empty(&copy))
        return;
    copy.stream = current->stream;
    copy.flags =
        parameter_with(current->call->function, ROLE_STREAM) == NO_PARAMETER ? RECORD_BLOCKING : 0;
    if (current->captured) {
        copy.flags = RECORD_CAPTURED;
        expose_to_graphs(&copy, &copy.from);
        expose_to_graphs(&copy, &copy.to);
    }

    bool from_host = copy.from.kind == SIDE_HOST;
    bool to_host = copy.to.kind == SIDE_HOST;
    struct copy_side *stored = to_host ? &copy.to : &copy.from;
    struct copy_side host = *stored;
    if (from_host || to_host)
        *stored = (struct copy_side){.kind = SIDE_HOST};
    copy.readback = to_host && !from_host ? recorder_new_id() : 0;
    if (from_host && !to_host)
        emit_upload(&copy, &host);
    else if (!from_host)
        emit(RECORD_COPY, &copy, sizeof copy, NULL, 0);
    if (to_host)
        await_data(&copy, &host);
}

static void store_side(const struct copy_side *side, int *type, uint64_t *device, void **array)
{
    bool is_array = side->kind == SIDE_ARRAY;
    *type = is_array ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_DEVICE;
    *device = is_array ? 0 : side->place;
    *array = is_array ? (void *)side->place : NULL;
}

void copy_expose_node(CUDA_MEMCPY3D *shape)
{
    struct copy given = copy_of_shape(shape);
    recorder_unlock();
    copy_place_ends(&given);
    recorder_lock();
    struct record_copy copy = record_of(&given);
    if (!is_empty(&copy)) {
        expose_to_graphs(&copy, &copy.from);
        expose_to_graphs(&copy, &copy.to);
    }
    shape->srcHost = shape->dstHost = NULL;
    store_side(&copy.from, &shape->srcMemoryType, &shape->srcDevice, &shape->srcArray);
    store_side(&copy.to, &shape->dstMemoryType, &shape->dstDevice, &shape->dstArray);
}

void copy_exit(struct recorded_call *current)
{
    for (size_t i = 0, count = copy_count(current->call); i < count; i++) {
        const struct copy *copy = unlocked(work_copy(work_of(current->call), i));
        emit_copy(current, record_of(copy));
    }
}
