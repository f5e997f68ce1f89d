"""CUPATCH_GPU_TIME=exact on the test driver, with the stand-in CUPTI.

There a kernel takes 1,000 ns for each block, a copy 200 and a memset 30. Two events are 250
apart.
"""

import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

import pytest

from support import FIXTURES, SHARED, compile_c, driver_flags, observe, patch, run, toolkit
from support.cupti import cupti_includes, stand_in_cupti, toolkit_cupti
from support.emulation import launch
from support.rewriting import copy_of
from support.running import messages, run_in, traces_in
from support.target import HOST, only_for
from support.traces import flows, timeline, totals, traced

THREE_EXACT, THREE_BY_EVENTS = (3, 6000), (3, 750)
GIVES_WAY = "cupatch: CUPATCH_GPU_TIME gives way to another profiler: "


def program(*flags: object) -> Path:
    source = FIXTURES / "programs/timed_work.c"
    return compile_c(source, f"-I{toolkit() / 'include'}", *flags, *driver_flags())


def profiler(*flags: object) -> Path:
    source = FIXTURES / "stand_in_cupti/profiler.c"
    return compile_c(source, *SHARED, *cupti_includes(), *flags, "-ldl", name="profiler.so")


def linked_to(library: Path) -> tuple[object, ...]:
    return ("-Wl,--no-as-needed", library, f"-Wl,-rpath,{library.parent}")


def settings(**more: object) -> dict[str, object]:
    """Only the stand-in can be found. With blocking launches, events leave no time out."""
    return {
        "CUPATCH_GPU_TIME": "exact",
        "LD_LIBRARY_PATH": stand_in_cupti().parent,
        "CUDA_HOME": "/nonexistent",
        "CUDA_LAUNCH_BLOCKING": 1,
    } | more


def timed(folder: Path, actions: str, **env: object) -> tuple[CompletedProcess[str], Path]:
    return traced(program(), folder, *actions.split(), **settings(**env))


def times(report: dict[str, Any], name: str, table: str = "kernels") -> tuple[int, int]:
    row = report[table].get(name, {})
    return row.get("timed", 0), row.get("gpu_ns", 0)


@pytest.mark.parametrize("version", [None, "12.1"])
def test_kernels_copies_and_memsets_are_timed_inside_graphs_too(tmp_path, version):
    env = settings(
        LD_PRELOAD=stand_in_cupti(version=version),
        CUPATCH_TRACE=tmp_path / "t",
        TEST_DRIVER_LAG=3,
    )
    seen = observe(
        patch(program(), tmp_path), "context", "launch", "copy", "graph", "wait", env=env
    )
    assert (seen.stdout, seen.stderr) == ("", "")
    for report in (seen.stats, totals(tmp_path / "t")):
        assert times(report, "direct") == THREE_EXACT
        assert times(report, "node") == (6, 3 * 12000)
        assert report["kernels"]["node"]["launches"] == 6
        assert times(report, "cuGraphLaunch", "calls") == (9, 3 * 430)
        assert times(report, "cuMemsetD8Async", "calls") == (1, 30)
        assert times(report, "cuMemcpyHtoDAsync_v2", "calls") == (1, 200)
        assert report["copies"]["host_to_device"]["gpu_ns"] == 4 * 200
        assert report["copies"]["device_to_host"]["gpu_ns"] == 4 * 200


def test_the_marks_of_a_watched_graph_are_not_among_its_kernels(tmp_path):
    _, trace = timed(tmp_path, "context graph wait", CUPATCH_WATCH=1)
    report = totals(trace)
    assert {name: times(report, name) for name in report["kernels"]} == {"node": (6, 3 * 12000)}


def test_no_event_is_made_and_nothing_waits(tmp_path):
    timed(tmp_path, "context launch graph", TEST_DRIVER_LOG=tmp_path / "log")
    assert re.findall(r"cuEvent\w+|cu\w+Synchronize", (tmp_path / "log").read_text()) == [
        "cuCtxSynchronize"
    ]


def test_work_lies_on_the_traces_clock(tmp_path):
    _, file = timed(tmp_path, "context launch hold launch wait")
    calls = [each for each in timeline(file, "cuda") if each["name"].startswith("cuLaunch")]
    spans = [each for each in timeline(file, "gpu") if each["name"] == "direct"]
    end = max(each["ts"] + each["dur"] for each in timeline(file, "cuda"))
    slack = 200
    for call, span in zip(calls[:3], spans[:3], strict=True):
        assert call["ts"] - slack < span["ts"] < call["ts"] + call["dur"] + slack
    assert all(calls[2]["ts"] + 299_000 < span["ts"] < end + slack for span in spans[3:])


