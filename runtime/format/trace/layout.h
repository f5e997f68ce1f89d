/*
 * The bytes of a trace, shared by its writer and its reader; docs/formats.md tells how they
 * fit together. Nothing here may change without a new version. New kinds of block, definition,
 * record and tally need none, since readers skip what they do not know.
 */
#ifndef CUPATCH_FORMAT_TRACE_LAYOUT_H
#define CUPATCH_FORMAT_TRACE_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

#include "summary/summary.h"

#define TRACE_MAGIC "\211CUPTRC\n"
#define TRACE_VERSION 2

/* The header takes one page, and each block a whole number of them. These are the file's own pages,
 * whatever size the machine's have. */
#define TRACE_PAGE 4096U
#define TRACE_LARGEST_BLOCK (16 * TRACE_PAGE)

enum trace_flag {
    TRACE_FINISHED = 1,
    TRACE_STOPPED = 2,
    TRACE_CAPPED = 4,           /* blocks have been given up, so the tallies have the totals */
    TRACE_ONLY_WORK = 8,        /* CUPATCH_TRACE_DETAIL=work */
    TRACE_EVENT_TIMES = 16,     /* some GPU record is from a pair of events */
    TRACE_EXACT_TIMES = 32,     /* some is from CUPTI */
    TRACE_STACKS = 64,          /* CUPATCH_STACKS */
    TRACE_WATCHES_FAULTS = 128, /* CUPATCH_WATCH */
    TRACE_WATCHES_STALLS = 256, /* it had a time */
};

#define TRACE_FILTER_CUT "..."

struct trace_header {
    char magic[8];
    uint32_t version;
    uint32_t checksum; /* of the members from `pid` to `program`, and of the filter's text */
    int32_t pid;
    int32_t rank;
    uint64_t start_unix_ns;
    char host[128];
    char program[256];
    uint64_t tick;   /* in nanoseconds, times 2^32; it gets better as the run goes on */
    uint64_t length; /* the file has been at least this long */
    uint32_t flags;
    uint32_t mapped_blocks; /* how many blocks records have been written in */
    char
        filter[3072]; /* CUPATCH_FILTER, or empty; one that does not fit ends in TRACE_FILTER_CUT */
};

static inline uint64_t trace_ticks_to_ns(uint64_t tick, uint64_t ticks)
{
    return (uint64_t)((unsigned __int128)ticks * tick >> 32);
}

/* ---- Blocks ---- */

#define TRACE_BLOCK_MAGIC 0x4b4c4243U

enum trace_block_kind {
    TRACE_BLOCK_DEFINITIONS = 1,
    TRACE_BLOCK_RECORDS,
    TRACE_BLOCK_TALLIES,
    TRACE_BLOCK_PACKED_RECORDS, /* a copy of a block of records, with its body as one LZ4 block */
};

struct trace_block {
    uint32_t magic;
    uint32_t kind;
    uint32_t size;
    uint32_t used; /* bytes of `body` */
    /* 0, or a count of bytes in the upper half, and in the lower their trace_block_checksum. */
    uint64_t seal;
    uint64_t mapped_at;    /* of records: the offset of the block that they were written in */
    uint64_t sequence;     /* among the blocks with one `mapped_at`, or among definitions */
    uint64_t calls_before; /* in the earlier blocks with its `mapped_at` */
    unsigned char body[];
};

uint32_t trace_header_checksum(const struct trace_header *header);

/* Of `mapped_at`, the members after it, and the first `size` bytes of the body. */
uint32_t trace_block_checksum(const struct trace_block *block, uint32_t size);

/* A packed copy of a block of records, to be sealed and freed. NULL if it would be no smaller. */
struct trace_block *trace_block_pack(const struct trace_block *block);

/* Puts the records in place of a sound, packed body, and counts them in `used`. False if they are
 * damaged. From `block` on there must be this much room. */
bool trace_block_unpack(struct trace_block *block);
#define TRACE_UNPACKING_ROOM ((size_t)2 * TRACE_LARGEST_BLOCK)

/* ---- Definitions. Each kind is numbered from 1 in order, and 0 stands for none. ---- */

#pragma pack(push, 1)

