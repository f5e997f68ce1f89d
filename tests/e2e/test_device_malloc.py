"""Rebinding malloc and free in cubins for every GPU, on the test driver."""

import json
import re

import pytest

from support import (
    SHARED,
    compile_c,
    compile_cuda,
    cupatch,
    driver_flags,
    driver_library,
    patch,
    run,
    toolkit,
)
from support.cubins import REGISTERS, STACK, Cubin
from support.device_malloc import CHILDREN, KERNELS, WRAPPER, device_code
from support.driver import kernels_run

pytestmark = pytest.mark.toolkit

ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]
PTX = ("-ptx", "-arch=compute_75")

# "launch" launches the kernel `build` of each library so far that has one, or else no kernel.
APP = """
    #include <stdio.h>
    #include <stdlib.h>
    #include <test_driver.h>
    int main(int argc, char **argv) {
        CUcontext context;
        CUlibrary libraries[8];
        int count = 0;
        cuInit(0);
        cuDevicePrimaryCtxRetain(&context, 0);
        cuCtxSetCurrent(context);
        for (int i = 1; i < argc; i++) {
            char *image = calloc(1, 1 << 20);
            FILE *file = fopen(argv[i], "rb");
            if (file && fread(image, 1, 1 << 20, file)) {
                int result = cuLibraryLoadData(&libraries[count], image, 0, 0, 0, 0, 0, 0);
                printf("loaded %d\\n", result);
                count += result == 0;
            }
            for (int j = 0; !file && j <= count; j++) {
                CUkernel kernel = NULL;
                if (j < count) cuLibraryGetKernel(&kernel, libraries[j], "build");
                cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
            }
        }
    }
"""
WRAPPED = ("cupatch_free_slot=__wrap_free", "cupatch_malloc_slot=__wrap_malloc")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return patch(compile_c(APP, *driver_flags()), tmp_path_factory.mktemp("app"))


@pytest.fixture
def load(app, tmp_path):
    """Each step is an image to load, or "launch"."""

    def steps(*steps, wrapper=None, gpus="90", status=0, program=app):
        env = {
            "CUPATCH_DEVICE_MALLOC": wrapper or device_code(WRAPPER, *PTX, "-rdc=true"),
            "TEST_DRIVER_GPUS": gpus,
            "TEST_DRIVER_FOLDER": tmp_path,
        }
        return run(program, *steps, env=env, cwd=tmp_path, status=status)

    return steps


def assemble(folder, name, gpu, ptx, *flags):
    output = folder / f"{name}.cubin"
    run(toolkit() / "bin/ptxas", f"-arch=sm_{gpu}", *flags, ptx, "-o", output)
    return output


def builds(folder, gpu):
    """Whole-program, -G and -rdc code."""
    relocatable = assemble(folder, "part", gpu, device_code(KERNELS, *PTX, "-rdc=true"), "-c")
    run(toolkit() / "bin/nvlink", f"-arch=sm_{gpu}", relocatable, "-o", folder / "rdc.cubin")
    return [
        assemble(folder, "whole", gpu, device_code(KERNELS, *PTX)),
        assemble(folder, "debug", gpu, device_code(KERNELS, *PTX, "-G"), "-g"),
        folder / "rdc.cubin",
    ]


def assert_rebound(before, after, wrapper):
    for name in ("malloc", "free"):
        assert after.users(f"cupatch_{name}") >= before.users(name) != set()
        assert {section.split(".")[-1] for section, _ in after.users(name)} == {f"cupatch_{name}"}
        assert after.users(f"cupatch_{name}_slot")
        assert name in after.imports(f"cupatch_{name}")
    for section in before.sections:
        assert not section.startswith(".text") or after.contents(section) == before.contents(
            section
        )
    assert not any("merc" in section for section in after.sections)

    registers, stack = (wrapper.figure(each, "cupatch_anchor") for each in (REGISTERS, STACK))
    for kernel in ("build", "consume"):
        assert after.figure(REGISTERS, kernel) == max(registers, before.figure(REGISTERS, kernel))
        assert 0 < after.figure(STACK, kernel) - before.figure(STACK, kernel) - stack <= 48
        assert after.imports(kernel) == wrapper.imports("cupatch_anchor")
    for attribute in (REGISTERS, STACK):
        assert after.figure(attribute, "take_sum") == before.figure(attribute, "take_sum")


