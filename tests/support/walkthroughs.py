"""The pages that a reader follows from top to bottom, and what each command there must do.

The same checks hold for the real programs on a GPU, and for their stand-ins on the test driver.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from .compilers import compile_c
from .driver import driver_flags
from .machine import toolkit
from .manual import README, code_blocks, run_example, transcript
from .paths import FIXTURES
from .running import script
from .stand_in import stand_in_cudart

EXAMPLES = FIXTURES / "examples"
PAGES = (
    README,
    "tour.md",
    "why-is-it-slow.md",
    "which-kernel-crashed.md",
    "why-do-runs-differ.md",
    "how-to-ship.md",
)
PLACE = r"\S+\.(?:c|cu|py):\d+ in "
KERNEL_TIME = r"^ +[\d.]+ [num]?s +[\d.]+% +\d+ +[\d.]+ [num]?s  \w"


@dataclass
class Outcome:
    """`pattern` must be in the output, both as it is printed and as the page shows it."""

    pattern: str = ""
    status: int = 0


# The first key that matches the start of a command gives its outcome.
OUTCOMES = {
    r"nvcc|cc |mkdir|cupatch export|\./vary;|\./overrun": Outcome(),
    r"cupatch \./app -o app.hooked --hook": Outcome(),
    r"cupatch .*--standalone": Outcome(r"^ship it by itself"),
    r"cupatch \./app": Outcome(r"^ship it with \S*cupatch.libs/"),
    r"ls ": Outcome(r"libcupatch.so.1\s+sizes-\w+.so"),
    r"\./app.hooked": Outcome(r"^the answer is 42"),
    r"CUPATCH_LOG": Outcome(r"^cudaMalloc\(devPtr=\[0x\w+\], size=\d+\) = cudaSuccess"),
    r"CUPATCH_STATS": Outcome(r"^ +1 +0 .* cudaMalloc$"),
    r"CUPATCH_FAIL": Outcome(r"^cudaMalloc: out of memory", 1),
    r"cupatch run --hook|env -i": Outcome(r"^hook: cudaMalloc of \d+ bytes\nthe answer is 42"),
    r"cupatch run .*train.py": Outcome(r"^steady state +[\d.]+ [mu]?s +[\d.]+ [mu]?s +[\d.]+%"),
    r"cupatch report .*--by line": Outcome(rf"^ +[\d.]+ [mu]?s +[\d.]+% .* {PLACE}"),
    r"cupatch report .*--by range": Outcome(r" 40 .* optimizer$"),
    r"cupatch report .*--range": Outcome(rf"in the range optimizer\n\n.*\n{KERNEL_TIME}"),
    r"cupatch report traces": Outcome(r"^ +100.0% +\d+  \w"),
    r"\./crash": Outcome(status=1),
    r"cupatch run --watch ": Outcome(rf"illegal address in .*, launch \d+, from {PLACE}", 1),
    r"cupatch run --watch=": Outcome(rf"running: .*, launch 1, from {PLACE}"),
    r"cupatch run --memcheck -- \./crash": Outcome(r"compute-sanitizer --kernel-name kne=\w", 1),
    r"cupatch run --memcheck": Outcome(r"it wrote to byte 400\d of 4000 bytes", 1),
    r"cupatch run .*--window": Outcome(r"nan.rec: the window has closed"),
    r"cupatch run --record": Outcome(),
    r"cupatch replay .*--list": Outcome(rf"^launch 2: .*, from {PLACE}"),
    r"cupatch replay .*divergence": Outcome(rf"other results in launch 2: .*, from {PLACE}", 1),
    r"cupatch replay .*nan$": Outcome(rf"first NaN comes from launch \d+: .*, from {PLACE}", 1),
    r"cupatch diff": Outcome(r"^equal inputs first give other results in launch", 1),
    r"cupatch compare": Outcome(r"[1-9]\d* calls intercepted(.|\n)*^equal: "),
    r"cupatch verify": Outcome(r"has the hooks library and every stored hook"),
}


def follow(page: str, folder: Path, env: dict[str, object] | None = None) -> list[tuple[str, str]]:
    """Runs the page's commands. Gives each one's output, as it is shown and as it was printed."""
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    if page == README:
        run_example("nvcc app.cu -o app", folder, env)
    outputs = []
    for command, shown in transcript("".join(code_blocks(page, "console"))):
        outcome = next(each for start, each in OUTCOMES.items() if re.match(start, command))
        printed = run_example(f"exec 2>&1; {command}", folder, env, outcome.status).stdout
        hooks = re.findall(r"^hook: ", shown, re.MULTILINE)
        assert re.findall(r"^hook: ", printed, re.MULTILINE) == hooks, f"{command}\n{printed}"
        for output in (shown, printed):
            assert re.search(outcome.pattern, output, re.MULTILINE), f"{command}\n{output}"
        if export := re.match(r"cupatch export .*-o (\S+)", command):
            assert b"optimizer" in (folder / export[1]).read_bytes()
        outputs.append((shown, printed))
    assert outputs
    return outputs


def stand_in_examples(folder: Path) -> None:
    """Puts app, python and an nvcc in `folder`. All that nvcc builds is a copy of app."""
    cudart = stand_in_cudart("-Wl,-soname,libcudart.so.13")
    # The loader looks for the soname, and `env -i` leaves it only the program's own search path.
    (folder / "libcudart.so.13").symlink_to(cudart)
    flags = ("-g", f"-I{toolkit() / 'include'}", cudart, "-Wl,-rpath,$ORIGIN:$ORIGIN/..")
    program = compile_c(FIXTURES / "objects/examples.c", *flags, *driver_flags(), name="examples")
    for name in ("app", "examples"):
        shutil.copy(program, folder / name)
    # A binary of that name would count as the interpreter, and have no lines of the user's.
    script(folder / "python", '#!/bin/sh\nexec examples "$@"')
    script(folder / "nvcc", f'#!/bin/bash\ncp "{program}" "${{@: -1}}"')
