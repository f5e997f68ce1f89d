"""What hooks learn from the model: the work in hand, the allocation at an address, the caller."""

import re

import pytest

from support import (
    SHARED,
    compile_c,
    compile_cuda,
    compile_cxx,
    driver_calls,
    driver_library,
    patch,
    run,
)
from support.hook_model import assert_a_hook_knows_the_drivers_work
from support.manual import example_with
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program, hook_library

CONTEXT = "CUcontext context; cuInit(0); cuCtxCreate_v2(&context, 0, 0); CUdeviceptr p;"


@pytest.mark.toolkit
def test_an_observer_knows_each_kind_of_work(tmp_path):
    assert_a_hook_knows_the_drivers_work(tmp_path, on_gpu=False)


@pytest.mark.parametrize("compile_hook", [compile_c, compile_cxx])
def test_the_manuals_hook_names_who_copies_to_pageable_memory(tmp_path, compile_hook):
    source = example_with("hooks.md", "cupatch_get_allocation(work")
    hook = compile_hook(source, *SHARED, "-Wall", "-Wextra", "-Werror")
    before = """
        int cuMemAllocHost_v2(void **, size_t);
        void fetch(void *to, CUdeviceptr p, size_t size) { cuMemcpyDtoH_v2(to, p, size); }
    """
    body = f"""
        {CONTEXT} void *pinned; char pageable[64];
        cuMemAlloc_v2(&p, 100); cuMemAllocHost_v2(&pinned, 100);
        fetch(pinned, p, 32); fetch(pageable, p + 8, 64); cuMemcpyHtoD_v2(p, pageable, 16);
    """
    app = patch(driver_program(body, "-rdynamic", "-O0", before=before), tmp_path, "--hook", hook)
    assert re.fullmatch(r"64 bytes to pageable memory, from \S+\(fetch\+.*\n", run(app).stderr)


@pytest.mark.toolkit
def test_work_has_no_context_once_cudart_has_unloaded_the_driver(tmp_path):
    """cudart does so when it cannot start, as on the test driver."""
    app = patch(
        compile_cuda("int main() { void *p; cudaMalloc(&p, 4); cudaMemset(0, 0, 4); }"), tmp_path
    )
    hook = hook_library("""
        static void enter(void *context, struct cupatch_call *call) {
            struct cupatch_work work;
            if (cupatch_get_work(call, &work)) printf("%d %lu", work.device, work.bytes);
        }
        CUPATCH_START { cupatch_observe(&(struct cupatch_observer){.enter = enter}); return NULL; }
    """)
    env = {"CUPATCH_HOOKS": hook, "LD_LIBRARY_PATH": driver_library().parent}
    assert run(app, env=env).stdout == "-1 4"


def test_a_constructor_that_asks_too_early_is_told_nothing(tmp_path):
    hook = hook_library("""
        __attribute__((constructor)) static void early(void) {
            printf("%d %d %d", cupatch_get_work(NULL, &(struct cupatch_work){0}),
                   cupatch_get_allocation(1, &(struct cupatch_allocation){0}),
                   cupatch_get_caller(NULL) != NULL);
        }
    """)
    assert run(patch(driver_program("cuInit(0);"), tmp_path, "--hook", hook)).stdout == "0 0 0"


@pytest.mark.parametrize("compile_hook", [compile_c, compile_cxx])
def test_a_hook_finds_an_allocation_while_it_lives(tmp_path, compile_hook):
    source = r"""
        #include <cupatch/hook.h>
        #include <stdio.h>
        #include <test_driver.h>
        static void show(uint64_t address) {
            struct cupatch_allocation found;
            if (cupatch_get_allocation(address, &found)) printf("%lu ", found.bytes);
            else printf("- ");
        }
        CUPATCH_HOOK(cuMemFree_v2, CUdeviceptr p) {
            show(p - 1), show(p), show(p + 99), show(p + 100);
            CUresult result = CUPATCH_NEXT(p);
            show(p);
            return result;
        }
    """
    hook = compile_hook(source, *SHARED, "-O2", name="hook.so")
    app = driver_program(f"{CONTEXT} cuMemAlloc_v2(&p, 100); cuMemFree_v2(p);")
    assert run(patch(app, tmp_path, "--hook", hook)).stdout == "- 100 100 - - "


def test_work_is_as_the_hooks_before_have_left_it(tmp_path):
    source = """
        CUPATCH_HOOK(cuMemsetD8_v2, CUdeviceptr p, unsigned char value, size_t size) {
            struct cupatch_work work;
            if (cupatch_get_work(NULL, &work)) printf("%lu ", work.bytes);
            return CUPATCH_NEXT(p, value, size / 2);
        }
        CUPATCH_HOOK(cuInit, unsigned flags) {
            printf("%d ", cupatch_get_work(NULL, &(struct cupatch_work){0}));
            return CUPATCH_NEXT(flags);
        }
    """
    hooks = [hook_library(source, f"-Wl,-soname,{n}", name=f"{n}.so") for n in "ab"]
    app = driver_program(f"{CONTEXT} cuMemAlloc_v2(&p, 100); cuMemsetD8_v2(p, 0, 80);")
    env = {"CUPATCH_HOOKS": ":".join(map(str, hooks))}
    assert run(patch(app, tmp_path), env=env).stdout == "0 0 80 40 "