@pytest.mark.parametrize(
    "env", [{}, {"TEST_DRIVER_LAG": "late"}, {"STAND_IN_CUPTI_FIRST_ID": 2**32 - 1000}], ids=str
)
def test_work_of_many_threads_is_tied_to_its_own_call(tmp_path, env):
    result, file = timed(tmp_path, "context threads wait", **env)
    assert result.stderr == ""
    assert times(totals(file), "threaded") == (2000, 500 * 10000)

    pairs = flows(file)["threaded"]
    assert len({(call["tid"], call["ts"]) for call, _ in pairs}) == 2000
    assert all(f"<<<{round(span['dur'])}," in call["args"]["call"] for call, span in pairs)


def test_a_graphs_work_is_tied_to_the_launch_that_ran_it(tmp_path):
    _, file = timed(tmp_path, "context graph wait", TEST_DRIVER_LAG="late")
    for name, count in {"node": 2, "copy": 2, "memset": 1}.items():
        calls = Counter((call["name"], call["ts"]) for call, _ in flows(file)[name])
        assert [(symbol, each) for (symbol, _), each in calls.items()] == [
            ("cuGraphLaunch", count)
        ] * 3


def test_work_whose_call_is_long_forgotten_is_still_timed(tmp_path):
    result, file = timed(tmp_path, "context flood wait")
    report = totals(file)
    assert (times(report, "direct"), result.stderr) == (THREE_EXACT, "")
    assert times(report, "threaded") == (70000, 70000 * 1000)


@pytest.mark.parametrize("end", ["", "reset", "_exit", "exec", "pthread_exit", "child"])
def test_times_are_collected_however_the_program_ends(tmp_path, end):
    result, file = timed(tmp_path, f"context launch {end}")
    assert (times(totals(file), "direct"), result.stderr) == (THREE_EXACT, "")


def test_times_are_collected_before_a_context_goes(tmp_path):
    _, file = timed(tmp_path, "context launch reset kill", status=-signal.SIGKILL)
    assert times(totals(file), "direct") == THREE_EXACT


def test_a_child_process_costs_no_unfinished_work_its_time(tmp_path):
    result, file = timed(tmp_path, "context hold launch child wait")
    assert (times(totals(file), "direct"), result.stderr) == (THREE_EXACT, "")


def test_times_reach_the_trace_while_the_program_runs(tmp_path):
    env = {name: str(value) for name, value in settings(CUPATCH_TRACE=tmp_path / "t").items()}
    command, env = launch([str(patch(program(), tmp_path)), "context", "launch", "hang"], env, None)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"hanging\n"
            deadline = time.monotonic() + 20
            while times(totals(tmp_path / "t"), "direct")[0] < 3 and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            process.kill()
    assert times(totals(tmp_path / "t"), "direct") == THREE_EXACT


def test_work_that_has_not_finished_at_exit_is_counted_in_a_message(tmp_path):
    result, file = timed(tmp_path, "context launch hold-long launch copy")
    assert times(totals(file), "direct") == THREE_EXACT
    assert re.fullmatch("cupatch: CUPATCH_GPU_TIME has no time for 6 of .*\n", result.stderr)


# ---- Other profilers ----


@pytest.mark.parametrize("route", ["lazy", "now", "no-plt", "dlsym"])
def test_a_profiler_that_starts_later_gets_all_its_kernels(tmp_path, route):
    flags = {
        "lazy": ("-Wl,-z,lazy", *linked_to(stand_in_cupti())),
        "now": ("-Wl,-z,now", *linked_to(stand_in_cupti())),
        "no-plt": ("-fno-plt", *linked_to(stand_in_cupti())),
        "dlsym": ("-DBY_DLSYM",),
    }[route]
    actions = "context hold launch start launch wait stop start graph wait stop"
    result, file = timed(
        tmp_path, actions, PROFILER=profiler(*flags), PROFILER_CUPTI="libcupti.so.13"
    )
    assert result.stdout == "the profile has 3 kernels\nthe profile has 6 kernels\n"
    assert [line[: len(GIVES_WAY)] for line in result.stderr.splitlines()] == [GIVES_WAY]
    assert times(totals(file), "direct") == (6, THREE_EXACT[1] + THREE_BY_EVENTS[1])


def test_work_that_never_ends_neither_stops_a_profiler_nor_takes_its_records(tmp_path):
    library = profiler(*linked_to(stand_in_cupti()))
    result, _ = timed(tmp_path, "context hold-long launch start launch stop", PROFILER=library)
    assert result.stdout == "the profile has 3 kernels\n"
    assert "has no time for 6 of" in result.stderr


