#include "cli/internal.h"

#include "api/filter.h"

bool selection_options(const struct arguments *arguments, struct selection *selection,
                       struct error *error)
{
    struct error cause;
    *selection = (struct selection){arguments_value(arguments, OPTION_FILTER), 0, NO_END};
    if (selection->filter && !api_filter_check(selection->filter, &cause))
        return error_set(error, "--filter %s: %s", selection->filter, cause.text);
    return duration_option(arguments, OPTION_FROM, "--from", &selection->from, error)
        && duration_option(arguments, OPTION_TO, "--to", &selection->to, error)
        && (selection->from <= selection->to
            || error_set(error, "--from is later than --to; both count from the trace's start"));
}
