"""What `--memcheck` costs on a GPU, beside compute-sanitizer. Times are in microseconds."""

import importlib.util
import statistics
import sys
import tempfile
from pathlib import Path

from profile_speed import SCRIPT

from support import compile_cuda, has_gpu, run, toolkit
from support.device_malloc import SOURCES
from support.programs import cuda_program
from support.running import run_in

HEAP_LOADS = [("16", 65536, 3), ("256", 65536, 3), ("mixed", 65536, 2), ("churn", 65536, 5)]


def figures(output: str) -> dict[str, float]:
    rows = (line.split(": ") for line in output.splitlines() if "KiB: " in line)
    return {name: float(value) for name, value in rows}


def time_launches(folder: Path) -> None:
    app = cuda_program("memcheck_speed")
    plain = figures(run(app, 200).stdout)
    checked = figures(run_in(folder, "--memcheck", app, 200).stdout)
    sanitized = figures(run(toolkit() / "bin/compute-sanitizer", app, 10).stdout)
    print(f"{'':34}{'plain':>9}{'memcheck':>18}{'compute-sanitizer':>20}")
    for name, time in plain.items():
        cells = (f"{each[name]:11.1f}{each[name] / time:6.2f}x" for each in (checked, sanitized))
        print(f"{name:34}{time:9.1f}", *cells)


def time_heap(folder: Path) -> None:
    command = (compile_cuda(SOURCES / "workloads.cu"), *(w for load in HEAP_LOADS for w in load))
    own, checked = (
        run_in(
            folder, "--watch", "--set", f"DEVICE_MALLOC={each}", "--set", "DEVICE_HEAP=1G", *command
        ).stdout.split()
        for each in ("off", "check")
    )
    for index, (name, *_) in enumerate(HEAP_LOADS):
        print(f"device heap, {name:8} CUDA's {own[index]} ms, checked {checked[index]} ms")


def time_step(folder: Path) -> None:
    def step(*options: str, **env: object) -> float:
        lines = run_in(folder, *options, sys.executable, SCRIPT, env=env, stdin="\n" * 8).stdout
        return 1e3 * statistics.median(map(float, lines.split()))

    plain = step("--set", "DISABLE=1")
    for name, cache in (("each tensor", None), ("segments", 0)):
        time = step("--memcheck", PYTORCH_NO_CUDA_MEMORY_CACHING=cache)
        print(f"a GPT-2 step of {plain:.0f} ms, guarding {name}: {time / plain:.1f}x")


def main() -> None:
    if not has_gpu():
        print("memcheck_speed: skipped, needs a GPU", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        time_launches(Path(folder))
        time_heap(Path(folder))
        if importlib.util.find_spec("torch"):
            time_step(Path(folder))


if __name__ == "__main__":
    main()
