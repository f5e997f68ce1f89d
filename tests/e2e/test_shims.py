"""Libraries written for LD_PRELOAD work unchanged as hooks."""

import pytest

from support import (
    compile_c,
    cudart_package,
    driver_calls,
    driver_flags,
    observe,
    patch,
    run,
    toolkit,
)
from support.programs import LAUNCH_BUILDS
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program, hook_library, library, program

RESOLVED_LAUNCHES = f"""
    {LOAD_KERNEL}
    for (int flag = 1; flag <= 2; flag++) {{
        __typeof__(&cuLaunchKernel) launch;
        cuGetProcAddress_v2("cuLaunchKernel", (void **)&launch, 12000, flag, NULL);
        launch(kernel, 1, 2, 3, 4, 5, 6, 7, (CUstream)8, (void **)9, (void **)10);
    }}
"""


def launch_shim(word="shim", find='dlsym(RTLD_NEXT, "cuLaunchKernel")', extra="", flags=()):
    source = f"""
        static __typeof__(&cuLaunchKernel) real;
        {extra}
        CUresult cuLaunchKernel(TEST_DRIVER_LAUNCH_PARAMETERS, void **extra) {{
            if (!real) real = {find};
            puts("{word}");
            return real(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                        stream, parameters, extra);
        }}
    """
    return library(f"{word}.so", source, *flags)


IN_CONSTRUCTOR = """
    __attribute__((constructor)) static void start(void) {
        dlerror();
        real = dlsym(RTLD_NEXT, "cuLaunchKernel");
        if (!real || dlerror()) abort();
    }
"""
SHIMS = {
    "next": {},
    "constructor": {"extra": IN_CONSTRUCTOR},
    "handle": {"find": 'dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel")'},
    "resolver": {
        "find": '(cuGetProcAddress_v2("cuLaunchKernel", (void **)&real, 12000, 0, 0), real)',
    },
}


@pytest.mark.parametrize("kind", SHIMS)
def test_a_shim_sees_the_launches_that_preloading_misses(tmp_path, kind):
    app, shim = driver_program(RESOLVED_LAUNCHES), launch_shim(**SHIMS[kind])
    assert run(app, env={"LD_PRELOAD": shim}).stdout == ""
    result = run(patch(app, tmp_path, "--hook", shim), env={"TEST_DRIVER_LOG": tmp_path / "calls"})
    assert (result.stdout, result.stderr) == ("shim\nshim\n", "")

    launches = [call for call in driver_calls(tmp_path / "calls") if "Launch" in call[0]]
    assert [call[2:] for call in launches] == [tuple(range(1, 11))] * 2
    assert [call[0] for call in launches] == ["cuLaunchKernel", "cuLaunchKernel_ptsz"]


def test_hooks_stack_environment_first_then_as_listed(tmp_path):
    typed = hook_library("""
        CUPATCH_HOOK(cuLaunchKernel, TEST_DRIVER_LAUNCH_PARAMETERS, void **extra) {
            puts("typed");
            return CUPATCH_NEXT(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                shared_bytes, stream, parameters, extra);
        }
    """)
    stored = [
        word for hook in (launch_shim("c"), typed, launch_shim("d")) for word in ("--hook", hook)
    ]
    app = patch(driver_program(LOAD_KERNEL + "return " + LAUNCH), tmp_path, *stored)
    listed = f"{launch_shim('a')}: b.so :{launch_shim('a')}:"
    result = run(app, env={"CUPATCH_HOOKS": listed}, cwd=launch_shim("b").parent)
    assert result.stdout.split() == ["a", "b", "c", "typed", "d"]


