"""Shims under the real cudart, whose <<<>>> passes a handle since CUDA 13."""

import pytest

from support import patch, run
from support.launch_shims import EXPECTED, naming_shim
from support.programs import PER_THREAD, cuda_program


@pytest.mark.parametrize("flags", EXPECTED)
@pytest.mark.parametrize("build", [(), ("--cudart", "shared")], ids=["static", "shared"])
def test_a_shim_sees_each_launch_once_and_by_its_registered_stub(tmp_path, flags, build):
    app = patch(cuda_program("running_sum", *build), tmp_path, "--hook", naming_shim(flags))
    assert run(app).stdout == EXPECTED[flags]


def test_the_same_with_per_thread_streams(tmp_path):
    app = patch(
        cuda_program("running_sum", *PER_THREAD), tmp_path, "--hook", naming_shim("-DPLAIN")
    )
    assert run(app).stdout == EXPECTED["-DPLAIN"]
