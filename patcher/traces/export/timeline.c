#include "traces/export/internal.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "traces/mix.h"

#define FIRST_SPARE_PID (1U << 22) /* above any that Linux gives */
#define PER_THREAD_STREAM 2
#define MAX_RANGE_ROWS 256 /* for ranges that overlap at will; one more shows as a mark */

enum purpose {
    FOR_THREAD,
    FOR_DOMAIN,
    FOR_STREAM,
    FOR_MEMORY,
    FOR_RANGE_ROW,
};

struct timeline {
    const struct trace_facts *facts;
    struct selector *selector;
    struct timeline_file *file;
    struct track process;
    struct map tracks;
    struct map kernel_names; /* struct buffer */
    struct range_row {
        struct track *track;
        uint64_t range;
    } rows[MAX_RANGE_ROWS];
    struct dropped_starts dropped;
    struct buffer text;
    uint64_t last_time;
};

/* Made if new, and then without a name. When out of memory the process's own track stands in. */
static struct track *track_for(struct timeline *timeline, enum purpose purpose, uint64_t a,
                               uint64_t b)
{
    uintptr_t key = mix(mix(purpose, a), b) >> 1;
    struct track *track = owning_map_at(&timeline->tracks, key, sizeof *track);
    timeline->file->out->failed |= !track;
    if (track && !track->file)
        track_init(track, timeline->file,
                   purpose == FOR_THREAD   ? TRACK_THREAD
                   : purpose == FOR_MEMORY ? TRACK_BYTES
                                           : TRACK_OTHER,
                   &timeline->process);
    return track ? track : &timeline->process;
}

static struct track *thread_track(struct timeline *timeline, uint32_t thread)
{
    struct track *track = track_for(timeline, FOR_THREAD, thread, 0);
    track->label.tid = thread == (uint32_t)timeline->facts->pid ? track->label.pid : thread;
    return track;
}

static const char *escaped(struct timeline *timeline, const char *text)
{
    buffer_truncate(&timeline->text, 0);
    text_escape(&timeline->text, text);
    return buffer_text(&timeline->text);
}

static void add_thread(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    struct track *track = thread_track(timeline, event->thread);
    (void)time;
    if (strcmp(escaped(timeline, event->text), buffer_text(&track->name)) == 0)
        return;
    buffer_truncate(&track->name, 0);
    text_escape(&track->name, event->text);
    track->described = false;
}

static void add_call(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    const struct trace_call *call = &event->call;
    struct slice slice = {"cuda", NULL, NULL, time, call_end(call, time)};
    if (slice.end != NO_END && slice.end > timeline->last_time)
        timeline->last_time = slice.end;
    if (!selects_call(timeline->selector, event))
        return;

    escaped(timeline, call->encoded.function->symbol);
    buffer_putc(&timeline->text, '\0');
    size_t detail = timeline->text.size;
    describe_call(&timeline->text, call);
    slice.name = buffer_text(&timeline->text);
    slice.detail = timeline->text.failed ? NULL : slice.name + detail;
    track_add(thread_track(timeline, event->thread), &slice);
}

static const char *kernel_name(struct timeline *timeline, const char *mangled)
{
    struct buffer *name = owning_map_at(&timeline->kernel_names, (uintptr_t)mangled, sizeof *name);
    if (name && name->size == 0)
        describe_kernel(name, mangled);
    return name ? buffer_text(name) : escaped(timeline, mangled);
}

static void name_stream(struct buffer *name, const struct trace_gpu *gpu)
{
    buffer_printf(name, "GPU %" PRId32 ", ", gpu->device);
    if (gpu->stream == 0)
        buffer_puts(name, "default stream");
    else if (gpu->stream == PER_THREAD_STREAM)
        buffer_printf(name, "stream of thread %" PRIu32, gpu->thread);
    else
        buffer_printf(name, "stream 0x%" PRIx64, gpu->stream);
}

static void add_gpu(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    const struct trace_gpu *gpu = &event->gpu;
    (void)time;
    if (!selects_function(timeline->selector, gpu->function))
        return;
    uint64_t owner = gpu->stream == PER_THREAD_STREAM ? gpu->thread : 0;
    struct track *track = track_for(timeline, FOR_STREAM, mix(gpu->context, owner), gpu->stream);
    if (track->name.size == 0)
        name_stream(&track->name, gpu);

    uint64_t start = gpu->start + timeline->selector->shift;
    const char *name =
        gpu->kernel ? kernel_name(timeline, gpu->kernel) : escaped(timeline, gpu->function->symbol);
    /* Closing the span at once keeps the next from nesting in it, where the clock is coarse. */
    track_add(track, &(struct slice){"gpu", name, NULL, start, start + gpu->duration});
    track_is_busy(track, start + gpu->duration);
}

static void add_memory(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    struct track *track = track_for(timeline, FOR_MEMORY, (uint32_t)event->memory.device, 0);
    if (track->name.size == 0)
        buffer_printf(&track->name, "GPU %" PRId32 " memory", event->memory.device);
    track_count(track, time, event->memory.in_use);
}

