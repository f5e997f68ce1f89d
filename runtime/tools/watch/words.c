/* How messages put a suspect. */
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "settings/settings.h"
#include "tools/watch/watch.h"

static void print_extent(struct buffer *text, const uint32_t extent[3])
{
    if (extent[1] == 1 && extent[2] == 1)
        buffer_printf(text, "%u", extent[0]);
    else
        buffer_printf(text, "(%u, %u, %u)", extent[0], extent[1], extent[2]);
}

static void print_kernel(struct buffer *text, const struct operation *operation)
{
    buffer_puts(text, operation->name ? kernel_display_name(operation->name) : "a nameless kernel");
    buffer_puts(text, "<<<");
    print_extent(text, operation->grid);
    buffer_puts(text, ", ");
    print_extent(text, operation->block);
    if (operation->shared_bytes)
        buffer_printf(text, ", %u", operation->shared_bytes);
    buffer_puts(text, ">>>");
}

static void print_stream(struct buffer *text, const struct suspect_work *suspect)
{
    if (suspect->stream_thread)
        buffer_printf(text, " on the stream of thread %u", suspect->stream_thread);
    else
        buffer_printf(text, " on stream %#" PRIxPTR, (uintptr_t)suspect->stream);
    if (contexts_are_several)
        buffer_printf(text, " of device %d", suspect->device);
}

void words_for_suspect(struct buffer *text, const struct suspect_work *suspect)
{
    const struct operation *operation = &suspect->operation;
    if (operation->kind == OPERATION_UNSEEN) {
        buffer_puts(text, "work that cupatch did not see");
        return;
    }
    if (operation->kind == OPERATION_KERNEL)
        print_kernel(text, operation);
    else
        buffer_puts(text, operation->kind == OPERATION_GRAPH ? "a graph"
                          : operation->kind == OPERATION_LOST
                              ? "work that was queued too deep to keep"
                              : operation->name);
    print_stream(text, suspect);
    if (suspect->node) {
        stack_print_place(text, ", from ", operation->stack);
        buffer_printf(text, ", node %zu of %zu in the graph of launch %" PRIu64, suspect->node,
                      suspect->node_count, suspect->launch);
    } else if (suspect->launch) {
        buffer_printf(text, ", launch %" PRIu64, suspect->launch);
    }
    stack_print_place(text, ", from ", suspect->node ? suspect->graph_stack : operation->stack);
}

void words_for_process(struct buffer *text)
{
    char host[HOST_NAME_MAX + 1] = "";
    const char *rank = output_name_rank();
    gethostname(host, sizeof host - 1);
    buffer_puts(text, ", in ");
    if (rank)
        buffer_printf(text, "rank %s, ", rank);
    buffer_printf(text, "process %d on %s", getpid(), host);
}
