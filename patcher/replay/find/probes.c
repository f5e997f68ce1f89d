/* Sends the probes, and keeps the work of all streams in one order. */
#include "replay/find/internal.h"

#include <string.h>
#include <sys/param.h>

#include "base/hash.h"

#define LEAST_SLOTS ((size_t)1 << 16)

/* Enough to fill a large GPU. Below that, a warp gets two tiles. */
#define MAX_BLOCKS 1024
#define BLOCK_BYTES (2 * PROBE_THREADS / 32 * PROBE_TILE)

#define LIBRARY_REACH ((uint64_t)256 << 30)

struct prober {
    void *kernel, *event;
    uint64_t results;
    size_t slot_count;
};

/* The context is idle before its first work, so the load waits for nothing. */
static bool prepare(struct replay *replay)
{
    struct prober *prober = replay->context->prober = calloc(1, sizeof *prober);
    void *module = NULL;
    if (!prober)
        return error_set(replay->error, "out of memory");
    return driver_check("compiling the kernels of --find",
                        drive(cuModuleLoadData, &module, probe_kernels), replay->error)
        && must(replay->error, cuModuleGetFunction, &prober->kernel, module,
                replay->search->goal == FIND_NAN ? NAN_KERNEL : HASH_KERNEL)
        && must(replay->error, cuEventCreate, &prober->event, CU_EVENT_DISABLE_TIMING);
}

/* ---- One piece of work at a time ---- */

/* Before the stream can begin a capture, or end. */
bool find_after_record(struct replay *replay)
{
    struct find_pass *search = replay->search;
    if (!search || !search->last_context || search->is_marked)
        return true;
    search->is_marked = true;
    return must(replay->error, cuEventRecord, search->last_context->prober->event,
                search->last_stream);
}

/* What they held before would pass for inputs. A window has only the memory that it reaches. */
static bool clear_new_tensors(struct replay *replay)
{
    struct find_pass *search = replay->search;
    ARRAY_EACH (tensor, &search->new_tensors) {
        const struct replayed_allocation *last = memory_holder(range_end(*tensor) - 1);
        if (last && memory_holder(tensor->address) && last->recorded.kind != MEMORY_MANAGED
            && last->recorded.kind != MEMORY_HOST
            && !must(replay->error, cuMemsetD8Async, tensor->address, 0, tensor->size,
                     search->last_stream))
            return false;
    }
    array_clear(&search->new_tensors);
    return true;
}

bool find_before_work(struct replay *replay, void *stream)
{
    struct find_pass *search = replay->search;
    if (!search)
        return true;
    if (search->last_context != replay->context) {
        if (!find_collect(replay) || !(replay->context->prober || prepare(replay)))
            return false;
    } else if (search->last_stream != stream
               && !must(replay->error, cuStreamWaitEvent, stream, replay->context->prober->event,
                        0)) {
        return false;
    }
    search->last_context = replay->context;
    search->last_stream = stream;
    search->is_marked = false;
    return clear_new_tensors(replay);
}

/* ---- Probes ---- */

static bool read_results(struct replay *replay)
{
    struct find_pass *search = replay->search;
    const struct prober *prober = search->last_context->prober;
    struct replay_context *current = replay->context;
    struct range used = {prober->results, search->slots_used * sizeof(union probe_result)};
    return context_enter(replay, search->last_context) && find_after_record(replay)
        && must(replay->error, cuEventSynchronize, prober->event)
        && (used.size == 0 || read_device(replay, used, &replay->spare))
        && (!current || context_enter(replay, current));
}

/* Keeps what has been gathered of a launch that has yet to be sent. */
static bool judge_all(struct replay *replay)
{
    struct find_pass *search = replay->search;
    const union probe_result *results = (const void *)replay->spare.data;
    size_t done = 0;
    ARRAY_EACH (launch, &search->launches) {
        struct probed_memory *memories = search->memories.items + done;
        for (size_t i = 0; i < launch->memory_count; i++) {
            memories[i].before = results[memories[i].slots[0]];
            memories[i].after = results[memories[i].slots[1]];
        }
        if (!search->judge(search->context, launch, memories))
            return error_set(replay->error, "out of memory");
        done += launch->memory_count;
    }
    search->memories.count -= done;
    if (search->memories.count > 0)
        memmove(search->memories.items, search->memories.items + done,
                search->memories.count * sizeof *search->memories.items);
    array_clear(&search->launches);
    search->slots_used = 0;
    return true;
}

bool find_collect(struct replay *replay)
{
    return !replay->search || !replay->search->last_context
        || (read_results(replay) && judge_all(replay));
}

bool find_end_context(struct replay *replay)
{
    bool collected = find_collect(replay);
    if (replay->search)
        replay->search->last_context = NULL;
    return collected;
}

