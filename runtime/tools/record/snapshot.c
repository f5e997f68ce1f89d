/*
 * Stores the device memory that is older than a window. Until work is given an address in an
 * allocation, nothing changes it. So it is read only then, and one that the window never reaches
 * stays out of the file. Any aligned word counts as an address: in parameters, uploads,
 * host-visible memory, variables and the memory that has been stored.
 */
#include "base/lock.h"
#include "cuda/zeros.h"
#include "tools/record/modules.h"

#define CHUNK ((uint64_t)32 << 20)

/* Mappings that are no further apart may be one range to the program. */
#define LARGEST_HOLE ((uint64_t)32 << 20)

/* Smaller allocations share pages. Were one left out by mistake, replay would not fault on it, but
 * quietly read other data. */
#define GPU_PAGE ((uint64_t)2 << 20)

static bool keeps_all;

struct old_memory {
    struct range range;
    uint64_t serial, context;
    const struct stack *stack;
    uint64_t physical; /* the serial of what is mapped there, or 0 */
    enum memory_kind kind;
    int device;
    bool is_reached, has_ended;
    bool has_parts; /* all else of it holds zeros */
    size_t first_part, part_count;
};

static struct snapshot {
    struct ARRAY(struct old_memory) memories; /* sorted */
    struct ranges parts;
    struct range span; /* of their addresses, the ends included; empty once all are reached */
    size_t unreached;
    struct ARRAY(struct old_memory *) queue;
    uint64_t mark; /* the serial of the newest old object */

    /* Whoever sends work waits for this, since the memory may be that work's too. */
    struct lock saving;
    bool is_saving;
    void *stream;
    char *staging;
} snapshot;

static void reach(struct old_memory *memory);

/* ---- The list ---- */

void snapshot_init(bool keeps_unreached)
{
    keeps_all = keeps_unreached;
}

void snapshot_clear(void)
{
    array_clear(&snapshot.memories);
    array_clear(&snapshot.parts);
    array_clear(&snapshot.queue);
    snapshot.span.size = snapshot.unreached = 0;
}

static void add_memory(const struct allocation *allocation)
{
    enum memory_kind kind = allocation->kind == CUPATCH_MEMORY_MAPPED ? MEMORY_MAPPED
                          : allocation->kind == CUPATCH_MEMORY_GRAPH  ? MEMORY_GRAPH
                          : allocation->kind == CUPATCH_MEMORY_POOL   ? MEMORY_POOL
                                                                      : MEMORY_DEVICE;
    bool is_host_visible = allocation->object.slots[TOOL_RECORD] != NULL;
    if (allocation->space == SPACE_ADDRESSES && allocation->findable && allocation->bytes > 0
        && !is_host_visible)
        array_push(&snapshot.memories,
                   {{allocation->start, allocation->bytes},
                    allocation->object.serial,
                    context_named(allocation->context),
                    allocation->stack,
                    allocation->physical ? allocation->physical->object.serial : 0,
                    kind,
                    .device = allocation->device});
}

/* Without the lock. */
static void *stream_new(void)
{
    void *stream = NULL;
    return cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == 0 ? stream : NULL;
}

/* A kernel that read what it may not would end the job. So it gets only its context's own memory.
 */
static void find_zeros(uint64_t context)
{
    struct ranges searched = {0};
    ARRAY_EACH (memory, &snapshot.memories) {
        memory->has_parts = memory->kind == MEMORY_DEVICE && memory->context == context
                         && array_push(&searched, memory->range);
    }
    recorder_unlock();
    void *stream = stream_new();
    bool found = zeros_skip(searched.items, searched.count, stream, &snapshot.parts) == 0
              && !snapshot.parts.failed;
    if (stream)
        cuda.cuStreamDestroy_v2(stream);
    recorder_lock();
    size_t next = 0;
    ARRAY_EACH (memory, &snapshot.memories) {
        memory->has_parts &= found;
        memory->first_part = next;
        while (memory->has_parts && next < snapshot.parts.count
               && snapshot.parts.items[next].address < range_end(memory->range))
            next++;
        memory->part_count = next - memory->first_part;
    }
    array_free(&searched);
}

void snapshot_list(const struct recorded_call *current)
{
    global_lock();
    struct cuda_objects allocations = objects_list(KIND_ALLOCATION);
    ARRAY_EACH (each, &allocations)
        add_memory((const struct allocation *)*each);
    snapshot.mark = objects_mark();
    global_unlock();
    if (allocations.failed || snapshot.memories.failed)
        emit_gap(0, "the recorder ran out of memory");
    array_free(&allocations);
    if (snapshot.memories.count == 0)
        return;
    ranges_sort(&snapshot.memories);
    find_zeros(current->context_name);
    snapshot.unreached = snapshot.memories.count;
    snapshot.span.address = snapshot.memories.items->range.address;
    snapshot.span.size = range_end(snapshot.memories.items[snapshot.memories.count - 1].range) + 1
                       - snapshot.span.address;
    ARRAY_EACH (memory, &snapshot.memories) {
        if ((keeps_all || memory->range.size < GPU_PAGE)
            && memory->device == current->context->device)
            reach(memory);
    }
}

