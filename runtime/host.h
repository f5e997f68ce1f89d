/* The table of functions that hook libraries are given. */
#ifndef CUPATCH_HOST_H
#define CUPATCH_HOST_H

#include <cupatch/abi.h>

const struct cupatch_host *host_table(void);

struct layer;

/* As the table's `resolve`, but the function's calls enter the chain below `layer`, unless that is
 * NULL. */
cupatch_code host_resolve_below(const char *symbol, const struct layer *layer);

#endif
