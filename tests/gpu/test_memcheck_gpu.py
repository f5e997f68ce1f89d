"""The checks of memory on a GPU. PLANTED_MISUSES says how many to plant; each takes a process."""

import json
import os
import shlex
import sys

import pytest

from support import FIXTURES, patch, require_package, run, stripped, toolkit
from support.device_malloc import SUM_LINE, expected_totals, program
from support.memcheck import (
    HEALTHY,
    MISUSES,
    STORY_CHECKS,
    check_healthy,
    check_misuse,
    checked,
    misuse_id,
)
from support.programs import cuda_program
from support.running import run_in
from support.watching import faulting_program

KINDS = {
    "read_past": "illegal_address",
    "write_past": "illegal_address",
    "write_slack": "overrun",
    "write_before": "underrun",
    "read_freed": "use_after_free",
    "write_freed": "use_after_free",
    "heap_overrun": "overrun",
    "heap_underrun": "underrun",
    "heap_write_freed": "use_after_free",
    "heap_free_twice": "invalid_free",
    "heap_free_inside": "invalid_free",
}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return patch(faulting_program("misusing", on_gpu=True), tmp_path_factory.mktemp("app"))


def under_memcheck(folder, *command, status=0, **env):
    done = run_in(
        folder, "--memcheck", "--set", "STATS=stats.json", *command, status=status, env=env
    )
    return done, json.loads((folder / "stats.json").read_text())


@pytest.mark.parametrize("case", MISUSES, ids=misuse_id)
def test_a_misuse_is_caught_with_its_kind_and_kernel(app, tmp_path, case):
    check_misuse(app, tmp_path, case)


@pytest.mark.parametrize("stories", HEALTHY)
def test_a_healthy_program_raises_no_alarm(app, tmp_path, stories):
    check_healthy(app, tmp_path, stories)


@pytest.mark.parametrize("check", STORY_CHECKS, ids=lambda each: each.__name__)
def test_what_holds_on_any_driver(app, tmp_path, check):
    check(app, tmp_path)


def test_rows_have_the_drivers_pitch(app, tmp_path):
    assert checked(tmp_path, app, "allocate_pitched").stdout == run(app, "allocate_pitched").stdout


@pytest.mark.parametrize("seed", [-1, -13, *range(int(os.environ.get("PLANTED_MISUSES", "24")))])
def test_a_planted_misuse_is_put_down_to_its_kernel(tmp_path, seed):
    done, stats = under_memcheck(
        tmp_path, stripped(cuda_program("planted_misuse")), seed, status=None
    )
    deed, _, number, _ = done.stdout.split()
    kernel = f"_Z4workILi{number}EEvPfS0_3Job"
    found = stats["memcheck"]
    errors = [(each["kind"], each["kernel"]) for each in found["errors"]]
    assert errors == ([(KINDS[deed], kernel)] if deed in KINDS else []), done.stdout + done.stderr
    assert done.returncode == len(errors)
    assert "probably" not in done.stderr
    leaks = [(each["kernel"], each["blocks"]) for each in found.get("heap_leaks", [])]
    assert leaks == [(kernel, 1)] * (deed == "heap_leak")


@pytest.mark.parametrize("uses_heap", [True, False])
def test_the_printed_command_finds_the_instruction(tmp_path, uses_heap):
    command = (
        (stripped(cuda_program("planted_misuse")), 0)
        if uses_heap
        else (faulting_program("misusing", on_gpu=True), "allocate", "read_after", "wait")
    )
    done, _ = under_memcheck(tmp_path, *command, status=1, SIZE=768)
    [line] = [each for each in done.stderr.splitlines() if "compute-sanitizer" in each]
    _, name, *words = shlex.split(line)
    found = run(toolkit() / "bin" / name, *words, status=None, env={"SIZE": 768}).stdout
    assert found.splitlines()[1].startswith("========= Invalid __global__ read of size 4"), found
    assert ("--kernel-name" in words) != uses_heap


def test_a_texture_gets_the_alignment_that_the_message_asks_for(app, tmp_path):
    refused = checked(tmp_path, app, "allocate", "texture", "wait", SIZE=768)
    assert "set CUPATCH_MEMCHECK_ALIGN=512" in refused.stderr
    check_healthy(app, tmp_path, "allocate texture", SIZE=768, CUPATCH_MEMCHECK_ALIGN=512)


def test_the_checked_heap_counts_as_the_others_do(tmp_path):
    done, stats = under_memcheck(tmp_path, stripped(program()), "run")
    totals = expected_totals()
    assert (done.stdout, stats["memcheck"]["errors"]) == (SUM_LINE, [])
    assert {key: stats["device_malloc"][key] for key in totals} == totals
    [leak] = stats["memcheck"]["heap_leaks"]
    assert (leak["blocks"], leak["bytes"]) == (totals["leaked_blocks"], totals["leaked_bytes"])


def check_unchanged(folder, *command, **env):
    done, stats = under_memcheck(folder, *command, **env)
    assert stats["memcheck"]["errors"] == []
    assert stats["memcheck"]["guarded"] > 0
    assert done.stdout == run(*command).stdout != ""
    return done


@pytest.mark.parametrize("words", ["math_libraries -lcublas -lcufft", "thrust_sort"])
def test_libraries_give_what_they_did(tmp_path, words):
    check_unchanged(tmp_path, cuda_program(*words.split()))


@pytest.mark.parametrize(
    ("package", "words", "env"),
    [
        ("triton", "triton_add.py", {}),
        ("cupy", "cupy_square.py", {}),
        ("torch", "torch_step.py", {"CUPATCH_MEMCHECK": "before"}),
        ("torch", "torch_searched.py transformer 3", {}),
        ("torch", "torch_graph.py backend:native", {"PYTORCH_NO_CUDA_MEMORY_CACHING": 0}),
        ("torch", "torch_graph.py backend:cudaMallocAsync", {}),
    ],
)
def test_frameworks_give_what_they_did(tmp_path, package, words, env):
    require_package(package)
    script, *arguments = words.split()
    done = check_unchanged(
        tmp_path, sys.executable, FIXTURES / "python" / script, *arguments, **env
    )
    assert ("PyTorch's caching allocator" in done.stderr) == (
        package != "cupy" and "Async" not in words
    )
