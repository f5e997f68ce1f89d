#include "replay/extract/internal.h"

#include <string.h>
#include <sys/param.h>

#include "format/recording/hash.h"
#include "replay/zeros.h"

#define WINDOW ((uint64_t)64 << 20)

/* Changes are found in blocks of this size, in which PyTorch's smallest tensors lie alone. */
#define BLOCK ((size_t)512)
#define KEPT_BLOCKS (((size_t)256 << 20) / BLOCK)

struct known_allocation {
    struct range actual;
    uint64_t group; /* mappings with the same one may be a single range to the program; else 0 */
    bool reached;
};

struct changed_block {
    struct range range;
    uint64_t hash;
};

static struct map mappings;                               /* the actual addresses of cuMemMap */
static struct ARRAY(struct known_allocation) allocations; /* sorted */
static struct ranges reached;    /* the variables, then allocations as they are found */
static struct map hashes_before; /* of each block of a piece that was not zeros, by address */
static struct ARRAY(struct changed_block) changes; /* sorted */
static struct buffer kept;                         /* a BLOCK for each of the first changes */
static struct ranges variables;                    /* sorted */
static uint64_t bytes_reached, bytes_done;

/* A recording does not have the ranges that the program reserved. Those that the replayer has
 * reserved hold them, with any holes between their mappings. */
bool contents_follow(const struct replay *replay, const struct record *record)
{
    if (record->type != RECORD_ALLOCATE)
        return true;
    const struct record_memory *memory = &record->memory;
    void *group = memory->kind == MEMORY_MAPPED
                    ? range_find(&replay->index->reservations, memory->address)
                    : NULL;
    return map_put(&mappings, address_in_reservation((struct range){memory->address, 1}), group)
        || error_set(replay->error, "out of memory");
}

static void add_to_reached(struct range actual)
{
    array_push(&reached, actual);
    bytes_reached += actual.size;
}

void contents_add_variable(struct range actual)
{
    array_push(&variables, actual);
    add_to_reached(actual);
}

/* The launch may be given their addresses. The new file has them as plain memory. */
static void list_other_variables(const struct replay *replay, struct ranges *actual)
{
    const struct replayed_module *module = NULL;
    for (size_t cursor = 0; (module = map_next(&replay->modules, &cursor, NULL));) {
        ARRAY_EACH (each, &module->variables) {
            if (each->actual.size > 0 && !range_find(&variables, each->actual.address))
                array_push(actual, each->actual);
        }
    }
}

/* Allocations of graphs may overlap. They become one. */
static void list_allocations(const struct replay *replay)
{
    struct ranges actual = {0};
    list_other_variables(replay, &actual);
    memory_list(&actual);
    ARRAY_EACH (each, &actual) {
        struct range *last =
            allocations.count ? &allocations.items[allocations.count - 1].actual : NULL;
        if (!last || each->address - last->address >= last->size)
            array_push(&allocations, {*each, (uintptr_t)map_get(&mappings, each->address), false});
        else if (each->address + each->size > last->address + last->size)
            last->size = each->address + each->size - last->address;
    }
    allocations.failed |= actual.failed;
    array_free(&actual);
}

static void reach(const struct replay *replay, struct known_allocation *allocation)
{
    struct record_memory memory = {.address = allocation->actual.address,
                                   .size = allocation->actual.size};
    add_words(replay, RECORD_ALLOCATE, memory);
    add_to_reached(allocation->actual);
    allocation->reached = true;
}

static void follow_pointers(const struct replay *replay, const char *bytes, size_t size)
{
    if (allocations.count == 0)
        return;
    const struct range *last = &allocations.items[allocations.count - 1].actual;
    uint64_t lowest = allocations.items->actual.address;
    uint64_t span = last->address + last->size - lowest;
    for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, sizeof word);
        struct known_allocation *holder =
            word - lowest < span ? range_find(&allocations, word) : NULL;
        if (!holder || holder->reached)
            continue;
        reach(replay, holder);
        for (size_t i = 0; holder->group && i < allocations.count; i++) {
            if (allocations.items[i].group == holder->group && !allocations.items[i].reached)
                reach(replay, &allocations.items[i]);
        }
    }
}