def cubin_at(path):
    return Cubin(path.read_bytes())


@pytest.mark.parametrize("gpu", ARCHITECTURES)
def test_calls_take_the_detour_with_the_needs_of_the_wrapper(load, tmp_path, gpu):
    images = builds(tmp_path, gpu)
    result = load(*images, "launch", gpus=str(gpu))
    assert result.stderr == ""
    wrapper = cubin_at(tmp_path / "module0")
    assert "vprintf" in wrapper.imports("cupatch_anchor")
    for index, image in enumerate(images):
        assert_rebound(cubin_at(image), cubin_at(tmp_path / f"library{index}"), wrapper)
    assert kernels_run(tmp_path).count(("build", *WRAPPED)) == len(images)


@pytest.mark.parametrize("gpu", ["75", "120"])
def test_the_built_in_allocator_compiles_as_old_ptx_and_fits_any_kernel(load, tmp_path, gpu):
    result = load(device_code(KERNELS, *PTX), "launch", wrapper="Pool", gpus=gpu)
    assert re.search(r"device malloc \(pool\).* 1  modules rebound\n$", result.stderr, re.S)
    assert cubin_at(tmp_path / "module0").figure(REGISTERS, "cupatch_anchor") <= 32


def test_a_source_file_is_compiled_and_may_include_c_headers(load, tmp_path):
    assert load(device_code(KERNELS, *PTX), wrapper=WRAPPER).stderr == ""
    assert "vprintf" in cubin_at(tmp_path / "library0").imports("build")


def test_a_library_is_rebound_for_each_kind_of_gpu(load, tmp_path):
    load(device_code(KERNELS, *PTX), gpus="80 90 80")
    fatbin = (tmp_path / "library0").read_bytes()
    starts = [found.start() for found in re.finditer(b"\x7fELF", fatbin)]
    assert [fatbin[start - 36] for start in starts] == [80, 90]
    assert all(Cubin(fatbin[start:]).users("cupatch_free") for start in starts)


REGISTERS_BY_LOADING = """
    #include <cuda.h>
    #include <unistd.h>
    extern "C" void __wrap___cudaRegisterFatBinary(void *wrapper) {
        CUlibrary library;
        _exit(cuInit(0) || cuLibraryLoadData(&library, wrapper, 0, 0, 0, 0, 0, 0));
    }
    __device__ void *make(size_t size) { return malloc(size); }
    int main() {}
"""


def test_an_rdc_program_for_an_older_gpu_is_linked_again_from_its_parts(load, tmp_path):
    caller = '__device__ void *make(size_t); extern "C" __global__ void k() { make(8); }'
    driver = driver_library()
    linking = f"-Xlinker=--wrap=__cudaRegisterFatBinary,{driver},-rpath,{driver.parent}"
    built = compile_cuda([REGISTERS_BY_LOADING, caller], "-rdc=true", "-arch=sm_75", linking)
    assert load(program=patch(built, tmp_path)).stderr == ""
    assert cubin_at(tmp_path / "library0").imports("k") == {"malloc", "free", "vprintf"}


def with_children(gpu, *flags):
    return device_code(CHILDREN, "-cubin", "-dlink", "-rdc=true", f"-arch=sm_{gpu}", *flags)


@pytest.mark.parametrize(
    ("gpu", "wrapper", "variables"),
    [
        *((gpu, WRAPPER, ["guard", "mallocs", "frees", "live_bytes"]) for gpu in (75, 90, 120)),
        (90, "stats", ["cupatch_allocator"]),
    ],
)
def test_a_module_with_the_device_runtime_gets_a_twin_with_the_wrappers_variables(
    load, tmp_path, gpu, wrapper, variables
):
    images = with_children(gpu), device_code(KERNELS, *PTX)
    assert "cupatch:" not in load(*images, "launch", wrapper=wrapper, gpus=str(gpu)).stderr
    assert kernels_run(tmp_path).count(("build", *WRAPPED)) == 2

    def from_driver(names):
        return {name for name in names if name in ("malloc", "free") or "cnp" in name}

    program, first, twin = map(cubin_at, (images[0], tmp_path / "module0", tmp_path / "module1"))
    assert from_driver(twin.imports("cupatch_launcher")) == from_driver(
        program.imports("_Z6parentm")
    )
    assert "__CNPRT_VERSION_NUMBER__" in set(twin.symbols) & set(program.symbols)
    assert from_driver(first.symbols) == {"malloc", "free"}
    for variable in variables:
        (symbol,) = (name for name in first.symbols if name.endswith(variable))
        assert first.users(symbol)
        assert not twin.users(symbol)


