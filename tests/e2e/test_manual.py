"""The examples of the reference pages run as printed, on the test driver, and do their jobs.

Some are run by the tests of their subjects. `NOT_RUN` lists those that nothing runs.
"""

import ast
import json
import re
import shutil

import pytest

from support import (
    FIXTURES,
    PREFIX,
    ROOT,
    SHARED,
    compile_c,
    cupatch,
    driver_flags,
    driver_library,
    observe,
    patch,
    require_program,
    run,
    toolkit,
)
from support.blocks import stand_in_torch
from support.cupti import stand_in_cupti
from support.machine import require_tool
from support.manual import (
    README,
    code_blocks,
    example_with,
    first_example,
    pages,
    run_example,
    without_output,
)
from support.objects import replay_env
from support.programs import cuda_program
from support.rewriting import copy_of
from support.running import script, traces_in
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program, library, program
from support.stand_in import stand_in_cudart
from support.traces import totals
from support.walkthroughs import PAGES, stand_in_examples
from support.watching import faulting_program

START = """
    CUcontext context;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
"""
WORK = f"""
    CUdeviceptr memory;
    char result[64] = "";
    cuMemAlloc_v2(&memory, sizeof result);
    cuMemcpyHtoD_v2(memory, result, sizeof result);
    {LOAD_KERNEL}
    values = (void *)memory;
    for (int i = 0; i < 20; i++) {LAUNCH}
    cuMemcpyDtoH_v2(result, memory, sizeof result);
    fwrite(result, 1, sizeof result, fopen("result.bin", "w"));
"""


def install(app, folder):
    """Puts the program in `folder` as app and app.hooked."""
    shutil.copy(app, folder / "app")
    return patch(folder / "app", folder)


def test_patching_gives_a_program_whose_calls_are_seen(tmp_path):
    shutil.copy(driver_program(START + WORK), tmp_path / "app")
    assert (
        "ship it with cupatch.libs/" in run_example(first_example("patching.md"), tmp_path).stdout
    )
    assert observe(tmp_path / "app.hooked", cwd=tmp_path).launches == {"_Z3addPfi": 20}


def test_the_log_shows_each_launch(tmp_path):
    install(driver_program(START + WORK), tmp_path)
    log = run_example(first_example("log-and-stats.md"), tmp_path).stderr
    assert log.count("cuLaunchKernel(add(float*, int)<<<4, 32>>>") == 20


def test_a_trace_is_timed_reported_exported_and_compared(tmp_path):
    app = install(driver_program(START + WORK), tmp_path)
    run(app, env={"CUPATCH_TRACE": "yesterday.trace"}, cwd=tmp_path)
    output = run_example(first_example("tracing.md"), tmp_path).stdout
    assert totals(tmp_path / "app.trace")["kernels"]["_Z3addPfi"]["timed"] == 20
    assert re.search(r"^ +20 +0 .* add\(float\*, int\)$", output, re.MULTILINE)
    assert b"add(float*, int)" in (tmp_path / "app.pftrace").read_bytes()
    assert "equal: 28 calls" in output


def test_watching_names_the_launch_that_faults(tmp_path):
    body = """
        CUmodule module;
        CUfunction kernel;
        cuModuleLoadData(&module, ".entry assert_true(.param .u32 condition) {}");
        cuModuleGetFunction(&kernel, module, "assert_true");
        cuLaunchKernel(kernel, 4, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&(int){0}}, NULL);
        cuCtxSynchronize();
    """
    install(driver_program(START + body), tmp_path)
    report = run_example(first_example("watch.md"), tmp_path).stderr
    assert report.count("cupatch: failed assertion in assert_true<<<4, 32>>> on stream 0") == 3


@pytest.mark.toolkit
def test_an_overrun_fails_the_run(tmp_path):
    script(tmp_path / "app", f"#!/bin/sh\nexec {faulting_program('misusing')} allocate write_after")
    assert (
        "overrun in add_direct"
        in run_example(first_example("memcheck.md"), tmp_path, status=1).stderr
    )


@pytest.mark.toolkit
def test_a_window_has_two_steps_that_replay(tmp_path):
    script(tmp_path / "app", f"#!/bin/sh\nexec {faulting_program('windowed')} steps steps")
    output = run_example(first_example("window.md"), tmp_path, replay_env()).stdout
    assert output.count("begin range step") == 2
    assert output.endswith("run.rec: 2 launches, 2 readbacks, all equal\n")


