#include "tools/output/output.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/filter.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/signals.h"
#include "settings/settings.h"
#include "tools/output/mapping.h"

/* Grows with every child that has been waited for. */
static long children_so_far(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_CHILDREN, &usage);
    return usage.ru_minflt + usage.ru_nvcsw;
}

static bool init(struct output *output, enum setting setting, const char *value, bool mapped,
                 struct error *error)
{
    struct error cause;
    *output = (struct output){
        .setting = setting, .file.fd = STDERR_FILENO, .children_before = children_so_far()};
    return output_name_kind(value) == OUTPUT_STDERR
        || claim_init(&output->file, value, mapped, &cause)
        || error_set(error, "%s=%s: %s", setting_name(setting), value, cause.text);
}

bool output_init(struct output *output, enum setting setting, const char *value,
                 struct error *error)
{
    return init(output, setting, value, false, error);
}

bool output_init_mapped(struct output *output, enum setting setting, const char *value,
                        struct error *error)
{
    mapping_prepare();
    return init(output, setting, value, true, error);
}

static bool is_stderr(const struct output *output)
{
    return output->file.pattern.size == 0;
}

bool output_is_stream(const struct output *output)
{
    return is_stderr(output) || claim_is_stream(&output->file);
}

void output_stop(struct output *output)
{
    if (atomic_exchange(&output->state, OUTPUT_STOPPED) != OUTPUT_STOPPED && !is_stderr(output))
        message("%s: %m; %s stops here, and the program goes on", buffer_text(&output->file.path),
                setting_name(output->setting));
}

static void claim(struct output *output)
{
    int cancellation = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    global_lock();
    if (output->state == OUTPUT_UNCLAIMED) {
        if (is_stderr(output) || claim_take(&output->file))
            output->state = OUTPUT_OPEN;
        else
            output_stop(output);
        output_write(output, output->held.data, output->held.size);
        buffer_free(&output->held);
    }
    global_unlock();
    pthread_setcancelstate(cancellation, NULL);
}

/* A named pipe may have to wait for its reader, and Ctrl-C must work meanwhile. */
void output_open(struct output *output)
{
    if (output_is_stream(output)) {
        claim(output);
    } else {
        HOLD_SIGNALS;
        claim(output);
    }
}

void output_consider(struct output *output, const struct cupatch_function *function)
{
    if (api_is_registration(function->name) && !is_stderr(output))
        output->registered = true;
    else
        output_open(output);
}

bool output_finish(struct output *output)
{
    if (output->state == OUTPUT_UNCLAIMED && output->registered
        && children_so_far() == output->children_before)
        output_open(output);
    else if (output->state == OUTPUT_OPEN)
        claim_renew(&output->file);
    return output->state == OUTPUT_OPEN;
}

static bool hold(struct output *output, const char *text, size_t size)
{
    global_lock();
    bool held = output->state == OUTPUT_UNCLAIMED;
    if (held)
        buffer_append(&output->held, text, size);
    global_unlock();
    return held;
}

static bool is_open(struct output *output)
{
    return is_stderr(output) || claim_keep_open(&output->file);
}

/* The process's limit on a file's size would cut a write short, or raise SIGXFSZ. Sets errno. */
static bool may_reach(uint64_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur)
        return true;
    errno = EFBIG;
    return false;
}

static bool may_append(const struct output *output, size_t size)
{
    return !output->file.regular || may_reach((uint64_t)lseek(output->file.fd, 0, SEEK_END) + size);
}

/* pwrite would be a cancellation point. */
bool output_write_at(struct output *output, const void *bytes, size_t size, uint64_t offset)
{
    if (!is_open(output) || !may_reach(offset + size))
        return false;
    for (size_t done = 0; done < size;) {
        long written = syscall(SYS_pwrite64, output->file.fd, (const char *)bytes + done,
                               size - done, offset + done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

/* A pipe keeps only short writes whole. */
static size_t first_piece(const struct output *output, const char *text, size_t size)
{
    if (output->file.regular || size <= PIPE_BUF)
        return size;
    const char *end = memrchr(text, '\n', PIPE_BUF);
    end = end ? end : memchr(text, '\n', size);
    return end ? (size_t)(end + 1 - text) : size;
}

void output_write(struct output *output, const char *text, size_t size)
{
    if ((output->state == OUTPUT_UNCLAIMED && hold(output, text, size))
        || output->state != OUTPUT_OPEN)
        return;
    bool written = is_open(output) && may_append(output, size);
    for (size_t piece = 0; written && size > 0; text += piece, size -= piece) {
        piece = first_piece(output, text, size);
        written = write_quietly(output->file.fd, text, piece);
    }
    if (!written)
        output_stop(output);
}

void output_next(struct output *output)
{
    output->file.files_before += output->file.path.size > 0;
    claim_give_up(&output->file);
    output->state = OUTPUT_UNCLAIMED;
}

void output_after_fork(struct output *output)
{
    output->file.files_before = 0;
    claim_give_up(&output->file);
    buffer_truncate(&output->held, 0);
    output->registered = false;
    output->children_before = 0;
    output->state = OUTPUT_UNCLAIMED;
}
