"""The stand-in cudart by itself: the tests that replace a program's cudart rest on it."""

import pytest

from support import FIXTURES, compile_c, compile_cuda, run, toolkit
from support.stand_in import stand_in_cudart

# Enough of the launch helpers for a program with one thread. A kernel's handle is its stub.
HELPERS = """
    #include <cuda_runtime_api.h>

    static struct { dim3 grid, block; size_t shared; cudaStream_t stream; } next;

    int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
        next = (typeof(next)){grid, block, shared, stream};
        return 0;
    }
    int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
        *grid = next.grid, *block = next.block, *shared = next.shared, *stream = next.stream;
        return 0;
    }
    int __cudaGetKernel(void **kernel, void *stub) { *kernel = stub; return 0; }
    int __cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                           cudaStream_t stream) {
        return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
    }
    char __cudaInitModule(void **fatbin) { return 1; }
"""


@pytest.mark.parametrize("gpus", ["75", "90"], ids=["cubin", "compressed_ptx"])
def test_an_nvcc_program_computes_its_sum(gpus):
    helpers = compile_c(HELPERS, "-c", "-fPIC", f"-I{toolkit() / 'include'}", name="helpers.o")
    link = ("-arch=sm_75", "-cudart=none", "-cudadevrt=none", helpers, stand_in_cudart())
    app = compile_cuda(FIXTURES / "programs/running_sum.cu", *link)
    assert run(app, env={"TEST_DRIVER_GPUS": gpus}).stdout == "the sum is 117, which is right\n"
