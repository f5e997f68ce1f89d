/* What the files of find/ share. */
#ifndef CUPATCH_REPLAY_FIND_INTERNAL_H
#define CUPATCH_REPLAY_FIND_INTERNAL_H

#include "replay/find.h"
#include "replay/find/probe_kernels.h"

struct probed_memory {
    struct given_memory given;
    struct range actual;
    size_t slots[2]; /* of its results, before the launch and after it */
    union probe_result before, after;
};

struct pool_block {
    struct range actual;
    const struct stack *stack;
    uint64_t birth;
};

struct hashed_readbacks ARRAY(struct hashed_readback);

/* One pass. */
struct find_pass {
    /* Given. `judge` gets each launch in order, some time after it was sent. */
    enum find_goal goal;
    bool (*judge)(void *context, const struct probed_launch *launch,
                  const struct probed_memory *memories);
    void *context;
    struct given_memory watched;        /* is probed for each launch, unless its size is 0 */
    struct hashed_readbacks *readbacks; /* gets them, unless it is NULL */

    struct probe_span spans[PROBE_SPANS];
    struct ARRAY(struct pool_block) blocks; /* sorted */
    struct ranges new_tensors;              /* that have yet to be cleared */
    struct ARRAY(struct probed_launch) launches;
    struct ARRAY(struct probed_memory) memories;
    size_t slots_used;
    bool is_launching; /* the last of the launches has had only its first probe */

    /* Of the last work. */
    struct replay_context *last_context;
    void *last_stream;
    bool is_marked; /* its context's event is behind it */
};

/* probes.c: replays once. */
bool search_run(struct find_pass *search, const struct replay *given,
                struct replay_outcome *outcome);

/* memory.c: what a launch is given. Each appends to the search's memories. */

/* It also sets the launch's hashes of the parameters. */
bool memories_of_launch(struct replay *replay, const struct replayed_kernel *kernel,
                        const struct launch_parameters *parameters, struct probed_launch *launch);
void memories_of_any_launch(struct replay *replay);
void memories_add_watched(struct replay *replay, size_t first);

/* readbacks.c: the first of `now` that differs from its counterpart, among those that follow no
 * more than `launches`. It gives the counterpart, or NULL. */
const struct hashed_readback *readbacks_compare(const struct hashed_readbacks *old,
                                                const struct hashed_readbacks *now,
                                                uint64_t launches);

/* kernel_types.c: what a kernel's name says of its data. */

enum float_width {
    FLOATS_16 = 1,
    FLOATS_32 = 2,
    FLOATS_64 = 4,
};

struct kernel_types {
    unsigned floats;   /* a set of widths */
    bool has_integers; /* as elements, and not only as counts */
    bool points_to_int;
};

struct kernel_types kernel_types_of(const char *name);

#endif
