"""What maps files or protects pages works under a real Arm kernel whose pages are not 4 KiB.

The Arm release patches and runs everything in one boot. This machine's command reads the results.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support import FIXTURES, SHARED, arm, compile_c, cupatch, driver_flags, patch, run
from support.arm_wheels import arm_cudart_archive
from support.guest import run_in_guest
from support.objects import replay_env
from support.observation import read_stats
from support.release import make_release, unpack
from support.releases import RELEASES
from support.reopening import REOPENING
from support.rewriting import MAIN, WORK
from support.snippets import HEADERS, program
from support.target import ARM
from support.traces import counts, totals

RECORDED = "variable launch later clear pinned graph mappings launch read"
THREADS = "load alloc:0:64 { sync:20000 } { sync:20000 } { mixed:500 } [ sync:7 ] launch:0:1"

# Each line runs in the guest, and leaves NAME.txt, with its output and then its status.
RUNS = {
    "pages": "./pages",
    "threads": f"CUPATCH_TRACE=out/threads.trace CUPATCH_STATS=out/threads.json ./steps {THREADS}",
    "killed": "CUPATCH_TRACE=out/killed.trace CUPATCH_STATS=out/killed.json "
    "./steps [ sync:5000 ] load alloc:0:64 launch:1:1 sync:5000 die",
    "capped": f"CUPATCH_TRACE=out/capped.trace CUPATCH_TRACE_LIMIT=256K ./steps {THREADS}",
    "full": "mkdir small && mount -t tmpfs -o size=1500k none small && "
    "CUPATCH_TRACE=small/full.trace ./steps { sync:90000 } sync:90000 && cp small/full.trace out",
    "quota": "ulimit -f 600 && CUPATCH_TRACE=out/quota.trace ./steps { sync:90000 } sync:90000",
    "stream": "CUPATCH_STATS=stderr ./steps sync:3",
    "static": "CUPATCH_TRACE=out/static.trace CUPATCH_STATS=out/static.json ./static",
    "apart": "CUPATCH_TRACE=out/apart.trace CUPATCH_STATS=out/apart.json ./apart ./libapart.so",
    "rewritten": "CUPATCH_STATS=out/rewritten.json ./rewritten",
    "recorded": f"CUPATCH_RECORD=out/whole.rec ./recorded {RECORDED}",
    "crashed": "CUPATCH_RECORD=out/crashed.rec ./recorded launch read crash",
    "report": "cupatch report out/threads.trace --json",
    "replay": "cupatch replay out/whole.rec --json",
    "host-replay": "cupatch replay host.rec --json",
    "released-list": "cd released && cupatch replay app.rec --list",
    "released-replay": "cupatch replay released/app.rec --json",
    "released-extract": "cupatch extract released/app.rec --launch 3 -o out/one.rec",
    "released-export": "cupatch export released/app.trace -o -",
    "restore": "cupatch verify static && cupatch restore static -o out/static",
}
SCRIPT = """
    export PATH=/job/cupatch/bin:$PATH LD_LIBRARY_PATH=/job/driver
    for file in in/*; do cupatch -q $file -o ${file#in/}; done
"""

APART = """
    void *library = dlmopen(LM_ID_NEWLM, argv[1], RTLD_NOW);
    ((void (*)(void))dlsym(library, "work"))();
    return dlclose(library);
"""
APART_WORK = "void work(void) { cuInit(0); for (int i = 0; i < 9000; i++) cuCtxSynchronize(); }"

# With large pages, qemu may go on running code from a page that a write has since copied. So the
# page is copied before the function first runs.
REWRITTEN = """
    for (int round = 0; round < 2; round++) {
        void *driver = OPEN, *function = dlsym(driver, "cuDriverGetVersion");
        write_over(function, &(char){*(char *)function}, 1);
        printf("%d", call(driver));
        constant(function);
        printf("%d ", call(driver));
        dlclose(driver);
    }
"""


def gather(folder: Path) -> None:
    """Puts the Arm release, the test driver and the programs there. Those in in/ get patched."""
    protected = (*arm.driver_flags(), "-Wl,-z,relro,-z,now")
    static = (arm_cudart_archive("13.0"), "-ldl", "-lrt", "-s")
    files = {
        "driver/libcuda.so.1": arm.driver_library(),
        "pages": arm.compile_c(program('printf("%d", getpagesize());')),
        "apart": arm.compile_c(program(APART), "-ldl"),
        "in/libapart.so": arm.compile_c(HEADERS + APART_WORK, *SHARED, *protected),
        "in/steps": arm.compile_c(FIXTURES / "programs/steps.c", *protected),
        "in/recorded": arm.compile_c(FIXTURES / "replay/steps.c", *protected),
        "in/static": arm.compile_c([WORK, MAIN], *static),
        "in/rewritten": arm.compile_c(program(REWRITTEN, REOPENING), "-ldl"),
    }
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / name)
    shutil.copytree(RELEASES[0], folder / "released")
    tarball, *_ = make_release(folder.parent, ARM)
    unpack(tarball).rename(folder / "cupatch")

    recorded = patch(compile_c(FIXTURES / "replay/steps.c", *driver_flags()), folder.parent)
    run(recorded, *RECORDED.split(), env={"CUPATCH_RECORD": folder / "host.rec"})


@pytest.fixture(scope="module")
def out(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("guest") / "work"
    gather(folder)
    lines = (
        f'({line}) >out/{name}.txt 2>&1; echo "|$?" >>out/{name}.txt' for name, line in RUNS.items()
    )
    out = run_in_guest(SCRIPT + "\n".join(lines), folder)
    sizes = ("16384", "65536") if os.environ.get("CUPATCH_TEST_KERNEL") else ("16384",)
    assert output(out, "pages") in sizes
    return out


def output(out: Path, name: str, status: int = 0) -> str:
    text, _, ended = (out / f"{name}.txt").read_text().rpartition("|")
    assert int(ended) == status, text
    return text


def counted(file: Path) -> dict[str, int]:
    return {name: row["count"] for name, row in read_stats(file)["calls"].items()}


def test_the_trace_of_several_threads_is_whole_and_agrees_with_the_stats(out: Path) -> None:
    assert output(out, "threads") == ""
    found = counts(out / "threads.trace")
    assert (found["cuCtxSynchronize"], found["cuLaunchKernel"]) == (40007, 501)
    assert found == counted(out / "threads.json")
    (process,) = totals(out / "threads.trace")["processes"]
    assert (process["finished"], process["truncated"]) == (True, False)


def test_the_guest_reports_its_trace_as_this_machine_does(out: Path) -> None:
    there, here = json.loads(output(out, "report")), totals(out / "threads.trace")
    for report in (there, here):
        del report["processes"][0]["file"]
    assert there == here


def test_a_kill_loses_nothing_of_the_trace_or_the_stats(out: Path) -> None:
    assert output(out, "killed", status=128 + 9) in ("", "Killed\n")
    assert counts(out / "killed.trace") == counted(out / "killed.json")
    assert counted(out / "killed.json")["cuCtxSynchronize"] == 10000


def test_a_capped_trace_keeps_its_limit_and_its_totals(out: Path) -> None:
    assert output(out, "capped") == ""
    assert (out / "capped.trace").stat().st_size <= 256 << 10
    assert totals(out / "capped.trace")["dropped_calls"] > 0
    assert counts(out / "capped.trace") == counted(out / "threads.json")


@pytest.mark.parametrize(("name", "cause"), [("full", "No space"), ("quota", "too large")])
def test_a_trace_that_runs_out_of_room_stops_and_the_program_goes_on(
    out: Path, name: str, cause: str
) -> None:
    (line,) = output(out, name).splitlines()
    assert cause in line
    assert 1000 < counts(out / f"{name}.trace")["cuCtxSynchronize"] < 180000


def test_stats_go_to_a_stream(out: Path) -> None:
    assert re.search(r"^ *3 +0 .* cuCtxSynchronize$", output(out, "stream"), re.MULTILINE)


def test_a_static_cudart_is_traced_and_restored(out: Path) -> None:
    assert output(out, "static") == "cudaErrorMemoryAllocation\n"
    assert counts(out / "static.trace")["cudaGetErrorName"] == 1
    assert counts(out / "static.trace") == counted(out / "static.json")
    assert "static: verified" in output(out, "restore")
    assert (out / "static").read_bytes() == (out.parent / "in/static").read_bytes()


def test_a_namespace_maps_its_files_in_its_own_room(out: Path) -> None:
    assert output(out, "apart") == ""
    expected = {"cuInit": 1, "cuCtxSynchronize": 9000}
    assert counts(out / "apart.trace") == counted(out / "apart.json") == expected


def test_a_rewritten_thunk_is_restored(out: Path) -> None:
    assert output(out, "rewritten") == "07 07 "
    assert counted(out / "rewritten.json") == {"cuDriverGetVersion": 2}


def test_recordings_replay_on_both_sides(out: Path) -> None:
    output(out, "recorded")
    here = cupatch("replay", out / "whole.rec", "--json", env=replay_env()).stdout
    for text in (here, output(out, "replay"), output(out, "host-replay")):
        result = json.loads(text)
        assert (result["complete"], result["reproduced"], result["launches"]) == (True, True, 2)
        assert result["readbacks"] > 2


def test_a_crash_loses_nothing_of_a_recording(out: Path) -> None:
    replayed = cupatch("replay", out / "crashed.rec", "--json", env=replay_env(), status=1)
    result = json.loads(replayed.stdout)
    assert (result["complete"], result["launches"], result["different"]) == (False, 1, 0)
    assert result["readbacks"] == 1


def test_the_first_releases_files_open_there(out: Path) -> None:
    assert output(out, "released-list") == (RELEASES[0] / "app.rec.txt").read_text()
    assert output(out, "released-export") == (RELEASES[0] / "app.trace.txt").read_text()
    result = json.loads(output(out, "released-replay"))
    assert (result["launches"], result["readbacks"], result["reproduced"]) == (3, 1, True)
    output(out, "released-extract")
    result = json.loads(cupatch("replay", out / "one.rec", "--json", env=replay_env()).stdout)
    assert (result["launches"], result["reproduced"]) == (1, True)
