"""A recording is incomplete once the host has read an address of code that replay will not have."""

import json

import pytest

from support import (
    FIXTURES,
    compile_c,
    compile_cuda,
    cupatch,
    driver_flags,
    driver_library,
    patch,
    run,
)
from support.memory import cuda_headers
from support.stand_in import stand_in_cudart

CAUSE = "the host gets a code address from the variable chosen"

# The test driver reads nothing that is compressed.
BUILDS = {
    "whole": ("-arch=sm_90",),
    "debug": ("-arch=sm_90", "-G"),
    "rdc": ("-arch=sm_90", "-rdc=true"),
    "rdc-parts": ("-arch=sm_75", "-rdc=true"),
}

GETS_MANAGED = """
    #include "driver.h"
    int cuLibraryGetGlobal();
    FUNCTION(cuLibraryGetManaged, 12000, cuLibraryGetManaged, void *at, void *size, void *library,
             char *name) { return cuLibraryGetGlobal(at, size, library, name); }
"""
MANAGED = """
    #include <cuda.h>
    #include <stdio.h>
    int main(int argc, char **argv) {
        static char image[1 << 20];
        CUlibrary library;
        CUdeviceptr address;
        return !fread(image, 1, sizeof image, fopen(argv[1], "rb")) || cuMemAlloc(&address, 1)
            || cuLibraryLoadData(&library, image, 0, 0, 0, 0, 0, 0)
            || cuLibraryGetManaged(&address, NULL, library, "chosen");
    }
"""


def gaps(app, folder, *arguments):
    file = folder / "run.rec"
    said = run(app, *arguments, env={"CUPATCH_RECORD": file}).stderr
    env = {"LD_LIBRARY_PATH": driver_library().parent}
    found = json.loads(cupatch("replay", file, "--json", env=env, status=None).stdout)["gaps"]
    assert all(gap in said for gap in found)
    return found


def built(build, folder):
    app = compile_cuda(FIXTURES / "programs/function_pointers.cu", "-no-compress", *BUILDS[build])
    return patch(app, folder, "--cudart", stand_in_cudart())


@pytest.mark.parametrize("build", ["debug", "rdc", "rdc-parts"])
def test_reading_a_relocated_function_pointer_is_the_cause(build, tmp_path):
    app = built(build, tmp_path)
    (gap,) = gaps(app, tmp_path, "pointer")
    assert CAUSE in gap
    assert gaps(app, tmp_path, "plain") == []


def test_a_managed_function_pointer_is_the_hosts_without_a_copy(tmp_path):
    source = """
        __device__ void nothing() {}
        __managed__ void (*chosen)() = nothing;
        __global__ void call() { chosen(); }
    """
    image = compile_cuda(source, "-cubin", "-G", "-arch=sm_90", name="managed.cubin")
    app = patch(compile_c(MANAGED, cuda_headers(), *driver_flags(GETS_MANAGED)), tmp_path)
    assert CAUSE in run(app, image, env={"CUPATCH_RECORD": tmp_path / "run.rec"}).stderr


def test_the_member_beside_it_may_be_read(tmp_path):
    assert gaps(built("rdc", tmp_path), tmp_path, "count") == []


def test_a_pointer_that_the_compiler_chose_may_be_read(tmp_path):
    assert gaps(built("whole", tmp_path), tmp_path, "pointer") == []


READER = """
    #include <test_driver.h>
    int cuModuleGetGlobal_v2(CUdeviceptr *, size_t *, CUmodule, const char *);
    int main(int argc, char **argv) {
        CUmodule module;
        CUdeviceptr address;
        long value;
        return cuModuleLoadData(&module, argv[1])
            || cuModuleGetGlobal_v2(&address, 0, module, "chosen")
            || cuMemcpyDtoH_v2(&value, address, sizeof value);
    }
"""
PTX = """.version 8.0\n.target sm_50%s\n.address_size 64
    .func twice() { ret; }
    .entry kernel() { ret; }
    .global .u64 other = kernel;
    .global .u64 chosen = %s;
"""


@pytest.mark.parametrize(
    ("target", "value", "count"),
    [("", "kernel", 1), (", debug", "twice", 1), ("", "twice", 0), (", debug", "7", 0)],
)
def test_in_ptx_it_is_a_kernel_or_a_function_of_debug_code(target, value, count, tmp_path):
    app = patch(compile_c(READER, *driver_flags()), tmp_path)
    assert [CAUSE in gap for gap in gaps(app, tmp_path, PTX % (target, value))] == [True] * count
