"""The README, the tour and the question pages work as printed, with the real programs."""

import os
import re
import sys
from pathlib import Path

import pytest

from support import CUPATCH, require_package, toolkit
from support.manual import code_blocks
from support.walkthroughs import PAGES, follow

# A profile's top lines depend on the GPU, so only lines that are blamed for something count.
BLAMED_LINE = r"^(?:cupatch: |equal inputs|the first NaN).*from \S*?(\w+\.(?:cu|py):\d+)"


@pytest.mark.parametrize("page", PAGES)
def test_each_command_does_what_the_page_shows(page, tmp_path):
    if "python" in "".join(code_blocks(page, "console")):
        require_package("torch")
    folders = (Path(sys.executable).parent, CUPATCH.parent, toolkit() / "bin", os.environ["PATH"])
    for shown, printed in follow(page, tmp_path, {"PATH": os.pathsep.join(map(str, folders))}):
        blamed = re.findall(BLAMED_LINE, printed, re.MULTILINE)
        assert set(re.findall(BLAMED_LINE, shown, re.MULTILINE)) <= set(blamed), printed
