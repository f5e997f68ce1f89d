"""What a window and --find cost on a GPT-2-sized eager step. Needs a GPU and PyTorch.

For smaller errors, give more ROUNDS and COPIES than 16 4.
"""

import importlib.util
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from profile_speed import SCRIPT, against_plain, share_cores

from support import RUNTIME, cupatch, has_gpu, start
from support.turns import take_turns

WINDOW_STEPS = (2, 22)


def waiting(folder: Path) -> dict[str, object]:
    return {
        "LD_PRELOAD": RUNTIME,
        "CUPATCH_RECORD": folder / "run.rec",
        "CUPATCH_RECORD_WINDOW": f"file:{folder / 'now'}",
    }


def before_the_window(folder: Path, rounds: int, copies: int) -> float:
    """Gives the seconds of a plain step."""
    command = (sys.executable, SCRIPT)
    variants = {"plain": (command, {}), "before a window": (command, waiting(folder))}
    steps = take_turns(variants, rounds, copies, when_warm=share_cores)
    print(*(against_plain(steps, name) for name in steps), sep="\n")
    return statistics.mean(steps["plain"])


def record_windows(folder: Path) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with start(sys.executable, SCRIPT, env=waiting(folder) | {"CUPATCH_STACKS": 1}, **pipes) as job:

        def steps(count: int) -> list[float]:
            time.sleep(0.1)
            print("\n" * count, end="", file=job.stdin, flush=True)
            return [float(job.stdout.readline()) for _ in range(count)]

        step = statistics.median(steps(20))
        for count, name in zip(WINDOW_STEPS, ("run.rec", "run.2.rec"), strict=True):
            (folder / "now").touch()
            seconds = steps(count)[0] - step
            (folder / "now").unlink()
            steps(1)
            size = (folder / name).stat().st_size
            saved = bytes_saved(folder / name)
            print(
                f"saving: {saved / 1e9:.2f} GB in {seconds:.2f} s,"
                f" {saved / 1e9 / seconds:.2f} GB/s; the file has {size / 1e9:.2f} GB"
            )


def bytes_saved(file: Path) -> float:
    """Of memory other than zeros, and of images."""
    units = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    listing = cupatch("replay", file, "--list").stdout
    sizes = re.findall(r"^(?:restore|load an image of) (\S+) (\w+)", listing, re.MULTILINE)
    return sum(float(number) * units[unit] for number, unit in sizes)


def passes(folder: Path, step: float) -> None:
    """The difference between the two windows leaves out loading and restoring."""
    for options in ((), ("--find", "divergence", "--repeat", 2), ("--find", "nan")):
        seconds = [
            json.loads(cupatch("replay", folder / name, "--json", *options, status=None).stdout)[
                "elapsed_ns"
            ]
            / 1e9
            for name in ("run.rec", "run.2.rec")
        ]
        each = (seconds[1] - seconds[0]) / (WINDOW_STEPS[1] - WINDOW_STEPS[0])
        name = " ".join(map(str, ("replay", *options[:2])))
        print(
            f"{name:25} {each / step:.2f} x the step of {step * 1e3:.1f} ms;"
            f" whole passes: {seconds[0]:.2f} and {seconds[1]:.2f} s"
        )


def main() -> None:
    if not has_gpu() or not importlib.util.find_spec("torch"):
        print("window_speed: skipped, needs a GPU and PyTorch", file=sys.stderr)
        return
    rounds, copies = map(int, sys.argv[1:] or (16, 4))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        step = before_the_window(folder, rounds, copies)
        record_windows(folder)
        passes(folder, step)


if __name__ == "__main__":
    main()
