/*
 * What the tools that check memory share. Watching sends their kernels after each launch and each
 * node of a graph, in the place of its mark. Those kernels answer through mailboxes.
 */
#ifndef CUPATCH_MODEL_CHECKS_H
#define CUPATCH_MODEL_CHECKS_H

#include "cuda/check_kernels.h"
#include "model/objects.h"

/* ---- sites.c ---- */

/* What a check follows. Equal sites are one record, which lasts. */
struct launch_site {
    const char *kernel; /* NULL if it is none, or has no name */
    const char *words;  /* for it then */
    const struct stack *stack;
    uint32_t number; /* from 1 */
};

/* Each gives NULL if there is none, and without memory. The texts last. */
const struct launch_site *site_of(const char *kernel, const char *words, const struct stack *stack);
const struct launch_site *site_numbered(uint32_t number);

/* NULL also for a node that writes no memory. */
const struct launch_site *site_of_node(void *node);

/* "add(float*), launch 3, from app.c:41 in main()". `launch` may be 0. */
void site_print(struct buffer *text, const struct launch_site *site, uint64_t launch);

/* ---- mailboxes.c ---- */

struct mailbox {
    struct mailbox *next;
    struct check_report *reports;
    uint64_t device_address;
    _Atomic size_t taken;
    void (*_Atomic take)(const struct check_report *report); /* NULL while it is closed */
};

/* For the current context. */
struct mailbox *mailbox_open(void (*take)(const struct check_report *report), struct error *error);

/* When that has ended. It takes NULL. */
void mailbox_close(struct mailbox *mailbox);

/* Hands on the reports that have come. The caller holds no lock that their takers need. */
void mailboxes_collect(void);

/* ---- checks.c ---- */

#define PARAMETER_SOURCE (-1)
#define PARAMETER_DESTINATION (-2)

/* Eight bytes of a launch's parameters that may be an address, or an end of a graph's copy. */
struct passed_pointer {
    uint64_t address;
    int32_t parameter; /* from 0 */
    int32_t offset;    /* within it; -1 if it is all of it */
};

struct passed_pointers ARRAY(struct passed_pointer);

/* "parameter 2 at byte 8, 0x7f0000001000" */
void passed_pointer_print(struct buffer *text, const struct passed_pointer *pointer);

/* A launch or a node, and what it is given. */
struct given_launch {
    const struct launch_site *site;
    const struct passed_pointers *pointers; /* of a graph, those of all its nodes; or NULL */
    uint64_t kernel_number;                 /* as a recording counts; 0 if it is not known */
    bool is_graph;
    bool is_sent; /* next, to this stream. A node is told of when it is new */
    void *stream;
};

#define MAX_CHECKS 2

struct check_kernel {
    void *function;
    unsigned grid;
    uint64_t state;
};

struct check_list {
    size_t count;
    struct check_kernel kernels[MAX_CHECKS];
};

/* A tool that checks memory sets this as it starts. */
extern atomic_bool checks_are_on;

/* A context has code that calls the checked malloc. */
extern atomic_bool checks_cover_heap;

/* Watching calls these, and they ask or tell the tools. The caller holds no lock. */
struct check_list checks_of(struct context *context);
void checks_tell_launch(const struct given_launch *launch);
void checks_tell_fault(int status, const struct given_launch *suspects, size_t count);

/* A tool's own call has met a fault that the program may never see. */
void checks_meet_fault(int status);

/* The launch of that number was sent while another could be running. */
void checks_note_overlap(uint64_t launch);

/* Whether a check after that launch may have seen what another wrote. It takes 0 for any. */
bool checks_may_overlap(uint64_t launch);
#define OVERLAP_ADVICE "other work ran beside it; CUDA_LAUNCH_BLOCKING=1 keeps streams apart"

/* False if one like it has been told of. Else the caller tells of it now. `origin` is anything
 * that stands for where the block was made. */
bool checks_add_error(const struct memory_error *error, const void *origin);

size_t checks_error_count(void);
void checks_count_placement(enum placement placement);
void checks_read_placements(uint64_t placed[PLACEMENTS]);

#endif
