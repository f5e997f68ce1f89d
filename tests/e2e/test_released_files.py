"""What each release wrote is still read and run. tests/releases/sources has the programs."""

import hashlib
import json
import re

import pytest

from support import cupatch, parse_log, patch, run
from support.entry_points import inspect
from support.releases import (
    RELEASES,
    copy_with_runtime,
    environment,
    generating_program,
    hook_from,
    runs_released_programs,
)
from support.swapping import Job, save
from support.traces import timeline, totals

# The stored limit refuses the 2 MiB. The hook doubles each amount, and each launch adds 7 more.
APP_OUTPUT = """\
observer: refuses cuDriverGetVersion, with 2 devices
asking for the version gives 801
observer: cuMemAlloc_v2 failed for size_t bytesize = 2097152
observer: cuMemAlloc_v2(dptr=ADDRESS, bytesize=2097152) = CUDA_ERROR_OUT_OF_MEMORY
allocating 2 MiB gives 2
hook: _Z3addPPff, grid 4, block 32x2, shared 16, 12 bytes that end in 100
hook: _Z3addPPff, grid 4, block 32x2, shared 16, 12 bytes that end in 100
hook: last, grid 1, block 32x2, shared 16, 12 bytes that end in 0.5
the sum is 423
"""
ADD = "add(float**, float)"


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def old(request, tmp_path):
    return copy_with_runtime(request.param, tmp_path / "old")


def output_of(program, *arguments, **settings):
    result = run(program, *arguments, env=environment(**settings))
    assert result.stderr == ""
    return re.sub("0x[0-9a-f]+", "ADDRESS", result.stdout)


def patched_again(old, folder):
    """The old program's original, patched as it was then, with the hook built again."""
    cupatch("restore", old / "app", "-o", folder / "app")
    options = ("--hook", hook_from("hook"), "--set", "MEMORY_LIMIT=1M")
    return patch(folder / "app", folder / "new", *options, name="app")


def leaves(value, path=()):
    """The values in nested JSON objects, by their path."""
    if not isinstance(value, dict):
        return {path: value}
    return {at: leaf for key in value for at, leaf in leaves(value[key], (*path, key)).items()}


def stats_of(folder):
    return leaves(json.loads((folder / "stats.json").read_text()))


def test_there_is_a_release_to_test():
    assert "0.1.0" in [release.name for release in RELEASES]


# ---- Patched programs


@runs_released_programs
def test_a_program_runs_with_its_stored_hook_and_setting(old):
    assert output_of(old / "app") == APP_OUTPUT


@runs_released_programs
def test_a_static_cudart_is_bound_with_its_stored_hook_shim_and_log(old):
    result = run(old / "static", env=environment())
    assert result.stdout == "the runtime's version is 13001\ncuInit gives 40\n"
    assert [(call.name, call.arguments) for call in parse_log(result.stderr)] == [
        ("cudaRuntimeGetVersion", "runtimeVersion=[13001]"),
        ("cuInit", "Flags=0"),
    ]


@runs_released_programs
def test_the_source_of_a_hook_builds_and_works_as_before(old, tmp_path):
    assert output_of(patched_again(old, tmp_path)) == APP_OUTPUT


def test_inspect_tells_what_was_stored(old):
    (hook,), (shim,) = (list(old.glob(f"cupatch.libs/{name}-*")) for name in ("hook", "shim"))
    app, static = inspect(old / "app"), inspect(old / "static")
    assert app["patched"] is static["patched"] is True
    assert app["hooks"] == static["hooks"] == [hook.name]
    assert app["settings"] == ["CUPATCH_MEMORY_LIMIT=1M"]
    assert set(static["settings"]) == {"CUPATCH_LOG=stderr", f"CUPATCH_HOOKS=$LIBS/{shim.name}"}
    assert "cuLaunchKernel" in app["imports"]
    cudart = static["cudart"]
    assert (cudart["linkage"], cudart["version"], cudart["redirected"]) == ("static", 13000, 219)


