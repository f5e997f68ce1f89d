"""Every tool, alone and with the others, knows what is alive in one scenario on a GPU."""

import pytest

from support.lifetime_tools import TOOL_SETS, assert_tools_know_the_truth


@pytest.mark.parametrize("tools", TOOL_SETS)
def test_the_program_and_each_report_are_as_they_should_be(tools, tmp_path):
    assert_tools_know_the_truth(tools, tmp_path, on_gpu=True)
