#include "tools/swap/swap.h"

#include <unistd.h>

/* As membarrier_cmd, from Linux 4.14 on. */
enum barrier_command {
    BARRIER_IN_PROCESS = 1 << 3,
    BARRIER_REGISTER = 1 << 4,
};

struct per_thread hazard_pointers;
bool hazard_pointers_need_fence;

void hazard_pointers_start(void)
{
    hazard_pointers_need_fence = syscall(MACHINE_MEMBARRIER, BARRIER_REGISTER, 0, 0) != 0;
    per_thread_init(&hazard_pointers, sizeof(struct hazard_pointer));
}

bool hazard_pointers_any(const void *start, size_t size)
{
    if (!hazard_pointers_need_fence && syscall(MACHINE_MEMBARRIER, BARRIER_IN_PROCESS, 0, 0) != 0)
        return true;
    for (struct hazard_pointer *hazard = NULL;
         (hazard = per_thread_next(&hazard_pointers, hazard));) {
        if ((uintptr_t)atomic_load(&hazard->replacement) - (uintptr_t)start < size)
            return true;
    }
    return false;
}
