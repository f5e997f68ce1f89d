"""Standalone files with a real cudart and driver."""

import re
import shutil
import sys

from support import (
    FIXTURES,
    SHARED,
    compile_c,
    compile_cuda,
    observe,
    require_package,
    run,
    stripped,
    toolkit,
)
from support.programs import cuda_program
from support.rewriting import names_in
from support.standalone import NO_ENVIRONMENT, OPEN_AND_REMOVE, standalone
from support.venvs import make_venv, patch_interpreter

WORK = """
    __global__ void fill(int *value) { *value = 42; }
    extern "C" int work() {
        int *value, result = 0;
        cudaMalloc(&value, sizeof *value);
        fill<<<1, 1>>>(value);
        cudaMemcpy(&result, value, sizeof result, cudaMemcpyDeviceToHost);
        return result;
    }
"""
FROM_A_TEMPORARY_FOLDER = OPEN_AND_REMOVE + "print(library.work())\n"


def logger():
    source = FIXTURES / "hooks/launch_logger.c"
    return compile_c(source, *SHARED, f"-I{toolkit() / 'include'}", name="liblogger.so")


def test_a_stripped_program_is_hooked_alone_with_no_environment(tmp_path):
    original = stripped(cuda_program("add"))
    app = standalone(original, tmp_path, "--hook", logger())
    result = run(app, env=NO_ENVIRONMENT, cwd=app.parent)
    assert result.stdout == run(original).stdout
    assert re.fullmatch(r"(launch _Z3add.*\n){3}", result.stderr)
    assert names_in(app.parent) == [app.name]


def test_python_opens_a_library_from_a_temporary_folder(tmp_path):
    original = compile_cuda(WORK, "-shared", "-Xcompiler=-fPIC", name="libwork.so")
    file = standalone(stripped(original), tmp_path, "--hook", logger())
    result = run(sys.executable, "-c", FROM_A_TEMPORARY_FOLDER, file)
    assert result.stdout == "42\n"
    assert re.fullmatch(r"launch _Z4fillPi .*\n", result.stderr)


def test_a_standalone_interpreter_sees_a_training_step_as_an_ordinary_one_does(tmp_path):
    require_package("torch")
    venv, script = make_venv(tmp_path / "venv"), FIXTURES / "python/torch_step.py"
    ordinary = observe(patch_interpreter(venv), script, log=False)
    python = shutil.move(standalone((venv / "python").resolve(), tmp_path), venv / "alone")
    seen = observe(python, script, log=False)
    assert sum(seen.launches.values()) >= 3
    assert (seen.stdout, seen.stderr) == (ordinary.stdout, ordinary.stderr)
    assert seen.launches == ordinary.launches
