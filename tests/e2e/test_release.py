"""The packages need nothing but an old libc, and nothing of the checkout."""

import functools
import gzip
import json
import os
import re

import pytest

from support import (
    FIXTURES,
    ROOT,
    SHARED,
    compile_c,
    cudart_archive,
    driver_flags,
    observe,
    require_program,
    run,
)
from support.programs import cuda_program
from support.release import (
    DEBIAN_NAMES,
    OLD_GLIBCS,
    glibc_env,
    glibc_flags,
    loader,
    make_release,
    old_driver,
    pip_install,
    release_folder,
    unpack,
)
from support.releases import RELEASES
from support.rewriting import MAIN, WORK
from support.snippets import HEADERS, program
from support.target import ARM, HOST, LOADERS, OTHER, X86, machine_of

GLIBC = {"libc.so.6", "libdl.so.2", "libpthread.so.0", "libm.so.6"}
HOOK = """
    #include <cupatch/hook.h>
    CUPATCH_HOOK(cuInit, unsigned flags) { puts("hooked"); return CUPATCH_NEXT(flags); }
"""


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
    """A function that gives a machine's packages, unpacked or installed. pip is told that each
    wheel is for this machine."""

    @functools.cache
    def of(machine):
        folder = tmp_path_factory.mktemp("release")
        tarball, deb, wheel = make_release(folder, machine)
        assert re.fullmatch(rf"cupatch-[\d.]+-linux-{machine}\.tar\.gz", tarball.name)
        run(require_program("dpkg-deb"), "--extract", deb, folder / "root")
        fields = run("dpkg-deb", "--show", "--showformat=${Architecture}, ${Depends}", deb).stdout
        assert fields == f"{DEBIAN_NAMES[machine]}, libc6 (>= 2.17)"
        assert re.fullmatch(rf"cupatch-[\d.]+-py3-none-manylinux2014_{machine}\.whl", wheel.name)
        installed = folder / "venv"
        pip_install(installed, wheel.rename(folder / wheel.name.replace(machine, HOST)))
        return {"tarball": unpack(tarball), "deb": folder / "root/usr", "wheel": installed}

    return of


@pytest.fixture(params=[X86, ARM])
def machine(request):
    return request.param


@pytest.fixture
def prefix(prefixes, machine):
    return prefixes(machine)["tarball"]


@pytest.fixture
def own_prefix(prefixes):
    return prefixes(HOST)["tarball"]


def files_in(prefix):
    return {str(file.relative_to(prefix)): file for file in prefix.rglob("*") if file.is_file()}


def contents_of(folder):
    return {name: file.read_bytes() for name, file in files_in(folder).items()}


def on_glibc(version, prefix, *arguments):
    """Runs the command itself there."""
    machine = machine_of(prefix / "bin/cupatch")
    command = (loader(version, machine), prefix / "bin/cupatch", *arguments)
    return run(*command, env=glibc_env(version, machine))


def compile_old(source, *flags, version, machine, name="app"):
    return compile_c(source, *flags, *glibc_flags(version, machine), name=name, machine=machine)


def old_hook(version, machine):
    return compile_old(HEADERS + HOOK, *SHARED, version=version, machine=machine, name="hook.so")


def counts_in(trace, command):
    calls = json.loads(command("report", trace, "--json").stdout)["calls"]
    return {name: row["count"] for name, row in calls.items()}


def test_both_packages_have_the_same_files_and_no_path_of_the_checkout(prefixes, machine):
    tarball, deb = (files_in(prefixes(machine)[kind]) for kind in ("tarball", "deb"))
    page = "share/man/man1/cupatch.1"
    assert gzip.decompress(deb.pop(f"{page}.gz").read_bytes()) == tarball.pop(page).read_bytes()
    assert set(tarball) == set(deb)
    assert {"lib/pkgconfig/cupatch.pc", "lib/cmake/cupatch/cupatch-config.cmake"} < set(deb)
    for name, file in tarball.items():
        assert file.read_bytes() == deb[name].read_bytes()
        assert f"{ROOT}/".encode() not in file.read_bytes(), name


def test_the_wheel_installs_the_same_files(prefixes, machine):
    installed = prefixes(machine)["wheel"]
    for name, file in files_in(prefixes(machine)["tarball"]).items():
        assert (installed / name).read_bytes() == file.read_bytes(), name
        assert os.access(installed / name, os.X_OK) == os.access(file, os.X_OK), name


def test_the_notices_name_each_library_that_is_linked_in(own_prefix):
    notices = (own_prefix / "share/doc/cupatch/NOTICES").read_text()
    commands = run("ninja", "-C", release_folder() / HOST, "-t", "commands").stdout
    archives = set(re.findall(r"\blib(?!cupatch)[\w+]+\.a\b", commands))
    assert "libcapstone.a" in archives
    assert [each for each in archives if each not in notices] == []


