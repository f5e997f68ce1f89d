"""CUPATCH_SWAP in graphs, on the test driver, where a replacement adds SKEW more."""

import pytest

from support import driver_calls, patch, run
from support.graphs import stories, sums
from support.objects import SKEW, objects_program, replacement
from support.swapping import Job, save

pytestmark = pytest.mark.toolkit

SWAPPED = "add.ptx: swapped in add(float**, float)"
REVERTED = "add.ptx: reverted add(float**, float) to the original"
UNCHANGED = "add.ptx: add(float**, float) cannot be changed in one of the program's graphs"

NOT_SWAPPED = ["removed", "reordered", "device-updatable"]
WITH_CONSTANTS = ["constant", "copies-constant", "sets-constant"]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return patch(objects_program("graphs"), tmp_path_factory.mktemp("app"))


@pytest.fixture
def swapped(app, tmp_path):
    """Tells a story with a replacement that is there from the start. Its output and messages."""

    def tell(story, kernel="add"):
        folder = tmp_path / "swap"
        save(folder / f"{kernel}.ptx", replacement(kernel, biased=kernel == "biased"))
        result = run(app, story, env={"CUPATCH_SWAP": folder})
        return result.stdout, result.stderr.replace(f"cupatch: {folder}/", "").splitlines()

    return tell


@pytest.mark.parametrize("story", stories(without=NOT_SWAPPED + WITH_CONSTANTS))
def test_each_node_of_the_kernel_is_replaced_and_keeps_the_programs_arguments(swapped, story):
    output, messages = swapped(story)
    assert output == sums(story, add=SKEW)
    assert set(messages) == {SWAPPED}


@pytest.mark.parametrize("story", NOT_SWAPPED)
def test_a_node_that_cannot_be_set_runs_as_the_program_made_it_and_is_named_once(swapped, story):
    output, messages = swapped(story)
    assert output == sums(story)
    assert [message[: len(UNCHANGED)] for message in messages] == [SWAPPED, UNCHANGED]


def test_an_instantiated_graph_follows_each_save_and_the_deletion(app, tmp_path):
    with Job(app, "captured", folder=tmp_path / "swap") as job:
        assert job.answer() == 3
        assert job.save("add.ptx", replacement("add")) == SWAPPED
        assert job.ask() == 3 + SKEW
        assert job.save("add.ptx", replacement("add").replace(str(SKEW), "50")) == SWAPPED
        assert job.ask() == 53
        assert job.delete("add.ptx") == REVERTED
        assert job.ask() == 3


@pytest.mark.parametrize(("story", "before", "after"), [("set", [11, 12], 22), ("updated", [1], 2)])
def test_a_revert_keeps_the_programs_own_changes(app, tmp_path, story, before, after):
    save(tmp_path / "swap/add.ptx", replacement("add"))
    with Job(app, story, folder=tmp_path / "swap") as job:
        answers = [job.answer(), *(job.ask() for _ in before[1:])]
        assert (answers, job.message()) == ([each + SKEW for each in before], SWAPPED)
        assert job.delete("add.ptx") == REVERTED
        assert job.ask() == after


def test_a_graph_is_swapped_after_the_program_has_destroyed_its_source(app, tmp_path):
    with Job(app, "outlived", folder=tmp_path / "swap") as job:
        assert job.answer() == 1
        assert job.save("add.ptx", replacement("add")) == SWAPPED
        assert [job.ask(), job.ask()] == [1 + SKEW, 2]


def test_a_destroyed_source_is_not_kept_beyond_its_last_executable(app, tmp_path):
    save(tmp_path / "swap/add.ptx", replacement("add"))
    env = {"CUPATCH_SWAP": tmp_path / "swap", "TEST_DRIVER_LOG": tmp_path / "calls"}
    assert run(app, "outlived", env=env).stdout == sums("outlived", add=SKEW)
    calls = driver_calls(tmp_path / "calls")
    source = next(call[2] for call in calls if call[0].startswith("cuGraphInstantiate"))
    assert ("cuGraphDestroy", source) in calls


def test_a_replacement_gets_the_constants_of_each_launch(swapped):
    output, messages = swapped("constant", "biased")
    assert output == sums("constant", biased=SKEW)
    assert messages == ["biased.ptx: swapped in biased(float**, float)"]


@pytest.mark.parametrize("story", WITH_CONSTANTS[1:])
def test_an_image_is_refused_if_the_graph_itself_writes_its_constants(swapped, story):
    output, messages = swapped(story, "biased")
    assert output == sums(story)
    assert "only a .cu file can follow that" in messages[0]
