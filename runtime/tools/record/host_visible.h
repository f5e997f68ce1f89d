/*
 * Host memory that the device can reach: pinned, registered and managed memory, and whatever a
 * graph copies. No page is protected. Once an address in a region has been shown to the device,
 * work that could touch it runs synchronously: the region is hashed before it, which finds the
 * host's writes, and again after waiting for it, which finds the device's.
 */
#ifndef CUPATCH_TOOLS_RECORD_HOST_VISIBLE_H
#define CUPATCH_TOOLS_RECORD_HOST_VISIBLE_H

#include "tools/record/recorder.h"

enum region_kind {
    REGION_PINNED,
    REGION_MANAGED,
    REGION_VARIABLE, /* __managed__: its module brings the memory */
    REGION_PAGEABLE, /* a graph copies it; nothing tells when it is freed */
};

/* Which work can reach a region. */
enum exposure {
    TO_THIS_CALL = 1,
    TO_GRAPHS = 2,
    TO_ALL = 4,
};

/* In the slot of an allocation, unless it is a variable or pageable. */
struct region {
    LIST_ENTRY(region) link, exposed_link;
    uint64_t address, size;
    enum region_kind kind;
    unsigned exposure;
    unsigned pending; /* copies into it that have yet to end */
    bool announced;
    bool written_by_graph;
    bool removed;
    uint64_t *hashes; /* of each block, as replay will have it */
};

/* `allocation` is NULL for a variable. */
struct region *host_visible_add(struct allocation *allocation, uint64_t address, uint64_t size,
                                enum region_kind kind);

/* `region` may be NULL. */
void host_visible_remove(struct region *region);

void host_visible_after_fork(void);

/* Never a pageable one. */
struct region *host_visible_find(uint64_t address);

/* Counts a copy into it as ended. */
void host_visible_release(struct region *region);

void host_visible_expose(struct region *region, enum exposure exposure);

/* Exposes each region that an aligned word of `bytes` points into. */
void host_visible_expose_pointers(const void *bytes, size_t size, enum exposure exposure);

/* For host memory of any kind that a graph's copy reads or writes. */
void host_visible_expose_to_graphs(uint64_t address, uint64_t size, bool written);

/* Before work is sent: records the host's writes. False if it can reach no region. */
bool host_visible_begin_step(uint64_t stream, bool is_graph);

/* After its record: waits for it, and records what it wrote. */
void host_visible_finish_step(uint64_t stream);

/* Ends a step, also one whose call failed. */
void host_visible_end_step(void);

/* Around a host node. False, at once, if its graph does not run synchronously. */
bool host_visible_begin_callback(uint64_t id);
void host_visible_end_callback(void);

#endif
