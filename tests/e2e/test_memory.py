"""The memory account and CUPATCH_MEMORY_LIMIT, on the test driver."""

import json

import pytest

from support import FIXTURES, SHARED, compile_c, cupatch, driver_flags, observe, patch, run
from support.memory import MIB, UNDER_8_MIB, cuda_headers, printed_copies, require_managed_pools

LIMIT = {"CUPATCH_MEMORY_LIMIT": "8M"}
STREAM_KINDS = [(), ("-DCUDA_API_PER_THREAD_DEFAULT_STREAM",)]

INFO = """
    #include <stdio.h>
    #include <test_driver.h>
    int main(void) {
        CUdeviceptr address;
        size_t available, total, size;
        int result = cuMemAlloc_v2(&address, 1000);
        cuMemGetInfo_v2(&available, &total);
        cuMemGetInfo_v2(NULL, NULL);
        cuDeviceTotalMem_v2(&size, 1);
        printf("%d %zu %zu %zu\\n", result, total - available, total, size);
    }
"""


def fixture(name, *flags):
    return compile_c(FIXTURES / f"programs/{name}.c", cuda_headers(), *flags, *driver_flags())


def story(body, declarations=""):
    """A program with <cuda.h> and the helpers of the fixtures."""
    source = f"""
        #include <pthread.h>
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "{FIXTURES}/programs/driver_memory.h"
        CUdeviceptr address;
        {declarations}
        int main(void) {{ use_device(0); {body} return failures; }}
    """
    return compile_c(source, cuda_headers(), *driver_flags())


@pytest.fixture(scope="module")
def info(tmp_path_factory):
    return patch(compile_c(INFO, *driver_flags()), tmp_path_factory.mktemp("info"))


@pytest.mark.parametrize("flags", STREAM_KINDS)
@pytest.mark.parametrize("name", UNDER_8_MIB)
def test_every_allocator_is_capped_and_balances(name, flags, tmp_path):
    seen = observe(patch(fixture(name, *flags), tmp_path), env=LIMIT)
    output, totals = UNDER_8_MIB[name]
    assert (seen.stdout, seen.stderr, seen.stats["memory"]) == (output, "", {"0": totals})


def test_without_a_limit_nothing_is_refused_whatever_the_filter(tmp_path):
    app = fixture("driver_allocators")
    seen = observe(patch(app, tmp_path), env={"CUPATCH_FILTER": "cuInit"})
    assert seen.stdout == run(app).stdout
    assert seen.counts == {"cuInit": 1}
    assert seen.stats["memory"]["0"]["peak_bytes"] == 12.5 * MIB
    assert seen.stats["memory"]["0"]["unfreed_allocations"] == 0


@pytest.mark.parametrize("flags", STREAM_KINDS)
def test_copies_are_counted_by_direction(flags, tmp_path):
    seen = observe(patch(fixture("driver_copies", *flags), tmp_path))
    assert printed_copies(seen.stats) == seen.stdout


def test_the_table_shows_peak_leaks_and_copies(tmp_path):
    app = story("cuMemAlloc(&address, 3 * MIB); cuMemcpyHtoD(address, calloc(1, 2048), 2048);")
    lines = run(patch(app, tmp_path), env={"CUPATCH_STATS": "stderr"}).stderr.splitlines()
    assert [" ".join(line.split()) for line in lines[-5:]] == [
        "device peak never freed",
        "0 3.0 MiB 3.0 MiB in 1 allocation",
        "",
        "copies bytes direction",
        "1 2.0 KiB host to device",
    ]


def test_memory_goes_to_the_device_of_its_stream_or_pool_and_host_memory_to_none(tmp_path):
    body = """
        CUmemoryPool pool;
        CUmemGenericAllocationHandle handle;
        use_device(1);
        CUstream other = new_stream();
        use_device(0);
        CHECK(cuMemAlloc(&address, 8 * MIB));
        CHECK(cuMemAllocAsync(&address, 4 * MIB, other));
        CHECK(cuDeviceGetDefaultMemPool(&pool, 1));
        CHECK(cuMemAllocFromPoolAsync(&address, 3 * MIB, pool, NULL));
        CHECK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.location.type = 3}));
        CHECK(cuMemAllocFromPoolAsync(&address, 99 * MIB, pool, NULL));
        CHECK(cuMemCreate(&handle, 99 * MIB, &(CUmemAllocationProp){.location.type = 3}, 0));
        printf("%d %d", cuMemAllocAsync(&address, 2 * MIB, other), cuMemAlloc(&address, 1));
        CHECK(cuDevicePrimaryCtxReset(1));
        print_held();
    """
    seen = observe(patch(story(body), tmp_path), env=LIMIT)
    assert seen.stdout == "2 2 8"
    peaks = {device: row["peak_bytes"] for device, row in seen.stats["memory"].items()}
    assert peaks == {"0": 8 * MIB, "1": 7 * MIB}