enum trace_definition_kind {
    TRACE_DEFINE_TEXT = 1, /* ends with a NUL */
    TRACE_DEFINE_TYPE,
    TRACE_DEFINE_FUNCTION,
    TRACE_DEFINE_STACK_ENTRY,  /* of format/stack_entries.h, which numbers them */
    TRACE_DEFINE_MEMORY_ERROR, /* nothing refers to these two; as definitions, no limit drops them
                                */
    TRACE_DEFINE_PLACEMENTS,   /* a 64-bit count for each enum placement */
    TRACE_DEFINITION_KINDS,
};

struct trace_definition {
    uint32_t kind;
    uint32_t size; /* of what follows */
};

struct trace_error_definition {
    uint32_t kind; /* enum memory_error_kind */
    uint32_t kernel;
    uint32_t stack;
    uint64_t bytes;
};

/* These mirror the descriptions of <cupatch/abi.h>. Members follow a type or a function. */

struct trace_type_definition {
    uint32_t kind;
    uint32_t name;
    uint32_t size;
    uint32_t count;
    uint32_t target;
};

struct trace_function_definition {
    uint32_t symbol;
    uint32_t name;
    uint32_t api;
    uint32_t flags;
    uint32_t signature;
    uint32_t result;
};

/* Among a function's flags: its calls have the stack of the last stack record. */
#define TRACE_FUNCTION_HAS_STACK 0x80000000U

struct trace_member_definition {
    int64_t value;
    uint32_t name;
    uint32_t type;
    uint16_t direction;
    int16_t length;
};

/* ---- Records ---- */

enum trace_record_kind {
    TRACE_RECORD_THREAD = 1,
    TRACE_RECORD_CALL,
    TRACE_RECORD_ENTER, /* a call record without its end, which a later record may have */
    TRACE_RECORD_RETURN,
    TRACE_RECORD_UNWIND,
    TRACE_RECORD_KERNEL,
    TRACE_RECORD_GPU,
    TRACE_RECORD_MEMORY,
    TRACE_RECORD_COPY,
    TRACE_RECORD_PUSH,
    TRACE_RECORD_POP,
    TRACE_RECORD_START,
    TRACE_RECORD_END,
    TRACE_RECORD_MARK,
    TRACE_RECORD_NEW_THREAD, /* a head alone, after a thread's first thread record */
    TRACE_RECORD_LEFT, /* a head alone: the thread has left its calls of this depth and deeper */
    TRACE_RECORD_FAILURE,
    TRACE_RECORD_STREAM_NAME, /* as a range record, whose id is the stream */
    TRACE_RECORD_STACK,
    TRACE_RECORD_POOL,
    TRACE_RECORD_BLOCK,
    TRACE_RECORD_KINDS,
};

struct trace_record {
    uint16_t size; /* with these members */
    uint8_t kind;
    uint8_t depth;
    uint32_t time; /* in ticks, after the last thread record's `base` */
};

/* Opens every block, and comes again when the thread changes or `time` would overflow. */
struct trace_thread_record {
    struct trace_record head;
    uint64_t base; /* in ticks, from the start of the trace */
    uint32_t thread;
    char name[];
};

/* After a call or a return record come the launch part, if any, and the encoded arguments. */
struct trace_call_record {
    struct trace_record head;
    uint16_t function;
    uint16_t result;
    uint32_t duration; /* in ticks */
};

/* In place of a duration: the call ended with the one around it, whose record is the call before;
 * or, if that is earlier, where the next call started. */
#define TRACE_SHARED_TIMES UINT32_MAX

/* Ends the last call of its depth. */
struct trace_return_record {
    struct trace_record head;
    uint64_t result;
    uint64_t duration;
};

/* A call that a tally has counted, and that then failed. The encoded arguments follow. */
struct trace_failure_record {
    struct trace_record head;
    uint16_t function;
    uint32_t result;
};

/* Stands in for a launch's encoded arguments, unless the launch takes its shape through a pointer.
 * In that case an enter record has only its `name`. */
struct trace_launch_part {
    uint32_t name;
    uint32_t shared_bytes;
    uint32_t grid[3];
    uint32_t block[3];
    uint64_t kernel;
    uint64_t stream;
};

/* Until the next of its kind, it gives their stack to calls, kernels, copies and memory. */
struct trace_stack_record {
    struct trace_record head;
    uint32_t stack;
};

struct trace_kernel_record {
    struct trace_record head;
    uint32_t name;
    uint8_t failed;
};

