"""The first example of each job's page runs as printed, on the test driver, and does its job.

Those of hooks.md, python.md, replay.md and shipping.md are run by the tests of their subjects.
"""

import os
import re
import shutil

import pytest

from support import (
    CUPATCH,
    FIXTURES,
    SHARED,
    compile_c,
    driver_flags,
    native_only,
    observe,
    patch,
    run,
    toolkit,
)
from support.manual import example_with, first_example
from support.objects import replay_env
from support.programs import cuda_program
from support.running import script
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program, library, program
from support.stand_in import stand_in_cudart
from support.traces import totals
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


def run_example(page, folder, env=None, status=0):
    native_only("a script executes the program")
    path = os.pathsep.join([str(folder), str(CUPATCH.parent), os.environ["PATH"]])
    lines = first_example(page) + "\nfor job in $(jobs -p); do wait $job; done"
    return run("bash", "-ec", lines, env={"PATH": path} | (env or {}), cwd=folder, status=status)


def test_patching_gives_a_program_whose_calls_are_seen(tmp_path):
    shutil.copy(driver_program(START + WORK), tmp_path / "app")
    assert "ship it with cupatch.libs/" in run_example("patching.md", tmp_path).stdout
    assert observe(tmp_path / "app.hooked", cwd=tmp_path).launches == {"_Z3addPfi": 20}


def test_the_log_shows_each_launch(tmp_path):
    install(driver_program(START + WORK), tmp_path)
    log = run_example("log-and-stats.md", tmp_path).stderr
    assert log.count("cuLaunchKernel(add(float*, int)<<<4, 32>>>") == 20


def test_a_trace_is_timed_reported_exported_and_compared(tmp_path):
    app = install(driver_program(START + WORK), tmp_path)
    run(app, env={"CUPATCH_TRACE": "yesterday.trace"}, cwd=tmp_path)
    output = run_example("tracing.md", tmp_path).stdout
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
    report = run_example("watch.md", tmp_path).stderr
    assert report.count("cupatch: failed assertion in assert_true<<<4, 32>>> on stream 0") == 3


@pytest.mark.toolkit
def test_an_overrun_fails_the_run(tmp_path):
    script(tmp_path / "app", f"#!/bin/sh\nexec {faulting_program('misusing')} allocate write_after")
    assert "overrun in add_direct" in run_example("memcheck.md", tmp_path, status=1).stderr


@pytest.mark.toolkit
def test_a_window_has_two_steps_that_replay(tmp_path):
    script(tmp_path / "app", f"#!/bin/sh\nexec {faulting_program('windowed')} steps steps")
    output = run_example("window.md", tmp_path, replay_env()).stdout
    assert output.count("begin range step") == 2
    assert output.endswith("run.rec: 2 launches, 2 readbacks, all equal\n")


@pytest.mark.toolkit
def test_finding_names_the_launch_that_varies_in_a_run_with_no_nan(tmp_path):
    script(tmp_path / "app", f"#!/bin/sh\nexec {faulting_program('culprits')} healthy varies")
    output = run_example("find.md", tmp_path, replay_env(), status=1).stdout
    assert "no launch made a NaN" in output
    assert re.search(r"other results in launch 5: store_time, from \S*culprits.c", output)


def test_compare_counts_the_calls_and_finds_the_runs_equal(tmp_path):
    install(driver_program(START + WORK), tmp_path)
    output = run_example("compare.md", tmp_path).stdout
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


def test_each_fault_strikes_the_calls_that_it_names(tmp_path):
    name = "libcudart.so.13"
    sources = [FIXTURES / "cudart/small.c", LAUNCHING_CUDART]
    cudart = compile_c(sources, *SHARED, f"-Wl,-soname,{name}", *driver_flags(), name=name)
    install(driver_program(RUNTIME_CALLS, cudart, f"-Wl,-rpath,{cudart.parent}"), tmp_path)
    # Each line has four allocations' results, how many copies and launches failed, and a free's.
    third, by_chance, late = run_example("faults.md", tmp_path).stdout.splitlines()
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
    assert run_example("memory.md", tmp_path).stdout == "4096 MiB, 2"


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
    result = run_example("swap.md", tmp_path)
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


@pytest.mark.toolkit
def test_a_generated_kernel_gets_a_source_file_and_debug_information(tmp_path):
    libraries = toolkit() / "lib64"
    nvrtc = (f"-I{toolkit() / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lnvrtc")
    install(driver_program(PRINT_PTX, *nvrtc, before="#include <nvrtc.h>"), tmp_path)
    (tmp_path / "cuda-gdb").symlink_to(shutil.which("env"))
    ptx = run_example("sources.md", tmp_path).stdout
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
    result = run_example("device-malloc.md", tmp_path)
    assert re.findall(r"device malloc \((\w+)\)", result.stderr) == ["stats", "pool"]
    assert result.stderr.count("the module of take cannot be rebound") == 4
    assert result.stdout.split() == ["8", "8", "8", "8", "1024"]


def test_a_shim_works_stored_and_also_preloaded(tmp_path):
    shim = library("libshim.so", 'CUresult cuInit(unsigned flags) { return !puts("shim"); }')
    shutil.copy(shim, tmp_path)
    shutil.copy(driver_program(START), tmp_path / "app")
    assert run_example("shims.md", tmp_path).stdout.endswith("\nshim\n")
    preloading = example_with("shims.md", "LD_PRELOAD=")
    assert run("bash", "-ec", preloading, cwd=tmp_path).stdout == "shim\n"


@pytest.mark.toolkit
def test_another_cudart_runs_an_nvcc_program(tmp_path):
    shutil.copy(stand_in_cudart(), tmp_path / "libother.so")
    shutil.copy(cuda_program("running_sum"), tmp_path / "app")
    result = run_example("cudart.md", tmp_path)
    assert result.stdout.endswith("which is right\n")
    assert "cudaLaunchKernel(add(float**, float)<<<1, 1>>>, stream=0)" in result.stderr
