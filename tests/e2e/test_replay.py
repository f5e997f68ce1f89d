"""Recording and replay, on the test driver's computing kernels."""

import json
import os
import signal

import pytest

from support import CUPATCH, FIXTURES, compile_c, cupatch, driver_flags, driver_library, patch, run
from support.manual import first_example

IMAGE = ".version 8.0\n.target sm_50\n.entry %s(.param .u64 a, .param .%s b) {}\n%s"


@pytest.fixture(scope="module")
def driver():
    return driver_library()


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    plain = compile_c(FIXTURES / "replay/steps.c", *driver_flags())
    return patch(plain, tmp_path_factory.mktemp("app"))


@pytest.fixture
def record(app, tmp_path):
    def make(steps, status=0, **more):
        file = tmp_path / "run.rec"
        env = {"CUPATCH_RECORD": file, "TEST_DRIVER_UNCHECKED": 1, **more}
        make.done = run(app, *steps.split(), env=env, status=status)
        return file

    return make


@pytest.fixture
def command(driver):
    def start(*words, status=0, **env):
        return cupatch(*words, status=status, env={"LD_LIBRARY_PATH": driver.parent, **env})

    return start


@pytest.fixture
def replay(command):
    return lambda *words, **options: json.loads(
        command("replay", *words, "--json", **options).stdout
    )


def counts(result):
    return [result[key] for key in ("launches", "readbacks", "different", "complete")]


@pytest.mark.parametrize("taken", [None, "1"])
@pytest.mark.parametrize(
    ("steps", "launches", "readbacks"),
    [
        ("launch read clear launch later", 2, 2),
        ("variable launch read", 1, 1),
        ("wide read wide later", 18, 2),
        ("pinned launch read pinned launch read", 2, 4),
        ("many read", 2000, 1),
    ],
)
def test_a_run_replays_even_where_its_addresses_are_taken(
    steps, launches, readbacks, taken, app, record, replay
):
    result = replay(record(steps), TEST_DRIVER_TAKEN=taken)
    assert counts(result) == [launches, readbacks, 0, True]
    assert (record.done.stdout, record.done.stderr) == (run(app, *steps.split()).stdout, "")


def test_the_file_is_private_even_if_it_was_there(record, tmp_path):
    (tmp_path / "run.rec").touch(0o644)
    assert record("launch").stat().st_mode & 0o777 == 0o600


def test_a_built_graph_gets_the_host_memory_that_it_copies(record, command, tmp_path):
    file, log = record("graph"), tmp_path / "calls"
    assert "the host writes 4 B" in cupatch("replay", file, "--list").stdout
    command("replay", file, TEST_DRIVER_LOG=log)
    calls = [line.split()[0] for line in log.read_text().splitlines()]
    assert (calls.count("cuGraphAddMemcpyNode"), calls.count("cuGraphLaunch")) == (2, 1)


def test_repeated_data_is_stored_once(record, replay):
    file = record("upload upload upload")
    assert 6 << 20 < file.stat().st_size < 7 << 20
    assert counts(replay(file)) == [0, 3, 0, True]


def test_the_list_needs_no_driver_and_has_only_images_that_were_used(record):
    text = cupatch("replay", record("launch launch read"), "--list").stdout
    assert "launch 2: add<<<1, 1>>>\n" in text
    assert text.count("load an image") == 1


@pytest.mark.parametrize("steps", ["read launch launch read", "pinned launch launch read"])
def test_the_first_difference_is_named_with_the_launches_before_it(steps, record, command):
    text = command("replay", record(steps), status=1, TEST_DRIVER_SKEW="0.01").stdout
    assert text.startswith("readback 2 differs first")
    assert "\n  launch 1: add\n" in text


@pytest.mark.parametrize(("tolerance", "status"), [("1e-3", 0), ("1e-5", 1), ("1e-3:f32", 0)])
def test_a_tolerance_is_relative(tolerance, status, record, replay):
    file = record("launch read")
    result = replay(file, "--tolerance", tolerance, status=status, TEST_DRIVER_SKEW="0.01")
    assert result["different"] == status


def test_a_killed_run_replays_to_its_last_call_but_is_no_success(record, replay):
    file = record("many read launch crash", status=-signal.SIGKILL)
    assert counts(replay(file, status=1)) == [2001, 1, 0, False]


