"""Any two tools both do their work, or are refused by name before the program starts."""

from itertools import combinations

import pytest

from support import cupatch, driver_calls, patch, read_stats, run, toolkit
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program, hook_library
from support.swapping import device_image, save
from support.traces import totals

TOOLS = {
    "CUPATCH_LOG": "calls.log",
    "CUPATCH_STATS": "stats.json",
    "CUPATCH_TRACE": "run.trace",
    "CUPATCH_GPU_TIME": "1",
    "CUPATCH_HOOKS": None,
    "CUPATCH_FAIL": "cuDriverGetVersion",
    "CUPATCH_MEMORY_LIMIT": "1M",
    "CUPATCH_RECORD": "run.rec",
    "CUPATCH_SWAP": "kernels",
    "CUPATCH_SOURCES": "sources",
    "CUPATCH_DEVICE_MALLOC": "stats",
    "CUPATCH_WATCH": "1h",
    "CUPATCH_MEMCHECK": "1",
}
REFUSED = [{"CUPATCH_RECORD", "CUPATCH_DEVICE_MALLOC"}, {"CUPATCH_RECORD", "CUPATCH_MEMCHECK"}]

BODY = f"""
    CUcontext context;
    CUdeviceptr address;
    char text[] = "there and back", copy[sizeof text] = "";
    int failures = cuInit(0) != 0;
    failures += cuDevicePrimaryCtxRetain(&context, 0) != 0;
    failures += cuCtxSetCurrent(context) != 0;
    failures += cuMemAlloc_v2(&address, sizeof text) != 0;
    failures += cuMemcpyHtoD_v2(address, text, sizeof text) != 0;
    {LOAD_KERNEL}
    values = (void *)address;
    failures += 0 != {LAUNCH}
    failures += cuCtxSynchronize() != 0;
    failures += cuMemcpyDtoH_v2(copy, address, sizeof copy) != 0;
    failures += cuMemFree_v2(address) != 0;

    /* NVRTC is slow to start, so it runs only when its source is wanted. */
    nvrtcProgram program;
    if (getenv("CUPATCH_SOURCES")) {{
        failures += nvrtcCreateProgram(&program, "// generated", "made.cu", 0, NULL, NULL) != 0;
        failures += nvrtcCompileProgram(program, 0, NULL) != 0;
    }}
    printf("%s, %d failures\\n", copy, failures);

    printf("kernel %zu\\n", (size_t)kernel);
    if (cuDriverGetVersion(&count) != 0) puts("no version");
    if (cuMemAlloc_v2(&address, 2 << 20) != 0) puts("no room");
"""
HOOK = """
    CUPATCH_HOOK(cuMemFree_v2, CUdeviceptr address) {
        fputs("hooked\\n", stderr);
        return CUPATCH_NEXT(address);
    }
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    libraries = toolkit() / "lib64"
    nvrtc = (f"-I{toolkit() / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lnvrtc")
    program = driver_program(BODY, *nvrtc, before="#include <nvrtc.h>")
    return patch(program, tmp_path_factory.mktemp("app"))


@pytest.fixture(scope="module")
def values():
    return TOOLS | {"CUPATCH_HOOKS": hook_library(HOOK)}


@pytest.fixture(scope="module")
def replacement():
    return device_image("__global__ void add(float *, int) {}", "-cubin", "-arch=sm_90")


def tools_at_work(result, folder):
    """The tools whose effect the run shows."""
    log, trace, recording = (folder / name for name in ("calls.log", "run.trace", "run.rec"))
    stats = read_stats(folder / "stats.json")
    counted = stats["kernels"].get("_Z3addPfi", {})
    traced = totals(trace)["kernels"].get("_Z3addPfi", {}) if trace.exists() else {}
    listing = cupatch("replay", recording, "--list").stdout if recording.exists() else ""
    calls = driver_calls(folder / "driver.log")
    launched, *checks = (call[1] for call in calls if call[0].startswith("cuLaunchKernel"))
    effects = {
        "CUPATCH_LOG": log.exists() and "cuLaunchKernel(add(float*, int)<<<4," in log.read_text(),
        "CUPATCH_STATS": counted.get("launches") == 1,
        "CUPATCH_TRACE": traced.get("launches") == 1,
        "CUPATCH_GPU_TIME": (counted or traced).get("timed") == 1,
        "CUPATCH_HOOKS": "hooked\n" in result.stderr,
        "CUPATCH_FAIL": "no version\n" in result.stdout,
        "CUPATCH_MEMORY_LIMIT": "no room\n" in result.stdout,
        "CUPATCH_RECORD": listing.endswith(": 1 launch, 1 readback\n"),
        "CUPATCH_SWAP": f"kernel {launched}\n" not in result.stdout,
        "CUPATCH_SOURCES": any(folder.glob("sources/made-*.cu")),
        "CUPATCH_DEVICE_MALLOC": "device_malloc" in stats or "malloc (stats)" in result.stderr,
        "CUPATCH_WATCH": any(call[0] == "cuStreamWriteValue32_v2" for call in calls),
        "CUPATCH_MEMCHECK": checks and any(call[0] == "cuMemMap" for call in calls),
    }
    return {name for name, is_seen in effects.items() if is_seen}


@pytest.mark.toolkit
@pytest.mark.parametrize("pair", list(combinations(TOOLS, 2)), ids="+".join)
def test_both_tools_of_a_pair_work_or_the_pair_is_refused(pair, app, values, replacement, tmp_path):
    save(tmp_path / "kernels/add.cubin", replacement)
    tools = set(pair)
    refused = tools in REFUSED
    # GPU times show only in the trace and the stats.
    if "CUPATCH_GPU_TIME" in tools and "CUPATCH_TRACE" not in tools:
        tools.add("CUPATCH_STATS")
    env = {name: values[name] for name in tools} | {"TEST_DRIVER_LOG": "driver.log"}
    result = run(app, env=env, cwd=tmp_path, status=2 if refused else 0)
    if refused:
        (line,) = result.stderr.splitlines()
        assert result.stdout == ""
        assert all(name in line for name in pair)
        return
    assert result.stdout.startswith("there and back, 0 failures\n")
    implied = {"CUPATCH_WATCH"} if "CUPATCH_MEMCHECK" in tools else set()
    assert tools_at_work(result, tmp_path) == tools | implied
