/*
 * The layout of a recording, shared by its writer and its reader; docs/formats.md tells
 * how it may grow. Numbers are little-endian, and none of them ever changes its meaning.
 */
#ifndef CUPATCH_FORMAT_RECORDING_LAYOUT_H
#define CUPATCH_FORMAT_RECORDING_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "generated/driver.h"
#include "stacks/stack.h"

#define RECORDING_MAGIC "CUPREC\r\n"
#define RECORDING_VERSION 2

#define RECORDING_PIECE ((size_t)1 << 20) /* data is cut, hashed and compressed in such pieces */
#define RECORDING_INLINE 256              /* data up to this size lies in its record */
#define RECORDING_CHUNK_LIMIT ((size_t)64 << 20)
#define RECORDING_MAX_WORDS 32
#define RECORDING_MAX_PARAMETERS 32768 /* bytes, for one kernel */
#define RECORDING_FINISHED UINT64_MAX

/* The tail follows: the newest records, written through a mapping so that a crash loses none. */
struct recording_header {
    char magic[8];
    uint32_t version;
    uint32_t tail_capacity;
    _Atomic uint64_t tail; /* its state, or FINISHED */
};

/* The state is one word, so that a crash cannot part a record from its check. From the lowest bit:
 * the tail's size in words, the low bits of the number of record chunks before it, and a check. */
#define TAIL_WORDS_BITS 13
#define TAIL_CHUNKS_BITS 19

static inline size_t tail_size(uint64_t state)
{
    return state % (1U << TAIL_WORDS_BITS) * sizeof(uint64_t);
}

static inline uint64_t tail_chunks(uint64_t state)
{
    return (uint32_t)state >> TAIL_WORDS_BITS;
}

enum chunk_kind {
    CHUNK_RECORDS = 1,
    CHUNK_DATA,
};

struct recording_chunk {
    uint32_t kind;
    uint32_t stored; /* a zstd frame, unless it equals `size` */
    uint32_t size;
    uint32_t check; /* of this struct, with 0 here */
    uint64_t hash;  /* XXH3 of the unpacked bytes */
};

/* The words follow, then the bytes, padded to a whole word. */
struct record_head {
    uint16_t type;
    uint16_t words;
    uint32_t size;
};

enum record_type {
    RECORD_END = 1,
    RECORD_GAP,
    RECORD_FAULT,
    RECORD_DEVICE,
    RECORD_NAME,
    RECORD_MODULE,
    RECORD_UNLOAD,
    RECORD_KERNEL,
    RECORD_ATTRIBUTES,
    RECORD_VARIABLE,
    RECORD_ALLOCATE,
    RECORD_FREE,
    RECORD_CONTEXT_END,
    RECORD_COPY,
    RECORD_RESULT,
    RECORD_HOST_WRITE,
    RECORD_HOST_READ,
    RECORD_LAUNCH,
    RECORD_GRAPH_LAUNCH,
    RECORD_WAIT,
    RECORD_CALLBACK,
    RECORD_CALLBACK_BEGIN,
    RECORD_CALLBACK_END,
    RECORD_CALL,
    RECORD_HINT,
    RECORD_CONTEXT,      /* the records that follow are made in this one */
    RECORD_TIME,         /* nanoseconds since the first record */
    RECORD_ADDED_WAIT,   /* bytes: why the recorder waited where the program did not */
    RECORD_HOST_VISIBLE, /* a range whose changes are recorded from now on */
    RECORD_HOST_HIDDEN,  /* and no longer */
    RECORD_HOST_CHANGE,  /* what such memory holds now, whoever wrote it */
    RECORD_HOST_CHECK,   /* after a wait: all of its changes are in, and the program may read it */
    RECORD_SHARED_VARIABLE,
    RECORD_GATE,           /* the next work waits for a word of host memory */
    RECORD_GATE_PASSED,    /* with the same number */
    RECORD_ZERO_WRITE,     /* bytes: the address and size of each range that is set to zeros */
    RECORD_ZERO_READ,      /* and of each that must hold them */
    RECORD_LAUNCH_CHANGES, /* only in the file: the reader gives a LAUNCH for it */
    RECORD_NODE,           /* a piece of a graph's work, until another takes its place */
    RECORD_BLOCK,          /* a pool hands it out, or takes it back */
    RECORD_RANGE,          /* bytes: the name of an NVTX range that begins; none if one ends */
    RECORD_WINDOW,         /* the file starts in the middle of a run, after this many launches */
    RECORD_LAUNCH_ROUND,   /* only in the file: see launch_changes.h */
    RECORD_TYPE_END,
    RECORD_OPTIONAL = 0x8000,             /* a reader passes over unknown types from here on */
    RECORD_STACK_ENTRY = RECORD_OPTIONAL, /* bytes: one of format/stack_entries.h */
    RECORD_STACK, /* its number: the calls that follow have it. The reader gives neither type. */
};

