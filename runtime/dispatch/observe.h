/* A call's way through a link of observers. It is in line, so that a busy observer can have a copy
 * with its own steps in place of the loops. */
#ifndef CUPATCH_DISPATCH_OBSERVE_H
#define CUPATCH_DISPATCH_OBSERVE_H

#include <errno.h>

#include "dispatch/binding.h"
#include "dispatch/layers.h"
#include "dispatch/link.h"

struct observation {
    struct observed_call observed;
    uint32_t entered;
    uint32_t outer_depth;
    uint64_t scratch[OBSERVER_LIMIT][CUPATCH_SCRATCH_WORDS];
};

/* Field by field: a struct built whole is copied with wide loads, which stall on its own stores. */
static inline void describe(struct cupatch_call *call, const struct link *link, struct frame *frame)
{
    const struct binding *binding = link->binding;
    call->struct_size = sizeof *call;
    call->depth = dispatch_thread.depth;
    call->function = binding->function;
    call->frame = frame;
    call->offsets = binding->offsets;
    call->library = binding->library;
    call->scratch = NULL;
    call->result = 0;
    call->flags = 0;
}

static inline uint64_t pass_on(const struct link *link, const struct frame *frame)
{
    if (link->next->next != &dispatch_dead_end)
        return machine_call(link->next, frame);
    uint64_t result = machine_call_last(link->next, frame);
    dispatch_thread.link = link;
    return result;
}

/* `enter` sets `entered`, for an exception that passes through. */
typedef void observation_step(const struct link *link, struct observation *observation);

__attribute__((always_inline)) static inline uint64_t observe_call(const struct link *link,
                                                                   struct frame *frame,
                                                                   observation_step *enter,
                                                                   observation_step *leave)
{
    struct observation observation;
    struct cupatch_call *call = &observation.observed.call;
    describe(call, link, frame);
    observation.outer_depth = call->depth;
    call->depth -= !link->first_observed;
    dispatch_thread.depth = call->depth + 1;
    frame->observation = &observation;

    if (!dispatch_thread.error_number)
        dispatch_thread.error_number = &errno;
    int *error_number = dispatch_thread.error_number;
    int kept = *error_number;
    enter(link, &observation);
    if (!(call->flags & CUPATCH_SKIPPED)) {
        *error_number = kept;
        call->result = pass_on(link, frame) & link->binding->result_mask;
        kept = *error_number;
    } else if (link->built_in) {
        call->flags &= ~CUPATCH_SKIPPED; /* it answers as CUDA would, outputs and all */
    } else if (frame->outer_link->next == link && frame->outer_link->built_in) {
        frame->outer_frame->observation->observed.call.flags |= CUPATCH_SKIPPED;
    }
    leave(link, &observation);
    dispatch_thread.depth = observation.outer_depth;
    *error_number = kept;
    frame->observation = NULL;
    return call->result;
}

#endif
