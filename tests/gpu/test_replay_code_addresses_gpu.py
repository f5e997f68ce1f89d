"""A program that passes a device function's address on replays equal, or is marked incomplete."""

import json

import pytest

from support import FIXTURES, compile_cuda, cupatch, patch, run


@pytest.mark.parametrize(
    ("flags", "complete"),
    [((), True), (("-G",), False), (("-rdc=true",), False)],
    ids=["whole", "debug", "rdc"],
)
def test_the_kernel_is_not_blamed_for_a_code_address(flags, complete, tmp_path):
    app = patch(compile_cuda(FIXTURES / "programs/function_pointers.cu", *flags), tmp_path)
    file = tmp_path / "run.rec"
    done = run(app, "pointer", env={"CUPATCH_RECORD": file})
    assert done.stdout == "0 6\n"
    assert ("code address from the variable chosen" in done.stderr) != complete
    result = json.loads(cupatch("replay", file, "--json", status=int(not complete)).stdout)
    assert result["complete"] == complete
