"""CUPATCH_MEMCHECK and `run --memcheck`, on the test driver."""

import json
import re
import shlex

import pytest

from support import FIXTURES, compile_c, cupatch, patch, run, toolkit
from support.memcheck import (
    HEALTHY,
    MISUSES,
    STORY_CHECKS,
    check_healthy,
    check_misuse,
    checked,
    misuse_id,
)
from support.objects import replay_env
from support.running import messages, run_in
from support.watching import faulting_program, line_of

pytestmark = pytest.mark.toolkit

SOURCE = FIXTURES / "objects/misusing.c"
each_lag = pytest.mark.parametrize("lag", [{}, {"TEST_DRIVER_LAG": 5}], ids=["prompt", "lagging"])


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return patch(faulting_program("misusing"), tmp_path_factory.mktemp("app"))


def place(text):
    return rf"\S*misusing.c:{line_of(text, SOURCE)} in \w+\(\)"


def told(app, folder, stories, **env):
    lines = checked(folder, app, *stories.split(), **env).stderr.splitlines()
    return [line.removeprefix("cupatch: ") for line in lines]


ALLOCATED = f"allocated at {place('cuMemAlloc(&block, size)); /* plain')}"
FREED = f"freed at {place('cuMemFree(block)); /* plain')}"


@each_lag
@pytest.mark.parametrize("case", MISUSES, ids=misuse_id)
def test_a_misuse_is_caught_with_its_kind_and_kernel(app, tmp_path, case, lag):
    check_misuse(app, tmp_path, case, **lag)


@each_lag
@pytest.mark.parametrize("stories", HEALTHY)
def test_a_healthy_program_raises_no_alarm(app, tmp_path, stories, lag):
    check_healthy(app, tmp_path, stories, **lag)


def test_its_kernel_assembles(app, tmp_path):
    checked(tmp_path, app, "wait", TEST_DRIVER_FOLDER=tmp_path)
    [text] = [
        each for file in tmp_path.glob("module*") if b"check_edges" in (each := file.read_bytes())
    ]
    (tmp_path / "k.ptx").write_bytes(text.rstrip(b"\0"))
    run(toolkit() / "bin/ptxas", "-arch=sm_90", "k.ptx", cwd=tmp_path)


# ---- Placement ----


@pytest.mark.parametrize("check", STORY_CHECKS, ids=lambda each: each.__name__)
def test_what_holds_on_any_driver(app, tmp_path, check):
    check(app, tmp_path)


def test_rows_have_the_drivers_pitch(app, tmp_path):
    assert checked(tmp_path, app, "allocate_pitched").stdout == "pitch 1024 0\n"


def test_small_blocks_share_pages_past_the_budget_and_all_are_counted(app, tmp_path):
    summary = checked(tmp_path, app, "crowd", "unguardable").summary
    budget = (8 << 30) // 16 // (2 << 20)
    assert summary == {"errors": [], "guarded": budget, "shared": 6001 - budget, "unguarded": 1}


def test_the_account_has_what_the_program_asked_for(app, tmp_path):
    checked(tmp_path, app, "allocate", "free", "allocate", CUPATCH_MEMORY_LIMIT="2024B")
    memory = json.loads((tmp_path / "stats.json").read_text())["memory"]["0"]
    assert (memory["peak_bytes"], memory["unfreed_allocations"]) == (2024, 2)


def test_peers_get_old_and_new_memory(app, tmp_path):
    checked(tmp_path, app, "allocate", "open_to_peer", "allocate", TEST_DRIVER_FOLDER=tmp_path)
    assert (tmp_path / "kernels").read_text().count("peer access") == 3


# ---- What is told ----


def test_a_write_in_the_slack_is_told_once_with_its_lines(app, tmp_path):
    first, second = told(app, tmp_path, "allocate healthy write_after write_after wait")
    assert re.fullmatch(
        rf"overrun in add_direct, launch 3, from {place('LAUNCH(add_direct')}", first
    )
    assert re.fullmatch(rf"  it wrote to byte 100[0-3] of 1000 bytes at 0x\w+, {ALLOCATED}", second)


def test_a_call_is_told_with_what_it_would_do(app, tmp_path):
    first, second = told(app, tmp_path, "allocate free copy_all copy_all")
    assert re.fullmatch(
        rf"use after free in cuMemcpyDtoH, from {place('cuMemcpyDtoH(host, block, size)')}", first
    )
    assert re.fullmatch(
        rf"  it would read 1000 bytes from byte 0 of 1000 bytes at 0x\w+, {ALLOCATED}, {FREED}",
        second,
    )
    assert re.search(f"second free of .*{FREED}", told(app, tmp_path, "allocate free free")[1])


