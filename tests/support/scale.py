"""Runs fixtures/objects/many.c under each tool, for the tests and the benchmark of growth."""

from .compilers import SHARED, compile_c
from .objects import SKEW
from .swapping import device_image, save

KINDS = ("modules", "kernels", "device", "pinned", "streams")

_HOOK = """
    #include <cupatch/hook.h>
    #include <test_driver.h>
    CUPATCH_HOOK(cuLaunchKernel, TEST_DRIVER_LAUNCH_PARAMETERS, void **extra) {
        struct cupatch_launch launch;
        if (!cupatch_get_launch(NULL, &launch) || !launch.name) return CUDA_ERROR_NOT_FOUND;
        return CUPATCH_NEXT(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                            shared_bytes, stream, parameters, extra);
    }
"""
_REPLACEMENT = f"""
    __device__ float skew = {SKEW};
    __global__ void add(float **to, float amount) {{ **to += amount + {SKEW}; }}
"""

_SETTINGS = {
    "log": {"CUPATCH_LOG": "calls.log"},
    "stats": {"CUPATCH_STATS": "stats.json"},
    "trace": {"CUPATCH_TRACE": "run.trace"},
    "gpu-time": {"CUPATCH_GPU_TIME": 1, "CUPATCH_STATS": "stats.json"},
    "hooks": {},
    "fail": {"CUPATCH_FAIL": "cu*:when=1000000000"},
    "limit": {"CUPATCH_MEMORY_LIMIT": "1G"},
    "record": {"CUPATCH_RECORD": "run.rec"},
    "swap": {"CUPATCH_SWAP": "swap"},
    "swap-a-file": {"CUPATCH_SWAP": "swap"},
    "sources": {"CUPATCH_SOURCES": "sources"},
    "debug-info": {"CUPATCH_DEBUG_INFO": "lines"},
    "device-heap": {"CUPATCH_DEVICE_HEAP": "32M"},
    "device-malloc": {"CUPATCH_DEVICE_MALLOC": "stats"},
}
TOOLS = tuple(_SETTINGS)


def prepare(tool, folder):
    """Returns the environment that turns the tool on, for a run in `folder`."""
    if tool == "hooks":
        return {"CUPATCH_HOOKS": compile_c(_HOOK, *SHARED, name="hook.so")}
    if tool == "swap-a-file":
        save(folder / "swap/add.cubin", device_image(_REPLACEMENT, "-cubin", "-arch=sm_90"))
    return _SETTINGS[tool]


def expected_sum(tool, kind, count):
    """What a round adds. Of the kernels in one module, only one is replaced."""
    replaced = 1 if kind == "kernels" else count
    return count + SKEW * replaced * (tool == "swap-a-file")
