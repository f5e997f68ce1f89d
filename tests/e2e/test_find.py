"""`replay --find` and `diff` of recordings, on the test driver."""

import json
import re
import shlex

import pytest

from support import FIXTURES, cupatch, patch, run, toolkit
from support.blocks import stand_in_torch
from support.finding import NANS, Job, check_divergence, check_nan
from support.generated import UNSUPPORTED, Trial, assert_nothing_is_found, generator
from support.sharing import Stories
from support.watching import line_of

pytestmark = pytest.mark.toolkit

IN_GRAPH = "capture {} graph"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return Job.patched("culprits", tmp_path_factory.mktemp("app"))


@pytest.fixture
def job(app, tmp_path):
    return Job(app, tmp_path)


def with_tensors():
    return {"TORCH": stand_in_torch(), "CUPATCH_STACKS": 1}


def test_the_probes_and_the_programs_kernels_assemble(job):
    job.record("healthy")
    job.replay("--find", "nan", TEST_DRIVER_FOLDER=job.folder)
    for image in ("module0", "module1"):
        (job.folder / "k.ptx").write_bytes((job.folder / image).read_bytes().rstrip(b"\0"))
        run(toolkit() / "bin/ptxas", "-arch=sm_90", "k.ptx", cwd=job.folder)


# ---- Divergence ----


@pytest.mark.parametrize("where", ["{}", IN_GRAPH, "healthy other_stream {}"])
@pytest.mark.parametrize("story", ["varies", "varies_unseen"])
def test_the_launch_that_varies_is_named_long_before_the_readback(job, story, where):
    found = check_divergence(job, where.format(f"healthy {story} healthy healthy") + " read")
    assert found["block"]["bytes"] == 4099
    assert found["block"].get("parameter") == (1 if story == "varies" else None)


def test_so_is_one_whose_result_only_a_readback_meets(job):
    check_divergence(job, "healthy varies_unseen read")


def test_a_finding_has_its_line_and_a_command_that_works(job):
    name = "it's $(here).rec"
    [culprit] = job.blamed("healthy varies healthy", file=name, CUPATCH_STACKS=1)
    launch, memory, command, _ = job.text(
        "replay", name, "--find", "divergence", status=1
    ).splitlines()
    source = FIXTURES / "objects/culprits.c"
    place = rf"\S*culprits.c:{line_of('cuLaunchKernel', source)} in launch\(\)"
    assert re.fullmatch(
        rf"equal inputs first give other results in launch {culprit}: store_time, from {place}",
        launch,
    )
    origin = rf"\S*culprits.c:{line_of('cuMemAlloc(&buffer', source)} "
    assert re.search(rf"4.0 KiB at 0x\w+, parameter 1, allocated at {origin}", memory)
    job.text(*shlex.split(command)[1:], status=1)
    assert "launch 1: store_time" in job.text("replay", f"launch{culprit}.rec", "--list")


def test_all_lists_the_later_ones_and_not_those_that_only_hand_it_on(job):
    culprits = job.blamed("varies healthy varies healthy varies")
    result = job.replay("--find", "divergence", "--all", status=1)
    assert [each["launch"] for each in (result["found"], *result["later"])] == culprits


def test_a_healthy_run_has_no_culprit_in_as_many_passes_as_are_asked_for(job):
    job.record("healthy nan_32 capture healthy graph read")
    result = job.replay("--find", "divergence", "--repeat", 5)
    assert (result["found"], result["inputs_differ"], result["passes"]) == (None, None, 5)
    assert (result["launches"], result["compared"]) == (7, True)


def test_streams_that_share_an_allocation_raise_no_alarm(job):
    job.record("side_by_side read")
    assert job.replay("--find", "divergence", TEST_DRIVER_LAG=5)["found"] is None


def test_passes_that_agree_only_with_each_other_do_not_pass(job):
    job.record("healthy read")
    text = job.text("replay", "run.rec", "--find", "divergence", status=1, TEST_DRIVER_SKEW=1)
    assert "results differ from the recorded ones" in text


def test_a_tensor_is_probed_without_its_segment(job):
    [culprit] = job.blamed("tensors healthy varies healthy", **with_tensors())
    found = job.replay("--find", "divergence", status=1)["found"]
    assert (found["launch"], found["block"]["bytes"]) == (culprit, 4096)


