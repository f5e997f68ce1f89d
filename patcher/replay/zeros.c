#include "replay/zeros.h"

/* No module can be loaded during a capture. */
bool skip_zeros(struct replay *replay, const struct range *actual, size_t count,
                struct ranges *rest)
{
    void *stream = contexts_capture(replay) ? NULL : replay->context->copy_stream;
    watchdog_feed();
    return driver_check("looking for zeros",
                        driver_note(NULL, zeros_skip(actual, count, stream, rest)), replay->error)
        && (!rest->failed || error_set(replay->error, "out of memory"));
}

/* The record's ranges, at their actual addresses. */
static bool locate(struct replay *replay, const struct record *record, struct ranges *actual)
{
    const struct range *recorded = (const void *)record->bytes;
    for (size_t i = 0; i < record->size / sizeof *recorded; i++) {
        uint64_t address = memory_locate(recorded[i], MAPPED, replay->error);
        if (!address)
            return false;
        array_push(actual, {address, recorded[i].size});
    }
    return !actual->failed || error_set(replay->error, "out of memory");
}

bool play_zero_write(struct replay *replay, const struct record *record)
{
    void *stream = replay->context->copy_stream;
    struct ranges actual = {0};
    bool done = locate(replay, record, &actual);
    ARRAY_EACH (each, &actual)
        done = done && must(replay->error, cuMemsetD8Async, each->address, 0, each->size, stream);
    array_free(&actual);
    return done && must(replay->error, cuStreamSynchronize, stream);
}

static uint64_t recorded_address(const struct record *record, const struct ranges *actual,
                                 uint64_t address)
{
    const struct range *recorded = (const void *)record->bytes;
    size_t i = 0;
    if (actual->count == 0)
        return address;
    while (i + 1 < actual->count && address - actual->items[i].address >= actual->items[i].size)
        i++;
    return recorded[i].address + (address - actual->items[i].address);
}

/* Leaves the first piece that differs from `zeros` in `replay->spare`. Else `found` stays empty. */
static bool find_stray_write(struct replay *replay, const struct ranges *rest, const char *zeros,
                             struct range *found)
{
    ARRAY_EACH (each, rest) {
        for (uint64_t done = 0; done < each->size; done += RECORDING_PIECE) {
            uint64_t left = each->size - done;
            struct range piece = {each->address + done,
                                  left < RECORDING_PIECE ? left : RECORDING_PIECE};
            if (!read_device(replay, piece, &replay->spare))
                return false;
            if (compare_data(&replay->tolerance, zeros, replay->spare.data, piece.size).offset
                < piece.size) {
                *found = piece;
                return true;
            }
        }
    }
    return true;
}

/* All of the record is one readback. */
bool play_zero_read(struct replay *replay, const struct record *record)
{
    static char zeros[RECORDING_PIECE];
    struct ranges actual = {0};
    struct ranges rest = {0};
    struct range found = {0};
    bool done = locate(replay, record, &actual)
             && skip_zeros(replay, actual.items, actual.count, &rest)
             && find_stray_write(replay, &rest, zeros, &found);
    if (found.size > 0)
        found.address = recorded_address(record, &actual, found.address);
    if (done)
        readback_judge(replay, found, zeros, found.size > 0 ? replay->spare.data : zeros,
                       &replay->outcome->history);
    array_free(&actual);
    array_free(&rest);
    return done;
}
