/*
 * Host memory that the device can reach: pinned, registered and managed memory, and whatever a
 * graph copies. No page is protected, and work is not waited for. Once the device has been shown an
 * address in a region, the region is scanned before work is sent and after the program's waits, and
 * what has changed is recorded. Replay finds out which changes were the device's.
 */
#ifndef CUPATCH_TOOLS_RECORD_HOST_VISIBLE_H
#define CUPATCH_TOOLS_RECORD_HOST_VISIBLE_H

#include "tools/record/recorder.h"

/* ---- host_visible.c: the regions, and what has changed in them ---- */

enum region_kind {
    REGION_PINNED,
    REGION_REGISTERED, /* the program may unmap it while it is registered */
    REGION_MANAGED,
    REGION_VARIABLE, /* __managed__: its module brings the memory */
    REGION_PAGEABLE, /* a graph copies it; nothing tells when it is freed */
};

/* How the device came to know a region. These are also the occasions for a scan. */
enum exposure {
    TO_THIS_CALL = 1,
    TO_GRAPHS = 2, /* a node copies or sets it, or is given it */
    TO_ALL = 4,
    TO_RECENT = 8, /* it is among the last that kernels were given */
    /* A kernel was given it long ago, or it is large and was only seen inside a struct, where
     * addresses are often left over from the stack. To hash all of those before every launch would
     * cost too much. */
    TO_SOME_KERNELS = 16,
    TO_EARLIER_WORK = 32, /* every exposed region has this */
};

#define TO_EACH_KERNEL (TO_ALL | TO_RECENT)
#define ANY_EXPOSURE (TO_THIS_CALL | TO_GRAPHS | TO_EACH_KERNEL | TO_SOME_KERNELS | TO_EARLIER_WORK)

/* In the slot of an allocation, unless it is a variable or pageable. */
struct region {
    LIST_ENTRY(region) link, exposed_link, hot_link;
    uint64_t address, size;
    uint64_t id; /* in the recording, once it is exposed */
    enum region_kind kind;
    uint64_t context; /* that it may end with, or 0 */
    unsigned exposure;
    unsigned pending; /* copies into it that have yet to end */
    bool scanned;     /* the recording has its contents */
    pthread_t ending; /* the thread whose call may be unmapping it; else 0 */
    bool is_hot;
    bool removed;
    uint64_t *hashes; /* of each block, as the recording has it; NULL until it is exposed */
    char *copy;       /* the same bytes, of some small regions: comparing is quicker than hashing */
};

/* `allocation` is NULL for a variable. */
struct region *host_visible_add(struct allocation *allocation, uint64_t address, uint64_t size,
                                enum region_kind kind);

/* `region` may be NULL. */
void host_visible_remove(struct region *region);

void host_visible_after_fork(void);

/* For a new file, which gets the exposed ones again. */
void host_visible_renew(void);

/* Never a pageable one. */
struct region *host_visible_find(uint64_t address);

/* Counts a copy into it as ended. */
void host_visible_release(struct region *region);

void host_visible_expose(struct region *region, enum exposure exposure);

/* Exposes each region that an aligned word of `bytes` points into, to all work. Device memory is
 * reached too. */
void host_visible_expose_pointers(const void *bytes, size_t size);

/* The same for a kernel's parameters, and to `also`. */
void host_visible_expose_parameters(const void *bytes, const struct parameter_layout *layout,
                                    enum exposure also);

/* For host memory of any kind that a graph's copy reads or writes. */
void host_visible_expose_to_graphs(uint64_t address, uint64_t size);

/* Whether a region with one of those exposures may exist. */
bool host_visible_any(unsigned exposures);

/* Whether one of them is to be scanned for the first time, and a copy has yet to fill it. */
bool host_visible_unsettled(unsigned exposures);

/* Whether managed memory has been exposed. */
bool host_visible_has_managed(void);

/* Records the changes of those regions, if they have up to `max_size` bytes. False if one is
 * ending, and so was left out. */
bool host_visible_scan(unsigned exposures, uint64_t max_size);

/* No scan reads a region that is ending, until the call has returned. One of the two is given. */
void host_visible_mark_ending(struct region *region, const struct cuda_object *owner);

/* Ends this thread's marks, and TO_THIS_CALL if the call had the turn. */
void host_visible_end_call(bool had_turn);

/* ---- scans.c: when the regions are scanned ---- */

/* With `always`, each piece of work that can reach a region is waited for. */
void scans_init(bool always);

/* For a new file. */
void scans_forget(void);

/* Around a call that sends work which is not captured. `reach` has its exposures. */
void scans_before_work(struct recorded_call *current, unsigned reach);
void scans_after_work(struct recorded_call *current);

/* After any call, also one that failed or was left. */
void scans_end_call(struct recorded_call *current);

/* Before a record that replay waits for: a kernel may itself be waiting for a flag of the host's.
 */
void scans_for_signals(void);

/* Around a call in which the program waits. `certain`: all that its record waits for has ended. */
void scans_before_wait(struct recorded_call *current);
void scans_after_wait(const struct recorded_call *current, bool certain);

/* After a call that probably waited for `current->stream`. The driver is asked whether it did. */
void scans_after_likely_wait(struct recorded_call *current);

/* Where the program learns in another way that work has ended: in a callback, at a context's end.
 */
void scans_after_other_wait(bool certain);

/* After a call that has a stream wait for a word of host memory. */
void scans_behind_gate(const struct recorded_call *current, uint64_t id);

/* Whether a stream may still wait so. The host can then write what its work will read. */
bool scans_have_gates(void);

/* Around a graph's host node. True if the second must follow. */
bool scans_before_node(uint64_t node);
void scans_after_node(void);

/* Whether one of its host nodes has already recorded this launch of a graph. */
bool scans_have_recorded(const struct recorded_call *current);

#endif
