/* `check`, written as a user's wrapper is. The build turns this into PTX. */
#include "machine.cuh"

#include "sweep.h"

extern "C" {

__device__ struct allocator cupatch_allocator;

__device__ void *__wrap_malloc(size_t size)
{
    return checked_malloc(&cupatch_allocator, size);
}

__device__ void __wrap_free(void *pointer)
{
    checked_free(&cupatch_allocator, pointer);
}

__global__ void cupatch_check_heap(struct check_arguments arguments)
{
    if (arguments.word && blockIdx.x == 0 && threadIdx.x == 0)
        *(volatile uint32_t *)arguments.word = arguments.value;
    sweep(&cupatch_allocator, arguments.site, blockIdx.x, gridDim.x, threadIdx.x, blockDim.x);
    __syncthreads();
    if (threadIdx.x == 0)
        sweep_end(&cupatch_allocator.checks, &arguments, gridDim.x);
}
}