def test_work_that_is_sent_while_cupti_is_given_up_is_timed_once(tmp_path):
    library = profiler(*linked_to(stand_in_cupti()))
    _, file = timed(tmp_path, "context hold launch background start join wait", PROFILER=library)
    assert times(totals(file), "threaded")[0] == 100


@pytest.mark.parametrize("mode", ["exact", "auto"])
def test_a_profiler_that_has_started_keeps_cupti(tmp_path, mode):
    env = {"PROFILER": profiler(*linked_to(stand_in_cupti())), "CUPATCH_GPU_TIME": mode}
    result, file = timed(tmp_path, "start context launch stop", **env)
    assert result.stdout == "the profile has 3 kernels\n"
    assert [line[: len(GIVES_WAY)] for line in result.stderr.splitlines()] == [GIVES_WAY]
    assert times(totals(file), "direct") == THREE_BY_EVENTS


def test_a_profiler_that_started_before_the_hooks_library_keeps_cupti(tmp_path):
    early = """
        int profiler_start(void);
        __attribute__((constructor)) static void early(void) { profiler_start(); }
    """
    library = profiler(*linked_to(stand_in_cupti()))
    starter = compile_c(early, *SHARED, *linked_to(library), name="libearly.so")
    work = patch(program(*SHARED), tmp_path, name="libwork.so")
    host = """
        #include <dlfcn.h>
        int main(int argc, char **argv) {
            int (*work)(int, char **) = dlsym(dlopen(argv[1], RTLD_NOW), "main");
            return work(argc - 1, argv + 1);
        }
    """
    app = compile_c(host, *linked_to(starter), "-ldl")
    seen = observe(app, work, "context", "launch", "stop", env=settings(PROFILER=library))
    assert seen.stdout == "the profile has 3 kernels\n"
    assert f"{GIVES_WAY}CUPTI is in use" in seen.stderr
    assert times(seen.stats, "direct") == THREE_BY_EVENTS


def test_cupti_is_not_loaded_under_nsight(tmp_path):
    env = {"CUDA_INJECTION64_PATH": "libToolsInjection64.so", "LD_DEBUG": "files"}
    result, file = timed(tmp_path, "context launch", **env)
    assert "libcupti" not in result.stderr
    assert [line[: len(GIVES_WAY)] for line in messages(result)] == [GIVES_WAY]
    assert times(totals(file), "direct") == THREE_BY_EVENTS


def test_a_question_to_cupti_is_no_profile(tmp_path):
    library = profiler(*linked_to(stand_in_cupti()))
    result, file = timed(tmp_path, "version context version launch", PROFILER=library)
    assert (times(totals(file), "direct"), result.stderr) == (THREE_EXACT, "")


def test_a_profiler_with_a_second_copy_of_cupti_gets_its_kernels_too(tmp_path):
    second = copy_of(stand_in_cupti(), tmp_path / "second")
    env = {"PROFILER": profiler("-DBY_DLSYM"), "PROFILER_CUPTI": second}
    result, _ = timed(tmp_path, "context launch start launch stop", **env)
    assert result.stdout == "the profile has 3 kernels\n"
    assert [line[: len(GIVES_WAY)] for line in result.stderr.splitlines()] == [GIVES_WAY]


def test_a_second_copy_of_another_major_version_is_named_with_a_way_out(tmp_path):
    second = stand_in_cupti(version="12.1")
    env = {"PROFILER": profiler("-DBY_DLSYM"), "PROFILER_CUPTI": second}
    [message] = messages(timed(tmp_path, "context start", **env)[0])
    assert f"profiler uses {second}, which cannot work" in message
    assert "LD_PRELOAD" in message
    result, _ = timed(tmp_path, "context start launch stop", LD_PRELOAD=second, **env)
    assert result.stdout == "the profile has 3 kernels\n"


# ---- Which copy ----


def started_copy(result: CompletedProcess[str]) -> str:
    """Under STAND_IN_CUPTI_REFUSES, the message names the copy that was chosen."""
    [path] = re.findall(r"exact: (\S+) answers CUPTI_ERROR_NOT_COMPATIBLE", result.stderr)
    return path


REFUSING = {"STAND_IN_CUPTI_REFUSES": 2}
WHEELS = {None: "nvidia/cu13/lib", "12.1": "nvidia/cuda_cupti/lib"}


def test_the_copy_that_the_process_has_comes_first(tmp_path):
    own = copy_of(stand_in_cupti(version="12.1"), tmp_path / "own")
    result, _ = timed(tmp_path, "context", LD_PRELOAD=own, **REFUSING)
    assert started_copy(result) == str(own)