@pytest.mark.parametrize("flags", ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt"])
def test_a_shims_own_calls_enter_below_it(tmp_path, flags):
    def shim(word, own_calls):
        source = f"""
            CUresult cuCtxSynchronize(void) {{
                puts("{word}-sync");
                return ((CUresult (*)(void))dlsym(RTLD_NEXT, "cuCtxSynchronize"))();
            }}
            CUresult cuInit(unsigned flags) {{
                puts("{word}-init");
                int version;
                {own_calls}
                return ((CUresult (*)(unsigned))dlsym(RTLD_NEXT, "cuInit"))(flags);
            }}
        """
        return library(f"{word}.so", source, flags)

    own = """
        ((CUresult (*)(void))dlsym(RTLD_NEXT, "cuCtxSynchronize"))();
        if (cuDriverGetVersion(&version) || cuStreamSynchronize(0) || version != 99000) abort();
    """
    hooks = f"{shim('upper', '')}:{shim('middle', own)}:{shim('lower', '')}"
    app = driver_program("""
        int failed = ((int (*)(int))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"))(0);
        return failed || dlsym(RTLD_DEFAULT, "cuDriverGetVersion");
    """)
    seen = observe(patch(app, tmp_path), env={"CUPATCH_HOOKS": hooks})
    assert seen.stdout.split() == ["upper-init", "middle-init", "lower-sync", "lower-init"]
    assert seen.counts == {"cuInit": 1}


def test_a_cached_pointer_works_outside_any_call(tmp_path):
    shim = library(
        "late.so",
        """
        static CUresult (*real)(int *);
        static void *ask(void *version) { real(version); ++*(int *)version; return NULL; }
        CUresult cuDriverGetVersion(int *version) {
            real = dlsym(RTLD_NEXT, "cuDriverGetVersion");
            pthread_t thread;
            return pthread_create(&thread, NULL, ask, version) || pthread_join(thread, NULL);
        }
        """,
    )
    app = driver_program('int v; cuDriverGetVersion(&v); printf("%d", v);')
    assert run(patch(app, tmp_path, "--hook", shim)).stdout == "99001"


def test_a_shim_can_tell_which_functions_the_driver_lacks(tmp_path):
    source = """
        CUresult cuInit(unsigned flags) {
            return !printf("%d %d", !dlsym(RTLD_NEXT, "cuCtxSynchronize"),
                           !dlsym(RTLD_NEXT, "cuTexRefCreate"));
        }
    """
    app = patch(driver_program("cuInit(0);"), tmp_path, "--hook", library("probe.so", source))
    assert run(app).stdout == "0 1"


def test_the_programs_own_driver_is_refused_as_a_hook(tmp_path):
    app = patch(driver_program(RESOLVED_LAUNCHES), tmp_path)
    result = run(app, env={"CUPATCH_HOOKS": driver_flags()[1]}, status=2)
    assert "it is the program's own libcuda.so.1" in result.stderr


def test_a_stored_shim_that_is_listed_too_runs_once(tmp_path):
    app = patch(driver_program(LOAD_KERNEL + LAUNCH), tmp_path, "--hook", launch_shim())
    assert run(app, env={"CUPATCH_HOOKS": launch_shim()}).stdout == "shim\n"
    changed = launch_shim(extra="int changed;")
    assert run(app, env={"CUPATCH_HOOKS": changed}).stdout == "shim\nshim\n"


RUNTIME_SHIM = """
    int cudaRuntimeGetVersion(int *);
    int cudaMalloc(void **pointer, size_t size) {
        static int (*real)(void **, size_t);
        if (!real) real = dlsym(RTLD_NEXT, "cudaMalloc");
        int version = 0;
        cudaRuntimeGetVersion(&version);
        printf("shim %zu %d\\n", size, version);
        return real(pointer, size);
    }
"""


@pytest.mark.toolkit
@pytest.mark.parametrize("build", ["stripped", "shared"])
def test_a_cudamalloc_shim_sees_every_allocation_of_an_nvcc_program(tmp_path, build):
    shim = library("shim.so", RUNTIME_SHIM, "-Wl,-z,now")
    seen = observe(patch(LAUNCH_BUILDS[build](), tmp_path, "--hook", shim), status=None)
    assert seen.stdout.count("shim ") == seen.counts["cudaMalloc"] > 0


def cudart_user(version):
    """A library with a static cudart of its own. Its `work` prints what that cudart answers."""
    source = """
        int cudaMalloc(void **, size_t), cudaRuntimeGetVersion(int *), cudaGetLastError(void);
        int cudaMemAdvise();
        void work(void) {
            void *pointer;
            int version = 0, error = cudaMalloc(&pointer, 1ULL << 50);
            cudaRuntimeGetVersion(&version);
            printf("own %d %d\\n", version, error != 0 && cudaGetLastError() == error);
            cudaMemAdvise(NULL, 0L, 0L, 0L);
        }
    """
    archive = cudart_package(version) / "lib/libcudart_static.a"
    return library(f"libuser{version}.so", source, archive, "-ldl", "-lrt")


def two_cudarts(folder, *options):
    libraries = [patch(cudart_user(version), folder) for version in ("12.4", "13.2")]
    source = program("""
        for (int i = 1; i < argc; i++) ((void (*)(void))dlsym(dlopen(argv[i], 2), "work"))();
    """)
    return [patch(compile_c(source, *driver_flags()[-1:]), folder, *options), *libraries]


def test_one_cached_pointer_serves_each_copy_of_cudart(tmp_path):
    seen = observe(*two_cudarts(tmp_path, "--hook", library("shim.so", RUNTIME_SHIM)))
    lines = seen.stdout.splitlines()
    assert lines[1::2] == ["own 12040 1", "own 13020 1"]
    assert lines[0::2] == [f"shim {1 << 50} 12040", f"shim {1 << 50} 13020"]
    assert seen.counts["cudaMalloc"] == 2


def test_a_typed_hook_is_reported_and_not_called_for_a_cudart_with_another_signature(tmp_path):
    source = """
        #include <cuda_runtime_api.h>
        #include <cupatch/hook.h>
        #include <stdio.h>
        CUPATCH_HOOK(cudaMemAdvise, const void *p, size_t size, enum cudaMemoryAdvise advice,
                     struct cudaMemLocation place) {
            puts("advised");
            return CUPATCH_NEXT(p, size, advice, place);
        }
    """
    hook = compile_c(source, "-shared", "-fPIC", f"-I{toolkit() / 'include'}", name="advise.so")
    result = run(*two_cudarts(tmp_path, "--hook", hook))
    assert result.stdout.splitlines() == ["own 12040 1", "own 13020 1", "advised"]
    (note,) = result.stderr.splitlines()
    assert "not called for cudaMemAdvise of CUDA 12, which has another signature" in note
