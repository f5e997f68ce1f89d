"""CUPATCH_RECORD_WINDOW on the test driver."""

import re
import shlex
import signal

import pytest

from support import cupatch, patch, run
from support.finding import OLD_OBJECTS, Job, check_late_fault, check_old_objects, launches_by_range
from support.generated import UNSUPPORTED, Trial, assert_windows_hold, generator
from support.graphs import STORIES, stories, sums
from support.memory import MIB
from support.objects import SKEW, objects_program, replacement
from support.running import messages, run_in
from support.snippets import hook_library
from support.traces import totals
from support.watching import faulting_program

pytestmark = pytest.mark.toolkit


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return Job.patched("windowed", tmp_path_factory.mktemp("app"))


@pytest.fixture
def job(app, tmp_path):
    return Job(app, tmp_path)


def first_launch(job, file="run.rec"):
    listing = job.text("replay", file, "--list")
    return int(re.match(r"a window, whose launch 1 is launch (\d+) of the run", listing)[1])


# ---- What it holds ----


@pytest.mark.parametrize("made", OLD_OBJECTS)
def test_what_was_made_long_before_is_there(job, made):
    check_old_objects(job, made, TEST_DRIVER_LAG="late")


def test_a_fault_that_the_program_meets_only_later_is_there(tmp_path):
    check_late_fault(tmp_path)


def test_it_works_beside_the_other_tools(job):
    tools = {
        "LOG": "log",
        "TRACE": "trace",
        "GPU_TIME": 1,
        "STACKS": 1,
        "WATCH": "1h",
        "MEMORY_LIMIT": "1G",
        "DEVICE_HEAP": "16M",
    }
    check_old_objects(
        job, "arena graph", **{f"CUPATCH_{name}": value for name, value in tools.items()}
    )
    assert totals(job.folder / "trace")["ranges"]["step"]["count"] == 10
    assert "cuCtxSetLimit" in job.text("replay", "run.rec", "--list")


def test_mapped_memory_is_saved_before_it_moves(job):
    """Only a GPU keeps the contents from one mapping to the next."""
    job.record("mapping steps", "range:step:4")
    listing = job.text("replay", "run.rec", "--list")
    address = re.search(r"at (0x\w+), mapped memory", listing)[1]
    assert re.search(rf"\n(restore .* at {address}|clear 2.0 MiB)\n(.*\n)?cuMemUnmap", listing)


SLOW_HELPER = """
    #include <sys/syscall.h>
    #include <unistd.h>
    static bool wants(void *context, const struct cupatch_function *function) {
        return function->flags & CUPATCH_LAUNCH;
    }
    static void enter(void *context, struct cupatch_call *call) {
        if (syscall(SYS_gettid) != getpid()) usleep(10000);
    }
    CUPATCH_START {
        struct cupatch_observer slow = {.place = CUPATCH_INSIDE, .wants = wants, .enter = enter};
        return cupatch_observe(&slow) ? NULL : "refused";
    }
"""


def test_it_waits_for_a_launch_that_another_thread_has_begun(job):
    job.record("helper steps", "range:step:4", CUPATCH_HOOKS=hook_library(SLOW_HELPER))
    assert job.replay()["readbacks"] > 2


def test_a_wrong_result_in_a_window_is_caught(job):
    job.record("graph steps", "launch:7-")
    assert job.replay(status=1, TEST_DRIVER_SKEW=1)["different"] == 3


def test_memory_that_it_cannot_reach_stays_out_and_so_do_zeros(job):
    job.record("unused arena steps", "launch:7-")
    assert MIB // 2 < (job.folder / "run.rec").stat().st_size < 1.2 * MIB
    listing = job.text("replay", "run.rec", "--list")
    assert "clear 14.0 MiB" in listing
    assert "allocate 4.0 MiB" not in listing


def test_memory_behind_a_pointer_that_it_cannot_see_is_kept_if_small_or_asked_for(job):
    for size, setting in ((64, 0), (4096, 1)):
        job.record("hidden steps", "launch:7-", HIDDEN_KIB=size, CUPATCH_RECORD_UNREACHED=setting)
        assert job.replay()["launches"] == 4
    job.record("hidden steps", "launch:7-", HIDDEN_KIB=4096)
    assert "CUPATCH_RECORD_UNREACHED=1" in job.text("replay", "run.rec", status=1)


