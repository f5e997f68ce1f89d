"""CUPATCH_SWAP on the test driver, where a launch answers 0 if it reached the original."""

import os
import signal
import time
from pathlib import Path

import pytest

from support import parse_log, patch, run
from support.swapping import Job, device_image, driver_loop, save

STEP = "_Z4stepPii"
SOURCE = "__global__ void step(int *out, int seed) { *out = seed + %s; }\n"
SWAPPED = "swapped in step(int*, int)"
REVERTED = "reverted step(int*, int) to the original"
KEEPS = "; the current kernels keep running"

pytestmark = pytest.mark.toolkit


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return patch(driver_loop(), tmp_path_factory.mktemp("patched"))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "swap"


@pytest.fixture
def job(program, folder):
    with Job(program, folder=folder) as job:
        assert job.ask("launch", STEP) == 0
        yield job


def cubin(architecture=90):
    return device_image(SOURCE % 1, "-cubin", f"-arch=sm_{architecture}")


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_source_replaces_every_kind_of_launch_until_it_is_deleted(job):
    assert job.save("step.cu", SOURCE % 1) == f"step.cu: {SWAPPED}"
    first = job.ask("launch", STEP)
    assert first > 0
    assert job.ask("ex", STEP) == job.ask("cooperative", STEP) == first
    assert job.ask("launch", "other") == 0
    assert job.save("step.cu", SOURCE % 2) == f"step.cu: {SWAPPED}"
    assert job.ask("launch", STEP) not in (0, first)
    assert job.delete("step.cu") == f"step.cu: {REVERTED}"
    assert job.ask("launch", STEP) == 0
    wait_until(lambda: job.ask("device-use") == 2)


@pytest.mark.parametrize("kind", ["module", "library"])
def test_a_file_from_the_start_is_live_from_the_first_launch(program, folder, kind):
    save(folder / "step.cubin", cubin())
    with Job(program, folder=folder) as job:
        job.ask(kind, STEP)
        assert job.ask("launch", STEP) > 0
        assert job.message() == f"step.cubin: {SWAPPED}"


def test_a_bad_source_gives_one_message_and_changes_nothing(job):
    job.save("step.cu", SOURCE % 1)
    current = job.ask("launch", STEP)
    for content, complaint in [
        (SOURCE % "oops", f'step.cu(1): error: identifier "oops" is undefined{KEEPS}'),
        ((SOURCE % 2)[:50], "error: expected an expression"),
        ("", f"step.cu: it is empty{KEEPS}"),
        ("// soon\n", f"step.cu: it has no kernel that the program has launched so far{KEEPS}"),
        (SOURCE.replace("step", "stpe") % 2, "has launched no stpe(int*, int) so far"),
        (SOURCE.replace("int seed", "long seed") % 2, "step(int*, long), which takes 8+8 bytes"),
        (SOURCE.replace("int seed", "float seed") % 2, "the parameters differ"),
    ]:
        assert complaint in job.save("step.cu", content)
        assert job.ask("launch", STEP) == current


def test_a_bad_image_gives_one_message_and_changes_nothing(job):
    job.save("step.cubin", cubin())
    current = job.ask("launch", STEP)
    assert f"no code for sm_90, only for sm_80{KEEPS}" in job.save("step.cubin", cubin(80))
    for content in (cubin()[:1000], cubin()[:-100], cubin()[:3], b"\xff" * 99):
        assert job.save("step.cubin", content).endswith(KEEPS)
    assert job.ask("launch", STEP) == current


@pytest.mark.parametrize("kind", ["module", "library"])
def test_a_replacement_does_not_outlive_its_module(program, folder, kind):
    save(folder / "step.cubin", cubin())
    with Job(program, folder=folder) as job:
        job.ask(kind, STEP)
        assert job.ask("launch", STEP) > 0
        assert job.message() == f"step.cubin: {SWAPPED}"
        job.ask("unload", STEP)
        job.ask(kind, STEP, 64)
        assert job.ask("launch", STEP) == 0
        assert "cannot replace step(int*, int), which takes 8+8 bytes" in job.message()
        wait_until(lambda: job.ask("device-use") == 1)


def test_code_is_not_unloaded_under_a_launch_on_another_thread(job):
    job.ask("crowd", STEP, 8)
    for i in range(20):
        assert job.save("step.cubin", cubin() + bytes(i)) == f"step.cubin: {SWAPPED}"
    assert job.ask("crowd", STEP, 0) == 0
    wait_until(lambda: job.ask("device-use") == 2)


