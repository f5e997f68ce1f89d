"""--cudart gives a program another cudart, here one that runs it on the test driver."""

import json
import shutil

import pytest

from support import (
    SHARED,
    compile_c,
    compile_cuda,
    cudart_package,
    cupatch,
    driver_calls,
    driver_library,
    observe,
    patch,
    run,
    stripped,
    toolkit,
)
from support.launch_shims import EXPECTED, RESULT, naming_shim
from support.programs import PER_THREAD, cuda_program
from support.snippets import library, program
from support.stand_in import stand_in_cudart

pytestmark = pytest.mark.toolkit

BUILDS = {
    "static": lambda: stripped(cuda_program("running_sum")),
    "per-thread": lambda: stripped(cuda_program("running_sum", *PER_THREAD)),
    "shared": lambda: cuda_program("running_sum", "--cudart", "shared"),
    "per-thread-shared": lambda: cuda_program("running_sum", "--cudart", "shared", *PER_THREAD),
}
SHAPES = ["<<<1, 1", "<<<2, 32", "<<<3, 64, 128"]


@pytest.fixture
def app(tmp_path):
    return patch(BUILDS["static"](), tmp_path, "--cudart", stand_in_cudart())


def cudart_of(source, *flags, version=None):
    """A replacement with no driver under it."""
    include = (cudart_package(version) if version else toolkit()) / "include"
    headers = "#include <cuda_runtime_api.h>\n#include <stdio.h>\n#include <string.h>\n"
    reports = "cudaError_t cudaRuntimeGetVersion(int *v) { *v = CUDART_VERSION; return 0; }"
    includes = (f"-I{include}", f"-I{toolkit() / 'include'}")
    return compile_c(headers + reports + source, *SHARED, *includes, *flags, name="other.so")


def cuda_main(body, before="", *flags):
    return compile_cuda(f"#include <cstdio>\n{before}\nint main() {{ {body} }}\n", *flags)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("gpus", ["75", "90"], ids=["cubin", "compressed-ptx"])
def test_an_nvcc_program_runs_to_the_end_and_never_starts_its_own_cudart(tmp_path, build, gpus):
    app = patch(BUILDS[build](), tmp_path, "--cudart", stand_in_cudart())
    result = run(app, env={"TEST_DRIVER_LOG": tmp_path / "calls", "TEST_DRIVER_GPUS": gpus})
    assert (result.stdout, result.stderr) == (RESULT, "")
    reached = {call[0] for call in driver_calls(tmp_path / "calls")}
    assert "cuLaunchKernel" in reached
    assert not reached & {"cuGetExportTable", "cuGetProcAddress_v2"}


@pytest.mark.parametrize("build", BUILDS)
def test_the_log_stats_and_trace_have_names_and_shapes(tmp_path, build):
    app = patch(BUILDS[build](), tmp_path, "--cudart", stand_in_cudart())
    seen = observe(app, env={"CUPATCH_TRACE": tmp_path / "trace"})
    assert (seen.stdout, seen.stderr, seen.launches) == (RESULT, "", {"_Z3addPPff": 3})
    launches = [call for call in seen.calls() if call.name.startswith("cudaLaunchKernel")]
    for call, shape in zip(launches, SHAPES, strict=True):
        assert call.arguments.startswith(f"add(float**, float){shape}")
    report = json.loads(cupatch("report", "--json", tmp_path / "trace").stdout)
    assert report["kernels"]["_Z3addPPff"]["launches"] == 3


@pytest.mark.parametrize("flags", EXPECTED)
def test_a_shim_stands_above_it(app, flags):
    assert run(app, env={"CUPATCH_HOOKS": naming_shim(flags)}).stdout == EXPECTED[flags]


def test_a_failure_can_be_injected(app):
    result = run(app, env={"CUPATCH_FAIL": "cudaLaunchKernel:when=2"}, status=1)
    assert "the sum is 105, which is wrong" in result.stdout
    assert "cudaGetLastError" in result.stdout + result.stderr


def test_it_is_bundled_and_the_environment_can_override_it(tmp_path):
    copy = shutil.copy(stand_in_cudart(), tmp_path / "mine.so")
    patch(BUILDS["static"](), tmp_path / "old", "--cudart", copy, name="app")
    copy.unlink()
    app = (tmp_path / "old").rename(tmp_path / "new") / "app"
    assert run(app).stdout == RESULT
    cupatch("verify", app)

    real = {"LD_LIBRARY_PATH": driver_library().parent}
    expected = run(BUILDS["static"](), env=real, status=None).stdout
    for off in ({"CUPATCH_CUDART": ""}, {"CUPATCH_CUDART": "off"}, {"CUPATCH_DISABLE": "1"}):
        assert run(app, env=real | off, status=None).stdout == expected != RESULT
    plain = patch(BUILDS["static"](), tmp_path)
    assert run(plain, env={"CUPATCH_CUDART": stand_in_cudart()}).stdout == RESULT

    next((tmp_path / "new/cupatch.libs").glob("mine-*.so")).unlink()
    assert "the library does not load" in run(app, status=2).stderr
    cupatch("verify", app, status=1)


