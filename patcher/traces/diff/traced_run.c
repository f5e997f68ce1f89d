#include "traces/diff/internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "files/file_io.h"
#include "files/paths.h"

#define BLOCK_STEPS 1024
#define BLOCK_SIZE (BLOCK_STEPS * sizeof(struct history_step))

static int open_temporary(void)
{
    struct path path = path_join(path_temporary_folder(), "cupatch-diff-XXXXXX");
    int fd = mkstemp(path.text);
    if (fd >= 0)
        unlink(path.text);
    return fd;
}

static void spill(struct traced_run *run, struct traced_thread *thread)
{
    if (run->fd < 0)
        run->fd = open_temporary();
    if (run->fd < 0 || !file_write(run->fd, run->file_size, thread->recent.items, BLOCK_SIZE))
        run->failure = errno;
    array_push(&thread->blocks, run->file_size);
    array_clear(&thread->recent);
    run->file_size += BLOCK_SIZE;
}

static void add_step(struct traced_run *run, struct traced_thread *thread,
                     const struct trace_event *event)
{
    run->calls++;
    run->unknown_calls += event->call.outcome == TRACE_UNTIMED;
    if (thread->history.calls == 1)
        array_push(&run->order, thread);
    array_push(&thread->recent, {thread->history.hash, event->time});
    if (thread->recent.count == BLOCK_STEPS)
        spill(run, thread);
    if (run->order.failed || thread->recent.failed || thread->blocks.failed)
        run->failure = ENOMEM;
}

/* The key has the id in its lower half, and above that how many threads have had it. */
const struct id_holder *holder_of(struct map *holders, const struct trace_event *event)
{
    struct id_holder *holder = owning_map_at(holders, event->thread, sizeof *holder);
    if (!holder)
        return NULL;
    holder->key |= event->thread;
    if (event->kind == TRACE_NEW_THREAD)
        holder->key += UINT64_C(1) << 32;
    if (event->kind == TRACE_THREAD)
        snprintf(holder->name, sizeof holder->name, "%s", event->text);
    return holder;
}

/* NULL without memory, as `holder` may be. */
static struct traced_thread *thread_of(struct traced_run *run, const struct id_holder *holder,
                                       uint32_t pid)
{
    struct traced_thread *thread =
        holder ? owning_map_at(&run->by_thread, holder->key, sizeof *thread) : NULL;
    if (thread) {
        thread->key = holder->key;
        thread->id = (uint32_t)holder->key;
        thread->is_main = thread->id == pid;
        memcpy(thread->name, holder->name, sizeof thread->name);
    }
    return thread;
}

static void read_events(struct traced_run *run, struct trace_input *input,
                        struct digester *digester)
{
    uint32_t pid = (uint32_t)trace_facts(input->trace)->pid;
    struct map holders = {0};
    struct traced_thread *thread = NULL; /* of the last event, if that was a call */
    for (const struct trace_event *event; !run->failure && (event = input_next(input));) {
        if (event->kind != TRACE_CALL) {
            thread = NULL;
            run->failure = holder_of(&holders, event) ? 0 : ENOMEM;
            continue;
        }
        if ((!thread || thread->id != event->thread)
            && !(thread = thread_of(run, holder_of(&holders, event), pid))) {
            run->failure = ENOMEM;
            break;
        }
        counts_add_call(&run->counts, digester, &event->call);
        if (digest_call(digester, &thread->history, event, NULL))
            add_step(run, thread, event);
        if (digester->provenance.failed)
            run->failure = ENOMEM;
    }
    owning_map_free(&holders, NULL);
}

bool traced_run_read(struct traced_run *run, struct trace_inputs *inputs,
                     const struct coverage *coverage, const struct selection *selection,
                     struct error *error)
{
    struct digester digester = {.selector.selection = selection, .coverage = coverage};
    struct trace_input input;
    *run = (struct traced_run){.coverage = coverage, .fd = -1};
    if (!input_open(&input, inputs, coverage->path, TRACE_BY_TIME, error))
        return false;

    counts_add_counted(&run->counts, &digester, input.trace);
    read_events(run, &input, &digester);
    bool done = traced_run_check(run, error) && input_check(&input, error);
    provenance_free(&digester.provenance);
    input_close(&input);
    return done;
}

struct history_step thread_step(struct traced_run *run, const struct traced_thread *thread,
                                uint64_t index)
{
    struct history_step step = {0};
    if (index / BLOCK_STEPS == thread->blocks.count)
        return thread->recent.items[index % BLOCK_STEPS];
    uint64_t block = thread->blocks.items[index / BLOCK_STEPS];
    if (!file_read(run->fd, block + index % BLOCK_STEPS * sizeof step, &step, sizeof step))
        run->failure = errno;
    return step;
}

bool traced_run_check(const struct traced_run *run, struct error *error)
{
    errno = run->failure;
    return !errno
        || error_set(error, "%s: no room to compare it: %m%s", run->coverage->path,
                     errno == ENOMEM ? "" : "; set TMPDIR to a folder with 16 bytes for each call");
}

static void free_thread(void *value)
{
    struct traced_thread *thread = value;
    array_free(&thread->blocks);
    array_free(&thread->recent);
}

void traced_run_free(struct traced_run *run)
{
    owning_map_free(&run->by_thread, free_thread);
    array_free(&run->order);
    summary_free(&run->counts);
    close_fd(&run->fd);
}
