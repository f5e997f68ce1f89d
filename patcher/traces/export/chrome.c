/* Chrome's trace event JSON, an event a line. Each slice is one complete event. */
#include <inttypes.h>

#include "base/json.h"
#include "traces/export/internal.h"

/* The format knows only threads, so other tracks pass for threads with ids above Linux's. */
#define FIRST_OTHER_TID (UINT64_C(1) << 24)

#define PROLOGUE "{\"displayTimeUnit\":\"ns\",\"traceEvents\":["

static void open_event(struct buffer *out, const struct track_label *track, char phase,
                       const char *name)
{
    uint64_t tid = track->kind == TRACK_OTHER ? FIRST_OTHER_TID + track->id : track->tid;
    bool is_first = track->id == 1; /* a process, which has just this one event */
    buffer_puts(out, is_first ? "\n" : ",\n");
    buffer_printf(out, "{\"ph\":\"%c\",\"pid\":%" PRIu32 ",\"tid\":%" PRIu64 ",\"name\":", phase,
                  track->pid, tid);
    json_quote(out, name);
}

static void put_time(struct buffer *out, const char *key, uint64_t nanoseconds)
{
    buffer_printf(out, ",\"%s\":%" PRIu64 ".%03" PRIu64, key, nanoseconds / 1000,
                  nanoseconds % 1000);
}

static void put_argument(struct buffer *out, const char *key, const char *text)
{
    buffer_printf(out, ",\"args\":{\"%s\":", key);
    json_quote(out, text);
    buffer_putc(out, '}');
}

static void write_track(struct buffer *out, const struct track_label *track)
{
    if (track->kind == TRACK_BYTES)
        return;
    open_event(out, track, 'M', track->kind == TRACK_PROCESS ? "process_name" : "thread_name");
    put_argument(out, "name", track->name);
    buffer_putc(out, '}');
}

/* A slice is written once its texts and its end are known: as it begins, or else as it ends. */
static void write_slice(struct buffer *out, const struct track_label *track, enum slice_event event,
                        const struct slice *slice)
{
    if (event != SLICE_IS_MARK && (!slice->name || slice->end == NO_END))
        return;
    open_event(out, track, event == SLICE_IS_MARK ? 'i' : 'X', slice->name);
    buffer_printf(out, ",\"cat\":\"%s\"", slice->category);
    put_time(out, "ts", slice->start);
    if (event != SLICE_IS_MARK)
        put_time(out, "dur", slice->end - slice->start);
    if (slice->detail)
        put_argument(out, "call", slice->detail);
    buffer_putc(out, '}');
}

static void write_count(struct buffer *out, const struct track_label *track, uint64_t time,
                        uint64_t value)
{
    open_event(out, track, 'C', track->name);
    put_time(out, "ts", time);
    buffer_printf(out, ",\"args\":{\"bytes\":%" PRIu64 "}}", value);
}

const struct timeline_format chrome_format = {
    PROLOGUE, "\n]}\n", write_track, write_slice, write_count,
};
