#include "tools/trace/internal.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/filter.h"
#include "base/text.h"
#include "settings/settings.h"
#include "tools/output/mapping.h"
#include "tools/output/output.h"

/* Address space, not memory. A process that fills it claims its file. */
#define IMAGE_SIZE (128U << 20)

/* Under a small limit blocks are smaller, so that many threads still leave room for a history. */
#define BLOCKS_IN_LIMIT 256

/* Up to here the file has no gaps. */
#define SHORT_RUN (1U << 20)

_Atomic enum store_state store_state;
struct tick_clock trace_clock;

static struct output output;
static const char *filter;
static bool only_work;
static uint32_t watch_flags;
static uint64_t limit;
bool store_has_stacks;
static uint32_t block_size = TRACE_LARGEST_BLOCK;

static struct store {
    struct trace_header *header; /* the start of the image, and later of the file */
    _Atomic uint64_t end;
    /* With the lock, and only under a limit: the offsets of the copies, the oldest at `oldest`. */
    struct ARRAY(uint64_t) copies;
    size_t oldest;
    bool said_over_limit;
} store;

void store_set_flag(enum trace_flag flag)
{
    if (!(__atomic_load_n(&store.header->flags, __ATOMIC_RELAXED) & flag))
        __atomic_fetch_or(&store.header->flags, flag, __ATOMIC_SEQ_CST);
}

/* Says why, going by errno. */
static bool stop(void)
{
    store_state = STORE_STOPPED;
    if (store.header)
        store_set_flag(TRACE_STOPPED);
    output_stop(&output);
    return false;
}

/* A forked child must not write here, nor keep the file locked. */
static void *map(void *address, size_t size, int flags, int fd, uint64_t offset)
{
    /* The machine's pages may be larger than the file's, and then neighbours are mapped too. */
    size_t before = offset % (size_t)getpagesize();
    char *mapped = mapping_new(address, before + size, flags, fd, offset - before);
    if (!mapped)
        return NULL;
    mapping_keep_from_children(mapped, before + size);
    return mapped + before;
}

void store_calibrate(void)
{
    PUBLISH(store.header->tick, tick_clock_measure(&trace_clock));
}

uint64_t store_nanoseconds(uint32_t ticks)
{
    return trace_ticks_to_ns(__atomic_load_n(&store.header->tick, __ATOMIC_RELAXED), ticks);
}

static bool make_image(void)
{
    if (store.header)
        return true;
    if (!(store.header = map(NULL, IMAGE_SIZE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)))
        return stop();
    store.end = TRACE_PAGE;
    store.header->length = TRACE_PAGE;
    return true;
}

static void describe_filter(struct trace_header *header)
{
    size_t room = sizeof header->filter - sizeof TRACE_FILTER_CUT;
    if (filter)
        snprintf(header->filter, sizeof header->filter, "%.*s%s", (int)room, filter,
                 strlen(filter) > room ? TRACE_FILTER_CUT : "");
}

static void describe_process(struct trace_header *header)
{
    const char *rank = output_name_rank();
    memcpy(header->magic, TRACE_MAGIC, sizeof header->magic);
    header->version = TRACE_VERSION;
    header->pid = getpid();
    header->rank = rank ? (int32_t)strtol(rank, NULL, 10) : -1;
    header->start_unix_ns = trace_clock.start_unix_ns;
    gethostname(header->host, sizeof header->host - 1);
    strncpy(header->program, program_invocation_short_name, sizeof header->program - 1);
    header->flags |=
        (only_work ? TRACE_ONLY_WORK : 0) | (store_has_stacks ? TRACE_STACKS : 0) | watch_flags;
    describe_filter(header);
    header->checksum = trace_header_checksum(header);
}