@pytest.mark.parametrize("location", ["NONE", "HOST", "HOST_NUMA", "DEVICE"])
@pytest.mark.parametrize(
    "get",
    [
        "cuMemPoolCreate(&pool, &(CUmemPoolProps){type, .location = at})",
        "cuMemGetDefaultMemPool(&pool, &at, type)",
    ],
    ids=["created", "default"],
)
def test_a_managed_pool_counts_wherever_it_prefers_to_be(get, location, tmp_path):
    require_managed_pools()
    body = f"""
        CUmemoryPool pool;
        CUmemAllocationType type = CU_MEM_ALLOCATION_TYPE_MANAGED;
        CUmemLocation at = {{CU_MEM_LOCATION_TYPE_{location}}};
        CHECK({get});
        CHECK(cuMemAllocFromPoolAsync(&address, 6 * MIB, pool, NULL));
        print_held();
        printf(" %d", cuMemAllocFromPoolAsync(&(CUdeviceptr){{0}}, 3 * MIB, pool, NULL));
        CHECK(cuMemFreeAsync(address, NULL));
        print_held();
    """
    assert run(patch(story(body), tmp_path), env=LIMIT).stdout == " 6 2 0"


def test_a_graphs_managed_allocation_counts(tmp_path):
    require_managed_pools()
    body = """
        CUgraph graph;
        CUgraphNode node;
        CUgraphExec executable;
        CUDA_MEM_ALLOC_NODE_PARAMS wanted = {{CU_MEM_ALLOCATION_TYPE_MANAGED}, .bytesize = 9 * MIB};
        CHECK(cuGraphCreate(&graph, 0));
        CHECK(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &wanted));
        CHECK(cuGraphInstantiate(&executable, graph, 0));
        printf("%d", cuGraphLaunch(executable, NULL));
    """
    assert run(patch(story(body), tmp_path), env=LIMIT).stdout == "2"


@pytest.mark.parametrize(
    ("shape", "levels", "size"),
    [
        ("64, 64, 0, CU_AD_FORMAT_UNORM_INT16X2, 2", 1, 64 * 64 * 4),
        ("64, 64, 0, CU_AD_FORMAT_NV12, 3", 1, 64 * 96),
        ("8, 8, 0, CU_AD_FORMAT_BC1_UNORM, 4", 4, (4 + 1 + 1 + 1) * 8),
    ],
)
def test_an_array_counts_the_bytes_of_its_format(shape, levels, size, tmp_path):
    body = f"""
        CUmipmappedArray array;
        CHECK(cuMipmappedArrayCreate(&array, &(CUDA_ARRAY3D_DESCRIPTOR){{{shape}}}, {levels}));
    """
    assert observe(patch(story(body), tmp_path)).stats["memory"]["0"]["peak_bytes"] == size


def test_failed_calls_change_nothing_and_keep_their_errors(tmp_path):
    body = """
        CUarray array;
        CUDA_ARRAY3D_DESCRIPTOR huge = {1ul << 32, 1ul << 32, 1, CU_AD_FORMAT_FLOAT, 1};
        CHECK(cuMemAlloc(&address, 2 * MIB));
        printf("%d %d ", cuMemAlloc(NULL, 6 * MIB), cuMemAlloc(&address, 0));
        printf("%d %d ", cuMemFree(address + 1), cuArray3DCreate(&array, NULL));
        printf("%d %d", cuMemAlloc(&address, -1), cuArray3DCreate(&array, &huge));
        print_held();
    """
    assert run(patch(story(body), tmp_path), env=LIMIT).stdout == "1 1 1 1 2 2 2"


@pytest.mark.parametrize("env", [LIMIT, {"CUPATCH_FAIL": "cuMemAlloc"}], ids=["limit", "fail"])
def test_a_refused_allocation_leaves_a_null_pointer(env, tmp_path):
    body = "address = 1; failures = cuMemAlloc(&address, 9 * MIB) != 2 || address != 0;"
    run(patch(story(body), tmp_path), env=env, status=0)


THREADS = """
    _Atomic int granted;
    void in_threads(void *(*work)(void *)) {
        pthread_t threads[8];
        for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, work, NULL);
        for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
    }
    void *cycle(void *unused) {
        for (CUdeviceptr own, i = 0; i < 20000; i++) {
            CHECK(cuMemAlloc(&own, MIB));
            CHECK(cuMemFree(own));
        }
        return unused;
    }
    void *grab(void *unused) {
        for (CUdeviceptr own, i = 0; i < 1000; i++) granted += cuMemAlloc(&own, 4096) == 0;
        return unused;
    }
"""