struct trace_gpu_record {
    struct trace_record head;
    uint64_t age_ns; /* how long before the record the work started */
    uint64_t duration_ns;
    uint64_t context;
    uint64_t stream;
    uint32_t thread;
    uint32_t kernel;
    uint16_t function;
    uint16_t device;
    uint8_t direction; /* enum copy_direction; any other number where it is no copy */
    /* In ticks from the start of the trace, a moment in the call that sent it; 0 if that is not
     * known. A record may end before this member. */
    uint64_t sent;
    uint8_t kind; /* enum cupatch_work_kind; 0 where `function` has to tell */
    uint8_t exact;
    uint32_t stack;
};

struct trace_memory_state {
    uint64_t serial; /* of the change that led to it */
    uint64_t bytes;
    uint64_t peak_bytes;
    uint64_t unfreed_allocations;
    uint64_t unfreed_bytes;
};

enum trace_memory_flag {
    TRACE_MEMORY_LOST = 1,   /* it went with its context, so it stays among the unfreed */
    TRACE_MEMORY_POOL = 2,   /* the allocation has had a pool record */
    TRACE_MEMORY_TENSOR = 4, /* the block is PyTorch's */
};

/* In these three, `origin` is the stack that made the allocation or the block. */

struct trace_memory_record {
    struct trace_record head;
    int64_t change;
    struct trace_memory_state state;
    uint16_t device;
    uint64_t id; /* the allocation's; a record may end before this member */
    uint32_t origin;
    uint8_t flags;
};

/* An allocation gets its first block. From here on its blocks stand for it among the unfreed. */
struct trace_pool_record {
    struct trace_record head;
    uint64_t id;
    int64_t bytes;
    uint32_t origin;
};

struct trace_block_record {
    struct trace_record head;
    int64_t change;
    uint64_t bytes_in_use; /* by the device's blocks, afterwards */
    uint32_t blocks_in_use;
    uint32_t origin;
    uint8_t device;
    uint8_t flags;
};

struct trace_copy_record {
    struct trace_record head;
    uint64_t bytes;
    uint8_t direction;
    uint8_t pageable; /* a record may end before this member */
};

struct trace_range_record {
    struct trace_record head;
    uint64_t id;
    uint32_t domain;
    char text[];
};

#pragma pack(pop)

/* ---- Tallies ---- */

enum trace_tally_kind {
    TRACE_TALLY_CALL = 1, /* by function; `amount` is in ticks */
    TRACE_TALLY_KERNEL,   /* by the text of its name */
    TRACE_TALLY_COPY,     /* by direction; `amount` is in bytes */
    TRACE_TALLY_MEMORY,   /* by device */
    TRACE_TALLY_COUNTED,  /* by function: the `count` of calls that get no call record */
    /* These three are a struct trace_unfreed. */
    TRACE_TALLY_UNFREED,        /* by origin: allocations that are no pools */
    TRACE_TALLY_UNFREED_BLOCKS, /* by origin */
    TRACE_TALLY_BLOCKS,         /* by device */
    TRACE_TALLY_KINDS,
};

/* One thread may free what another made, so only the sum over all tallies has a meaning. */
struct trace_unfreed {
    uint64_t count;
    uint64_t bytes;
    uint64_t peak_bytes; /* this and the next are of a device: the highest counts */
    uint64_t has_tensors;
};

static inline void trace_unfreed_add(struct trace_unfreed *sum, int64_t change)
{
    sum->count += change > 0 ? 1 : UINT64_MAX;
    sum->bytes += (uint64_t)change;
}

static inline void trace_blocks_add(struct trace_unfreed *sum,
                                    const struct trace_block_record *record)
{
    if (!(record->flags & TRACE_MEMORY_LOST))
        trace_unfreed_add(sum, record->change);
    if (sum->peak_bytes < record->bytes_in_use)
        sum->peak_bytes = record->bytes_in_use;
    sum->has_tensors |= (record->flags & TRACE_MEMORY_TENSOR) != 0;
}

struct trace_tally {
    uint32_t kind;
    uint32_t key;
    union {
        struct {
            uint64_t count;
            uint64_t errors;
            uint64_t amount;
            uint64_t timed; /* how many runs on the GPU `gpu_ns` is for */
            uint64_t gpu_ns;
        };
        struct trace_memory_state memory;
        struct trace_unfreed unfreed;
    };
};

#endif
