"""A patched library works wherever the original does, however little its host has to spare."""

import re

import pytest

from support import (
    FIXTURES,
    RUNTIME,
    SHARED,
    compile_c,
    cupatch,
    driver_flags,
    parse_log,
    patch,
    read_stats,
    run,
    toolkit,
)
from support.objects import SKEW, replacement, symbol_of
from support.snippets import hook_library, library, program
from support.swapping import save
from support.traces import totals

pytestmark = pytest.mark.toolkit

THREADS = 4  # as in hard_host.c

# The demangler's stack grows with the length of a name, and with its nesting.
NESTING = 150
DEEP_NAME = f"_Z4deepI{'1AI' * NESTING}i{'E' * NESTING}EvPPff"

WORK = f"""
    #define KERNEL(symbol) PTX_ADDER(symbol, PTX_MALLOC_AND_FREE)
    #include <dlfcn.h>
    #include <locale.h>
    int work(void) {{
        CUmodule module;
        CUfunction plain, deep;
        uselocale(LC_GLOBAL_LOCALE); /* after dlmopen, the test driver's <ctype.h> needs this */
        void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
        CHECK(((CUresult (*)(unsigned))dlsym(driver, "cuInit"))(0));
        dlclose(driver);
        use_primary();
        struct sum sum = new_sum(NULL, NULL);
        CHECK(cuModuleLoadData(&module, PTX_HEADER PTX_MALLOC_IMPORTS
                               KERNEL("{symbol_of("add")}") KERNEL("{DEEP_NAME}")));
        CHECK(cuModuleGetFunction(&plain, module, "{symbol_of("add")}"));
        CHECK(cuModuleGetFunction(&deep, module, "{DEEP_NAME}"));
        add(&sum, plain, 1);
        add(&sum, deep, 2);
        int total = take(&sum);
        CHECK(cuModuleUnload(module));
        CHECK(cuMemFree(sum.pointer));

        int version;
        CUdeviceptr much;
        total += 10 * (cuDriverGetVersion(&version) != 0);
        if (cuMemAlloc(&much, 2 * MIB) == 0) CHECK(cuMemFree(much)); else total += 20;
        return failures ? -1 : total;
    }}
"""
HOOK = """
    CUPATCH_HOOK(cuDriverGetVersion, int *version) { return CUPATCH_NEXT(version) + 1; }
    CUPATCH_HOOK(cuLaunchKernel, TEST_DRIVER_LAUNCH_PARAMETERS, void **extra) {
        struct cupatch_launch launch;
        if (!cupatch_get_launch(NULL, &launch) || !launch.name) return CUDA_ERROR_NOT_FOUND;
        return CUPATCH_NEXT(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                            shared_bytes, stream, parameters, extra);
    }
"""
SHIM = """
    CUresult cuDriverGetVersion(int *version) { return cuInit(0) + 1; }
"""

# What turns each tool on, and what `work` then gives.
TOOLS = {
    "idle": ({}, 3),
    "log": ({"CUPATCH_LOG": "calls.log"}, 3),
    "stats": ({"CUPATCH_STATS": "stats.json"}, 3),
    "trace": ({"CUPATCH_TRACE": "run.trace"}, 3),
    "stacks": ({"CUPATCH_TRACE": "run.trace", "CUPATCH_STACKS": 1}, 3),
    "gpu-time": ({"CUPATCH_GPU_TIME": 1, "CUPATCH_STATS": "stats.json"}, 3),
    "hook": ({}, 13),
    "shim": ({}, 13),
    "fail": ({"CUPATCH_FAIL": "cuDriverGetVersion"}, 13),
    "limit": ({"CUPATCH_MEMORY_LIMIT": "1M"}, 23),
    "record": ({"CUPATCH_RECORD": "run.rec"}, 3),
    "swap": ({"CUPATCH_SWAP": "swap"}, 3 + SKEW),
    "sources": ({"CUPATCH_SOURCES": "sources", "CUPATCH_DEBUG_INFO": "lines"}, 3),
    "device-heap": ({"CUPATCH_DEVICE_HEAP": "32M"}, 3),
    "device-malloc": ({"CUPATCH_DEVICE_MALLOC": "stats", "CUPATCH_STATS": "stats.json"}, 3),
}
every_tool = pytest.mark.parametrize("tool", TOOLS)


