#include "traces/playback.h"

/* How much work is held. A time that was written more than this many others late is played late. */
#define MAX_QUEUED (1U << 16)

static bool is_before(const struct played_work *a, const struct played_work *b)
{
    return a->due != b->due ? a->due < b->due : a->gpu.start < b->gpu.start;
}

static size_t queue_length(const struct work_queue *queue)
{
    return queue->sorted.count - queue->first + queue->heap.count;
}

static bool heap_push(struct work_queue *queue, const struct played_work *work)
{
    if (!array_extend(&queue->heap, 1))
        return false;
    struct played_work *heap = queue->heap.items;
    size_t at = queue->heap.count - 1;
    for (; at > 0 && is_before(work, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = *work;
    return true;
}

static void heap_pop(struct work_queue *queue)
{
    struct played_work *heap = queue->heap.items;
    size_t last = --queue->heap.count;
    size_t at = 0;
    for (size_t child = 0; (child = 2 * at + 1) < last; at = child) {
        child += child + 1 < last && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &heap[last]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[last];
}

static bool queue_push(struct work_queue *queue, const struct played_work *work)
{
    size_t left = queue->sorted.count - queue->first;
    if (left > 0 && is_before(work, &queue->sorted.items[queue->sorted.count - 1]))
        return heap_push(queue, work);
    if (queue->first > left / 2) {
        for (size_t i = 0; i < left; i++)
            queue->sorted.items[i] = queue->sorted.items[queue->first + i];
        queue->sorted.count = left;
        queue->first = 0;
    }
    if (queue->sorted.count == queue->sorted.capacity)
        return array_push(&queue->sorted, *work);
    queue->sorted.items[queue->sorted.count++] = *work;
    return true;
}

static const struct played_work *queue_first(const struct work_queue *queue)
{
    const struct played_work *sorted =
        queue->first < queue->sorted.count ? &queue->sorted.items[queue->first] : NULL;
    bool in_heap = queue->heap.count > 0 && (!sorted || is_before(queue->heap.items, sorted));
    return in_heap ? queue->heap.items : sorted;
}

static uint64_t queue_due(const struct work_queue *queue)
{
    const struct played_work *first = queue_first(queue);
    return first ? first->due : NO_END;
}

static void queue_pop(struct work_queue *queue, struct played_work *work)
{
    const struct played_work *first = queue_first(queue);
    *work = *first;
    if (first == queue->heap.items)
        heap_pop(queue);
    else
        queue->first++;
}

static void queue_free(struct work_queue *queue)
{
    array_free(&queue->sorted);
    array_free(&queue->heap);
}

/* Damage ends this reader quietly: the other reports it. */
static void read_ahead(struct playback *playback)
{
    while (!playback->ahead_ended && queue_length(&playback->unsent) < MAX_QUEUED) {
        const struct trace_event *event = trace_next(playback->ahead);
        playback->ahead_ended = !event;
        if (!event || event->kind != TRACE_GPU)
            continue;
        const struct trace_gpu *gpu = &event->gpu;
        struct played_work work = {*gpu, event->stack,
                                   .due = MIN(gpu->sent ? gpu->sent : gpu->start, NO_END - 1)};
        playback->failed |= !queue_push(&playback->unsent, &work);
    }
}

static void find_next_due(struct playback *playback)
{
    playback->next_due = MIN(queue_due(&playback->unsent), queue_due(&playback->unstarted));
}

void playback_open(struct playback *playback, struct trace_input *input, bool with_gpu)
{
    struct error ignored;
    *playback = (struct playback){.input = input};
    playback->ahead = with_gpu ? trace_open(input->path, TRACE_GPU_BY_TIME, &ignored) : NULL;
    playback->ahead_ended = !playback->ahead;
    playback->failed = with_gpu && !playback->ahead;
    read_ahead(playback);
    find_next_due(playback);
}

__attribute__((noinline)) static void await_start(struct playback *playback)
{
    struct played_work *work = &playback->work;
    work->due = MIN(MAX(work->due, work->gpu.start), NO_END - 1);
    playback->failed |= !queue_push(&playback->unstarted, work);
    playback->has_sent = false;
    find_next_due(playback);
}

__attribute__((noinline)) static enum played_kind play_work(struct playback *playback,
                                                            struct played *played)
{
    bool starts = queue_due(&playback->unstarted) < queue_due(&playback->unsent)
               || queue_length(&playback->unstarted) > MAX_QUEUED;
    queue_pop(starts ? &playback->unstarted : &playback->unsent, &playback->work);
    playback->has_sent = !starts;
    played->work = &playback->work;
    played->time = MIN(playback->work.due, playback->next_due);
    read_ahead(playback);
    find_next_due(playback);
    return starts ? PLAYED_START : PLAYED_SENDING;
}

enum played_kind playback_next(struct playback *playback, struct played *played)
{
    if (playback->has_sent)
        await_start(playback);
    const struct trace_event *event = playback->held ? playback->held : input_next(playback->input);
    while (event && event->kind == TRACE_GPU && playback->ahead)
        event = input_next(playback->input);

    playback->held = NULL;
    if (playback->next_due < (event ? event->time : NO_END)) {
        playback->held = event;
        return play_work(playback, played);
    }
    if (!event)
        return PLAYED_ALL;
    played->event = event;
    played->time = event->time;
    return PLAYED_EVENT;
}

/* The two readers number functions alike. */
static bool was_sent_by(const struct played_work *work, const struct trace_event *call)
{
    return work->gpu.thread == call->thread && work->gpu.sent >= MAX(call->time, 1)
        && work->gpu.function->id == call->call.encoded.function->id;
}

void playback_each_sent(struct playback *playback, const struct trace_event *call,
                        void (*visit)(void *context, struct played_work *work), void *context)
{
    struct work_queue *queue = &playback->unsent;
    uint64_t end = call->time + call->call.duration;
    for (size_t i = queue->first; i < queue->sorted.count && queue->sorted.items[i].due <= end; i++)
        if (was_sent_by(&queue->sorted.items[i], call))
            visit(context, &queue->sorted.items[i]);

    /* Numbered from 1, a node of the heap has the children 2n and 2n + 1. */
    for (size_t node = 1; node > 0;) {
        if (node <= queue->heap.count && queue->heap.items[node - 1].due <= end) {
            if (was_sent_by(&queue->heap.items[node - 1], call))
                visit(context, &queue->heap.items[node - 1]);
            node *= 2;
        } else {
            while (node % 2 == 1)
                node /= 2;
            node += node > 0;
        }
    }
}

void playback_close(struct playback *playback)
{
    trace_close(playback->ahead);
    queue_free(&playback->unsent);
    queue_free(&playback->unstarted);
}