@pytest.mark.toolkit
def test_finding_names_the_launch_that_varies_in_a_run_with_no_nan(tmp_path):
    script(tmp_path / "app", f"#!/bin/sh\nexec {faulting_program('culprits')} healthy varies")
    output = run_example(first_example("find.md"), tmp_path, replay_env(), status=1).stdout
    assert "no launch made a NaN" in output
    assert re.search(r"other results in launch 5: store_time, from \S*culprits.c", output)


def test_compare_counts_the_calls_and_finds_the_runs_equal(tmp_path):
    install(driver_program(START + WORK), tmp_path)
    output = run_example(first_example("compare.md"), tmp_path).stdout
    assert "28 calls intercepted" in output
    assert output.endswith("equal: exit status, stdout, stderr, result.bin\n")


LAUNCHING_CUDART = "int cudaLaunchKernel(void) { return 0; }"
RUNTIME_CALLS = r"""
    int cudaMalloc(), cudaMemcpy(), cudaLaunchKernel(), cudaFree();
    typedef struct { unsigned x, y, z; } dim3;
    void *blocks[4];
    int copies = 0, launches = 0;
    for (int i = 0; i < 4; i++) printf("%d ", cudaMalloc(&blocks[i], 4L));
    for (int i = 0; i < 2000; i++) copies += cudaMemcpy(&argc, blocks[0], 4L, 2) != 0;
    for (int i = 0; i < 120; i++)
        launches += cudaLaunchKernel(main, (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0L, NULL) != 0;
    printf("%d %d %d\n", copies, launches, cudaFree(blocks[0]));
"""


def cudart_program(body):
    name = "libcudart.so.13"
    sources = [FIXTURES / "cudart/small.c", LAUNCHING_CUDART]
    cudart = compile_c(sources, *SHARED, f"-Wl,-soname,{name}", *driver_flags(), name=name)
    return driver_program(body, cudart, f"-Wl,-rpath,{cudart.parent}")


def test_each_fault_strikes_the_calls_that_it_names(tmp_path):
    install(cudart_program(RUNTIME_CALLS), tmp_path)
    # Each line has four allocations' results, how many copies and launches failed, and a free's.
    third, by_chance, late = run_example(first_example("faults.md"), tmp_path).stdout.splitlines()
    assert third == "0 0 2 0 0 0 0"
    assert re.fullmatch(r"0 0 0 0 [123]\d 0 0", by_chance)
    assert late == "0 0 0 0 0 21 1"


def test_the_limit_makes_the_device_that_small(tmp_path):
    body = """
        CUdeviceptr memory;
        size_t bytes;
        cuDeviceTotalMem_v2(&bytes, 0);
        printf("%zu MiB, %d", bytes >> 20, cuMemAlloc_v2(&memory, 5L << 30));
    """
    install(driver_program(START + body), tmp_path)
    assert run_example(first_example("memory.md"), tmp_path).stdout == "4096 MiB, 2"


LAUNCH_UNTIL_SWAPPED = """
    CUmodule module;
    CUfunction step;
    cuModuleLoadData(&module, ".entry _Z4stepPii(.param .u64 out, .param .u32 seed) {}");
    cuModuleGetFunction(&step, module, "_Z4stepPii");
    for (int i = 0; i < 3000; i++, usleep(10000)) {
        cuLaunchKernel(step, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&argv, &argc}, NULL);
        if (test_driver_last_call()->arguments[0] != (uintptr_t)step)
            return puts("another kernel ran") < 0;
    }
"""


@pytest.mark.toolkit
def test_a_saved_kernel_replaces_the_running_one(tmp_path):
    shutil.copy(driver_program(START + LAUNCH_UNTIL_SWAPPED), tmp_path / "app")
    result = run_example(first_example("swap.md"), tmp_path)
    assert result.stdout.endswith("another kernel ran\n")
    assert "kernels/step.cu: swapped in step(int*, int)" in result.stderr


GENERATED = "__global__ void generated(int *out) { *out = 1; }"
PRINT_PTX = f"""
    static char ptx[1 << 16];
    nvrtcProgram program;
    nvrtcCreateProgram(&program, "{GENERATED}", NULL, 0, NULL, NULL);
    nvrtcCompileProgram(program, 0, NULL);
    nvrtcGetPTX(program, ptx);
    puts(ptx);
"""


