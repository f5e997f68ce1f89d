/*
 * The calls in a trace. A call's record is written as it starts, with room for as long an encoding
 * as its function had last time, and is completed in place when it returns. Only if that guess was
 * wrong, or the record has left the block meanwhile, does the end get a record of its own.
 */
#ifndef CUPATCH_TOOLS_TRACE_CALLS_H
#define CUPATCH_TOOLS_TRACE_CALLS_H

#include "api/shortcut.h"
#include "cuda/launch.h"
#include "dispatch/observe.h"
#include "tools/trace/internal.h"

/* ---- notes.c: what a writer has worked out about each function. ---- */

enum call_form {
    ANY_CALL,
    SHORT_CALL,   /* it has a shortcut */
    FLAT_LAUNCH,  /* its arguments are the whole launch, so it needs no encoding */
    COUNTED_CALL, /* it gets a record only if it fails */
};

struct note {
    struct trace_tally *tally;
    uint16_t number;    /* 0 until its first call */
    uint16_t rest_size; /* of its record, after the fixed members */
    uint16_t wrapped;   /* the number of the driver function that it shares its times with, or 0 */
    uint8_t form;
    bool is_usual; /* the fast path can write its records */
    bool is_cudart;
    bool has_stack;
    bool is_plain;    /* it runs no kernel */
    bool has_targets; /* its encoding can hold more than the arguments */
    union {
        struct shortcut shortcut;
        struct launch_places places;
    };
};

enum call_form call_form_of(const struct cupatch_function *function);

/* By the function's id. Notes move when one is added. */
static inline struct note *note_at(const struct thread_writer *writer, uint32_t id)
{
    return (struct note *)writer->functions.data + id;
}

/* NULL before the writer's first call of the function. */
static inline struct note *note_if_known(const struct thread_writer *writer, uint32_t id)
{
    bool known = id * sizeof(struct note) < writer->functions.size && note_at(writer, id)->number;
    return known ? note_at(writer, id) : NULL;
}

/* The same for a fast path. It is also NULL unless the writer can be used without opening it, and
 * only the real function follows. */
static inline struct note *note_at_hand(const struct thread_writer *writer, const struct link *link)
{
#ifdef __SANITIZE_THREAD__
    (void)link->binding; /* it cannot see that the stub has read the slot with acquire order */
#endif
    bool is_ready = writer && store_state == STORE_IN_FILE && link_is_last_but_one(link);
    return is_ready ? note_if_known(writer, link->function_id) : NULL;
}

/* NULL without memory, and once the trace has stopped. */
struct note *note_add(struct thread_writer *writer, const struct cupatch_call *call);

static inline size_t launch_part_size(const struct cupatch_function *function)
{
    return function->flags & CUPATCH_LAUNCH ? sizeof(struct trace_launch_part) : 0;
}

/* ---- counts.c: calls that are only counted. ---- */

/* Stands for the observer, in a link that has no other. */
uint64_t count_call(const struct link *link, struct frame *frame);

/* The `entry` of struct fast_paths. */
cupatch_code count_entry(const struct link *link);

/* For one that has returned. */
void count_add_failure(const struct cupatch_call *call);

/* ---- endings.c: the end of any call, however it went. ---- */

struct open_call {
    struct thread_writer *writer; /* NULL if it is left out */
    uint64_t start;
    uint64_t launches;
    uint32_t sequence;
    uint16_t offset;
    uint8_t depth;
} __attribute__((may_alias));

_Static_assert(sizeof(struct open_call) <= CUPATCH_SCRATCH_WORDS * sizeof(uint64_t),
               "an open call waits in the scratch words");

/* For the record that comes next. */
static inline struct open_call open_call_at(struct thread_writer *writer, uint64_t start)
{
    return (struct open_call){
        .writer = writer,
        .start = start,
        .launches = writer->launches,
        .sequence = (uint32_t)writer->block->sequence,
        .offset = (uint16_t)writer->block->used,
        .depth = writer->depth,
    };
}

void end_any_call(const struct open_call *open, const struct cupatch_call *call, uint64_t now);

static inline void store_launch(struct trace_launch_part *part, const struct cupatch_launch *launch)
{
    part->name = define_text(launch->name);
    part->shared_bytes = launch->shared_bytes;
    memcpy(part->grid, launch->grid, sizeof part->grid);
    memcpy(part->block, launch->block, sizeof part->block);
    part->kernel = (uintptr_t)launch->kernel;
    part->stream = (uintptr_t)launch->stream;
}

/* ---- calls.c: the two steps of an observer. ---- */

void trace_call_enter(void *context, struct cupatch_call *call);
void trace_call_exit(void *context, struct cupatch_call *call);

/* ---- fast_path.c ---- */

/* What does both steps in one piece, in a link that has no other observer; or NULL. */
observed_code *trace_fast_path(const struct cupatch_function *function);

#endif
