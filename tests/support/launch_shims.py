"""Shims that name kernels by the host stub that was registered."""

from .compilers import SHARED, compile_c
from .machine import toolkit

SOURCE = """
    #define _GNU_SOURCE
    #include <cuda_runtime_api.h>
    #include <dlfcn.h>
    #include <stdio.h>
    #define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
    static const void *stub;
    static const char *name;

    void __cudaRegisterFunction(void *module, void *host, char *device, char *text, int limit,
                                void *a, void *b, void *c, void *d, void *e) {
        stub = host, name = text;
        NEXT(__cudaRegisterFunction)(module, host, device, text, limit, a, b, c, d, e);
    }
    cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                 size_t shared, cudaStream_t stream) {
        printf("%s<<<%u>>>\\n", kernel == stub ? name : "unknown", grid.x);
        return NEXT(cudaLaunchKernel)(kernel, grid, block, arguments, shared, stream);
    }
    #ifdef WITH_HELPER
    cudaError_t __cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **arguments,
                                   size_t shared, cudaStream_t stream) {
        printf("helper<<<%u>>>\\n", grid.x);
        return NEXT(__cudaLaunchKernel)(kernel, grid, block, arguments, shared, stream);
    }
    #endif
"""
RESULT = "the sum is 117, which is right\n"

# By the shim's flags: what it prints under fixtures/programs/running_sum.cu.
EXPECTED = {
    flags: "".join(f"{name}<<<{blocks}>>>\n" for blocks in (1, 2, 3)) + RESULT
    for flags, name in [("-DPLAIN", "_Z3addPPff"), ("-DWITH_HELPER", "helper")]
}


def naming_shim(flags):
    return compile_c(SOURCE, *SHARED, flags, f"-I{toolkit() / 'include'}", name="names.so")