def settings(tool, folder):
    if tool == "hook":
        return {"CUPATCH_HOOKS": hook_library(HOOK)}
    if tool == "shim":
        return {"CUPATCH_HOOKS": library("shim.so", SHIM, "-Wl,-z,now")}
    if tool == "swap":
        save(folder / "swap/add.ptx", replacement("add"))
    return TOOLS[tool][0]


def launches_in(tool, folder):
    """In all the files that the tool wrote; None for a tool that writes none."""

    def launched(reports, key="launches"):
        return sum(row[key] for report in reports for row in report["kernels"].values())

    if tool == "log":
        calls = (call for file in folder.glob("calls*.log") for call in parse_log(file.read_text()))
        return sum(call.name == "cuLaunchKernel" for call in calls)
    if tool in ("stats", "gpu-time", "device-malloc"):
        reports = map(read_stats, folder.glob("stats*.json"))
        return launched(reports, "timed" if tool == "gpu-time" else "launches")
    if tool in ("trace", "stacks"):
        return launched(map(totals, folder.glob("run*.trace")))
    if tool == "record":
        listings = (cupatch("replay", file, "--list").stdout for file in folder.glob("run*.rec"))
        return sum(int(re.search(r"(\d+) launches", listing)[1]) for listing in listings)
    return None


def hard_host():
    return compile_c(FIXTURES / "programs/hard_host.c", "-Wl,-z,now", name="hard_host")


@pytest.fixture(scope="module")
def original():
    headers = (f"-I{toolkit() / 'include'}", "-include", FIXTURES / "objects/adding.h")
    return compile_c(WORK, *SHARED, *headers, *driver_flags(), name="libwork.so")


@pytest.fixture(scope="module")
def patched(original, tmp_path_factory):
    return patch(original, tmp_path_factory.mktemp("work"))


def work_with(tool, folder, *arguments, calls):
    """Checks each call's result and the tool's files, and returns the rest of the output."""
    result = run(hard_host(), *arguments, env=settings(tool, folder), cwd=folder)
    words = result.stdout.split(maxsplit=calls)
    assert words[:calls] == [str(TOOLS[tool][1])] * calls
    assert launches_in(tool, folder) in (None, 2 * calls)
    assert [line for line in result.stderr.splitlines() if "add.ptx" not in line] == []
    return "".join(words[calls:])


def tls_fillers():
    """The last is too much for what the others leave."""
    source = "__thread char block[%d]; char *get%d(void) { return block; }"
    sizes = [1024, 1024, 512, 256, 128, 64, 32, 16, 8, 8]
    flags = ("-ftls-model=initial-exec", "-fvisibility=hidden", *SHARED)
    return [
        compile_c(source % (size, i), *flags, name=f"fill{i}.so") for i, size in enumerate(sizes)
    ]


@every_tool
def test_a_tool_works_once_the_static_tls_is_used_up(tool, patched, tmp_path):
    work_with(tool, tmp_path, patched, "no-tls", *tls_fillers(), calls=THREADS)


def test_a_backtrace_passes_a_threads_first_call_while_the_loader_allocates(tmp_path):
    before = """
        #include <execinfo.h>
        void *__libc_malloc(size_t), *frames[64];
        __thread int armed;
        int depth, (*work)(void);
        void *malloc(size_t size) {
            if (armed) armed = 0, depth = backtrace(frames, 64);
            return __libc_malloc(size);
        }
        void *worker(void *unused) { return armed = 1, (void *)(long)!work(); }
    """
    body = """
        pthread_t thread;
        backtrace(frames, 1);
        (work = dlsym(dlopen(argv[1], RTLD_NOW), "work"))();
        pthread_create(&thread, NULL, worker, NULL);
        pthread_join(thread, NULL);
        backtrace_symbols_fd(frames, depth, 1);
    """
    late = library("liblate.so", "int work(void) { return !cuCtxSynchronize(); }", *driver_flags())
    env = {"GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=0", "CUPATCH_LOG": tmp_path / "log"}
    host = compile_c(program(body, before), "-rdynamic", "-ldl")
    frames = run(host, patch(late, tmp_path), env=env).stdout
    assert re.search(r"libcupatch.*\(work\+.*\(worker\+", frames, re.DOTALL)


