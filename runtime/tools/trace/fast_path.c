/*
 * The commonest calls, where only the trace stands between the program and CUDA, and it keeps no
 * tallies. This writes what calls.c would in a third of the instructions, and hands over to it at
 * anything unusual. No step here changes errno.
 *
 * Reading the clock is most of what is left. So once a cudart function has proved to be a thin
 * wrapper, the driver call in it reads none: it shares the wrapper's times.
 */
#include "tools/trace/calls.h"

/* A cudart function that took no longer than this around a driver call only wraps it. */
#define THIN_WRAPPER_NS 1000

#define CACHE_LINE ((size_t)64)

#define IN_LINE __attribute__((always_inline)) static inline
#define RARELY(condition) __builtin_expect((condition), 0)

/* ---- Launches ---- */

IN_LINE uint64_t word_at(const struct frame *frame, uint16_t place)
{
    uint64_t word = 0;
    memcpy(&word, (const char *)frame + place, sizeof word);
    return word;
}

IN_LINE void copy_size(void *to, const struct frame *frame, uint16_t place)
{
    memcpy(to, (const char *)frame + place, sizeof(uint32_t));
}

/* The name is stored last, for a thread that is taken away in between. */
__attribute__((noinline)) static uint32_t find_name(struct launched_kernel *kernel,
                                                    const void *handle, bool may_be_stub)
{
    PUBLISH(kernel->name, 0);
    atomic_signal_fence(memory_order_seq_cst);
    kernel->handle = handle;
    kernel->version = (uint32_t)kernel_names_version();
    PUBLISH(kernel->name, defined_number(kernel_settled_name(handle, may_be_stub)));
    return kernel->name;
}

/* 0 unless nothing is left to define, or to ask the driver. */
IN_LINE uint32_t settled_name(struct thread_writer *writer, const struct note *note,
                              const struct frame *frame)
{
    uint64_t handle = word_at(frame, note->places.kernel);
    struct launched_kernel *kernel =
        &writer->kernels[handle * HASH_MULTIPLIER >> (64 - LAUNCHED_KERNEL_BITS)];
    if (RARELY((uintptr_t)kernel->handle != handle || kernel->name == 0
               || kernel->version != (uint32_t)kernel_names_version()))
        return find_name(kernel, (const void *)handle, note->is_cudart);
    return kernel->name;
}

IN_LINE void store_flat_launch(struct trace_launch_part *part, const struct launch_places *places,
                               const struct frame *frame, uint32_t name)
{
    part->name = name;
    copy_size(&part->shared_bytes, frame, places->shared_bytes);
    for (int i = 0; i < 3; i++) {
        copy_size(&part->grid[i], frame, places->grid[i]);
        copy_size(&part->block[i], frame, places->block[i]);
    }
    part->kernel = word_at(frame, places->kernel);
    part->stream = word_at(frame, places->stream);
    /* For the next launch: the driver's locks would wait for stores that miss the cache. */
    __builtin_prefetch((char *)part + 3 * CACHE_LINE, 1);
    __builtin_prefetch((char *)part + 4 * CACHE_LINE, 1);
}

IN_LINE bool can_add_kernel(const struct thread_writer *writer, uint64_t now)
{
    return streams_maybe_capturing == 0 && now - writer->base <= UINT32_MAX
        && sizeof(struct trace_kernel_record) <= writer->room;
}

IN_LINE void add_kernel(struct thread_writer *writer, uint32_t name, uint64_t now)
{
    struct trace_kernel_record *record = writer_end(writer);
    record->head.time = (uint32_t)(now - writer->base);
    record->name = name;
    record->failed = false;
    writer_commit(writer, &record->head, TRACE_RECORD_KERNEL, sizeof *record);
}

/* ---- Any call ---- */

/* What is known of a function when its path is compiled. */
struct call_shape {
    bool is_launch;
    const struct shortcut *shortcut; /* NULL for the note's */
};

IN_LINE const struct shortcut *shortcut_of(struct call_shape shape, const struct note *note)
{
    return shape.shortcut ? shape.shortcut : &note->shortcut;
}

