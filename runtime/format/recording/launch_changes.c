#include "format/recording/launch_changes.h"

#include <string.h>
#include <sys/param.h>

#include "base/signals.h"
#include "format/recording/layout.h"

#define WORD sizeof(uint64_t)
#define LINE (8 * WORD)
#define GROUP 64 /* words, which one mask covers */
#define SMALLEST 128
#define LARGEST (2 * RECORDING_MAX_PARAMETERS)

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

static struct buffer *slot_of(const struct last_launches *last, uint64_t kernel)
{
    struct buffer *slot = last->slots ? &last->slots[kernel % LAUNCH_SLOTS] : NULL;
    return slot && slot->size > 0 ? slot : NULL;
}

bool launch_remember(struct last_launches *last, uint64_t kernel, const void *bytes, size_t size)
{
    if (size < SMALLEST || size > LARGEST)
        return true;
    if (!last->slots) {
        HOLD_SIGNALS;
        if (!(last->slots = calloc(LAUNCH_SLOTS, sizeof *last->slots)))
            return false;
    }
    struct buffer *slot = &last->slots[kernel % LAUNCH_SLOTS];
    if (!reserve(slot, roundup(size, LINE)))
        return false;
    memset(slot->data + roundup(size, LINE) - LINE, 0, LINE);
    memcpy(slot->data, bytes, size);
    slot->size = size;
    return true;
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
    struct buffer *slot = slot_of(last, kernel);
    if (!slot || slot->size != size || !reserve(&last->changes, most_changes(size)))
        return NULL;
    uint64_t *kept = (void *)slot->data;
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

const struct buffer *launch_from_changes(struct last_launches *last, uint64_t kernel,
                                         const void *changes, size_t size)
{
    struct buffer *slot = slot_of(last, kernel);
    const uint64_t *next = changes;
    const uint64_t *end = next + size / WORD;
    for (size_t first = 0; slot && first * WORD < slot->size; first += GROUP) {
        if (next == end)
            return NULL;
        for (uint64_t mask = *next++; mask; mask &= mask - 1) {
            size_t at = (first + (size_t)__builtin_ctzll(mask)) * WORD;
            if (next == end || at >= slot->size)
                return NULL;
            memcpy(slot->data + at, next++, WORD);
        }
    }
    return next == end ? slot : NULL;
}

void last_launches_forget(struct last_launches *last)
{
    for (size_t i = 0; last->slots && i < LAUNCH_SLOTS; i++)
        last->slots[i].size = 0;
}

void last_launches_free(struct last_launches *last)
{
    for (size_t i = 0; last->slots && i < LAUNCH_SLOTS; i++)
        buffer_free(&last->slots[i]);
    free(last->slots);
    buffer_free(&last->changes);
    last->slots = NULL;
}
