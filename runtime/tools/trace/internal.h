/*
 * CUPATCH_TRACE: what the files of the tool share.
 *
 * A signal handler may leave this code at any instruction, and the thread then writes on. One store
 * makes a record count. Whatever takes more than that is rare, and is done with signals held.
 */
#ifndef CUPATCH_TOOLS_TRACE_INTERNAL_H
#define CUPATCH_TOOLS_TRACE_INTERNAL_H

#include "base/lock.h"
#include "base/signals.h"
#include "base/text.h"
#include "format/trace/layout.h"
#include "model/tool.h"
#include "tools/output/tick_clock.h"

extern __attribute__((visibility("hidden"))) struct tick_clock trace_clock;

static inline uint64_t trace_clock_ticks(void)
{
    return tick_clock_read(&trace_clock);
}

/* ---- store.c: the trace's file. Each thread writes in a block of its own that is mapped from the
 * file, so a kill loses nothing. A full block is copied to the end of the file and used again: that
 * costs a third of what faulting in new pages does, keeps memory bounded, and makes a full disk an
 * error rather than a signal.
 *
 * Until the process claims the file, it is an image in memory, and writers take turns. ---- */

enum store_state {
    STORE_IN_MEMORY, /* every use needs the global lock */
    STORE_IN_FILE,
    STORE_STOPPED,
};

extern __attribute__((visibility("hidden"))) _Atomic enum store_state store_state;

bool store_init(const struct settings *settings, struct error *error);

/* Claims the file, if a call of `function` is a reason to. */
void store_notice(const struct cupatch_function *function);

void store_set_flag(enum trace_flag flag);

/* Whether old records may be given up. */
bool store_is_limited(void);

/* Whether calls that only ask or register are counted in place of being written. */
bool store_has_only_work(void);

/* Whether CUPATCH_STACKS is on; and how many bytes their definitions may take. */
extern __attribute__((visibility("hidden"))) bool store_has_stacks;
uint64_t store_room_for_stacks(void);

/* A new, empty block that lasts, of at most `size` bytes. NULL once the trace has stopped. */
struct trace_block *store_map(enum trace_block_kind kind, uint32_t size, uint64_t sequence);

/* Adds a copy of a block of records to the file. False once the trace has stopped. */
bool store_copy(struct trace_block *block);

/* Protects what the block holds now with a checksum. */
void store_seal(struct trace_block *block);

/* Brings the header's length of a tick up to date. */
void store_calibrate(void);

uint64_t store_nanoseconds(uint32_t ticks);

/* At exit. Unless the trace `is_whole`, it says that it stopped before the program did. */
void store_finish(bool is_whole);

/* For a forked child, in which no block is mapped. */
void store_after_fork(void);

/* A kill may come between any two stores: this one makes those before it count. */
#define PUBLISH(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* ---- thread_writer.c: a writer holds the block in which one thread writes, with no lock. When the
 * thread ends, it passes to the next new one, so short-lived threads cost no more than their
 * records. ---- */

#define WRITER_NAME_SIZE 64

/* No record is longer; it fits the smallest block. */
#define WRITER_LARGEST_RECORD 3072

/* A cudart call has just started, and the driver call that it wraps may share its times. Whatever
 * else starts or ends a call withdraws the offer. */
struct time_offer {
    uint64_t start;
    uint16_t function; /* the number of that driver function; 0 if there is no offer */
};

#define COUNTING_ENTRIES 128

/* What a launch's handle was last found to be. */
struct launched_kernel {
    const void *handle;
    uint32_t version; /* of kernel_names_version */
    uint32_t name;    /* its number; 0 for none */
};

#define LAUNCHED_KERNEL_BITS 8

struct thread_writer {
    struct trace_block *block;
    uint32_t room; /* in the block's body */
    uint8_t depth;
    bool locked;
    bool forked;   /* this process is a child of the one that it wrote for */
    uint64_t base; /* the ticks that the times of records count from */
    uint64_t calls;
    uint64_t launches;       /* for work_is_innermost */
    struct buffer functions; /* the notes of calls.h, by the function's id */
    struct time_offer offer;
    const struct stack *stack; /* of the block's last stack record */
    bool has_stack_record;     /* since its last thread record */
    struct map tallies;
    struct trace_block *tally_block;
    uint32_t thread;
    char name[WRITER_NAME_SIZE];        /* if the program gave one through NVTX */
    uint64_t *counts[COUNTING_ENTRIES]; /* of counts.c's entries; NULL until one is in the file */
    struct launched_kernel kernels[1 << LAUNCHED_KERNEL_BITS]; /* by a hash of the handle */
};

