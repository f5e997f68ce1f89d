"""cuda-gdb on a program that compiles its kernel with NVRTC, and asks for no debug information."""

import re

import pytest

from support import patch, require_program, run
from support.programs import cuda_program

# On a busy GPU, cuda-gdb now and then hangs at `continue`.
pytestmark = pytest.mark.usefixtures("gpu_alone")

LINE = "4\t    *out = twice(seed) + 2;"


def debug(program, route, env=None):
    commands = ("set cuda break_on_launch application", "run", "frame", "print seed", "continue")
    script = [word for command in commands for word in ("-ex", command)]
    debugger = (require_program("cuda-gdb"), "-nx", "-batch", *script, "--args")
    output = run(*debugger, program, route, env=env).stdout
    assert "<<<(1,1,1),(1,1,1)>>>" in output
    assert "the answer is 42" in output
    return output


def test_the_unpatched_program_shows_only_an_address(tmp_path):
    output = debug(cuda_program("nvrtc_launch", "-lnvrtc"), "ptx")
    assert re.search(r"0x[0-9a-f]+ in generated", output)
    assert "twice(seed)" not in output


@pytest.mark.parametrize(
    ("level", "route"),
    [("full", "ptx"), ("full", "cubin"), ("full", "library"), ("full", "link"), ("lines", "ptx")],
)
def test_the_patched_program_shows_file_line_and_text(tmp_path, level, route):
    patched = patch(cuda_program("nvrtc_launch", "-lnvrtc"), tmp_path)
    folder = tmp_path / "sources"
    output = debug(patched, route, {"CUPATCH_SOURCES": folder, "CUPATCH_DEBUG_INFO": level})
    (source,) = folder.glob("*.cu")
    number = int(re.search(rf"{source.name}:(\d+)", output)[1])
    assert f"{number}\t{source.read_text().splitlines()[number - 1]}" in output
    if level == "full":
        assert LINE in output
        assert "$1 = 20" in output
