"""The adapter for PyTorch, on a stand-in that has the functions which it watches."""

import sys

import pytest

from support import cupatch, observe, patch
from support.blocks import by_mark, stand_in_torch
from support.memory import MIB
from support.running import messages, run_in, traces_in
from support.snippets import driver_program
from support.traces import totals

SCRIPT = """
import ctypes, sys
torch = ctypes.CDLL(sys.argv[1])
torch.tensor_new.restype = ctypes.c_uint64
weights = torch.tensor_new(3 << 20)  # line: weights
for _ in range(4):
    scratch = torch.tensor_new(1024)  # line: scratch
    torch.cpu_tensor_new(512)
    torch.tensor_free(ctypes.c_uint64(scratch), 1024)
    torch.backward()  # line: backward
torch.tensor_new(64 << 20)  # line: too large
print(torch.memory_allocated())
"""
HELD = 3 * MIB + 4 * 4096

# As Python does, it opens the library into no global scope.
HOST = """
    void *torch = dlopen(argv[1], RTLD_LOCAL | (argc > 2 ? RTLD_NOW : RTLD_LAZY));
    #define CALL(name, ...) ((long (*)())dlsym(torch, #name))(__VA_ARGS__)
    CALL(tensor_free, CALL(tensor_new, 9000L), 9000L);
    CALL(tensor_new, 1000L);
    printf("%ld", CALL(backward));
    printf(" %d", (int)CALL(catch_both));
    printf(" %ld %ld", CALL(memory_allocated), CALL(memory_profiled));
"""


def profile(folder, **env):
    (folder / "train.py").write_text(SCRIPT)
    words = ("--profile", sys.executable, "train.py", stand_in_torch())
    result = run_in(folder, "--set", "CUPATCH_MEMORY_LIMIT=16M", *words, env=env)
    [trace] = traces_in(folder / "cupatch-out")
    assert result.stdout == f"{HELD}\n"
    return result, trace


def test_memory_by_line_is_that_of_tensors_and_backward_has_its_callers_line(tmp_path):
    result, trace = profile(tmp_path)
    report = totals(trace)
    assert report["allocated_bytes_of"] == "tensors"
    assert by_mark(report["lines"], SCRIPT, "allocated_bytes") == {
        "weights": 3 * MIB,
        "scratch": 4 * 1024,
        "backward": 4 * 4096,
    }
    assert by_mark(report["leaks"], SCRIPT, "blocks") == {"weights": 1, "backward": 4}
    memory = report["memory"]["0"]
    assert (memory["peak_block_bytes"], memory["unfreed_block_bytes"]) == (HELD, HELD)
    assert "Memory by line counts PyTorch's tensors" in result.stderr
    assert "Memory by line" not in cupatch("report", trace, "--by", "kernel").stdout

    failure = [line.split(", from ")[0] for line in messages(result)[:4]]
    assert failure == [
        "cupatch: CUPATCH_MEMORY_LIMIT has no room on device 0 for 64.0 MiB",
        "cupatch:   3.0 MiB in 1 tensor",
        "cupatch:   16.0 KiB in 4 tensors",
        "cupatch:   1008.0 KiB that PyTorch keeps for reuse",
    ]
    assert result.stderr.count("has no room") == 1


def test_backward_passes_from_two_lines_at_once_go_to_neither(tmp_path):
    script = """import ctypes, sys, threading
torch = ctypes.CDLL(sys.argv[1])
first = threading.Thread(target=lambda: torch.backward_around(second))  # line: first
@ctypes.CFUNCTYPE(None)
def second():
    thread = threading.Thread(target=lambda: torch.backward())  # line: second
    thread.start(), thread.join()
torch.tensor_new(4096)
first.start(), first.join()
torch.backward()  # line: later
"""
    (tmp_path / "train.py").write_text(script)
    run_in(tmp_path, sys.executable, "train.py", stand_in_torch())
    [trace] = traces_in(tmp_path / "cupatch-out")
    allocated = by_mark(totals(trace)["lines"], script, "allocated_bytes")
    assert [allocated.get(mark) for mark in ("first", "second", "later")] == [None, None, 4096]


def test_the_pages_of_a_tensor_that_did_not_fit_count_for_nobody(tmp_path):
    script = """import ctypes, sys
torch = ctypes.CDLL(sys.argv[1])
torch.tensor_new(4 << 20)  # line: weights
torch.tensor_new_in_pages()  # line: too large
"""
    (tmp_path / "train.py").write_text(script)
    words = ("--profile", "--set", "MEMORY_LIMIT=16M", sys.executable, "train.py", stand_in_torch())
    failure = messages(run_in(tmp_path, *words))[:2]
    assert failure == [
        "cupatch: CUPATCH_MEMORY_LIMIT has no room on device 0 for 14.0 MiB, from train.py:4 in "
        "<module>; this process holds 4.0 MiB",
        "cupatch:   4.0 MiB in 1 tensor, from train.py:3 in <module>",
    ]
    [trace] = traces_in(tmp_path / "cupatch-out")
    assert by_mark(totals(trace)["lines"], script, "allocated_bytes") == {"weights": 4 * MIB}


def test_where_pytorch_reports_no_tensors_segments_serve_and_the_report_says_so(tmp_path):
    _, trace = profile(tmp_path, STAND_IN_TORCH_SILENT=1)
    report = totals(trace)
    assert report["allocated_bytes_of"] == "allocations"
    assert by_mark(report["lines"], SCRIPT, "allocated_bytes") == {"weights": 4 * MIB}
    assert "PyTorch reported no tensors" in cupatch("report", trace, "--by", "line").stdout


@pytest.mark.parametrize(
    ("stacks", "binding", "peak"), [("1", [], 9000), ("1", ["now"], 9000), (None, [], None)]
)
def test_watched_calls_keep_their_arguments_results_and_exceptions(stacks, binding, peak, tmp_path):
    app = patch(driver_program(HOST), tmp_path)
    seen = observe(app, stand_in_torch(), *binding, env={"CUPATCH_STACKS": stacks}, log=False)
    assert (seen.stdout, seen.stderr) == ("1234567 12 5096 5096", "")
    assert seen.stats["memory"]["0"].get("peak_block_bytes") == peak
