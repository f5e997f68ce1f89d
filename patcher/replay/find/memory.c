/* Finds the memory that a launch is given. Parameters have no types, so any aligned word that holds
 * an address counts. */
#include "replay/find/internal.h"

#include <string.h>
#include <sys/param.h>

#include "base/hash.h"

/* Host and device addresses lie between these. */
#define LOWEST_ADDRESS ((uint64_t)1 << 32)
#define ADDRESS_LIMIT ((uint64_t)1 << 48)

/* Smaller variables are the placeholders of templates. */
#define SMALLEST_VARIABLE 4

/* ---- Blocks ---- */

/* The index of the first block that ends behind the address. */
static size_t first_behind(const struct find_pass *search, uint64_t address)
{
    size_t low = 0;
    for (size_t high = search->blocks.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (range_end(search->blocks.items[middle].actual) > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool find_play_block(struct replay *replay, const struct record *record)
{
    struct find_pass *search = replay->search;
    struct range actual = {record->block.address, record->block.size};
    if (!search || !(actual.address = address_in_reservation(actual)))
        return true;
    size_t first = first_behind(search, actual.address);
    size_t end = first;
    size_t count = search->blocks.count;
    size_t added = record->block.event != BLOCK_ENDED;
    while (end < count && search->blocks.items[end].actual.address < range_end(actual))
        end++;
    if (!array_extend(&search->blocks, 1))
        return error_set(replay->error, "out of memory");
    struct pool_block *blocks = search->blocks.items;
    memmove(blocks + first + added, blocks + end, (count - end) * sizeof *blocks);
    search->blocks.count = count - (end - first) + added;
    if (added)
        blocks[first] =
            (struct pool_block){actual, record->stack, replay->outcome->history.launches};

    struct replayed_allocation *holder = memory_holder(actual.address);
    if (holder)
        holder->is_pool = true;
    return record->block.event != BLOCK_NEW || !record->block.is_tensor
        || array_push(&search->new_tensors, actual) || error_set(replay->error, "out of memory");
}

/* ---- A launch's memory ---- */

static bool is_mapping(const struct replayed_allocation *allocation)
{
    return allocation && allocation->recorded.kind == MEMORY_MAPPED;
}

/* Mappings that touch are one range to the program. It goes no further than `limits`. */
static struct range extent_of(const struct replayed_allocation *holder, struct range limits)
{
    uint64_t start = holder->actual.address;
    uint64_t end = range_end(holder->actual);
    for (const struct replayed_allocation *next = NULL;
         is_mapping(holder) && start > limits.address
         && is_mapping(next = memory_holder(start - 1));)
        start = next->actual.address;
    for (const struct replayed_allocation *next = NULL;
         is_mapping(holder) && end < range_end(limits) && is_mapping(next = memory_holder(end));)
        end = range_end(next->actual);
    start = MAX(start, limits.address);
    return (struct range){start, MIN(end, range_end(limits)) - start};
}

/*
 * False for an address in a pool that is in none of its blocks: parameters have many that are left
 * over from earlier calls. A graph, though, goes on using the blocks that were freed after its
 * capture, so a node gets all the room between two blocks.
 */
static bool locate(const struct replay *replay, uint64_t address, struct probed_memory *memory)
{
    const struct find_pass *search = replay->search;
    struct replayed_allocation *holder = memory_holder(address);
    if (!holder)
        return false;
    size_t index = first_behind(search, address);
    const struct pool_block *next =
        index < search->blocks.count ? &search->blocks.items[index] : NULL;
    struct given_memory *given = &memory->given;
    given->is_block = next && next->actual.address <= address;
    uint64_t start = index > 0 ? range_end(search->blocks.items[index - 1].actual) : 0;
    struct range room = {start, (next ? next->actual.address : UINT64_MAX) - start};
    memory->actual = extent_of(holder, given->is_block ? next->actual : room);

    holder->is_pool |= given->is_block || memory->actual.size < holder->actual.size;
    holder->is_shared |= address != holder->actual.address;
    given->address = memory->actual.address - holder->actual.address + holder->recorded.address;
    given->size = memory->actual.size;
    given->stack = given->is_block ? next->stack : holder->stack;
    given->birth = given->is_block ? next->birth : holder->birth;
    given->is_exact = given->is_block || !(holder->is_pool || holder->is_shared);
    return given->is_block || !holder->is_pool || replay->in_graph;
}

static void add_once(struct find_pass *search, size_t first, const struct probed_memory *memory)
{
    for (size_t i = first; i < search->memories.count; i++) {
        struct probed_memory *known = &search->memories.items[i];
        if (known->actual.address == memory->actual.address
            && known->actual.size == memory->actual.size) {
            *known = memory->given.is_direct && !known->given.is_direct ? *memory : *known;
            return;
        }
    }
    array_push(&search->memories, *memory);
}

static uint64_t word_at(const struct launch_parameters *parameters, size_t place, size_t size)
{
    uint64_t word = 0;
    memcpy(&word, parameters->bytes + place, MIN(size, sizeof word));
    return word;
}

static void add_variables(struct find_pass *search, const struct replayed_module *module)
{
    ARRAY_EACH (variable, &module->variables) {
        if (variable->actual.size >= SMALLEST_VARIABLE)
            array_push(&search->memories,
                       {{.size = variable->actual.size, .variable = variable->name},
                        .actual = variable->actual});
    }
}

static void hash_values(struct probed_launch *launch, const struct launch_parameters *parameters,
                        struct cubin_parameter each)
{
    for (size_t at = 0; at < each.size; at += sizeof(uint64_t)) {
        uint64_t word = word_at(parameters, each.offset + at, each.size - at);
        word = word >= LOWEST_ADDRESS && word < ADDRESS_LIMIT ? LOWEST_ADDRESS : word;
        launch->parameters = hash_pair(launch->parameters, word, at);
        if (each.size == sizeof(uint32_t) || each.size == sizeof(uint64_t))
            launch->scalars = hash_pair(launch->scalars, word, each.offset);
    }
}

bool memories_of_launch(struct replay *replay, const struct replayed_kernel *kernel,
                        const struct launch_parameters *parameters, struct probed_launch *launch)
{
    struct find_pass *search = replay->search;
    size_t first = search->memories.count;
    for (size_t i = 0; i < kernel->layout->count; i++) {
        struct cubin_parameter each = kernel->layout->places[i];
        hash_values(launch, parameters, each);
        for (size_t at = recording_padded(each.offset);
             at + sizeof(uint64_t) <= each.offset + each.size; at += sizeof(uint64_t)) {
            uint64_t word = word_at(parameters, at, sizeof word);
            struct probed_memory memory = {.given = {.place = (uint32_t)at,
                                                     (uint16_t)(i + 1),
                                                     .is_direct = each.size == sizeof word}};
            if (word < LOWEST_ADDRESS || !locate(replay, word, &memory))
                continue;
            add_once(search, first, &memory);
            uint64_t *hash = memory.given.is_direct ? &launch->scalars : &launch->parameters;
            if (word != memory.actual.address)
                *hash = hash_pair(*hash, word - memory.actual.address, at);
        }
    }
    if (!kernel->module->has_all_variables && !module_list_variables(replay, kernel->module))
        return false;
    add_variables(search, kernel->module);
    return true;
}

void memories_of_any_launch(struct replay *replay)
{
    struct ranges all = {0};
    memory_list(&all);
    ARRAY_EACH (each, &all) {
        const struct replayed_allocation *holder = memory_holder(each->address);
        if (holder && holder->actual.address == each->address)
            array_push(&replay->search->memories,
                       {{holder->recorded.address, holder->actual.size, holder->stack,
                         .birth = holder->birth, .place = (uint32_t)(each - all.items)},
                        .actual = holder->actual});
    }
    replay->search->memories.failed |= all.failed;
    array_free(&all);
}

void memories_add_watched(struct replay *replay, size_t first)
{
    struct find_pass *search = replay->search;
    struct probed_memory memory = {search->watched,
                                   .actual = {search->watched.address, search->watched.size}};
    memory.given.place = UINT32_MAX;
    memory.given.parameter = 0;
    memory.given.is_direct = false;
    memory.actual.address = memory.actual.size ? address_in_reservation(memory.actual) : 0;
    const struct replayed_allocation *holder = memory_holder(memory.actual.address);
    if (holder && extent_of(holder, memory.actual).size == memory.actual.size)
        add_once(search, first, &memory);
}
