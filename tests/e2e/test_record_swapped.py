"""A recording that is made under CUPATCH_SWAP holds the kernels that ran."""

import pytest

from support import driver_calls, patch, run
from support.graphs import stories, sums
from support.objects import SKEW, objects_program, replacement
from support.replacing import ADD, CONSTANT, STATE, SWAPPED, Bench, record_swaps
from support.swapping import (
    adder,
    adding_source,
    codes_in,
    device_image,
    driver_loop,
    images_program,
    save,
)

pytestmark = pytest.mark.toolkit

NOT_SWAPPED = ["removed", "reordered"]
APART = ["device-updatable", "constant", "copies-constant", "sets-constant"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return patch(images_program(), tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    return patch(objects_program("graphs"), tmp_path_factory.mktemp("graphs"))


@pytest.fixture
def bench(program, tmp_path):
    return Bench(program, tmp_path)


@pytest.mark.parametrize("in_graph", [False, True], ids=["stream", "graph"])
@pytest.mark.parametrize("how", ["data", "library"])
@pytest.mark.parametrize("variable", [STATE, CONSTANT], ids=["state", "constant"])
def test_each_version_replays_with_the_programs_variables(bench, variable, how, in_graph):
    record_swaps(bench, variable, how, in_graph)
    bench.assert_equal("--repeat", 2)
    assert bench.replay(status=1, TEST_DRIVER_SKEW=1)["different"] == 5
    assert "shares the variable" in bench.command("replay", bench.recording, "--list").stdout


@pytest.mark.parametrize("variable", [STATE, CONSTANT], ids=["state", "constant"])
def test_a_swapped_launch_is_extracted_with_the_programs_variables(bench, variable):
    record_swaps(bench, variable, "library", in_graph=False)
    one = bench.folder / "one.rec"
    bench.command("extract", bench.recording, "--launch", "3", "-o", one)
    bench.assert_equal(file=one)


def test_an_old_version_stays_loaded_in_replay(bench):
    """Swapping may unload it before another thread's launch of it has been recorded."""
    record_swaps(bench, STATE, "data", in_graph=False)
    bench.assert_equal(TEST_DRIVER_LOG=bench.folder / "calls")
    calls = [call[0] for call in driver_calls(bench.folder / "calls")]
    assert "cuLaunchKernelEx" not in calls[calls.index("cuModuleUnload") :]


def test_a_variable_that_the_program_never_asks_for_is_shared(bench):
    variable = ("namespace { __device__ float state = 5; }", "state++")
    save(bench.folder / "swap/add.cu", adding_source(*variable, 100))
    with bench.record() as job:
        assert job.ask("launch", job.load(bench.image(adding_source(*variable))), ADD) == 106
        assert job.message() == SWAPPED
    bench.assert_equal()


def test_a_graph_that_writes_a_constant_replays(bench):
    save(bench.folder / "swap/add.cu", adding_source(CONSTANT, "bias", 100))
    with bench.record() as job:
        job.ask("capture-memset", job.load(bench.image(adding_source(CONSTANT, "bias"))), ADD)
        assert (job.ask("graph"), job.message()) == (133, SWAPPED)
    bench.assert_equal()


@pytest.mark.parametrize("story", stories(without=APART))
def test_every_kind_of_graph_replays_with_its_swapped_nodes(graphs, tmp_path, story):
    bench = Bench(graphs, tmp_path)
    save(tmp_path / "swap/add.ptx", replacement("add"))
    env = {"CUPATCH_SWAP": tmp_path / "swap", "CUPATCH_RECORD": bench.recording}
    assert run(graphs, story, env=env).stdout == sums(story, add=SKEW * (story not in NOT_SWAPPED))
    bench.assert_equal()


def test_a_source_graph_is_destroyed_with_its_last_executable(graphs, tmp_path):
    bench = Bench(graphs, tmp_path)
    env = {"CUPATCH_SWAP": tmp_path / "swap", "CUPATCH_RECORD": bench.recording}
    run(graphs, "outlived", env=env)
    listing = bench.command("replay", bench.recording, "--list").stdout
    assert listing.index("cuGraphDestroy") > listing.index("launch 1")


def test_another_kernel_can_be_tried_in_place_of_a_swapped_one(bench):
    record_swaps(bench, STATE, "data", in_graph=False)
    same = adding_source(STATE, "bias", 200)
    refusal = bench.command("replay", bench.recording, *bench.kernel("k.cu", same), status=2)
    _, first, second = codes_in(refusal.stderr)
    bench.assert_equal(*bench.kernel(f"k@{second}.cu", same))
    assert bench.replay(*bench.kernel(f"k@{first}.cu", same), status=1)["different"] == 2


def test_a_file_that_is_refused_leaves_no_trace(bench):
    with bench.record() as job:
        job.ask("launch", job.load(adder(7)), ADD)
        assert "keep running" in job.save("add.cu", adding_source("", "oops"))
        assert job.ask("launch", 0, ADD) == 8
    bench.assert_equal()


def test_threads_may_launch_while_versions_come_and_go(tmp_path):
    bench = Bench(patch(driver_loop(), tmp_path), tmp_path)
    cubin = device_image("__global__ void step(int *, int) {}", "-cubin", "-arch=sm_90")
    with bench.record() as job:
        job.ask("launch", "_Z4stepPii")
        job.ask("crowd", "_Z4stepPii", 3)
        for i in range(8):
            assert "swapped in" in job.save("step.cubin", cubin + bytes(i))
        assert job.ask("crowd", "_Z4stepPii", 0) == 0
    assert bench.replay()["complete"]
