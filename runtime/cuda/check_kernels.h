/* What a kernel that checks memory after a launch is given, and how it answers. Device code uses
 * this header too. */
#ifndef CUPATCH_CUDA_CHECK_KERNELS_H
#define CUPATCH_CUDA_CHECK_KERNELS_H

#include <stdint.h>

#define CHECK_KERNEL_PREFIX "cupatch_check_"
#define CHECK_THREADS 256U

/* What lies around a block, and fills a freed one. */
#define GUARD_BYTE 0xa5U

/* Its one parameter. */
struct check_arguments {
    uint64_t word; /* unless this is 0, it first writes `value` there, as a mark does */
    uint32_t value;
    uint32_t site;   /* of the launch; 0 if it follows none */
    uint64_t launch; /* 0 in a graph */
    uint64_t state;  /* these three are the tool's own */
    uint32_t count, first;
};

/* A mailbox in host memory takes this many, and no more. */
#define MAILBOX_REPORTS 4096U

struct check_report {
    uint64_t address; /* is written last, and is never 0 */
    uint64_t launch;
    uint32_t site;
    uint32_t kind; /* these three are the tool's own */
    int64_t offset;
    uint64_t detail;
};

#endif
