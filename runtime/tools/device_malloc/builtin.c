#include "tools/device_malloc/device_malloc.h"

#include <string.h>

#define MIB ((uint64_t)1 << 20)
#define DEFAULT_POOL (64 * MIB)
#define LARGEST_POOL (16384 * MIB)
#define LARGEST_TRACKED_HEAP (4096 * MIB) /* a larger one shares the table's entries */

int device_read(void *to, uint64_t from, size_t size, void *stream)
{
    int status = cuda.cuMemcpyDtoHAsync_v2(to, from, size, stream);
    return status ? status : cuda.cuStreamSynchronize(stream);
}

int device_write(uint64_t to, const void *from, size_t size, void *stream)
{
    int status = cuda.cuMemcpyHtoDAsync_v2(to, from, size, stream);
    return status ? status : cuda.cuStreamSynchronize(stream);
}

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* CUDA may have yet to set its own heap aside, and the program needs memory too. */
static uint64_t pool_size(uint64_t heap)
{
    size_t spare = 0;
    size_t total = 0;
    if (source_allocator() == ALLOCATOR_STATS || cuda.cuMemGetInfo_v2(&spare, &total) != 0)
        return 0;
    uint64_t wanted = tool_runs(TOOL_DEVICE_HEAP) || heap > DEFAULT_POOL ? heap : DEFAULT_POOL;
    wanted *= source_allocator() == ALLOCATOR_CHECK ? 2 : 1; /* for edges and freed blocks */
    uint64_t share = heap < spare / 4 * 3 ? (spare - heap) / 2 : spare / 8;
    return least(least(wanted, share), LARGEST_POOL);
}

static bool provide_last_words(struct builtin *builtin, struct error *error)
{
    void *host = NULL;
    uint64_t address = 0;
    size_t size = COUNTERS * sizeof *builtin->last_words;
    if (!driver_did(cuda.cuMemHostAlloc(&host, size, CU_MEMHOSTALLOC_DEVICEMAP), "pin memory",
                    error)
        || !driver_did(cuda.cuMemHostGetDevicePointer_v2(&address, host, 0), "map memory", error))
        return false;
    builtin->last_words = memset(host, 0, size);
    builtin->allocator.last_words = (uint64_t *)address;
    return true;
}

static bool provide_sweep(struct builtin *builtin, void *module, struct error *error)
{
    if (source_allocator() != ALLOCATOR_CHECK || builtin->mailbox)
        return true;
    if (!driver_did(cuda.cuModuleGetFunction(&builtin->sweep, module, CHECK_KERNEL_PREFIX "heap"),
                    "load its sweep", error)
        || !(builtin->mailbox = mailbox_open(heap_error_tell, error)))
        return false;
    checks_cover_heap = true;
    builtin->allocator.checks.mailbox = (struct check_report *)builtin->mailbox->device_address;
    return true;
}

static bool provide_memory(struct allocator *allocator, uint64_t heap, void *stream,
                           struct error *error)
{
    uint32_t pages = (uint32_t)(pool_size(heap) / PAGE_BYTES);
    uint64_t tracked = least(heap, LARGEST_TRACKED_HEAP);
    __typeof__(&allocator_lay_out) lay_out =
        source_allocator() == ALLOCATOR_CHECK ? checked_allocator_lay_out : allocator_lay_out;
    uint64_t size = lay_out(&(struct allocator){0}, 0, pages, tracked);
    uint64_t start = 0;
    if (!driver_did(cuda.cuMemAlloc_v2(&start, size), "allocate its memory", error))
        return false;
    lay_out(allocator, start, pages, tracked);
    uint64_t books = (uintptr_t)allocator->pool.books;
    return driver_did(cuda.cuMemsetD8Async(books, 0, start + size - books, stream),
                      "clear its memory", error);
}

bool builtin_provide(struct builtin *builtin, void *module, void *stream, struct error *error)
{
    struct allocator *allocator = &builtin->allocator;
    size_t heap = 0;
    if (!driver_did(cuda.cuCtxGetLimit(&heap, CU_LIMIT_MALLOC_HEAP_SIZE), "ask the heap's size",
                    error))
        return false;
    uint64_t outgrown = (uintptr_t)allocator->pool.pages;
    if (outgrown && (heap == builtin->heap_bytes || builtin_read(builtin, stream).mallocs > 0))
        return true;

    uint64_t variable = 0;
    bool done = (builtin->last_words || provide_last_words(builtin, error))
             && provide_sweep(builtin, module, error)
             && driver_did(cuda.cuModuleGetGlobal_v2(&variable, NULL, module, "cupatch_allocator"),
                           "find its state", error)
             && provide_memory(allocator, heap, stream, error)
             && driver_did(device_write(variable, allocator, sizeof *allocator, stream),
                           "set it up", error);
    builtin->heap_bytes = heap;
    if (done && outgrown)
        cuda.cuMemFree_v2(outgrown);
    return done;
}

struct device_malloc_totals builtin_read(const struct builtin *builtin, void *stream)
{
    struct lone_word words[COUNTERS];
    uint64_t counters = (uintptr_t)builtin->allocator.counters;
    bool lost = !stream || device_read(words, counters, sizeof words, stream) != 0;
    uint64_t counts[COUNTERS];
    for (size_t i = 0; i < COUNTERS; i++)
        counts[i] = lost ? builtin->last_words[i] : words[i].value;

    /* A block whose size was never noted comes back as an unknown one. */
    uint64_t untracked_frees = least(counts[COUNT_UNTRACKED], counts[COUNT_INVALID_FREES]);
    uint64_t frees = counts[COUNT_FREES] + untracked_frees;
    uint64_t gone = counts[COUNT_FAILED] + counts[COUNT_EMPTY] + frees;
    return (struct device_malloc_totals){
        .incomplete = lost || counts[COUNT_UNTRACKED] > 0,
        .mallocs = counts[COUNT_MALLOCS],
        .frees = frees,
        .failed = counts[COUNT_FAILED],
        .bytes = counts[COUNT_BYTES],
        .peak_bytes = counts[COUNT_PEAK_BYTES],
        .leaked_blocks = counts[COUNT_MALLOCS] - least(gone, counts[COUNT_MALLOCS]),
        .leaked_bytes = counts[COUNT_LIVE_BYTES],
        .invalid_frees = counts[COUNT_INVALID_FREES] - untracked_frees,
        .fallbacks = counts[COUNT_FALLBACKS],
        .heap_bytes = builtin->heap_bytes,
        .pool_bytes = (uint64_t)builtin->allocator.pool.page_count * PAGE_BYTES,
    };
}