def test_a_module_with_the_legacy_device_runtime_is_not_rebound(load):
    legacy = with_children(80, "-DCUDA_FORCE_CDP1_IF_SUPPORTED")
    result = load(legacy, "launch", wrapper="stats", gpus="80")
    assert "cannot be rebound: it uses the legacy form of dynamic parallelism" in result.stderr
    assert "some calls are missing" in result.stderr


def test_a_module_that_does_not_allocate_is_left_alone(load, tmp_path):
    ptx = device_code("__global__ void mallocs(int *free) { *free = 1; }", *PTX)
    image = assemble(tmp_path, "plain", 90, ptx)
    assert load(image, ptx, "launch").stdout == "loaded 0\n" * 2
    assert (tmp_path / "library0").read_bytes() == image.read_bytes()
    assert (tmp_path / "library1").read_bytes() == ptx.read_bytes()
    assert not (tmp_path / "module0").exists()


@pytest.fixture
def misfit(tmp_path):
    """A wrapper with more than 32 registers, a module that has room for them, and one without."""
    kernels = device_code(KERNELS, *PTX)
    return (
        assemble(tmp_path, "wrapper", 90, device_code(WRAPPER, *PTX, "-rdc=true"), "-c"),
        assemble(tmp_path, "roomy", 90, kernels),
        assemble(tmp_path, "tight", 90, kernels, "-maxntid=1024", "-minnctapersm=2"),
    )


def test_a_misfit_before_the_first_launch_leaves_all_on_the_original(load, tmp_path, misfit):
    wrapper, roomy, tight = misfit
    result = load(roomy, tight, "launch", wrapper=wrapper)
    assert result.stdout == "loaded 0\n" * 2
    assert re.search(r"needs \d+ registers.* of (build|consume) leave 32.*original", result.stderr)
    assert (tmp_path / "library1").read_bytes() == tight.read_bytes()


def test_a_misfit_that_could_free_the_wrappers_memory_does_not_load(load, tmp_path, misfit):
    wrapper, roomy, tight = misfit
    result = load(roomy, "launch", tight, wrapper=wrapper)
    assert result.stdout == "loaded 0\nloaded 801\n"
    assert ("build", *WRAPPED) in kernels_run(tmp_path)
    assert "cannot be rebound" in result.stderr


ALIGNED = 'extern "C" __global__ void k(void **p) { *p = __nv_aligned_device_malloc(64, 64); }'
ALIGNED_REASON = "it calls __nv_aligned_device_malloc"


@pytest.mark.parametrize("flags", [PTX, ("-cubin", "-arch=sm_90")])
def test_a_module_with_the_aligned_malloc_cannot_be_rebound(load, flags):
    aligned, plain = device_code(ALIGNED, *flags), device_code(KERNELS, *PTX)
    early = load(plain, aligned, "launch")
    assert f"the module of k cannot be rebound: {ALIGNED_REASON}" in early.stderr
    assert early.stdout == "loaded 0\n" * 2
    assert load(plain, "launch", aligned).stdout.endswith("loaded 801\n")


