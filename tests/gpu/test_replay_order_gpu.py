"""Recording leaves a run's concurrency alone, and replay keeps its order."""

import importlib.util

import pytest

from support import FIXTURES, cupatch, patch, run
from support.objects import objects_program
from support.sharing import KINDS, ORDERED, SHARED, WRONG, Stories
from support.venvs import make_venv, patch_interpreter


@pytest.fixture
def stories(tmp_path):
    return Stories(patch(objects_program("sharing", on_gpu=True), tmp_path), tmp_path, {})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("story", [story for story in SHARED if story != "left-alone"])
def test_shared_memory_is_recorded_without_waits_and_replays_equal(stories, story, kind):
    stories.replays_equal_with_no_wait_added(story, SHARED=kind)


@pytest.mark.parametrize("story", ORDERED)
def test_replay_orders_work_as_the_program_did(stories, story):
    stories.replays_equal_with_no_wait_added(story)


@pytest.mark.parametrize(("story", "name", "more"), WRONG)
def test_a_kernel_that_writes_shared_memory_otherwise_never_passes(stories, story, name, more):
    stories.judges_a_replacement(story, name, more)


def test_a_wait_that_cannot_end_is_reported_with_its_launch(stories):
    stories.names_the_launch_that_never_ends_a_wait()


def test_a_program_that_polls_replays_once_it_is_waited_for(stories):
    assert "adds waits" in stories.record("polls", CUPATCH_RECORD_WAITS=1)
    assert stories.replay()["compared"]


def test_a_missing_wait_in_pytorch_shows_while_it_is_recorded(tmp_path):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    python, file = patch_interpreter(make_venv(tmp_path / "venv")), tmp_path / "run.rec"
    done = run(python, FIXTURES / "python/torch_race.py", env={"CUPATCH_RECORD": file})
    assert int(done.stdout) > 0
    assert "adds waits" not in cupatch("replay", file, "--list").stdout
