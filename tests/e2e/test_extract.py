"""What an extract carries, and what counts against it."""

import json
import os
import pty
import re

import pytest

from support import CUPATCH, ROOT, cupatch, driver_calls, patch, run, start, toolkit
from support.extracting import extracted_program, simulated_gpu

MIB = 1 << 20


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return patch(extracted_program(), tmp_path_factory.mktemp("app"))


@pytest.fixture
def one(tmp_path):
    return tmp_path / "one.rec"


@pytest.fixture
def extract(app, one, tmp_path):
    def make(steps, launch=1, status=0, **env):
        file = tmp_path / "run.rec"
        run(app, *steps.split(), env={"CUPATCH_RECORD": file})
        words = ("extract", file, "--launch", str(launch), "-o", one)
        return cupatch(*words, status=status, env={**simulated_gpu(), **env})

    return make


def replay(file, status=0, **env):
    done = cupatch("replay", file, "--json", status=status, env={**simulated_gpu(), **env})
    return json.loads(done.stdout)


def listing(file):
    return cupatch("replay", file, "--list").stdout


@pytest.mark.parametrize(
    ("steps", "launch", "noisy", "confirmed"),
    [
        ("add_direct read add_direct read", 1, 2, True),
        ("add_direct add_direct read", 1, 2, False),
        ("add_direct second add_direct read first read", 1, 2, True),
        ("second add_direct read first add_direct", 2, 1, False),
        ("second add_direct first add_direct second read", 2, 1, False),
        ("add_direct 4 ahead add_direct first 8 read_bytes", 1, 2, False),
        ("add_direct read clear add_direct read", 2, 1, True),
    ],
)
def test_noise_elsewhere_in_the_run_does_not_spoil_a_launch(
    steps, launch, noisy, confirmed, extract, one
):
    """The new file's own check has a first launch too, so only the whole run is made noisy."""
    done = extract(steps, launch, status=None, NOISY=noisy)
    assert ("only against this replay" not in done.stderr) == confirmed
    assert replay(one)["reproduced"]


@pytest.mark.parametrize(
    ("steps", "launch", "when"),
    [
        ("add_direct read", 1, "after"),
        ("add_direct second add_direct read first read", 1, "after"),
        ("add_direct 4 ahead add_direct first read", 1, "after"),
        ("add_direct read add_direct", 2, "before"),
    ],
)
def test_a_difference_in_the_launchs_own_memory_does(steps, launch, when, extract):
    assert f"{when} this launch, differed" in extract(steps, launch, status=1, NOISY=1).stdout


def test_a_difference_in_its_results_counts_behind_one_in_other_memory(extract):
    steps = "64 arena " + "add_direct 1024 ahead " * 3 + "3072 back read_bytes"
    assert "after this launch, differed" in extract(steps, 2, status=1, TEST_DRIVER_SKEW=1).stdout


def test_a_later_failure_does_not_spoil_a_launch(extract):
    assert "1 launch, 2 readbacks, all equal" in extract("add_direct sample").stdout


@pytest.mark.parametrize("taken", [None, "1"])
@pytest.mark.parametrize("offset", [3 * MIB, 7 * MIB])
def test_every_mapping_of_a_range_is_carried(offset, taken, extract, one):
    extract(f"mappings {offset} add_far", TEST_DRIVER_TAKEN=taken)
    assert listing(one).count("allocate 2.0 MiB") == 3


@pytest.mark.parametrize("taken", [None, "1"])
@pytest.mark.parametrize("kind", ["array", "pitched", "mipmapped"])
def test_a_texture_is_carried_with_what_it_reads(kind, taken, extract, one):
    done = extract(f"{'array ' * 300} 7 {kind} sample", TEST_DRIVER_TAKEN=taken)
    assert done.stderr.count("sampled 7\n") == 2
    assert listing(one).count("cuTexObjectCreate") == 1


def test_what_a_launch_writes_to_a_surface_is_compared(extract, one):
    extract("7 surface paint")
    assert replay(one, status=1, NOISY=1)["different"] == 1


def test_an_array_that_cannot_be_carried_is_named(extract):
    assert "compressed or video format" in extract("compressed sample", status=1).stdout


def test_a_variable_of_ptx_that_the_host_never_asked_for_is_carried(extract, one):
    extract("add_direct")
    assert "variable never_asked_for" in listing(one)


@pytest.mark.parametrize("taken", [None, "1"])
def test_a_variable_of_another_module_is_carried(taken, extract, one):
    assert (
        extract("foreign add_direct add_direct read", 2, TEST_DRIVER_TAKEN=taken).stderr.count(
            "only against"
        )
        == 0
    )
    assert replay(one, status=1, NOISY=1)["different"] == 1


