"""Times variants of a program's step side by side. All are alive at once, and take turns.

The program makes a step for each line of its input, and prints its seconds. Processes differ by
more than the tools cost, so each variant runs in several.
"""

import contextlib
import os
import statistics
import subprocess
import time


def start_milliseconds(program):
    """From start to exit, for a program that makes no steps."""
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(program, [program], {}), 0)
    return (time.perf_counter() - start) * 1000


def _answer(process):
    return float(process.stdout.readline())


def _ask(process):
    process.stdin.write("\n")
    process.stdin.flush()
    return process


def take_turns(variants, steps=40, copies=4, warm_up=4, when_warm=None):
    """`variants` maps a name to a command and its settings. Gives each process's median step.

    `when_warm` gets the processes' ids before the steps that count.
    """
    with contextlib.ExitStack() as stack:
        processes = [
            (name, stack.enter_context(_start(command, env)))
            for _ in range(copies)
            for name, (command, env) in variants.items()
        ]
        for _ in range(warm_up):
            for process in [_ask(process) for _, process in processes]:
                _answer(process)
        if when_warm:
            when_warm([process.pid for _, process in processes])
        # The first of two steps finds the caches filled by another process.
        rounds = [
            [(_answer(_ask(process)), _answer(_ask(process)))[1] for _, process in processes]
            for _ in range(steps)
        ]
    medians = {name: [] for name in variants}
    for (name, _), seconds in zip(processes, zip(*rounds, strict=True), strict=True):
        medians[name].append(statistics.median(seconds))
    return medians


def _start(command, env):
    return subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | {"PYTHONHASHSEED": "0"} | {key: str(value) for key, value in env.items()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
