"""The native unwinder finds what libgcc's does, and survives stacks on which that one crashes."""

import functools
import re
import shutil
from pathlib import Path

import pytest

from support import FIXTURES, ROOT, SHARED, compile_c, compile_cxx, cupatch, patch, run
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program
from support.target import ARM, TARGET
from support.traces import traced

SOURCES = FIXTURES / "unwind"
PROTECTED = ("-mbranch-protection=standard",) if TARGET == ARM else ("-fcf-protection",)


@functools.cache
def walker():
    """The flags that link a program with the unwinder."""
    runtime = ROOT / "runtime"
    machine = runtime / "arch" / (ARM if TARGET == ARM else "x86")
    own = [file for file in sorted(runtime.glob("unwind/*.c")) if file.stem != "python"]
    base = ("buffer", "io", "lock", "map", "memory_file", "namespace", "path", "signals", "text")
    sources = [SOURCES / "walker.c", *own, *(runtime / f"base/{name}.c" for name in base)]
    sources += [runtime / "arch/large_stack.c", machine / "unwind.c", machine / "walk.S"]
    flags = (f"-I{runtime}", "-D_GNU_SOURCE", "-fvisibility=hidden", "-ffunction-sections")
    links = ("-Wl,--gc-sections,-z,now", "-ldl")
    library = compile_c(sources, *SHARED, *flags, *PROTECTED, *links, name="libwalker.so")
    return library, f"-Wl,-rpath,{library.parent}", "-D_GNU_SOURCE"


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", ("-O0",)),
        ("gcc", ("-O2", "-fomit-frame-pointer", "-DSTEP")),
        (
            "gcc",
            ("-Os", "-no-pie", "-fno-omit-frame-pointer", "-fstack-clash-protection", "-DSTEP"),
        ),
        ("clang", ("-O2", "-fomit-frame-pointer", "-fuse-ld=lld")),
        ("g++", ("-O2",)),
    ],
)
def test_a_walk_finds_the_frames_that_libgcc_does(compiler, flags):
    build = compile_cxx if compiler == "g++" else compile_c
    app = build(SOURCES / "frames.c", *walker(), *PROTECTED, *flags, compiler=compiler)
    stacks, deepest, instructions = map(int, run(app).stdout.split())
    assert stacks == 2 * 12 * 12
    assert deepest >= 12
    assert instructions > 100 or "-DSTEP" not in flags


def hard_stacks():
    sources = [SOURCES / "hard_stacks.c", SOURCES / "assembly.S"]
    return compile_c(sources, *walker(), "-O0", "-rdynamic", "-Wl,--build-id", "-ldl")


def walks(*arguments, **options):
    output = run(hard_stacks(), *arguments, timeout=60, **options).stdout
    return [line.strip() for line in output.splitlines()]


def test_a_frame_whose_table_is_wrong_is_the_last():
    names = re.findall(r"^WRONG (\w+),", (SOURCES / "assembly.S").read_text(), re.MULTILINE)
    assert len(names) == 10
    assert walks("right") == ["inner right main"]
    assert [walks(name) for name in names] == [[f"inner {name}"] for name in names]


def test_a_wild_frame_pointer_ends_the_walk():
    *cut, ring = walks("wild_frames")
    assert cut == ["inner frame_at_argument"] * 4
    assert int(ring) <= 4


def test_a_walk_stays_inside_a_coroutines_stack():
    assert walks("coroutines") == ["inner right in_coroutine", *["inner frame_at_argument"] * 2]


def test_a_walk_ends_before_generated_code():
    assert walks("generated_code") == ["inner", "nowhere"]


def test_a_frame_that_hangs_on_the_base_pointer_is_passed():
    assert walks("base_pointer") == ["inner realigned_from_base base_pointer main"]


def test_a_walk_ends_at_its_capacity_and_where_it_enters_the_stop():
    assert walks("limits") == ["inner", "inner right limits main", "", "inner", "inner right"]


def test_walks_stay_right_while_the_cache_is_emptied():
    assert walks("full_cache") == ["inner right full_cache main"]