@pytest.mark.parametrize("linkage", ["static", "shared"])
def test_what_it_lacks_is_not_supported_and_is_named_once(tmp_path, linkage):
    body = """
        int count = 0;
        for (int i = 0; i < 2; i++) printf("%d ", cudaGetDeviceCount(&count));
        auto format = cudaCreateChannelDesc(8, 0, 0, 0, cudaChannelFormatKindFloat);
        printf("%d %s", format.x, cudaGetErrorString(cudaSuccess));
    """
    app = cuda_main(body, "", "--cudart", linkage, f"-Xlinker=-rpath={toolkit() / 'lib64'}")
    env = {"LD_LIBRARY_PATH": driver_library().parent, "TEST_DRIVER_LOG": tmp_path / "calls"}
    result = run(patch(app, tmp_path, "--cudart", cudart_of("")), env=env)
    assert result.stdout == "801 801 0 operation not supported"
    named = [line.split("it has no ")[1].split(",")[0] for line in result.stderr.splitlines()]
    assert named == ["cudaGetDeviceCount", "cudaCreateChannelDesc", "cudaGetErrorString"]
    assert not (tmp_path / "calls").exists()


LAUNCHES = """
    cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments,
                                 size_t shared, cudaStream_t stream) {
        printf("%u %u %zu %d, ", grid.x, block.y, shared, *(int *)*arguments);
        return 0;
    }
"""
# As in a simulator that keeps the configuration for itself.
WRONG_HELPERS = """
    unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
        return printf("push %u, ", grid.x);
    }
    int __cudaPopCallConfiguration(void) { return 0; }
    int __cudaGetKernel(void) { return 0; }
"""


@pytest.mark.parametrize("helpers", ["", WRONG_HELPERS], ids=["lacking", "wrong"])
def test_the_launch_helpers_are_served_and_nest(tmp_path, helpers):
    before = "__global__ void k(int) {} int inner() { k<<<2, dim3(1, 3), 4>>>(5); return 9; }"
    app = cuda_main("k<<<6, dim3(1, 7), 8>>>(inner());", before)
    seen = observe(patch(app, tmp_path, "--cudart", cudart_of(LAUNCHES + helpers)))
    assert seen.stdout == ("push 6, push 2, " if helpers else "") + "2 3 4 5, 6 7 8 9, "
    assert (seen.stderr, seen.launches) == ("", {"_Z1ki": 2})
    assert seen.calls("cudaLaunchKernel")[1].arguments.startswith("k(int)<<<6, (1, 7, 1), 8")


def test_across_major_versions_it_warns_and_misreads_nothing(tmp_path):
    older = """
        cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
            memset(properties, 0, sizeof *properties);
            strcpy(properties->name, "old");
            properties->multiProcessorCount = 34, properties->l2CacheSize = 56;
            return 0;
        }
        cudaError_t cudaMemAdvise(const void *p, size_t n, enum cudaMemoryAdvise a, int d) {
            return 1;
        }
        cudaError_t cudaMemAdvise_v2(const void *p, size_t n, enum cudaMemoryAdvise a,
                                     struct cudaMemLocation place) { return place.id; }
        cudaError_t cudaMemPrefetchAsync(const void *p, size_t n, int d, cudaStream_t s) {
            return 1;
        }
    """
    body = """
        struct { cudaDeviceProp properties; long after[4]; } got = {{}, {7, 7, 7, 7}};
        cudaGetDeviceProperties(&got.properties, 0);
        cudaDeviceProp &p = got.properties;
        printf("%s %d %d %ld ", p.name, p.multiProcessorCount, p.l2CacheSize, got.after[0]);
        cudaMemLocation place = {cudaMemLocationTypeDevice, 12};
        printf("%d ", cudaMemAdvise(0, 0, cudaMemAdviseSetReadMostly, place));
        printf("%d", cudaMemPrefetchAsync(0, 0, place, 0));
    """
    result = run(patch(cuda_main(body), tmp_path, "--cudart", cudart_of(older, version="12.4")))
    assert result.stdout == "old 34 56 7 12 801"
    warning, refusal = result.stderr.splitlines()
    assert "is of CUDA 12, and the program was built for CUDA 13" in warning
    assert "its cudaMemPrefetchAsync is that of CUDA 12" in refusal


