"""Each pair of tools at work on a GPU. A process takes long to start there, so many run at once."""

import pytest

from support.tool_pairs import CROWDS, assert_all_work, paired_program


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return paired_program(tmp_path_factory.mktemp("app"), on_gpu=True)


@pytest.mark.parametrize("crowd", CROWDS)
def test_all_that_can_run_together_do_their_job(app, tmp_path, crowd):
    assert_all_work(app, tmp_path, CROWDS[crowd], on_gpu=True)
