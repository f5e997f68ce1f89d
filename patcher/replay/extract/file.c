/* Replays a recording for `cupatch extract`, and puts the new file in place. */
#include "replay/extract/internal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"

bool extract_check(const struct replay *given)
{
    uint64_t launches = given->index->launches;
    return given->extracted_launch <= launches
        || error_set(given->error, "has %" PRIu64 " launch%s; --list numbers them", launches,
                     launches == 1 ? "" : "es");
}

static bool write_at(void *context, const void *bytes, size_t size, uint64_t offset)
{
    int fd = *(const int *)context;
    return lseek(fd, (off_t)offset, SEEK_SET) >= 0 && write_all(fd, bytes, size);
}

static bool write_extract(const struct replay *given, const char *output, int fd)
{
    static struct replay_outcome outcome;
    struct recording_writer writer;
    struct replay replay = *given;
    replay.extract = &writer;
    if (!recording_start(&writer, write_at, &fd, NULL))
        return error_set(given->error, "out of memory");
    bool ran = replay_run(&replay, &outcome);
    extract_progress(NULL, 0, 0);
    bool reached = replay.extracted
                || (ran && outcome.fault && outcome.history.launches == replay.extracted_launch);
    if (reached)
        verdict_add(&replay, ran ? NULL : given->error);
    if (!recording_finish(&writer))
        return error_set(given->error, "%s: %m", output);
    if (ran && !reached)
        return error_set(given->error, "replay ends at launch %" PRIu64 "; choose one up to there",
                         outcome.history.launches);
    return reached;
}

bool extract_write(const struct replay *given, const char *output)
{
    struct buffer temporary = {0};
    buffer_printf(&temporary, "%s.XXXXXX", output);
    int fd = temporary.failed ? -1 : mkostemp(temporary.data, O_CLOEXEC);
    bool done = (fd >= 0 || error_set(given->error, "%s: %m", output))
             && write_extract(given, output, fd)
             && ((close(fd) == 0 && rename(temporary.data, output) == 0)
                 || error_set(given->error, "%s: %m", output));
    if (!done && fd >= 0)
        unlink(temporary.data);
    buffer_free(&temporary);
    return done;
}