@pytest.mark.parametrize(
    "setting",
    [
        "MEMORY_LIMIT=1K",
        "RECORD=run.rec",
        "SWAP=swap",
        "GPU_TIME=1",
        "DEVICE_HEAP=1G",
        "DEVICE_MALLOC=stats",
    ],
)
def test_a_tool_that_needs_the_driver_says_so(tmp_path, setting):
    app = cuda_main("k<<<1, 1>>>(5);", "__global__ void k(int) {}")
    app = patch(app, tmp_path, "--cudart", cudart_of(LAUNCHES), "--set", setting)
    result = run(app, env={"CUPATCH_STATS": "stats.json"}, cwd=tmp_path)
    assert result.stdout == "1 1 0 5, "
    assert f"CUPATCH_{setting.split('=')[0]} cannot work on the calls" in result.stderr


@pytest.mark.parametrize(
    "route", ["cudaDriverGetVersion", 'dlsym(RTLD_NEXT, "cudaDriverGetVersion")']
)
def test_it_reaches_its_own_functions_and_may_stand_on_the_real_cudart(tmp_path, route):
    source = f"""
        #include <dlfcn.h>
        cudaError_t cudaGetDevice(int *device) {{ *device = 5; return 0; }}
        cudaError_t cudaGetDeviceCount(int *count) {{
            __typeof__(&cudaDriverGetVersion) real = {route};
            int version;
            return real(&version) + cudaGetDevice(count);
        }}
    """
    lib64 = toolkit() / "lib64"
    real = ("-D_GNU_SOURCE", "-Wl,--no-as-needed", f"-L{lib64}", "-lcudart", f"-Wl,-rpath,{lib64}")
    body = 'int count = 0, result = cudaGetDeviceCount(&count); printf("%d %d", result, count);'
    app = cuda_main(body, "", "--cudart", "shared", f"-Xlinker=-rpath={lib64}")
    result = run(patch(app, tmp_path, "--cudart", cudart_of(source, *real)))
    assert (result.stdout, result.stderr) == ("0 5", "")


def test_a_library_that_is_opened_later_gets_it_too(tmp_path):
    source = """
        int cudaRuntimeGetVersion(int *);
        void work(void) { int v; cudaRuntimeGetVersion(&v); printf("%d ", v); }
    """
    archive = cudart_package("13.2") / "lib/libcudart_static.a"
    plugin = library("libplugin.so", source, archive, "-ldl", "-lrt")
    opens = 'for (int i = 1; i < argc; i++) ((void (*)(void))dlsym(dlopen(argv[i], 2), "work"))();'
    host = compile_c(program(opens), "-ldl")
    other = library("other.so", "int cudaRuntimeGetVersion(int *v) { *v = 13999; return 0; }")
    plain = patch(plugin, tmp_path, name="plain.so")
    replaced = patch(plugin, tmp_path, "--cudart", other, name="replaced.so")

    assert run(patch(host, tmp_path, "--cudart", other), plain).stdout == "13999 "
    result = run(host, plain, replaced)
    assert result.stdout == "13020 13999 "
    assert "plain.so: its cudart was running before CUPATCH_CUDART came" in result.stderr


def test_a_library_of_the_programs_that_opens_it_gets_the_one_copy(tmp_path):
    other = cudart_of("int calls; cudaError_t cudaDeviceReset(void) { return !++calls; }")
    asks = library(
        "libasks.so", 'int ask(char *path) { return *(int *)dlsym(dlopen(path, 2), "calls"); }'
    )
    body = f"""
        cudaDeviceReset();
        printf("%d", ((int (*)(const char *))dlsym(dlopen("{asks}", 2), "ask"))("{other}"));
    """
    assert (
        run(patch(cuda_main(body, "#include <dlfcn.h>"), tmp_path, "--cudart", other)).stdout == "1"
    )


def test_a_setting_that_replaced_nothing_is_reported(tmp_path):
    app = patch(cuda_main(""), tmp_path, "--imports-only")
    assert "no cudart was replaced" in run(app, env={"CUPATCH_CUDART": cudart_of("")}).stderr


def test_what_cannot_work_is_refused(tmp_path):
    def refusal(*options):
        result = cupatch(BUILDS["static"](), "-o", tmp_path / "out", *options, status=2)
        assert not list(tmp_path.iterdir())
        return result.stderr

    assert "left alone by --imports-only" in refusal("--cudart", cudart_of(""), "--imports-only")
    assert "exports no function of cudart's" in refusal("--cudart", library("no.so", "int x;"))
    assert "a program; --cudart takes a library" in refusal("--cudart", BUILDS["static"]())
    assert "No such file" in refusal("--cudart", tmp_path / "missing.so")
    assert "takes the path of a library" in refusal("--cudart", "off")
    assert "give one of them" in refusal("--cudart", "a.so", "--set", "CUDART=b.so")
