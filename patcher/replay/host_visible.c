#include "replay/order.h"

#include <string.h>

#include "format/recording/hash.h"

#define WORD sizeof(uint32_t)
#define WORDS_AT_ONCE ((size_t)1024)
#define CHANGED ((uint32_t)1 << 31) /* in the recording, since the replayed work wrote it */

/* Its arrays start at the whole word in which the range does. */
struct host_visible_range {
    struct range range;
    size_t lead, words;
    uint32_t *recorded, *replayed;
    uint32_t *writers; /* of order_settle; 0 for a word that is the host's to write */
    size_t written;    /* how many are not 0 */
};

/* The words that streams wait for. Each is written when the recorded stream had passed it, and so
 * after what the work behind it reads. */
static struct map gates;      /* how many streams wait for each */
static struct map gate_words; /* sorted ranges, by the gates' numbers */
static struct ARRAY(struct gate_word {
    struct host_visible_range *range;
    size_t index;
}) opening;

/* A loop over them all. */
#define RANGES_EACH(each, replay)                                                                  \
    for (size_t cursor_ = 0; ((each) = map_next(&(replay)->host_visible, &cursor_, NULL));)

static void range_free(void *value)
{
    struct host_visible_range *each = value;
    free(each->recorded);
    free(each->replayed);
    free(each->writers);
    free(each);
}

static struct range range_of(const struct record *record)
{
    return (struct range){record->data.place, record->data.size};
}

bool play_host_visible(struct replay *replay, const struct record *record)
{
    if (!record->host.range || map_get(&replay->host_visible, record->host.range))
        return recording_damaged(replay->error, "a range of host memory comes twice");
    struct host_visible_range *added =
        memory_locate(range_of(record), MAPPED, replay->error)
            ? map_at(&replay->host_visible, record->host.range, sizeof *added, replay->error)
            : NULL;
    if (!added)
        return false;
    replay->host_visible_count++;
    *added = (struct host_visible_range){range_of(record), .lead = record->data.place % WORD};
    added->words = (added->lead + added->range.size + WORD - 1) / WORD;
    added->recorded = calloc(added->words, WORD);
    added->replayed = calloc(added->words, WORD);
    added->writers = calloc(added->words, WORD);
    return (added->recorded && added->replayed && added->writers)
        || error_set(replay->error, "out of memory");
}

static void words_free(void *words)
{
    array_free((struct ranges *)words);
    free(words);
}

void host_visible_clear(struct replay *replay)
{
    map_clear(&replay->host_visible, range_free);
    map_free(&gates);
    map_clear(&gate_words, words_free);
    array_free(&opening);
}

/* NULL, with an error, unless the record's bytes lie in the range that it names. */
static struct host_visible_range *holder_of(struct replay *replay, const struct record *record)
{
    struct host_visible_range *each = map_get(&replay->host_visible, record->host.range);
    uint64_t offset = each ? record->data.place - each->range.address : 0;
    if (each && offset <= each->range.size && record->data.size <= each->range.size - offset)
        return each;
    (void)recording_damaged(replay->error, "a record leaves its range of host memory");
    return NULL;
}

/* Bytes of a range, by their offsets in its arrays. */
struct byte_span {
    size_t start, end;
    const char *data;
};

static struct byte_span span_of(const struct host_visible_range *each, struct range part,
                                const char *data)
{
    size_t start = part.address - each->range.address + each->lead;
    return (struct byte_span){start, start + part.size, data};
}

/* The word as it is once the span's bytes are in it. */
static uint32_t word_with(uint32_t word, size_t index, const struct byte_span *span)
{
    size_t start = index * WORD > span->start ? index * WORD : span->start;
    size_t end = (index + 1) * WORD < span->end ? (index + 1) * WORD : span->end;
    if (end - start == WORD)
        memcpy(&word, span->data + (start - span->start), WORD);
    else
        memcpy((char *)&word + start % WORD, span->data + (start - span->start), end - start);
    return word;
}

static void release(struct host_visible_range *each, size_t index)
{
    each->written -= each->writers[index] != 0;
    each->writers[index] = 0;
}