enum record_flag {
    RECORD_CAPTURED = 1,     /* it went into a graph, and did not run */
    RECORD_COOPERATIVE = 2,  /* of a launch */
    RECORD_BLOCKING = 4,     /* of a copy */
    RECORD_IN_STEP = 8,      /* of a graph launch: CALLBACK_BEGIN and _END follow for host nodes */
    RECORD_STOPS = 16,       /* of a gap: what came before may wait for the program for ever */
    RECORD_PINNED = 32,      /* of a copy: the call returned without waiting for the stream */
    RECORD_LISTED = 64,      /* of a graph launch: the NODEs before it have all of its work */
    RECORD_UNBUILT = 128,    /* and no recorded call has made the graph */
    RECORD_HAS_EVENTS = 256, /* and its nodes that record or wait for events are left out */
};

enum check_flag {
    CHECK_CERTAIN = 1,      /* all that the last wait in the file waits for had ended */
    CHECK_AT_HOST_NODE = 2, /* the graph that was launched last has come to a host node */
};

/* In place of a stream, in a WAIT. Stream 0 is the legacy one; a thread's own is 4n + 2. */
#define RECORD_ALL_STREAMS UINT64_MAX /* of the context */
#define RECORD_ALL_CONTEXTS (UINT64_MAX - 1)

#define RECORD_JIT_OPTIONS 20

/* Bytes: the image, as data. Its parts follow it, as cubin/whole_image.h joins them. */
struct record_module {
    uint64_t id, size, is_library, option_count;
    uint64_t options[RECORD_JIT_OPTIONS]; /* CUjit_option << 32 | its value */
    uint64_t part_count;
};

struct record_kernel {
    uint64_t id, module, name;
    uint64_t parameters; /* how many it takes, plus 1; 0 if the file does not say */
};

/* The run of CUfunction_attribute that is recorded. Those before it cannot be set. */
#define RECORD_FIRST_ATTRIBUTE CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
#define RECORD_ATTRIBUTE_COUNT 8

struct record_attributes {
    uint64_t kernel;
    uint64_t values[RECORD_ATTRIBUTE_COUNT];
};

struct record_variable {
    uint64_t module, name, address, size;
    uint64_t of_library; /* cuLibraryGetManaged finds it, and its module may not */
};

/* Before the MODULE of a swapped kernel: one of its variables stands for one of the owner's. The
 * image is to be bound to that address, or a constant to be copied before each launch. */
struct record_shared_variable {
    uint64_t module, name, owner, owner_name, size, is_constant;
};

enum memory_kind {
    MEMORY_DEVICE,
    MEMORY_POOL,
    MEMORY_GRAPH,
    MEMORY_HOST,
    MEMORY_MANAGED,
    MEMORY_MAPPED, /* the range of a cuMemMap, which follows as a call */
    MEMORY_KIND_COUNT,
};

/* For ALLOCATE and FREE. */
struct record_memory {
    uint64_t address, size, kind, context, stream, flags;
};

enum side_kind {
    SIDE_DEVICE,
    SIDE_ARRAY,
    SIDE_HOST,
};

/* x counts bytes. The host's side has no layout: its rows are stored end to end. */
struct copy_side {
    uint64_t kind, place, x, y, z, pitch, height;
};

