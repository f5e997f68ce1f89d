"""The examples of the manual. A page is named by its path from docs/.

test_manual.py looks for calls of `first_example` and `example_with` to learn which blocks the tests
run, so give them literal strings.
"""

import os
import re

from .emulation import native_only
from .machine import toolkit
from .paths import CUPATCH, PREFIX, ROOT
from .processes import run

README = "../README.md"


def pages():
    return [README, *sorted(page.name for page in (ROOT / "docs").glob("*.md"))]


def code_blocks(page, *languages):
    """All blocks, or those of these languages."""
    blocks = re.findall(r"```(\w*)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [block for language, block in blocks if language in languages or not languages]


def transcript(block):
    """Each command after a prompt, with the output that is shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def without_output(block):
    return "\n".join(command for command, _ in transcript(block)) or block


def example_with(page, text):
    """The page's one code block that holds `text`."""
    [block] = [block for block in code_blocks(page) if text in block]
    return without_output(block)


def first_example(page):
    return without_output(code_blocks(page)[0])


def run_example(commands, folder, env=None, status=0):
    """Runs them in bash, with `folder` and cupatch first on the path, and waits for their jobs."""
    native_only("a script executes the program")
    if "/usr/local/cuda" in commands:
        commands = commands.replace("/usr/local/cuda", str(toolkit()))
    path = os.pathsep.join([str(folder), str(CUPATCH.parent), os.environ["PATH"]])
    env = {"PATH": path, "PREFIX": PREFIX} | (env or {})
    lines = commands + "\nfor job in $(jobs -p); do wait $job; done"
    return run("bash", "-ec", lines, env=env, cwd=folder, status=status)