/* With the lock, once the output has been claimed. The blocks keep their addresses. */
static void move_to_file(void)
{
    if (store_state != STORE_IN_MEMORY || output.state == OUTPUT_UNCLAIMED || !make_image())
        return;
    char *image = (char *)store.header;
    describe_process(store.header);
    store_calibrate();
    if (output.state != OUTPUT_OPEN || !output_write_at(&output, image, store.end, 0)
        || !map(image, store.end, MAP_SHARED | MAP_FIXED, output.file.fd, 0)) {
        stop();
        return;
    }
    size_t page_size = (size_t)getpagesize();
    size_t mapped = (store.end + page_size - 1) / page_size * page_size;
    if (mapped < IMAGE_SIZE)
        mapping_free(image + mapped, IMAGE_SIZE - mapped);
    store_state = STORE_IN_FILE;
}

void store_notice(const struct cupatch_function *function)
{
    if (store_state != STORE_IN_MEMORY
        || (output.registered && api_is_registration(function->name)))
        return;
    HOLD_SIGNALS;
    global_lock();
    output_notice(&output, function);
    move_to_file();
    global_unlock();
}

/* Definitions are never given up. */
uint64_t store_room_for_stacks(void)
{
    return limit > 0 ? limit / 4 : UINT64_MAX;
}

bool store_is_limited(void)
{
    return limit > 0;
}

bool store_has_only_work(void)
{
    return only_work;
}

static uint64_t take_oldest(void)
{
    global_lock();
    uint64_t *copies = store.copies.items;
    size_t count = store.copies.count;
    uint64_t offset = store.oldest < count ? copies[store.oldest++] : 0;
    if (store.oldest > count / 2) {
        memmove(copies, copies + store.oldest, (count - store.oldest) * sizeof *copies);
        store.copies.count -= store.oldest;
        store.oldest = 0;
    }
    global_unlock();
    return offset;
}

/* Finds room at the end or, at the limit, in the oldest copy, which may be larger. 0 if neither. */
static uint64_t take_room(uint32_t *size)
{
    /* The kernel takes an aligned block in one piece, at less cost. But a gap must not share one of
     * the machine's pages with a mapped block: on a full disk, a store there would raise SIGBUS. */
    bool aligns = *size == block_size && store.end > SHORT_RUN && getpagesize() == TRACE_PAGE;
    uint64_t mask = aligns ? block_size - 1 : 0;
    for (uint64_t end = store.end; limit == 0 || ((end + mask) & ~mask) + *size <= limit;) {
        uint64_t start = (end + mask) & ~mask;
        if (atomic_compare_exchange_weak(&store.end, &end, start + *size))
            return start;
    }
    store_set_flag(TRACE_CAPPED);
    *size = block_size;
    return take_oldest();
}

/* The totals cannot be exact without the blocks that threads and names need. */
static uint64_t take_room_beyond_limit(uint32_t size)
{
    global_lock();
    if (!store.said_over_limit)
        message("CUPATCH_TRACE_LIMIT is too small for this program's threads and kernel names, so "
                "the trace grows beyond it; raise the limit");
    store.said_over_limit = true;
    global_unlock();
    return atomic_fetch_add(&store.end, size);
}

/* Whether a block can be added. */
static bool prepare(void)
{
    if (store_state == STORE_IN_MEMORY && make_image() && store.end + block_size > IMAGE_SIZE) {
        output_open(&output);
        move_to_file();
    }
    return store_state != STORE_STOPPED;
}