def nvrtc_program(more=""):
    libraries = toolkit() / "lib64"
    nvrtc = (f"-I{toolkit() / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lnvrtc")
    return driver_program(START + PRINT_PTX + more, *nvrtc, before="#include <nvrtc.h>")


@pytest.mark.toolkit
def test_a_generated_kernel_gets_a_source_file_and_debug_information(tmp_path):
    install(nvrtc_program(), tmp_path)
    (tmp_path / "cuda-gdb").symlink_to(shutil.which("env"))
    ptx = run_example(first_example("sources.md"), tmp_path).stdout
    (source,) = tmp_path.glob("kernels/generated-*.cu")
    assert source.read_text() == GENERATED
    assert f'"{source}"' in ptx
    assert ", debug" in ptx


# Weak, so that they serve only a test driver that lacks them.
HEAP_LIMIT = """
    #include "driver.h"
    static size_t heap = 8 << 20;
    EXPORT __attribute__((weak)) CUresult cuCtxGetLimit(size_t *size, int limit) {
        *size = heap;
        return 0;
    }
    EXPORT __attribute__((weak)) CUresult cuCtxSetLimit(int limit, size_t size) {
        heap = size;
        return 0;
    }
"""
# No allocator can serve this module, so each says what it does instead, and needs no GPU for that.
LOAD_ALLOCATING_MODULE = r"""
    CUresult cuCtxGetLimit(size_t *size, int limit);
    CUmodule module;
    size_t heap;
    cuModuleLoadData(&module, ".version 8.0\n.target sm_75\n.address_size 64\n"
        ".extern .func (.param .b64 block) __cuda_syscall_aligned_malloc();\n"
        ".visible .entry take() { call.uni (block), __cuda_syscall_aligned_malloc, (); }");
    cuCtxGetLimit(&heap, 2);
    printf("%zu\n", heap >> 20);
"""


@pytest.mark.toolkit
def test_each_allocator_meets_the_programs_module_and_the_heap_grows(tmp_path):
    install(compile_c(program(START + LOAD_ALLOCATING_MODULE), *driver_flags(HEAP_LIMIT)), tmp_path)
    (tmp_path / "wrapper.cu").write_text(example_with("device-malloc.md", "__wrap_malloc"))
    result = run_example(first_example("device-malloc.md"), tmp_path)
    assert re.findall(r"device malloc \((\w+)\)", result.stderr) == ["stats", "pool"]
    assert result.stderr.count("the module of take cannot be rebound") == 4
    assert result.stdout.split() == ["8", "8", "8", "8", "1024"]


def test_a_shim_works_stored_and_also_preloaded(tmp_path):
    shim = library("libshim.so", 'CUresult cuInit(unsigned flags) { return !puts("shim"); }')
    shutil.copy(shim, tmp_path)
    shutil.copy(driver_program(START), tmp_path / "app")
    assert run_example(first_example("shims.md"), tmp_path).stdout.endswith("\nshim\n")
    preloading = example_with("shims.md", "LD_PRELOAD=")
    assert run("bash", "-ec", preloading, cwd=tmp_path).stdout == "shim\n"


@pytest.mark.toolkit
def test_another_cudart_runs_an_nvcc_program(tmp_path):
    shutil.copy(stand_in_cudart(), tmp_path / "libother.so")
    shutil.copy(cuda_program("running_sum"), tmp_path / "app")
    result = run_example(first_example("cudart.md"), tmp_path)
    assert result.stdout.endswith("which is right\n")
    assert "cudaLaunchKernel(add(float**, float)<<<1, 1>>>, stream=0)" in result.stderr


@pytest.fixture
def examples(tmp_path):
    """A folder with the stand-ins of app and python."""
    stand_in_examples(tmp_path)
    return tmp_path


@pytest.mark.toolkit
def test_a_static_cudart_is_inspected_patched_verified_and_restored(tmp_path):
    original = cuda_program("running_sum")
    install(original, tmp_path)
    inspected = run_example(example_with("patching.md", "cupatch inspect"), tmp_path).stdout
    assert re.search(r"static CUDA \S+ runtime; \d+ entry points will be redirected", inspected)
    verified = run_example(example_with("patching.md", "cupatch verify"), tmp_path).stdout
    assert verified.startswith("app.hooked: verified\n")
    (tmp_path / "app").unlink()
    run_example(example_with("patching.md", "cupatch restore"), tmp_path)
    assert (tmp_path / "app").read_bytes() == original.read_bytes()


