"""What `./run demo` shows once it has built cupatch."""

import os

from support import CUPATCH, FIXTURES, ROOT, require_program, run, toolkit


def demo(folder, env):
    return run(FIXTURES / "demo.sh", CUPATCH, folder, env=env)


def test_without_a_toolkit_the_demo_says_so_and_uses_the_test_driver(tmp_path):
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ("as", "bash", "cc", "dirname", "env", "ld", "mkdir"):
        (tools / name).symlink_to(require_program(name))
    result = demo(tmp_path, {"PATH": tools})
    assert "no CUDA Toolkit" in result.stdout
    assert result.stdout.endswith("1000 values went to the device and came back\n")
    assert "bytesize=4000) = CUDA_SUCCESS" in result.stderr
    assert "cuLaunchKernel(add(float*, int)<<<4, 256>>>" in result.stderr


def test_without_a_gpu_the_demo_runs_a_static_cudart_program_on_the_stand_in(tmp_path):
    path = f"{toolkit() / 'bin'}:{os.environ['PATH']}"
    result = demo(tmp_path, {"PATH": path, "CUDA_VISIBLE_DEVICES": ""})
    assert "no GPU" in result.stdout
    assert "static CUDA" in result.stdout
    assert result.stdout.endswith("the sum is 117, which is right\n")
    assert "\ncudaLaunchKernel(add(float**, float)<<<2, 32" in result.stderr


def test_an_unknown_command_gets_the_usage():
    result = run(ROOT / "run", "dmeo", status=2)
    assert (result.stdout, result.stderr) == ("", run(ROOT / "run", "--help").stdout)
    assert result.stderr.startswith("usage: ./run COMMAND")
