#include "tools/swap/swap.h"

#include <unistd.h>

#include "base/clock.h"

#define PAUSE_US 200

/* Where the driver has no such event, its own waiting has to do. */
static enum fence_state set(struct fence *fence, void *context)
{
    if (cuda.cuEventCreate(&fence->event, CU_EVENT_DISABLE_TIMING) != 0) {
        fence->event = NULL;
        return FENCE_PASSED;
    }
    enum fence_state state = FENCE_UNSET;
    if (captures_pause())
        state = cuda.cuCtxRecordEvent(context, fence->event) == 0 ? FENCE_PENDING : FENCE_PASSED;
    captures_resume();
    return state;
}

enum fence_state fence_look(struct fence *fence, void *context, uint64_t patience_ns)
{
    enum fence_state state = fence->event ? FENCE_PENDING : set(fence, context);
    for (uint64_t end = clock_nanoseconds() + patience_ns; state == FENCE_PENDING;) {
        if (cuda.cuEventQuery(fence->event) != CUDA_ERROR_NOT_READY)
            state = FENCE_PASSED;
        else if (clock_nanoseconds() >= end)
            return FENCE_PENDING;
        else
            usleep(PAUSE_US);
    }
    fence_free(fence);
    return state;
}

void fence_free(struct fence *fence)
{
    if (fence->event)
        cuda.cuEventDestroy_v2(fence->event);
    fence->event = NULL;
}
