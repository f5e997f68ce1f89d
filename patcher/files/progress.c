#include "files/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

#define INTERVAL_NS 200000000

void progress_start(struct progress_line *progress, const char *label)
{
    *progress = (struct progress_line){
        .label = label,
        .next_draw = isatty(STDERR_FILENO) ? clock_nanoseconds() + INTERVAL_NS : UINT64_MAX,
    };
}

void progress_update(struct progress_line *progress, double fraction)
{
    uint64_t now = clock_nanoseconds();
    if (now < progress->next_draw)
        return;
    dprintf(STDERR_FILENO, "\rcupatch: %s %3d%%", progress->label, (int)(fraction * 100));
    progress->next_draw = now + INTERVAL_NS;
    progress->drawn = true;
}

void progress_clear(struct progress_line *progress)
{
    if (progress->drawn)
        dprintf(STDERR_FILENO, "\r\033[K");
    progress->drawn = false;
}
