"""Holds record and replay to the random programs of fixtures/generator.

As a script it tries many seeds, and narrows each failure to the fewest steps that show it:

    PYTHONPATH=tests .venv/bin/python -m support.generated 1 200 --lag late --without managed
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from . import FIXTURES, compile_c, cupatch, driver_flags, patch, run, toolkit
from .objects import replay_env

STEPS = 100

# The host and a running kernel talk in these with no CUDA call: see docs/recording.md.
UNSUPPORTED: tuple[str, ...] = ("spinning", "kernel_gates")


def generator(on_gpu=False):
    folder = FIXTURES / "generator"
    headers = [FIXTURES / "objects/adding.h", FIXTURES / "objects/ordering.h"]
    included = [word for header in headers for word in ("-include", header)]
    driver = (f"-L{toolkit() / 'lib64/stubs'}", "-lcuda") if on_gpu else driver_flags()
    flags = ("-D_GNU_SOURCE", f"-I{toolkit() / 'include'}", *included, *driver)
    return compile_c(sorted(folder.glob("*.c")), *flags, name="generator")


@dataclass(frozen=True)
class Trial:
    """One program, and how the driver runs it. `lag` is a value of TEST_DRIVER_LAG."""

    seed: int
    lag: str = ""
    without: tuple[str, ...] = UNSUPPORTED
    only: tuple[int, ...] | None = None
    on_gpu: bool = False
    changes: int = 2  # how many kernels are changed, one at a time
    timeout: int = 60
    series: int = 1  # how many programs run in the one process, from this seed up
    few_contexts: bool = False

    def arguments(self):
        without = ["--without", ",".join(self.without)] if self.without else []
        only = [] if self.only is None else ["--only=" + ",".join(map(str, self.only))]
        series = [f"--series={self.series}"] * (self.series > 1)
        return [str(self.seed), *without, *only, *series, *["--few-contexts"] * self.few_contexts]

    def settings(self):
        lag = {"TEST_DRIVER_LAG": self.lag, "TEST_DRIVER_LAZY": "1"} if self.lag else {}
        return {} if self.on_gpu else {"TEST_DRIVER_ARRAY_BYTES": "1"} | lag

    def env(self):
        return replay_env(self.on_gpu) | self.settings()

    def __str__(self):
        settings = (f"{name}={value}" for name, value in self.settings().items())
        return " ".join([*settings, "generator", *self.arguments()])


class BrokenPropertyError(AssertionError):
    def __init__(self, stage, trial, detail):
        super().__init__(f"{stage}: {trial}\n{detail}")
        self.stage = stage


def _outcome(done, result):
    if not result or "fault" in result:
        return "fails"
    if "stuck" in result:
        return "is stuck"
    if not result["complete"]:
        return "is incomplete"
    return "differs" if result["different"] else f"is equal, with status {done.returncode}"


def _replay(stage, trial, *words, differs=False):
    try:
        done = cupatch(
            "replay", *words, "--json", env=trial.env(), status=None, timeout=trial.timeout
        )
    except subprocess.TimeoutExpired as error:
        raise BrokenPropertyError(f"{stage} hangs", trial, "") from error
    result = json.loads(done.stdout) if done.returncode in (0, 1) else {}
    # A write that no wait makes due is held against that of the recorded kernel.
    found = result.get("different") or (done.returncode == 1 and result.get("unchecked_bytes"))
    verdict = done.returncode, result.get("complete"), bool(found)
    if verdict != (int(differs), True, differs):
        result.pop("kernels", None)
        raise BrokenPropertyError(
            f"{stage} {_outcome(done, result)}", trial, f"{result}\n{done.stderr}"
        )
    return result


def _record(trial, patched, file, window=None):
    """Gives for each program the kernels on which something that it read depended."""
    env = trial.env() | {"CUPATCH_RECORD": file, "CUPATCH_RECORD_WINDOW": window}
    try:
        done = run(patched, *trial.arguments(), env=env, status=None, timeout=trial.timeout)
    except subprocess.TimeoutExpired as error:
        raise BrokenPropertyError("recording hangs", trial, "") from error
    if done.returncode != 0:
        plain = run(patched, *trial.arguments(), env=trial.env(), status=None)
        seed = trial.seed + done.stdout.count("\n")
        detail = f"seed {seed}: status {done.returncode}, and {plain.returncode} unrecorded"
        raise BrokenPropertyError("the recorded run fails", trial, f"{detail}\n{done.stderr}")
    return [line.removeprefix("results depend on:").split() for line in done.stdout.splitlines()]


def assert_holds(trial, patched, folder):
    """It records complete and replays equal, with its own kernels too, but not a wrong one."""
    file, ptx = folder / "run.rec", folder / "kernels.ptx"
    (kernels,) = _record(trial, patched, file)
    assert kernels
    _replay("replay", trial, file)

    def write_ptx(option):
        ptx.write_text(run(patched, *trial.arguments(), option).stdout)

    write_ptx("--ptx")
    _replay("replay with the same kernels", trial, file, "--kernel", ptx)
    for index in range(min(trial.changes, len(kernels))):
        write_ptx(f"--ptx={kernels[(trial.seed + index) % len(kernels)]}")
        _replay("replay with a wrong kernel", trial, file, "--kernel", ptx, differs=True)
    file.unlink()


def assert_windows_hold(trial, patched, folder, count=2):
    """Each replays equal. The trial must have no host nodes. Gives how much was compared."""
    file = folder / "run.rec"
    _record(trial, patched, file)
    launches = json.loads(cupatch("replay", file, "--list", "--json").stdout)["launches"]
    readbacks = 0
    for first in random.Random(trial.seed).sample(range(1, launches + 1), min(count, launches)):
        file.unlink(missing_ok=True)
        _record(trial, patched, file, f"launch:{first}-")
        if file.exists():  # else a capture or a gate lasted to the end
            readbacks += _replay(f"a window from launch {first}", trial, file)["readbacks"]
    return readbacks


def assert_nothing_is_found(trial, patched, folder):
    """Neither between passes, nor between two recordings. No stream may wait for a word."""
    files = folder / "a.rec", folder / "b.rec"
    for file in files:
        _record(trial, patched, file)
    _replay("--find", trial, files[0], "--find", "divergence", "--repeat", 2)
    done = cupatch("diff", *files, env=trial.env(), status=None, timeout=trial.timeout)
    if done.returncode != 0:
        raise BrokenPropertyError("diff", trial, done.stdout + done.stderr)


def assert_series_holds(trial, patched, folder):
    """The programs replay equal, and each of them differs when one kernel of each is wrong."""
    file, ptx = folder / "series.rec", folder / "kernels.ptx"
    programs = _record(trial, patched, file)
    assert len(programs) == trial.series
    _replay("replay", trial, file)
    wrong = [kernels[seed % len(kernels)] for seed, kernels in enumerate(programs, trial.seed)]
    ptx.write_text(run(patched, "0", "--ptx=" + ",".join(wrong)).stdout)
    result = _replay("replay with wrong kernels", trial, file, "--kernel", ptx, differs=True)
    numbers = (re.search(r"_(\d\d)(P|$)", each["kernel"] or "") for each in result["differs_after"])
    # Some show only in memory that they never wait for, of which the verdict is on the whole run.
    for number in set(range(trial.series)) - {int(number[1]) for number in numbers if number}:
        print(f"seed {trial.seed + number} is tried alone")
        assert_holds(replace(trial, seed=trial.seed + number, series=1), patched, folder)
    file.unlink()


def _failure(trial, patched, folder):
    try:
        assert_holds(trial, patched, folder)
    except BrokenPropertyError as error:
        return error
    return None


def narrow(trial, error, fails):
    """Leaves out steps, then features, for as long as `fails` gives an error of the same stage."""

    def attempt(**changes):
        nonlocal trial, error
        other = fails(replace(trial, **changes))
        if other and other.stage == error.stage:
            trial, error = replace(trial, **changes), other

    trial = replace(trial, only=tuple(range(1, STEPS + 1)))
    for size in (32, 16, 8, 4, 2, 1, 1):
        steps = trial.only or ()
        for start in reversed(range(0, len(steps), size)):
            left_out = steps[start : start + size]
            attempt(only=tuple(step for step in trial.only or () if step not in left_out))
    features = run(generator(trial.on_gpu), "--features").stdout.split()
    for feature in features:
        if feature not in (*trial.without, "ordering"):
            attempt(without=(*trial.without, feature))
    needed = [name for name in features if name not in (*trial.without, "ordering")]
    return trial, error, needed


def main():
    parser = argparse.ArgumentParser(description="Tries seeds, and narrows each failure.")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--lag", default="")
    parser.add_argument("--without", default=",".join(UNSUPPORTED))
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--timeout", type=int, default=Trial.timeout)
    parser.add_argument("--brief", action="store_true", help="do not narrow")
    options = parser.parse_args()
    without = tuple(filter(None, options.without.split(",")))
    model = Trial(0, options.lag, without, None, options.gpu, sys.maxsize, options.timeout)
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        folder, plain = Path(name), generator(options.gpu)
        patched = patch(plain, folder)
        for seed in range(options.first, options.last + 1):
            trial = replace(model, seed=seed)
            error = _failure(trial, patched, folder)
            failures += error is not None
            if error and options.brief:
                print(f"{error.stage}: seed {seed}", flush=True)
            elif error:
                trial, error, needed = narrow(trial, error, lambda t: _failure(t, patched, folder))
                steps = run(plain, *trial.arguments(), "--print", env=trial.env(), status=None)
                print(f"{error}\nneeds: {', '.join(needed)}\n{steps.stdout}", flush=True)
    print(f"{failures} of {options.last - options.first + 1} programs failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