def test_a_node_is_probed_where_its_tensor_was(job):
    [culprit] = job.blamed("tensors capture healthy varies free_tensor graph", **with_tensors())
    assert job.replay("--find", "divergence", status=1)["found"]["launch"] == culprit


def test_a_window_has_the_tensors_that_were_alive(job):
    job.record("tensors healthy varies healthy", "launch:5-", **with_tensors())
    found = job.replay("--find", "divergence", status=1)["found"]
    assert (found["launch"], found["block"]["bytes"]) == (1, 4096)


def test_a_graph_that_cannot_be_opened_is_named_whole(job):
    job.record("healthy capture healthy host_node varies graph healthy")
    found = job.replay("--find", "divergence", status=1)["found"]
    assert (found["launch"], found["last_launch"], found["kernel"]) == (4, 8, None)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_raise_no_alarm(seed, tmp_path):
    trial = Trial(seed, ("", "5", "late")[seed % 3], (*UNSUPPORTED, "wait_value", "value_gates"))
    assert_nothing_is_found(trial, patch(generator(), tmp_path), tmp_path)


# ---- NaNs ----


@pytest.mark.parametrize("where", ["{}", IN_GRAPH])
@pytest.mark.parametrize("story", NANS)
def test_the_launch_that_makes_a_nan_is_named_among_look_alikes(job, story, where):
    check_nan(job, story, where)


def test_all_lists_later_nans_and_not_those_that_spread(job):
    culprits = job.blamed("nan_32 spread fresh nan_16 fresh nan_64")
    result = job.replay("--find", "nan", "--all", status=1)
    assert [each["launch"] for each in (result["found"], *result["later"])] == culprits
    assert (
        job.text("replay", "run.rec", "--find", "nan", "--all", status=1).count("cupatch extract")
        == 3
    )


def test_a_nan_from_the_host_blames_no_launch_but_is_told_of(job):
    job.record("healthy upload_nan spread")
    result = job.replay("--find", "nan")
    assert (result["found"], result["inputs_had_nans"]["launch"]) == (None, 4)
    assert result["inputs_had_nans"]["block"]["parameter"] == 2


def test_so_is_one_that_is_only_kept(job):
    job.record("healthy upload_made_nan healthy")
    result = job.replay("--find", "nan")
    assert (result["found"], result["inputs_had_nans"]["launch"]) == (None, 4)


def test_look_alikes_that_a_launch_wrote_are_no_such_nans(job):
    job.record("look_alikes int_max healthy")
    assert job.replay("--find", "nan")["inputs_had_nans"] is None


def test_a_part_of_an_address_is_no_nan(job):
    [culprit] = job.blamed("upload_address nan_16")
    assert job.replay("--find", "nan", status=1)["found"]["launch"] == culprit


def test_a_run_that_varies_and_has_no_nan_passes(job):
    job.record("look_alikes varies read")
    result = job.replay("--find", "nan")
    assert (result["found"], result["different"]) == (None, 1)


def test_a_nan_is_found_in_a_run_that_ends_in_a_fault(job):
    [culprit] = job.blamed("healthy nan_32 fault")
    assert job.replay("--find", "nan", status=1)["found"]["launch"] == culprit


def test_a_nan_in_another_tensor_of_the_segment_is_no_input(job):
    [culprit] = job.blamed("tensors upload_nan fresh nan_32", **with_tensors())
    found = job.replay("--find", "nan", status=1)["found"]
    assert (found["launch"], found["suspect"]) == (culprit, False)


def test_nor_is_one_that_an_earlier_tensor_left_in_the_output(job):
    [culprit] = job.blamed("tensors leave_nan nan_32", **with_tensors())
    assert job.replay("--find", "nan", status=1)["found"]["launch"] == culprit


def test_without_blocks_it_makes_the_launch_a_suspect(job):
    [culprit] = job.blamed("tensors upload_nan fresh nan_32", TORCH=stand_in_torch())
    found = job.replay("--find", "nan", status=1)["found"]
    assert (found["launch"], found["suspect"]) == (culprit, True)


# ---- Two recordings ----


