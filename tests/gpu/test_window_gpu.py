"""Windows on a GPU. REPLAYS=10 replays each of a real program that many times."""

import json
import sys

import pytest

from support import FIXTURES, cupatch, patch, require_package, run, stripped
from support.finding import (
    OLD_OBJECTS,
    Job,
    assert_replays,
    check_late_fault,
    check_old_objects,
    record_searched,
)
from support.generated import UNSUPPORTED, Trial, assert_windows_hold, generator
from support.memory import MIB
from support.programs import cuda_program
from support.running import run_in


@pytest.fixture
def job(tmp_path):
    return Job(Job.patched("windowed", tmp_path, on_gpu=True), tmp_path, on_gpu=True)


def test_what_was_made_long_before_is_there(job):
    check_old_objects(
        job, " ".join(each for each in OLD_OBJECTS if each != "helper"), ARENA_MIB=1024
    )
    assert (job.folder / "run.rec").stat().st_size < 4 * MIB


def test_another_thread_may_be_sending_work(job):
    check_old_objects(job, "helper")


@pytest.mark.parametrize("seed", range(2))
def test_a_window_in_a_random_program_replays_equal(seed, tmp_path):
    trial = Trial(seed, without=(*UNSUPPORTED, "host_nodes", "resets"), on_gpu=True)
    assert assert_windows_hold(trial, patch(generator(on_gpu=True), tmp_path), tmp_path) > 0


@pytest.mark.parametrize("scene", ["everything", "managed", "graph", "loop", "textures"])
def test_the_second_half_of_a_stripped_program_replays(scene, tmp_path):
    app, file = patch(stripped(cuda_program("recorded")), tmp_path), tmp_path / "run.rec"
    output = run(app, scene, env={"CUPATCH_RECORD": file}).stdout
    launches = json.loads(cupatch("replay", file, "--list", "--json").stdout)["launches"]
    window = {"CUPATCH_RECORD": file, "CUPATCH_RECORD_WINDOW": f"launch:{launches // 2 + 1}-"}
    assert run(app, scene, env=window).stdout == output
    assert_replays(file)


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("transformer", {}),
        ("decode", {}),
        ("convnet", {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}),
    ],
    ids=["transformer", "decode", "convnet-expandable"],
)
def test_two_late_steps_replay_bit_for_bit(name, env, tmp_path):
    file = record_searched(tmp_path, name, 60, "--window", "range:step:57-58", **env)
    assert cupatch("replay", file, "--list").stdout.count("begin range step") == 2
    assert_replays(file)


def test_two_steps_of_jax_replay_without_its_arena(tmp_path):
    require_package("jax")
    command = (sys.executable, FIXTURES / "python/jax_training.py", "now")
    env = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.1", "XLA_FLAGS": "--xla_gpu_autotune_level=0"}
    run_in(tmp_path, "--record", "run.rec", "--window", "file:now", *command, env=env)
    assert (tmp_path / "run.rec").stat().st_size < 100 * MIB
    assert_replays(tmp_path / "run.rec")


def test_a_fault_that_the_program_meets_only_later_is_there(tmp_path):
    check_late_fault(tmp_path, on_gpu=True)
