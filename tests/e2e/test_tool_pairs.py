"""Any two tools both do their work, or are refused by name before the program starts."""

import re
from itertools import combinations

import pytest

from support import ROOT
from support.tool_pairs import (
    ALTERNATIVES,
    CROWDS,
    REFUSED,
    TOOLS,
    Run,
    assert_all_work,
    paired_program,
)

pytestmark = pytest.mark.toolkit

WORKING = [pair for pair in combinations(TOOLS, 2) if set(pair) not in ALTERNATIVES + REFUSED]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return paired_program(tmp_path_factory.mktemp("app"))


@pytest.mark.parametrize("pair", WORKING, ids="+".join)
def test_both_tools_of_a_pair_do_their_job(app, tmp_path, pair):
    assert_all_work(app, tmp_path, set(pair))


@pytest.mark.parametrize("pair", list(map(sorted, REFUSED)), ids="+".join)
def test_a_pair_that_cannot_work_is_refused_by_name(app, tmp_path, pair):
    result = Run(app, tmp_path, set(pair), status=2).result
    (line,) = result.stderr.splitlines()
    assert result.stdout == ""
    assert all(f"CUPATCH_{next(iter(TOOLS[tool]))}" in line for tool in pair)


@pytest.mark.parametrize("crowd", CROWDS)
def test_all_that_can_run_together_do_their_job(app, tmp_path, crowd):
    assert_all_work(app, tmp_path, CROWDS[crowd])


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_that_is_off_is_not_seen_to_work(app, tmp_path, tool):
    assert tool not in Run(app, tmp_path, {tool}, off=tool).tools_at_work()


def test_no_tool_is_left_out():
    """Each is named by its setting in its `struct tool`."""
    sources = "".join(file.read_text() for file in (ROOT / "runtime/tools").rglob("*.c"))
    built_in = set(re.findall(r"\.setting = SETTING_(\w+)", sources))
    assert {"LOG", "RECORD"} < built_in <= {name for each in TOOLS.values() for name in each}
    assert all(any(set(pair) <= crowd for crowd in CROWDS.values()) for pair in WORKING)