def test_the_toolkits_headers_and_the_usual_c_ones_can_be_included(job):
    names = "cstdint stdint.h cstdio cmath cassert cuda_runtime.h cuda_fp16.h cuda/std/cstdint"
    includes = "".join(f"#include <{name}>\n" for name in [*names.split(), "cooperative_groups.h"])
    value = "uint32_t(std::sqrt(2.0f)) + std::uint64_t(__half2float(__float2half(1)))"
    assert job.save("step.cu", includes + SOURCE % value) == f"step.cu: {SWAPPED}"


def test_int64_t_is_the_programs_long(job):
    job.ask("module", "_Z4widePil", 64)
    job.ask("launch", "_Z4widePil")
    source = "#include <stdint.h>\n__global__ void wide(int *, int64_t) {}"
    assert job.save("wide.cu", source) == "wide.cu: swapped in wide(int*, long)"


def test_a_new_context_gets_a_replacement_of_its_own(job):
    job.save("step.cubin", cubin())
    assert job.ask("launch", STEP) > 0
    job.ask("context", "-", 1)
    assert job.ask("launch", STEP) > 0
    assert job.ask("device-use") == 2
    assert job.message().startswith(f"step.cubin: {SWAPPED}")


def test_editors_may_save_by_renaming_or_in_place_and_leave_backups(job):
    file = job.folder / "step.cu"
    job.save("step.cu", SOURCE % 1)
    for name in ("step.cu~", ".step.cu.swp", "#step.cu#", ".#step.cu", "step.cu.bak", "a.options"):
        (job.folder / name).write_text("broken")
    os.mkfifo(job.folder / "pipe.cu")
    save(job.folder / "next", SOURCE % 2)
    file.rename(job.folder / "step.cu~")
    (job.folder / "next").rename(file)
    assert job.message() == f"step.cu: {SWAPPED}"

    # As a file system with coarse times shows it.
    times = file.stat()
    with file.open("r+") as opened:
        opened.write(SOURCE % 3)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert job.message() == f"step.cu: {SWAPPED}"


def test_the_file_saved_last_wins(job):
    job.save("a.cubin", cubin())
    older = job.ask("launch", STEP)
    assert job.save("b.cubin", cubin()) == f"b.cubin: {SWAPPED}"
    assert job.delete("b.cubin") == f"a.cubin: {SWAPPED}"
    assert job.ask("launch", STEP) == older


def test_headers_are_watched_and_a_comment_gives_options(job):
    save(job.folder / "lib/more.cuh", "const std::int32_t more = GIVEN;")
    source = '// cupatch: -DGIVEN=1 -arch=sm_90a\n#include <cstdint>\n#include "lib/more.cuh"\n'
    assert job.save("step.cu", source + SOURCE % "more") == f"step.cu: {SWAPPED}"
    assert "step.cu: lib/more.cuh(1): error" in job.save("lib/more.cuh", "oops;")
    assert job.save("lib/more.cuh", "const int more = 2;") == f"step.cu: {SWAPPED}"


def test_a_new_variable_is_named_but_a_const_table_is_not_state(job):
    variables = "__device__ int fresh = 1; __device__ const int table[] = {4, 5};\n"
    message = job.save("step.cu", variables + SOURCE % "fresh++ + table[seed]")
    assert "the program's module has no fresh, so the replacement starts with its own" in message
    assert job.message() == f"step.cu: {SWAPPED}"


def test_a_static_variable_of_a_template_is_state(job):
    source = "template <class T> __device__ T next() { static T calls; return ++calls; }\n"
    assert "has no next<int>()::calls, so" in job.save("step.cu", source + SOURCE % "next<int>()")
    assert job.message() == f"step.cu: {SWAPPED}"


def test_templates_are_instantiated_as_the_program_launches_them(job):
    ints, unknown, floats = (f"_ZN4math4fillI{kind}EEvPT_i" for kind in ("i", "4Mine", "f"))
    source = """namespace math {
        template <class T> __global__ void fill(T *out, int seed) { *out = seed; }
        template <class T> __global__ void fill(T *out) { *out = 0; }
    }"""
    assert job.ask("launch", ints) == 0
    assert job.save("fill.cu", source) == "fill.cu: swapped in void math::fill<int>(int*, int)"
    assert job.ask("launch", floats) > 0
    assert job.message() == "fill.cu: swapped in void math::fill<float>(float*, int)"
    assert job.ask("launch", unknown) == 0
    assert "it does not give math::fill<Mine>" in job.message()
    assert job.ask("launch", ints) > 0


