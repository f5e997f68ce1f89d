/* The totals of a run, and their printing as a table or as JSON. */
#ifndef CUPATCH_SUMMARY_SUMMARY_H
#define CUPATCH_SUMMARY_SUMMARY_H

#include "base/array.h"
#include "base/json.h"
#include "base/map.h"
#include "stacks/places.h"
#include "summary/error_kinds.h"

/* holders.c: which lines of the source hold device memory. */

/* The allocations, or the blocks, that one stack has made; once they are ranked, one place. */
struct holder {
    const struct stack *stack;
    const struct place *place; /* NULL where no frame is the user's own */
    bool of_blocks;
    uint64_t count;
    uint64_t bytes;
};

struct holders ARRAY(struct holder);

/* Leaves one for each place and kind, the largest first. It may read objects from disk. */
void holders_rank(struct holders *holders);

/* "allocation", "block" or "tensor". */
const char *holder_noun(bool of_blocks, bool are_tensors);

/* Gives a line of unescaped text for each of the first few, one for the others, and one for the
 * part of `total` that none of them has: that is a pool's. */
void holders_describe(const struct holders *holders, size_t most, uint64_t total, bool are_tensors,
                      void (*take)(void *context, const char *line), void *context);

/* Writes the first few into an open array. */
void holders_print_json(struct json *json, const struct holders *holders, size_t most);

/* memory_totals.c: what a run did with device memory, and its printing. docs/memory.md says what
 * each figure means. */

#define MEMORY_DEVICES 64

/* Traces store these numbers. They are those of cudaMemcpyKind. */
enum copy_direction {
    COPY_HOST_TO_HOST,
    COPY_HOST_TO_DEVICE,
    COPY_DEVICE_TO_HOST,
    COPY_DEVICE_TO_DEVICE,
    COPY_DIRECTIONS,
};

/* Its name in JSON. */
const char *copy_direction_key(enum copy_direction direction);

/* "host to device". */
const char *copy_direction_words(enum copy_direction direction);

struct device_memory {
    uint64_t bytes; /* held now */
    uint64_t peak_bytes;
    /* What the program has not freed: it is held now, or went away with its context. */
    uint64_t unfreed_allocations;
    uint64_t unfreed_bytes;
};

/* The same for the blocks that pools hand out from that memory. */
struct device_blocks {
    uint64_t peak_bytes;
    uint64_t unfreed_blocks;
    uint64_t unfreed_bytes;
};

struct copy_totals {
    uint64_t count;
    uint64_t bytes;
    uint64_t gpu_ns; /* 0 unless it was measured */
};

struct memory_totals {
    struct device_memory devices[MEMORY_DEVICES];
    struct device_blocks blocks[MEMORY_DEVICES];
    struct copy_totals copies[COPY_DIRECTIONS];
    struct holders leaks; /* ranked; summary_free frees them */
    bool knows_leaks;     /* stacks were kept */
    bool has_tensors;     /* blocks are PyTorch's */
    bool before_exit;     /* from a trace that ends early, so what is unfreed need not be a leak */
    bool of_selection;    /* from a part of a trace, of which the same is true */
};

/* Appends what `print` makes of `value`, right-aligned in a column of a table. */
void summary_print_cell(struct buffer *out, int width, void (*print)(struct buffer *, uint64_t),
                        uint64_t value);

/* Adds the totals of another process. A peak is that of the process that had the highest. */
void memory_totals_add(struct memory_totals *sum, const struct memory_totals *more);

/* Prints nothing where there was no allocation and no copy. */
void memory_totals_print_table(struct buffer *out, const struct memory_totals *totals);

/* Writes "memory", "leaks" and "copies" into an open object. */
void memory_totals_print_json(struct json *json, const struct memory_totals *totals);

/* device_malloc.c: the totals that the built-in allocators report. */

enum device_allocator {
    ALLOCATOR_OFF,
    ALLOCATOR_STATS,
    ALLOCATOR_POOL,
    ALLOCATOR_CHECK,
    ALLOCATOR_FILE,
};

