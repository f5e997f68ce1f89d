"""How each tool's time grows with the number of live objects, on the test driver.

A figure is the run's wall time over that of the plain program, which runs just before it. It stays
level along a row where the tool works in step with the objects. A run that takes too long is ended,
and so is its row.
"""

import subprocess
import tempfile
import time
from pathlib import Path

from support import CUPATCH, patch, run
from support.objects import objects_program, replay_env
from support.scale import KINDS, TOOLS, prepare

COUNTS = (1_000, 10_000, 100_000)
TIME_LIMIT = 60


def seconds(*command, **options):
    start = time.perf_counter()
    run(*command, timeout=TIME_LIMIT, **options)
    return time.perf_counter() - start


def ratio(plain, patched, tool, kind, count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = prepare("record" if tool == "replay" else tool, folder)
        base = min(seconds(plain, kind, count) for _ in range(3))
        taken = seconds(patched, kind, count, env=env, cwd=folder)
        if tool == "replay":
            taken = seconds(CUPATCH, "replay", folder / "run.rec", env=replay_env())
    return taken / base


def print_row(plain, patched, tool, kind):
    print(f"  {tool:16}", end="")
    try:
        for count in COUNTS:
            print(f"{ratio(plain, patched, tool, kind, count):10.1f}", end="", flush=True)
    except subprocess.TimeoutExpired:
        print(f"{f'> {TIME_LIMIT} s':>10}", end="")
    print()


def main():
    plain = objects_program("many")
    with tempfile.TemporaryDirectory() as folder:
        patched = patch(plain, folder)
        for kind in KINDS:
            print(f"{kind:18}" + "".join(f"{count:10,}" for count in COUNTS))
            times = (min(seconds(plain, kind, count) for _ in range(3)) for count in COUNTS)
            print(f"  {'plain, in ms':16}" + "".join(f"{each * 1000:10.1f}" for each in times))
            for tool in (*TOOLS, "replay"):
                print_row(plain, patched, tool, kind)


if __name__ == "__main__":
    main()
