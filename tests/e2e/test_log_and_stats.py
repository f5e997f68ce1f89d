"""What the log and the stats say."""

import re

import pytest

from support import observe, patch, run
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program


def test_a_line_reads_like_the_call(tmp_path):
    app = driver_program(f"""
        CUdeviceptr p;
        cuMemAlloc_v2(&p, 4096);
        printf("%#llx", p);
        cuMemAlloc_v2(&p, 1ULL << 50);
        {LOAD_KERNEL}
        {LAUNCH}
    """)
    seen = observe(patch(app, tmp_path))
    lines = [re.fullmatch(r"(.*) <[\d.]+ [num]?s>", line)[1] for line in seen.log.splitlines()]
    assert lines[0] == f"cuMemAlloc_v2(dptr=[{seen.stdout}], bytesize=4096) = CUDA_SUCCESS"
    assert lines[1].endswith("= CUDA_ERROR_OUT_OF_MEMORY")
    assert lines[-1] == "cuLaunchKernel(add(float*, int)<<<4, 32>>>, stream=0) = CUDA_SUCCESS"
    assert seen.stats["calls"]["cuMemAlloc_v2"]["errors"] == 1


def test_a_calls_time_is_measured(tmp_path):
    before = """
        #include <time.h>
        static long now(void) {
            struct timespec t;
            clock_gettime(CLOCK_MONOTONIC, &t);
            return t.tv_sec * 1000000000 + t.tv_nsec;
        }
        static void nap(void *unused) { usleep(20000); }
    """
    body = 'long start = now(); cuLaunchHostFunc(0, nap, 0); printf("%ld", now() - start);'
    seen = observe(patch(driver_program(body, before=before), tmp_path))
    assert 20_000_000 <= seen.stats["calls"]["cuLaunchHostFunc"]["total_ns"] <= int(seen.stdout)
    assert re.search(r"<[\d.]+ m?s>", seen.log)


def test_threads_keep_their_nesting_and_lose_no_count(tmp_path):
    before = """
        static void inner(void *p) { cuCtxSynchronize(); }
        static void *work(void *p) {
            for (int i = 0; i < 500; i++) cuLaunchHostFunc(0, inner, 0);
            return NULL;
        }
    """
    body = """
        pthread_t threads[4];
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, 0);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    """
    seen = observe(patch(driver_program(body, before=before), tmp_path))
    calls = seen.calls()
    assert seen.counts == {"cuLaunchHostFunc": 2000, "cuCtxSynchronize": 2000}
    assert [call.depth for call in calls] == [0, 1] * 2000
    assert [call.thread for call in calls[::2]] == [call.thread for call in calls[1::2]]
    assert len({call.thread for call in calls} - {None}) == 4


def test_a_call_with_very_many_nested_ones_loses_no_line(tmp_path):
    before = "static void inner(void *p) { for (int i = 0; i < 60000; i++) cuCtxSynchronize(); }"
    seen = observe(patch(driver_program("cuLaunchHostFunc(0, inner, 0);", before=before), tmp_path))
    assert len(seen.calls("cuCtxSynchronize")) == 60000
    assert len(seen.calls("cuLaunchHostFunc")) == 1


def test_a_call_that_exits_the_program_is_counted(tmp_path):
    before = "static void inner(void *p) { cuCtxSynchronize(); exit(0); }"
    seen = observe(patch(driver_program("cuLaunchHostFunc(0, inner, 0);", before=before), tmp_path))
    assert seen.counts == {"cuLaunchHostFunc": 1, "cuCtxSynchronize": 1}
    assert seen.calls("cuCtxSynchronize")


def test_kernels_are_named_however_they_are_loaded_and_launched(tmp_path):
    app = driver_program("""
        CUlibrary library; CUkernel kernel; CUfunction function;
        cuLibraryLoadData(&library, ".entry f() {} .entry two() {}", 0, 0, 0, 0, 0, 0);
        cuLibraryGetKernel(&kernel, library, "f");
        cuKernelGetFunction(&function, kernel);
        cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0);
        cuLaunchCooperativeKernel_ptsz(function, 1, 1, 1, 1, 1, 1, 0, 0, 0);
        cuLaunchKernelEx(&(CUlaunchConfig){1, 1, 1, 1, 1, 1}, function, 0, 0);
        cuLaunchKernel(function, 1, 1, 1, 9999, 1, 1, 0, 0, 0, 0);
        cuLaunchKernelEx(NULL, (CUfunction)8, 0, 0);
    """)
    seen = observe(patch(app, tmp_path))
    assert seen.stats["kernels"] == {
        "f": {"launches": 4, "errors": 1},
        "(unknown)": {"launches": 1, "errors": 1},
    }
    assert seen.calls("cuLaunchKernel")[0].arguments.startswith("f<<<1, 1>>>")


def test_a_handle_that_no_call_returned_is_not_taken_for_an_unloaded_kernel(tmp_path):
    app = driver_program("""
        CUmodule module; CUfunction function;
        cuModuleLoadData(&module, ".entry first() {}");
        cuModuleGetFunction(&function, module, "first");
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0);
        cuModuleUnload(module);
        cuModuleLoadData(&module, ".entry second() {}");
        return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0);
    """)
    seen = observe(patch(app, tmp_path))
    assert seen.launches == {"first": 1, "second": 1}
    assert "cuFuncGetName" not in seen.counts


def test_names_from_the_program_are_escaped(tmp_path):
    app = driver_program(r"""
        #define NAME "a\"b\\\n\033[2J\xff\xc3\xa9"
        CUmodule module; CUfunction function;
        cuModuleLoadData(&module, ".entry " NAME "() {}");
        cuModuleGetFunction(&function, module, NAME);
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0);
    """)
    patched = patch(app, tmp_path)
    seen = observe(patched)
    table = run(patched, env={"CUPATCH_STATS": "stderr"}).stderr
    assert seen.launches == {'a"b\\\n\x1b[2J\xff\xe9': 1}
    assert len(seen.calls()) == 3
    for text in (seen.log, table):
        assert "\x1b" not in text
        assert r"\n\x1b[2J\xff" + "é" in text


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("cuMem*,!cuMemFree", {"cuMemAlloc_v2"}),
        ("!cuMod*, !cuMem*", {"cuInit", "cuLaunchKernel"}),
        ("cuLaunchKernel", {"cuLaunchKernel"}),
        ("cudaMalloc", set()),
    ],
)
def test_the_filter_chooses_calls_and_kernels_keep_their_names(tmp_path, pattern, expected):
    body = (
        f"CUdeviceptr p; cuInit(0); cuMemAlloc_v2(&p, 1); cuMemFree_v2(p); {LOAD_KERNEL} {LAUNCH}"
    )
    seen = observe(patch(driver_program(body), tmp_path), env={"CUPATCH_FILTER": pattern})
    assert set(seen.counts) == {call.name for call in seen.calls()} == expected
    assert seen.launches == ({"_Z3addPfi": 1} if "cuLaunchKernel" in expected else {})
    assert "pid" in seen.stats


def test_the_table_lists_calls_and_demangled_kernels(tmp_path):
    app = patch(driver_program(LOAD_KERNEL + LAUNCH * 3), tmp_path)
    table = run(app, env={"CUPATCH_STATS": "stderr"}).stderr
    assert re.search(r"^ +3 +0 .* cuLaunchKernel$", table, re.MULTILINE)
    assert re.search(r"^ +3 +0 .*add\(float\*, int\)$", table, re.MULTILINE)
