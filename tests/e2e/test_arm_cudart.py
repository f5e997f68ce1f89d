"""NVIDIA's runtimes for aarch64 are found exactly, and redirected at any distance."""

import itertools
import struct

import pytest

from support import SHARED, arm, observe, patch, run, stripped
from support.arm_wheels import (
    ARM_ARCHIVES,
    ARM_RUNTIMES,
    arm_cudart_archive,
    arm_shared_cudart,
    arm_wheel_file,
)
from support.elf import E_PHOFF, PT_LOAD, field, overwrite, segments
from support.entry_points import entry_point_symbols, found_entry_points, inspect
from support.rewriting import MAIN, WORK, assert_round_trip, copy_of
from support.rewriting import linker as linker_flag
from support.target import ARM

B, ADRP, BTI_J = 0x14000000, 0x90000000, 0xD503249F
LINKERS = ["bfd", "gold", "lld"]


def link(version, *flags, linker="bfd", sources=(WORK, MAIN), name="app"):
    libraries = (arm_cudart_archive(version), "-lstdc++", "-ldl", "-lrt")
    return arm.compile_c(list(sources), *libraries, linker_flag(linker, ARM), *flags, name=name)


def assert_found_exactly(file):
    report = inspect(stripped(file))
    expected = entry_point_symbols(file)
    assert len(expected) > 300
    assert found_entry_points(report) == expected
    assert (report["cudart"]["redirected"], report["warnings"]) == (len(expected), [])
    return report


def number_of(version):
    major, minor = map(int, version.split("."))
    return 1000 * major + 10 * minor


def assert_works(patched):
    seen = observe(patched)
    assert (seen.stdout, seen.stderr) == ("cudaErrorMemoryAllocation\n", "")
    assert seen.counts["cudaGetErrorName"] == 1


def assert_patches_and_works(program, folder):
    original = stripped(program)
    patched = patch(original, folder)
    assert_works(patched)
    assert_round_trip(original, patched)
    return patched


def words_at(file, address, count):
    [load] = (row for row in segments(file, PT_LOAD) if 0 <= address - row.address < row.file_size)
    with file.open("rb") as stream:
        stream.seek(load.offset + address - load.address)
        return struct.unpack(f"<{count}I", stream.read(4 * count))


def starts_with_b(file):
    """Whether its entry points jump straight to their stubs. All must do alike."""
    entries = found_entry_points(inspect(file))
    [answer] = {words_at(file, address, 1)[0] & 0xFC000000 == B for _, address in entries}
    return answer


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("version", ARM_ARCHIVES)
def test_each_static_runtime_from_each_linker(version, linker, tmp_path):
    program = link(version, linker=linker)
    cudart = assert_found_exactly(program)["cudart"]
    assert (cudart["linkage"], cudart["version"]) == ("static", number_of(version))
    patched = assert_patches_and_works(program, tmp_path)
    assert starts_with_b(patched)
    loads = segments(patched, PT_LOAD)[-4:]
    added = loads[1:]
    assert {(row.alignment, (row.address - row.offset) % 0x10000) for row in added} == {
        (0x10000, 0)
    }
    for lower, upper in itertools.pairwise(loads):
        assert (lower.address + lower.size - 1) >> 16 < upper.address >> 16


LINKS = {
    "no-pie": ("bfd", "-no-pie"),
    "gc-sections": ("bfd", "-Wl,--gc-sections", "-fno-plt", "-Wl,-z,now"),
    "small-pages": ("bfd", "-Wl,-z,max-page-size=4096,-z,separate-code"),
    "gold-icf": ("gold", "-Wl,--icf=all,--gc-sections"),
    "mold": ("mold", "-Wl,--icf=all,--gc-sections"),
    "lld-icf-no-pie": ("lld", "-Wl,--icf=all,--gc-sections", "-no-pie"),
    "lld-erratum-relr": ("lld", "-Wl,--fix-cortex-a53-843419,--pack-dyn-relocs=relr"),
}


@pytest.mark.parametrize("name", LINKS)
def test_the_way_of_linking_makes_no_difference(name, tmp_path):
    linker, *flags = LINKS[name]
    program = link("13.0", *flags, linker=linker)
    assert_found_exactly(program)
    if "relr" in name:  # the loader wants a symbol version for that, which this lld does not add
        assert_round_trip(program, patch(program, tmp_path))
    else:
        assert_patches_and_works(program, tmp_path)


@pytest.mark.parametrize("linker", LINKERS)
def test_a_library_with_a_static_runtime(linker, tmp_path):
    flags = (*SHARED, "-Wl,-soname,libwork.so")
    library = link("13.5", *flags, linker=linker, sources=[WORK], name="libwork.so")
    assert_found_exactly(library)
    patched = patch(stripped(library), tmp_path, name="libwork.so")
    seen = observe(arm.compile_c(MAIN, library), env={"LD_LIBRARY_PATH": tmp_path})
    assert (seen.stdout, seen.counts["cudaGetErrorName"]) == ("cudaErrorMemoryAllocation\n", 1)
    assert_round_trip(stripped(library), patched)