/*
 * Calls nest in the default domain's ranges, on the thread's own track. Other domains need not nest
 * with that, nor need a range that begins inside a call, so those get a track each.
 */
static struct track *range_track(struct timeline *timeline, const struct trace_event *event,
                                 uint64_t time)
{
    const char *domain = event->range.domain;
    struct track *own = thread_track(timeline, event->thread);
    struct track *side = track_for(timeline, FOR_DOMAIN, event->thread, mix_text(0, domain));
    if (side->name.size == 0)
        buffer_printf(&side->name, "NVTX%s%s, thread %" PRIu32, *domain ? " " : "",
                      escaped(timeline, domain), event->thread);
    bool in_call = event->kind == TRACE_RANGE_PUSH && track_is_busy(own, time);
    return *domain || side->open_ranges > 0 || in_call ? side : own;
}

static void push_range(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    struct track *track = range_track(timeline, event, time);
    track_begin_range(track, escaped(timeline, event->range.text), time);
}

static void pop_range(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    track_end_range(range_track(timeline, event, time), time);
}

static void add_mark(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    track_mark(thread_track(timeline, event->thread), escaped(timeline, event->range.text), time);
}

static void start_range(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    for (size_t i = 0; i < MAX_RANGE_ROWS; i++) {
        struct range_row *row = &timeline->rows[i];
        if (!row->track) {
            row->track = track_for(timeline, FOR_RANGE_ROW, i, 0);
            buffer_puts(&row->track->name, "NVTX ranges");
        }
        if (row->track->open_ranges == 0) {
            row->range = event->range.id;
            track_begin_range(row->track, escaped(timeline, event->range.text), time);
            return;
        }
    }
    add_mark(timeline, event, time);
}

static void end_range(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    for (size_t i = 0; i < MAX_RANGE_ROWS && timeline->rows[i].track; i++)
        if (timeline->rows[i].range == event->range.id)
            track_end_range(timeline->rows[i].track, time);
}

static void (*const handlers[])(struct timeline *, const struct trace_event *, uint64_t time) = {
    [TRACE_THREAD] = add_thread,
    [TRACE_CALL] = add_call,
    [TRACE_GPU] = add_gpu,
    [TRACE_MEMORY] = add_memory,
    [TRACE_RANGE_PUSH] = push_range,
    [TRACE_RANGE_POP] = pop_range,
    [TRACE_RANGE_START] = start_range,
    [TRACE_RANGE_END] = end_range,
    [TRACE_MARK] = add_mark,
};

/* What began before the kept part is shown from the thread's first moment there. */
static void begin_dropped(struct timeline *timeline, uint32_t thread, uint64_t time)
{
    for (const struct trace_event *start;
         (start = dropped_starts_take(&timeline->dropped, thread));)
        handlers[start->kind](timeline, start, time);
}

/* Processes on different hosts may share a pid, and a viewer would merge them. */
static void add_process(struct timeline *timeline)
{
    struct timeline_file *file = timeline->file;
    struct track *process = &timeline->process;
    track_init(process, file, TRACK_PROCESS, NULL);
    uint32_t pid = (uint32_t)timeline->facts->pid;
    if (pid == 0 || map_get(&file->pids, pid))
        pid = FIRST_SPARE_PID + (uint32_t)process->label.id;
    map_put(&file->pids, pid, file);
    process->label.pid = pid;
    describe_process(&process->name, timeline->facts);
    if (*timeline->facts->filter) {
        buffer_puts(&process->name, ", filtered by ");
        text_escape(&process->name, timeline->facts->filter);
    }
    track_describe(process);
}

static void free_name(void *name)
{
    buffer_free(name);
}

void timeline_write(struct trace_input *input, struct selector *selector,
                    struct timeline_file *file, struct export_sink *sink)
{
    struct timeline timeline = {trace_facts(input->trace), selector, .file = file};
    add_process(&timeline);
    if (timeline.facts->capped)
        dropped_starts_find(&timeline.dropped, input);
    file->out->failed |= timeline.dropped.failed;
    for (const struct trace_event *event; sink_drain(sink) && (event = input_next(input));) {
        uint64_t time = event->time + selector->shift;
        timeline.last_time = time > timeline.last_time ? time : timeline.last_time;
        if (event->kind < COUNT_OF(handlers) && handlers[event->kind])
            handlers[event->kind](&timeline, event, time);
        if (event->kind == TRACE_THREAD)
            begin_dropped(&timeline, event->thread, time);
    }

    struct track *track = NULL;
    for (size_t cursor = 0; (track = map_next(&timeline.tracks, &cursor, NULL));)
        track_finish(track, timeline.last_time);
    track_finish(&timeline.process, timeline.last_time);
    owning_map_free(&timeline.tracks, NULL);
    owning_map_free(&timeline.kernel_names, free_name);
    dropped_starts_free(&timeline.dropped);
    buffer_free(&timeline.text);
}
