/*
 * What the files of CUPATCH_MEMCHECK share. An allocation is guarded: it is mapped by itself, with
 * unmapped addresses on both sides. Or it shares the driver's pages. Either way its edges, the
 * bytes just outside it, hold a pattern, which a kernel checks after each launch.
 *
 * "The lock" is this tool's. It is never held across a wait for the GPU, nor while printing.
 */
#ifndef CUPATCH_TOOLS_MEMCHECK_MEMCHECK_H
#define CUPATCH_TOOLS_MEMCHECK_MEMCHECK_H

#include "base/lock.h"
#include "base/ranges.h"
#include "model/tool.h"

/* A NaN in every type of float, -1 as an integer, and no address. */
#define NEW_BYTE 0xffU

#define NO_PLACE UINT32_MAX
#define KEPT_SITES 4

extern struct lock memcheck_lock;

extern struct memcheck_options {
    enum guarded_side side;
    uint64_t alignment;
} memcheck_options;

static inline uint64_t rounded_up(uint64_t bytes, uint64_t step)
{
    return bytes_plus(bytes, step - 1) / step * step;
}

enum guard_state {
    GUARD_LIVE,
    GUARD_FREEING, /* the program has freed it, and work may still be using it */
    GUARD_FREED,
    GUARD_IMPORTED, /* it is another process's */
};

/* An allocation, and what surrounds it. */
struct guard {
    struct range region; /* all its addresses, the unmapped ones too */
    struct range mapped;
    struct range given; /* to the program */
    uint64_t physical;  /* 0 if it shares the driver's pages */
    int device;
    bool is_shared;

    /* With the lock, once it can be found. */
    enum guard_state state;
    bool outlives_context;
    struct edge_table *table; /* of its context; NULL once that has ended */
    uint32_t place;           /* in that */
    uint64_t export_key;      /* 0 unless another process has been given a handle */
    const struct stack *allocated, *freed;
    void *freeing_stream;
    bool is_put_off; /* a wait for it has been given up, and is not tried again */
    bool went_with_context;
    const struct launch_site *sites[KEPT_SITES]; /* that were last given a pointer into it */
    TAILQ_ENTRY(guard) link;                     /* in the list of its state */
};

TAILQ_HEAD(guard_list, guard);

/* ---- guards.c: with the lock ---- */

bool guard_add(struct guard *guard);
void guard_remove(struct guard *guard);
void guard_set_state(struct guard *guard, enum guard_state state);

/* The oldest first. */
struct guard_list *guards_in(enum guard_state state);

/* Of those in a state. */
uint64_t guards_count(enum guard_state state), guards_bytes(enum guard_state state);

/* The one whose region holds the address, or NULL. */
struct guard *guard_at(uint64_t address);

/* The same, if the program may use the address. */
struct guard *guard_holding(uint64_t address);

/* Takes the lock itself, and copies what guard_at gives. False if there is none. */
bool guard_copy(uint64_t address, struct guard *copy);

void guard_note_site(struct guard *guard, const struct launch_site *site);
void guards_after_fork(void);

/* ---- placement.c: a guard's addresses and memory. Its context is current. ---- */

/* Fills the first members, from `device` and the size of `given`. False if there is no room. */
bool placement_make(struct guard *guard, uint64_t alignment);

/* Maps `physical`, of that many bytes, with `offset` of them before `given`. */
bool placement_map(struct guard *guard, uint64_t bytes, uint64_t offset);

/* Gives back its memory; and the addresses of a guarded one. */
void placement_release(struct guard *guard);
void placement_release_addresses(const struct guard *guard);

/* Gives back what is kept for the next allocations. */
void placement_trim(void);

/* From now on, other devices reach all guarded memory. */
void placement_open_to_peers(void);
extern atomic_bool guards_have_peers;

void placement_after_fork(void);

/* ---- edges.c: a context's table of the edges that are checked ---- */

/* It is never freed, and serves no other context. */
struct edge_table {
    struct edge_table *next;
    void *_Atomic context; /* NULL once that has ended */
    void *stream;          /* cupatch's own */
    void *kernel;
    uint64_t address;
    struct mailbox *mailbox;

    /* With the lock. Places that are checked after each launch are taken first. */
    _Atomic uint32_t place_count;
    uint32_t announced; /* how many the device has been told of */
    struct spare_places ARRAY(uint32_t) spare_near, spare_far;
};

extern struct edge_table *_Atomic edge_tables;

/* Made if new. NULL if that fails, which is told once. */
struct edge_table *edge_table_of(struct context *context);

/* As driver_enter_context. False if its context has ended. */
bool edge_table_enter(const struct edge_table *table, int *mode);

bool edges_check_of(struct context *context, struct check_kernel *kernel);

/* With the lock. */
bool edges_take_place(struct edge_table *table, struct guard *guard);
void edges_return_place(struct guard *guard);

/* These send work to a stream, and give the driver's status. The second fills the memory first. */
int edges_enter(const struct guard *guard, void *stream);
int edges_paint(const struct guard *guard, void *stream);
int edges_withdraw(const struct guard *guard);

/* Before the context or the process ends. */
void edges_check_last(struct edge_table *table);
void edges_end(struct edge_table *table);
void edges_after_fork(void);

/* ---- allocations.c ---- */

void allocation_offered(struct cupatch_call *call, const struct allocation *wanted);
void allocation_freeing(struct cupatch_call *call);

/* After each such call, whoever has answered it. */
void allocation_made(const struct cupatch_call *call);
void allocation_freed(const struct cupatch_call *call);

/* Pools may be shared with other processes, so from now on they serve their own allocations. */
void allocations_leave_pools(void);

/* ---- retiring.c: from a free to the release of its addresses ---- */

/* Waits for the device, and unmaps what has been freed. While a stream captures, it does neither.
 * Gives the driver's status. */
int retire_freed(void);

/* The same for a free that waits, and for memory that was imported. */
int retire_for_free(uint64_t address);
int retire_import(uint64_t address);

/* The program has not asked for these waits, and its work may be waiting for the host. So they are
 * given up after a while. The first is for when much is waiting. */
void retire_if_due(void);
void retire_soon(bool is_patient);

/* Releases the addresses of freed memory, beyond its budget or all. */
void retire_addresses(bool all);

void retire_context(struct edge_table *table);
void retire_call_left(void);
void retire_after_fork(void);

/* ---- accesses.c: copies, memsets and launches, before they are sent ---- */

void accesses_check(struct work *work);
void accesses_check_word(struct cupatch_call *call); /* that a stream writes */
void accesses_note_launch(const struct given_launch *launch);

/* ---- errors.c: each gets copies of guards ---- */

void error_in_call(const struct cupatch_call *call, enum memory_error_kind kind, const char *verb,
                   struct range access, const struct guard *guard);

/* `guard` is NULL if no allocation is known there. */
void error_in_free(const struct cupatch_call *call, uint64_t address, const struct guard *guard);
void error_in_edge(const struct check_report *report);
void error_in_fault(int status, const struct given_launch *suspects, size_t count);

/* ---- disguise.c: where a guard must pass for the driver's own allocation ---- */

void disguise_location(const struct cupatch_call *call);
void disguise_physical(struct cupatch_call *call);
void disguise_explain_texture(const struct cupatch_call *call);

/* ---- ipc.c: the driver's handles do not work on mapped memory, so cupatch makes its own ---- */

void ipc_answer(struct cupatch_call *call);
void ipc_after_fork(void);

#endif
