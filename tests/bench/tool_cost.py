"""What the stats, the trace and the recorder add to four kinds of call, on the test driver.

The variants take turns. Each figure is the quickest batch of 1,000 calls in any of the rounds.
"""

import tempfile
from pathlib import Path

from support import compile_c, driver_flags, patch, run

ROUNDS = 15
CALLS = ("question", "launch", "copy", "alloc+free")
TOOLS = ("CUPATCH_STATS", "CUPATCH_TRACE", "CUPATCH_RECORD")


def main() -> None:
    plain = compile_c(Path(__file__).with_suffix(".c"), "-O2", *driver_flags())
    with tempfile.TemporaryDirectory() as folder:
        patched = patch(plain, folder)
        variants = [(plain, {}), *((patched, {tool: Path(folder, tool)}) for tool in TOOLS)]
        rounds = [
            [map(float, run(program, env=env).stdout.split()) for program, env in variants]
            for _ in range(ROUNDS)
        ]
    base, *others = (list(map(min, *runs)) for runs in zip(*rounds, strict=True))

    print(f"{'ns a call':16}" + "".join(f"{call:>12}" for call in CALLS))
    print(f"{'plain':16}" + "".join(f"{time:12.1f}" for time in base))
    for tool, times in zip(TOOLS, others, strict=True):
        added = (time - before for time, before in zip(times, base, strict=True))
        print(f"{tool:16}" + "".join(f"{time:+12.1f}" for time in added))


if __name__ == "__main__":
    main()
