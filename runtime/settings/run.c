#include "settings/run.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"

static struct run_identity joined;

bool pytorch_has_backend(void)
{
    static const char *const names[] = {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"};
    bool has = false;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *value = getenv(names[i]);
        has |= value && strstr(value, "cudaMallocAsync");
    }
    return has;
}

void run_describe(struct buffer *out, const struct run_identity *run)
{
    buffer_printf(out, "%d %lld %ld", (int)run->parent, (long long)run->start.tv_sec,
                  run->start.tv_nsec);
    if (run->error_file)
        buffer_printf(out, " %s", run->error_file);
}

void run_join(void)
{
    char *rest = secure_getenv(RUN_VARIABLE);
    if (!rest)
        return;
    joined.parent = (pid_t)strtol(rest, &rest, 10);
    joined.start.tv_sec = strtoll(rest, &rest, 10);
    joined.start.tv_nsec = strtol(rest, &rest, 10);
    joined.error_file = *rest == ' ' ? strdup(rest + 1) : NULL;
}

const struct run_identity *run_joined(void)
{
    return joined.parent > 0 ? &joined : NULL;
}

void run_note_error(void)
{
    int fd = joined.error_file
               ? open(joined.error_file, O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
               : -1;
    if (fd >= 0) {
        write_quietly(fd, "\n", 1);
        close(fd);
    }
}

const char *run_find_preloaded(const char *list, size_t *length)
{
    for (; list && *list; list += *length + (list[*length] != '\0')) {
        *length = strcspn(list, PRELOAD_SEPARATORS);
        const char *slash = memrchr(list, '/', *length);
        if (text_starts_with(slash ? slash + 1 : list, "libcupatch.so"))
            return list;
    }
    return NULL;
}
