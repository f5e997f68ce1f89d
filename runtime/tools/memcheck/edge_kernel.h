/* The kernel that checks edges, and the table that it reads. */
#ifndef CUPATCH_TOOLS_MEMCHECK_EDGE_KERNEL_H
#define CUPATCH_TOOLS_MEMCHECK_EDGE_KERNEL_H

#include "cuda/check_kernels.h"

#define EDGE_KERNEL CHECK_KERNEL_PREFIX "edges"

/* An edge is its address, above that its lives, and then its size; or 0. It ends at a multiple of
 * 16, and lies within this many bytes from one. When the kernel reports it, it mends the pattern
 * and takes a life, so that one wrong kernel in a loop cannot fill the mailbox. */
#define EDGE_LIVES (UINT64_C(7) << 51)
#define EDGE_SIZE_SHIFT 54
#define EDGE_REACH 512

/* The start of the arguments' `state`. The edges follow. */
struct edge_head {
    uint64_t count; /* of those to check, where the arguments give none */
    uint64_t reports;
    uint64_t mailbox;
    uint64_t unused;
};

extern const char edge_kernel[];

#endif
