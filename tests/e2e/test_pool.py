"""The example pool, fixtures/hooks/pool.c, on a small cudart over the test driver."""

from support import FIXTURES, compile_c, driver_calls, observe, patch, run
from support.memory import MIB, cuda_headers, pool_hook, small_cudart_flags


def pooled(body, folder):
    source = f"""
        #include <cuda_runtime_api.h>
        #include <stdio.h>
        #define MIB (1 << 20)
        void *a, *b, *c;
        int main(void) {{ {body} }}
    """
    app = compile_c(source, cuda_headers(), *small_cudart_flags())
    return patch(app, folder, "--hook", pool_hook())


def test_output_is_unchanged_with_fewer_driver_allocations(tmp_path):
    app = compile_c(FIXTURES / "programs/churn.c", cuda_headers(), *small_cudart_flags())
    seen = observe(patch(app, tmp_path, "--hook", pool_hook()), 500, 4, log=False)
    assert seen.stdout == run(app, 500, 4).stdout
    assert seen.counts["cudaMalloc"] == 500 * 4 * 3
    assert seen.counts["cuMemAlloc_v2"] <= 4 * 4 * 3


def test_a_block_is_reused_only_after_the_device_has_finished(tmp_path):
    app = pooled("cudaMalloc(&a, 1000); cudaFree(a); cudaMalloc(&b, 990); return a != b;", tmp_path)
    run(app, env={"TEST_DRIVER_LOG": tmp_path / "calls"})
    calls = [call[0] for call in driver_calls(tmp_path / "calls") if call[0] != "cuCtxGetDevice"]
    assert calls == ["cuMemAlloc_v2", "cuCtxSynchronize"]


def test_a_block_stays_with_its_device(tmp_path):
    body = """
        cudaMalloc(&a, MIB); cudaMalloc(&c, 2 * MIB); cudaFree(a);
        cudaSetDevice(1); cudaMalloc(&b, MIB); cudaFree(c);
        return a == b;
    """
    memory = observe(pooled(body, tmp_path)).stats["memory"]
    assert (memory["0"]["unfreed_bytes"], memory["1"]["unfreed_bytes"]) == (MIB, MIB)


def test_a_full_device_gets_the_spare_blocks_back(tmp_path):
    body = """
        cudaMalloc(&a, 6 * MIB); cudaFree(a);
        printf("%d", cudaMalloc(&b, 7 * MIB));
        printf(" %d", cudaGetLastError());
        printf(" %d", cudaMalloc(&c, 2 * MIB));
        printf(" %d", cudaGetLastError());
    """
    assert run(pooled(body, tmp_path), env={"CUPATCH_MEMORY_LIMIT": "8M"}).stdout == "0 0 2 2"


def test_no_block_outlives_a_reset(tmp_path):
    body = """
        cudaMalloc(&a, MIB); cudaMalloc(&b, MIB); cudaFree(a);
        cudaDeviceReset();
        cudaFree(b); cudaMalloc(&c, MIB);
    """
    run(pooled(body, tmp_path), env={"TEST_DRIVER_LOG": tmp_path / "calls"})
    calls = [call[0] for call in driver_calls(tmp_path / "calls") if "Get" not in call[0]]
    assert calls[3:] == [
        "cuMemFree_v2",
        "cuDevicePrimaryCtxReset_v2",
        "cuCtxSynchronize",
        "cuMemFree_v2",
        "cuMemAlloc_v2",
    ]


def test_bad_calls_still_fail(tmp_path):
    body = """
        cudaMalloc(&a, 1); cudaFree(a);
        printf("%d %d", cudaFree(a), cudaFree(&a));
        printf(" %d %d", cudaMalloc(NULL, 1), cudaMalloc(&b, -1));
    """
    seen = observe(pooled(body, tmp_path))
    assert seen.stdout == "1 1 1 2"
    # The pool has kept the first block, so it was the pool that refused the second free.
    assert seen.counts["cuMemFree_v2"] < seen.counts["cudaFree"]