@pytest.mark.parametrize(
    "symbol",
    [
        "step",
        "_ZN41_GLOBAL__N__e9a08820_4_s_cu_91bf59e2_21744stepEPii",
        "__nv_static_30__e9a08820_4_s_cu_91bf59e2_2174__Z4stepPii",
    ],
)
def test_linkage_makes_no_difference(program, folder, symbol):
    save(folder / "step.cubin", cubin())
    with Job(program, folder=folder) as job:
        assert job.ask("launch", symbol) > 0
        assert job.message().startswith("step.cubin: swapped in step")


def test_attributes_are_inherited_before_and_after(job):
    job.ask("set-shared", STEP, 50_000)
    job.save("step.cubin", cubin())
    assert job.ask("launch", STEP) > 0
    assert job.ask("get-shared") == 50_000
    job.ask("set-shared", STEP, 60_000)
    assert job.ask("launch", STEP) > 0
    assert job.ask("get-shared") == 60_000


def test_the_programs_own_error_is_returned_and_not_blamed_on_the_file(job):
    job.save("step.cubin", cubin())
    assert job.ask("launch", STEP, 5000) == -1
    assert job.ask("launch", STEP) > 0


def test_a_misnamed_file_is_reported_even_by_a_short_run(program, folder):
    save(folder / "step.cubin", cubin())
    with Job(program, folder=folder) as job:
        job.ask("launch", "other")
        (message,) = job.finish()
    assert "has launched no step(int*, int) so far" in message


def test_a_kernel_that_has_been_unloaded_is_not_missed(program, folder):
    save(folder / "step.cubin", cubin())
    with Job(program, folder=folder) as job:
        job.ask("launch", STEP)
        job.ask("unload", STEP)
        assert job.finish() == [f"step.cubin: {SWAPPED}"]


def test_swapping_makes_no_call_that_passes_for_the_programs(program, folder, tmp_path):
    def calls(**settings):
        log = tmp_path / f"{len(settings)}.log"
        run(program, stdin=f"launch {STEP}\n", env={"CUPATCH_LOG": log} | settings)
        return [(call.name, call.thread) for call in parse_log(log.read_text())]

    save(folder / "step.cu", SOURCE % 1)
    assert calls(CUPATCH_SWAP=folder, CUPATCH_SOURCES=folder) == calls()
    assert [file.name for file in folder.iterdir()] == ["step.cu"]


def test_the_watcher_takes_no_signal_and_a_child_does_not_wait_for_it(job):
    threads = Path(f"/proc/{job.process.pid}/task").glob("*/status")
    (status,) = (text for text in map(Path.read_text, threads) if "cupatch-swap" in text)
    assert int(status.split("SigBlk:")[1].split()[0], 16) >> (signal.SIGTERM - 1) & 1
    job.save("step.cubin", cubin())
    assert job.ask("fork", STEP) == job.ask("fork", "other") == 0


def test_the_program_may_exit_during_a_compilation(job):
    save(job.folder / "step.cu", "#include <cuda_fp16.h>\n" + SOURCE % 1)
    time.sleep(0.1)
    assert job.finish() in ([], [f"step.cu: {SWAPPED}"])


@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777])
def test_a_folder_that_others_can_write_to_is_refused(program, tmp_path, mode):
    tmp_path.chmod(mode)
    result = run(program, env={"CUPATCH_SWAP": tmp_path}, status=2)
    assert f"CUPATCH_SWAP={tmp_path}: other users can write to it" in result.stderr


def test_what_is_opened_to_others_later_does_not_count(job):
    (job.folder / "draft").write_bytes(cubin())
    (job.folder / "draft").chmod(0o666)
    (job.folder / "draft").rename(job.folder / "step.cubin")
    assert job.message().startswith("step.cubin: other users can write to it")
    job.folder.chmod(0o777)
    assert "nothing in it counts" in job.message()
    (job.folder / "step.cubin").chmod(0o644)
    assert job.ask("launch", "other") == job.ask("launch", STEP) == 0
    job.folder.chmod(0o755)
    assert job.message() == f"step.cubin: {SWAPPED}"


def test_a_missing_folder_is_made_and_named_once_also_below_home(program, tmp_path):
    env = {"CUPATCH_SWAP": "~/swap", "CUPATCH_SOURCES": "~/sources", "HOME": tmp_path / "%p"}
    with_no_input = ("sh", "-c", '"$0" </dev/null', program)
    first, second = (run(*with_no_input, env=env, cwd=tmp_path).stderr for _ in range(2))
    assert f"made the folder {tmp_path}/%p/swap, which was missing" in first
    assert second == ""
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["%p", "sources", "swap"]