@pytest.mark.parametrize("env", [{}, {"CUDA_LAUNCH_BLOCKING": 1, "TEST_DRIVER_BLOCKING": 1}])
def test_a_fault_happens_again_at_its_launch(env, record, replay):
    fault = replay(record("launch read fault", status=None, **env))["fault"]
    assert fault == {"error": "CUDA_ERROR_ILLEGAL_ADDRESS", "launch": 2, "kernel": "add"}


@pytest.mark.parametrize(
    ("step", "name"),
    [("ipc", "cuIpcGetMemHandle"), ("device", "second device"), ("unknown", "cuFutureFunction")],
)
def test_what_cannot_be_recorded_is_named_once_and_fails_the_replay(step, name, record, replay):
    result = replay(record(f"launch read {step} {step}"), status=1)
    assert record.done.stderr.count(name) == 1
    assert counts(result) == [1, 1, 0, False]
    assert name in result["gaps"][0]


def test_repeat_times_each_kernel(record, replay):
    row = replay(record("launch launch read"), "--repeat", "3")["kernels"]["add"]
    assert (row["launches"], row["mean_ns"]) == (2, pytest.approx(250, abs=1))


@pytest.mark.parametrize(("rest", "status"), [("", 0), (".entry wrong() {}", 1)])
def test_another_kernel_gets_the_variables_and_is_judged(rest, status, record, replay, tmp_path):
    (tmp_path / "k.ptx").write_text(IMAGE % ("add", "f32", rest))
    result = replay(
        record("variable pinned launch read"), "--kernel", tmp_path / "k.ptx", status=status
    )
    assert result["different"] == status
    assert result["kernels"]["add"]["recorded_mean_ns"] > 0


@pytest.mark.parametrize(
    ("name", "second", "cause"),
    [("other", "f32", "none of its kernels"), ("add", "u64", "the parameters differ")],
)
def test_a_kernel_that_cannot_stand_in_is_refused(name, second, cause, record, command, tmp_path):
    (tmp_path / "k.ptx").write_text(IMAGE % (name, second, ""))
    done = command("replay", record("launch read"), "--kernel", tmp_path / "k.ptx", status=2)
    assert cause in done.stderr


def test_an_extracted_launch_has_only_its_memory_and_replays_alone(
    record, command, replay, tmp_path
):
    file, one = record("upload launch launch launch"), tmp_path / "one.rec"
    command("extract", file, "--launch", "2", "-o", one)
    assert "has 3 launches" in command("extract", file, "--launch", "4", "-o", one, status=2).stderr
    file.unlink()
    assert one.stat().st_size < 1000
    assert counts(replay(one)) == [1, 2, 0, True]
    assert replay(one, status=1, TEST_DRIVER_SKEW="1")["different"] == 1


def test_too_little_memory_is_named(record, command):
    assert "too little GPU memory" in command("replay", record("huge"), status=2).stderr


@pytest.mark.parametrize("offset", [0, 8, 13, 20, 1000, 32800, 1 << 20, -1])
@pytest.mark.parametrize("options", [(), ("--list",)])
def test_a_damaged_byte_is_refused(offset, options, record, command):
    file = record("upload launch read")
    data = bytearray(file.read_bytes())
    data[offset] ^= 0x40
    file.write_bytes(data)
    assert command("replay", file, *options, status=2).stderr.startswith(f"cupatch: {file}: ")


def test_a_file_that_is_cut_short_is_no_success(record, replay):
    file = record("many read")
    file.write_bytes(file.read_bytes()[:-1])
    assert not replay(file, status=1)["complete"]


def test_a_killed_runs_newest_records_are_checked_too(record, command):
    file = record("launch read crash", status=-signal.SIGKILL)
    file.write_bytes(file.read_bytes().replace(b"add", b"adf"))
    assert "damaged" in command("replay", file, status=2).stderr


def test_bytes_after_the_end_are_refused(record, command):
    file = record("launch read")
    file.write_bytes(file.read_bytes() + b"x")
    assert "follow the recording's end" in command("replay", file, status=2).stderr


