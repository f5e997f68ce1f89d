/* Stands between a chain and a shim, for the few functions where the shim would get or give
 * something else than it does when it is preloaded. */
#include "attach/internal.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"

#define HELPER "__cudaLaunchKernel"

struct shim_adapter {
    const struct hook_library *shim;
    _Atomic cupatch_code function;
    bool has_helper;
};

static struct map adapters; /* by port */
static stub_finder *find_stub;

void hooks_name_stubs(stub_finder *finder)
{
    assert(!find_stub); /* calls read it without the lock */
    find_stub = finder;
}

static const struct shim_adapter *current_adapter(void)
{
    return map_get(&adapters, (uintptr_t)dispatch_thread.link->port);
}

static bool came_through_helper(void)
{
    const struct link *link = dispatch_thread.link;
    const struct frame *frame = dispatch_thread.frame;
    for (; frame->outer_link->next == link; frame = frame->outer_frame)
        link = frame->outer_link;
    const struct link *outer = frame->outer_link;
    return outer->binding && outer->next == &dispatch_dead_end
        && text_starts_with(outer->binding->symbol, HELPER);
}

/* Up to CUDA 12 a <<<>>> calls cudaLaunchKernel with the host stub that was registered. Since 13 it
 * calls the helper with a handle, and that passes the handle on. A shim sees one of the two. */
static int launch(const void *kernel, struct dimensions grid, struct dimensions block,
                  void **arguments, size_t shared_bytes, void *stream)
{
    const struct shim_adapter *adapter = current_adapter();
    bool has_seen_it = adapter->has_helper && came_through_helper();
    cupatch_code next = has_seen_it ? machine_stub(next) : adapter->function;
    if (!has_seen_it)
        kernel = find_stub(kernel, dispatch_thread.link->binding->library);
    return ((__typeof__(launch) *)next)(kernel, grid, block, arguments, shared_bytes, stream);
}

struct handed_export {
    const struct hook_library *shim;
    void **answer;
};

static void take_back(void *context)
{
    const struct handed_export *it = context;
    const struct hook *hook = shim_hook_with(it->shim, *it->answer, NULL);
    if (hook)
        *it->answer = provider_wrap(hook->symbol, *it->answer);
}

/* cudart's resolvers. An export that the shim hands out is in its function's chain already. */
static int get_entry_point(const char *name, void **answer, uint64_t third, uint64_t fourth,
                           uint64_t fifth)
{
    const struct shim_adapter *adapter = current_adapter();
    cupatch_code function = adapter->function;
    int result = ((__typeof__(get_entry_point) *)function)(name, answer, third, fourth, fifth);
    if (result == 0 && answer && dso_segment(adapter->shim->dso, *answer))
        process_with_dsos(take_back, &(struct handed_export){adapter->shim, answer});
    return result;
}

cupatch_code shim_adapter(const struct hook_library *shim, const struct port *port, void *function)
{
    const char *symbol = port->symbol;
    cupatch_code code = NULL;
    if (strcmp(symbol, "cudaLaunchKernel") == 0 || strcmp(symbol, "cudaLaunchKernel_ptsz") == 0)
        code = (cupatch_code)launch;
    else if (text_starts_with(symbol, "cudaGetDriverEntryPoint") && api_has_symbol(symbol))
        code = (cupatch_code)get_entry_point;

    struct shim_adapter *adapter = code ? map_get(&adapters, (uintptr_t)port) : NULL;
    if (code && !adapter && (adapter = malloc(sizeof *adapter))) {
        adapter->shim = shim;
        adapter->has_helper =
            dso_find(shim->dso, HELPER, NULL) || dso_find(shim->dso, HELPER "_ptsz", NULL);
    }
    if (adapter)
        adapter->function = (cupatch_code)function;
    return adapter && map_put(&adapters, (uintptr_t)port, adapter) ? code : (cupatch_code)function;
}
