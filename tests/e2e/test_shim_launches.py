"""A shim sees a <<<>>> once, with the host stub, though CUDA 13 passes a handle."""

import pytest

from support import FIXTURES, compile_c, compile_cuda, observe, patch, run, toolkit
from support.launch_shims import EXPECTED, naming_shim
from support.snippets import driver_program, library
from support.stand_in import stand_in_cudart

pytestmark = pytest.mark.toolkit

# With the stand-in, they make a cudart whose handles differ from the stubs, as NVIDIA's do.
HELPERS = """
    #include <cuda_runtime_api.h>
    static struct { dim3 grid, block; size_t shared; cudaStream_t stream; } next;
    static const void *handle[1];
    cudaError_t launch_stub(const void *, dim3, dim3, void **, size_t, cudaStream_t);

    int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
        next = (typeof(next)){grid, block, shared, stream};
        return 0;
    }
    int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
        *grid = next.grid, *block = next.block, *shared = next.shared, *stream = next.stream;
        return 0;
    }
    int __cudaGetKernel(void **kernel, void *stub) { *handle = stub, *kernel = handle; return 0; }
    cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                 size_t shared, cudaStream_t stream) {
        kernel = kernel == handle ? *handle : kernel;
        return launch_stub(kernel, grid, block, arguments, shared, stream);
    }
    int __cudaLaunchKernel() __attribute__((alias("cudaLaunchKernel")));
    char __cudaInitModule(void **fatbin) { return 1; }
"""


@pytest.mark.parametrize("flags", EXPECTED)
def test_a_shim_sees_each_launch_once_and_by_its_registered_stub(tmp_path, flags):
    include = f"-I{toolkit() / 'include'}"
    helpers = compile_c(HELPERS, "-c", "-fPIC", "-w", include, name="helpers.o")
    built = stand_in_cudart(
        "-DcudaLaunchKernel=launch_stub", "-Wl,-soname,libcudart.so.13", helpers
    )
    (tmp_path / "libcudart.so.13").symlink_to(built)
    link = ("-cudart=none", "-cudadevrt=none", built)
    app = compile_cuda(FIXTURES / "programs/running_sum.cu", *link)

    app = patch(app, tmp_path, "--hook", naming_shim(flags))
    seen = observe(app, env={"LD_LIBRARY_PATH": tmp_path})
    assert seen.stdout == EXPECTED[flags]
    assert (seen.counts["cudaLaunchKernel"], seen.launches) == (3, {"_Z3addPPff": 3})


def test_a_shim_gets_the_launches_of_a_cudart_that_the_tables_lack(tmp_path):
    cudart = library("libcudart.so.99", "int cudaLaunchKernel(void) { return 3; }")
    body = """
        struct { unsigned x, y, z; } one = {1, 1, 1};
        printf("%d", cudaLaunchKernel(main, one, one, NULL, 0L, NULL));
    """
    app = driver_program(body, cudart, before="int cudaLaunchKernel();")
    assert run(patch(app, tmp_path, "--hook", naming_shim("-DPLAIN"))).stdout == "unknown<<<1>>>\n3"