/* True if any word has changed. */
static bool take_device_writes(struct host_visible_range *each, const char *now, uint32_t writer)
{
    struct byte_span all = span_of(each, each->range, now);
    bool any = false;
    for (size_t i = 0; i < each->words; i++) {
        if (i % WORDS_AT_ONCE == 1 && i + WORDS_AT_ONCE < each->words
            && memcmp(&each->replayed[i], now + i * WORD - each->lead, WORDS_AT_ONCE * WORD) == 0) {
            i += WORDS_AT_ONCE - 1;
            continue;
        }
        uint32_t word = word_with(each->replayed[i], i, &all);
        if (word != each->replayed[i]) {
            each->replayed[i] = word;
            each->written += !each->writers[i];
            each->writers[i] = writer;
            any = true;
        }
    }
    return any;
}

static bool find_device_writes(struct replay *replay)
{
    uint32_t writer = order_settle(replay);
    bool any = false;
    if (!writer)
        return true;
    struct host_visible_range *each = NULL;
    RANGES_EACH (each, replay) {
        struct range actual = {memory_locate(each->range, MAPPED, replay->error), each->range.size};
        if (!actual.address || !read_device(replay, actual, &replay->spare))
            return false;
        any |= take_device_writes(each, replay->spare.data, writer);
    }
    if (!any)
        order_drop_writer(writer);
    return true;
}

bool host_visible_after_work(struct replay *replay)
{
    return !replay->index->has_host_changes || replay->host_visible_count == 0
        || find_device_writes(replay);
}

bool play_host_write(struct replay *replay, const struct record *record)
{
    struct range range = range_of(record);
    if (!memory_locate(range, MAPPED, replay->error) || !load_data(replay, record, range.size)
        || !write_recorded(replay, range, replay->data.data))
        return false;
    struct host_visible_range *each = record->host.range ? holder_of(replay, record) : NULL;
    if (each) {
        size_t start = span_of(each, range, NULL).start;
        memcpy((char *)each->recorded + start, replay->data.data, range.size);
        memcpy((char *)each->replayed + start, replay->data.data, range.size);
    }
    return each || !record->host.range;
}

static bool write_words(struct replay *replay, const struct host_visible_range *each, size_t first,
                        size_t end)
{
    size_t from = first * WORD > each->lead ? first * WORD : each->lead;
    size_t to =
        end * WORD < each->lead + each->range.size ? end * WORD : each->lead + each->range.size;
    struct range range = {each->range.address - each->lead + from, to - from};
    return first == end || write_recorded(replay, range, (const char *)each->replayed + from);
}

/* Words that did not change are written along with their neighbours only if nothing runs. */
static bool take_change(struct replay *replay, struct host_visible_range *each,
                        const struct byte_span *span)
{
    bool idle = order_is_idle();
    bool unsure = order_has_work_in_flight();
    size_t first = 0;
    size_t end = 0;
    for (size_t i = span->start / WORD; i * WORD < span->end; i++) {
        uint32_t word = word_with(each->recorded[i], i, span);
        if (word == each->recorded[i])
            continue;
        each->recorded[i] = word;
        if (each->writers[i]) {
            each->writers[i] |= CHANGED;
            continue;
        }
        replay->outcome->presumed_host_bytes += unsure ? WORD : 0;
        if (!idle && map_get(&gates, each->range.address - each->lead + i * WORD)) {
            array_push(&opening, {each, i});
            continue;
        }
        if (first < end && i > end && !idle) {
            if (!write_words(replay, each, first, end))
                return false;
            first = end;
        }
        first = first < end ? first : i;
        end = i + 1;
        each->replayed[i] = word;
    }
    if (first < end && !idle)
        order_renew_patience();
    return write_words(replay, each, first, end);
}

static void count_gate(const struct ranges *words, intptr_t more)
{
    ARRAY_EACH (word, words) {
        for (uint64_t at = word->address; at - word->address < word->size; at += WORD)
            map_put(&gates, at, (void *)((intptr_t)map_get(&gates, at) + more));
    }
}

bool host_visible_note_gate(struct replay *replay, const struct ranges *words)
{
    uint64_t id = replay->next_gate;
    struct ranges *kept = id ? map_at(&gate_words, id, sizeof *kept, replay->error) : NULL;
    if (!kept)
        return !id;
    ARRAY_EACH (word, words)
        array_push(kept, *word);
    ranges_merge(kept);
    count_gate(kept, 1);
    return !kept->failed || error_set(replay->error, "out of memory");
}

