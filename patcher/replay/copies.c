/* The host memory of a copy is always the replayer's own. */
#include "replay/order.h"

#include <string.h>

#include "replay/extract.h"
#include "replay/find.h"

/* Data that waits for its RESULT. */
struct readback {
    struct buffer data;
    struct staging_buffer *staging; /* has the data in its place, while the copy may be under way */
    uint64_t address;
    struct launch_history before;
    uint64_t number; /* for --find */
};

/* Gives a recorded side the address or the array that it has now. The host's is left at 0. */
static bool locate_side(struct replay *replay, const struct copy *copy,
                        const struct copy_side *side, struct copy_end *end)
{
    if (side->kind == SIDE_HOST) {
        *end = (struct copy_end){CU_MEMORYTYPE_HOST, .pitch = copy->width, .height = copy->height};
        return true;
    }
    if (side->kind == SIDE_DEVICE) {
        *end = (struct copy_end){CU_MEMORYTYPE_DEVICE, side->place, side->x, side->y, side->z,
                                 side->pitch,          side->height};
        return bounds_locate(copy, end, replay->error);
    }
    void *array = handle_find("CUarray", side->place);
    *end = (struct copy_end){CU_MEMORYTYPE_ARRAY, (uintptr_t)array, side->x, side->y, .z = side->z};
    return array || error_set(replay->error, "a copy names an array that was not recorded");
}

/* The members of a CUDA_MEMCPY3D for one end. `side` is src or dst. */
#define MEMBERS_OF(side, end, host)                                                                \
    .side##MemoryType = (end).type,                                                                \
    .side##Host = (end).type == CU_MEMORYTYPE_HOST ? (host) : NULL,                                \
    .side##Device = (end).type == CU_MEMORYTYPE_DEVICE ? (end).place : 0,                          \
    .side##Array = (end).type == CU_MEMORYTYPE_ARRAY ? (void *)(end).place : NULL,                 \
    .side##XInBytes = (end).x, .side##Y = (end).y, .side##Z = (end).z, .side##Pitch = (end).pitch, \
    .side##Height = (end).height

static bool send(struct replay *replay, const struct copy *copy, char *host, void *stream)
{
    if (copy_bytes(copy) != copy->width || copy->from.type == CU_MEMORYTYPE_ARRAY
        || copy->to.type == CU_MEMORYTYPE_ARRAY) {
        CUDA_MEMCPY3D shape = {MEMBERS_OF(src, copy->from, host), MEMBERS_OF(dst, copy->to, host),
                               .WidthInBytes = copy->width, .Height = copy->height,
                               .Depth = copy->depth};
        return must(replay->error, cuMemcpy3DAsync_v2, &shape, stream);
    }
    uint64_t from = copy_start(&copy->from);
    uint64_t to = copy_start(&copy->to);
    if (copy->to.type == CU_MEMORYTYPE_HOST)
        return must(replay->error, cuMemcpyDtoHAsync_v2, host, from, copy->width, stream);
    if (copy->from.type == CU_MEMORYTYPE_HOST)
        return must(replay->error, cuMemcpyHtoDAsync_v2, to, host, copy->width, stream);
    return must(replay->error, cuMemcpyDtoDAsync_v2, to, from, copy->width, stream);
}

bool load_data(struct replay *replay, const struct record *record, uint64_t size)
{
    if (!recording_load(replay->reader, record, size, &replay->data, replay->error))
        return false;
    addresses_translate(replay->data.data, size);
    return true;
}

/* The buffer is kept for the next readback, whose pages are then already there. */
static void readback_free(struct replay *replay, struct readback *readback)
{
    if (readback->staging)
        readback->staging->held = false;
    buffer_free(&replay->spare);
    replay->spare = readback->data;
    free(readback);
}

