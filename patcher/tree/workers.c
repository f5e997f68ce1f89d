#include "tree/internal.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#define MAX_WORKERS 16
#define POLL_NANOSECONDS 50000000
#define FILE_OVERHEAD (64U << 10) /* making a file takes about as long as copying this much */

struct copy_task {
    size_t index;
    uint64_t weight;
};

struct copy_queue {
    const struct tree_job *job;
    struct copy_task *tasks;
    size_t count;
    uint64_t weight;
    _Atomic size_t next;
    _Atomic uint64_t weight_done;
    _Atomic bool stopped;
    struct error *error; /* for whoever stops it first */
};

static int heavier_first(const void *first, const void *second)
{
    const struct copy_task *a = first;
    const struct copy_task *b = second;
    return (a->weight < b->weight) - (a->weight > b->weight);
}

static void list_tasks(struct copy_queue *queue)
{
    const struct tree *tree = queue->job->tree;
    for (size_t i = 0; i < tree->listing.count; i++) {
        const struct stat *status = &tree->listing.items[i].status;
        if (!S_ISREG(status->st_mode) || tree->entries[i].first_name != i)
            continue;
        struct copy_task task = {i, (uint64_t)status->st_size + FILE_OVERHEAD};
        queue->tasks[queue->count++] = task;
        queue->weight += task.weight;
    }
    qsort(queue->tasks, queue->count, sizeof *queue->tasks, heavier_first);
}

static void stop(struct copy_queue *queue, const struct error *cause)
{
    if (!atomic_exchange(&queue->stopped, true))
        *queue->error = *cause;
}

static void *work(void *context)
{
    struct copy_queue *queue = context;
    struct error error;
    for (size_t i = 0; !queue->stopped && (i = queue->next++) < queue->count;) {
        if (!staging_may_go_on(&queue->job->staging, &error)
            || !copy_file(queue->job, queue->tasks[i].index, &error))
            stop(queue, &error);
        queue->weight_done += queue->tasks[i].weight;
    }
    return NULL;
}

/* A scheduler may have given this process only a few of the machine's processors. */
static size_t worker_count(void)
{
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    return count < MAX_WORKERS ? (size_t)count : MAX_WORKERS;
}

static bool has_ended(pthread_t thread)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += POLL_NANOSECONDS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

bool workers_copy_files(const struct tree_job *job, struct error *error)
{
    struct copy_queue queue = {
        .job = job, .tasks = calloc(job->tree->listing.count, sizeof *queue.tasks), .error = error};
    if (!queue.tasks)
        return error_set(error, "out of memory");
    list_tasks(&queue);

    pthread_t threads[MAX_WORKERS];
    size_t started = 0;
    for (size_t wanted = worker_count(); started < wanted; started++)
        if (pthread_create(&threads[started], NULL, work, &queue) != 0)
            break;
    if (started == 0)
        work(&queue);
    for (size_t i = 0; i < started; i++)
        while (!has_ended(threads[i]))
            if (job->progress)
                progress_update(job->progress,
                                (double)queue.weight_done / ((double)queue.weight + 1));

    free(queue.tasks);
    return !queue.stopped;
}