@pytest.mark.toolkit
def test_run_takes_programs_launchers_and_scripts(examples):
    script(examples / "torchrun", '#!/bin/sh\nRANK=0 python "$2" && RANK=1 python "$2"')
    script(examples / "make", "#!/bin/sh\n./app")
    messages = run_example(example_with("run.md", "torchrun"), examples).stderr
    assert len(traces_in(examples / "cupatch-out")) == 1
    assert len(traces_in(examples / "profiles/ddp")) == 2
    assert re.findall(r"^(cuda\w+)\(", messages, re.MULTILINE) == ["cudaMalloc", "cudaFree"]
    assert "1 launch" in cupatch("replay", examples / "app.rec", "--list").stdout


# Open MPI 4.1 can hang when dozens of ranks exit at once. test_ranks.py uses the real one.
MPIRUN = """#!/bin/bash
for ((rank = 0; rank < $2; rank++)); do OMPI_COMM_WORLD_RANK=$rank "${@:3}" & done
wait
"""


def test_each_rank_leaves_a_trace_under_run_and_when_patched(tmp_path):
    script(tmp_path / "mpirun", MPIRUN)
    shutil.copy(driver_program(START), tmp_path / "app")
    run_example(example_with("run.md", "mpirun"), tmp_path)
    assert totals(tmp_path / "profiles/job")["calls"]["cuInit"]["count"] == 16
    run_example(example_with("shipping.md", "mpirun"), tmp_path)
    assert totals(tmp_path / "traces")["calls"]["cuInit"]["count"] == 64
    assert len(list(tmp_path.glob("stats/*.json"))) == 64


@pytest.mark.toolkit
def test_a_profile_has_lines_and_is_reported_and_exported(examples):
    line = r"examples.c:\d+ in launch\(\)"
    assert re.search(line, run_example(first_example("stacks.md"), examples).stdout)
    assert "in the range forward" in run_example(first_example("report.md"), examples).stdout
    for export in ("profile.html", "profile.pftrace"):
        assert b"add_direct" in (examples / export).read_bytes()

    (examples / "build").mkdir()
    (examples / "examples").rename(examples / "app.debug")
    assert re.search(line, run_example(example_with("stacks.md", "build/"), examples).stdout)


@pytest.mark.toolkit
def test_exact_times_come_from_cupti(tmp_path):
    install(driver_program(START + WORK), tmp_path)
    env = {"LD_LIBRARY_PATH": stand_in_cupti().parent}
    run_example(example_with("tracing.md", "GPU_TIME=exact"), tmp_path, env)
    assert totals(tmp_path / "app.trace")["gpu_times"] == "exact"


def test_diff_says_which_allocation_each_run_used(tmp_path):
    body = """
        CUdeviceptr blocks[2];
        for (int i = 0; i < 2; i++) cuMemAlloc_v2(&blocks[i], 4096);
        cuMemcpyHtoD_v2(blocks[argc - 1] + 16, &argc, 1);
    """
    app = install(driver_program(START + body), tmp_path)
    run(app, env={"CUPATCH_TRACE": tmp_path / "a.trace"})
    run(app, "other", env={"CUPATCH_TRACE": tmp_path / "b.trace"})
    output = run_example(example_with("tracing.md", "diff a.trace"), tmp_path, status=1).stdout
    assert re.findall(r"16 bytes into what came from call (\d)", output) == ["4", "5"]


@pytest.mark.toolkit
@pytest.mark.native("cupatch run starts the program")
def test_diff_names_the_launch_that_two_builds_give_other_numbers(tmp_path):
    program = faulting_program("culprits")
    for name, other in (("original.rec", None), ("rebuilt.rec", 1)):
        recording = ("run", "--record", tmp_path / name, program, "healthy", "other_number")
        cupatch(*recording, env={"OTHER": other})
    result = run_example(example_with("find.md", "cupatch diff"), tmp_path, replay_env(), status=1)
    assert "inputs first differ in launch 4" in result.stdout