def test_the_contexts_limits_are_carried(extract, one, tmp_path):
    extract("64 limit add_direct")
    replay(one, TEST_DRIVER_LOG=tmp_path / "calls")
    assert ("cuCtxSetLimit", 2, 64 * MIB) in driver_calls(tmp_path / "calls")


@pytest.mark.parametrize(
    ("steps", "launch", "cause"),
    [
        ("16 allocate add_direct", 2, "blocks of the device heap, which allocate used"),
        ("16 allocate", 1, "leaves pointers into the device heap"),
    ],
)
def test_a_launch_that_needs_the_device_heap_is_incomplete(steps, launch, cause, extract):
    assert cause in extract(steps, launch, status=1).stdout


def test_a_heap_that_cannot_be_found_may_be_anywhere(extract):
    done = extract("16 allocate second add_direct", 2, status=1, FULL_HEAP=1)
    assert "blocks of the device heap" in done.stdout


def test_a_launch_that_cannot_reach_the_device_heap_is_whole(extract):
    assert "used the device heap" in extract("16 allocate second add_direct", 2).stderr


def test_untouched_memory_stays_on_the_gpu(extract, one, tmp_path):
    extract("300 arena add_direct", TEST_DRIVER_LOG=tmp_path / "calls")
    copies = [call for call in driver_calls(tmp_path / "calls") if call[0].startswith("cuMemcpy")]
    assert sum(call[3] for call in copies) < 20 * MIB
    assert one.stat().st_size < 4096


@pytest.mark.parametrize("size", [8, 300])
def test_a_stray_write_into_untouched_memory_is_caught(size, extract, one):
    extract(f"{size} arena {MIB + 8} add_far")
    start = int(re.findall(r"allocate .* at (0x\w+)", listing(one))[0], 16)
    for offset in (MIB + 4096, 2 * MIB, size * MIB - 1):
        first = replay(one, status=1, STRAY=offset)["first_difference"]
        assert first["address"] + first["offset"] == start + offset


def test_memory_is_searched_on_the_host_if_the_kernel_does_not_run(extract, one):
    extract("300 arena add_direct", CUPATCH_HOOKS=None)
    assert replay(one)["reproduced"]
    assert "expect zeros in 296" in listing(one)


def test_the_kernel_that_finds_zeros_assembles(tmp_path):
    source = (ROOT / "runtime/cuda/zeros.c").read_text().split("kernel_text[] =")[1]
    lines = re.findall(r'"(.*)\\n"', source.split("_Static_assert")[0])
    (tmp_path / "zeros.ptx").write_text("\n".join(lines))
    run(toolkit() / "bin/ptxas", "-arch=sm_90", "zeros.ptx", cwd=tmp_path)


def test_the_programs_own_kernels_assemble(tmp_path):
    run(extracted_program(), "allocate", env={"TEST_DRIVER_FOLDER": tmp_path})
    for image in ("module0", "module1"):
        (tmp_path / "k.ptx").write_bytes((tmp_path / image).read_bytes().rstrip(b"\0"))
        run(toolkit() / "bin/ptxas", "-arch=sm_90", "k.ptx", cwd=tmp_path)


@pytest.mark.parametrize(("slow", "files"), [(1, {"run.rec"}), (2, {"run.rec", "one.rec"})])
def test_work_that_does_not_end_leaves_a_whole_file_or_none(slow, files, extract, one, tmp_path):
    extract("add_direct add_direct")
    one.unlink()
    words = ("extract", tmp_path / "run.rec", "--launch", "1", "-o", one, "--timeout", "500ms")
    assert cupatch(*words, status=None, env={**simulated_gpu(), "SLOW": slow}).returncode != 0
    assert {file.name for file in tmp_path.iterdir()} == files
    assert slow == 1 or replay(one)["reproduced"]


def test_progress_is_shown_only_on_a_terminal(extract, one, tmp_path):
    assert "%" not in extract("add_direct add_direct", 2).stderr
    ours, theirs = pty.openpty()
    words = [CUPATCH, "extract", tmp_path / "run.rec", "--launch", "2", "-o", one]
    assert start(*words, env={**simulated_gpu(), "SLOW": "1"}, stderr=theirs).wait() == 0
    os.close(theirs)
    assert b"\rcupatch: replaying up to the launch  50%" in os.read(ours, 4096)
    os.close(ours)