bool host_visible_open_gate(struct replay *replay, uint64_t id)
{
    struct ranges *gate = map_get(&gate_words, id);
    for (size_t i = opening.count; i-- > 0;) {
        struct gate_word word = opening.items[i];
        uint64_t address = word.range->range.address - word.range->lead + word.index * WORD;
        if (id && !(gate && range_find(gate, address)))
            continue;
        word.range->replayed[word.index] = word.range->recorded[word.index];
        opening.items[i] = opening.items[--opening.count];
        if (!write_words(replay, word.range, word.index, word.index + 1))
            return false;
    }
    if (!gate)
        return true;
    count_gate(gate, -1);
    words_free(gate);
    return map_put(&gate_words, id, NULL);
}

bool play_host_change(struct replay *replay, const struct record *record)
{
    struct host_visible_range *each = holder_of(replay, record);
    if (!each || !find_device_writes(replay) || !load_data(replay, record, record->data.size))
        return false;
    struct byte_span span = span_of(each, range_of(record), replay->data.data);
    return take_change(replay, each, &span);
}

/* A word is due when its writer has ended. One that has come to its replayed value is done with
 * too, for the program may know more about the order of its work than the calls show. */
static bool check_range(struct replay *replay, struct host_visible_range *each, bool at_host_node)
{
    size_t before = each->written;
    uint32_t writer = 0;
    bool has_ended = false;
    if (!recording_make_room(&replay->spare, each->words * WORD, replay->error))
        return false;
    uint32_t *due = memcpy(replay->spare.data, each->recorded, each->words * WORD);
    for (size_t i = 0; i < each->words; i++) {
        if (!each->writers[i])
            continue;
        if ((each->writers[i] & ~CHANGED) != writer)
            has_ended = order_has_ended(writer = each->writers[i] & ~CHANGED, at_host_node);
        if (has_ended || (each->writers[i] & CHANGED && each->replayed[i] == each->recorded[i])) {
            due[i] = each->replayed[i];
            release(each, i);
        }
    }
    if (each->written < before) {
        uint64_t first = replay->outcome->first.readback;
        replay->outcome->host_readbacks++;
        readback_judge(replay, each->range, (const char *)each->recorded + each->lead,
                       (const char *)due + each->lead, &replay->outcome->history);
        replay->outcome->first.host_visible |= !first && replay->outcome->first.readback;
    }
    return true;
}

bool play_host_check(struct replay *replay, const struct record *record)
{
    if (!find_device_writes(replay))
        return false;
    if (record->value & CHECK_CERTAIN)
        order_prove();
    struct host_visible_range *each = NULL;
    RANGES_EACH (each, replay) {
        if (each->written > 0 && !check_range(replay, each, record->value & CHECK_AT_HOST_NODE))
            return false;
    }
    return true;
}

/* The recording has no final value for these words, but another replay may be held against them. */
static void count_unchecked(struct replay *replay, const struct host_visible_range *each)
{
    struct unchecked_writes *unchecked = &replay->outcome->unchecked;
    unchecked->bytes += each->written * WORD;
    unchecked->is_partial |= !order_is_idle();
    for (size_t i = 0; each->written > 0 && i < each->words; i++) {
        uint64_t word[] = {each->range.address + i * WORD, each->replayed[i]};
        unchecked->hash += each->writers[i] ? recording_hash(word, sizeof word).low : 0;
    }
}

bool play_host_hidden(struct replay *replay, const struct record *record)
{
    struct host_visible_range *each = holder_of(replay, record);
    if (!each)
        return false;
    for (size_t i = opening.count; i-- > 0;) {
        if (opening.items[i].range == each)
            opening.items[i] = opening.items[--opening.count];
    }
    count_unchecked(replay, each);
    map_put(&replay->host_visible, record->host.range, NULL);
    replay->host_visible_count--;
    range_free(each);
    return true;
}

bool host_visible_finish(struct replay *replay)
{
    if (!find_device_writes(replay))
        return false;
    struct host_visible_range *each = NULL;
    RANGES_EACH (each, replay)
        count_unchecked(replay, each);
    return true;
}