# The three calls take the three kinds of link: no frame, a kept frame, arguments on the stack.
CALLERS = r"""
    static void show(const struct cupatch_call *call) {
        Dl_info info = {0};
        dladdr(cupatch_get_caller(call), &info);
        printf("%s ", info.dli_sname);
    }
    CUPATCH_HOOK(cuInit, unsigned flags) { show(NULL); return CUPATCH_NEXT(flags); }
    CUPATCH_HOOK(cuMemsetD8_v2, CUdeviceptr p, unsigned char value, size_t size) {
        CUresult result = CUPATCH_NEXT(p, value, size);
        show(NULL);
        return result;
    }
    CUPATCH_HOOK(cuLaunchKernel, TEST_DRIVER_LAUNCH_PARAMETERS, void **extra) {
        show(NULL);
        return CUPATCH_NEXT(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                            shared_bytes, stream, parameters, extra);
    }
    CUPATCH_START { return cupatch_get_caller(NULL) ? "a caller outside any call" : NULL; }
"""


@pytest.mark.parametrize("tools", [{}, {"CUPATCH_STATS": "/dev/null"}], ids=["alone", "observed"])
def test_the_caller_is_the_programs_function_and_never_another_hook(tmp_path, tools):
    before = f"""
        void start(void) {{ cuInit(0); }}
        void clear(void) {{ cuMemsetD8_v2(0, 0, 0); }}
        void launch(void) {{ {LOAD_KERNEL} {LAUNCH} }}
    """
    app = driver_program("start(); clear(); launch();", "-rdynamic", "-O0", before=before)
    hooks = [hook_library(CALLERS, "-O2", f"-Wl,-soname,{n}", name=f"{n}.so") for n in "ab"]
    env = {"CUPATCH_HOOKS": ":".join(map(str, hooks)), **tools}
    expected = "start start clear clear launch launch "
    assert run(patch(app, tmp_path), env=env).stdout == expected


@pytest.mark.parametrize("tools", [{}, {"CUPATCH_STATS": "/dev/null"}], ids=["alone", "observed"])
@pytest.mark.parametrize(
    ("statement", "caller"), [("helper()", "helper"), ("cuDeviceGetCount(&count)", "main")]
)
def test_a_hooks_own_call_is_from_that_hook_unless_it_is_a_tail_call(
    tmp_path, statement, caller, tools
):
    source = f"""
        int count;
        __attribute__((noinline)) int helper(void) {{ return cuDeviceGetCount(&count) + 1; }}
        CUPATCH_HOOK(cuInit, unsigned flags) {{ return {statement}; }}
    """
    upper = hook_library(source, "-O2", name="upper.so")
    lower = hook_library("""
        CUPATCH_HOOK(cuDeviceGetCount, int *count) {
            Dl_info info = {0};
            dladdr(cupatch_get_caller(NULL), &info);
            printf("%s", info.dli_sname);
            return CUPATCH_NEXT(count);
        }
    """)
    app = patch(driver_program("cuInit(0);", "-rdynamic"), tmp_path)
    assert run(app, env={"CUPATCH_HOOKS": f"{upper}:{lower}", **tools}).stdout == caller


def test_only_a_hook_that_uses_objects_leads_to_questions_about_them(tmp_path):
    app = patch(driver_program(f"{CONTEXT} cuMemAlloc_v2(&p, 100);"), tmp_path)

    def calls(statement):
        hook = hook_library(
            f"CUPATCH_HOOK(cuMemFree_v2, CUdeviceptr p) {{ {statement}; return CUPATCH_NEXT(p); }}"
        )
        log = tmp_path / f"calls-{len(statement)}"
        run(app, env={"CUPATCH_HOOKS": hook, "TEST_DRIVER_LOG": log})
        return [call[0] for call in driver_calls(log)]

    own = ["cuInit", "cuCtxCreate_v2", "cuMemAlloc_v2"]
    assert calls("cupatch_get_caller(NULL)") == own
    assert len(calls("cupatch_get_allocation(p, &(struct cupatch_allocation){0})")) > len(own)


def test_a_launch_leads_to_each_question_once_however_many_tools_ask(tmp_path):
    """While any stream is being captured, only the driver knows whether this one is."""
    body = f"""
        {CONTEXT} {LOAD_KERNEL}
        CUstream other;
        cuStreamCreate(&other, 1);
        cuStreamBeginCapture_v2(other, 2);
        const char *marker;
        {LAUNCH} {LAUNCH} cuGetErrorString(0, &marker); {LAUNCH} cuGetErrorString(0, &marker);
    """
    before = "int cuStreamCreate(CUstream *, int), cuStreamBeginCapture_v2(CUstream, int);"
    env = {"CUPATCH_LOG": "log", "CUPATCH_STATS": "stats", "CUPATCH_TRACE": "trace"}
    env |= {"CUPATCH_RECORD": "recording", "CUPATCH_GPU_TIME": 1, "TEST_DRIVER_LOG": "calls"}
    run(patch(driver_program(body, before=before), tmp_path), env=env, cwd=tmp_path)
    calls = " ".join(call[0] for call in driver_calls(tmp_path / "calls"))
    last = calls.split("cuGetErrorString")[1].split()
    assert "cuLaunchKernel" in last
    assert last.count("cuStreamIsCapturing") == last.count("cuCtxGetCurrent") == 1
    assert not [name for name in last if name.endswith(("GetName", "GetParamInfo"))]
