#include "format/trace/reader.h"

#include <inttypes.h>
#include <stdlib.h>

#include "format/trace/internal.h"

struct trace {
    struct trace_reader reader;
    struct trace_facts facts;
    enum trace_order order;
    uint64_t block_count;
    struct ARRAY(struct trace_cursor) cursors;
    size_t started;
    /* The started cursors that have an event, as a heap with the earliest first. */
    struct trace_cursor **waiting;
    size_t waiting_count;
    bool gave_first; /* the caller has that one's event */
};

static bool make_cursors(struct trace *trace)
{
    ARRAY_EACH (blocks, &trace->reader.file.lists) {
        array_push(&trace->cursors, {.reader = &trace->reader, .blocks = blocks});
        trace->block_count += blocks->places.count;
        trace->facts.dropped_calls += blocks->calls_before;
    }
    trace->waiting = calloc(trace->cursors.count + 1, sizeof *trace->waiting);
    return trace->waiting && !trace->cursors.failed;
}

static void take_facts(struct trace *trace)
{
    const struct trace_header *header = &trace->reader.file.header;
    trace->facts = (struct trace_facts){
        .program = header->program,
        .host = header->host,
        .filter = header->filter,
        .pid = header->pid,
        .rank = header->rank,
        .start_unix_ns = header->start_unix_ns,
        .finished = header->flags & TRACE_FINISHED,
        .stopped = header->flags & TRACE_STOPPED || trace->reader.file.interrupted,
        .truncated = trace->reader.file.truncated,
        .running = trace->reader.file.in_use && !(header->flags & TRACE_FINISHED),
        .capped = header->flags & TRACE_CAPPED,
        .event_times = header->flags & TRACE_EVENT_TIMES,
        .exact_times = header->flags & TRACE_EXACT_TIMES,
        .has_stacks = header->flags & TRACE_STACKS,
        .watches_faults = header->flags & TRACE_WATCHES_FAULTS,
        .watches_stalls = header->flags & TRACE_WATCHES_STALLS,
        .only_work = header->flags & TRACE_ONLY_WORK,
    };
}

struct trace *trace_open(const char *path, enum trace_order order, struct error *error)
{
    struct trace *trace = calloc(1, sizeof *trace);
    if (!trace) {
        error_format(error, "out of memory");
        return NULL;
    }
    struct trace_reader *reader = &trace->reader;
    trace->order = order;
    reader->kinds = order == TRACE_GPU_BY_TIME ? 1U << TRACE_RECORD_GPU | 1U << TRACE_RECORD_THREAD
                                               : UINT32_MAX;
    if (trace_file_open(&reader->file, path, error)
        && trace_names_read(&reader->names, &reader->file, error)) {
        take_facts(trace);
        if (!make_cursors(trace) || !trace_sums_init(&reader->sums, &reader->names))
            error_format(error, "out of memory");
        else if (trace_sums_load_counts(&reader->sums, &reader->file, error))
            return trace;
    }
    trace_close(trace);
    return NULL;
}

void trace_close(struct trace *trace)
{
    if (!trace)
        return;
    ARRAY_EACH (cursor, &trace->cursors)
        trace_cursor_free(cursor);
    array_free(&trace->cursors);
    free(trace->waiting);
    trace_sums_free(&trace->reader.sums);
    trace_names_free(&trace->reader.names);
    trace_file_close(&trace->reader.file);
    free(trace);
}

const struct trace_facts *trace_facts(const struct trace *trace)
{
    return &trace->facts;
}

static void sift_down(struct trace *trace, size_t at)
{
    struct trace_cursor **heap = trace->waiting;
    for (size_t child = 0; (child = 2 * at + 1) < trace->waiting_count; at = child) {
        child += child + 1 < trace->waiting_count
              && heap[child + 1]->event.time < heap[child]->event.time;
        if (heap[at]->event.time <= heap[child]->event.time)
            return;
        struct trace_cursor *parent = heap[at];
        heap[at] = heap[child];
        heap[child] = parent;
    }
}

