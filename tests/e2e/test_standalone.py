"""A standalone file carries the hooks library, its hooks and its inputs."""

import filecmp
import json
import os
import re
import shlex
import shutil
import sys

import pytest

from support import (
    CUPATCH,
    SHARED,
    compile_c,
    compile_cxx,
    cupatch,
    driver_flags,
    observe,
    patch,
    require_program,
    run,
    stripped,
    toolkit,
)
from support.machine import require_tool
from support.manual import first_example
from support.programs import cuda_program
from support.rewriting import (
    answering_hook,
    assert_round_trip,
    assert_works,
    copy_of,
    cudart_library,
    cudart_program,
    linker,
    names_in,
    refusal,
)
from support.running import calls_by_process, init_program, messages, run_in
from support.snippets import HEADERS, driver_program, hook_library, library, program
from support.stand_in import stand_in_cudart
from support.standalone import NO_ENVIRONMENT, OPEN_AND_REMOVE, speaking_hook, standalone
from support.target import X86, only_for

CALLS_AS_IT_STARTS = "__attribute__((constructor)) static void start(void) { cuInit(0); }"
OPENS_EACH = """
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "closefrom") == 0) for (int fd = 3; fd < 1024; fd++) close(fd);
        else if (!dlopen(argv[i], RTLD_LAZY)) return puts(dlerror()), 1;
    }
"""
COUNTS_COPIES = """
    __attribute__((destructor)) static void count(void) {
        FILE *maps = fopen("/proc/self/maps", "r");
        int copies = 0;
        for (char line[4096]; fgets(line, sizeof line, maps);)
            copies += strstr(line, "libcupatch.so.1") && strstr(line, "p 00000000 ");
        printf("%d copy\\n", copies);
    }
"""


def calling_library(name, *flags):
    return library(name, CALLS_AS_IT_STARTS, f"-Wl,-soname,{name}", *flags, *driver_flags())


def needing(*libraries):
    return ("-Wl,--no-as-needed", *libraries, *(f"-Wl,-rpath,{each.parent}" for each in libraries))


@pytest.mark.toolkit
def test_a_stripped_nvcc_program_is_hooked_alone_with_no_environment(tmp_path):
    source = """
        #include <cuda_runtime_api.h>
        #include <cupatch/hook.h>
        #include <stdio.h>
        CUPATCH_HOOK(cudaMalloc, void **at, size_t size) {
            printf("%zu bytes\\n", size);
            return CUPATCH_NEXT(at, size);
        }
    """
    hook = compile_c(source, *SHARED, f"-I{toolkit() / 'include'}", name="libhook.so")
    app = standalone(stripped(cuda_program("add")), tmp_path, "--hook", hook)
    result = run(app, env=NO_ENVIRONMENT, cwd=app.parent, status=None)
    assert re.match(r"\d+ bytes\n", result.stdout)
    assert messages(result) == []
    assert names_in(app.parent) == [app.name]


@pytest.mark.native("a script executes the program")
def test_the_manuals_example_is_hooked(tmp_path):
    copy_of(init_program(), tmp_path)
    copy_of(speaking_hook(), tmp_path, "libcount.so")
    path = {"PATH": f"{CUPATCH.parent}:{os.environ['PATH']}"}
    result = run("bash", "-ec", first_example("standalone.md"), env=path, cwd=tmp_path)
    assert result.stdout.endswith("\nhooked\n0\n")


@pytest.mark.native("it needs Python")
@pytest.mark.toolkit
def test_python_opens_a_library_from_a_folder_that_is_then_removed(tmp_path):
    hook = library("libhook.so", 'const char *cudaGetErrorName(int code) { return "hooked"; }')
    file = standalone(cudart_library(), tmp_path, "--hook", hook)
    script = OPEN_AND_REMOVE + "library.work()\n"
    result = run(sys.executable, "-c", script, file, env=NO_ENVIRONMENT)
    assert (result.stdout, result.stderr) == ("hooked\n", "")


