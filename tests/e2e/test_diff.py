"""`cupatch diff` finds where two runs part, and nothing where only addresses and timing differ."""

import os
import re

import pytest

from support import SHARED, compile_c, cupatch, patch, run
from support.steps import trace_of

WORK = "device:0 load alloc:0:4096 alloc:1:4096 upload:1:64 set:0:16 launch:0:2 unknown free:0"


@pytest.fixture
def diff(tmp_path):
    def diff(first, second, *options, status, **env):
        traces = trace_of(first, tmp_path / "a"), trace_of(second, tmp_path / "b", **env)
        result = cupatch("diff", *traces, *options, status=status)
        cupatch("diff", *reversed(traces), *options, status=status)
        return result.stdout + result.stderr

    return diff


def test_equal_runs_are_equal_whatever_their_addresses(diff):
    known = WORK.replace("unknown", "")
    assert diff(known, f"sleep:5 {known}", status=0) == "equal: 12 calls on 1 thread\n"


def test_it_says_that_the_arguments_of_unknown_functions_are_not_compared(diff):
    assert diff("unknown:1", "unknown:2", status=0) == (
        "equal as far as compared: 2 calls on 1 thread\n"
        "  calls of unknown functions, compared by name alone: 1\n"
    )


def test_comparing_nothing_is_no_success(diff):
    assert diff(WORK, WORK, "--filter=cuGraph*", status=2).startswith("nothing was compared")
    assert diff(WORK, WORK, status=2, CUPATCH_FILTER="cuGraph*").startswith("nothing was compared")


@pytest.mark.parametrize(
    "steps",
    [
        "sync:50000",
        "( sync:50000 )",
        "[ sync:50000 ] [ sync:9 ]",
        "[ sync:50000 alloc:0:64 ] set:0",
    ],
    ids=["plain", "inside a call", "threads", "a pointer from a lost call"],
)
def test_a_truncated_copy_is_equal_as_far_as_it_goes(tmp_path, steps):
    whole, cut = trace_of(steps, tmp_path / "whole"), tmp_path / "cut"
    cut.write_bytes(whole.read_bytes()[:400_000])
    for pair in ((whole, cut), (cut, whole)):
        text = cupatch("diff", *pair).stdout
        assert re.match(r"equal as far as compared: \d+ of 500\d\d calls", text)
        assert f"  {cut} is truncated, so later calls are not compared\n" in text


def test_a_difference_before_the_cut_is_still_found(tmp_path):
    a, b = (trace_of(f"alloc:0:{size} sync:50000", tmp_path / size) for size in "12")
    os.truncate(b, 400_000)
    for pair in ((a, b), (b, a)):
        assert "part at call 2\n" in cupatch("diff", *pair, status=1).stdout


def test_a_trace_that_stopped_early_hides_what_came_later_and_says_so(diff):
    text = diff("sync:50000 alloc:0:1", "sync:50000 alloc:0:2", status=0, room=300_000)
    assert "b stopped early, so later calls are not compared\n" in text


def test_only_what_both_filters_let_through_is_compared(diff):
    chosen = {"CUPATCH_FILTER": "cuMemset*"}
    text = diff(WORK, f"sync:1 {WORK}", status=0, **chosen)
    assert text.startswith("equal as far as compared: 1 call on")
    assert "b is filtered, so only these calls are compared: cuMemset*\n" in text
    assert "is filtered" in diff(WORK, f"{WORK} set:1", status=1, **chosen)
    assert "too long" in diff(WORK, WORK, status=2, CUPATCH_FILTER="cuInit," * 500)


def test_it_does_not_matter_whether_an_address_is_used_again(diff):
    steps = "alloc:0:64 free:0 alloc:1:64 set:1:8 free:1 alloc:2:64 alloc:3:64 set:2 set:3"
    diff(steps, steps, status=0, GLIBC_TUNABLES="glibc.malloc.mmap_threshold=0")


@pytest.mark.parametrize(
    ("old", "new", "number", "cause"),
    [
        ("alloc:1:4096", "alloc:1:4097", 8, "bytesize"),
        ("set:0:16", "set:0:32", 10, "dstDevice"),
        ("set:0:16", "set:1:16", 10, "dstDevice"),
        ("set:0:16", "sync:1", 10, "the function"),
        ("launch:0:2", "launch:1:2", 11, "the kernel"),
        ("launch:0:2", "launch:0:3", 11, "the grid"),
        ("free:0", "free:1", 13, "dptr"),
    ],
)
def test_the_first_differing_call_is_named(diff, old, new, number, cause):
    text = diff(WORK, WORK.replace(old, new), status=1)
    assert f"the runs part at call {number}\n  {number - 3:6}  cu" in text
    assert f"\n- {number:6}  cu" in text
    assert f"\n+ {number:6}  cu" in text
    assert f"they differ in {cause}\n" in text


def test_a_pointer_is_explained_by_where_it_came_from(diff):
    text = diff("pitched:0:8 pitched:1:8 set:0:700", "pitched:0:8 pitched:1:8 set:1", status=1)
    assert "is 700 bytes into what came from call 2 (cuMemAllocPitch_v2)\n" in text
    assert "is from call 3 (cuMemAllocPitch_v2)\n" in text


def test_a_result_counts(diff):
    assert "differ in the result" in diff(WORK, WORK, status=1, CUPATCH_FAIL="cuMemAlloc:when=2")