@pytest.mark.parametrize("name", ["app", "static"])
def test_a_program_is_verified_and_restored_to_the_byte(old, name):
    cupatch("verify", old / name)
    cupatch("restore", old / name, "-o", old / "original")
    digest = hashlib.sha256((old / "original").read_bytes()).hexdigest()
    assert f"{digest}  {name}" in (old / "originals.sha256").read_text().splitlines()


@runs_released_programs
def test_patching_a_program_again_replaces_the_old_patch(old, tmp_path):
    result = run(patch(old / "static", tmp_path, "--hook", hook_from("hook")), env=environment())
    assert (result.stdout, result.stderr) == (
        "the runtime's version is 13001\ncuInit gives 0\n",
        "",
    )


# ---- Stats and traces


@runs_released_programs
@pytest.mark.parametrize("patcher", ["old", "new"])
def test_the_stats_of_the_same_program_keep_every_key_type_and_value(old, tmp_path, patcher):
    app = old / "app" if patcher == "old" else patched_again(old, tmp_path)
    output_of(app, CUPATCH_STATS=tmp_path / "stats.json", CUPATCH_GPU_TIME=1)
    now = stats_of(tmp_path)
    for path, value in stats_of(old).items():
        assert type(now.get(path)) is type(value), path
        if path[-1] not in ("pid", "total_ns", "gpu_ns"):
            assert now[path] == value, path


def test_the_report_of_a_trace_agrees_with_the_stats_of_its_run(old):
    report = totals(old / "app.trace")
    found = leaves(report)
    # The stats and the trace each read the clock for themselves.
    expected = {path: value for path, value in stats_of(old).items() if path[-1] != "total_ns"}
    assert {path: found.get(path) for path in expected} == expected
    assert expected["kernels", "_Z3addPPff", "gpu_ns"] == 500
    assert expected["memory", "0", "unfreed_bytes"] == 4104
    assert expected["copies", "device_to_device", "bytes"] == 512
    (process,) = report["processes"]
    assert (process["host"], process["finished"], process["truncated"]) == ("release", True, False)


def test_the_calls_of_a_trace_keep_their_arguments_results_and_times(old):
    exported = cupatch("export", old / "app.trace", "-o", "-")
    assert (exported.stdout, exported.stderr) == ((old / "app.trace.txt").read_text(), "")


def test_the_timeline_of_a_trace_has_its_ranges_kernels_and_memory(old):
    events = sorted(timeline(old / "app.trace"), key=lambda event: event.get("ts", 0))
    calls, ranges, work = (
        [event for event in events if event.get("cat") == kind] for kind in ("cuda", "nvtx", "gpu")
    )
    assert [event["name"] for event in ranges] == ["set up", "steps", "nearly done"]
    steps = ranges[1]
    inside = [call["name"] for call in calls if 0 <= call["ts"] - steps["ts"] <= steps["dur"]]
    assert inside == ["cuLaunchKernel"] * 3
    names = [*["cuMemcpyHtoD_v2"] * 3, ADD, ADD, "last", "cuGraphLaunch", "cuMemcpyDtoH_v2"]
    assert [(event["name"], event["dur"]) for event in work] == [(name, 0.25) for name in names]
    in_use = [event["args"]["bytes"] for event in events if event["name"] == "GPU 0 memory"]
    assert in_use == [4096, 4104, 5128, 4104]

    cupatch("export", old / "app.trace", "-o", old / "app.pftrace")
    protobuf = (old / "app.pftrace").read_bytes()
    assert all(name.encode() in protobuf for name in (*names, "nearly done", "GPU 0 memory"))


@runs_released_programs
def test_a_trace_is_compared_with_one_of_today(old):
    output_of(old / "app", CUPATCH_TRACE=old / "same.trace")
    assert cupatch("diff", old / "app.trace", old / "same.trace").stdout.startswith("equal: 24 ")
    output_of(old / "app", "again", CUPATCH_TRACE=old / "other.trace")
    verdict = cupatch("diff", old / "app.trace", old / "other.trace", status=1).stdout
    assert re.findall(r"([-+]) +23  (\w+)", verdict) == [
        ("-", "cuCtxSynchronize"),
        ("+", "cuLaunchKernel"),
    ]