def test_a_pipe_is_refused_as_such(command, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in command("replay", tmp_path / "pipe", status=2).stderr


@pytest.mark.parametrize("step", ["words", "rows", "copy", "set-node", "copy-node"])
@pytest.mark.parametrize(
    ("fits", "leaves"),
    [
        ("", "stray"),
        ("variable", "variable 1073741824"),
        (f"mappings {4 << 20}", f"mappings {(4 << 20) + 4}"),
    ],
)
def test_copies_and_memsets_stay_in_the_recordings_memory(step, fits, leaves, record, command):
    command("replay", record(f"{fits} {step}"))
    assert "leaves the memory" in command("replay", record(f"{leaves} {step}"), status=2).stderr


@pytest.mark.parametrize(
    ("steps", "skew", "cause"),
    [
        ("launch launch read", "1", "readback 1 of the whole run, after this launch, differed"),
        ("launch read launch", "1", "readback 1 of the whole run, before this launch, differed"),
        ("launch launch ipc read", "1", "after this launch, differed"),
        ("launch ipc launch read", "0", "before this launch, cuIpcGetMemHandle"),
    ],
)
def test_an_extract_of_a_run_that_was_not_reproduced_never_passes(
    steps, skew, cause, record, command, replay, tmp_path
):
    one = tmp_path / "one.rec"
    words = ("extract", record(steps), "--launch", "2", "-o", one)
    assert cause in command(*words, status=1, TEST_DRIVER_SKEW=skew).stdout
    assert counts(replay(one, status=1, TEST_DRIVER_SKEW=skew)) == [1, 2, 0, False]


@pytest.mark.parametrize(
    ("steps", "confirmed"),
    [("launch read ipc", True), ("launch read fault", True), ("read launch", False)],
)
def test_extract_says_when_no_readback_confirms_the_launch(
    steps, confirmed, record, command, tmp_path
):
    done = command("extract", record(steps), "--launch", "1", "-o", tmp_path / "one.rec")
    assert ("no readback follows" not in done.stderr) == confirmed


def test_an_extracted_launch_keeps_its_fault(record, command, tmp_path):
    done = command("extract", record("launch fault"), "--launch", "2", "-o", tmp_path / "one.rec")
    assert "the recorded fault happened again" in done.stdout


def test_the_size_of_an_error_is_given(record, command, replay):
    file, skew = record("launch read"), {"TEST_DRIVER_SKEW": "1"}
    text = command("replay", file, "--tolerance", "0.1", **skew).stdout
    assert text.endswith("1 readback, within tolerance; the largest error is 0.01\n")
    assert replay(file, "--tolerance", "0.1", **skew)["largest_error"] == pytest.approx(0.01)
    assert "all equal" in command("replay", file, "--tolerance", "0.1").stdout
    text = command("replay", file, status=1, **skew).stdout
    assert "as f32, 100 and 101, an error of 0.01\n" in text
    first = replay(file, status=1, **skew)["first_difference"]
    assert (first["recorded"]["value"], first["replayed"]["value"]) == (100, 101)


@pytest.mark.parametrize("steps", ["launch", "read launch", "fault"])
def test_a_kernel_that_no_readback_judges_is_no_success(steps, record, command, tmp_path):
    (tmp_path / "k.ptx").write_text(IMAGE % ("add", "f32", ""))
    done = command("replay", record(steps), "--kernel", tmp_path / "k.ptx", status=1)
    assert "not judged" in done.stdout
    assert ("compares speed only" in done.stderr) == (steps == "fault")


def test_an_option_that_can_do_nothing_is_refused_or_explained(record, command):
    file = record("launch read fault")
    assert "--repeat ends at a fault" in command("replay", file, "--repeat", "3").stderr
    for option in ("--repeat", "--kernel", "--tolerance"):
        assert option in command("replay", file, "--list", option, "1", status=2).stderr


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("names", [("LOG", "RECORD"), ("STATS", "TRACE")])
def test_two_settings_cannot_name_one_file(names, exists, app, tmp_path):
    first, second = (f"CUPATCH_{name}" for name in names)
    if exists:
        (tmp_path / "out").touch()
    done = run(app, env={first: "./out", second: tmp_path / "out"}, cwd=tmp_path, status=2)
    assert first in done.stderr
    assert second in done.stderr
    run(app, env={"CUPATCH_LOG": "/dev/null", "CUPATCH_STATS": "/dev/null"})


@pytest.mark.native("a script executes the program")
def test_the_manuals_example_runs(app, driver, tmp_path):
    script = first_example("replay.md").replace("./app.hooked", f"{app} many read")
    (tmp_path / "tuned.ptx").write_text(IMAGE % ("add", "f32", ""))
    paths = {"PATH": f"{CUPATCH.parent}:/usr/bin:/bin", "LD_LIBRARY_PATH": driver.parent}
    result = run("bash", "-ec", script.replace("tuned.cu", "tuned.ptx"), env=paths, cwd=tmp_path)
    assert "one.rec: 1 launch" in result.stdout