@pytest.mark.parametrize("seed", range(6))
def test_windows_in_random_programs_replay_equal(seed, tmp_path):
    trial = Trial(seed, ("", "5", "late")[seed % 3], without=(*UNSUPPORTED, "host_nodes"))
    assert assert_windows_hold(trial, patch(generator(), tmp_path), tmp_path) > 0


CANNOT_BE_LISTED = {
    "conditional": "has a conditional node",
    "device-updatable": "set by the device",
    "host-captured": "has a host node",
    "host-built": "has a host node",
    "reordered": "built in another order",
}


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    return patch(objects_program("graphs"), tmp_path_factory.mktemp("graphs"))


@pytest.mark.parametrize("story", stories(without=[]))
def test_the_last_launch_of_each_kind_of_graph_replays_or_is_a_named_gap(graphs, story, tmp_path):
    job = Job(graphs, tmp_path)
    before = sum(len(each) - 1 for each in STORIES[story][:-1])
    done = job.record(story, f"launch:{before + 1}-")
    assert done.stdout == sums(story)
    if story in CANNOT_BE_LISTED:
        [gap] = job.replay(status=1)["gaps"]
        assert CANNOT_BE_LISTED[story] in gap
        assert gap in done.stderr
    else:
        assert job.replay("--min-readbacks", 1)["launches"] == len(STORIES[story][-1]) - 1


def test_it_holds_the_kernels_that_were_swapped_in_before_it(graphs, tmp_path):
    (tmp_path / "swap").mkdir()
    (tmp_path / "swap/add.ptx").write_text(replacement("add"))
    job = Job(graphs, tmp_path)
    assert job.record("captured", "launch:7-", CUPATCH_SWAP="swap").stdout == sums(
        "captured", add=SKEW
    )
    assert job.replay("--min-readbacks", 1)["launches"] == 2


def test_a_launch_of_a_window_can_be_extracted(job):
    job.record("bias graph steps", "range:step:4")
    assert "all equal" in job.text("extract", "run.rec", "--launch", 3, "-o", "one.rec")


def test_what_reached_beyond_the_process_before_it_makes_it_incomplete(job):
    assert "cuIpcGetMemHandle" in job.record("share steps", "launch:3").stderr
    assert not job.replay(status=1)["complete"]


def test_the_list_has_ranges_and_source_lines(job):
    job.record("graph steps", "range:step:5", CUPATCH_STACKS=1)
    listing = job.text("replay", "run.rec", "--list")
    assert launches_by_range(listing) == [("step", [1, 2, 3]), ("add", [1])]
    assert (
        len(re.findall(r"launch \d: add\(.*<<<1, 1>>>.*, from \S*adding.h:\d+ in add", listing))
        == 3
    )


# ---- When it opens ----


@pytest.mark.parametrize(
    ("window", "first", "count"),
    [
        ("launch:3-5", 3, 3),
        ("launch:4", 4, 1),
        ("launch:1-2", 1, 2),
        ("launch:9-", 9, 2),
        ("launch:9-40,000", 9, 2),
        (' "Launch: 3 - 5"\r', 3, 3),
        ("range:step", 1, 1),
        ("range:step:7", 7, 1),
        ("range:'step':7", 7, 1),
        ("range:add:2-4", 2, 3),
    ],
)
def test_it_has_the_launches_that_its_rule_names(job, window, first, count):
    job.record("steps steps", window)
    assert (first_launch(job), job.replay()["launches"]) == (first, count)


def test_it_has_the_readback_behind_its_last_launch(job):
    job.record("steps", "launch:2-3")
    assert job.replay()["readbacks"] == 2


def test_it_opens_before_the_graph_that_has_its_first_launch(job):
    job.record("graph steps", "launch:6")
    assert (first_launch(job), job.replay()["launches"]) == (5, 2)