/* Bytes: the data, if from the host. If to the host, a RESULT that names `readback` follows. */
struct record_copy {
    uint64_t stream, flags, readback, width, height, depth;
    struct copy_side from, to;
};

/* For RESULT and HOST_READ. Bytes: the data. */
struct record_data {
    uint64_t place; /* the readback's number, or the address */
    uint64_t size;
};

/* For HOST_VISIBLE and HOST_HIDDEN; and with data, for HOST_WRITE and HOST_CHANGE. */
struct record_host_data {
    struct record_data data;
    uint64_t range; /* the number of the host-visible range; a HOST_WRITE may have 0 */
};

#define RECORD_LAUNCH_ATTRIBUTE 72
_Static_assert(sizeof(CUlaunchAttribute) == RECORD_LAUNCH_ATTRIBUTE, "it is stored as it is");

/* Bytes: that many CUlaunchAttribute, then the parameters as the kernel gets them. */
struct record_launch {
    uint64_t kernel, stream, flags, grid[3], block[3], shared_bytes, attribute_count;
};

/* Bytes: the name of each kernel that it runs, as a uint32_t. */
struct record_graph_launch {
    uint64_t graph, stream, flags;
    uint64_t node_count; /* if it is listed */
};

struct record_memset {
    uint64_t address, pitch, value, value_size, width, height; /* the width counts values */
};

enum node_kind {
    NODE_IDLE, /* it is disabled, or only allocates or frees */
    NODE_LAUNCH,
    NODE_COPY,
    NODE_MEMSET,
};

/* Nodes can run in the order of their places. Bytes: those of a LAUNCH. */
struct record_node {
    uint64_t graph, place, kind;
    union {
        struct record_launch launch;
        struct record_copy copy;
        struct record_memset memset;
    };
};

enum block_event {
    BLOCK_NEW,
    BLOCK_ENDED,
    BLOCK_OLD, /* it was handed out before the window */
};

struct record_block {
    uint64_t address, size, event;
    uint64_t is_tensor; /* so the program expects nothing of its first contents */
};

struct record_range {
    uint64_t ends;
    uint64_t key; /* an end has that of its beginning; ranges that share one are nested */
};

struct record_gate {
    uint64_t id, stream;
};

struct record_callback {
    uint64_t stream;
    uint64_t node; /* its number, if it was captured */
};

#define RECORD_MAX_ARGUMENTS 16

/* A pointer that is followed holds an offset into the bytes, where a word before gives the size. */
struct record_call {
    uint64_t symbol, result;
    uint64_t arguments[RECORD_MAX_ARGUMENTS];
};

/* Bytes: its name. */
struct record_device {
    uint64_t architecture, driver_version;
};

/* A record as it is read. Words that the file lacks are 0. */
struct record {
    enum record_type type;
    union {
        uint64_t words[RECORDING_MAX_WORDS];
        uint64_t value; /* of the types that have one word */
        struct record_device device;
        struct record_module module;
        struct record_kernel kernel;
        struct record_attributes attributes;
        struct record_variable variable;
        struct record_shared_variable shared_variable;
        struct record_memory memory;
        struct record_copy copy;
        struct record_data data;
        struct record_host_data host;
        struct record_launch launch;
        struct record_graph_launch graph_launch;
        struct record_node node;
        struct record_block block;
        struct record_range range;
        struct record_callback callback;
        struct record_gate gate;
        struct record_call call;
    };
    const char *bytes; /* aligned to a word */
    size_t size;
    const struct stack
        *stack; /* of the call that it stands for, or NULL; it lasts with the reader */
};

static inline bool record_may_have_stack(enum record_type type)
{
    return type == RECORD_LAUNCH || type == RECORD_GRAPH_LAUNCH || type == RECORD_COPY
        || type == RECORD_WAIT || type == RECORD_ALLOCATE || type == RECORD_FREE
        || type == RECORD_CALL || type == RECORD_NODE || type == RECORD_BLOCK;
}

static inline size_t recording_padded(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

static inline size_t record_length(struct record_head head)
{
    return sizeof head + head.words * sizeof(uint64_t) + recording_padded(head.size);
}

#endif
