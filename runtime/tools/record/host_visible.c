#include <stdlib.h>
#include <string.h>

#include "base/io.h"
#include "format/recording/hash.h"
#include "tools/record/host_visible.h"

#define BLOCK ((size_t)4096)
#define LONGEST_RUN ((size_t)64 << 20)
#define SMALL_REGION ((size_t)64 << 10)
#define MAX_RECENT 64
#define MAX_COPIED ((size_t)1 << 20)
#define HOT (TO_THIS_CALL | TO_EACH_KERNEL)

static struct {
    LIST_HEAD(, region) variables;
    LIST_HEAD(, region) pageable; /* these may overlap */
    LIST_HEAD(, region) exposed;
    LIST_HEAD(, region) hot; /* those that are ending or have a HOT exposure, the newest first */
    uint64_t lowest, end;    /* of all that host_visible_find has ever known */
} regions;
static unsigned exposures; /* of all regions together; it may have bits to spare */
static uint64_t exposure_changes;

static bool has_managed, has_marks;
static size_t copied; /* the size of all regions that have a copy */

struct region *host_visible_find(uint64_t address)
{
    if (address - regions.lowest >= regions.end - regions.lowest)
        return NULL;
    const struct allocation *allocation = allocation_at(address);
    struct region *region = allocation ? allocation->object.slots[TOOL_RECORD] : NULL;
    if (region)
        return region;
    LIST_FOREACH (region, &regions.variables, link) {
        if (address - region->address < region->size)
            break;
    }
    return region;
}

static struct region *region_new(uint64_t address, uint64_t size, enum region_kind kind)
{
    struct region *region = malloc(sizeof *region);
    if (region)
        *region = (struct region){.address = address, .size = size, .kind = kind};
    else
        emit_gap(0, "the recorder ran out of memory");
    return region;
}

struct region *host_visible_add(struct allocation *allocation, uint64_t address, uint64_t size,
                                enum region_kind kind)
{
    HOLD_SIGNALS;
    struct region *region = region_new(address, size, kind);
    if (!region)
        return NULL;
    region->context = allocation ? context_named(allocation->context) : 0;
    if (allocation)
        allocation->object.slots[TOOL_RECORD] = region;
    else
        LIST_INSERT_HEAD(&regions.variables, region, link);
    regions.lowest = regions.end > 0 && regions.lowest < address ? regions.lowest : address;
    regions.end = regions.end > address + size ? regions.end : address + size;
    if (kind == REGION_MANAGED || kind == REGION_VARIABLE) {
        has_managed = true;
        host_visible_expose(region, TO_ALL);
    }
    return region;
}

static void emit_region(enum record_type type, const struct region *region)
{
    struct record_memory record = {
        .address = region->address,
        .size = region->size,
        .kind = region->kind == REGION_MANAGED ? MEMORY_MANAGED : MEMORY_HOST,
    };
    if (region->kind != REGION_VARIABLE)
        emit(type, &record, sizeof record, NULL, 0);
}

static void emit_range(enum record_type type, const struct region *region)
{
    struct record_host_data range = {{region->address, region->size}, region->id};
    emit(type, &range, sizeof range, NULL, 0);
}

void host_visible_release(struct region *region)
{
    if (--region->pending == 0 && region->removed) {
        copied -= region->copy ? region->size : 0;
        free(region->copy);
        free(region->hashes);
        free(region);
    }
}

void host_visible_remove(struct region *region)
{
    if (!region)
        return;
    if (region->scanned)
        emit_range(RECORD_HOST_HIDDEN, region);
    if (region->hashes)
        emit_region(RECORD_FREE, region);
    if (region->kind == REGION_VARIABLE || region->kind == REGION_PAGEABLE)
        LIST_REMOVE(region, link);
    if (region->hashes)
        LIST_REMOVE(region, exposed_link);
    if (region->is_hot)
        LIST_REMOVE(region, hot_link);
    region->removed = true;
    region->pending++;
    host_visible_release(region);
}

void host_visible_after_fork(void)
{
    memset(&regions, 0, sizeof regions);
    exposures = 0;
    has_managed = has_marks = false;
}

/* A graph names its pageable memory again as it is listed. */
void host_visible_renew(void)
{
    for (struct region *region = LIST_FIRST(&regions.exposed), *next = NULL; region;
         region = next) {
        next = LIST_NEXT(region, exposed_link);
        memset(region->hashes, 0, (region->size / BLOCK + 1) * sizeof *region->hashes);
        region->scanned = false;
        emit_region(RECORD_ALLOCATE, region);
        if (region->kind == REGION_PAGEABLE)
            host_visible_remove(region);
    }
}