# It works until the window's file has come and gone, and tells `sleep` once it has worked inside.
WORK_THROUGH_A_WINDOW = f"""
    {LOAD_KERNEL}
    for (int i = 0; i < 3000; i++, usleep(5000)) {{
        int is_open = access("now", F_OK) == 0;
        {LAUNCH}
        if (is_open && access("run.rec", F_OK) == 0) fclose(fopen("worked", "w"));
        else if (!is_open && access("worked", F_OK) == 0) break;
    }}
"""


def test_a_window_is_open_while_its_file_exists(tmp_path):
    shutil.copy(driver_program(START + WORK_THROUGH_A_WINDOW), tmp_path / "python")
    wait = f"for i in $(seq 1000); do [ -e worked ] || {shutil.which('sleep')} 0.01; done"
    script(tmp_path / "sleep", f"#!/bin/sh\n{wait}")
    run_example(example_with("window.md", "file:now"), tmp_path)
    listing = cupatch("replay", tmp_path / "run.rec", "--list").stdout
    assert listing.startswith("a window")
    assert "launch 1: add(float*, int)" in listing


def test_a_leak_is_put_down_to_its_function(tmp_path):
    install(driver_program(START + WORK), tmp_path)
    stats = run_example(example_with("memory.md", "CUPATCH_STACKS=1"), tmp_path).stderr
    assert re.search(r"by line\n +64 B in 1 allocation, from .*main", stats)


@pytest.mark.toolkit
def test_memory_by_line_counts_tensors(tmp_path):
    script(tmp_path / "python", f"#!/bin/sh\nexec {faulting_program('culprits')} tensors healthy")
    example = example_with("memory.md", "cupatch run")
    output = run_example(example, tmp_path, {"TORCH": stand_in_torch()}).stdout
    assert "Memory by line counts PyTorch's tensors" in output


@pytest.mark.toolkit
def test_the_first_hook_is_built_stored_and_refuses_a_large_allocation(tmp_path):
    body = """
        int cudaMalloc(void **, size_t);
        printf("%d ", cudaMalloc((void **)&argv, 1000));
        printf("%d\\n", cudaMalloc((void **)&argv, 2000000));
    """
    shutil.copy(cudart_program(body), tmp_path / "app")
    (tmp_path / "small.c").write_text(first_example("hooks.md"))
    assert run_example(example_with("hooks.md", "cc -shared"), tmp_path).stdout.endswith("\n0 2\n")


def test_cmake_adds_a_test_that_compares_the_target(tmp_path):
    (tmp_path / "app.c").write_text(program(START))
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(app C)
        add_executable(app app.c)
        target_include_directories(app PRIVATE {FIXTURES / "driver"})
        target_link_libraries(app PRIVATE {driver_library()})
        {example_with("compare.md", "cupatch_add_test")}
    """)
    build = "cmake -B out -DCMAKE_PREFIX_PATH=$PREFIX; cmake --build out; cd out; ctest -V"
    assert "3 calls intercepted" in run_example(build, tmp_path).stdout


def test_a_patched_folder_has_a_program_whose_calls_are_seen(tmp_path):
    (tmp_path / "prefix/bin").mkdir(parents=True)
    shutil.copy(driver_program(START), tmp_path / "prefix/bin/app")
    run_example(example_with("shipping.md", "cupatch prefix"), tmp_path)
    assert observe(tmp_path / "prefix.hooked/bin/app").counts["cuInit"] == 1


EDIT_UNTIL_SWAPPED = """
    CUmodule module;
    CUfunction kernel;
    cuModuleLoadData(&module, ptx);
    cuModuleGetFunction(&kernel, module, "_Z9generatedPi");
    if (system("sed -i 's/= 1/= 2/' kernels/*.cu") != 0) return 1;
    for (int i = 0; i < 3000; i++, usleep(10000)) {
        cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&argv}, NULL);
        if (test_driver_last_call()->arguments[0] != (uintptr_t)kernel) return 0;
    }
    return 1;
