"""Tolerances, the replayer's own noise, and extracts that need more than plain memory."""

import json
import shutil

import pytest

from support import CUPATCH, FIXTURES, compile_cuda, cupatch, patch, run, toolkit
from support.extracting import extracted_program

MIB = 1 << 20
COUNT_UP = """
extern "C" __global__ void count_up(double *out) {
    double right = 1100 + threadIdx.x;
    out[threadIdx.x] = %s;
}
"""
ADD_FAR = """
extern "C" __global__ void add_far(char *to, size_t offset, unsigned) {
    *(float *)(to + offset) += 1;
    to[%d] += %d;
}
"""


def record(program, steps, folder):
    file = folder / "run.rec"
    run(patch(program, folder), *steps.split(), env={"CUPATCH_RECORD": file})
    return file


def scene(name, folder):
    return record(compile_cuda(FIXTURES / "programs/verdicts.cu"), name, folder)


def extract(file, launch=1, status=0):
    one = file.with_name("one.rec")
    return one, cupatch("extract", file, "--launch", str(launch), "-o", one, status=status)


def nvidia_tool(name):
    return shutil.which(name, path=toolkit() / "bin") or pytest.skip(f"needs {name}")


@pytest.mark.parametrize(("value", "status"), [("right + 64", 1), ("nextafter(right, 0.0)", 0)])
def test_doubles_are_judged_as_doubles(value, status, tmp_path):
    (tmp_path / "k.cu").write_text(COUNT_UP % value)
    options = ("--kernel", tmp_path / "k.cu", "--tolerance", "0.01")
    assert "f64" in cupatch("replay", scene("", tmp_path), *options, status=status).stdout


def test_device_printf_leaves_the_json_whole(tmp_path):
    done = cupatch("replay", scene("printf", tmp_path), "--json")
    assert json.loads(done.stdout)["compared"]
    assert "from the device" in done.stderr


def test_a_clock_later_in_the_run_does_not_spoil_an_extract(tmp_path):
    file = scene("clock", tmp_path)
    cupatch("replay", file, status=1)
    assert extract(file)[1].stderr == ""
    extract(file, launch=2, status=1)


@pytest.mark.parametrize("launch", [1, 2])
def test_compute_sanitizer_finds_nothing_in_a_healthy_extract(launch, tmp_path):
    one, _ = extract(scene("printf", tmp_path), launch)
    options = ("--target-processes", "all", "--error-exitcode", "9")
    run(nvidia_tool("compute-sanitizer"), *options, CUPATCH, "replay", one)


@pytest.mark.usefixtures("gpu_alone")
def test_ncu_profiles_an_extract(tmp_path):
    """By default it would lock the clocks of a GPU that others may share."""
    one, _ = extract(scene("", tmp_path))
    options = ("--target-processes", "all", "--launch-count", "1", "--clock-control", "none")
    done = run(nvidia_tool("ncu"), *options, CUPATCH, "replay", one, status=None)
    if "ERR_NVGPUCTRPERM" in done.stdout + done.stderr:
        pytest.skip("needs the right to read the GPU's counters")
    assert (done.returncode, "count_up" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    "steps",
    [
        f"mappings {3 * MIB} add_far read",
        f"mappings {7 * MIB} add_far read",
        "array array 7 array sample read",
        "7 pitched sample read",
        "7 mipmapped sample read",
        "7 surface paint read",
        "foreign add_direct read",
    ],
)
def test_mappings_textures_surfaces_and_variables_are_extracted(steps, tmp_path):
    extract(record(extracted_program(on_gpu=True), steps, tmp_path))


def test_the_device_heap_is_named(tmp_path):
    file = record(extracted_program(on_gpu=True), "64 limit 16 allocate add_direct", tmp_path)
    assert "leaves pointers into the device heap" in extract(file, 1, status=1)[1].stdout
    assert "blocks of the device heap" in extract(file, 2, status=1)[1].stdout


def test_a_launch_that_cannot_reach_the_device_heap_is_whole(tmp_path):
    file = record(extracted_program(on_gpu=True), "16 allocate second add_direct", tmp_path)
    assert "used the device heap" in extract(file, 2)[1].stderr


@pytest.mark.parametrize("offset", [2 * MIB, 200 * MIB + 4095, 1024 * MIB - 1])
def test_a_stray_write_into_an_untouched_arena_is_caught(offset, tmp_path):
    one, _ = extract(record(extracted_program(on_gpu=True), "1024 arena add_far", tmp_path))
    assert "expect zeros" in cupatch("replay", one, "--list").stdout
    for stray in (0, 1):
        (tmp_path / "k.cu").write_text(ADD_FAR % (offset, stray))
        cupatch("replay", one, "--kernel", tmp_path / "k.cu", status=stray)
