"""Plain CMake builds and installs cupatch, and what it makes can be shipped."""

import os
import re
import shlex
from pathlib import Path

from support import CUPATCH, FIXTURES, ROOT, RUNTIME, compile_c, driver_flags, observe, patch, run
from support.release import pip_install
from support.target import LOADERS, TARGET

# What glibc is made of, before and after 2.34.
GLIBC = {"libc.so.6", "libdl.so.2", "libpthread.so.0", "libm.so.6", LOADERS[TARGET].name}


def needed_libraries(file):
    return set(re.findall(r"NEEDED +(\S+)", run("objdump", "-p", file).stdout))


def sample():
    return compile_c(FIXTURES / "programs/driver_demo.c", *driver_flags())


def system_header(name):
    included = run("cc", "-M", "-xc", "-", stdin=f"#include <{name}>").stdout.split()
    return next(Path(word) for word in included if word.endswith(f"/{name}"))


def root_with_only_what_is_required(folder):
    """Confined to this folder, CMake's searches find no toolkit, cmocka or LIEF."""
    archive = Path(run("cc", "-print-file-name=libcapstone.a").stdout.strip()).resolve()
    for path in (archive, system_header("capstone/capstone.h").parent, system_header("xxhash.h")):
        link = folder / path.relative_to("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    modes = (
        f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY", "PACKAGE")
    )
    return (f"-DCMAKE_FIND_ROOT_PATH={folder}", *modes)


def test_what_pip_builds_without_toolkit_cmocka_or_lief_can_be_moved(tmp_path):
    prefix = tmp_path / "moved here"
    folders = os.environ["PATH"].split(":")
    env = {"PATH": ":".join(f for f in folders if "cuda" not in f), "CUDA_HOME": None}
    confined = root_with_only_what_is_required(tmp_path / "root")
    # Without optimisation, because this is the slowest test.
    options = ("-DCMAKE_BUILD_TYPE=None", "-DCUPATCH_OTHER_MACHINE=OFF", *confined)
    env |= {"CMAKE_ARGS": shlex.join(("-GNinja", "-DBUILD_TESTING=ON", *options))}
    assert "cmocka was not found" in pip_install(tmp_path / "prefix", ROOT, env=env, timeout=600)
    (tmp_path / "prefix").rename(prefix)
    (tmp_path / "link").symlink_to(prefix / "bin/cupatch")

    run(tmp_path / "link", sample(), "-o", tmp_path / "app")
    assert observe(tmp_path / "app").launches == {"_Z3addPfi": 1}
    assert (prefix / "include/cupatch/abi.h").exists()
    assert not list(prefix.rglob("libcuda.so*"))


def test_the_command_and_the_runtime_need_only_glibc():
    assert "libc.so.6" in needed_libraries(CUPATCH) & needed_libraries(RUNTIME)
    assert needed_libraries(CUPATCH) | needed_libraries(RUNTIME) <= GLIBC


def test_the_output_and_its_folder_are_all_that_must_be_shipped(tmp_path):
    patch(sample(), tmp_path / "here")
    shipped = (tmp_path / "here").rename(tmp_path / "there")
    assert sorted(file.name for file in shipped.iterdir()) == ["app.hooked", "cupatch.libs"]
    assert f"{shipped}/cupatch.libs/{RUNTIME.name}" in run("ldd", shipped / "app.hooked").stdout
    assert observe(shipped / "app.hooked", cwd="/").launches == {"_Z3addPfi": 1}