static void make_hot(struct region *region)
{
    if (region->is_hot)
        return;
    HOLD_SIGNALS;
    LIST_INSERT_HEAD(&regions.hot, region, hot_link);
    region->is_hot = true;
}

/* A loop over at least the regions that have one of the exposures. */
#define REGIONS_EACH(region, wanted)                                                               \
    for (struct region * (region) = (wanted) & ~HOT ? LIST_FIRST(&regions.exposed)                 \
                                                    : LIST_FIRST(&regions.hot);                    \
         (region); (region) = (wanted) & ~HOT ? LIST_NEXT(region, exposed_link)                    \
                                              : LIST_NEXT(region, hot_link))

/* A region that is exposed stays so, and setting one bit needs no hold on signals. */
void host_visible_expose(struct region *region, enum exposure exposure)
{
    if (!region->hashes) {
        HOLD_SIGNALS;
        if (!(region->hashes = calloc(region->size / BLOCK + 1, sizeof *region->hashes))) {
            emit_gap(0, "the recorder ran out of memory");
            return;
        }
        if (region->size <= SMALL_REGION && copied + region->size <= MAX_COPIED
            && (region->copy = malloc(region->size)))
            copied += region->size;
        region->id = recorder_new_id();
        emit_region(RECORD_ALLOCATE, region);
        LIST_INSERT_HEAD(&regions.exposed, region, exposed_link);
    }
    if (exposure & HOT)
        make_hot(region);
    exposure_changes += !(region->exposure & exposure);
    exposures |= exposure | TO_EARLIER_WORK;
    region->exposure |= exposure | TO_EARLIER_WORK;
}

/* The first region that a word from `*at` on points into, or NULL. `*at` moves to that word. */
static struct region *next_pointed_to(const char *bytes, size_t size, size_t *at)
{
    struct range span = {regions.lowest, regions.end - regions.lowest};
    for (uint64_t word = 0; (*at = range_next_word(span, bytes, *at, size)) < size;
         *at += sizeof word) {
        memcpy(&word, bytes + *at, sizeof word);
        struct region *region = host_visible_find(word);
        if (region)
            return region;
    }
    return NULL;
}

void host_visible_expose_pointers(const void *bytes, size_t size)
{
    snapshot_follow_pointers(bytes, size);
    struct region *region = NULL;
    for (size_t at = 0; (region = next_pointed_to(bytes, size, &at)); at += sizeof(uint64_t))
        host_visible_expose(region, TO_ALL);
}

static bool is_parameter(const struct parameter_layout *layout, size_t offset)
{
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->places[i].offset == offset)
            return layout->places[i].size == sizeof(uint64_t);
    }
    return false;
}

/* The kernel may store a pointer for later ones. */
void host_visible_expose_parameters(const void *bytes, const struct parameter_layout *layout,
                                    enum exposure also)
{
    struct region *region = NULL;
    for (size_t at = 0; (region = next_pointed_to(bytes, layout->size, &at));
         at += sizeof(uint64_t)) {
        if (region->size <= SMALL_REGION || is_parameter(layout, at))
            host_visible_expose(region, TO_RECENT);
        host_visible_expose(region, TO_SOME_KERNELS);
        host_visible_expose(region, also);
    }
}

void host_visible_expose_to_graphs(uint64_t address, uint64_t size)
{
    struct region *region = host_visible_find(address);
    for (struct region *known = LIST_FIRST(&regions.pageable); !region && known;
         known = LIST_NEXT(known, link))
        region = known->address == address && known->size == size ? known : NULL;
    if (!region) {
        HOLD_SIGNALS;
        if ((region = region_new(address, size, REGION_PAGEABLE)))
            LIST_INSERT_HEAD(&regions.pageable, region, link);
    }
    if (region)
        host_visible_expose(region, TO_GRAPHS);
}

bool host_visible_any(unsigned wanted)
{
    return exposures & wanted && !LIST_EMPTY(&regions.exposed);
}

bool host_visible_unsettled(unsigned wanted)
{
    REGIONS_EACH (region, wanted) {
        if (region->exposure & wanted && !region->scanned && region->pending > 0)
            return true;
    }
    return false;
}

bool host_visible_has_managed(void)
{
    return has_managed;
}

/* Never 0, which stands for a block that the recording lacks. */
static uint64_t hash_of(const char *bytes, size_t size)
{
    return recording_hash(bytes, size).low | 1;
}

static void emit_run(const struct region *region, size_t end, struct buffer *run)
{
    struct record_host_data data = {{region->address + end - run->size, run->size}, region->id};
    if (run->failed)
        emit_gap(0, "the recorder ran out of memory");
    else if (run->size > 0)
        emit_data(region->scanned ? RECORD_HOST_CHANGE : RECORD_HOST_WRITE, &data, sizeof data,
                  run->data, run->size);
    if (region->copy && run->size > 0)
        memcpy(region->copy + end - run->size, run->data, run->size);
    host_visible_expose_pointers(run->data, run->size);
    buffer_truncate(run, 0);
}