#define own_writer (dispatch_thread.trace_writer)

void writers_init(void);
void writers_after_fork(void);

struct thread_writer *writer_open_slowly(void);
void writer_unlock(struct thread_writer *writer);

/* This thread's writer, or NULL once the trace has stopped. Call no CUDA until it is closed. */
static inline struct thread_writer *writer_open(void)
{
    return store_state == STORE_IN_FILE && own_writer ? own_writer : writer_open_slowly();
}

static inline void writer_close(struct thread_writer *writer)
{
    if (writer->locked)
        writer_unlock(writer);
}

/* Writes a thread record, in a new block unless `size` more bytes fit after it. */
bool writer_restart(struct thread_writer *writer, size_t size);

/* Where the next record goes. */
static inline void *writer_end(const struct thread_writer *writer)
{
    return writer->block->body + writer->block->used;
}

/* Room for a record, with its time filled in, or NULL. `now` moves on if that took long. */
static inline void *writer_reserve(struct thread_writer *writer, size_t size, uint64_t *now)
{
    if (size > writer->room || *now - writer->base > UINT32_MAX) {
        if (!writer_restart(writer, size))
            return NULL;
        *now = writer->base;
    }
    struct trace_record *record = writer_end(writer);
    record->time = (uint32_t)(*now - writer->base);
    return record;
}

static inline void writer_commit(struct thread_writer *writer, struct trace_record *record,
                                 enum trace_record_kind kind, size_t size)
{
    record->size = (uint16_t)size;
    record->kind = (uint8_t)kind;
    record->depth = writer->depth;
    writer->room -= (uint32_t)size;
    PUBLISH(writer->block->used, writer->block->used + (uint32_t)size);
}

/* Adds a record of fixed size, given with its head blank. */
void writer_add(struct thread_writer *writer, enum trace_record_kind kind, const void *record,
                size_t size, uint64_t now);

/* The writer's running total, made if new. But for counted calls, it is NULL unless records may be
 * given up. */
struct trace_tally *writer_tally(struct thread_writer *writer, enum trace_tally_kind kind,
                                 uint32_t key);

/* ---- define.c: writes the definitions that make a trace describe itself, each before the first
 * record that needs it. Things are known by their addresses, so they must last. ---- */

/* Each gives the number to store: 0 for NULL, and once the trace has stopped. Only the first use of
 * a thing takes the lock. */
uint32_t define_text(const char *text);
uint16_t define_function(const struct cupatch_function *function);
uint32_t define_stack(const struct stack *stack);

extern __attribute__((visibility("hidden"))) struct map defined_numbers; /* by address */

/* 0 for a thing that has not been defined. */
static inline uint32_t defined_number(const void *thing)
{
    return (uint32_t)(uintptr_t)map_get(&defined_numbers, (uintptr_t)thing);
}

/* Neither starts a trace for a process that has traced no call. */
void define_memory_error(const struct memory_error *error);
void define_placements(void);

void define_after_fork(void);

/* ---- events.c: what a trace holds besides calls. Each is written by the thread that learns of it.
 * ---- */

/* The stack of what the thread is doing, if the trace has stacks. Ask before opening the writer. */
static inline const struct stack *trace_stack(void)
{
    return store_has_stacks ? stack_here() : NULL;
}

void writer_change_stack(struct thread_writer *writer, const struct stack *stack);

/* Gives the records that follow this stack. */
static inline void writer_set_stack(struct thread_writer *writer, const struct stack *stack)
{
    if (store_has_stacks && (writer->stack != stack || !writer->has_stack_record))
        writer_change_stack(writer, stack);
}

/* `name` lasts. `stack` is NULL for that of the call. */
void trace_add_kernel(const char *name, const struct stack *stack, bool failed, uint64_t now);

void trace_add_span(const struct gpu_span *span);

void trace_add_copy(enum copy_direction direction, uint64_t bytes, bool pageable);

void trace_add_annotation(const struct annotation *annotation);

/* ---- memory.c: the model's events about device memory. ---- */

void trace_add_memory(const struct memory_change *change);
void trace_add_pool(const struct memory_change *made);
void trace_add_block(const struct block_change *change);

#endif
