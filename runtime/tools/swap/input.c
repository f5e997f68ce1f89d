#include "tools/swap/files.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/memory_file.h"
#include "format/saved_source/saved_source.h"

/* A second save can leave size and times as they were, where times are as coarse as this. */
#define COARSEST_TIME_NS 2000000000U

#define HASH_OF_UNUSABLE 1

/* With a umask of 002, editors save files that the user's own group may write to. */
const char *exposure_of(const struct stat *status)
{
    bool own_group = !S_ISDIR(status->st_mode) && status->st_gid == getegid();
    if (status->st_uid != geteuid() && status->st_uid != 0)
        return "it belongs to another user, who could put code into this process; use your own";
    if (status->st_mode & S_IWOTH || (status->st_mode & S_IWGRP && !own_group))
        return "other users can write to it, and so put code into this process; run chmod go-w";
    return NULL;
}

static int64_t nanoseconds_of(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec);
}

static bool may_have_changed(struct input *input, const struct stat *status)
{
    input->saved = nanoseconds_of(status->st_ctim);
    int64_t parts[] = {(int64_t)status->st_ino, status->st_size, nanoseconds_of(status->st_mtim),
                       input->saved};
    uint64_t stamp = content_hash(parts, sizeof parts);
    uint64_t now = clock_nanoseconds();
    if (stamp != input->stamp)
        input->stamp_seen = now;
    input->stamp = stamp;
    return now - input->stamp_seen < COARSEST_TIME_NS || input->hash <= HASH_OF_UNUSABLE;
}

static void read_content(struct input *input, int fd, struct buffer *text)
{
    struct buffer own = {0};
    text = text ? text : &own;
    buffer_truncate(text, 0);
    if (read_all(text, fd))
        input->hash = content_hash(buffer_text(text), text->size);
    else
        input->problem = "it cannot be read";
    buffer_free(&own);
}

/* It never changes. */
static void read_carried(struct input *input, const struct carried_file *file, struct buffer *text)
{
    input->hash = input->hash ? input->hash : content_hash(file->bytes, file->size);
    if (text) {
        buffer_truncate(text, 0);
        buffer_append(text, file->bytes, file->size);
    }
}

void input_look(struct input *input, struct buffer *text)
{
    const struct carried_file *carried = carried_file(input->path);
    if (carried) {
        read_carried(input, carried, text);
        return;
    }
    struct stat status;
    int fd = open(input->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool passing_trouble = fd < 0 && errno != ENOENT && errno != ENOTDIR && errno != EACCES;
    if (passing_trouble && !text)
        return;

    input->problem = fd < 0 && errno != ENOENT && errno != ENOTDIR ? "it cannot be read" : NULL;
    if (fd < 0 || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        input->hash = 0;
    else if (!(input->problem = exposure_of(&status)) && (may_have_changed(input, &status) || text))
        read_content(input, fd, text);
    if (input->problem)
        input->hash = HASH_OF_UNUSABLE;
    if (fd >= 0)
        close(fd);
}
