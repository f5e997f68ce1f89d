/*
 * Shows a shim each <<<>>> once, and in the form that it knows. Up to CUDA 12 a launch calls
 * cudaLaunchKernel with the host stub that was registered. Since 13 it calls __cudaLaunchKernel
 * with a handle, and that passes the handle on to cudaLaunchKernel.
 */
#include "attach/internal.h"

#include <string.h>

#include "base/text.h"

#define HELPER "__cudaLaunchKernel"

typedef int launch_function(const void *kernel, struct dimensions grid, struct dimensions block,
                            void **arguments, size_t shared_bytes, void *stream);

struct shim_launcher {
    _Atomic cupatch_code launch;
    bool has_helper;
};

static struct map launchers; /* by port */
static const void *(*stub_of)(const void *handle);

void hooks_name_stubs(const void *(*stub_of_handle)(const void *handle))
{
    stub_of = stub_of_handle;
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

static int launch(const void *kernel, struct dimensions grid, struct dimensions block,
                  void **arguments, size_t shared_bytes, void *stream)
{
    const struct shim_launcher *shim = map_get(&launchers, (uintptr_t)dispatch_thread.link->port);
    bool has_seen_it = shim->has_helper && came_through_helper();
    cupatch_code next = has_seen_it ? machine_next : shim->launch;
    return ((launch_function *)next)(has_seen_it ? kernel : stub_of(kernel), grid, block, arguments,
                                     shared_bytes, stream);
}

cupatch_code shim_launch_adapter(const struct hook_library *shim, const struct port *port,
                                 void *function)
{
    if (strcmp(port->symbol, "cudaLaunchKernel") != 0
        && strcmp(port->symbol, "cudaLaunchKernel_ptsz") != 0)
        return (cupatch_code)function;

    struct shim_launcher *launcher = map_get(&launchers, (uintptr_t)port);
    if (!launcher && (launcher = malloc(sizeof *launcher)))
        launcher->has_helper =
            dso_find(shim->dso, HELPER, NULL) || dso_find(shim->dso, HELPER "_ptsz", NULL);
    if (!launcher)
        return (cupatch_code)function;
    launcher->launch = (cupatch_code)function;
    return (cupatch_code)(map_put(&launchers, (uintptr_t)port, launcher) ? (void *)launch
                                                                         : function);
}
