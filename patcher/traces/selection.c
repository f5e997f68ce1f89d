#include "traces/internal.h"

#include "api/filter.h"

enum filter_answer {
    NOT_ASKED,
    SELECTED,
    REJECTED,
};

bool selects_function(struct selector *selector, const struct cupatch_function *function)
{
    const char *filter = selector->selection->filter;
    unsigned char *answer = &selector->answers[function->id];
    if (*answer == NOT_ASKED)
        *answer = !filter || api_filter_selects(filter, function) ? SELECTED : REJECTED;
    return *answer == SELECTED;
}

bool selects_call(struct selector *selector, const struct trace_event *event)
{
    uint64_t start = event->time + selector->shift;
    bool selected = selects_function(selector, event->call.encoded.function)
                 && selects_span(selector->selection, start, call_end(&event->call, start));
    selector->calls += selected;
    return selected;
}