/* The stream may be waiting for work that the program has yet to send. */
static bool read_later(struct replay *replay, struct readback *readback, const struct copy *copy,
                       void *stream)
{
    if (!(readback->staging = staging_take(replay, copy_bytes(copy))))
        return false;
    readback->staging->held = true;
    return send(replay, copy, readback->staging->bytes, stream)
        && staging_sent(replay, readback->staging, stream);
}

static bool collect(struct replay *replay, struct readback *readback)
{
    struct staging_buffer *staging = readback->staging;
    if (!staging)
        return true;
    if (!staging_wait(replay, staging))
        return false;
    memcpy(readback->data.data, staging->bytes, readback->data.size);
    staging->held = false;
    readback->staging = NULL;
    return true;
}

bool readbacks_end_context(struct replay *replay, const struct replay_context *context)
{
    size_t cursor = 0;
    for (struct readback *each = NULL; (each = map_next(&replay->readbacks, &cursor, NULL));) {
        if (each->staging && each->staging->context == context && !collect(replay, each))
            return false;
    }
    return true;
}

/* From pageable memory, the driver may wait for the stream before it returns. */
static bool upload(struct replay *replay, const struct record *record, const struct copy *copy,
                   void *stream)
{
    if (!load_data(replay, record, copy_bytes(copy)))
        return false;
    if (!(record->copy.flags & RECORD_PINNED))
        return send(replay, copy, replay->data.data, stream)
            && (!(record->copy.flags & RECORD_BLOCKING)
                || must(replay->error, cuStreamSynchronize, stream));
    struct staging_buffer *staging = staging_take(replay, replay->data.size);
    return staging
        && send(replay, copy, memcpy(staging->bytes, replay->data.data, replay->data.size), stream)
        && staging_sent(replay, staging, stream);
}

static bool read_back(struct replay *replay, const struct record_copy *recorded,
                      const struct copy *copy, void *stream)
{
    struct readback *readback =
        map_get(&replay->readbacks, recorded->readback) ? NULL : malloc(sizeof *readback);
    if (!readback)
        return recording_damaged(replay->error, "a readback comes twice");
    struct range range = {recorded->from.place, copy_bytes(copy)};
    *readback = (struct readback){replay->spare, NULL, range.address, replay->outcome->history,
                                  find_expect_readback(replay, range)};
    replay->spare = (struct buffer){0};
    bool read = recording_make_room(&readback->data, copy_bytes(copy), replay->error)
             && (recorded->flags & RECORD_PINNED
                     ? read_later(replay, readback, copy, stream)
                     : send(replay, copy, readback->data.data, stream)
                           && must(replay->error, cuStreamSynchronize, stream))
             && map_put(&replay->readbacks, recorded->readback, readback);
    if (!read)
        readback_free(replay, readback);
    return read;
}

/* A stream that captures would keep the pointer to the replayer's buffer. */
static bool runs_now(struct replay *replay, void *stream)
{
    return !stream_captures(stream)
        || recording_damaged(replay->error, "a copy of the host's data is captured");
}

bool play_copy(struct replay *replay, const struct record *record)
{
    const struct record_copy *recorded = &record->copy;
    struct copy copy = {.width = recorded->width, recorded->height, recorded->depth};
    void *stream = NULL;
    if (!stream_for(recorded->stream, &stream, replay->error)
        || !locate_side(replay, &copy, &recorded->from, &copy.from)
        || !locate_side(replay, &copy, &recorded->to, &copy.to)
        || !(recorded->flags & RECORD_CAPTURED || find_before_work(replay, stream)))
        return false;
    if (recorded->to.kind == SIDE_HOST)
        return runs_now(replay, stream) && read_back(replay, recorded, &copy, stream)
            && order_add_work(replay, recorded->stream, 0);
    bool sent = recorded->from.kind == SIDE_HOST
                  ? runs_now(replay, stream) && upload(replay, record, &copy, stream)
                  : send(replay, &copy, NULL, stream);
    return sent
        && (recorded->flags & RECORD_CAPTURED
            || (order_add_work(replay, recorded->stream, 0) && host_visible_after_work(replay)));
}