"""


@pytest.mark.toolkit
def test_an_edit_to_a_saved_source_is_swapped_in(tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    python = copy_of(nvrtc_program(EDIT_UNTIL_SWAPPED), tmp_path, "python")
    patch(python, tmp_path / ".venv/bin")
    result = run_example(example_with("sources.md", "CUPATCH_SWAP"), tmp_path)
    assert "swapped in generated(int*)" in result.stderr


def test_an_arm_program_and_its_hook_are_made_here(tmp_path):
    require_tool("gcc", "aarch64")
    require_program("pkg-config")
    flags = driver_flags(machine="aarch64")
    shutil.copy(compile_c(program(START), *flags, machine="aarch64"), tmp_path / "app")
    script(tmp_path / "rsync", '#!/bin/sh\nmkdir grace && cp -a "$2" "$3" grace')
    run_example(first_example("arm.md"), tmp_path)
    cupatch("verify", tmp_path / "grace/app.hooked")

    hook = "CUPATCH_START { return 0; }"
    (tmp_path / "count.c").write_text(f"#include <cupatch/hook.h>\n{hook}")
    packages = {"PKG_CONFIG_PATH": PREFIX / "lib/pkgconfig"}
    run_example(example_with("arm.md", "count.c"), tmp_path, packages)
    patched = patch(tmp_path / "app", tmp_path, "--hook", tmp_path / "libcount.so")
    inspected = json.loads(cupatch("inspect", patched, "--json").stdout)
    assert (inspected["machine"], len(inspected["hooks"])) == ("aarch64", 1)


@pytest.mark.toolkit
def test_the_stand_in_cudart_builds_by_hand(tmp_path):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    (tmp_path / "libcuda.so.1").symlink_to(driver_library())
    run_example(example_with("testing.md", "libstand_in"), tmp_path, {"CUDA_HOME": toolkit()})
    app = patch(
        cuda_program("running_sum"), tmp_path, "--cudart", tmp_path / "libstand_in_cudart.so"
    )
    assert run(app, env=replay_env()).stdout.endswith("which is right\n")


RELEASE = "it builds all of cupatch; test_release.py makes the wheel and installs it"
SUITE = "it runs the test suite, or a longer form of a test in it"
NOT_RUN = {
    (README, "./run release"): RELEASE,
    (README, "./run demo"): f"{SUITE}; test_demo.py runs what follows the demo's build",
    ("install.md", "./run release"): RELEASE,
    ("arm.md", "CMAKE_TOOLCHAIN_FILE"): "it cross-builds all of cupatch, as test_release.py does",
    ("cudart.md", "GPGPUSIM_ROOT"): "it needs a build of GPGPU-Sim, which no package has",
    ("replay.md", "ncu "): "it needs a GPU, and the right to read its hardware counters",
    ("shipping.md", "sudo"): "it writes to /opt; test_privileges.py takes the same steps elsewhere",
    ("testing.md", "cmake --install"): SUITE,
    ("testing.md", "-k console_script"): SUITE,
    ("testing.md", "CUPATCH_TEST_MACHINE"): SUITE,
    ("testing.md", "ARM_PROPERTY_SEEDS"): SUITE,
    ("testing.md", "CUPATCH_TEST_KERNEL"): SUITE,
    ("testing.md", "GENERATED_PROGRAMS"): SUITE,
    ("testing.md", "support.generated"): SUITE,
    ("testing.md", "releases/make.py"): "it adds a release's files to the checkout",
}


def examples_in_tests():
    """Each call of first_example and example_with in the tests, as the page and the block."""
    getters = {each.__name__: each for each in (first_example, example_with)}
    for file in [*ROOT.glob("tests/e2e/*.py"), *ROOT.glob("tests/gpu/*.py")]:
        text = file.read_text()
        for node in ast.walk(ast.parse(text)) if "support.manual" in text else ():
            getter = isinstance(node, ast.Call) and getters.get(getattr(node.func, "id", None))
            if getter and all(isinstance(each, ast.Constant) for each in node.args):
                arguments = [each.value for each in node.args]
                yield arguments[0], getter(*arguments)


def test_each_block_of_commands_is_run_or_has_a_reason():
    blocks = {
        (page, without_output(block))
        for page in pages()
        for block in code_blocks(page, "sh", "console", "cmake")
    }
    followed = {
        (page, without_output(each)) for page in PAGES for each in code_blocks(page, "console")
    }
    tested = followed | set(examples_in_tests())
    assert blocks - tested == {(page, example_with(page, text)) for page, text in NOT_RUN}


def test_no_block_of_commands_lacks_its_mark():
    """The test above would pass over it."""
    command = r"\$ |(cupatch [^:\n\[]*$)|\./|CUPATCH_\w+="
    plain = [block for page in pages() for block in code_blocks(page, "")]
    assert [block for block in plain if re.match(command, block, re.MULTILINE)] == []