@pytest.mark.parametrize("version", WHEELS)
def test_a_wheel_beside_a_loaded_package_comes_before_the_loaders_copy(tmp_path, version):
    packages = tmp_path / "lib/python3.12/site-packages"
    wheel = copy_of(stand_in_cupti(version=version), packages / WHEELS[version])
    extension = copy_of(compile_c("int unused;", *SHARED, name="_C.so"), packages / "cupy")
    result, _ = timed(tmp_path, "context", LD_PRELOAD=extension, **REFUSING)
    assert started_copy(result) == str(wheel)


def test_of_two_wheels_the_one_for_the_programs_cudart_is_taken(tmp_path):
    packages = tmp_path / "dist-packages"
    wheels = [copy_of(stand_in_cupti(version=each), packages / WHEELS[each]) for each in WHEELS]
    cudart = copy_of(compile_c("int unused;", *SHARED, name="libcudart.so.12"), packages / "x")
    result, _ = timed(tmp_path, "context", LD_PRELOAD=cudart, **REFUSING)
    assert started_copy(result) == str(wheels[1])


@pytest.mark.parametrize("place", ["lib", "lib/python3.13/site-packages/nvidia/cu13/lib"])
def test_the_environment_that_the_program_is_in_is_searched(tmp_path, place):
    prefix = tmp_path / "my [env]"
    copy = copy_of(stand_in_cupti(), prefix / place)
    env = settings(LD_LIBRARY_PATH=None, CUPATCH_STATS="stderr", **REFUSING)
    result = run(patch(program(), prefix / "bin"), "context", env=env)
    assert f"exact: {copy} answers" in result.stderr


def older_driver() -> dict[str, object]:
    """Settings under which the loader finds no CUPTI that suits, wherever the toolkit's 13 is."""
    if "libcupti.so.12" in run("/sbin/ldconfig", "-p").stdout:
        pytest.skip("the loader knows the CUPTI of CUDA 12")
    return {"TEST_DRIVER_CUDA": 12040, "LD_LIBRARY_PATH": stand_in_cupti().parent}


@pytest.mark.parametrize("place", ["extras/CUPTI/lib64", "lib64", "lib"])
def test_the_toolkits_copy_comes_last(tmp_path, place):
    older = stand_in_cupti(version="12.1")
    copy = copy_of(older, tmp_path / "cuda" / place)
    env = older_driver() | REFUSING | {"CUDA_HOME": tmp_path / "cuda"}
    assert started_copy(timed(tmp_path, "context", **env)[0]) == str(copy)
    env["LD_LIBRARY_PATH"] = older.parent
    assert started_copy(timed(tmp_path, "context", **env)[0]) == str(older)


# ---- Where there is none ----

CAUSES = {
    "absent": lambda: (older_driver(), "no libcupti.so"),
    "refusing": lambda: (REFUSING, "CUPTI_ERROR_NOT_COMPATIBLE"),
    "future": lambda: (
        {"LD_PRELOAD": stand_in_cupti("-DSTAND_IN_VERSION=140000")},
        "is not the CUPTI of CUDA 12 or 13",
    ),
    # NVIDIA's cannot follow the test driver.
    "real": lambda: ({"LD_LIBRARY_PATH": toolkit_cupti() / "lib64"}, "answers CUPTI_ERROR_"),
}


@pytest.mark.parametrize(
    "cause",
    [
        "absent",
        "refusing",
        "future",
        pytest.param("real", marks=only_for(HOST, "the toolkit's CUPTI")),
    ],
)
def test_events_stand_in_and_only_who_asked_for_exact_times_is_told(tmp_path, cause):
    env, words = CAUSES[cause]()
    result, file = timed(tmp_path, "context launch", **env)
    assert times(totals(file), "direct") == THREE_BY_EVENTS
    [message] = result.stderr.splitlines()
    assert words in message
    assert message.endswith("GPU times come from events")

    result, file = timed(tmp_path, "context launch", CUPATCH_GPU_TIME="auto", **env)
    assert (times(totals(file), "direct"), result.stderr) == (THREE_BY_EVENTS, "")


def test_cupti_is_loaded_only_for_exact_times_and_a_context(tmp_path):
    for mode, actions, loads in (
        ("1", "context", False),
        ("exact", "", False),
        (" Exact\r", "context", True),
    ):
        result, _ = timed(tmp_path, actions, CUPATCH_GPU_TIME=mode, LD_DEBUG="files")
        assert ("libcupti" in result.stderr) == loads


def test_a_run_takes_exact_times(tmp_path):
    run_in(tmp_path, program(), "context", "graph", env=settings(CUPATCH_GPU_TIME=None))
    [trace] = traces_in(tmp_path / "cupatch-out")
    assert times(totals(trace), "node") == (6, 3 * 12000)