/* The memory may change meanwhile, so the hash that is kept is that of the copy which is stored.
 * Signals are held from the first change on, lest a hash be kept without its record. */
static void emit_changes_from(struct region *region, const char *bytes, size_t at)
{
    HOLD_SIGNALS;
    struct buffer run = {0};
    if (!region->scanned)
        emit_range(RECORD_HOST_VISIBLE, region);
    for (size_t size = 0; at < region->size; at += size) {
        uint64_t *hash = &region->hashes[at / BLOCK];
        size = region->size - at < BLOCK ? region->size - at : BLOCK;
        bool changed = !*hash || hash_of(bytes + at, size) != *hash;
        if (!changed || run.size >= LONGEST_RUN)
            emit_run(region, at, &run);
        if (changed)
            buffer_append(&run, bytes + at, size);
        if (changed && !run.failed)
            *hash = hash_of(run.data + run.size - size, size);
    }
    emit_run(region, region->size, &run);
    region->scanned = true;
    buffer_free(&run);
}

static void emit_changes(struct region *region, const char *bytes)
{
    if (region->copy && region->scanned && memcmp(bytes, region->copy, region->size) == 0)
        return;
    for (size_t at = 0; at < region->size; at += BLOCK) {
        size_t size = region->size - at < BLOCK ? region->size - at : BLOCK;
        if (hash_of(bytes + at, size) != region->hashes[at / BLOCK]) {
            emit_changes_from(region, bytes, at);
            return;
        }
    }
}

/* For memory that has been unmapped. It starts over if it comes back. */
static void hide(struct region *region)
{
    HOLD_SIGNALS;
    emit_range(RECORD_HOST_HIDDEN, region);
    memset(region->hashes, 0, (region->size / BLOCK + 1) * sizeof *region->hashes);
    region->scanned = false;
}

static void scan(struct region *region)
{
    static struct buffer copy;
    if (region->kind != REGION_PAGEABLE && region->kind != REGION_REGISTERED) {
        emit_changes(region, (const char *)region->address);
        return;
    }
    if (copy.size < region->size) {
        HOLD_SIGNALS;
        if (!buffer_extend(&copy, region->size - copy.size)) {
            emit_gap(0, "the recorder ran out of memory");
            return;
        }
    }
    if (read_untrusted(copy.data, (const void *)region->address, region->size) == region->size)
        emit_changes(region, copy.data);
    else if (region->scanned)
        hide(region);
}

/* What was written may point into further regions. */
bool host_visible_scan(unsigned wanted, uint64_t max_size)
{
    bool whole = true;
    for (uint64_t seen = exposure_changes - 1; seen != exposure_changes;) {
        seen = exposure_changes;
        REGIONS_EACH (region, wanted) {
            if (region->exposure & wanted && region->size <= max_size && !region->ending
                && (region->scanned || region->pending == 0))
                scan(region);
            whole &= !region->ending;
        }
    }
    return whole;
}

static void mark_ending(struct region *region)
{
    make_hot(region);
    region->ending = pthread_self();
    has_marks = true;
}

/* A managed variable does not know its module, so each waits for any module's end. */
void host_visible_mark_ending(struct region *region, const struct cuda_object *owner)
{
    if (region && region->hashes)
        mark_ending(region);
    if (region || (owner->kind == KIND_MODULE && LIST_EMPTY(&regions.variables)))
        return;
    LIST_FOREACH (region, &regions.exposed, exposed_link) {
        if (region->kind == REGION_VARIABLE || region->context == (uintptr_t)owner->handle)
            mark_ending(region);
    }
}

void host_visible_end_call(bool had_turn)
{
    unsigned ended = had_turn ? TO_THIS_CALL : 0;
    size_t recent = 0;
    bool marks_remain = false;
    if (!has_marks && !(exposures & ended))
        return;
    for (struct region *region = LIST_FIRST(&regions.hot), *next = NULL; region; region = next) {
        next = LIST_NEXT(region, hot_link);
        recent += (region->exposure & TO_RECENT) != 0;
        region->exposure &= ~(ended | (recent > MAX_RECENT ? TO_RECENT : 0));
        if (region->ending && pthread_equal(region->ending, pthread_self()))
            region->ending = 0;
        marks_remain |= region->ending != 0;
        if (!(region->exposure & HOT) && !region->ending) {
            HOLD_SIGNALS;
            LIST_REMOVE(region, hot_link);
            region->is_hot = false;
        }
    }
    exposures &= ~ended;
    has_marks = marks_remain;
}