IN_LINE uint32_t size_of(struct call_shape shape, const struct note *note)
{
    return sizeof(struct trace_call_record)
         + (shape.is_launch ? sizeof(struct trace_launch_part)
                            : shortcut_of(shape, note)->whole_size);
}

/* In two stores. The duration is that of a call which shares its times; any other replaces it. */
IN_LINE void store_head(struct trace_call_record *record, uint64_t size, uint64_t depth,
                        uint64_t time, uint16_t function)
{
    uint64_t head = size | TRACE_RECORD_ENTER << 16 | depth << 24 | time << 32;
    uint64_t rest = function | (uint64_t)TRACE_SHARED_TIMES << 32;
    memcpy(record, &head, sizeof head);
    memcpy((char *)record + sizeof head, &rest, sizeof rest);
}

/* Looks at the first call that a cudart call has made, which lies after its record. */
__attribute__((noinline)) static void find_wrapped(struct note *note,
                                                   const struct trace_call_record *outer)
{
    const struct trace_call_record *inner = (const void *)((const char *)outer + outer->head.size);
    if (inner->head.kind == TRACE_RECORD_CALL && inner->head.depth > outer->head.depth
        && inner->duration <= outer->duration
        && store_nanoseconds(outer->duration - inner->duration) <= THIN_WRAPPER_NS)
        note->wrapped = inner->function;
}

__attribute__((noinline, cold)) static uint64_t end_slowly(struct observation *observation,
                                                           uint64_t result)
{
    int kept = errno;
    observation->entered = 1;
    observation->observed.call.result = result & observation->link->binding->result_mask;
    dispatch_exit_observers(observation);
    dispatch_thread.observation = observation->outer;
    errno = kept;
    return observation->observed.call.result;
}

/* False if the call needs calls.c to end it. */
IN_LINE bool end_call(const struct observation *observation, const struct open_call *open,
                      struct call_shape shape, bool shares_times)
{
    uint64_t now = shares_times ? open->start : trace_clock_ticks();
    struct thread_writer *writer = open->writer;
    if (RARELY(writer->forked || (uint32_t)writer->block->sequence != open->sequence
               || now - open->start >= TRACE_SHARED_TIMES))
        return false;

    struct note *note = note_at(writer, observation->link->function_id);
    struct trace_call_record *record = (void *)(writer->block->body + open->offset);
    bool is_innermost = shape.is_launch && writer->launches == open->launches;
    if (RARELY(shape.is_launch
                   ? is_innermost && !can_add_kernel(writer, now)
                   : !shortcut_targets(shortcut_of(shape, note), observation->observed.call.frame,
                                       (unsigned char *)(record + 1))))
        return false;

    if (!shares_times) {
        record->duration = (uint32_t)(now - open->start);
        writer->offer.function = 0;
        if (RARELY(note->is_cudart && !note->wrapped
                   && open->offset + size_of(shape, note) < writer->block->used))
            find_wrapped(note, record);
    }
    writer->depth = open->depth;
    PUBLISH(record->head.kind, TRACE_RECORD_CALL);
    writer->launches += shape.is_launch;
    if (is_innermost)
        add_kernel(writer, ((const struct trace_launch_part *)(record + 1))->name, now);
    return true;
}

__attribute__((noinline)) static const struct stack *set_stack(struct thread_writer *writer)
{
    int kept = errno;
    const struct stack *stack = stack_here();
    writer_set_stack(writer, stack);
    errno = kept;
    return stack;
}

IN_LINE uint64_t make_call(const struct link *link, struct frame *frame,
                           struct thread_state *thread, const struct note *note,
                           struct call_shape shape, bool shares_times)
{
    struct thread_writer *writer = thread->trace_writer;
    const struct stack *stack = RARELY(note->has_stack) ? set_stack(writer) : NULL;
    uint32_t size = size_of(shape, note);
    uint32_t name = shape.is_launch ? settled_name(writer, note, frame) : 0;
    uint64_t start = shares_times ? writer->offer.start : trace_clock_ticks();
    uint64_t time = start - writer->base;
    if (RARELY(size + SHORTCUT_SLACK > writer->room || time > UINT32_MAX
               || writer->depth == UINT8_MAX || (shape.is_launch && name == 0)))
        return dispatch_observe(link, frame);