def test_a_run_that_stops_early_differs(diff):
    assert "+         (no more calls)" in diff("sync:5000", "sync:4000", status=1)
    assert "part at call 2\n" in diff("( sync:1 )", "( sync:1 die )", status=1)


def test_threads_are_paired_by_what_they_do_and_not_by_when_they_start(diff):
    one, two = "set:0:8 sync:3000 alloc:1:64 set:1", "set:0:8 sync:3000 alloc:2:128 set:2"
    first = f"alloc:0:64 {{ {one} }} {{ sleep:9 {two} }}"
    assert "on 3 threads" in diff(first, f"alloc:0:64 {{ {two} }} {{ sleep:9 {one} }}", status=0)

    text = diff(first, f"alloc:0:64 {{ {two}:4 }} {{ sleep:9 {one}:4 }}", status=1)
    assert "part at call 3003\n" in text
    assert "other threads that differ: 1\n" in text


# As Linux does at pid_max, it soon gives threads the ids of those that have ended.
FEW_IDS = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    long call(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
    long call(long number, long a, long b, long c, long d, long e, long f) {
        static __thread long own;
        static long next;
        long result = ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
        if (number != SYS_gettid || result == getpid())
            return result;
        return own ?: (own = getpid() + 1 + next++ % 2);
    }
"""


def test_a_thread_that_gets_the_id_of_an_ended_one_is_another(diff):
    env = {"LD_PRELOAD": compile_c(FEW_IDS, *SHARED, "-ldl", name="ids.so")}
    steps = " ".join(f"[ sync:{count} alloc:{count}:64 ]" for count in range(1, 6))
    assert "on 6 threads" in diff(steps, steps, status=0, **env)
    text = diff(steps, steps.replace("5:64", "5:65"), status=1, **env)
    assert "part at call 6\n" in text
    assert re.search(r"^\+ +6 .*bytesize=65", text, re.M)


def test_the_earliest_difference_of_any_thread_is_the_one_shown(diff):
    text = diff("[ sync:9 alloc:0:64 ] alloc:1:8", "[ sync:9 alloc:0:65 ] alloc:1:9", status=1)
    assert "part at call 10\n" in text
    assert "(no such thread)" in diff("sync:1", "sync:1 [ sync:1 ]", status=1)


def test_a_filter_leaves_calls_out_but_still_follows_their_pointers(diff):
    first = "alloc:0:64 alloc:1:64 sync:2 set:0"
    diff(first, "alloc:0:64 alloc:1:64 sync:3 set:0", "--filter=cuMemset*", status=0)
    diff(first, "alloc:0:64 alloc:1:64 sync:3 set:1", "--filter=cuMemset*", status=1)


def test_a_trace_that_has_lost_its_start_is_refused(diff):
    text = diff("sync:300000", "sync:300000", status=2, CUPATCH_TRACE_LIMIT="1M")
    assert "cannot be lined up" in text


VARYING = """
#include <stdlib.h>
#include <test_driver.h>
#include <unistd.h>

int cuStreamQuery(CUstream), cuStreamCreate(CUstream *, unsigned), cuStreamDestroy_v2(CUstream);
int cuDeviceGetUuid(void *, CUdevice);

int main(int argc, char **argv)
{
    CUstream streams[2];
    CUmodule modules[2];
    int uuid[4];
    cuStreamCreate(&streams[0], 0);
    cuStreamDestroy_v2(streams[0]);
    for (int i = 0; i < 2; i++)
        cuStreamCreate(&streams[i], 0);
    while (cuStreamQuery(streams[0]) != 0)
        continue;
    cuDeviceGetUuid(uuid, 0);
    for (int i = 0; i < 2; i++)
        cuModuleLoadData(&modules[i], "");
    for (int i = 0; i < 2; i++)
        cuModuleUnload(modules[getenv("REUSE") ? i : 1 - i]);
    cuStreamSynchronize(streams[atoi(argv[1])]);
}
"""

VARYING_DRIVER = """
#include <stdlib.h>
#include <unistd.h>

int cuStreamCreate(void **stream, unsigned flags) { return !(*stream = malloc(8)); }
int cuStreamDestroy_v2(void *stream) { if (getenv("REUSE")) free(stream); return 0; }
static int asked;
int cuStreamQuery(void *stream) { return getenv("REUSE") && ++asked < 9 ? 600 : 0; }
int cuDeviceGetUuid(int *uuid, int device) { *uuid = getpid(); return 0; }
int cuModuleLoadData(void **module, const void *image) { return !(*module = malloc(8)); }
int cuModuleUnload(void *module) { return 0; }
int cuStreamSynchronize(void *stream) { return 0; }
"""


def test_handles_are_matched_while_polls_identities_and_unload_order_are_ignored(tmp_path):
    driver = compile_c(VARYING_DRIVER, *SHARED, "-Wl,-soname,libcuda.so.1", name="libcuda.so.1")
    flags = (driver, f"-Wl,--disable-new-dtags,-rpath,{driver.parent}")
    app = patch(compile_c(VARYING, *flags), tmp_path)
    for name, stream, reuse in (("a", 0, None), ("b", 0, 1), ("c", 1, 1)):
        run(app, stream, env={"CUPATCH_TRACE": tmp_path / name, "REUSE": reuse})
    assert "equal: 11 calls" in cupatch("diff", "a", "b", cwd=tmp_path).stdout
    assert (
        "from call 4 (cuStreamCreate)" in cupatch("diff", "a", "c", cwd=tmp_path, status=1).stdout
    )