static void note_differing(struct differing_points *points, const struct launch_history *before)
{
    uint64_t launch = before->launches;
    if (points->count == 0 || points->items[points->count - 1].launch != launch)
        array_push(points, {launch, launch ? before->recent[launch % RECENT_LAUNCHES] : NULL});
}

void readback_judge(struct replay *replay, struct range range, const void *recorded,
                    const void *replayed, const struct launch_history *before)
{
    struct replay_outcome *outcome = replay->outcome;
    size_t size = range.size;
    struct comparison found = compare_data(&replay->tolerance, recorded, replayed, size);
    bool differs = found.offset < size;
    outcome->readbacks++;
    replay->different += differs;
    if (replay->extract)
        extract_weigh(replay, &(struct judged_readback){range, recorded, replayed, found.offset,
                                                        before->launches});
    outcome->inexact |= !differs && found.inexact;
    outcome->assumed |= differs ? 0 : found.assumed;
    if (!differs && found.largest_error > outcome->largest_error)
        outcome->largest_error = found.largest_error;
    if (before->launches > outcome->checked_launches)
        outcome->checked_launches = before->launches;
    if (differs && outcome->repeats <= 1)
        note_differing(&outcome->differing, before);
    if (differs && !outcome->first.readback)
        outcome->first =
            (struct difference){outcome->readbacks, range.address, size, found, *before, false};
}

static bool compare(struct replay *replay, const struct record *record,
                    const struct readback *readback)
{
    struct range range = {readback->address, readback->data.size};
    if (record->data.size != range.size)
        return recording_damaged(replay->error, "a readback has two sizes");
    if (!load_data(replay, record, range.size))
        return false;
    find_take_readback(replay, readback->number, readback->data.data);
    readback_judge(replay, range, replay->data.data, readback->data.data, &readback->before);
    return true;
}

bool play_result(struct replay *replay, const struct record *record)
{
    struct readback *readback = map_get(&replay->readbacks, record->data.place);
    if (!readback)
        return replay->outcome->fault
            || recording_damaged(replay->error, "a result has no readback");
    bool compared = collect(replay, readback) && compare(replay, record, readback);
    map_put(&replay->readbacks, record->data.place, NULL);
    readback_free(replay, readback);
    return compared;
}

void readbacks_clear(struct replay *replay)
{
    size_t cursor = 0;
    for (struct readback *each = NULL; (each = map_next(&replay->readbacks, &cursor, NULL));)
        readback_free(replay, each);
    map_free(&replay->readbacks);
}

bool read_device(struct replay *replay, struct range range, struct buffer *out)
{
    watchdog_feed();
    return recording_make_room(out, range.size, replay->error)
        && must(replay->error, cuMemcpyDtoHAsync_v2, out->data, range.address, range.size,
                replay->context->copy_stream)
        && must(replay->error, cuStreamSynchronize, replay->context->copy_stream);
}

static uint64_t locate_data(struct replay *replay, const struct record_data *data)
{
    return memory_locate((struct range){data->place, data->size}, MAPPED, replay->error);
}

bool write_recorded(struct replay *replay, struct range range, const void *bytes)
{
    uint64_t to = memory_locate(range, MAPPED, replay->error);
    return to
        && must(replay->error, cuMemcpyHtoDAsync_v2, to, bytes, range.size,
                replay->context->copy_stream)
        && must(replay->error, cuStreamSynchronize, replay->context->copy_stream);
}

bool play_host_read(struct replay *replay, const struct record *record)
{
    struct range recorded = {record->data.place, record->data.size};
    struct range range = {locate_data(replay, &record->data), recorded.size};
    return range.address && read_device(replay, range, &replay->spare)
        && compare(replay, record,
                   &(struct readback){replay->spare, NULL, recorded.address,
                                      replay->outcome->history,
                                      find_expect_readback(replay, recorded)});
}