/* False if it had been already. */
static bool mark_reached(struct old_memory *memory)
{
    if (memory->is_reached)
        return false;
    memory->is_reached = true;
    snapshot.span.size = --snapshot.unreached > 0 ? snapshot.span.size : 0;
    return true;
}

void snapshot_allocation_ended(const struct allocation *allocation)
{
    struct old_memory *memory = range_find(&snapshot.memories, allocation->start);
    if (memory && memory->serial == allocation->object.serial) {
        mark_reached(memory);
        memory->has_ended = true;
    }
}

/* ---- Reaching ---- */

static void enqueue(struct old_memory *memory)
{
    HOLD_SIGNALS;
    if (mark_reached(memory) && !array_push(&snapshot.queue, memory))
        emit_gap(0, "the recorder ran out of memory");
}

static bool are_one_range(const struct old_memory *lower, const struct old_memory *upper)
{
    return lower->kind == MEMORY_MAPPED && upper->kind == MEMORY_MAPPED
        && upper->range.address - range_end(lower->range) <= LARGEST_HOLE;
}

/* False if it was mapped nowhere. */
static bool reach_physical(uint64_t serial)
{
    bool found = false;
    ARRAY_EACH (each, &snapshot.memories) {
        if (each->physical == serial) {
            reach(each);
            found = true;
        }
    }
    return found;
}

/* A write to a mapping changes each other of the same memory too. */
static void reach(struct old_memory *memory)
{
    if (!memory || memory->is_reached)
        return;
    struct old_memory *first = memory;
    struct old_memory *last = memory;
    while (first > snapshot.memories.items && are_one_range(first - 1, first))
        first--;
    while (last + 1 < snapshot.memories.items + snapshot.memories.count
           && are_one_range(last, last + 1))
        last++;
    for (memory = first; memory <= last; memory++)
        enqueue(memory);
    for (memory = first; memory <= last; memory++) {
        const struct allocation *mapping =
            memory->physical ? allocation_at(memory->range.address) : NULL;
        if (mapping && mapping->physical && mapping->physical->mappings > 1)
            reach_physical(memory->physical);
    }
}

void snapshot_reach(uint64_t address)
{
    if (address - snapshot.span.address < snapshot.span.size)
        reach(range_find(&snapshot.memories, address));
}

/* A reverse iterator has only the end of its memory. */
void snapshot_follow_pointers(const void *bytes, size_t size)
{
    for (size_t at = 0; (at = range_next_word(snapshot.span, bytes, at, size)) < size;
         at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, sizeof word);
        struct old_memory *holder = range_find(&snapshot.memories, word);
        reach(holder ? holder : range_find(&snapshot.memories, word - 1));
    }
}

/* Physical memory keeps its contents from one mapping to the next. */
void snapshot_before_mapping(struct recorded_call *current)
{
    const struct cupatch_call *call = current->call;
    struct range range = {number_argument(call, 0), number_argument(call, 1)};
    if (!window_is_set)
        return;
    if (meaning_of(call->function) == MEANING_MAPS) {
        const struct allocation *physical = allocation_of(SPACE_PHYSICAL, number_argument(call, 3));
        if (physical && physical->object.serial <= snapshot.mark
            && !reach_physical(physical->object.serial))
            emit_gap(0, "memory is mapped whose contents could not be read as the window opened");
    } else {
        ARRAY_EACH (memory, &snapshot.memories) {
            const struct allocation *mapping =
                memory->physical && range_compare(memory, &range) == 0
                    ? allocation_at(memory->range.address)
                    : NULL;
            if (mapping && mapping->physical && mapping->physical->holds > 0)
                reach(memory);
        }
    }
    snapshot_save(current);
}

/* ---- Storing ---- */

/* Into the staging buffer, while other streams go on. */
static bool read_chunk(struct range chunk)
{
    recorder_unlock();
    int status =
        cuda.cuMemcpyDtoHAsync_v2(snapshot.staging, chunk.address, chunk.size, snapshot.stream);
    status = status ? status : cuda.cuStreamSynchronize(snapshot.stream);
    recorder_lock();
    emit_result((uint64_t)status);
    return status == 0
        || emit_gap(0, "memory that is older than the window could not be read: %s",
                    driver_error(status));
}

static void add_zeros(struct ranges *zeros, struct range range)
{
    struct range *last = zeros->count > 0 ? &zeros->items[zeros->count - 1] : NULL;
    if (last && range_end(*last) == range.address)
        last->size += range.size;
    else if (range.size > 0 && !array_push(zeros, range))
        emit_gap(0, "the recorder ran out of memory");
}