/* In order of time all cursors start at once; by thread, each when the one before has ended. */
static void start_cursors(struct trace *trace)
{
    while (trace->started < trace->cursors.count
           && (trace->order != TRACE_BY_THREAD || trace->waiting_count == 0)) {
        struct trace_cursor *cursor = &trace->cursors.items[trace->started++];
        if (trace_cursor_advance(cursor))
            trace->waiting[trace->waiting_count++] = cursor;
    }
    for (size_t i = trace->waiting_count / 2; i > 0; i--)
        sift_down(trace, i - 1);
}

/* Puts the cursor with the earliest event first, once the one that was there has moved. */
__attribute__((noinline)) static void reorder(struct trace *trace, bool first_ended)
{
    if (first_ended) {
        trace_cursor_free(trace->waiting[0]);
        trace->waiting[0] = trace->waiting[--trace->waiting_count];
    }
    sift_down(trace, 0);
    if (trace->waiting_count == 0)
        start_cursors(trace);
    trace->gave_first = trace->waiting_count > 0 && !trace->reader.failed;
}

const struct trace_event *trace_next(struct trace *trace)
{
    bool moved = trace->gave_first && trace_cursor_advance(trace->waiting[0]);
    if (!moved || trace->waiting_count > 1)
        reorder(trace, trace->gave_first && !moved);
    const struct trace_event *event = trace->gave_first ? &trace->waiting[0]->event : NULL;
    if (event && event->kind == TRACE_GPU && !event->gpu.exact)
        trace->facts.event_times = true;
    return event;
}

bool trace_check(const struct trace *trace, struct error *error)
{
    if (trace->reader.failed)
        *error = trace->reader.error;
    return !trace->reader.failed;
}

/* A truncated file may have lost tallies, so its totals are those of the records that it has. */
static bool totals_are_tallied(const struct trace *trace)
{
    return trace->facts.capped && !trace->facts.truncated;
}

bool trace_warning(const struct trace *trace, unsigned *cursor, struct error *warning)
{
    const struct trace_facts *facts = &trace->facts;
    const bool applies[] = {facts->truncated, facts->stopped, facts->dropped_calls > 0};
    while (*cursor < COUNT_OF(applies) && !applies[*cursor])
        ++*cursor;
    if (*cursor == 0)
        error_format(warning, "the trace is truncated, and is read as far as it goes");
    else if (*cursor == 1 && trace->reader.file.interrupted)
        error_format(warning, "a signal handler interrupted the writing of the trace, which is "
                              "read as far as it goes");
    else if (*cursor == 1)
        error_format(warning, "the trace stopped before the program did, as on a full disk");
    else if (*cursor == 2)
        error_format(warning,
                     "CUPATCH_TRACE_LIMIT dropped the oldest %" PRIu64 " calls; the totals %s them",
                     facts->dropped_calls, totals_are_tallied(trace) ? "include" : "lack");
    return (*cursor)++ < COUNT_OF(applies);
}

bool trace_next_count(const struct trace *trace, size_t *cursor, struct trace_count *count)
{
    const struct trace_reader *reader = &trace->reader;
    while (++*cursor < reader->names.functions.count) {
        *count = (struct trace_count){&reader->names.functions.items[*cursor]->described,
                                      reader->sums.tallies[TRACE_TALLY_COUNTED][*cursor].count};
        if (count->calls > 0)
            return true;
    }
    return false;
}

double trace_progress(const struct trace *trace)
{
    return trace->block_count > 0 ? (double)trace->reader.blocks_read / (double)trace->block_count
                                  : 1;
}

bool trace_totals(struct trace *trace, struct summary *summary, struct error *error)
{
    struct trace_reader *reader = &trace->reader;
    while (trace_next(trace))
        continue;
    if (!trace_check(trace, error)
        || (totals_are_tallied(trace) && !trace_sums_load(&reader->sums, &reader->file, error)))
        return false;
    trace_sums_add_to(&reader->sums, &reader->file, &reader->names, summary);
    if (!trace_memory_add_to(&reader->sums, &reader->file, &reader->names, &summary->memory))
        return error_set(error, "out of memory");
    summary->memory.before_exit |= !trace->facts.finished || trace_lacks_end(&trace->facts);
    return true;
}
