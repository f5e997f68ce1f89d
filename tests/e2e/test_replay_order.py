"""Recording leaves a run's concurrency alone, and replay keeps its order, on the test driver."""

import pytest

from support import compile_c, cupatch, driver_flags, patch, run
from support.objects import objects_program, replay_env
from support.sharing import HELD, ORDERED, SHARED_CASES, WRONG, Stories

pytestmark = pytest.mark.toolkit

LAGS = (None, 7, "late")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return patch(objects_program("sharing"), tmp_path_factory.mktemp("app"))


@pytest.fixture
def stories(app, tmp_path):
    return Stories(app, tmp_path, replay_env() | {"TEST_DRIVER_LAZY": 1})


@pytest.fixture(params=LAGS)
def lagging(stories, request):
    stories.env["TEST_DRIVER_LAG"] = request.param
    return stories


@pytest.mark.parametrize(("story", "kind"), SHARED_CASES)
def test_shared_memory_is_recorded_without_waits_and_replays_equal(lagging, story, kind):
    lagging.replays_equal_with_no_wait_added(story, SHARED=kind)


@pytest.mark.parametrize("story", ORDERED)
def test_replay_orders_work_as_the_program_did(lagging, story):
    lagging.replays_equal_with_no_wait_added(story)


@pytest.mark.parametrize(("story", "name", "more"), WRONG)
def test_a_kernel_that_writes_shared_memory_otherwise_never_passes(lagging, story, name, more):
    lagging.judges_a_replacement(story, name, more)


@pytest.mark.parametrize(
    "story",
    ["neighbours", "pipeline", "stashed", "copies", "threads", "after-free", "after-legacy"],
)
def test_a_gpu_that_computes_otherwise_is_caught(lagging, story):
    lagging.record(story)
    assert lagging.replay(status=1, TEST_DRIVER_SKEW=1)["different"] > 0


@pytest.mark.parametrize("story", ["neighbours", "stashed", "two-contexts", "gated-copies"])
def test_moved_memory_and_repeats_change_nothing(stories, story):
    stories.record(story)
    assert stories.replay("--repeat", 2, TEST_DRIVER_TAKEN=1)["compared"]


def test_work_gets_its_time_however_long_ago_its_stream_last_had_any(stories):
    stories.record("slow-start")
    assert stories.replay(*stories.kernel("add_direct", -1))["different"] == 0


def test_replay_says_what_it_took_for_the_hosts_writes(stories):
    stories.record("neighbours")
    assert stories.replay()["presumed_host_bytes"] == 47 * 4
    assert "188 B of host memory changed while work ran" in stories.text()
    stories.record("stashed")
    assert stories.replay()["presumed_host_bytes"] == 0


def test_writes_that_the_program_never_waited_for_are_held_against_the_recorded_kernel(lagging):
    lagging.record("never-waits")
    assert lagging.replay(*lagging.kernel("add_direct", 0))["unchecked_bytes"] == 4
    assert "ends otherwise" in lagging.text(*lagging.kernel("add_direct", 1), status=1)


def test_a_wait_that_cannot_end_is_reported_with_its_launch(stories):
    stories.names_the_launch_that_never_ends_a_wait()
    text = stories.text(*stories.kernel("add_direct", 1), "--timeout", "0.5", status=1)
    assert "it may be waiting for\n  launch 1: add_direct\n" in text


@pytest.mark.parametrize("story", HELD)
def test_replay_adds_no_wait_for_a_stream_that_later_work_releases(stories, story):
    stories.never_waits_for_a_held_stream(story)


def test_each_launch_is_timed_while_a_stream_is_held(stories):
    stories.record("held-long")
    assert stories.replay("--repeat", 1)["kernels"]["add_direct"]["launches"] == 5001


def test_a_fault_in_a_held_stream_is_not_put_down_to_one_launch(stories):
    stories.record("held-fault")
    assert "ILLEGAL_ADDRESS, at or before launch 2" in stories.text()


def test_extract_says_why_it_cannot_stop_beside_a_held_stream(stories):
    stories.refuses_to_extract_beside_a_held_stream()


def test_find_refuses_a_batch_that_waits(stories):
    stories.record("held-by-batch")
    done = cupatch("replay", stories.file, "--find", "nan", env=stories.env, status=2)
    assert "waits for a word of memory" in done.stderr


def test_replay_gives_up_with_no_timeout_given(stories):
    stories.record("gate")
    assert "stuck" in stories.replay(status=1, TEST_DRIVER_SKEW=1)


@pytest.mark.parametrize(
    ("story", "env", "cause"),
    [
        ("callback", {"TEST_DRIVER_LAG": "late"}, "a host callback"),
        ("neighbours", {"SHARED": "managed", "TEST_DRIVER_EXCLUSIVE_MANAGED": 1}, "this GPU"),
        ("polls", {"CUPATCH_RECORD_WAITS": 1}, "CUPATCH_RECORD_WAITS"),
    ],
)
def test_an_added_wait_is_told_once_and_noted_in_the_file(stories, story, env, cause):
    (said,) = stories.record(story, **env).splitlines()
    result = stories.replay()
    (noted,) = result["added_waits"]
    assert cause in said
    assert cause in noted
    assert result["compared"]


def test_a_pointer_into_plain_memory_is_a_gap_where_kernels_can_use_it(stories):
    assert stories.record("pageable") == ""
    assert stories.record("copies", TEST_DRIVER_PAGEABLE=1) == ""
    assert "did not allocate" in stories.record("pageable", TEST_DRIVER_PAGEABLE=1)
    assert not stories.replay(status=1)["complete"]


def test_a_program_that_polls_is_told_how_to_be_recorded(stories):
    stories.record("polls")
    assert "CUPATCH_RECORD_WAITS=1" in stories.text(status=1)


LAUNCHER = """
#include <stdlib.h>
#include <test_driver.h>
int main(int argc, char **argv) {
    CUcontext context;
    CUdeviceptr memory;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuMemAlloc_v2(&memory, 4);
    return argc > 1 && system(argv[1]) != 0;
}
"""


@pytest.mark.native("the program executes another")
def test_a_launcher_that_sends_no_work_leaves_the_name_to_its_child(stories, app, tmp_path):
    launcher = patch(compile_c(LAUNCHER, *driver_flags()), tmp_path / "bin")
    run(launcher, f"{app} stashed", env={"CUPATCH_RECORD": stories.file})
    assert list(tmp_path.glob("*.rec")) == [stories.file]
    assert stories.replay()["launches"] == 2
    run(launcher, env={"CUPATCH_RECORD": stories.file})
    assert stories.replay()["launches"] == 0