def test_the_trace_of_a_killed_program_names_its_last_call(old):
    (process,) = totals(old / "killed.trace")["processes"]
    assert (process["finished"], process["calls"]) == (False, 23)
    assert [call["function"] for call in process["in_progress"]] == ["cuLaunchHostFunc"]


def test_the_totals_of_a_capped_trace_include_what_was_dropped(old):
    capped, whole = totals(old / "capped.trace"), totals(old / "app.trace")
    assert capped["dropped_calls"] > 24
    assert capped["calls"]["cuMemsetD8_v2"]["count"] == 5000
    assert capped["kernels"]["_Z3addPPff"]["launches"] == 2
    assert capped["copies"]["host_to_device"]["bytes"] == 4108
    assert capped["memory"] == whole["memory"]


# ---- Recordings


def replayed(file, *options, status=0, **variables):
    env = environment(**variables)
    return json.loads(cupatch("replay", file, "--json", *options, env=env, status=status).stdout)


def test_a_recording_is_listed(old):
    listing = cupatch("replay", "app.rec", "--list", cwd=old).stdout
    assert listing == (old / "app.rec.txt").read_text()


@pytest.mark.parametrize(
    "addresses",
    [{}, {"TEST_DRIVER_TAKEN": 1}, {"TEST_DRIVER_TAKEN": "refuse"}],
    ids=["kept", "moved", "refused"],
)
def test_a_recording_replays_to_the_same_result(old, addresses):
    result = replayed(old / "app.rec", TEST_DRIVER_LOG=old / "driver.log", **addresses)
    assert (result["launches"], result["readbacks"], result["reproduced"]) == (3, 1, True)
    assert "cuGraphLaunch" in (old / "driver.log").read_text()


def test_a_replay_that_computes_something_else_differs(old):
    first = replayed(old / "app.rec", status=1, TEST_DRIVER_SKEW=1)["first_difference"]
    assert (first["recorded"]["value"], first["replayed"]["value"]) == (423, 426)


def test_the_recording_of_a_killed_program_replays_as_far_as_it_goes(old):
    result = replayed(old / "killed.rec", status=1)
    assert (result["launches"], result["readbacks"], result["different"]) == (3, 1, 0)
    assert not result["complete"]


def test_a_launch_is_extracted_from_a_recording(old):
    cupatch("extract", "app.rec", "--launch", 3, "-o", "one.rec", env=environment(), cwd=old)
    result = replayed(old / "one.rec", "--repeat", 2)
    assert (list(result["kernels"]), result["reproduced"]) == (["last"], True)


@pytest.mark.parametrize("goal", ["divergence", "nan"])
def test_a_recording_is_searched(old, goal):
    result = replayed(old / "app.rec", "--find", goal, TEST_DRIVER_LOG=old / "driver.log")
    assert (result["found"], result["launches"], result["reproduced"]) == (None, 3, True)
    assert (old / "driver.log").read_text().count("cuLaunchKernelEx") >= 3 * 3


# ---- Saved sources

# It compiles only with the saved header and options.
EDIT = "static_assert(BASE == 10 && STEP == 3 && NEWLINE == 10);\n"


@pytest.mark.toolkit
def test_a_saved_source_is_swapped_in_after_an_edit(old):
    folder = old / "kernels"
    (source,) = folder.glob("*.cu")
    # The hashes are of one NVRTC's output. Without them, the kernel's name decides.
    next(folder.glob(".*.images")).unlink()
    with Job(patch(generating_program(), old / "new"), folder=folder) as job:
        assert job.ask() == 0
        assert "swapped in void fill<2>()" in job.save(source.name, source.read_text() + EDIT)
        assert job.ask() == 1


@pytest.mark.toolkit
def test_a_program_finds_the_edit_that_was_left_in_its_saved_source(old):
    folder = old / "kernels"
    files = sorted(folder.rglob("*"))
    (source,) = folder.glob("*.cu")
    save(source, source.read_text() + EDIT)
    program = patch(generating_program(), old / "new")
    with Job(program, folder=folder, env={"CUPATCH_SOURCES": folder}) as job:
        assert job.ask() == 1
        assert "swapped in void fill<2>()" in job.message()
    assert sorted(folder.rglob("*")) == files
