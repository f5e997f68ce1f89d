"""Tools that people already have work on a patched program: preload shims and cuda-gdb."""

import pytest

from support import SHARED, compile_c, observe, patch, require_program, run, stripped
from support.programs import cuda_program

SHIM = """
    #include <dlfcn.h>
    #include <stdio.h>
    static int launches;
    int cuLaunchKernel(void *f, int gx, int gy, int gz, int bx, int by, int bz, int shared,
                       void *stream, void **parameters, void **extra) {
        __typeof__(cuLaunchKernel) *next = dlsym(RTLD_NEXT, "cuLaunchKernel");
        launches++;
        return next(f, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
    }
    __attribute__((destructor)) static void report(void) { printf("%d launches\\n", launches); }
"""
RESULT = "the sum is 150000\n"


def test_a_shim_sees_the_launches_that_it_missed_under_ld_preload(tmp_path):
    program = stripped(cuda_program("add"))
    shim = compile_c(SHIM, *SHARED, "-D_GNU_SOURCE", "-ldl", name="shim.so")
    assert run(program, env={"LD_PRELOAD": shim}).stdout == f"{RESULT}0 launches\n"
    assert run(patch(program, tmp_path, "--hook", shim)).stdout == f"{RESULT}3 launches\n"


@pytest.mark.usefixtures("gpu_alone")
def test_cuda_gdb_stops_in_a_kernel(tmp_path):
    patched = patch(cuda_program("add", "-g", "-G"), tmp_path)
    commands = ("break add", "run", "print size", "delete", "continue")
    script = [word for command in commands for word in ("-ex", command)]
    seen = observe(require_program("cuda-gdb"), "-nx", "-batch", *script, patched)
    assert "<<<(196,1,1),(256,1,1)>>>" in seen.stdout
    assert "$1 = 50000" in seen.stdout
    assert RESULT in seen.stdout
    assert seen.launches == {"_Z3addPfi": 3}