static bool write_block(const struct trace_block *block, uint64_t offset)
{
    if (store_state == STORE_IN_MEMORY)
        memcpy((char *)store.header + offset, block, block->size);
    else if (!output_write_at(&output, block, block->size, offset))
        return stop();

    uint64_t end = offset + block->size;
    uint64_t known = __atomic_load_n(&store.header->length, __ATOMIC_RELAXED);
    while (known < end
           && !__atomic_compare_exchange_n(&store.header->length, &known, end, true,
                                           __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
        continue;
    return true;
}

/* Writing the whole block first makes the file system find the space now. */
static bool write_empty(const struct trace_block *head, uint64_t offset)
{
    struct trace_block *block = calloc(1, head->size);
    if (!block)
        return stop();
    *block = *head;
    bool written = write_block(block, offset);
    free(block);
    return written;
}

struct trace_block *store_map(enum trace_block_kind kind, uint32_t size, uint64_t sequence)
{
    if (!prepare())
        return NULL;
    size = size < block_size ? size : block_size;
    uint64_t offset = take_room(&size);
    if (offset == 0)
        offset = take_room_beyond_limit(size);

    bool is_mapped = kind == TRACE_BLOCK_RECORDS;
    struct trace_block head = {TRACE_BLOCK_MAGIC, kind, size, .mapped_at = is_mapped ? offset : 0,
                               .sequence = sequence};
    if (!write_empty(&head, offset))
        return NULL;
    __atomic_fetch_add(&store.header->mapped_blocks, is_mapped, __ATOMIC_SEQ_CST);
    if (store_state == STORE_IN_MEMORY)
        return (struct trace_block *)((char *)store.header + offset);

    struct trace_block *block = map(NULL, size, MAP_SHARED, output.file.fd, offset);
    if (!block)
        stop();
    return block;
}

void store_seal(struct trace_block *block)
{
    PUBLISH(block->seal, (uint64_t)block->used << 32 | trace_block_checksum(block, block->used));
}

static bool add_copy(struct trace_block *block)
{
    uint32_t size = block->size;
    uint64_t offset = take_room(&size);
    if (offset == 0)
        return true;
    store_seal(block);
    if (!write_block(block, offset)) {
        /* Calls that are in progress may yet end in it. */
        PUBLISH(block->seal, 0);
        return false;
    }
    if (limit > 0) {
        global_lock();
        array_push(&store.copies, offset);
        global_unlock();
    }
    return true;
}

/* Packing takes longer than writing, so it is for the trace that has few records. Under a limit
 * all copies are of one size, since each takes the place of another. */
bool store_copy(struct trace_block *block)
{
    if (!prepare())
        return false;
    struct trace_block *packed = only_work && limit == 0 ? trace_block_pack(block) : NULL;
    bool added = add_copy(packed ? packed : block);
    free(packed);
    return added;
}

void store_finish(bool is_whole)
{
    global_lock();
    output_finish(&output);
    move_to_file();
    if (store.header) {
        store_calibrate();
        store_set_flag(is_whole ? TRACE_FINISHED : TRACE_FINISHED | TRACE_STOPPED);
    }
    global_unlock();
}

void store_after_fork(void)
{
    output_after_fork(&output);
    store = (struct store){0};
    store_state = STORE_IN_MEMORY;
    tick_clock_start(&trace_clock);
}

static uint32_t flags_of_watch(const char *value)
{
    struct error ignored;
    bool is_on = false;
    uint64_t stall_ns = 0;
    if (!value || !watch_parse(value, &is_on, &stall_ns, &ignored) || !is_on)
        return 0;
    return TRACE_WATCHES_FAULTS | (stall_ns > 0 ? TRACE_WATCHES_STALLS : 0);
}

bool store_init(const struct settings *settings, struct error *error)
{
    const char *size = settings_text(settings, SETTING_TRACE_LIMIT);
    if (size)
        text_parse_size(size, &limit);
    while (limit > 0 && block_size > TRACE_PAGE && limit / block_size < BLOCKS_IN_LIMIT)
        block_size /= 2;
    filter = settings_text(settings, SETTING_FILTER);
    only_work = settings_trace_only_work(settings);
    store_has_stacks = settings_flag(settings, SETTING_STACKS);
    watch_flags = flags_of_watch(settings_text(settings, SETTING_WATCH));
    tick_clock_start(&trace_clock);
    return output_init_mapped(&output, SETTING_TRACE, settings_text(settings, SETTING_TRACE),
                              error);
}
