"""The recipes of docs/python.md, with ctypes and the test driver in place of PyTorch and a GPU."""

import shutil
import sys

import pytest

from support import SHARED, compile_c, driver_flags, driver_library, observe, read_stats, run
from support.manual import example_with, first_example, run_example
from support.programs import cuda_program
from support.venvs import make_venv, patch_interpreter

pytestmark = pytest.mark.native("Python is this machine's")

TRAIN = """
import ctypes, os, sys
driver = ctypes.CDLL("libcuda.so.1")
driver.cuInit(0)
for _ in range(int(os.environ.get("RANK", 0)) + 1):
    driver.cuCtxSynchronize()
print(sys.prefix)
"""
TRAIN_CALLS = {"cuInit": 1, "cuCtxSynchronize": 1}

# As torchrun does, it starts sys.executable once for each rank.
LAUNCHER = """
import os, subprocess, sys
for rank in "01":
    subprocess.run([sys.executable, *sys.argv[1:]], env=os.environ | {"RANK": rank}, check=True)
"""

COUNT_DEVICES = """
import ctypes
driver, number = ctypes.CDLL("libcuda.so.1"), ctypes.byref(ctypes.c_int())
driver.cuInit(0)
driver.cuDeviceGetCount(number)
driver.cuDeviceGet(number, 0)
"""

EXTENSION = """
    #include <test_driver.h>
    __attribute__((constructor)) static void start(void) { cuInit(0); }
    int step(void) { return cuStreamSynchronize(0); }
"""


@pytest.fixture
def venv(tmp_path):
    return make_venv(tmp_path / "venv")


@pytest.fixture
def env():
    return {"LD_LIBRARY_PATH": driver_library().parent}


def console_script(venv, name, text, interpreter="python3"):
    script = venv / name
    script.write_text(f"#!{venv / interpreter}\n{text}")
    script.chmod(0o755)
    return script


def switch_whole_venv(venv):
    """Runs the commands that the page gives, as they stand there."""
    commands = example_with("python.md", "ln -sf python.hooked")
    run("sh", "-ec", commands.replace(".venv/bin", str(venv)))


def test_a_patched_interpreter_keeps_its_venv_and_follows_ctypes(venv, env):
    seen = observe(patch_interpreter(venv), "-c", TRAIN, env=env)
    assert (seen.stdout, seen.stderr) == (f"{venv.parent}\n", "")
    assert seen.counts == TRAIN_CALLS


def test_a_library_loaded_later_is_followed_from_its_constructor_on(venv):
    library = compile_c(EXTENSION, *SHARED, *driver_flags(), name="extension.so")
    seen = observe(patch_interpreter(venv), "-c", f"import ctypes; ctypes.CDLL('{library}').step()")
    assert [call.name for call in seen.calls()] == ["cuInit", "cuStreamSynchronize"]


def test_a_console_script_is_covered_when_given_to_the_patched_interpreter(venv, env):
    python, script = patch_interpreter(venv), console_script(venv, "train", TRAIN)
    assert observe(script, env=env).counts == {}
    assert observe(python, script, env=env).counts == TRAIN_CALLS


@pytest.mark.parametrize("interpreter", ["python", "python3", f"python3.{sys.version_info.minor}"])
def test_a_switched_venv_covers_its_console_scripts(interpreter, venv, env):
    base = (venv / "python").resolve()
    base_bytes = base.read_bytes()
    patch_interpreter(venv)
    switch_whole_venv(venv)

    seen = observe(console_script(venv, "train", TRAIN, interpreter), env=env)
    assert (seen.stdout, seen.counts) == (f"{venv.parent}\n", TRAIN_CALLS)
    assert base.read_bytes() == base_bytes


def synchronizations_by_file(venv, launcher, env):
    stats = venv.parent / "stats"
    python = patch_interpreter(venv, "--set", f"CUPATCH_STATS={stats}/rank%r.json")
    run(python, console_script(venv, "launch", launcher), "-c", TRAIN, env=env)
    return {
        file.name: read_stats(file)["calls"].get("cuCtxSynchronize", {}).get("count")
        for file in stats.iterdir()
    }


def test_each_rank_of_a_launcher_leaves_a_file_and_the_launcher_none(venv, env):
    assert synchronizations_by_file(venv, LAUNCHER, env) == {"rank0.json": 1, "rank1.json": 2}


def test_a_launcher_that_only_registers_kernels_does_not_take_the_file_of_rank_0(venv, env):
    """torchrun imports torch, whose libraries register their kernels as they load."""
    library = cuda_program("add", "-shared", "-Xcompiler", "-fPIC", "--cudart", "shared")
    launcher = f"import ctypes; ctypes.CDLL('{library}')\n{LAUNCHER}"
    assert synchronizations_by_file(venv, launcher, env) == {"rank0.json": 1, "rank1.json": 2}


def test_a_launcher_that_counts_the_devices_does_not_take_the_file_of_rank_0(venv, env):
    """torchrun asks whether CUDA is available before it starts its workers."""
    files = synchronizations_by_file(venv, COUNT_DEVICES + LAUNCHER, env)
    assert (files["rank0.json"], files["rank1.json"]) == (1, 2)


@pytest.fixture
def project(tmp_path):
    """A folder as the page's commands expect it."""
    venv = make_venv(tmp_path / ".venv")
    (tmp_path / "train.py").write_text(TRAIN)
    for name in ("accelerate", "torchrun"):
        console_script(venv, name, f"import sys; del sys.argv[1]\n{LAUNCHER}")
    return tmp_path


def test_the_pages_commands_cover_a_script_and_its_launchers(project, env):
    assert "cuCtxSynchronize" in run_example(first_example("python.md"), project, env).stderr
    logged = env | {"CUPATCH_LOG": "stderr"}
    log = run_example(example_with("python.md", "accelerate"), project, logged).stderr
    assert log.count("cuCtxSynchronize") == 3
    run_example(example_with("python.md", "torchrun"), project, env)
    assert read_stats(project / "stats/rank1.json")["calls"]["cuCtxSynchronize"]["count"] == 2


def test_the_pages_stored_setting_needs_no_environment(project, env):
    commands = example_with("python.md", "/scratch").replace("/scratch", str(project))
    run_example(commands + ".venv/bin/python.hooked train.py", project, env)
    [stats] = project.glob("stats/*-0.json")
    assert read_stats(stats)["calls"]["cuInit"]["count"] == 1


def test_the_pages_link_to_a_patched_base_interpreter_keeps_the_venv(project, env):
    """The base is a copy, since the commands write beside it."""
    python = project / ".venv/bin/python"
    base = shutil.copy(python, project / "base")
    python.unlink()
    python.symlink_to(base)
    run_example(example_with("python.md", "realpath"), project)
    seen = observe(f"{python}.hooked", project / "train.py", env=env)
    assert (seen.stdout, seen.counts) == (f"{project / '.venv'}\n", TRAIN_CALLS)