static void search(const struct replay *replay, const char *bytes, size_t size)
{
    struct buffer addresses = {0};
    textures_search(replay, bytes, size, &addresses);
    follow_pointers(replay, bytes, size);
    follow_pointers(replay, addresses.data, addresses.size);
    heap_search(bytes, size);
    reached.failed |= addresses.failed;
    buffer_free(&addresses);
}

/* `bytes` is NULL for zeros. */
static uint64_t hash_of(const char *bytes, size_t size)
{
    return !bytes || is_all_zero(bytes, size) ? 0 : recording_hash(bytes, size).low;
}

static void remember_piece(struct range piece, const char *bytes)
{
    uint64_t *hashes = calloc((piece.size + BLOCK - 1) / BLOCK, sizeof *hashes);
    for (size_t at = 0; hashes && at < piece.size; at += BLOCK)
        hashes[at / BLOCK] = hash_of(bytes + at, piece.size - at < BLOCK ? piece.size - at : BLOCK);
    if (!hashes || !map_put(&hashes_before, piece.address, hashes)) {
        reached.failed = true;
        free(hashes);
    }
}

static void find_changes(struct range piece, const char *bytes)
{
    const uint64_t *before = map_get(&hashes_before, piece.address);
    for (size_t at = 0; (before || bytes) && at < piece.size; at += BLOCK) {
        size_t size = piece.size - at < BLOCK ? piece.size - at : BLOCK;
        uint64_t hash = hash_of(bytes ? bytes + at : NULL, size);
        if (hash == (before ? before[at / BLOCK] : 0))
            continue;
        char block[BLOCK] = {0};
        if (array_push(&changes, {{piece.address + at, size}, hash})
            && changes.count <= KEPT_BLOCKS)
            buffer_append(&kept, bytes ? memcpy(block, bytes + at, size) : block, BLOCK);
    }
}

/* One pass over the reached memory, before the launch or after it. */
struct memory_pass {
    struct replay *replay;
    bool launched;
    uint64_t owner;      /* the address of the range in hand, beyond which no run goes */
    struct ranges zeros; /* of whole pieces */
};

static void add_zeros(struct memory_pass *pass, struct range range)
{
    struct range *last = pass->zeros.count ? &pass->zeros.items[pass->zeros.count - 1] : NULL;
    if (last && range.address != pass->owner && last->address + last->size == range.address)
        last->size += range.size;
    else if (range.size > 0)
        array_push(&pass->zeros, range);
    for (uint64_t at = 0; pass->launched && at < range.size; at += RECORDING_PIECE)
        find_changes((struct range){range.address + at, RECORDING_PIECE}, NULL);
}

static void add_data(const struct memory_pass *pass, struct range range, const char *bytes)
{
    struct record_data data = {range.address, range.size};
    recording_add_data(pass->replay->extract, pass->launched ? RECORD_HOST_READ : RECORD_HOST_WRITE,
                       &data, sizeof data, bytes, range.size);
    if (pass->launched)
        heap_search(bytes, range.size);
    else
        search(pass->replay, bytes, range.size);
    for (size_t at = 0; at < range.size; at += RECORDING_PIECE) {
        size_t size = range.size - at < RECORDING_PIECE ? range.size - at : RECORDING_PIECE;
        (pass->launched ? find_changes : remember_piece)((struct range){range.address + at, size},
                                                         bytes + at);
    }
}

static void add_run(void *pass, struct range run, const char *bytes)
{
    if (bytes)
        add_data(pass, run, bytes);
    else
        add_zeros(pass, run);
}

static bool add_window(struct memory_pass *pass, struct range window)
{
    if (!read_device(pass->replay, window, &pass->replay->data))
        return false;
    zeros_split(window, pass->replay->data.data, add_run, pass);
    return true;
}