def test_threads_get_all_of_the_cap_and_no_more(tmp_path):
    body = 'in_threads(cycle); print_held(); in_threads(grab); printf(" %d", granted);'
    seen = observe(patch(story(body, THREADS), tmp_path), env=LIMIT, log=False)
    assert seen.stdout == " 0 2048"
    totals = {"peak_bytes": 8 * MIB, "unfreed_allocations": 2048, "unfreed_bytes": 8 * MIB}
    assert seen.stats["memory"] == {"0": totals}


def test_a_forked_child_starts_afresh(tmp_path):
    body = """
        CHECK(cuMemAlloc(&address, 6 * MIB));
        CHECK(cuMemcpyHtoD(address, "abc", 3));
        if (fork() == 0)
            exit(cuMemFree(address) || cuMemAlloc(&address, 7 * MIB));
        wait(&failures);
    """
    run(patch(story(body), tmp_path), env=LIMIT | {"CUPATCH_STATS": tmp_path / "%p.json"})
    files = [json.loads(file.read_text()) for file in tmp_path.glob("*.json")]
    totals = {
        (each["memory"]["0"]["peak_bytes"], each["copies"]["host_to_device"]["bytes"])
        for each in files
    }
    assert totals == {(6 * MIB, 3), (7 * MIB, 0)}


def test_a_hooks_own_allocations_count(info):
    source = """
        #include <test_driver.h>
        #include <cupatch/hook.h>
        CUPATCH_HOOK(cuMemAlloc_v2, CUdeviceptr *address, size_t size) {
            return cuMemAlloc_v2(address, 500) ?: CUPATCH_NEXT(address, size * 2);
        }
    """
    env = {"CUPATCH_HOOKS": compile_c(source, *SHARED, name="hook.so")}
    assert run(info, env=env | {"CUPATCH_MEMORY_LIMIT": "2500"}).stdout == "0 2500 2500 2500\n"
    assert run(info, env=env | {"CUPATCH_MEMORY_LIMIT": "2499"}).stdout == "2 500 2499 2499\n"


def test_the_account_asks_nothing_unless_a_tool_needs_it(info, tmp_path):
    run(info, env={"CUPATCH_LOG": tmp_path / "log", "TEST_DRIVER_LOG": tmp_path / "calls"})
    assert "cuCtxGet" not in (tmp_path / "calls").read_text()


@pytest.mark.parametrize(
    ("value", "total"),
    [
        *((value, 4 << 30) for value in ("4G", "4g", "4GB", " 4 GiB\r\n", "4096M", "4294967296")),
        ("1.5G", 3 << 29),
        *((value, 8 << 30) for value in ("1T", "off", "None", "unlimited", "")),
    ],
)
def test_the_device_looks_as_small_as_the_limit(info, value, total):
    assert run(info, env={"CUPATCH_MEMORY_LIMIT": value}).stdout == f"0 1000 {total} {total}\n"


@pytest.mark.parametrize(
    ("value", "advice"),
    [("lots", "4G"), ("-1G", "4G"), ("1,5G", "1.5G"), ("50%", "4G"), ("0", "off"), ("8", "8G")],
)
def test_a_limit_that_makes_no_sense_stops_the_program(info, value, advice):
    result = run(info, env={"CUPATCH_MEMORY_LIMIT": value}, status=2)
    assert result.stdout == ""
    assert result.stderr.startswith(f"cupatch: CUPATCH_MEMORY_LIMIT={value}: ")
    assert advice in result.stderr


def test_a_limit_is_checked_and_stored_by_set(tmp_path):
    app = compile_c(INFO, *driver_flags())
    refusal = cupatch(app, "-o", tmp_path / "app", "--set", "MEMORY_LIMIT=4X", status=2)
    assert "not a size" in refusal.stderr
    assert run(patch(app, tmp_path, "--set", "MEMORY_LIMIT=999B")).stdout == "2 0 999 999\n"


def test_the_limit_says_when_it_cannot_follow_a_newer_function(tmp_path):
    newer = """
        #include "driver.h"
        ACCEPT(cuMemAlloc, 99000, cuMemAlloc_v9);
    """
    source = "int cuMemAlloc_v9(void); int main(void) { return cuMemAlloc_v9(); }"
    result = run(patch(compile_c(source, *driver_flags(newer)), tmp_path), env=LIMIT)
    assert "a version of cuMemAlloc that cupatch does not know" in result.stderr
