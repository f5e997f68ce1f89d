#include "replay/internal.h"

#include <search.h>
#include <string.h>
#include <sys/mman.h>

struct relocation {
    struct range recorded;
    uint64_t actual;
};

static struct ARRAY(struct relocation) reservations; /* sorted */
static void *variables;                              /* a tree of struct relocation */
static struct map handles;

/* The lowest and the highest word that may have to be changed. */
static uint64_t lowest = UINT64_MAX, highest;

static void note_moved(struct range range)
{
    lowest = range.address < lowest ? range.address : lowest;
    highest = range.address + range.size > highest ? range.address + range.size : highest;
}

/* Keeps other mappings out of the range. Gives its address, or 0 if it is taken. */
static uint64_t occupy(struct range range)
{
    void *wanted = (void *)range.address;
    void *got =
        mmap(wanted, range.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (got != wanted && got != MAP_FAILED)
        munmap(got, range.size);
    return got == wanted ? range.address : 0;
}

/* The ranges are occupied while libraries load, but not across cuInit: the driver never gives out
 * an address that it found in use there. */
bool addresses_reserve(const struct ranges *ranges, bool *any_moved, struct error *error)
{
    ARRAY_EACH (range, ranges) {
        if (!array_push(&reservations, {*range, occupy(*range)}))
            return error_set(error, "out of memory");
    }
    bool opened = driver_open(error);
    ARRAY_EACH (each, &reservations) {
        if (each->actual)
            munmap((void *)each->actual, each->recorded.size);
    }
    if (!opened || !must(error, cuInit, 0))
        return false;

    ARRAY_EACH (each, &reservations) {
        struct range wanted = each->recorded;
        /* A recording from another kind of machine may name addresses that this one lacks. */
        if (drive(cuMemAddressReserve, &each->actual, wanted.size, 0, wanted.address, 0) != 0
            && !must(error, cuMemAddressReserve, &each->actual, wanted.size, 0, 0, 0))
            return false;
        if (each->actual != wanted.address)
            note_moved(wanted);
    }
    *any_moved = lowest <= highest;
    return true;
}

void addresses_list_reserved(struct ranges *actual)
{
    ARRAY_EACH (each, &reservations)
        array_push(actual, {each->actual, each->recorded.size});
}

static struct relocation *variable_in(struct range range)
{
    struct relocation **node = tfind(&range, &variables, range_compare);
    return node ? *node : NULL;
}

static void remove_variable(struct relocation *variable)
{
    tdelete(variable, &variables, range_compare);
    free(variable);
}

bool addresses_add_variable(struct range recorded, uint64_t actual)
{
    for (struct relocation *older = NULL; (older = variable_in(recorded));)
        remove_variable(older);
    struct relocation *variable = malloc(sizeof *variable);
    if (!variable)
        return false;
    *variable = (struct relocation){recorded, actual};
    note_moved(recorded);
    return tsearch(variable, &variables, range_compare) != NULL;
}

void addresses_remove_variable(uint64_t recorded, uint64_t actual)
{
    struct relocation *variable = variable_in((struct range){recorded, 1});
    if (variable && variable->actual == actual)
        remove_variable(variable);
}

bool addresses_add_handle(uint64_t recorded, uint64_t actual)
{
    if (actual != recorded)
        note_moved((struct range){recorded, 0});
    return !recorded || map_put(&handles, recorded, (void *)actual);
}

void addresses_remove_handles(void)
{
    map_free(&handles);
}

/* `found` is NULL, or holds the start of the range. */
static uint64_t actual_in(const struct relocation *found, struct range range)
{
    uint64_t offset = found ? range.address - found->recorded.address : 0;
    return found && range.size <= found->recorded.size - offset ? found->actual + offset : 0;
}

uint64_t address_in_variable(struct range range)
{
    return actual_in(variable_in((struct range){range.address, 1}), range);
}

uint64_t address_in_reservation(struct range range)
{
    return actual_in(range_find(&reservations, range.address), range);
}

/* Where a byte has moved to, or 0. Variables go first, since one may lie inside a reservation. */
static uint64_t moved_to(uint64_t address)
{
    uint64_t actual = address_in_variable((struct range){address, 1});
    if (actual)
        return actual;
    actual = address_in_reservation((struct range){address, 1});
    return actual == address ? 0 : actual;
}

/* A pointer to the end of a variable moves with it, unless another starts there. */
static uint64_t translated(uint64_t word)
{
    uint64_t actual = (uintptr_t)map_get(&handles, word);
    if (actual || (actual = moved_to(word)))
        return actual;
    actual = moved_to(word - 1);
    return actual ? actual + 1 : word;
}

void addresses_translate(void *bytes, size_t size)
{
    struct range span = {lowest, lowest <= highest ? highest - lowest + 1 : 0};
    for (size_t at = 0; (at = range_next_word(span, bytes, at, size)) < size;
         at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (char *)bytes + at, sizeof word);
        word = translated(word);
        memcpy((char *)bytes + at, &word, sizeof word);
    }
}