def test_a_fault_has_its_candidates_and_commands_that_work(app, tmp_path):
    stories = "allocate capture healthy build graph read_after wait"
    lines = told(app, tmp_path, stories, SIZE=768)
    assert lines[0].startswith("illegal address in add_loaded<<<1, 1>>>")
    [candidate] = [line for line in lines if "parameter 2" in line]
    assert re.search(rf"is byte 768 of 768 bytes at 0x\w+, {ALLOCATED}", candidate)
    sanitize, record, extract = (
        shlex.split(line) for line in lines if re.match(" +(compute-san|cupatch )", line)
    )
    assert sanitize == [
        "compute-sanitizer",
        "--kernel-name",
        "kne=add_loaded",
        str(app),
        *stories.split(),
    ]
    assert record[5] == "launch:3"
    run_in(tmp_path, *record[2:])
    cupatch(*extract[1:], cwd=tmp_path, env=replay_env(), status=None)
    assert "launch 1: add_loaded" in cupatch("replay", tmp_path / "launch.rec", "--list").stdout


def test_a_fault_names_a_parameter_that_may_be_a_null_pointer(app, tmp_path):
    lines = told(app, tmp_path, "write_inside wait")
    assert [line for line in lines if " is 0" in line] == [
        "  parameter 1 is 0; if it is a pointer, that may be the cause"
    ]


@pytest.mark.parametrize("size", [1000, 768])
def test_work_that_nobody_waits_for_is_checked_at_exit(app, tmp_path, size):
    result = checked(tmp_path, app, "allocate", "linger", "write_after", SIZE=size)
    assert [kernel for _, kernel in result.errors] == ["add_direct"]


def test_beside_other_work_it_names_the_launch_that_had_the_pointer_as_probable(app, tmp_path):
    stories = "allocate linger other_stream write_after wait"
    assert told(app, tmp_path, stories)[0].startswith("overrun, probably in add_direct")
    assert told(app, tmp_path, stories.replace("other_stream", "wait other_stream"))[0].startswith(
        "overrun in add_direct"
    )


def test_a_trace_has_the_errors_and_the_report_shows_them(app, tmp_path):
    stats = checked(
        tmp_path,
        app,
        "allocate",
        "write_after",
        "wait",
        "copy_over",
        CUPATCH_TRACE=tmp_path / "t",
        CUPATCH_STACKS=1,
    ).summary
    assert len(stats["errors"]) == 2
    assert json.loads(cupatch("report", tmp_path / "t", "--json").stdout)["memcheck"] == stats
    assert "overrun in add_direct, from" in cupatch("report", tmp_path / "t").stdout


# ---- cupatch run ----


@pytest.mark.parametrize(
    ("story", "then", "status"),
    [("healthy", "true", 0), ("write_after", "true", 1), ("write_after", "exit 7", 7)],
)
def test_an_error_in_any_process_fails_a_run_that_would_pass(tmp_path, story, then, status):
    command = (
        f"env -i {shlex.quote(str(faulting_program('misusing')))} allocate {story} wait; {then}"
    )
    done = run_in(
        tmp_path, "--memcheck", "sh", "-c", command, status=status, env={"TMPDIR": tmp_path}
    )
    errors = "1 error" if status else "0 errors"
    assert (
        f"cupatch: memcheck: {errors}; allocations: 2 guarded, 0 with patterns alone, 0 not guarded"
        in messages(done)
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("env", "values"),
    [
        ({}, "1 check 1"),
        ({"PYTORCH_NO_CUDA_MEMORY_CACHING": 0, "CUPATCH_MEMCHECK": " Before"}, "before check 0"),
        (
            {"PYTORCH_ALLOC_CONF": "backend:cudaMallocAsync", "CUPATCH_DEVICE_MALLOC": "off"},
            "1 off ",
        ),
    ],
)
def test_the_users_own_choices_stand(tmp_path, env, values):
    shown = 'echo "$CUPATCH_MEMCHECK $CUPATCH_DEVICE_MALLOC $PYTORCH_NO_CUDA_MEMORY_CACHING"'
    assert run_in(tmp_path, "--memcheck", "sh", "-c", shown, env=env).stdout == values + "\n"


@pytest.mark.parametrize(("value", "state"), [(None, "off"), (0, "on")])
def test_a_process_with_pytorch_is_told_of_its_allocator(tmp_path, value, state):
    library = compile_c("int unused;", "-shared", name="libc10_cuda.so")
    env = {"LD_PRELOAD": library, "PYTORCH_NO_CUDA_MEMORY_CACHING": value}
    done = run_in(tmp_path, "--memcheck", faulting_program("misusing"), "allocate", env=env)
    assert done.stderr.count(f"PyTorch's caching allocator is {state}") == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--memcheck=after", "use 1, before or 0"),
        ("--set MEMCHECK=after", "use 1, before or 0"),
        ("--memcheck --set MEMCHECK_ALIGN=24", "use 16, 32"),
        ("--memcheck --record run.rec", "a recording cannot hold the guards"),
    ],
)
def test_what_makes_no_sense_is_refused(tmp_path, words, cause):
    assert cause in run_in(tmp_path, *words.split(), "true", status=2).stderr