/* `rest` has what the GPU has not found to be zeros, in this range and those after it. */
static bool add_range(struct memory_pass *pass, struct range range, const struct ranges *rest,
                      size_t *next)
{
    const char *label =
        pass->launched ? "saving the launch's results" : "saving the launch's memory";
    uint64_t at = pass->owner = range.address;
    uint64_t end = range.address + range.size;
    for (; *next < rest->count && rest->items[*next].address - at < end - at; ++*next) {
        struct range part = rest->items[*next];
        add_zeros(pass, (struct range){at, part.address - at});
        at = part.address + part.size;
        for (uint64_t from = part.address; from < at; from += WINDOW) {
            extract_progress(label, bytes_done + (from - range.address), bytes_reached);
            if (!add_window(pass, (struct range){from, at - from < WINDOW ? at - from : WINDOW}))
                return false;
        }
    }
    add_zeros(pass, (struct range){at, end - at});
    bytes_done += range.size;
    return true;
}

/* Before the launch their pointers are followed, so the list grows while it is walked. */
static bool add_reached(struct replay *replay, bool launched)
{
    struct memory_pass pass = {replay, .launched = launched};
    struct ranges rest = {0};
    bool done = true;
    bytes_done = 0;
    for (size_t i = 0, end = 0, next = 0; done && i < reached.count; i++) {
        if (i == end) {
            end = reached.count;
            done = skip_zeros(replay, reached.items + i, end - i, &rest);
        }
        done = done && add_range(&pass, reached.items[i], &rest, &next);
    }
    if (pass.zeros.count > 0)
        recording_add(replay->extract, launched ? RECORD_ZERO_READ : RECORD_ZERO_WRITE, NULL, 0,
                      pass.zeros.items, pass.zeros.count * sizeof *pass.zeros.items);
    heap_end_search(replay, launched);
    bool whole = !(reached.failed || allocations.failed || variables.failed || changes.failed
                   || kept.failed || pass.zeros.failed);
    array_free(&pass.zeros);
    array_free(&rest);
    return done && (whole || error_set(replay->error, "out of memory"));
}

bool contents_add(struct replay *replay, const struct launch_parameters *parameters)
{
    ranges_sort(&variables);
    list_allocations(replay);
    heap_begin_search(replay);
    search(replay, parameters->bytes, parameters->size);
    return add_reached(replay, false);
}

/* All of the memory is expected, so a stray write shows. What did not change is stored once. */
bool contents_add_results(struct replay *replay)
{
    ranges_sort(&reached);
    heap_begin_search(replay);
    bool added = add_reached(replay, true);
    map_clear(&hashes_before, free);
    return added;
}

bool contents_hold(uint64_t address)
{
    const struct known_allocation *holder = range_find(&allocations, address);
    return holder ? holder->reached : range_find(&variables, address) != NULL;
}

bool contents_changed(void)
{
    return changes.count > 0;
}

static const struct changed_block *change_in(struct range range)
{
    return changes.count && range.size
             ? bsearch(&range, changes.items, changes.count, sizeof *changes.items, range_compare)
             : NULL;
}

uint64_t contents_change_in(struct range range)
{
    const struct changed_block *block = change_in(range);
    return block ? block->range.address : 0;
}

bool contents_remain(struct replay *replay, uint64_t address)
{
    const struct changed_block *block = change_in((struct range){address, 1});
    struct buffer now = {0};
    bool same = block && read_device(replay, block->range, &now)
             && hash_of(now.data, now.size) == block->hash;
    buffer_free(&now);
    return same;
}

bool contents_next_result(struct range *rest, struct kept_result *result)
{
    const struct changed_block *block = change_in(*rest);
    for (const struct changed_block *earlier = block; earlier;) {
        block = earlier;
        uint64_t start = MAX(block->range.address, rest->address);
        earlier = change_in((struct range){rest->address, start - rest->address});
    }
    size_t offset = block ? (size_t)(block - changes.items) * BLOCK : kept.size;
    if (offset >= kept.size)
        return false;
    uint64_t start = MAX(block->range.address, rest->address);
    uint64_t end = MIN(range_end(block->range), range_end(*rest));
    *result = (struct kept_result){{start, end - start},
                                   kept.data + offset + (start - block->range.address)};
    *rest = (struct range){end, range_end(*rest) - end};
    return true;
}