@pytest.mark.parametrize("version", ARM_RUNTIMES)
def test_each_shared_runtime_is_held_against_its_exports(version):
    library = arm_shared_cudart(version)
    report = inspect(library)
    assert found_entry_points(report) == entry_point_symbols(library, "--dynamic")
    assert (report["cudart"]["version"], report["warnings"]) == (number_of(version), [])


def shapes(file, entries):
    """Each function's first instructions, without the fields that a linker fills."""

    def shape(word):
        if word & 0x7C000000 == B:
            return word & 0xFC000000
        if word & 0x1F000000 == ADRP & 0x1F000000:
            return ADRP | word & 31
        has_offset = word & 0xFFC00000 == 0x91000000 or word & 0x3B000000 == 0x39000000
        return word & ~(0xFFF << 10) if has_offset else word

    return {name: [shape(word) for word in words_at(file, at, 12)] for name, at in entries}


PRIVATE_RUNTIMES = {
    "11.8": "nvidia-nvjpeg-cu11==11.9.0.86",
    "12.3": "nvidia-nvjpeg-cu12==12.3.0.81",
    "12.4": "nvidia-nvjpeg-cu12==12.3.1.117",
    "12.6": "nvidia-nvjpeg-cu12==12.3.3.54",
}


@pytest.mark.parametrize("version", PRIVATE_RUNTIMES)
def test_the_private_runtime_of_a_stripped_library(version, tmp_path):
    """No wheel has these versions as archives. The shared runtime has the same code, in order."""
    library = arm_wheel_file(PRIVATE_RUNTIMES[version], "libnvjpeg.so.*")
    report = inspect(library)
    assert (report["cudart"]["version"], report["warnings"]) == (number_of(version), [])

    shared = arm_shared_cudart(version)
    found, exports = found_entry_points(report), entry_point_symbols(shared, "--dynamic")
    in_order = [
        [name for name, _ in sorted(each, key=lambda row: row[1])] for each in (found, exports)
    ]
    assert in_order[0] == in_order[1]
    ours, theirs = shapes(library, found), shapes(shared, exports)
    # That one function does more in the shared runtime.
    assert {name for name in ours if ours[name] != theirs[name]} <= {"cudaGetExportTable"}

    patched = patch(library, tmp_path, name=library.name)
    source = """
        int nvjpegCreateSimple(void **);
        int main(void) { void *handle; return nvjpegCreateSimple(&handle) == 0; }
    """
    seen = observe(arm.compile_c(source, library), env={"LD_LIBRARY_PATH": tmp_path}, status=None)
    assert seen.counts["__cudaRegisterFatBinary"] == seen.counts["__cudaRegisterFatBinaryEnd"] > 0
    assert_round_trip(library, patched)


def far_section(address):
    return (f"-Wl,--section-start=.far={address:#x}", "-no-pie")


FAR_SECTION = '__attribute__((section(".far"), used)) static char far = 1;'
DISTANCES = {
    "200MiB": ("char huge[200 << 20];", ()),
    "3GiB": (FAR_SECTION, far_section(3 << 30)),
    "9GiB": (FAR_SECTION, far_section(9 << 30)),
}


@pytest.mark.parametrize(
    ("distance", "linker", "version"),
    [
        ("200MiB", "bfd", "12.9"),
        ("200MiB", "gold", "13.0"),
        ("200MiB", "lld", "13.5"),
        ("3GiB", "bfd", "13.0"),
        ("9GiB", "bfd", "13.5"),
    ],
)
def test_stubs_beyond_the_reach_of_a_branch(distance, linker, version, tmp_path):
    source, flags = DISTANCES[distance]
    program = link(version, *flags, linker=linker, sources=(WORK, MAIN, source))
    assert_found_exactly(program)
    patched = assert_patches_and_works(program, tmp_path)
    assert not starts_with_b(patched)
    assert run(patched, env={"CUPATCH_DISABLE": 1}).stdout == "cudaErrorMemoryAllocation\n"


@pytest.mark.parametrize("extra", ["", DISTANCES["200MiB"][0]], ids=["near", "far"])
def test_every_entry_point_reaches_a_hook_as_itself(extra, tmp_path):
    """The hook answers each function with a number of its own."""
    names = sorted(name for name, _ in entry_point_symbols(link("13.0")))
    hook = arm.compile_c(
        "".join(f"int {name}(void) {{ return {1000 + i}; }}\n" for i, name in enumerate(names)),
        *SHARED,
        name="libnumbers.so",
    )
    source = "".join(f"int {name}();\n" for name in names)
    source += f"int (*const all[])() = {{{', '.join(names)}}};\n{extra}\n"
    source += """
        #include <stdio.h>
        int main(void) {
            static long zeros[64];
            for (unsigned i = 0; i < sizeof all / sizeof *all; i++)
                printf("%d\\n", all[i](zeros, zeros, zeros, zeros, zeros, zeros, zeros, zeros));
        }
    """
    patched = patch(link("13.0", sources=[source]), tmp_path, "--hook", hook)
    assert run(patched).stdout.split() == [str(1000 + i) for i in range(len(names))]


