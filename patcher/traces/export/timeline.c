#include "traces/export/internal.h"

#include <inttypes.h>
#include <string.h>

#include "base/demangle.h"
#include "base/text.h"
#include "traces/mix.h"
#include "traces/playback.h"

#define FIRST_SPARE_PID (1U << 22) /* above any that Linux gives */
#define MAX_RANGE_ROWS 256         /* for ranges that overlap at will; one more shows as a mark */
#define MAX_STREAM_ROWS 32         /* for work that overlaps; beyond that it is drawn late */

enum purpose {
    FOR_THREAD,
    FOR_DOMAIN,
    FOR_STREAM,
    FOR_STREAM_ROW,
    FOR_MEMORY,
    FOR_RANGE_ROW,
};

struct known_name {
    struct buffer bytes;
    struct slice_text text;
};

/* What NVTX has called a stream's handle. */
struct stream_name {
    struct buffer text;
    bool is_new;
};

struct timeline {
    const struct trace_facts *facts;
    struct selector *selector;
    struct timeline_file *file;
    struct track process;
    struct map tracks;
    struct track *thread_track; /* the last one, which is mostly the next too */
    uint32_t thread;
    struct playback playback;
    struct function_notes notes;
    struct map names;        /* struct known_name, by a kernel's name or a function's symbol */
    struct map stream_names; /* by handle */
    unsigned stream_counts[MEMORY_DEVICES];
    struct range_row {
        struct track *track;
        uint64_t range;
    } rows[MAX_RANGE_ROWS];
    struct dropped_starts dropped;
    struct call_texts calls;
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
    if (timeline->thread_track && timeline->thread == thread)
        return timeline->thread_track;
    struct track *track = timeline->thread_track = track_for(timeline, FOR_THREAD, thread, 0);
    timeline->thread = thread;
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

/* `name` is one of the trace's lasting texts. */
static struct slice_text slice_name(struct timeline *timeline, const char *name)
{
    struct known_name *known = owning_map_get(&timeline->names, (uintptr_t)name);
    if (known)
        return known->text;
    known = owning_map_at(&timeline->names, (uintptr_t)name, sizeof *known);
    timeline->file->out->failed |= !known;
    if (!known)
        return slice_text("");
    describe_kernel(&known->bytes, name);
    known->text = slice_text(buffer_text(&known->bytes));
    known->text.is_plain =
        text_plain_length(known->text.text, known->text.length) == known->text.length;
    return known->text;
}

static void begin_flow(void *context, struct played_work *work)
{
    struct timeline *timeline = context;
    uint64_t start = work->gpu.start + timeline->selector->shift;
    if (!work->tag && selects_span(timeline->file->selection, start, start + work->gpu.duration))
        work->tag = ++timeline->file->flow_count;
}

static void add_call(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    const struct trace_call *call = &event->call;
    struct slice slice = {CATEGORY_CUDA, .start = time, .end = call_end(call, time)};
    if (slice.end != NO_END && slice.end > timeline->last_time)
        timeline->last_time = slice.end;
    if (!selects_call(timeline->selector, event))
        return;

    slice.first_flow_out = timeline->file->flow_count + 1;
    if (slice.end != NO_END && function_note(&timeline->notes, call->encoded.function)->sends_work)
        playback_each_sent(&timeline->playback, event, begin_flow, timeline);
    slice.flows_out = timeline->file->flow_count + 1 - slice.first_flow_out;
    slice.stack = slice_stack_of(&timeline->file->stacks, event->stack);
    slice.name = slice_name(timeline, call->encoded.function->symbol);
    timeline->file->out->failed |= !call_text(&timeline->calls, call, &slice.detail);
    track_add(thread_track(timeline, event->thread), &slice);
}

/* A handle says nothing, and differs from run to run. So a GPU's streams are numbered as they get
 * their first work. */
static void name_stream(struct timeline *timeline, struct buffer *name, const struct trace_gpu *gpu)
{
    buffer_printf(name, "GPU %" PRId32 ", ", gpu->device);
    if (gpu->stream == 0)
        buffer_puts(name, "default stream");
    else if (gpu->stream == PER_THREAD_STREAM)
        buffer_printf(name, "stream of thread %" PRIu32, gpu->thread);
    else
        buffer_printf(name, "stream %u",
                      ++timeline->stream_counts[(uint32_t)gpu->device % MEMORY_DEVICES]);
}

static void add_stream_name(struct timeline *timeline, const struct trace_event *event,
                            uint64_t time)
{
    uint64_t handle = event->range.id == LEGACY_STREAM ? 0 : event->range.id;
    struct stream_name *name = owning_map_at(&timeline->stream_names, handle, sizeof *name);
    (void)time;
    if (!name)
        return;
    buffer_truncate(&name->text, 0);
    text_escape(&name->text, event->range.text);
    name->is_new = true;
}

/* A name counts from the stream's next work on, and a viewer shows the last. */
static void apply_stream_name(struct stream_name *name, struct track *track)
{
    const char *old = strchr(buffer_text(&track->name), ':');
    if (old)
        buffer_truncate(&track->name, (size_t)(old - track->name.data));
    if (name->text.size > 0)
        buffer_printf(&track->name, ": %s", buffer_text(&name->text));
    track->described = name->is_new = false;
}

/* A graph's branches overlap, and so do kernels that may start before the last has ended. Work that
 * events have timed only seems to, where the clock is coarse. */
static struct track *stream_track(struct timeline *timeline, const struct trace_gpu *gpu,
                                  uint64_t start)
{
    uint64_t owner =
        gpu->context ^ (gpu->stream == PER_THREAD_STREAM ? (uint64_t)gpu->thread << 40 : 0);
    struct track *first = track_for(timeline, FOR_STREAM, owner, gpu->stream);
    struct stream_name *name = owning_map_get(&timeline->stream_names, gpu->stream);
    bool is_new = first->name.size == 0;
    if (is_new)
        name_stream(timeline, &first->name, gpu);
    if (name && (is_new || name->is_new))
        apply_stream_name(name, first);
    struct track *track = first;
    for (size_t row = 1; gpu->exact && track->now > start && row < MAX_STREAM_ROWS; row++) {
        track = track_for(timeline, FOR_STREAM_ROW, first->label.id, row);
        if (track->name.size == 0)
            buffer_printf(&track->name, "%s, row %zu", buffer_text(&first->name), row + 1);
    }
    return track;
}

static void add_work(struct timeline *timeline, const struct trace_gpu *gpu,
                     const struct stack *stack, uint64_t flow)
{
    if (!selects_function(timeline->selector, gpu->function))
        return;
    uint64_t start = gpu->start + timeline->selector->shift;
    uint64_t end = start + gpu->duration;
    struct track *track = stream_track(timeline, gpu, start);
    timeline->last_time = MAX(timeline->last_time, end);
    /* Closing the span at once keeps the next from nesting in it. */
    track_add(track, &(struct slice){CATEGORY_GPU,
                                     slice_name(timeline, name_of_work(&timeline->notes, gpu)),
                                     .start = start, .end = end, .flow_in = flow,
                                     .stack = slice_stack_of(&timeline->file->stacks, stack)});
    track_is_busy(track, end);
}

/* Of a trace from before GPU times were tied to their calls. */
static void add_gpu(struct timeline *timeline, const struct trace_event *event, uint64_t time)
{
    (void)time;
    add_work(timeline, &event->gpu, event->stack, 0);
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
    [TRACE_STREAM_NAME] = add_stream_name,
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
    buffer_free(&((struct known_name *)name)->bytes);
}

static void free_stream_name(void *name)
{
    buffer_free(&((struct stream_name *)name)->text);
}

static void add_event(struct timeline *timeline, const struct trace_event *event)
{
    uint64_t time = event->time + timeline->selector->shift;
    timeline->last_time = MAX(timeline->last_time, time);
    if (event->kind < COUNT_OF(handlers) && handlers[event->kind])
        handlers[event->kind](timeline, event, time);
    if (event->kind == TRACE_THREAD)
        begin_dropped(timeline, event->thread, time);
}

static void play(struct timeline *timeline, struct trace_input *input, struct export_sink *sink)
{
    struct playback *playback = &timeline->playback;
    struct played played;
    enum played_kind kind = PLAYED_ALL;
    playback_open(playback, input, timeline->facts->event_times || timeline->facts->exact_times);
    while (sink_drain(sink) && (kind = playback_next(playback, &played)) != PLAYED_ALL) {
        if (kind == PLAYED_EVENT)
            add_event(timeline, played.event);
        else if (kind == PLAYED_START)
            add_work(timeline, &played.work->gpu, played.work->stack, played.work->tag);
    }
    timeline->file->out->failed |= playback->failed;
    playback_close(playback);
}

void timeline_write(struct trace_input *input, struct selector *selector,
                    struct timeline_file *file, struct export_sink *sink)
{
    struct timeline timeline = {trace_facts(input->trace), selector, .file = file};
    add_process(&timeline);
    if (timeline.facts->capped)
        dropped_starts_find(&timeline.dropped, input);
    file->out->failed |= timeline.dropped.failed;
    play(&timeline, input, sink);

    struct track *track = NULL;
    for (size_t cursor = 0; (track = map_next(&timeline.tracks, &cursor, NULL));)
        track_finish(track, timeline.last_time);
    track_finish(&timeline.process, timeline.last_time);
    file->out->failed |= file->stacks.tree.failed;
    timeline_stacks_end_trace(&file->stacks);
    owning_map_free(&timeline.tracks, NULL);
    owning_map_free(&timeline.names, free_name);
    owning_map_free(&timeline.stream_names, free_stream_name);
    array_free(&timeline.notes);
    call_texts_free(&timeline.calls);
    dropped_starts_free(&timeline.dropped);
    buffer_free(&timeline.text);
}
