/* What CUPATCH_STATS needs where it writes to a stream, which cannot hold running totals. */
#ifndef CUPATCH_TOOLS_STATS_STATS_H
#define CUPATCH_TOOLS_STATS_STATS_H

#include <stdbool.h>

bool stats_go_to_stream(void);

/* For a process that may be about to end without its exit handlers. Safe in a signal handler. */
void stats_print_early(void);

#endif
