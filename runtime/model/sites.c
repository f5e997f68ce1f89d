#include "base/hash.h"
#include "base/signals.h"
#include "model/internal.h"

#include <inttypes.h>

/* Written with the lock. */
static struct map by_hash, by_number;
static uint32_t site_count;

const struct launch_site *site_of(const char *kernel, const char *words, const struct stack *stack)
{
    uintptr_t key = hash_pair(0, (uintptr_t)(kernel ? kernel : words), (uintptr_t)stack) | 1;
    struct launch_site *site = map_get(&by_hash, key);
    if (site)
        return site;
    HOLD_SIGNALS;
    global_lock();
    if (!(site = map_get(&by_hash, key)) && (site = malloc(sizeof *site))) {
        *site = (struct launch_site){kernel, words, stack, ++site_count};
        map_put(&by_number, site->number, site);
        map_put(&by_hash, key, site);
    }
    global_unlock();
    return site;
}

const struct launch_site *site_numbered(uint32_t number)
{
    return map_get(&by_number, number);
}

const struct launch_site *site_of_node(void *node)
{
    int type = -1;
    CUDA_KERNEL_NODE_PARAMS launch = {0};
    cuda.cuGraphNodeGetType(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY || type == CU_GRAPH_NODE_TYPE_MEMSET)
        return site_of(NULL, "a graph's copy or memset", stack_of_node(node));
    if (type == CU_GRAPH_NODE_TYPE_GRAPH)
        return site_of(NULL, "a child graph", stack_of_node(node));
    if (type != CU_GRAPH_NODE_TYPE_KERNEL)
        return NULL;
    cuda.cuGraphKernelNodeGetParams_v2(node, &launch);
    const struct kernel *kernel = kernel_of_handle(launch.func ? launch.func : launch.kern);
    return site_of(kernel ? kernel->name : NULL, "a nameless kernel", stack_of_node(node));
}

void site_print(struct buffer *text, const struct launch_site *site, uint64_t launch)
{
    if (!site) {
        buffer_puts(text, "a kernel that is not known");
        return;
    }
    buffer_puts(text, site->kernel ? kernel_display_name(site->kernel) : site->words);
    if (launch)
        buffer_printf(text, ", launch %" PRIu64, launch);
    stack_print_place(text, ", from ", site->stack);
}