KERNEL = """
    __device__ int variable;
    __global__ void add(int amount) { variable += amount; }
    int main() { add<<<1, 1>>>(2); }
"""


def with_calls_exchanged(file, first, second):
    """The bytes of a PIE, with each call of one function aimed at the other."""
    image = bytearray(file.read_bytes())
    offsets = dict(entry_point_symbols(file))
    other = {offsets[first]: offsets[second], offsets[second]: offsets[first]}
    for at in range(0, segments(file, PT_LOAD)[0].file_size - 3, 4):
        [word] = struct.unpack_from("<I", image, at)
        target = at + 4 * ((word & 0x3FFFFFF ^ 0x2000000) - 0x2000000)
        if word & 0x7C000000 == B and target in other:
            distance = (other[target] - at) // 4 & 0x3FFFFFF
            struct.pack_into("<I", image, at, word & 0xFC000000 | distance)
    return image


@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_the_constructors_that_nvcc_writes_are_heard(level, tmp_path):
    program = arm.compile_cuda(KERNEL, level, f"-L{arm_cudart_archive('13.0').parent}")
    assert_found_exactly(program)
    counts = observe(patch(program, tmp_path)).counts
    assert (counts["__cudaRegisterFunction"], counts["__cudaRegisterVar"]) == (1, 1)

    pair = ("__cudaRegisterFatBinary", "__cudaUnregisterFatBinary")
    (tmp_path / "changed").write_bytes(with_calls_exchanged(program, *pair))
    names = {name for name, _ in found_entry_points(inspect(tmp_path / "changed"))}
    assert names.isdisjoint(pair)
    assert "__cudaRegisterFunction" in names


@pytest.mark.parametrize("version", ARM_RUNTIMES)
def test_every_entry_point_of_each_version_can_take_the_longer_jump(version, tmp_path):
    """The shared runtime stands in for each, with its .bss made huge."""
    library = copy_of(arm_shared_cudart(version), tmp_path)
    last = segments(library).index(segments(library, PT_LOAD)[-1])
    overwrite(library, field(library, E_PHOFF, "<Q") + 56 * last + 40, "<Q", 200 << 20)
    patched = patch(library, tmp_path)
    assert found_entry_points(inspect(patched)) == entry_point_symbols(library, "--dynamic")
    assert not starts_with_b(patched)
    assert_round_trip(library, patched)


def test_a_real_runtime_has_room_for_the_landing_pads_too(tmp_path):
    """It has no pads of its own, so it cannot run once it is marked."""
    program = link("13.5", "-Wl,-z,force-bti", sources=(WORK, MAIN, DISTANCES["200MiB"][0]))
    assert_found_exactly(program)
    patched = patch(program, tmp_path)
    assert words_at(patched, dict(entry_point_symbols(program))["cudaFree"], 3)[2] == BTI_J
    assert_round_trip(program, patched)


def test_each_of_several_runtimes_has_a_relay(tmp_path):
    run(
        arm.tool("ld"),
        "-r",
        "--whole-archive",
        arm_cudart_archive("12.9"),
        "--force-group-allocation",
        "-o",
        tmp_path / "whole.o",
    )
    user = arm.compile_c(WORK, "-c", "-Dwork=older_work", name="older.o")
    run(arm.tool("ld"), "-r", user, tmp_path / "whole.o", "-o", tmp_path / "older.o")
    run(arm.tool("objcopy"), "--keep-global-symbol=older_work", tmp_path / "older.o")
    main = "int work(void), older_work(void); int main(void) { return work() + older_work(); }"
    program = link("13.5", tmp_path / "older.o", sources=(WORK, main, DISTANCES["200MiB"][0]))
    assert_found_exactly(program)
    patched = patch(program, tmp_path)
    seen = observe(patched)
    assert (seen.stdout, seen.counts["cudaGetErrorName"]) == ("cudaErrorMemoryAllocation\n" * 2, 2)
    assert_round_trip(program, patched)


def test_imports_only_leaves_the_code_as_it_is(tmp_path):
    program = link("13.0")
    patched = patch(program, tmp_path, "--imports-only")
    assert all(
        words_at(patched, at, 4) == words_at(program, at, 4)
        for _, at in entry_point_symbols(program)
    )
    assert "cudaGetErrorName" not in observe(patched).counts
    assert_round_trip(program, patched)


@pytest.mark.parametrize("extra", ["", DISTANCES["200MiB"][0]], ids=["near", "far"])
def test_a_patched_program_survives_strip(extra, tmp_path):
    patched = patch(link("13.0", sources=(WORK, MAIN, extra)), tmp_path)
    run(arm.tool("strip"), patched)
    assert_works(patched)
