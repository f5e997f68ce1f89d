#include "format/recording/launch_changes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/signals.h"

#define WORD sizeof(uint64_t)
#define LINE (8 * WORD)
#define GROUP 64 /* words, which one mask covers */
#define SMALLEST 128
#define LARGEST (2 * RECORDING_MAX_PARAMETERS)
#define SLOT_ROOM ((size_t)128 << 10)

/* Its launches have one size, and each takes whole lines. */
struct launch_slot {
    char *launches;
    size_t size; /* 0 if it has none */
    size_t used, next;
    uint64_t round; /* that `next` counts in */
};

static size_t most_changes(size_t size)
{
    return roundup(size, LINE) + (size / WORD / GROUP + 1) * WORD;
}

static bool reserve(struct buffer *buffer, size_t size)
{
    if (buffer->capacity > size)
        return true;
    HOLD_SIGNALS;
    return buffer_reserve(buffer, size - buffer->size);
}

static struct launch_slot *slot_of(const struct last_launches *last, uint64_t kernel)
{
    struct launch_slot *slot = last->slots ? &last->slots[kernel % LAUNCH_SLOTS] : NULL;
    return slot && slot->size > 0 ? slot : NULL;
}

static bool make_slot(struct last_launches *last, size_t index)
{
    HOLD_SIGNALS;
    return (last->slots || (last->slots = calloc(LAUNCH_SLOTS, sizeof *last->slots)))
        && (last->slots[index].launches = malloc(SLOT_ROOM));
}

bool launch_remember(struct last_launches *last, uint64_t kernel, const void *bytes, size_t size)
{
    size_t index = kernel % LAUNCH_SLOTS;
    if (size < SMALLEST || size > LARGEST)
        return true;
    if (!(last->slots && last->slots[index].launches) && !make_slot(last, index))
        return false;
    struct launch_slot *slot = &last->slots[index];
    size_t room = roundup(size, LINE);
    memset(slot->launches + room - LINE, 0, LINE);
    memcpy(slot->launches, bytes, size);
    *slot = (struct launch_slot){slot->launches, size, room, room, last->round};
    last->round_has_launches = true;
    return true;
}

/* What the slot's next launch is compared with, and then replaces. Past those of earlier rounds, it
 * is the launch before. */
static uint64_t *take_place(struct last_launches *last, struct launch_slot *slot)
{
    size_t room = roundup(slot->size, LINE);
    size_t at = slot->round == last->round ? slot->next : 0;
    if (at + room > SLOT_ROOM) {
        at -= room;
    } else if (at == slot->used) {
        memcpy(slot->launches + at, slot->launches + at - room, room);
        slot->used += room;
    }
    slot->next = at + room;
    slot->round = last->round;
    last->round_has_launches = true;
    return (void *)(slot->launches + at);
}

/* Gives a line's mask. Most lines are as they were. In the others no branch could be foreseen, so
 * each word is stored, and kept only if it differs. */
static uint64_t take_changes(const uint64_t *line, uint64_t *kept, uint64_t **next)
{
    uint64_t differences = 0;
    for (size_t i = 0; i < LINE / WORD; i++)
        differences |= line[i] ^ kept[i];
    uint64_t mask = 0;
    for (size_t i = 0; differences && i < LINE / WORD; i++) {
        uint64_t differs = line[i] != kept[i];
        **next = kept[i] = line[i];
        *next += differs;
        mask |= differs << i;
    }
    return mask;
}

const struct buffer *launch_to_changes(struct last_launches *last, uint64_t kernel,
                                       const void *bytes, size_t size)
{
    struct launch_slot *slot = slot_of(last, kernel);
    if (!slot || slot->size != size || !reserve(&last->changes, most_changes(size)))
        return NULL;
    uint64_t *kept = take_place(last, slot);
    uint64_t *next = (void *)last->changes.data;
    uint64_t *mask = NULL;
    for (size_t at = 0; at < size; at += LINE) {
        size_t first = at / WORD;
        if (first % GROUP == 0)
            *(mask = next++) = 0;
        uint64_t line[LINE / WORD] = {0};
        if (size - at >= LINE)
            memcpy(line, (const char *)bytes + at, LINE);
        else
            memcpy(line, (const char *)bytes + at, size - at);
        *mask |= take_changes(line, kept + first, &next) << first % GROUP;
    }
    last->changes.size = (size_t)((char *)next - last->changes.data);
    return &last->changes;
}

bool launch_from_changes(struct last_launches *last, struct record *record)
{
    struct launch_slot *slot = slot_of(last, record->launch.kernel);
    if (!slot)
        return false;
    uint64_t *kept = take_place(last, slot);
    const uint64_t *next = (const void *)record->bytes;
    const uint64_t *end = next + record->size / WORD;
    for (size_t first = 0; first * WORD < slot->size; first += GROUP) {
        if (next == end)
            return false;
        for (uint64_t mask = *next++; mask; mask &= mask - 1) {
            size_t at = first + (size_t)__builtin_ctzll(mask);
            if (next == end || at * WORD >= slot->size)
                return false;
            kept[at] = *next++;
        }
    }
    record->type = RECORD_LAUNCH;
    record->bytes = (const char *)kept;
    record->size = slot->size;
    return next == end;
}

void last_launches_forget(struct last_launches *last)
{
    for (size_t i = 0; last->slots && i < LAUNCH_SLOTS; i++)
        last->slots[i].size = 0;
}

void last_launches_free(struct last_launches *last)
{
    for (size_t i = 0; last->slots && i < LAUNCH_SLOTS; i++)
        free(last->slots[i].launches);
    free(last->slots);
    buffer_free(&last->changes);
    last->slots = NULL;
}