def test_inspect_marks_the_aligned_malloc():
    program = compile_cuda(ALIGNED + "int main() {}", "-arch=sm_90")
    images = json.loads(cupatch("inspect", program, "--json").stdout)["device_images"]
    marked = [image for image in images if ALIGNED_REASON in image.get("cannot_be_rebound", "")]
    assert [image["kernels"] for image in marked] == [[{"name": "k", "allocates": True}]] * 2
    assert cupatch("inspect", program).stdout.count(f"cannot be rebound: {ALIGNED_REASON}") == 2


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [("__constant__ int n[9];", "__constant__"), ("__shared__ int n[9];", "__shared__"), ("", "n")],
)
def test_a_wrapper_that_cannot_work_is_named_and_not_used(load, tmp_path, declaration, cause):
    (tmp_path / "bad.cu").write_text(f"""{declaration}
        extern "C" __device__ void *__wrap_malloc(size_t size) {{ return malloc(n[size]); }}
        extern "C" __device__ void __wrap_free(void *pointer) {{ free(pointer); }}
    """)
    result = load(device_code(KERNELS, *PTX), "launch", wrapper="bad.cu")
    assert result.stdout == "loaded 0\n"
    assert re.fullmatch(f'cupatch: .*wrapper cannot be used: .*[ "]{cause}[ "].*\n', result.stderr)


@pytest.mark.parametrize(
    ("get", "set_", "cause"),
    [(1, 0, "cannot ask its size"), (0, 2, "cannot set it"), (0, 0, "the driver gives less")],
)
def test_a_heap_that_cannot_be_set_is_reported_once(tmp_path, get, set_, cause):
    source = f"""int cuDevicePrimaryCtxRetain() {{ return 0; }}
        int cuCtxPushCurrent_v2() {{ return 0; }}
        int cuCtxGetLimit(long *size) {{ *size = 8 << 20; return {get}; }}
        int cuCtxSetLimit() {{ return {set_}; }}"""
    driver = compile_c(source, *SHARED, "-Wl,-soname,libcuda.so.1", name="libcuda.so.1")
    twice = """int cuDevicePrimaryCtxRetain();
        int main(void) { for (long i = 0, c = 1; i < 2; i++) cuDevicePrimaryCtxRetain(&c, 0); }"""
    patched = patch(compile_c(twice, driver, f"-Wl,-rpath,{driver.parent}"), tmp_path)
    (line,) = run(patched, env={"CUPATCH_DEVICE_HEAP": "1G"}).stderr.splitlines()
    assert line.startswith(f"cupatch: CUPATCH_DEVICE_HEAP=1G: {cause}")


def test_the_wrapper_may_be_named_from_home(app, tmp_path):
    (tmp_path / "wrapper.cu").touch()
    env = {"CUPATCH_DEVICE_MALLOC": "~/wrapper.cu", "HOME": tmp_path}
    assert run(app, env=env).stderr == ""


def test_kernels_that_were_not_seen_to_load_are_reported(load):
    assert "not seen to load" in load("launch").stderr


def test_a_bad_setting_stops_the_program(load, app, tmp_path):
    for wrapper, cause in [
        ("poool", "write stats, pool"),
        ("missing.cu", "No such file"),
        (device_code(KERNELS, *PTX), "does not define __wrap_malloc"),
        (builds(tmp_path, 90)[0], "-rdc=true"),
    ]:
        assert cause in load(wrapper=wrapper, status=2).stderr
    assert "DEVICE_HEAP=8: too small" in run(app, env={"CUPATCH_DEVICE_HEAP": "8"}, status=2).stderr


@pytest.mark.parametrize(("mode", "compression"), [("speed", "lz4"), ("size", "zstd")])
def test_inspect_lists_images_and_the_kernels_that_allocate(mode, compression):
    targets = "-gencode=arch=compute_80,code=[sm_80,compute_80]"
    packing = (f"--compress-mode={mode}", "-Xfatbin=-compress-all")
    fatbin = device_code(KERNELS, "-fatbin", targets, *packing)
    holder = f'asm(".section .rodata; .byte 0; .incbin \\"{fatbin}\\"; .text"); int main(void) {{}}'
    program = compile_c(holder)

    images = json.loads(cupatch("inspect", program, "--json").stdout)["device_images"]
    assert sorted(image["architecture"] for image in images) == ["compute_80", "sm_80"]
    for image in images:
        kernels = {kernel["name"]: kernel["allocates"] for kernel in image["kernels"]}
        assert kernels == {"build": True, "consume": True, "take_sum": False}
        assert (image["compression"], image["allocates"]) == (compression, True)
    text = cupatch("inspect", program).stdout
    assert re.search("2 images for .*; 2 with malloc or free\n", text)
    assert text.count(" build: allocates\n") == text.count(" take_sum\n") == 2
