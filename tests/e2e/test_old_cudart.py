"""A cudart older than the tables is patched, with a warning that its calls are not decoded."""

import pytest

from support import SHARED, compile_c, cupatch
from support.entry_points import inspect
from support.rewriting import copy_of, model_library

UNDECODED = "is older than cupatch's tables, so its calls will be counted but not decoded"


def needing_cudart(version):
    flags = (*SHARED, f"-Wl,-soname,libcudart.so.{version}")
    cudart = compile_c("int cudaFree(void *block) { return 0; }", *flags)
    return compile_c(
        "int cudaFree(void *); int work(void) { return cudaFree(0); }", *SHARED, cudart
    )


OLD = {
    "its CUDA 10.2 runtime": lambda: model_library("-DVERSION=10020"),
    "libcudart.so.9.2": lambda: needing_cudart("9.2"),
}


@pytest.mark.parametrize("name", OLD)
def test_patching_and_inspecting_warn_once(name, tmp_path):
    file, patched = copy_of(OLD[name](), tmp_path / "in"), tmp_path / "patched"
    warning = f"{name} {UNDECODED}"
    for result in (
        cupatch(file, "-q", "-o", patched),
        cupatch(file.parent, "-o", tmp_path / "out"),
        cupatch("inspect", file),
        cupatch("inspect", patched),
    ):
        assert (result.stdout + result.stderr).count(warning) == 1
    assert any(warning in line for line in inspect(patched)["warnings"])


def test_imports_only_warns_only_of_the_cudart_whose_calls_it_sees(tmp_path):
    options = ("--imports-only", "-o", tmp_path / "out")
    assert UNDECODED in cupatch(needing_cudart("10.2"), *options).stderr
    assert cupatch(model_library("-DVERSION=10020"), *options).stderr == ""


def test_the_oldest_major_version_in_the_tables_gets_no_warning(tmp_path):
    for file in (model_library("-DVERSION=11010"), needing_cudart("11.0")):
        assert UNDECODED not in cupatch(file, "-o", tmp_path / "out").stderr