def test_a_threads_first_call_keeps_its_floats_while_the_loader_allocates(tmp_path):
    driver = driver_flags("""
        __attribute__((visibility("default"))) int
        cuTexRefSetMipmapLevelClamp(void *texture, float low, float high) { return low + high; }
    """)
    declared = "CUresult cuTexRefSetMipmapLevelClamp(void *, float, float);"
    work = "int work(void) { return cuTexRefSetMipmapLevelClamp(0, 3, 4); }"
    hook = """CUPATCH_HOOK(cuTexRefSetMipmapLevelClamp, void *texture, float low, float high) {
        return CUPATCH_NEXT(texture, 10 * low, high);
    }"""
    malloc = """
        void *__libc_malloc(size_t);
        void *malloc(size_t size) {
            #ifdef __aarch64__
            __asm__ volatile("movi v0.16b, 255; movi v1.16b, 255");
            #else
            __asm__ volatile("pcmpeqd %xmm0, %xmm0; pcmpeqd %xmm1, %xmm1");
            #endif
            return __libc_malloc(size);
        }
    """
    env = {"CUPATCH_HOOKS": hook_library(declared + hook), "LD_PRELOAD": library("m.so", malloc)}
    late = patch(library("libfloats.so", declared + work, *driver), tmp_path)
    output = run(hard_host(), late, "no-tls", *tls_fillers(), env=env).stdout
    assert output.split() == ["34"] * THREADS


@every_tool
def test_a_tool_works_once_the_thread_keys_are_used_up(tool, patched, tmp_path):
    work_with(tool, tmp_path, patched, "no-keys", calls=THREADS)


# Beyond what the original takes.
MOST_STACK_ADDED = 7 << 10


@every_tool
def test_a_tool_works_on_the_smallest_stack(tool, original, patched, tmp_path):
    _, *before = run(hard_host(), original, "small-stack").stdout.split()
    after = work_with(tool, tmp_path, patched, "small-stack", calls=1).split()
    added = [int(deep) - int(shallow) for shallow, deep in zip(before, after, strict=True)]
    assert max(added) < MOST_STACK_ADDED


def test_a_device_allocator_is_compiled_on_the_smallest_stack(patched, tmp_path):
    env = {"CUPATCH_DEVICE_MALLOC": FIXTURES / "device_malloc/wrapper.cu"}
    result = run(hard_host(), patched, "small-stack", env=env)
    assert (result.stdout.split()[0], result.stderr) == ("3", "")


# The loader has room for 15 namespaces at most.
ROUNDS = 20
NOTHING_LEFT = "0 descriptors more, 0 mappings, key kept\n"


@every_tool
def test_a_namespace_is_gone_once_it_is_closed(tool, patched, tmp_path):
    assert work_with(tool, tmp_path, patched, "rounds", ROUNDS, calls=2 * ROUNDS) == NOTHING_LEFT


@pytest.mark.parametrize("tool", ["idle", "log", "stats", "trace", "hook"])
def test_a_child_of_the_program_has_files_of_its_own_for_a_namespace(tool, patched, tmp_path):
    work_with(tool, tmp_path, patched, "fork", calls=3)
    assert len(list(tmp_path.iterdir())) == (0 if tool in ("idle", "hook") else 2)


def test_hundreds_of_namespaces_each_get_their_stats(patched, tmp_path):
    assert work_with("stats", tmp_path, patched, "rounds", 300, calls=600) == NOTHING_LEFT


@pytest.mark.parametrize("tool", ["idle", "stats", "hook"])
@pytest.mark.parametrize("flags", [(), ("-nostartfiles",)], ids=["usual", "no-start-up-code"])
def test_a_library_that_was_in_the_namespace_first_outlives_the_patched_one(
    tool, flags, patched, tmp_path
):
    source = 'int work(void) { return cuInit(0) + !dlsym(RTLD_DEFAULT, "puts"); }'
    first = library("libfirst.so", source, *flags, *driver_flags())
    result = run(
        hard_host(), patched, "guest", 3, first, env=settings(tool, tmp_path), cwd=tmp_path
    )
    assert result.stdout.split()[:6] == [str(TOOLS[tool][1])] * 6, result.stderr


def test_the_hooks_library_reads_no_table_that_a_second_libc_lacks_on_other_threads():
    imports = run("nm", "-Du", RUNTIME).stdout
    assert "malloc" in imports
    assert "__ctype" not in imports


@pytest.mark.parametrize("env", [{}, {"CUPATCH_DISABLE": 1}], ids=["idle", "disabled"])
def test_beside_the_program_the_hooks_library_stays(env, patched):
    assert run(hard_host(), patched, "reopen", env=env).stdout.split() == ["3", "3", "stayed"]
