"""A recording loads each image as the program did: whole, and with its JIT options."""

import json

import pytest

from support import FIXTURES, compile_c, cupatch, patch, run
from support.machine import toolkit
from support.memory import cuda_headers

SECOND_FILE = "__device__ int other; __global__ void set_other() { other = 1; }\n"


def assert_replays(app, folder, *arguments):
    file = folder / "run.rec"
    done = run(patch(app, folder), *arguments, env={"CUPATCH_RECORD": file})
    assert (done.stdout, done.stderr) == (run(app, *arguments).stdout, "")
    result = json.loads(cupatch("replay", file, "--json").stdout)
    assert (result["different"], result["complete"]) == (0, True)
    assert min(result["launches"], result["readbacks"]) > 0
    return file


def test_a_program_that_the_driver_links_at_load_replays(tmp_path):
    """It is built for nvcc's default architecture, so a newer GPU links the parts' PTX."""
    (tmp_path / "second.cu").write_text(SECOND_FILE)
    sources = (tmp_path / "second.cu", FIXTURES / "programs/running_sum.cu")
    run(toolkit() / "bin/nvcc", "-rdc=true", *sources, "-o", tmp_path / "app", timeout=300)
    file = assert_replays(tmp_path / "app", tmp_path / "patched")
    cupatch("extract", file, "--launch", "2", "-o", tmp_path / "one.rec")


def test_options_that_override_a_launch_bound_are_given_again(tmp_path):
    stubs = f"-L{toolkit() / 'lib64/stubs'}"
    app = compile_c(FIXTURES / "programs/jit_options.c", cuda_headers(), stubs, "-lcuda")
    max_threads, override = "32=64", "33=1"
    if run(app, max_threads, override, status=None).returncode != 0:
        pytest.skip("this driver cannot override a PTX directive")
    assert_replays(app, tmp_path, max_threads, override)
