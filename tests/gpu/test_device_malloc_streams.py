"""Device malloc under dynamic parallelism, and in streams that are still busy at the exit."""

import pytest

from support import compile_cuda, observe, patch
from support.device_malloc import CHILDREN, WRAPPER

BLOCKS = 128

# The block is held for that many milliseconds, while the program exits.
HOLDER = """
    #include <stdlib.h>
    __device__ void *block;
    __device__ unsigned long long now() {
        unsigned long long time;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
        return time;
    }
    __global__ void hold(unsigned long long milliseconds) {
        block = malloc(64);
        for (unsigned long long start = now(); now() - start < milliseconds * 1000000;) {}
        free(block);
    }
    int main(int, char **words) {
        cudaStream_t stream;
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        hold<<<1, 1, 0, stream>>>(atoi(words[1]));
        return cudaGetLastError() != cudaSuccess;
    }
"""


def under(allocator, *command, **settings):
    env = {"CUPATCH_DEVICE_MALLOC": allocator, **settings}
    return observe(*command, env=env, log=False, timeout=60)


@pytest.mark.parametrize("loading", ["LAZY", "EAGER"])
@pytest.mark.parametrize("size", [64, 70000], ids=["small", "beyond-the-pool"])
@pytest.mark.parametrize("allocator", ["stats", "pool", WRAPPER], ids=["stats", "pool", "wrapper"])
def test_parents_and_children_allocate_through_the_wrapper(allocator, size, loading, tmp_path):
    app = patch(compile_cuda(CHILDREN, "-rdc=true"), tmp_path)
    seen = under(allocator, app, size, CUDA_MODULE_LOADING=loading, CUPATCH_DEVICE_HEAP="64M")
    assert seen.stderr == ""
    assert f"cudaSuccess, {BLOCKS} blocks\n" in seen.stdout
    if allocator == WRAPPER:
        assert f"wrapper: {BLOCKS} mallocs, {BLOCKS} frees, 0 bytes leaked\n" in seen.stdout
    else:
        totals = seen.stats["device_malloc"]
        assert (totals["mallocs"], totals["frees"], totals["complete"]) == (BLOCKS, BLOCKS, True)


def test_a_block_that_a_non_blocking_stream_frees_after_the_exit_is_no_leak(tmp_path, gpu_alone):
    totals = under("stats", patch(compile_cuda(HOLDER), tmp_path), 300).stats["device_malloc"]
    assert (totals["frees"], totals["leaked_blocks"], totals["complete"]) == (1, 0, True)


def test_a_kernel_that_outlasts_the_wait_makes_the_totals_incomplete(tmp_path, gpu_alone):
    totals = under("stats", patch(compile_cuda(HOLDER), tmp_path), 6000).stats["device_malloc"]
    assert not totals["complete"]
