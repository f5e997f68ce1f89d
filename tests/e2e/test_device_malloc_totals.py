"""The totals of device malloc cover the work of every stream, or say that they do not."""

import pytest

from support import compile_c, driver_flags, observe, patch, run
from support.device_malloc import KERNELS, WRAPPER, device_code
from support.driver import driver_library
from support.memory import cuda_headers

pytestmark = pytest.mark.toolkit

LAG = {"TEST_DRIVER_LAG": 1}

# A host function or a wait keeps a non-blocking stream busy, ahead of a kernel that allocates.
APP = """
    #include <cuda.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <unistd.h>
    static void work(void *milliseconds) { usleep((long)milliseconds * 1000); }
    static CUcontext context;
    static CUfunction build;
    static void *go_on(void *unused) {
        for (cuCtxSetCurrent(context);; usleep(10000))
            cuLaunchKernel(build, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&unused}, NULL);
    }
    int main(int argc, char **argv) {
        CUmodule module;
        CUstream stream;
        static char image[1 << 20];
        if (!fread(image, 1, sizeof image - 1, fopen(argv[1], "rb")) || cuInit(0)
            || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)
            || cuModuleLoadData(&module, image) || cuModuleGetFunction(&build, module, "build")
            || cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)
            || cuLaunchKernel(build, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&module}, NULL)
            || cuStreamSynchronize(stream))
            return 1;
        static unsigned *word;
        cuMemHostAlloc((void **)&word, sizeof *word, CU_MEMHOSTALLOC_DEVICEMAP);
        *word = 0;
        if (strstr(argv[2], "endless"))
            cuStreamWaitValue32(stream, (CUdeviceptr)word, 1, CU_STREAM_WAIT_VALUE_EQ);
        if (strstr(argv[2], "slow"))
            cuLaunchHostFunc(stream, work, (void *)300);
        cuLaunchKernel(build, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&module}, NULL);
        if (strstr(argv[2], "destroyed"))
            cuStreamDestroy(stream);
        if (strstr(argv[2], "capturing"))
            cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        if (strstr(argv[2], "thread"))
            pthread_create(&(pthread_t){0}, NULL, go_on, NULL);
    }
"""


@pytest.fixture(params=["new", "old"])
def app(request, tmp_path):
    """With a driver that can be asked about a whole context, and with one that cannot."""
    built = compile_c(APP, cuda_headers(), *driver_flags())
    if request.param == "old":
        code = driver_library().read_bytes().replace(b"cuCtxRecordEvent\0", b"cuCtxRecordEvenT\0")
        (tmp_path / "libcuda.so.1").write_bytes(code)
        rpath = f"-Wl,--disable-new-dtags,-rpath,{tmp_path}"
        built = compile_c(APP, cuda_headers(), driver_library(), rpath)
    return patch(built, tmp_path), device_code(KERNELS, "-cubin", "-arch=sm_90")


@pytest.mark.parametrize(
    ("ending", "complete"),
    [
        ("plain", True),
        ("slow", True),
        ("endless", False),
        ("endless,destroyed", False),
        ("capturing", False),
        ("slow,thread", False),
    ],
)
def test_they_are_complete_only_once_every_stream_has_ended(app, ending, complete):
    seen = observe(*app, ending, env=LAG | {"CUPATCH_DEVICE_MALLOC": "stats"}, log=False)
    assert seen.stats["device_malloc"]["complete"] == complete


def test_a_wrappers_report_follows_the_last_kernel_of_any_stream(app, tmp_path):
    env = LAG | {"CUPATCH_DEVICE_MALLOC": WRAPPER, "TEST_DRIVER_FOLDER": tmp_path}
    assert run(*app, "slow", env=env).stderr == ""
    kernels = [line.split()[0] for line in (tmp_path / "kernels").read_text().splitlines()]
    assert kernels == ["cupatch_setup", "build", "build", "cupatch_report"]