/* A fault would take the results with it, so where one is expected they are read at once. */
static bool make_room(struct replay *replay, size_t slots)
{
    struct find_pass *search = replay->search;
    struct prober *prober = replay->context->prober;
    if (search->slots_used + slots > prober->slot_count || replay->index->fault) {
        if (!find_collect(replay))
            return false;
        search->is_marked = false;
    }
    if (slots > prober->slot_count) {
        prober->slot_count = MAX(2 * slots, LEAST_SLOTS);
        if (!must(replay->error, cuMemAlloc_v2, &prober->results,
                  prober->slot_count * sizeof(union probe_result)))
            return false;
    }
    return search->slots_used > 0 || slots == 0
        || must(replay->error, cuMemsetD8Async, prober->results, 0,
                prober->slot_count * sizeof(union probe_result), search->last_stream);
}

/* `side` is 0 before the last launch, and 1 after it. */
static bool send_probes(struct replay *replay, size_t side)
{
    struct find_pass *search = replay->search;
    const struct prober *prober = replay->context->prober;
    size_t end = search->memories.count;
    for (size_t at = end - search->launches.items[search->launches.count - 1].memory_count;
         at < end;) {
        struct probe probe = {.results = prober->results
                                       + search->slots_used * sizeof(union probe_result)};
        CUlaunchConfig config = {0, 1, 1, PROBE_THREADS, 1, 1, .hStream = search->last_stream};
        memcpy(probe.spans, search->spans, sizeof probe.spans);
        for (size_t i = 0; i < PROBE_RANGES && at < end; i++) {
            struct probed_memory *memory = &search->memories.items[at++];
            config.gridDimX += MIN(memory->actual.size / BLOCK_BYTES + 1, MAX_BLOCKS);
            probe.ranges[i] =
                (struct probe_range){memory->actual.address, memory->actual.size, config.gridDimX};
            memory->slots[side] = search->slots_used++;
        }
        if (!must(replay->error, cuLaunchKernelEx, &config, prober->kernel, (void *[]){&probe},
                  NULL))
            return false;
    }
    return true;
}

bool find_before_launch(struct replay *replay, const struct record *record,
                        const struct replayed_kernel *kernel,
                        const struct launch_parameters *parameters)
{
    struct find_pass *search = replay->search;
    if (!search || launches_in(record) == 0)
        return true;
    size_t first = search->memories.count;
    struct probed_launch launch = {replay->outcome->history.launches + 1, launches_in(record),
                                   kernel ? kernel->name : NULL, .stack = record->stack};
    if (kernel) {
        for (size_t i = 0; i < COUNT_OF(record->launch.grid); i++)
            launch.shape = hash_pair(launch.shape, record->launch.grid[i], record->launch.block[i]);
        if (!memories_of_launch(replay, kernel, parameters, &launch))
            return false;
    } else {
        memories_of_any_launch(replay);
    }
    memories_add_watched(replay, first);
    launch.memory_count = search->memories.count - first;
    if (!make_room(replay, 2 * launch.memory_count))
        return false;
    if (search->memories.failed || !array_push(&search->launches, launch))
        return error_set(replay->error, "out of memory");
    search->is_launching = true;
    return send_probes(replay, 0);
}

bool find_after_launch(struct replay *replay)
{
    if (!replay->search || !replay->search->is_launching)
        return true;
    replay->search->is_launching = false;
    return send_probes(replay, 1);
}

/* Addresses differ between two recordings, and parts of them look like NaNs, so the probes leave
 * them out. Those of variables differ even between passes; the driver puts them near the libraries.
 */
static void cover_addresses(struct probe_span spans[PROBE_SPANS], enum find_goal goal)
{
    struct ranges actual = {0};
    size_t split = 0;
    if (goal == FIND_DIVERGENCE)
        array_push(&actual, {(uintptr_t)cuda.cuInit - LIBRARY_REACH, 2 * LIBRARY_REACH});
    addresses_list_reserved(&actual);
    ranges_merge(&actual);
    for (uint64_t i = 1, widest = 0; i < actual.count; i++) {
        if (actual.items[i].address - range_end(actual.items[i - 1]) > widest) {
            widest = actual.items[i].address - range_end(actual.items[i - 1]);
            split = i;
        }
    }
    for (size_t i = 0; i < actual.count; i++) {
        struct probe_span *span = &spans[i >= split];
        span->address = span->size ? span->address : actual.items[i].address;
        span->size = range_end(actual.items[i]) + 1 - span->address;
    }
    array_free(&actual);
}

bool search_run(struct find_pass *search, const struct replay *given,
                struct replay_outcome *outcome)
{
    struct replay replay = *given;
    replay.search = search;
    outcome->repeats++;
    cover_addresses(search->spans, search->goal);
    bool done = replay_run(&replay, outcome);
    if (done && search->readbacks && search->readbacks->failed)
        done = error_set(given->error, "out of memory");
    array_free(&search->blocks);
    array_free(&search->new_tensors);
    array_free(&search->launches);
    array_free(&search->memories);
    return done;
}
