"""Data that follows the ELF image is still found, in each way that programs look for it."""

import random
import struct
import zipfile

import pytest

from support import compile_c, cupatch, driver_flags, observe, patch, run
from support.elf import (
    E_SHNUM,
    E_SHOFF,
    PT_LOAD,
    drop_section_headers,
    field,
    flip,
    overwrite,
    sections,
    segments,
)
from support.rewriting import (
    assert_round_trip,
    copy_of,
    cudart_flags,
    driver_program,
    linker,
    refusal,
)

SHT_NOBITS = 8
PAGE = 4096
DATA = random.Random(1).randbytes(10_001)

# Prints the text that its trailer leads to, by an absolute and by a relative offset.
READER = """
    #include <stdio.h>
    #include <test_driver.h>
    int main(void) {
        long trailer[2];
        char first[6] = "", second[6] = "";
        FILE *self = fopen("/proc/self/exe", "rb");
        if (fseek(self, -16, SEEK_END) || !fread(trailer, 16, 1, self)
            || fseek(self, trailer[0], SEEK_SET) || !fread(first, 5, 1, self)
            || fseek(self, trailer[1], SEEK_END) || !fread(second, 5, 1, self))
            return 1;
        printf("%s %s\\n", first, second);
        return cuInit(0);
    }
"""


def append(file, data):
    with file.open("ab") as stream:
        stream.write(data)
    return file


def bundle(folder):
    file = copy_of(compile_c(READER, *driver_flags()), folder)
    return append(file, b"hello" + struct.pack("<qq", file.stat().st_size, -21))


def table_end(file):
    return field(file, E_SHOFF, "<Q") + field(file, E_SHNUM, "<H") * 64


def segments_end(file):
    return max(load.offset + load.file_size for load in segments(file, PT_LOAD))


def sections_end(file):
    return max(row.offset + row.size for row in sections(file).values() if row.type != SHT_NOBITS)


def last_section_end(file):
    *_, last = sections(file).values()
    return last.offset + last.size


def end_with_a_section(file):
    """Moves the section names behind the table, so that the file ends at an odd offset."""
    names = sections(file)[".shstrtab"]
    row = field(file, E_SHOFF, "<Q") + field(file, E_SHNUM + 2, "<H") * 64
    text = file.read_bytes()[names.offset :][: names.size].ljust(names.size | 1, b"\0")
    overwrite(file, row + 24, "<QQ", file.stat().st_size, len(text))
    append(file, text)


def end_with_a_segment(file):
    drop_section_headers(file)
    file.write_bytes(file.read_bytes()[: segments_end(file)])


# How the original ends, and the offsets at which a program can then expect its data.
ENDINGS = {
    "table": (lambda file: None, [table_end, sections_end, last_section_end, segments_end]),
    "section": (end_with_a_section, [sections_end, last_section_end]),
    "segment": (end_with_a_segment, [segments_end]),
}
BUILDS = {
    "imports": driver_program,
    "stubs": lambda: driver_program("-Wl,-u,cudaMalloc", *cudart_flags()),
    "moved-dynamic-table": lambda: driver_program(linker("lld"), "-no-pie"),
}


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("ending", ENDINGS)
def test_every_way_leads_to_the_data(ending, build, tmp_path):
    prepare, ways = ENDINGS[ending]
    original = copy_of(BUILDS[build](), tmp_path)
    prepare(original)
    fixed = original.stat().st_size
    patched = patch(append(original, DATA), tmp_path)

    content = patched.read_bytes()
    assert content[fixed:].startswith(DATA)
    assert content.endswith(DATA)
    start = len(content) - len(DATA)
    assert {way(patched) for way in ways} == {start}
    assert start % PAGE == fixed % PAGE
    assert field(patched, E_SHOFF, "<Q") % 8 == 0
    assert run("readelf", "-lSW", patched).stderr == ""
    assert observe(patched).counts["cuInit"] == 1
    assert_round_trip(original, patched)


def test_a_file_without_such_data_gets_no_copy_and_no_padding(tmp_path):
    patched = patch(driver_program(), tmp_path)
    assert segments_end(patched) < table_end(patched) == patched.stat().st_size


def test_a_bundle_runs_however_it_was_patched(tmp_path):
    original = bundle(tmp_path / "in")
    once = patch(original, tmp_path)
    twice = patch(patch(original, tmp_path, "--set", "LOG=x", name="first"), tmp_path)
    in_place = copy_of(original, tmp_path)
    cupatch(in_place, "--in-place")
    cupatch(original.parent, "-o", tmp_path / "out")
    for patched in (once, twice, in_place, tmp_path / "out/app"):
        assert run(patched).stdout == "hello hello\n"
        assert patched.read_bytes() == once.read_bytes()
        assert_round_trip(original, patched)


@pytest.mark.parametrize("offsets", ["relative", "absolute"])
def test_a_zip_still_opens(offsets, tmp_path):
    original = copy_of(driver_program(), tmp_path)
    archive = original if offsets == "absolute" else tmp_path / "data.zip"
    with zipfile.ZipFile(archive, "a") as writer:
        writer.writestr("data", DATA)
    if archive != original:
        append(original, archive.read_bytes())
    # The search for a zip's end record reaches back 64 KiB, so the patch must add more than that.
    patched = patch(original, tmp_path, "--set", "LOG=" + "x" * 100_000)
    with zipfile.ZipFile(patched) as reader:
        assert reader.read("data") == DATA


def test_damage_to_either_copy_fails_verify_and_restore(tmp_path):
    original = bundle(tmp_path)
    patched = patch(original, tmp_path)
    assert patched.read_bytes().count(b"hello") == 2
    for offset in (original.stat().st_size - 20, patched.stat().st_size - 20):
        flip(patched, offset)
        assert "has another hash" in cupatch("verify", patched, status=1).stderr
        refusal("restore", patched, "-o", tmp_path / "out")
        flip(patched, offset)


@pytest.mark.parametrize("tool", [("strip",), ("truncate", "-s", "-21")], ids=["strip", "cut"])
def test_verify_says_when_the_data_is_lost(tool, tmp_path):
    patched = patch(append(copy_of(driver_program(), tmp_path), DATA[:21]), tmp_path)
    assert run(*tool, patched).stderr == ""
    assert run(patched).stdout == "0\n"
    assert "no longer ends the file" in cupatch("verify", patched, status=1).stderr


def test_data_appended_after_patching_is_found_and_never_dropped(tmp_path):
    patched = patch(compile_c(READER, *driver_flags()), tmp_path)
    size = patched.stat().st_size
    append(patched, b"hello" + struct.pack("<qq", size, -21))
    assert run(patched).stdout == "hello hello\n"
    cause = f"data was appended from byte {size}"
    assert cause in cupatch("verify", patched, status=1).stderr
    assert cause in refusal("restore", patched, "--in-place")
    assert cause in refusal(patched, "--in-place")


def test_large_data_is_announced_and_keeps_its_holes(tmp_path):
    original = copy_of(driver_program(), tmp_path)
    overwrite(original, original.stat().st_size + (256 << 20) - 3, "3s", b"end")
    patched = tmp_path / "patched"
    assert "appended to it are stored twice" in cupatch(original, "-o", patched).stderr
    assert field(patched, table_end(patched) + (256 << 20) - 3, "3s") == b"end"
    assert patched.stat().st_blocks * 512 < 16 << 20
