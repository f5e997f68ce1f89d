"""The README, the tour and the question pages work as printed, with stand-ins for their programs.

tests/gpu/test_manual_gpu.py follows the same pages with the real programs.
"""

import re

import pytest

from support.manual import code_blocks, example_with
from support.objects import replay_env
from support.walkthroughs import EXAMPLES, PAGES, follow, stand_in_examples


@pytest.mark.toolkit
@pytest.mark.native("a script executes the program")
@pytest.mark.parametrize("page", PAGES)
def test_each_command_does_what_the_page_shows(page, tmp_path):
    stand_in_examples(tmp_path)
    follow(page, tmp_path, replay_env())


def test_the_tour_shows_the_hook_that_it_builds():
    assert (EXAMPLES / "sizes.c").read_text().endswith(example_with("tour.md", "CUPATCH_HOOK"))


def test_the_lines_in_the_output_are_still_those_of_the_launches():
    shown = "".join(block for page in PAGES for block in code_blocks(page, "console"))
    launches = re.findall(r"(\w+)\([^()]*\)(?:<<<|, ).*from (\w+\.cu):(\d+)", shown)
    assert len(launches) > 5
    for kernel, file, line in launches:
        assert f"{kernel}<<<" in (EXAMPLES / file).read_text().splitlines()[int(line) - 1]
