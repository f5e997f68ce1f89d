/* A readback that differs counts against the launch only if it is of the launch's own memory. The
 * rest of the run may read clocks, or add floats in any order. */
#include "replay/extract/internal.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#define WORD sizeof(uint32_t)

struct differing_readback {
    uint64_t number;
    uint64_t address; /* the actual one, of its first difference */
};

static struct ARRAY(struct differing_readback) earlier; /* than any later launch */
static uint64_t last_before; /* the last readback before the launch that differed */
static uint64_t against;     /* a readback of the launch's results that differed */
static uint64_t unrelated;   /* the first that differed, for whatever reason */
static bool equal_after;     /* a readback after the launch was equal */
static bool confirmed;       /* and had the launch's results */
static bool has_been_read;   /* the memory that it changed, whatever it held by then */

static uint64_t first_of(uint64_t number, uint64_t other)
{
    return number ? number : other;
}

/* Whether it differs in a word that still is as the launch left it, whatever later launches did to
 * the words beside it. `actual` is where it was read. */
static bool differs_in_results(const struct replay *replay, const struct judged_readback *readback,
                               uint64_t actual)
{
    struct range rest = {actual, readback->range.size};
    for (struct kept_result result; contents_next_result(&rest, &result);) {
        const char *recorded = readback->recorded + (result.range.address - actual);
        const char *replayed = readback->replayed + (result.range.address - actual);
        size_t size = result.range.size;
        if (compare_data(&replay->tolerance, recorded, replayed, size).offset == size)
            continue;
        for (size_t at = 0, step = 0; at < size; at += step) {
            step = MIN(WORD - (result.range.address + at) % WORD, size - at);
            if (memcmp(recorded + at, replayed + at, step) != 0
                && memcmp(result.bytes + at, replayed + at, step) == 0)
                return true;
        }
    }
    return false;
}

void extract_weigh(struct replay *replay, const struct judged_readback *readback)
{
    struct range recorded = readback->range;
    uint64_t offset = readback->offset;
    uint64_t launches_before = readback->launches_before;
    struct error unplaced;
    uint64_t number = replay->outcome->readbacks;
    uint64_t actual = memory_locate((struct range){recorded.address, 1}, RESERVED, &unplaced);
    bool differs = offset < recorded.size;
    bool follows = replay->extracted && launches_before >= replay->extracted_launch;
    bool directly = follows && launches_before == replay->extracted_launch;

    struct range judged =
        differs ? (struct range){actual + offset, 1} : (struct range){actual, recorded.size};
    uint64_t change = follows && actual ? contents_change_in(judged) : 0;
    bool of_surface = !actual && textures_may_write(recorded.address);
    bool is_result = directly ? change || of_surface : change && contents_remain(replay, change);
    has_been_read |= follows && (change || of_surface || !contents_changed());
    equal_after |= follows && !differs;
    confirmed |= is_result && !differs;
    if (!differs)
        return;
    unrelated = first_of(unrelated, number);
    last_before = follows ? last_before : number;
    bool may_be_input = actual && (directly || !follows);
    if (is_result || (follows && actual && !against && differs_in_results(replay, readback, actual))
        || (may_be_input && !array_push(&earlier, {number, judged.address})))
        against = first_of(against, number);
}

bool verdict_is_in(void)
{
    return has_been_read;
}

/* The launch may then have started from other data than the program's, unless its results show
 * that this did not matter. */
static uint64_t differing_input(void)
{
    ARRAY_EACH (each, &earlier) {
        if (!confirmed && contents_hold(each->address))
            return each->number;
    }
    return 0;
}

/* A new fault that comes later says nothing about the launch. A recorded one that stays away may
 * have been the launch's own, unless a readback lay between. */
static bool add_fault_gap(const struct replay *replay, const struct error *failure)
{
    uint64_t met = replay->outcome->fault;
    uint64_t recorded = replay->index->fault;
    if (!replay->extracted && met != recorded)
        extract_add_gap(replay, "the whole run met a fault that was not recorded: %s",
                        result_name(met));
    else if (recorded && !met && !equal_after && !failure && !replay->stopped)
        extract_add_gap(replay, "the whole run did not meet its recorded fault: %s",
                        result_name(recorded));
    else
        return false;
    return true;
}

static void say_what_is_unconfirmed(const struct replay *replay, const struct error *failure)
{
    if (failure && !equal_after)
        message("the rest of the run could not be replayed: %s", failure->text);
    if (unrelated && !confirmed)
        message("readback %" PRIu64 " of the whole run differed, though not in this launch's "
                "results; those are checked only against this replay",
                unrelated);
    else if (replay->extracted && !equal_after)
        message(
            "no readback follows that launch, so its results are checked only against this replay");
    else if (replay->extracted && !confirmed && contents_changed())
        message("the program did not read that launch's own results, so they are checked only "
                "against this replay");
}

void verdict_add(const struct replay *replay, const struct error *failure)
{
    uint64_t differing = first_of(against, differing_input());
    if (!replay->extracted)
        add_words(replay, RECORD_FAULT, replay->outcome->fault);
    if (replay->gap_before_extract)
        extract_add_gap(replay, "before this launch, %s", *replay->index->gaps.items);
    else if (differing)
        extract_add_gap(replay,
                        "readback %" PRIu64
                        " of the whole run, %s this launch, differed when it was extracted",
                        differing, differing <= last_before ? "before" : "after");
    else if (!add_fault_gap(replay, failure))
        say_what_is_unconfirmed(replay, failure);
}