static void emit_contents(struct range run, const char *bytes)
{
    struct record_data data = {run.address, run.size};
    if (run.size > 0)
        emit_data(RECORD_HOST_WRITE, &data, sizeof data, bytes, run.size);
    host_visible_expose_pointers(bytes, run.size);
}

static void add_run(void *zeros, struct range run, const char *bytes)
{
    if (bytes)
        emit_contents(run, bytes);
    else
        add_zeros(zeros, run);
}

static struct range chunk_at(uint64_t address, struct range whole)
{
    uint64_t left = range_end(whole) - address;
    return (struct range){address, left < CHUNK ? left : CHUNK};
}

static void save_memory(const struct old_memory *memory)
{
    const struct range *parts =
        memory->has_parts ? snapshot.parts.items + memory->first_part : &memory->range;
    struct record_memory record = {memory->range.address, memory->range.size, memory->kind,
                                   .context = memory->context};
    struct ranges zeros = {0};
    if (memory->has_ended || !recorder_accepts_device(memory->device))
        return;
    const struct stack *own = file_use_stack(memory->stack);
    if (memory->kind != MEMORY_MAPPED)
        emit(RECORD_ALLOCATE, &record, sizeof record, NULL, 0);
    file_use_stack(own);
    uint64_t at = memory->range.address;
    bool goes_on = true;
    for (size_t i = 0; goes_on && i < (memory->has_parts ? memory->part_count : 1); i++) {
        add_zeros(&zeros, (struct range){at, parts[i].address - at});
        for (at = parts[i].address; goes_on && at < range_end(parts[i]);) {
            struct range chunk = chunk_at(at, parts[i]);
            if ((goes_on = recorder_writer() && read_chunk(chunk)))
                zeros_split(chunk, snapshot.staging, add_run, &zeros);
            at = range_end(chunk);
        }
    }
    add_zeros(&zeros, (struct range){at, range_end(memory->range) - at});
    if (zeros.count > 0)
        emit(RECORD_ZERO_WRITE, NULL, 0, zeros.items, zeros.count * sizeof *zeros.items);
    array_free(&zeros);
}

void snapshot_save_variable(struct range range, bool (*keeps)(void *context, uint64_t word),
                            void *context)
{
    for (uint64_t at = range.address; at < range_end(range); at += CHUNK) {
        struct range chunk = chunk_at(at, range);
        size_t start = 0;
        if (!read_chunk(chunk))
            return;
        for (size_t i = 0; keeps && i + sizeof(uint64_t) <= chunk.size; i += sizeof(uint64_t)) {
            if (!keeps(context, *(const uint64_t *)(snapshot.staging + i))) {
                emit_contents((struct range){at + start, i - start}, snapshot.staging + start);
                start = i + sizeof(uint64_t);
            }
        }
        emit_contents((struct range){at + start, chunk.size - start}, snapshot.staging + start);
    }
}

static void save_all(struct recorded_call *current)
{
    if (!snapshot.stream || (!snapshot.staging && !(snapshot.staging = malloc(CHUNK)))) {
        emit_gap(RECORD_STOPS,
                 "the %s has too little memory to store what is older than the window",
                 snapshot.stream ? "host" : "device");
        while (instance_take_unsaved())
            continue;
    } else {
        variables_save(current);
        for (size_t i = 0; i < snapshot.queue.count; i++)
            save_memory(snapshot.queue.items[i]);
    }
    array_clear(&snapshot.queue);
}

bool snapshot_save(struct recorded_call *current)
{
    if ((snapshot.queue.count == 0 && !instances_are_unsaved() && !snapshot.is_saving)
        || lock_is_held(&snapshot.saving) || !recorder_writer() || file_has_fault()
        || !file_claim())
        return false;
    uint64_t context = file_context();
    recorder_unlock();
    lock_take(&snapshot.saving);
    int mode = driver_relax_capture();
    bool pushed = context && cuda.cuCtxPushCurrent_v2((void *)context) == 0;
    snapshot.stream = stream_new();
    recorder_lock();
    snapshot.is_saving = true;
    save_all(current);
    snapshot.is_saving = false;
    recorder_unlock();
    if (snapshot.stream)
        cuda.cuStreamDestroy_v2(snapshot.stream);
    if (pushed)
        cuda.cuCtxPopCurrent_v2(&(void *){NULL});
    driver_restore_capture(mode);
    lock_release(&snapshot.saving);
    recorder_lock();
    file_use_context(context);
    return true;
}

void snapshot_window_closed(void)
{
    snapshot.span.size = 0;
    if (lock_take_within(&snapshot.saving, 0)) {
        free(snapshot.staging);
        snapshot.staging = NULL;
        lock_release(&snapshot.saving);
    }
}

void snapshot_call_left(void)
{
    snapshot.is_saving &= !lock_is_held(&snapshot.saving);
    lock_abandon(&snapshot.saving);
}

void snapshot_after_fork(void)
{
    snapshot = (struct snapshot){0};
}
