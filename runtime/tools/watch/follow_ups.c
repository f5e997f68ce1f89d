#include "tools/watch/watch.h"

static _Atomic uint64_t kernel_count;

struct given_launch operation_given(const struct operation *operation)
{
    bool is_kernel = operation->kind == OPERATION_KERNEL;
    bool is_graph = operation->kind == OPERATION_GRAPH;
    const char *words = is_kernel       ? "a nameless kernel"
                      : is_graph        ? "a graph"
                      : operation->name ? operation->name
                                        : "work that is not known";
    return (struct given_launch){
        site_of(is_kernel ? operation->name : NULL, words, operation->stack),
        .pointers = is_graph ? NULL : &operation->pointers,
        .is_graph = is_graph,
    };
}

struct follow_up follow_up_prepare(struct context *context, void *stream,
                                   const struct operation *operation, const struct graph_view *view)
{
    if (!checks_are_on
        || (operation->kind != OPERATION_KERNEL && operation->kind != OPERATION_GRAPH))
        return (struct follow_up){.checks.count = 0};
    struct given_launch given = operation_given(operation);
    given.pointers = view ? &view->pointers : given.pointers;
    given.is_sent = true;
    given.stream = stream;
    checks_tell_launch(&given);
    struct follow_up follow_up = {checks_of(context),
                                  {.site = given.site ? given.site->number : 0}};
    if (view && view->marks->checks.count == follow_up.checks.count && !graphs_launch_from_device)
        follow_up.checks.count = 0;
    return follow_up;
}

struct check_arguments follow_up_arguments(const struct follow_up *follow_up, size_t index,
                                           uint64_t word, uint32_t value)
{
    struct check_arguments arguments = follow_up->arguments;
    arguments.word = index + 1 == follow_up->checks.count ? word : 0;
    arguments.value = value;
    arguments.state = follow_up->checks.kernels[index].state;
    return arguments;
}

bool follow_up_send(const struct follow_up *follow_up, void *stream, uint64_t word, uint32_t value)
{
    bool is_sent = false;
    for (size_t i = 0; i < follow_up->checks.count; i++) {
        const struct check_kernel *kernel = &follow_up->checks.kernels[i];
        struct check_arguments arguments = follow_up_arguments(follow_up, i, word, value);
        is_sent = cuda.cuLaunchKernel(kernel->function, kernel->grid, 1, 1, CHECK_THREADS, 1, 1, 0,
                                      stream, (void *[]){&arguments}, NULL)
               == 0;
    }
    return is_sent;
}

uint64_t follow_up_count(struct work *work)
{
    if (!checks_are_on || !work || !runs_kernels(work->call->function))
        return 0;
    uint64_t earlier = atomic_fetch_add(&kernel_count, work_kernel_count(work));
    return work->kind == CUPATCH_WORK_LAUNCH ? earlier + 1 : 0;
}

void follow_ups_after_fork(void)
{
    kernel_count = 0;
}