def diff(job, first, second, status=1, **env):
    job.record(first, file="a.rec")
    job.record(second, file="b.rec", **env)
    return json.loads(job.text("diff", "a.rec", "b.rec", "--json", status=status))


def test_two_runs_of_one_program_are_alike(job):
    result = diff(job, *["healthy nan_32 capture healthy graph read"] * 2, status=0)
    assert (result["found"], result["inputs_differ"], result["parting"]) == (None, None, [])
    assert (result["compared"], result["launches"]) == (True, 7)


def test_the_kernel_that_was_changed_is_named(job):
    (job.folder / "swap").mkdir()
    Stories(job.app, job.folder / "swap", {}).kernel("add_direct", 5)
    result = diff(job, *["nan_32 fresh healthy read"] * 2, CUPATCH_SWAP="swap")
    assert (result["found"]["launch"], result["found"]["kernel"]) == (2, "add_direct")
    assert result["inputs_differ"]["launch"] == 3


def test_other_data_is_told_from_another_kernel(job):
    result = diff(job, "healthy healthy", "healthy other_upload healthy")
    assert (result["found"], result["inputs_differ"]["launch"]) == (None, 4)
    assert "inputs first differ in launch 4: add_direct" in job.text(
        "diff", "a.rec", "b.rec", status=1
    )


@pytest.mark.parametrize("story", ["other_number", "other_offset"])
def test_so_is_another_parameter(job, story):
    result = diff(job, *[f"healthy {story}"] * 2, OTHER=1)
    assert (result["found"], result["inputs_differ"]["launch"]) == (None, 4)


def test_a_kernel_on_another_grid_is_only_a_suspect(job):
    result = diff(job, *["other_grid varies"] * 2, OTHER=1)
    assert result["found"]["suspect"]


def test_results_that_no_launch_is_given_are_compared_too(job):
    result = diff(job, "healthy read fresh read", "healthy read fresh other_upload read")
    assert (result["found"], result["inputs_differ"]) == (None, None)
    assert result["readback_differs"]["after_launch"] == 3
    assert "results first differ in a readback after launch 3: 16 B" in job.text(
        "diff", "a.rec", "b.rec", status=1
    )


def test_more_readbacks_and_other_addresses_in_them_are_no_difference(job):
    diff(
        job,
        "upload_address healthy read read healthy read",
        "upload_address healthy read healthy read",
        status=0,
    )


@pytest.mark.parametrize(
    ("first", "second", "kernels"),
    [
        ("healthy healthy", "healthy nan_untyped", ["add_direct", "store_word"]),
        ("healthy", "healthy healthy", [None, "add_direct"]),
        ("healthy healthy", "healthy", ["add_direct", None]),
    ],
)
def test_runs_that_launch_other_kernels_part(job, first, second, kernels):
    result = diff(job, first, second)
    assert [each and each["kernel"] for each in result["parting"]] == kernels
    assert result["launches"] == 3


# ---- Refusals ----


@pytest.mark.parametrize(
    ("stories", "words", "cause"),
    [
        ("healthy", "replay run.rec --find nans", "use divergence or nan"),
        ("healthy", "replay run.rec --all", "add --find"),
        ("healthy", "replay run.rec --find nan --list", "does not work with --list"),
        ("healthy", "replay run.rec --find nan --repeat 2", "leave out --repeat"),
        ("healthy", "replay run.rec --find divergence --repeat 1", "2 or more"),
        ("healthy fault", "replay run.rec --find divergence", "ends in a fault"),
        ("healthy wait_for_word", "replay run.rec --find nan", "waits for a word of memory"),
        ("healthy", "diff run.rec missing.rec", "missing.rec: No such file"),
        ("healthy", "diff run.rec empty.rec", "empty.rec: the file is empty"),
        ("healthy", "diff run.rec run.rec --filter cu*", "--filter is for traces"),
        ("healthy", "diff a.trace b.trace --json", "are for two recordings"),
        ("read", "diff run.rec run.rec", "nothing can be compared"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(job, stories, words, cause):
    job.record(stories)
    (job.folder / "empty.rec").touch()
    assert cause in cupatch(*words.split(), status=2, env=job.env, cwd=job.folder).stderr