    struct observation observation;
    struct open_call *open = (struct open_call *)observation.scratch[0];
    struct trace_block *block = writer->block;
    struct trace_call_record *record = writer_end(writer);
    uint32_t used = block->used;
    uint8_t depth = writer->depth;
    *open = open_call_at(writer, start);
    observation.observed.memo.filled = false;
    observation_open(thread, &observation, link, frame);
    observation.stack = stack;

    writer->offer.function = shares_times ? 0 : note->wrapped;
    writer->offer.start = start;
    store_head(record, size, depth, time, note->number);
    if (shape.is_launch)
        store_flat_launch((struct trace_launch_part *)(record + 1), &note->places, frame, name);
    else
        shortcut_arguments(shortcut_of(shape, note), frame, (unsigned char *)(record + 1));
    writer->calls++;
    writer->room -= size;
    PUBLISH(block->used, used + size);
    writer->depth = depth + 1;
    atomic_signal_fence(memory_order_release);
    observation.entered = 1;

    /* Each of these functions returns an enum. */
    uint32_t result = (uint32_t)pass_on_to_last(thread, link, frame);
    observation.entered = 0;
    atomic_signal_fence(memory_order_seq_cst);
    if (RARELY(result != 0 || !end_call(&observation, open, shape, shares_times)))
        return end_slowly(&observation, result);
    atomic_signal_fence(memory_order_release);
    thread->observation = observation.outer;
    return 0;
}

IN_LINE uint64_t trace_call(const struct link *link, struct frame *frame, struct call_shape shape)
{
    struct thread_state *thread = &dispatch_thread;
    const struct thread_writer *writer = thread->trace_writer;
    const struct note *note = note_at_hand(writer, link);
    if (RARELY(!note || !note->is_usual))
        return dispatch_observe(link, frame);
    bool shares_times = writer->offer.function == note->number;

    /* The driver's launch pushes this code out of the cache, so cudart's call and the driver's run
     * one copy. A short call does better with a copy for each. */
    if (shape.is_launch)
        return make_call(link, frame, thread, note, shape, shares_times);
    return shares_times ? make_call(link, frame, thread, note, shape, true)
                        : make_call(link, frame, thread, note, shape, false);
}

static uint64_t trace_flat_launch(const struct link *link, struct frame *frame)
{
    return trace_call(link, frame, (struct call_shape){.is_launch = true});
}

static uint64_t trace_short_call(const struct link *link, struct frame *frame)
{
    return trace_call(link, frame, (struct call_shape){0});
}

/* Most of a framework's calls have one parameter, through which they give a number or a handle. */
#define GETTER(target)                                                                             \
    {                                                                                              \
        .count = 1, .arguments_size = sizeof(void *), .followed = 1,                               \
        .whole_size = sizeof(void *) + sizeof(struct encoded_note) + sizeof(target),               \
        .parameters = {                                                                            \
            {offsetof(struct frame, integers) / sizeof(uint64_t), sizeof(void *), sizeof(target)}  \
        }                                                                                          \
    }

static uint64_t trace_number_getter(const struct link *link, struct frame *frame)
{
    static const struct shortcut shortcut = GETTER(uint32_t);
    return trace_call(link, frame, (struct call_shape){.shortcut = &shortcut});
}

static uint64_t trace_handle_getter(const struct link *link, struct frame *frame)
{
    static const struct shortcut shortcut = GETTER(uint64_t);
    return trace_call(link, frame, (struct call_shape){.shortcut = &shortcut});
}

observed_code *trace_fast_path(const struct cupatch_function *function)
{
    enum call_form form = call_form_of(function);
    if (form == COUNTED_CALL)
        return count_call;
    if (form == ANY_CALL || store_is_limited())
        return NULL;
    if (form == FLAT_LAUNCH)
        return trace_flat_launch;
    if (function->parameter_count != 1 || !function->parameters[0].direction)
        return trace_short_call;
    return function->parameters[0].type->target->size == sizeof(uint32_t) ? trace_number_getter
                                                                          : trace_handle_getter;
}
