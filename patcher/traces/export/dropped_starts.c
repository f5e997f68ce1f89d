#include "traces/export/internal.h"

#include "traces/mix.h"

#define NAME "(start dropped by CUPATCH_TRACE_LIMIT)"

/* The limit for one thread: a program that pops more than it pushes would have no end of them. */
#define MAX_STARTS 64

struct thread_starts {
    struct trace_event starts[MAX_STARTS];
    size_t count;
};

struct start_search {
    struct dropped_starts *dropped;
    struct map depths;  /* uint64_t, by thread and domain */
    struct map started; /* by id */
};

static void add_start(struct dropped_starts *dropped, const struct trace_event *end,
                      enum trace_event_kind kind)
{
    struct thread_starts *own = owning_map_at(&dropped->threads, end->thread, sizeof *own);
    const char *domain = map_intern(&dropped->domains, end->range.domain);
    dropped->failed |= !own || !domain;
    if (!dropped->failed && own->count < MAX_STARTS)
        own->starts[own->count++] = (struct trace_event){
            .kind = kind, .thread = end->thread, .range = {NAME, domain, end->range.id}};
}

static void follow_stack(struct start_search *search, const struct trace_event *event)
{
    uintptr_t key = mix_text(event->thread, event->range.domain) >> 1;
    uint64_t *depth = owning_map_at(&search->depths, key, sizeof *depth);
    if (!depth)
        search->dropped->failed = true;
    else if (event->kind == TRACE_RANGE_PUSH)
        ++*depth;
    else if (*depth > 0)
        --*depth;
    else
        add_start(search->dropped, event, TRACE_RANGE_PUSH);
}

/* An id stays known, so that a range ended twice is not taken for dropped. No range has id 0. */
static void follow_id(struct start_search *search, const struct trace_event *event)
{
    uint64_t id = event->range.id;
    if (id == 0 || map_get(&search->started, id))
        return;
    search->dropped->failed |= !map_put(&search->started, id, search);
    if (event->kind == TRACE_RANGE_END)
        add_start(search->dropped, event, TRACE_RANGE_START);
}

void dropped_starts_find(struct dropped_starts *dropped, const struct trace_input *input)
{
    struct start_search search = {.dropped = dropped};
    struct error ignored;
    struct trace *trace = trace_open(input->path, TRACE_BY_TIME, &ignored);
    for (const struct trace_event *event; trace && (event = trace_next(trace));) {
        if (event->kind == TRACE_RANGE_PUSH || event->kind == TRACE_RANGE_POP)
            follow_stack(&search, event);
        else if (event->kind == TRACE_RANGE_START || event->kind == TRACE_RANGE_END)
            follow_id(&search, event);
    }
    trace_close(trace);
    owning_map_free(&search.depths, NULL);
    map_free(&search.started);
}

const struct trace_event *dropped_starts_take(struct dropped_starts *dropped, uint32_t thread)
{
    struct thread_starts *own = owning_map_get(&dropped->threads, thread);
    return own && own->count > 0 ? &own->starts[--own->count] : NULL;
}

void dropped_starts_free(struct dropped_starts *dropped)
{
    owning_map_free(&dropped->threads, NULL);
    owning_map_free(&dropped->domains, NULL);
}