@pytest.mark.parametrize("name", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("flags", [["-pie"], ["-no-pie"], ["-pie", "-fno-plt", "-Wl,-z,now"]])
def test_each_layout_of_a_program_is_hooked_and_restored(name, flags, tmp_path):
    original = init_program(linker(name), *flags)
    app = standalone(original, tmp_path, "--hook", answering_hook(7))
    assert run(app).stdout == "7\n"
    assert_round_trip(original, app)


def test_a_program_whose_relocations_have_to_move_is_hooked(tmp_path):
    script = run(require_tool("ld.bfd"), "-pie", "--verbose").stdout.split("=" * 50)[1]
    table = re.search(r"  \.rela\.dyn +:.*?\n    }\n", script, re.DOTALL)[0]
    (tmp_path / "first.ld").write_text(
        script.replace(table, "").replace("  .hash ", table + "  .hash ")
    )
    original = init_program("-pie", "-T", tmp_path / "first.ld")
    app = standalone(original, tmp_path, "--hook", answering_hook(7))
    before, after = (
        re.search(r"\(RELA\) +(\w+)", run("readelf", "-d", each).stdout)[1]
        for each in (original, app)
    )
    assert before != after
    assert run(app).stdout == "7\n"
    assert_round_trip(original, app)


def test_a_program_that_is_built_for_gprof_is_hooked(tmp_path):
    app = standalone(init_program("-pg"), tmp_path, "--hook", answering_hook(7))
    assert run(app, cwd=tmp_path).stdout == "7\n"


@only_for(X86, "Debian's linker packs relocations for no other")
def test_a_program_with_packed_relocations_is_hooked(tmp_path):
    original = init_program("-Wl,-z,pack-relative-relocs")
    assert run(standalone(original, tmp_path, "--hook", answering_hook(7))).stdout == "7\n"


def test_the_program_starts_as_the_original_does(tmp_path):
    """The loader takes the places of two of these functions, and starts libc early."""
    needed = library(
        "libneeded.so",
        """__attribute__((constructor)) static void start(int argc, char **argv) {
            printf("library %d %s %s\\n", argc, argv[1], getenv("WORD")); }""",
    )
    before = """
        static void first(int argc, char **argv) { dprintf(1, "first %s\\n", argv[1]); }
        static void second(int argc, char **argv) { dprintf(1, "second %s\\n", argv[1]); }
        __attribute__((used, section(".preinit_array"))) static void *early[] = {first, second};
        __attribute__((constructor(101))) static void own(int argc, char **argv) {
            printf("own %s\\n", argv[1]); }
    """
    body = """
        printf("%d %s %s %s %d\\n", errno, dlerror() ? "error" : "", getenv("WORD"),
               program_invocation_short_name, dup(0));
        printf("%d\\n", cuInit(0));
    """
    original = driver_program(body, *needing(needed), before=before)
    plain = run(original, "given", env={"WORD": "kept"}).stdout
    assert plain.startswith(
        "first given\nsecond given\nlibrary 2 given kept\nown given\n0  kept app"
    )
    app = standalone(original, tmp_path, "--hook", answering_hook(7))
    assert run(app, "given", env={"WORD": "kept"}).stdout == plain.removesuffix("0\n") + "7\n"


def test_constructors_of_the_programs_libraries_and_of_what_they_open_are_seen(tmp_path):
    opened = calling_library("libopened.so")
    source = f"""__attribute__((constructor)) static void start(void) {{
        dlopen("{opened}", RTLD_NOW | RTLD_GLOBAL); }}"""
    libraries = (calling_library("libcalling.so"), library("libopening.so", source, "-ldl"))
    app = standalone(driver_program("", *needing(*libraries)), tmp_path, "--hook", speaking_hook())
    seen = observe(app)
    assert (seen.stdout, seen.stderr, seen.counts) == ("hooked\n" * 2, "", {"cuInit": 2})


def test_a_cxx_hook_may_open_a_library_into_the_global_scope(tmp_path):
    source = f"""{HEADERS.replace("#include <test_driver.h>", "")}
        #include <iostream>
        static void *opened =
            (std::cout << "started\\n", dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL));
        extern "C" int cuInit(unsigned) {{ return opened ? 7 : 1; }}
    """
    hook = compile_cxx(source, *SHARED, name="libhook.so")
    assert run(standalone(init_program(), tmp_path, "--hook", hook)).stdout == "started\n7\n"


@pytest.mark.parametrize("order", ["one two plain", "plain one two", "one plain closefrom two"])
@pytest.mark.parametrize("program_is_standalone", [False, True])
def test_standalone_and_ordinary_files_share_one_hooks_library(
    order, program_is_standalone, tmp_path
):
    shared = ("--hook", speaking_hook("shared"))
    files = {"closefrom": "closefrom"}
    for name in ("one", "two"):
        hooks = (*shared, "--hook", speaking_hook(name))
        files[name] = standalone(calling_library(f"lib{name}.so"), tmp_path, *hooks)
    files["plain"] = patch(calling_library("libplain.so"), tmp_path, *shared)
    app = compile_c(program(OPENS_EACH, COUNTS_COPIES), "-ldl")
    if program_is_standalone:
        app = standalone(app, tmp_path, *shared)

    expected, chain = [], ["shared"]
    for name in order.replace("closefrom ", "").split():
        chain += [name] * (name != "plain")
        expected += chain
    result = run(app, *(files[name] for name in order.split()))
    assert (result.stdout.splitlines(), result.stderr) == ([*expected, "1 copy"], "")


@pytest.mark.parametrize("reuse", ["open(argv[2], O_RDONLY)", "(pipe(ends), ends[0])"])
def test_a_program_may_close_its_descriptors_and_use_their_numbers(reuse, tmp_path):
    """The loader still knows the libraries in memory by those numbers."""
    first = standalone(calling_library("libone.so"), tmp_path, "--hook", speaking_hook("one"))
    second = standalone(calling_library("libtwo.so"), tmp_path, "--hook", speaking_hook("two"))
    plain = library("libplain.so", "int work(void) { return 5; }")
    body = f"""
        int ends[2];
        alarm(20);
        dlopen(argv[1], RTLD_LAZY);
        for (int fd = 900, other = {reuse}; fd < 903; fd++) dup2(other, fd);
        int (*work)(void) = dlsym(dlopen(argv[2], RTLD_LAZY), "work");
        printf("%d\\n", work ? work() : 0);
        dlopen(argv[3], RTLD_LAZY);
    """
    result = run(compile_c(program(body, "#include <fcntl.h>"), "-ldl"), first, plain, second)
    assert (result.stdout, result.stderr) == ("one\n5\none\ntwo\n", "")


def test_a_program_that_links_to_standalone_libraries_is_followed(tmp_path):
    files = [
        standalone(calling_library(f"lib{name}.so"), tmp_path, "--hook", speaking_hook())
        for name in ("one", "two")
    ]
    seen = observe(driver_program("cuInit(0);", *needing(*files)))
    assert (seen.stdout, seen.stderr, seen.counts) == ("hooked\n" * 3, "", {"cuInit": 3})


def test_a_library_can_be_closed_and_opened_again_with_no_leak(tmp_path):
    file = standalone(calling_library("libone.so"), tmp_path, "--hook", speaking_hook())
    body = """
        for (int i = 0; i < 20; i++) dlclose(dlopen(argv[1], RTLD_LAZY));
        int open = 0;
        for (int fd = 3; fd < 1024; fd++) open += fcntl(fd, F_GETFD) >= 0;
        printf("%s %d\\n", dlopen(argv[1], RTLD_LAZY | RTLD_NOLOAD) ? "stays" : "gone", open);
    """
    result = run(compile_c(program(body, "#include <fcntl.h>"), "-ldl"), file)
    assert (result.stdout, result.stderr) == ("hooked\n" * 20 + "gone 2\n", "")


def test_a_library_names_what_it_needs_that_started_before_it(tmp_path):
    original = calling_library("libouter.so", *needing(calling_library("libinner.so")))
    seen = observe(compile_c(program(OPENS_EACH), "-ldl"), standalone(original, tmp_path))
    assert seen.counts == {"cuInit": 1}
    assert re.fullmatch(r"cupatch: \S+/libinner\.so: it started before the .*\n", seen.stderr)


def test_a_shim_that_the_program_opens_by_name_is_the_carried_one(tmp_path):
    shim = library("libshim.so", "int answer; CUresult cuInit(unsigned flags) { return answer; }")
    body = """
        *(int *)dlsym(dlopen("libshim.so", RTLD_NOW), "answer") = 7;
        printf("%d\\n", cuInit(0));
    """
    assert run(standalone(driver_program(body), tmp_path, "--hook", shim)).stdout == "7\n"


def test_a_preloaded_copy_of_a_carried_shim_is_the_hook_before_it_starts(tmp_path):
    source = """
        static CUresult (*real)(unsigned);
        void *dlsym(void *handle, const char *name) {
            void *(*libc)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
            return libc(handle, name);
        }
        __attribute__((constructor)) static void start(void) {
            real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
        }
        CUresult cuInit(unsigned flags) { return puts("shim"), real(flags); }
    """
    shim = library("libshim.so", source)
    app = standalone(init_program(), tmp_path, "--hook", shim, "--hook", speaking_hook())
    assert run(app, env={"LD_PRELOAD": shim}).stdout == "shim\nhooked\n0\n"


@pytest.mark.native("the sanitizer needs the addresses that qemu has")
def test_a_program_with_the_address_sanitizer_is_hooked(tmp_path):
    app = standalone(init_program("-fsanitize=address"), tmp_path, "--hook", answering_hook(7))
    assert run(app).stdout == "7\n"


def test_settings_and_listed_hooks_are_carried(tmp_path):
    options = ("--set", f"HOOKS={speaking_hook()}", "--set", "LOG=stderr")
    result = run(standalone(init_program(), tmp_path, *options), env=NO_ENVIRONMENT)
    assert result.stdout == "hooked\n0\n"
    assert result.stderr.startswith("cuInit(")


@pytest.mark.toolkit
def test_another_cudart_is_carried(tmp_path):
    app = standalone(cuda_program("running_sum"), tmp_path, "--cudart", stand_in_cudart())
    assert run(app).stdout.endswith("which is right\n")


@pytest.mark.toolkit
def test_a_carried_cudart_goes_by_its_own_name(tmp_path):
    library = compile_c(
        "int cudaFree(void *p) { return !p; }", "-shared", "-fPIC", name="libtiny.so"
    )
    app = standalone(cuda_program("running_sum"), tmp_path, "--cudart", library)
    assert run(app, status=None).stderr.startswith("cupatch: libtiny")


def test_a_device_allocator_is_read_from_the_file(tmp_path):
    wrapper = tmp_path / "wrapper.ptx"
    wrapper.write_text(".version 8.0\n.target sm_75\n.visible .func __wrap_malloc() { ret; }\n")
    app = standalone(init_program(), tmp_path, "--set", f"DEVICE_MALLOC={wrapper}")
    wrapper.unlink()
    assert "it does not define __wrap_free" in run(app, status=2).stderr


LAUNCHES_STEP = """
    CUcontext context;
    CUmodule module;
    CUfunction step;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuModuleLoadData(&module, ".entry _Z4stepPii(.param .u64 out, .param .u32 seed) {}");
    cuModuleGetFunction(&step, module, "_Z4stepPii");
    cuLaunchKernel(step, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&argv, &argc}, NULL);
    puts(test_driver_last_call()->arguments[0] == (uintptr_t)step ? "original" : "replaced");
"""


@pytest.mark.native("NVRTC is this machine's")
@pytest.mark.toolkit
def test_a_folder_of_kernels_is_carried_and_swapped_in(tmp_path):
    kernels = tmp_path / "kernels"
    kernels.mkdir()
    (kernels / "step.cu").write_text("__global__ void step(int *out, int seed) { *out = seed; }")
    original = driver_program(LAUNCHES_STEP)
    app = standalone(original, tmp_path, "--set", f"SWAP={kernels}")
    shutil.rmtree(kernels)
    result = run(app, cwd=app.parent)
    assert (run(original).stdout, result.stdout) == ("original\n", "replaced\n")
    assert names_in(app.parent) == [app.name]


def test_each_file_of_a_folder_stands_alone(tmp_path):
    copy_of(init_program(), tmp_path / "in/bin")
    cupatch("in", "-o", "out", "--standalone", "--hook", answering_hook(7), cwd=tmp_path)
    assert names_in(tmp_path / "out") == ["bin"]
    assert run(copy_of(tmp_path / "out/bin/app", tmp_path / "elsewhere")).stdout == "7\n"


@pytest.mark.native("qemu shows its own files")
def test_it_starts_with_no_file_system_to_write_to(tmp_path):
    app = standalone(init_program(), tmp_path, "--hook", answering_hook(7))
    calls = run(require_program("strace"), "-f", "-e", "trace=%file", app)
    assert calls.stdout == "7\n"
    assert re.findall(r"O_CREAT|O_TMPFILE|O_WRONLY|O_RDWR|mkdir|link\(at", calls.stderr) == []


@pytest.mark.native("it needs gdb")
def test_gdb_names_the_frames_from_a_hook_up_to_main(tmp_path):
    source = "CUPATCH_HOOK(cuInit, unsigned flags) { abort(); }"
    app = standalone(init_program("-g"), tmp_path, "--hook", hook_library(source, "-g"))
    gdb = (require_program("gdb"), "-nx", "-batch", "-ex", "run", "-ex", "backtrace", app)
    frames = re.findall(
        r"^#\d+ .*", run(*gdb, env={"CUPATCH_STATS": "stats"}, cwd=tmp_path).stdout, re.MULTILINE
    )
    own = [frame for frame in frames if "/proc/" in frame]
    assert any("cuInit" in frame for frame in frames)
    assert any("machine_" in frame for frame in own)
    assert " main (" in frames[-1]


def test_cupatch_run_uses_its_own_hooks_library_with_the_carried_hooks(tmp_path):
    app = standalone(
        driver_program("cuInit(0);", before=COUNTS_COPIES), tmp_path, "--hook", speaking_hook()
    )
    assert run_in(tmp_path, app).stdout == "hooked\n1 copy\n"
    assert calls_by_process(tmp_path / "cupatch-out") == [1]


def test_it_can_be_disabled(tmp_path):
    app = standalone(init_program(), tmp_path, "--hook", answering_hook(7))
    assert run(app, env={"CUPATCH_DISABLE": "1"}).stdout == "0\n"


def runs_on(result, cause):
    assert result.stdout == "0\n"
    (message,) = messages(result)
    assert cause in message


@pytest.mark.native("the limit would be qemu's too")
def test_under_a_limit_on_file_size_it_says_so_and_runs_on(tmp_path):
    app = standalone(init_program(), tmp_path, "--hook", answering_hook(7))
    runs_on(run("prlimit", "--fsize=4096", app), "a file in memory: File too large")
    silenced = f"exec prlimit --fsize=0 {app} 2>{tmp_path / 'errors'}"
    assert run("sh", "-c", silenced).stdout == "0\n"


@pytest.mark.native("it needs namespaces")
def test_without_proc_it_says_so_and_runs_on(tmp_path):
    if run("unshare", "-Urmpf", "mount", "-t", "tmpfs", "none", "/proc", status=None).returncode:
        pytest.skip("this user can make no namespace")
    app = standalone(init_program(), tmp_path, "--hook", answering_hook(7))
    hidden = f"mount -t tmpfs none /proc && exec {app}"
    runs_on(run("unshare", "-Urm", "sh", "-c", hidden), "it needs /proc")
    # Here it is process 1, and /proc knows it by another number.
    assert run("unshare", "-Urpf", app).stdout == "7\n"


def test_a_hook_that_does_not_load_is_named_and_the_program_runs_on(tmp_path):
    needed = library("libneeded.so", "", "-Wl,-soname,libneeded.so")
    hook = speaking_hook("hooked", "-Wl,--no-as-needed", needed)
    result = run(standalone(init_program(), tmp_path, "--hook", hook))
    runs_on(result, "libneeded.so: cannot open")
    assert "libhooked-" in result.stderr


def test_a_hook_that_finds_a_library_by_its_origin_gets_a_warning(tmp_path):
    needed = copy_of(library("libneeded.so", "", "-Wl,-soname,libneeded.so"), tmp_path)
    hook = speaking_hook("hooked", "-Wl,--no-as-needed,-rpath,$ORIGIN", needed)
    words = (
        init_program(),
        "-o",
        tmp_path / "app",
        "--standalone",
        "--hook",
        copy_of(hook, tmp_path),
    )
    assert "no $ORIGIN, so it will not find libneeded.so" in cupatch(*words).stderr


def test_under_dlmopen_it_says_so_and_runs_on(tmp_path):
    file = standalone(calling_library("libone.so"), tmp_path, "--hook", speaking_hook())
    body = 'printf("%d\\n", !dlmopen(LM_ID_NEWLM, argv[1], RTLD_NOW));'
    runs_on(run(compile_c(program(body), "-ldl"), file), "opened by dlmopen")


def test_its_manifest_stops_a_hooks_library_that_knows_only_folders(tmp_path):
    contents = standalone(init_program(), tmp_path).read_bytes()
    assert b"CUPATCH\0\2\0\0\0" in contents
    assert b"CUPATCH\0\1\0\0\0" in patch(init_program(), tmp_path).read_bytes()


def test_damage_is_told_by_verify_and_by_the_program_which_runs_on(tmp_path):
    app = standalone(init_program(), tmp_path, "--hook", answering_hook(7))
    sound = app.read_bytes()
    packed = sound.index(b"\x7fELF", 4)
    hook = sound.index(answering_hook(7).read_bytes())
    app.write_bytes(sound[:packed] + b"\xff" * 4096 + sound[packed + 4096 :])
    assert "the hooks library in it is damaged" in cupatch("verify", app, status=1).stderr
    runs_on(run(app), "the hooks library in it is damaged")
    app.write_bytes(sound.replace(b"CUPATCH\0\2", b"CUPATCH\0\0"))
    damaged = run(app)
    assert (damaged.stdout, "its manifest is damaged" in damaged.stderr) == ("0\n", True)
    app.write_bytes(sound[: hook + 9] + b"\1" + sound[hook + 10 :])
    assert re.search(r"libanswer-\w+\.so has changed", cupatch("verify", app, status=1).stderr)


def test_inspect_tells_a_standalone_file_and_its_hooks(tmp_path):
    app = standalone(init_program(), tmp_path, "--hook", answering_hook(7))
    facts = json.loads(cupatch("inspect", app, "--json").stdout)
    assert facts["standalone"] is True
    assert "libcupatch.so.1" not in facts["libraries_not_found"]
    assert facts["hooks"][0].startswith("libanswer-")
    assert "the file is standalone" in cupatch("inspect", app).stdout
    ordinary = patch(init_program(), tmp_path)
    assert json.loads(cupatch("inspect", ordinary, "--json").stdout)["standalone"] is False


def test_patching_again_replaces_the_patch_either_way(tmp_path):
    original, hook = init_program(), ("--hook", answering_hook(7))
    direct, ordinary = standalone(original, tmp_path, *hook), patch(original, tmp_path, name="app")
    assert filecmp.cmp(standalone(ordinary, tmp_path, *hook), direct, shallow=False)
    assert filecmp.cmp(patch(direct, tmp_path), ordinary, shallow=False)


def test_patching_again_says_what_it_drops_and_the_hint_can_be_pasted(tmp_path):
    app = patch(init_program(), tmp_path, "--hook", answering_hook(7), "--set", "LOG=stderr")
    said = cupatch(app, "-o", "my app", "--standalone", cwd=tmp_path).stdout
    assert "the earlier patch is replaced, which drops its 1 hook and 1 setting" in said
    assert shlex.split(said.split("try: ")[1]) == ["CUPATCH_LOG=stderr", "./my app"]


def test_appended_data_still_ends_the_file(tmp_path):
    original = copy_of(init_program(), tmp_path)
    original.write_bytes(original.read_bytes() + b"the program's own data")
    app = standalone(original, tmp_path, "--hook", answering_hook(7))
    assert app.read_bytes().endswith(b"the program's own data")
    assert run(app).stdout == "7\n"
    assert_round_trip(original, app)


@pytest.mark.toolkit
@pytest.mark.parametrize("make", [cudart_program, cudart_library])
@pytest.mark.parametrize("tool", [["strip"], ["patchelf", "--set-rpath", "/some/longer/path"]])
def test_it_works_after_strip_and_patchelf(make, tool, tmp_path):
    file = standalone(make(), tmp_path)
    run(tool[0] if tool[0] == "strip" else require_program(tool[0]), *tool[1:], file)
    assert_works(file)


def test_it_adds_less_than_a_mebibyte(tmp_path):
    original = init_program()
    assert standalone(original, tmp_path).stat().st_size - original.stat().st_size <= 1 << 20


def test_what_cannot_be_made_safe_or_cannot_start_is_refused(tmp_path):
    def refused(file, *words):
        return refusal(file, "-o", tmp_path / "out", "--standalone", *words)

    assert "exclude each other" in refused(init_program(), "--runtime-dir", tmp_path / "libs")
    setuid = copy_of(init_program(), tmp_path)
    setuid.chmod(0o4755)
    assert "use --runtime-dir in place of --standalone" in refused(setuid)
    bare = compile_c("void _start(void) { _exit(0); }", "-nostartfiles", "-include", "unistd.h")
    assert "no constructor" in refused(bare)
    assert names_in(tmp_path) == ["app"]