@pytest.mark.parametrize(
    ("window", "on", "off"),
    [
        ("profiler", "start", "stop"),
        ("file:now", "touch", "untouch"),
        ('file:"now"', "touch", "untouch"),
    ],
)
def test_it_can_open_more_than_once_each_time_in_a_file_of_its_own(job, window, on, off):
    made = "bias arena mapping textures graph"
    done = job.record(
        f"{made} steps {on} step {off} steps {on} step step {off} step {on} step", window
    )
    files = ["run.rec", "run.2.rec", "run.3.rec"]
    assert [line.split(": ")[1] for line in messages(done)] == [
        str(job.folder / each) for each in files
    ]
    assert [first_launch(job, each) for each in files] == [31, 67, 85]
    assert [job.replay(file=each)["launches"] for each in files] == [6, 12, 6]


def test_it_waits_for_the_end_of_a_capture(job):
    job.record("steps start_in_capture step", "profiler")
    assert (first_launch(job), job.replay()["launches"]) == (6, 2)


def test_work_that_waits_for_the_host_only_puts_it_off(job):
    job.record("step start_behind_gate step", "profiler")
    assert (first_launch(job), job.replay()["launches"]) == (3, 1)


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ("launch:6-9", "the process made 5 launches"),
        ("range:step:6", "the process had 5 NVTX ranges named 'step'"),
        ("range:a:b", "the process had 0 NVTX ranges named 'a:b'; its first range is named 'step'"),
        ("profiler", "no CUDA call followed cudaProfilerStart"),
        ("file:now", "no CUDA call found the file /"),
    ],
)
def test_one_that_never_opens_is_reported_and_writes_nothing(job, window, cause):
    [message] = messages(job.record("steps", window))
    assert f"CUPATCH_RECORD_WINDOW never opened, so nothing was recorded: {cause}" in message
    assert not list(job.folder.iterdir())


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ("5000-5100", "use profiler, launch:"),
        ("launch:", "write it as launch:"),
        ("launch:1,5", "write it as launch:"),
        ("launch:99999999999999999999", "write it as launch:"),
        ("launch:0-5", "has the number 1"),
        ("launch:9-3", "would close before it opens"),
        ("range:", "write it as range:"),
        ("range:step:5x", "write it as range:"),
        ("range:step:", "write it as range:"),
        ("range:step:-3", "write it as range:"),
        ("file:", "name the file"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused_before_the_job_starts(window, cause, tmp_path):
    done = run_in(tmp_path, "--record", "run.rec", "--window", window, "echo", "ran", status=2)
    assert (cause in done.stderr, done.stdout) == (True, "")


@pytest.mark.parametrize("window", ["file:now", "file:'now'"])
def test_run_takes_a_window_whose_file_stays_where_it_was_named(job, window):
    (job.folder / "elsewhere").mkdir()
    (job.folder / "now").touch()
    command = f"cd elsewhere && exec {shlex.quote(str(faulting_program('windowed')))} steps"
    run_in(job.folder, "--record", "run.rec", "--window", window, "sh", "-c", command)
    assert job.replay()["launches"] == 5


def test_a_window_needs_a_recording(job):
    assert "add --record" in cupatch("run", "--window", "profiler", "true", status=2).stderr
    done = run(job.app, "step", env={"CUPATCH_RECORD_WINDOW": "profiler"})
    assert "set CUPATCH_RECORD too" in done.stderr


# ---- The job goes on ----


def test_a_full_disk_ends_the_recording_and_not_the_job(job):
    stories = "arena fill_disk steps start steps stop step"
    done = job.record(stories, "profiler")
    assert done.stdout == run(job.app, *stories.split()).stdout
    [message] = messages(done)
    assert "File too large; CUPATCH_RECORD stops here, and the program goes on" in message
    assert not job.replay(status=1)["complete"]


def test_it_needs_no_memory_of_the_device(job):
    job.record("arena step fill_device start step", "profiler", ARENA_MIB=256)
    assert job.replay()["launches"] == 3


def test_a_crash_leaves_all_that_came_before_it(job):
    job.record("arena steps start step crash", "profiler", status=-signal.SIGABRT)
    result = job.replay(status=1)
    assert (result["readbacks"], result["different"], result["complete"]) == (3, 0, False)


@pytest.mark.native("its memory is qemu's")
def test_memory_does_not_grow_before_it(job):
    done = job.record("textures graph long_run", "range:step:20000")
    assert int(done.stdout) < 2048
    assert job.replay()["launches"] == 3
