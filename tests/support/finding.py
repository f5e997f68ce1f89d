"""Windows and --find, and what must hold for them on the test driver as on a GPU."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .machine import require_package
from .objects import replay_env
from .paths import FIXTURES
from .processes import cupatch, patch, run
from .running import messages, run_in
from .watching import faulting_program

# What windowed.c makes before a window, and then uses in it.
OLD_OBJECTS = ("", "arena", "mapping", "bias", "textures", "graph", "helper")

NANS = {"nan_32": "f32", "nan_16": "bf16 or f16", "nan_64": "f64", "nan_untyped": "f32"}


@dataclass
class Job:
    """windowed.c or culprits.c, patched."""

    app: Path
    folder: Path
    on_gpu: bool = False

    @staticmethod
    def patched(name, folder, on_gpu=False):
        return patch(faulting_program(name, on_gpu), folder)

    @property
    def env(self):
        return replay_env(self.on_gpu) | {"TEST_DRIVER_ARRAY_BYTES": 1}

    def record(self, stories, window=None, file="run.rec", status=0, **env):
        settings = {"CUPATCH_RECORD": file, "CUPATCH_RECORD_WINDOW": window} | self.env | env
        return run(self.app, *stories.split(), env=settings, cwd=self.folder, status=status)

    def text(self, *words, status=0, **env):
        return cupatch(*words, status=status, env=self.env | env, cwd=self.folder).stdout

    def replay(self, *options, file="run.rec", status=0, **env):
        return json.loads(self.text("replay", file, "--json", *options, status=status, **env))

    def blamed(self, stories, **env):
        return [int(word) for word in self.record(stories, **env).stdout.split()]


def check_late_fault(folder, on_gpu=False):
    """The window closes at the second launch, before any call has returned the first's fault."""
    job = Job(Job.patched("misusing", folder, on_gpu), folder, on_gpu)
    job.record("write_inside write_inside wait", "launch:1", TEST_DRIVER_LAG="late")
    said = job.text("extract", "run.rec", "--launch", 1, "-o", "one.rec")
    assert "the recorded fault happened again: CUDA_ERROR_ILLEGAL_ADDRESS, at launch 1" in said


def record_searched(folder, name, steps, *options, **env):
    """Records a job of torch_searched.py."""
    require_package("torch")
    command = (sys.executable, FIXTURES / "python/torch_searched.py", name, steps)
    done = run_in(folder, "--record", "run.rec", *options, *command, env=env)
    assert [line for line in messages(done) if "incomplete" in line] == []
    return folder / "run.rec"


def assert_replays(file):
    """On a GPU, as often as REPLAYS says."""

    def replay(_):
        return json.loads(cupatch("replay", file, "--json").stdout)

    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(replay, range(int(os.environ.get("REPLAYS", "1")))):
            assert (result["different"], result["complete"]) == (0, True)
            assert min(result["launches"], result["readbacks"]) > 0


def launches_by_range(listing):
    """For each NVTX range of a `replay --list`, in order: its name and its launches."""
    ranges, unended = [], []
    for line in listing.splitlines():
        if line.startswith("begin range "):
            ranges.append((line.removeprefix("begin range "), []))
            unended.append(ranges[-1])
        elif line.startswith("end range "):
            unended.pop()
        elif match := re.match(r" *launch (\d+): ", line):
            for _, launches in unended:
                launches.append(int(match[1]))
    return ranges


def check_old_objects(job, made, **env):
    """Two late steps replay from a file of their own, and the job prints what it did before."""
    stories = f"{made} steps steps"
    done = job.record(stories, "range:step:8-9", **env)
    assert done.stdout == run(job.app, *stories.split(), env=job.env | env, cwd=job.folder).stdout
    assert re.fullmatch(
        r"cupatch: \S*run.rec: the window has closed, with \d+ launches\n", done.stderr
    )
    result = job.replay()
    assert (result["complete"], result["different"]) == (True, 0)
    assert result["readbacks"] >= 2
    ranges = launches_by_range(job.text("replay", "run.rec", "--list"))
    assert [name for name, _ in ranges] == ["step", "add"] * 2


def check_divergence(job, stories):
    [culprit, *_] = job.blamed(stories)
    found = job.replay("--find", "divergence", status=1)["found"]
    assert (found["launch"], found["kernel"], found["suspect"]) == (culprit, "store_time", False)
    return found


def check_nan(job, story, where="{}"):
    [culprit] = job.blamed(where.format(f"healthy look_alikes {story} spread healthy") + " read")
    found = job.replay("--find", "nan", status=1)["found"]
    assert (found["launch"], found["type"]) == (culprit, NANS[story])
    assert found["suspect"] == (story == "nan_untyped")
