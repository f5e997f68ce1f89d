"""`replay --find` and `diff` of recordings, on a GPU."""

import json

import pytest

from support import cupatch
from support.finding import (
    NANS,
    Job,
    check_divergence,
    check_nan,
    launches_by_range,
    record_searched,
)

TENSORS = {"CUPATCH_STACKS": 1}


@pytest.fixture
def job(tmp_path):
    return Job(Job.patched("culprits", tmp_path, on_gpu=True), tmp_path, on_gpu=True)


def find(file, goal, *options, status):
    done = cupatch("replay", file, "--json", "--find", goal, *options, status=status)
    return json.loads(done.stdout)


@pytest.mark.parametrize("story", ["varies", "varies_unseen"])
def test_the_launch_that_varies_is_named(job, story):
    check_divergence(job, f"capture healthy {story} healthy graph read")


@pytest.mark.parametrize("story", NANS)
def test_the_launch_that_makes_a_nan_is_named_among_look_alikes(job, story):
    check_nan(job, story)


@pytest.mark.parametrize(
    ("name", "env"), [("atomics", TENSORS), ("atomics-graph", TENSORS), ("atomics-graph", {})]
)
def test_an_atomic_kernel_is_named_and_can_be_extracted(name, env, tmp_path):
    file = record_searched(tmp_path, name, 3, "--window", "range:step:2-3", **env)
    found = find(file, "divergence", status=1)["found"]
    assert ("indexFunc" in found["kernel"], found["suspect"]) == (True, False)
    assert found.get("function") == ("atomics.<locals>.work" if env else None)
    cupatch("extract", file, "--launch", found["launch"], "-o", tmp_path / "one.rec", status=1)
    assert "launch 1: void at::native" in cupatch("replay", tmp_path / "one.rec", "--list").stdout


@pytest.mark.parametrize("env", [TENSORS, {}], ids=["tensors", "segments"])
@pytest.mark.parametrize("name", ["transformer", "convnet", "decode"])
def test_fifty_deterministic_steps_raise_no_alarm(name, env, tmp_path):
    file = record_searched(tmp_path, name, 50, **env)
    for goal, *options in (("divergence", "--repeat", 2), ("nan",)):
        result = find(file, goal, *options, status=0)
        assert (result["found"], result.get("inputs_had_nans"), result["different"]) == (
            None,
            None,
            0,
        )
        assert result["launches"] > 1000


def test_planted_nans_of_each_type_are_named(tmp_path):
    file = record_searched(tmp_path, "nans", 21, **TENSORS)
    result = find(file, "nan", "--all", status=1)
    named = {each["launch"] for each in (result["found"], *result["later"])}
    ranges = launches_by_range(cupatch("replay", file, "--list").stdout)
    planted = [set(launches) for name, launches in ranges if name == "planted"]
    missed = [number for number, launches in enumerate(planted) if not launches & named]
    print(f"missed: {missed}; suspects: {sum(each['suspect'] for each in result['later'])}")
    assert (len(planted), named - set().union(*planted)) == (21, set())
    assert len(missed) <= 1


@pytest.mark.parametrize("env", [TENSORS, {}], ids=["tensors", "segments"])
def test_a_nan_inside_a_graph_is_named(env, tmp_path):
    file = record_searched(tmp_path, "nans-graph", 2, "--window", "range:step:1", **env)
    assert "sqrt" in find(file, "nan", status=1)["found"]["kernel"]


def test_two_runs_are_alike_until_their_data_differs(tmp_path):
    files = []
    for name, window in (("a", "range:step:3"), ("b", "range:step:3"), ("c", "range:step:4")):
        (tmp_path / name).mkdir()
        files.append(
            record_searched(tmp_path / name, "transformer", 4, "--window", window, **TENSORS)
        )
    assert json.loads(cupatch("diff", *files[:2], "--json").stdout)["launches"] > 100
    result = json.loads(cupatch("diff", *files[1:], "--json", status=1).stdout)
    assert result["inputs_differ"]["launch"] <= 3