/* Sums over contexts; a peak or a size is the largest. docs/device-malloc.md explains each. */
struct device_malloc_totals {
    enum device_allocator allocator; /* nothing is printed for ALLOCATOR_OFF */
    bool incomplete;
    uint64_t mallocs;
    uint64_t frees;
    uint64_t failed;
    uint64_t bytes;
    uint64_t peak_bytes;
    uint64_t leaked_blocks;
    uint64_t leaked_bytes;
    uint64_t invalid_frees;
    uint64_t fallbacks;
    uint64_t heap_bytes;
    uint64_t pool_bytes;
    uint64_t modules;
    uint64_t modules_not_rebound;
};

void device_malloc_add(struct device_malloc_totals *sum, const struct device_malloc_totals *more);
void device_malloc_print_table(struct buffer *out, const struct device_malloc_totals *totals);

/* Writes "device_malloc" into an open object. */
void device_malloc_print_json(struct json *json, const struct device_malloc_totals *totals);

/* memcheck.c: what the checks of memory have found. */

struct memory_error {
    enum memory_error_kind kind;
    const char *kernel;        /* NULL if it was a call, or is not known */
    const struct stack *stack; /* of the launch or the call */
    uint64_t bytes;            /* of the block; 0 if that is not known */
};

/* What became of the program's allocations. Traces store these numbers. */
enum placement {
    PLACED_GUARDED,
    PLACED_SHARED,
    PLACED_UNGUARDED,
    PLACEMENTS,
};

struct heap_leak {
    const char *kernel; /* or NULL */
    const struct place *place;
    uint64_t blocks, bytes;
};

struct memcheck_totals {
    bool is_on;
    uint64_t placed[PLACEMENTS];
    struct ARRAY(struct listed_error {
        enum memory_error_kind kind;
        const char *kernel;
        const struct place *place;
        uint64_t bytes;
    }) errors;
    struct heap_leaks ARRAY(struct heap_leak) heap_leaks;
};

struct summary;

/* "use after free". */
const char *memory_error_words(enum memory_error_kind kind);

/* Both copy what they keep. */
void memcheck_add_error(struct summary *summary, const struct memory_error *error);
void memcheck_add(struct summary *sum, const struct memcheck_totals *more);

/* "2 errors; of 12 allocations, ...", with no end of line. */
void memcheck_describe(struct buffer *out, size_t errors, const uint64_t placed[PLACEMENTS]);

/* It lists the first few errors. */
void memcheck_print_table(struct buffer *out, const struct memcheck_totals *totals, size_t most);

/* Writes "memcheck" into an open object. */
void memcheck_print_json(struct json *json, const struct memcheck_totals *totals);

/* summary.c: a row for each function and kernel, beside the totals above. Start from {0}. */

/* The name under which launches of a kernel with no known name are counted. */
#define SUMMARY_UNNAMED_KERNEL "(unknown)"

struct summary_row {
    const char *name; /* a symbol, or a mangled kernel name */
    uint64_t count;
    uint64_t errors;
    uint64_t total_ns;
    uint64_t timed; /* how many runs on the GPU `gpu_ns` is for: of a kernel, a copy or a graph */
    uint64_t gpu_ns;
    bool unknown; /* a function that is not in the tables: it is only counted */
    bool counted; /* CUPATCH_TRACE_DETAIL=work has counted its calls, and not timed them */
};

struct summary {
    struct map names;
    struct map calls;
    struct map kernels;
    struct memory_totals memory;
    struct device_malloc_totals device_malloc;
    struct memcheck_totals memcheck;
    struct summary_row spare; /* takes what there is no memory for */
};

/* The row to add to, made if new. The name is copied. */
struct summary_row *summary_call(struct summary *summary, const char *symbol);
struct summary_row *summary_kernel(struct summary *summary, const char *name);

/* For qsort. */
int summary_rows_by_name(const void *left, const void *right);

void summary_print_table(struct buffer *out, const struct summary *summary);

/* Writes its members into an open object. */
void summary_print_json(struct json *json, const struct summary *summary);

void summary_free(struct summary *summary);

#endif
