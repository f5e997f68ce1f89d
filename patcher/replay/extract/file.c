/* Replays a recording for `cupatch extract`, and puts the new file in place. */
#include "replay/extract/internal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"
#include "replay/order.h"

bool extract_check(const struct replay *given)
{
    uint64_t launches = given->index->launches;
    return given->extracted_launch <= launches
        || error_set(given->error, "has %" PRIu64 " launch%s; --list numbers them", launches,
                     launches == 1 ? "" : "es");
}

/* The watchdog's thread may have to finish it. */
static struct {
    const char *path;
    struct buffer temporary;
    int fd;
    struct recording_writer writer;
    void (*on_stuck)(const struct replay *replay);
} output;

static bool write_at(void *context, const void *bytes, size_t size, uint64_t offset)
{
    (void)context;
    return lseek(output.fd, (off_t)offset, SEEK_SET) >= 0 && write_all(output.fd, bytes, size);
}

/* `failure` is NULL, or what ended the replay. */
static bool put_in_place(const struct replay *replay, const struct error *failure)
{
    verdict_add(replay, failure);
    return (recording_finish(&output.writer) && close(output.fd) == 0
            && rename(output.temporary.data, output.path) == 0)
        || error_set(replay->error, "%s: %m", output.path);
}

static void keep_what_is_done(const struct replay *replay)
{
    struct error stuck;
    error_format(&stuck, "its work did not end");
    extract_progress(NULL, 0, 0);
    if (!replay->extracted && order_may_be_held())
        message("all earlier work must end first, but a stream waits for a word of memory that may "
                "be written only later; choose a launch before or after that wait");
    if (replay->extracted && put_in_place(replay, &stuck))
        message("%s was written; check it with cupatch replay", output.path);
    else
        unlink(output.temporary.data);
    output.on_stuck(replay);
}

static bool write_extract(const struct replay *given)
{
    static struct replay_outcome outcome;
    struct replay replay = *given;
    output.on_stuck = given->on_stuck;
    replay.on_stuck = keep_what_is_done;
    replay.extract = &output.writer;
    if (!recording_start(&output.writer, write_at, NULL, NULL))
        return error_set(given->error, "out of memory");
    bool ran = replay_run(&replay, &outcome);
    extract_progress(NULL, 0, 0);
    if (replay.extracted
        || (ran && outcome.fault && outcome.history.launches == replay.extracted_launch))
        return put_in_place(&replay, ran ? NULL : given->error);
    return ran
        && error_set(given->error, "replay ends at launch %" PRIu64 "; choose one up to there",
                     outcome.history.launches);
}

bool extract_write(const struct replay *given, const char *path)
{
    output.path = path;
    buffer_printf(&output.temporary, "%s.XXXXXX", path);
    output.fd = output.temporary.failed ? -1 : mkostemp(output.temporary.data, O_CLOEXEC);
    if (output.fd < 0)
        return error_set(given->error, "%s: %m", path);
    bool done = write_extract(given);
    if (!done)
        unlink(output.temporary.data);
    return done;
}