def test_a_walk_does_not_wait_for_the_loader():
    assert walks("busy_loader") == ["inner right busy_loader main"] * 2


def test_a_first_walk_takes_little_stack():
    assert 500 < int(walks("stack_use")[0]) < 3000


def calling_library(room, *flags):
    """Its code has one size and one return address, whatever the size of its frame."""
    source = f"""
        void call_back(void (*callback)(void *), void *argument) {{
            volatile char room[{room}];
            #line {room}
            callback(argument), room[0] = 0;
        }}
    """
    flags = ("-g", "-fomit-frame-pointer", "-Wl,--build-id", *flags)
    return compile_c(source, *SHARED, *flags, name="libcalls.so")


def test_a_library_is_passed_once_it_has_been_noticed():
    before, after = walks("through_library", calling_library(200))
    assert (before, after) == ("inner", "inner call_back through_library main")


@pytest.mark.parametrize("flag", ["-fno-asynchronous-unwind-tables", "-Wl,--no-eh-frame-hdr"])
def test_a_frame_with_no_table_is_the_last(flag):
    library = calling_library(200, flag, "-fno-unwind-tables")
    assert walks("through_library", library)[-1] == "inner call_back"


def test_a_library_that_has_gone_unnoticed_is_not_read():
    assert walks("into_closed_library", calling_library(200)) == [
        "inner frame_at_argument",
        "nowhere",
    ]


def build_id(file):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", file).stdout)[1]


def function_at(file, offset):
    return run("addr2line", "-f", "-e", file, offset).stdout.split()[0]


def test_another_library_at_the_same_address_has_its_own_rules_and_name():
    libraries = [calling_library(200), calling_library(400), calling_library(200)]
    lines = [line.split() for line in walks("through_libraries", *libraries)]
    places, epochs, offsets, ids, records, paths = zip(*lines, strict=True)
    if len(set(places)) > 1:
        pytest.skip("the addresses were not used again")
    assert len(set(offsets)) == 1
    assert len(set(epochs)) == 3
    assert (ids, paths) == (tuple(map(build_id, libraries)), tuple(map(str, libraries)))
    assert records[0] == records[2] != records[1]


@pytest.mark.parametrize("is_patched", [False, True])
def test_a_library_that_was_opened_by_a_relative_path_is_found_after_a_chdir(tmp_path, is_patched):
    original = calling_library(200, "-Wl,-u,dlsym")
    library = tmp_path / "é [1]; (deleted)"
    shutil.copy(patch(original, tmp_path) if is_patched else original, library)
    [line] = walks("through_libraries", f"./{library.name}", cwd=tmp_path)
    _, _, offset, found_id, _, path = line.split(maxsplit=5)
    assert (Path(path), found_id) == (library.resolve(), build_id(original))
    assert function_at(original, offset) == "call_back"


def test_the_program_is_found_after_a_chdir():
    app = hard_stacks()
    offset, found_id, _, path = run(f"./{app.name}", "located", cwd=app.parent).stdout.split()
    assert (Path(path), found_id) == (app.resolve(), build_id(app))
    assert function_at(app, offset) == "main"


def test_launches_through_libraries_that_take_each_others_place_keep_their_stacks(tmp_path):
    before = f"static void launch(void *unused) {{ {LOAD_KERNEL} {LAUNCH} }}"
    body = """
        for (int i = 1; i < argc; i++) {
            void *library = dlopen(argv[i], RTLD_NOW);
            ((void (*)(void (*)(void *), void *))dlsym(library, "call_back"))(launch, NULL);
            dlclose(library);
        }
    """
    libraries = [calling_library(room) for room in (200, 400, 200)]
    _, trace = traced(driver_program(body, before=before), tmp_path, *libraries, CUPATCH_STACKS=1)
    cupatch("export", trace, "-o", tmp_path / "out.folded")
    folded = (tmp_path / "out.folded").read_text()
    found = re.findall(r"main\(\);[^;]*:(\d+) in call_back\(\);launch\(\);.* (\d+)", folded)
    assert sorted(found) == [("200", "2"), ("400", "1")]
