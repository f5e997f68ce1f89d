"""`verify` fails for each kind of damage, and says which."""

import pytest

from support import (
    CUPATCH,
    PREFIX,
    ROOT,
    conda_package,
    cupatch,
    patch,
    run,
    unavailable,
)
from support.elf import flip, overwrite, sections
from support.emulation import native_only
from support.entry_points import found_entry_points, inspect
from support.rewriting import copy_of, model_library, refusal

HELPER = PREFIX / "lib/cupatch/cupatch-lief"
AGREES = "reads the same segments, sections, dynamic table and symbols"


@pytest.fixture
def patched(tmp_path):
    return patch(model_library(), tmp_path, "--hook", model_library("-DSLOTS"))


@pytest.fixture
def helper():
    return HELPER if HELPER.exists() else unavailable("needs a build with LIEF")


def problems(file):
    result = cupatch("verify", file, status=1)
    assert result.stdout.startswith(f"{file}: FAILED")
    return result.stderr


def command_with(script, folder):
    """A copy of cupatch whose LIEF helper is this shell script, or absent for None."""
    if script:
        helper = folder / "prefix/lib/cupatch" / HELPER.name
        helper.parent.mkdir(parents=True)
        helper.write_text(f"#!/bin/sh\n{script}\n")
        helper.chmod(0o755)
    return copy_of(CUPATCH, folder / "prefix/bin")


@pytest.mark.usefixtures("helper")
def test_a_sound_file_passes_with_both_readers(patched):
    result = cupatch("verify", patched)
    assert result.stdout.startswith(f"{patched}: verified")
    assert AGREES in result.stdout
    assert cupatch("verify", patched, "-q").stdout == ""


def test_an_unpatched_file_fails():
    assert "not patched" in problems(model_library())


def test_a_spoiled_jump_is_named(patched):
    # In this library a function's address is also its offset in the file.
    flip(patched, dict(found_entry_points(inspect(patched)))["cudaLaunchKernel"] + 1)
    text = problems(patched)
    assert "is broken for cudaLaunchKernel\n" in text
    assert "differs from the manifest" in text


@pytest.mark.parametrize(
    ("section", "offset", "cause"),
    [
        (".cupatch.slots", 0, "is broken for cudaGetExportTable"),
        (".cupatch.unwind", 0, "is broken for cudaGetExportTable"),
        (".cupatch.stubs", 20, "the part that cupatch added has another hash"),
        (".cupatch.manifest", 0, "its manifest is damaged"),
        (".rodata", 0, "the original part has another hash"),
    ],
)
def test_a_spoiled_section_is_found(patched, section, offset, cause):
    flip(patched, sections(patched)[section].offset + offset)
    assert cause in problems(patched)


def test_a_newer_manifest_is_refused_and_not_called_damaged(patched):
    overwrite(patched, sections(patched)[".cupatch.manifest"].offset + 8, "<I", 3)
    for words in (["verify"], ["inspect"], ["restore", "--in-place"], ["--in-place"]):
        assert "newer cupatch (manifest version 3)" in refusal(*words, patched)


def test_the_folder_is_checked_too(patched):
    folder = patched.with_name("cupatch.libs")
    flip(folder / inspect(patched)["hooks"][0], 5000)
    assert "has changed since it was stored" in problems(patched)
    (folder / "libcupatch.so.1").unlink()
    assert "libcupatch.so.1: cannot open it" in problems(patched)


@pytest.mark.parametrize(
    ("script", "remark"),
    [(None, "LIEF: not installed"), ("echo 0.9; kill -KILL $$", "LIEF 0.9: gave up")],
)
def test_without_a_second_reading_it_does_the_rest_and_says_so(patched, script, remark, tmp_path):
    assert remark in run(command_with(script, tmp_path), "verify", patched).stdout


def test_a_second_reading_that_differs_fails(patched, helper, tmp_path):
    command = command_with(f"'{helper}' \"$1\" | sed s/libcupatch/libother/", tmp_path)
    assert 'reads "dynamic 0x1: libother.so.1"' in run(command, "verify", patched, status=1).stderr


def test_the_helper_builds_against_lief_0_17(patched, tmp_path):
    native_only("the helper is for this machine")
    lief = conda_package("liblief=0.17.6", "mbedtls=3.6.3.1", "libstdcxx", "libgcc")
    flags = ("-Wall", "-Wextra", "-Werror", "-isystem", lief / "include", f"-Wl,-rpath,{lief}/lib")
    source = ROOT / "patcher/inspect/lief/main.c"
    run("gcc", *flags, source, lief / "lib/libLIEF.so", "-o", tmp_path / "helper")
    command = command_with(f"exec '{tmp_path}/helper' \"$1\"", tmp_path)
    assert f"LIEF 0.17.6: {AGREES}" in run(command, "verify", patched).stdout
