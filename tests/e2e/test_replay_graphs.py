"""Graphs are recorded and replayed, on the test driver, whose graphs run their nodes."""

import json

import pytest

from support import cupatch, patch, run
from support.graphs import STORIES, counted_launches, stories, sums
from support.objects import name_of, objects_program, recorded_launches, replacement, replay_env

pytestmark = pytest.mark.toolkit

UNRECORDED = "device-updatable"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return patch(objects_program("graphs"), tmp_path_factory.mktemp("app"))


@pytest.fixture
def record(app, tmp_path):
    def tell(story):
        file = tmp_path / "run.rec"
        result = run(app, story, env={"CUPATCH_RECORD": file})
        assert result.stdout == sums(story)
        assert (
            len(result.stderr.splitlines())
            == result.stderr.count("host nodes")
            == ("host-" in story)
        )
        return file

    return tell


def replay(file, *options, status=0, **env):
    result = cupatch("replay", file, "--json", *options, status=status, env=replay_env() | env)
    return json.loads(result.stdout)


@pytest.mark.parametrize("story", stories(without=[UNRECORDED]))
def test_a_graph_replays_to_the_same_sums_also_where_its_memory_moves(record, story):
    file = record(story)
    for taken in (None, 1):
        result = replay(file, TEST_DRIVER_TAKEN=taken)
        assert (result["different"], result["complete"]) == (0, True)
        assert result["readbacks"] >= len(STORIES[story])


@pytest.mark.parametrize("story", stories(without=[UNRECORDED]))
def test_the_list_has_the_kernels_that_ran(record, story):
    assert recorded_launches(record(story)) == counted_launches(story)


@pytest.mark.parametrize("story", ["captured", "conditional", "host-captured", "host-built"])
def test_a_node_that_computes_otherwise_is_caught(record, story):
    assert replay(record(story), status=1, TEST_DRIVER_SKEW=1)["different"] > 0


@pytest.mark.parametrize("story", ["captured", "built", "updated", "nested"])
def test_another_kernel_takes_the_place_of_a_graphs_nodes(record, story, tmp_path):
    (tmp_path / "add.ptx").write_text(replacement("add"))
    result = replay(record(story), "--kernel", tmp_path / "add.ptx", status=1)
    assert result["different"] == len([each for each in STORIES[story] if "add" in each])


@pytest.mark.parametrize("story", ["outlived", "host-captured"])
def test_each_repeat_makes_its_graphs_anew(record, story):
    assert replay(record(story), "--repeat", 3)["different"] == 0


def test_a_node_that_the_device_updates_is_named_and_fails_the_replay(app, tmp_path):
    result = run(app, UNRECORDED, env={"CUPATCH_RECORD": tmp_path / "run.rec"})
    assert result.stdout == sums(UNRECORDED)
    assert "cuGraphKernelNodeSetAttribute" in result.stderr
    assert not replay(tmp_path / "run.rec", status=1)["complete"]


UNLISTED = ["conditional", "host-captured", "host-built", "reordered"]


@pytest.mark.parametrize("story", stories(without=[UNRECORDED, *UNLISTED]))
def test_each_launch_in_a_graph_is_timed_by_its_kernel(record, story):
    rows = replay(record(story), "--repeat", 1)["kernels"]
    assert {name_of(name): row["launches"] for name, row in rows.items()} == counted_launches(story)


def test_a_timed_replay_also_runs_the_graphs_whole_once(record, tmp_path):
    replay(record("captured"), "--repeat", 2, TEST_DRIVER_LOG=tmp_path / "log")
    assert (tmp_path / "log").read_text().count("cuGraphLaunch") == len(STORIES["captured"])


@pytest.mark.parametrize("story", ["captured", "nested", "memset", "updated"])
def test_a_launch_inside_a_graph_is_extracted(record, story, tmp_path):
    one = tmp_path / "one.rec"
    cupatch("extract", record(story), "--launch", 2, "-o", one, env=replay_env())
    assert recorded_launches(one) == {
        [name for _, *names in STORIES[story] for name in names][1]: 1
    }
    assert replay(one, status=1, TEST_DRIVER_SKEW=1)["different"] == 1


def test_a_graph_whose_nodes_are_not_listed_is_timed_whole_and_not_extracted(record, tmp_path):
    file = record("host-captured")
    assert list(replay(file, "--repeat", 1)["kernels"]) == ["(graphs)"]
    words = ("extract", file, "--launch", 2, "-o", tmp_path / "one.rec")
    assert "part of a graph" in cupatch(*words, status=2, env=replay_env()).stderr
