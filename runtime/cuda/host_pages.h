/*
 * Host memory that kernels write to. It is cupatch's own, and only registered with the driver: what
 * cuMemHostAlloc gives is unmapped with its context, under a thread that may be reading it.
 */
#ifndef CUPATCH_CUDA_HOST_PAGES_H
#define CUPATCH_CUDA_HOST_PAGES_H

#include <string.h>
#include <sys/mman.h>

#include "cuda/driver.h"

/* Zeros, or NULL. A page that a child shared could be copied away from under the GPU. */
static inline void *host_pages_new(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, bytes, MADV_DONTFORK);
    return memset(pages, 0, bytes);
}

/* Until the current context ends. */
static inline int host_pages_register(void *pages, size_t bytes, uint64_t *device_address)
{
    int status = cuda.cuMemHostRegister_v2(
        pages, bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    return status ? status : cuda.cuMemHostGetDevicePointer_v2(device_address, pages, 0);
}

#endif
