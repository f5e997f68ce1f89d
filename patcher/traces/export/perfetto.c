/* Perfetto's protobuf: a run of packets, each with a track's descriptor or an event. */
#include <string.h>

#include "traces/export/internal.h"

/* Field numbers, by message. */
enum {
    TRACE_PACKET = 1,

    PACKET_TIMESTAMP = 8,
    PACKET_SEQUENCE_ID = 10,
    PACKET_TRACK_EVENT = 11,
    PACKET_TRACK_DESCRIPTOR = 60,

    DESCRIPTOR_UUID = 1,
    DESCRIPTOR_NAME = 2,
    DESCRIPTOR_PROCESS = 3,
    DESCRIPTOR_THREAD = 4,
    DESCRIPTOR_PARENT_UUID = 5,
    DESCRIPTOR_COUNTER = 8,

    PROCESS_PID = 1,
    PROCESS_NAME = 6,

    THREAD_PID = 1,
    THREAD_TID = 2,
    THREAD_NAME = 5,

    COUNTER_UNIT = 3,

    EVENT_ANNOTATIONS = 4,
    EVENT_TYPE = 9,
    EVENT_TRACK_UUID = 11,
    EVENT_CATEGORIES = 22,
    EVENT_NAME = 23,
    EVENT_COUNTER_VALUE = 30,

    ANNOTATION_STRING = 6,
    ANNOTATION_NAME = 10,
};

enum event_type {
    TYPE_SLICE_BEGIN = 1,
    TYPE_SLICE_END = 2,
    TYPE_INSTANT = 3,
    TYPE_COUNTER = 4,
};

#define UNIT_BYTES 3
#define WIRE_VARINT 0
#define WIRE_BYTES 2
#define VARINT_LIMIT 10

static size_t encode_varint(unsigned char *bytes, uint64_t value)
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (unsigned char)(value | 0x80);
    bytes[size++] = (unsigned char)value;
    return size;
}

static void put_field(struct buffer *out, unsigned field, unsigned wire_type, uint64_t value)
{
    unsigned char bytes[2 * VARINT_LIMIT];
    size_t size = encode_varint(bytes, field << 3 | wire_type);
    buffer_append(out, bytes, size + encode_varint(bytes + size, value));
}

static void put_number(struct buffer *out, unsigned field, uint64_t value)
{
    put_field(out, field, WIRE_VARINT, value);
}

static void put_text(struct buffer *out, unsigned field, const char *text)
{
    put_field(out, field, WIRE_BYTES, strlen(text));
    buffer_puts(out, text);
}

/* Leaves one byte for the length, which is enough for most. */
static size_t open_message(struct buffer *out, unsigned field)
{
    put_field(out, field, WIRE_BYTES, 0);
    return out->size;
}

static void close_message(struct buffer *out, size_t start)
{
    unsigned char length[VARINT_LIMIT];
    size_t size = out->size - start;
    size_t extra = encode_varint(length, size) - 1;
    if (out->failed || (extra > 0 && !buffer_extend(out, extra)))
        return;
    memmove(out->data + start + extra, out->data + start, size);
    memcpy(out->data + start - 1, length, extra + 1);
}

static void put_owner(struct buffer *out, const struct track_label *track)
{
    bool is_thread = track->kind == TRACK_THREAD;
    size_t owner = open_message(out, is_thread ? DESCRIPTOR_THREAD : DESCRIPTOR_PROCESS);
    put_number(out, is_thread ? THREAD_PID : PROCESS_PID, track->pid);
    if (is_thread)
        put_number(out, THREAD_TID, track->tid);
    put_text(out, is_thread ? THREAD_NAME : PROCESS_NAME, track->name);
    close_message(out, owner);
}

static void write_track(struct buffer *out, const struct track_label *track)
{
    size_t packet = open_message(out, TRACE_PACKET);
    put_number(out, PACKET_SEQUENCE_ID, 1);
    size_t descriptor = open_message(out, PACKET_TRACK_DESCRIPTOR);
    put_number(out, DESCRIPTOR_UUID, track->id);
    if (track->kind == TRACK_PROCESS || track->kind == TRACK_THREAD) {
        put_owner(out, track);
    } else {
        put_number(out, DESCRIPTOR_PARENT_UUID, track->process_id);
        put_text(out, DESCRIPTOR_NAME, track->name);
    }
    if (track->kind == TRACK_BYTES) {
        size_t counter = open_message(out, DESCRIPTOR_COUNTER);
        put_number(out, COUNTER_UNIT, UNIT_BYTES);
        close_message(out, counter);
    }
    close_message(out, descriptor);
    close_message(out, packet);
}

static void put_texts(struct buffer *out, const struct slice *slice)
{
    put_text(out, EVENT_CATEGORIES, slice->category);
    put_text(out, EVENT_NAME, slice->name);
    if (slice->detail) {
        size_t annotation = open_message(out, EVENT_ANNOTATIONS);
        put_text(out, ANNOTATION_NAME, "call");
        put_text(out, ANNOTATION_STRING, slice->detail);
        close_message(out, annotation);
    }
}

static void put_event(struct buffer *out, const struct track_label *track, enum event_type type,
                      uint64_t time, const struct slice *texts, uint64_t value)
{
    size_t packet = open_message(out, TRACE_PACKET);
    put_number(out, PACKET_TIMESTAMP, time);
    put_number(out, PACKET_SEQUENCE_ID, 1);
    size_t event = open_message(out, PACKET_TRACK_EVENT);
    put_number(out, EVENT_TYPE, type);
    put_number(out, EVENT_TRACK_UUID, track->id);
    if (texts)
        put_texts(out, texts);
    if (type == TYPE_COUNTER)
        put_number(out, EVENT_COUNTER_VALUE, value);
    close_message(out, event);
    close_message(out, packet);
}

static void write_slice(struct buffer *out, const struct track_label *track, enum slice_event event,
                        const struct slice *slice)
{
    if (event == SLICE_ENDS)
        put_event(out, track, TYPE_SLICE_END, slice->end, NULL, 0);
    else
        put_event(out, track, event == SLICE_BEGINS ? TYPE_SLICE_BEGIN : TYPE_INSTANT, slice->start,
                  slice, 0);
}

static void write_count(struct buffer *out, const struct track_label *track, uint64_t time,
                        uint64_t value)
{
    put_event(out, track, TYPE_COUNTER, time, NULL, value);
}

const struct timeline_format perfetto_format = {"", "", write_track, write_slice, write_count};