def test_links_in_the_installed_manual_lead_somewhere(own_prefix):
    pages = (own_prefix / "share/doc/cupatch").rglob("*.md")
    links = [
        page.parent / path
        for page in pages
        for path in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_no_binary_needs_more_than_glibc_2_17(prefix):
    binaries = [file for file in files_in(prefix).values() if file.read_bytes()[:4] == b"\x7fELF"]
    assert {"cupatch", "libcupatch.so.1"} <= {file.name for file in binaries}
    for file in binaries:
        headers = run("objdump", "-p", file).stdout
        assert set(re.findall(r"NEEDED +(\S+)", headers)) <= {
            *GLIBC,
            LOADERS[machine_of(file)].name,
        }, file
        versions = re.findall(r" GLIBC_(\S+)", headers)
        assert all([int(part) for part in each.split(".")] <= [2, 17] for each in versions), file
        assert versions or file.name == "cupatch-loader"
        assert not re.search(r"RPATH|RUNPATH|RELR\b", headers), file


def test_arm_binaries_load_under_a_kernel_with_64_kib_pages(prefix):
    binaries = [file for file in files_in(prefix).values() if machine_of(file) == ARM]
    assert binaries
    for file in binaries:
        alignments = re.findall(r"LOAD .* align 2\*\*(\d+)", run("objdump", "-p", file).stdout)
        assert set(alignments) == {"16"}, file


def test_each_release_has_the_same_two_hooks_libraries(prefixes):
    for machine, second in ((X86, ARM), (ARM, X86)):
        own = prefixes(machine)["tarball"] / "lib/cupatch/libcupatch.so.1"
        carried = prefixes(second)["tarball"] / f"lib/cupatch/{machine}/libcupatch.so.1"
        assert machine_of(own) == machine_of(own.parents[2] / "bin/cupatch") == machine
        assert own.read_bytes() == carried.read_bytes()


def test_both_commands_patch_a_machines_files_to_the_same_bytes(prefixes, machine, tmp_path):
    static = compile_c(
        [WORK, MAIN], cudart_archive("12.9", machine), "-ldl", "-lrt", "-s", machine=machine
    )
    driver = driver_flags(machine=machine)
    demo = compile_c(FIXTURES / "programs/driver_demo.c", *driver, machine=machine)
    hook = old_hook("2.17", machine)
    for each in (X86, ARM):
        command, folder = prefixes(each)["tarball"] / "bin/cupatch", tmp_path / each
        folder.mkdir()
        assert "entry points redirected" in run(command, static, "-o", folder / "static").stdout
        run(command, "verify", folder / "static")
        run(command, static, "-o", folder / "imports", "--imports-only")
        run(command, demo, "-o", folder / "demo", "--hook", hook, "--set", "MEMORY_LIMIT=1.5G")
        run(command, demo, "-o", folder / "alone", "--hook", hook, "--standalone")
    assert len(contents_of(tmp_path / X86)) >= 5
    assert contents_of(tmp_path / X86) == contents_of(tmp_path / ARM)
    assert observe(tmp_path / OTHER / "static").counts["cudaGetErrorName"] == 1


@pytest.mark.parametrize(
    "line",
    [
        "inspect static --json",
        "report app.trace",
        "report app.trace killed.trace capped.trace --json",
        "export app.trace -o -",
        "diff app.trace app.trace",
    ],
)
def test_both_commands_say_the_same_of_released_files(prefixes, line):
    for release in RELEASES:
        x86, arm = (
            run(prefixes(each)["tarball"] / "bin/cupatch", *line.split(), cwd=release)
            for each in (X86, ARM)
        )
        assert x86.stdout
        assert (arm.stdout, arm.stderr) == (x86.stdout, x86.stderr)


def test_the_runtime_exports_only_its_ways_in(prefix):
    listed = run("nm", "-D", "--defined-only", prefix / "lib/cupatch/libcupatch.so.1").stdout
    assert set(listed.split()[2::3]) == {
        "__gmon_start__",
        "InitializeInjectionNvtx2",
        "InitializeInjectionNvtxExtension",
    }


@pytest.mark.parametrize("kind", ["tarball", "deb", "wheel"])
def test_a_package_patches_and_traces_an_nvcc_program(prefixes, kind, tmp_path):
    def command(*arguments):
        return run(prefixes(HOST)[kind] / "bin/cupatch", *arguments, cwd=tmp_path)

    assert "entry points redirected" in command(cuda_program("add"), "-o", "app").stdout
    assert "LIEF: not installed" in command("verify", "app").stdout
    run("./app", env={"CUPATCH_TRACE": "app.trace"}, cwd=tmp_path, status=None)
    counts = counts_in("app.trace", command)
    assert (counts["cudaMalloc"], counts["cudaLaunchKernel"]) == (1, 3)


@pytest.mark.parametrize(
    ("kind", "way"), [("tarball", "pkg-config"), ("tarball", "cmake"), ("wheel", "cmake")]
)
def test_a_hook_builds_against_a_package(prefixes, kind, way, tmp_path):
    prefix = prefixes(HOST)[kind]
    source = (FIXTURES / "hooks/launch_logger.c").read_text()
    (tmp_path / "hook.c").write_text(source)
    if way == "pkg-config":
        env = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
        flags = run(require_program("pkg-config"), "--cflags", "cupatch", env=env).stdout.split()
        run("cc", *SHARED, *flags, "hook.c", "-o", "libhook.so", cwd=tmp_path)
    else:
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.18)\nproject(hook C)\n"
            "find_package(cupatch 0.1 REQUIRED)\n"
            "add_library(hook MODULE hook.c)\ntarget_link_libraries(hook cupatch::hook)\n"
        )
        run("cmake", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", ".", cwd=tmp_path)
        run("cmake", "--build", ".", cwd=tmp_path)
    app = compile_c(FIXTURES / "programs/driver_demo.c", "-ldl", machine=HOST)
    run(prefix / "bin/cupatch", app, "-o", "app", "--hook", "libhook.so", cwd=tmp_path)
    result = run(tmp_path / "app", env={"LD_LIBRARY_PATH": old_driver(HOST).parent})
    assert result.stderr.startswith("launch _Z3addPfi ")


@pytest.mark.parametrize("version", OLD_GLIBCS)
def test_an_old_glibc_runs_the_command_the_tools_and_a_hook(prefix, machine, version, tmp_path):
    def command(*arguments):
        return on_glibc(version, prefix, *arguments)

    app = compile_old(FIXTURES / "programs/driver_demo.c", version=version, machine=machine)
    hook = old_hook(version, machine)
    command(app, "-o", tmp_path / "app", "--hook", hook, "--set", f"trace={tmp_path / 'trace'}")
    seen = observe(tmp_path / "app", env=glibc_env(version, machine))
    assert (seen.stdout, seen.stderr) == (
        "hooked\n1000 values went to the device and came back\n",
        "",
    )
    assert seen.launches == {"_Z3addPfi": 1}
    assert "add(float*, int)<<<4, 256>>>" in seen.log
    assert counts_in(tmp_path / "trace", command) == seen.counts


@pytest.mark.parametrize("version", OLD_GLIBCS)
def test_an_old_loader_attaches_to_a_static_cudart(prefix, machine, version, tmp_path):
    archive = cudart_archive("12.9", machine)
    app = compile_old([WORK, MAIN], archive, "-lrt", "-s", version=version, machine=machine)
    on_glibc(version, prefix, app, "-o", tmp_path / "app")
    seen = observe(tmp_path / "app", env=glibc_env(version, machine))
    assert (seen.stdout, seen.stderr) == ("cudaErrorMemoryAllocation\n", "")
    assert seen.counts["cudaGetErrorName"] == 1


@pytest.mark.parametrize("version", OLD_GLIBCS)
def test_an_old_loader_brings_the_runtime_late_and_follows_later_libraries(
    prefix, machine, version, tmp_path
):
    build = functools.partial(compile_old, version=version, machine=machine)
    source = "__attribute__((constructor)) static void start(void) { cuInit(0); }"
    first, second = (
        build(HEADERS + source, *SHARED, old_driver(machine), name=name)
        for name in ("1.so", "2.so")
    )
    opens_each = """
        for (int i = 1; i < argc; i++)
            dlclose(dlopen(argv[i], RTLD_LAZY));
    """
    patched = tmp_path / "1.so"
    on_glibc(version, prefix, first, "-o", patched, "--hook", old_hook(version, machine))
    app = build(program(opens_each))
    seen = observe(app, patched, second, patched, env=glibc_env(version, machine))
    assert (seen.stdout, seen.stderr, seen.counts) == ("hooked\n" * 3, "", {"cuInit": 3})


@pytest.mark.parametrize("version", OLD_GLIBCS)
def test_an_old_loader_starts_standalone_files(prefix, machine, version, tmp_path):
    """The program has no libdl or libpthread, which the hooks library needs there."""
    build = functools.partial(compile_old, version=version, machine=machine)
    source = "__attribute__((constructor)) static void start(void) { cuInit(0); }"
    needed = build(HEADERS + source, *SHARED, old_driver(machine), name="needed.so")
    body = 'printf("%s %s\\n", getenv("WORD"), program_invocation_short_name);'
    app = build(
        program(body), "-Wl,--no-as-needed", needed, "-Wl,--as-needed,--allow-shlib-undefined"
    )
    opener = build(program("return !dlopen(argv[1], RTLD_LAZY);"))
    for file in (app, needed):
        words = ("--standalone", "--hook", old_hook(version, machine))
        on_glibc(version, prefix, file, "-o", tmp_path / file.name, *words)
    env = glibc_env(version, machine) | {"WORD": "kept"}
    seen = observe(tmp_path / "app", env=env)
    assert (seen.stdout, seen.stderr, seen.counts) == ("hooked\nkept app\n", "", {"cuInit": 1})
    seen = observe(opener, tmp_path / "needed.so", env=env)
    assert (seen.stdout, seen.stderr, seen.counts) == ("hooked\n", "", {"cuInit": 1})


@pytest.mark.parametrize(
    "words", [["--arch"], ["--arch", "ppc64le"], ["--arch=arm"], ["aarch64", "out"]]
)
def test_a_machine_that_has_no_release_is_refused(words, tmp_path):
    result = run(ROOT / "run", "release", *words, cwd=tmp_path, status=2)
    assert "--arch" in result.stderr
    assert list(tmp_path.iterdir()) == []
