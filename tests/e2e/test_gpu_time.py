"""CUPATCH_GPU_TIME on the test driver, where whatever lies between two events takes 250 ns."""

import re

import pytest

from support import driver_calls, observe, patch, run
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program
from support.traces import timeline, totals, traced, track_names

STEP = 250

# The test driver's kernels are over when their launch returns.
TIMED = {"CUPATCH_GPU_TIME": 1, "CUDA_LAUNCH_BLOCKING": 1}

DECLARATIONS = """
    #include <events.h>
    CUresult cuStreamCreate(CUstream *stream, unsigned flags);
    CUresult cuStreamBeginCapture_v2(CUstream stream, int mode);
    CUresult cuStreamEndCapture(CUstream stream, void **graph);
    CUresult cuGraphInstantiateWithFlags(void **executable, void *graph, uint64_t flags);
    CUresult cuGraphLaunch(void *executable, CUstream stream);
    CUresult cuDevicePrimaryCtxReset_v2(CUdevice device);
    CUresult cuCtxAttach(CUcontext *context, unsigned flags);
    CUresult cuCtxDetach(CUcontext context);
    #define LAUNCH_ON(stream) cuLaunchKernel(kernel, 4, 1, 1, 32, 1, 1, 0, stream, parameters, NULL)
"""
START = f"""
    CUcontext context;
    CUstream stream;
    cuDevicePrimaryCtxRetain(&context, 1);
    cuCtxSetCurrent(context);
    cuStreamCreate(&stream, 1);
    {LOAD_KERNEL}
"""


def timed_program(body):
    return driver_program(START + body, before=DECLARATIONS)


def timed_run(body, folder, **env):
    """What the stats saw, and the calls that the driver got."""
    env = TIMED | {"TEST_DRIVER_LOG": folder / "driver.log"} | env
    seen = observe(patch(timed_program(body), folder), env=env)
    return seen, driver_calls(folder / "driver.log")


def kernel_times(seen):
    row = seen.stats["kernels"]["_Z3addPfi"]
    return row.get("timed"), row.get("gpu_ns")


def test_kernels_copies_and_graphs_are_timed_on_their_streams(tmp_path):
    body = """
        CUdeviceptr memory;
        void *graph, *executable;
        cuMemAlloc_v2(&memory, 8);
        cuMemcpyHtoD_v2(memory, "1234", 4);
        LAUNCH_ON(stream);
        cuLaunchKernel_ptsz(kernel, 4, 1, 1, 32, 1, 1, 0, NULL, parameters, NULL);
        cuStreamBeginCapture_v2(stream, 0);
        cuStreamEndCapture(stream, &graph);
        cuGraphInstantiateWithFlags(&executable, graph, 0);
        cuGraphLaunch(executable, stream);
    """
    result, file = traced(timed_program(body), tmp_path, **TIMED)
    report = totals(file)
    assert result.stderr == ""
    assert report["kernels"]["_Z3addPfi"]["gpu_ns"] == 2 * STEP
    assert report["calls"]["cuGraphLaunch"]["gpu_ns"] == STEP
    assert report["copies"]["host_to_device"]["gpu_ns"] == STEP
    assert len([name for name in track_names(file) if name.startswith("GPU 1")]) == 3

    sent = [each for each in timeline(file, "cuda") if re.search("Launch|Memcpy", each["name"])]
    ran = sorted(timeline(file, "gpu"), key=lambda span: span["ts"])
    assert all(call["ts"] < span["ts"] + 1 for call, span in zip(sent, ran, strict=True))


def test_events_are_pooled_and_unseen_and_nothing_waits(tmp_path):
    body = f'for (int i = 0; i < 2000; i++) {LAUNCH} printf("%d", test_driver_event_count());'
    seen, driver = timed_run(body, tmp_path)
    assert kernel_times(seen) == (2000, 2000 * STEP)
    assert int(seen.stdout) < 40
    assert not [name for name in seen.counts if "Event" in name]
    assert not [call for call in driver if "Synchronize" in call[0]]


def test_copies_of_many_threads_on_one_stream_keep_their_directions(tmp_path):
    copier = """
        static void *copy(void *context) {
            CUdeviceptr memory;
            cuCtxSetCurrent(context);
            cuMemAlloc_v2(&memory, 8);
            for (int i = 0; i < 900; i++) cuMemcpyHtoD_v2(memory, "1234", 4), cuCtxSynchronize();
            return 0;
        }
    """
    body = """
        pthread_t threads[4];
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, copy, context);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    """
    app = driver_program(START + body, before=DECLARATIONS + copier)
    seen = observe(patch(app, tmp_path), env=TIMED, log=False)
    assert seen.stats["copies"]["host_to_device"]["gpu_ns"] == 3600 * STEP


def test_work_that_finishes_late_is_collected_late(tmp_path):
    body = f"""
        test_driver_hold_events(true);
        for (int i = 0; i < 100; i++) {LAUNCH}
        cuDevicePrimaryCtxRetain(&context, 1);
        cuDevicePrimaryCtxRelease_v2(1);
        test_driver_hold_events(false);
    """
    seen, _ = timed_run(body, tmp_path)
    assert (kernel_times(seen), seen.stderr) == ((100, 100 * STEP), "")


@pytest.mark.parametrize(
    "end",
    [
        "cuDevicePrimaryCtxRelease_v2(1);",
        "cuDevicePrimaryCtxReset_v2(1);",
        "cuCtxDestroy_v2(context);",
        "cuCtxDetach(context);",
    ],
)
def test_times_are_collected_before_a_context_goes_and_a_loss_is_said(tmp_path, end):
    body = f"""
        {"cuCtxCreate_v2(&context, 0, 1);" if "Primary" not in end else ""}
        {{ {LOAD_KERNEL} {LAUNCH} test_driver_hold_events(true); {LAUNCH} }}
        {end}
        test_driver_hold_events(false);
        printf("%d", test_driver_event_count());
    """
    seen, _ = timed_run(body, tmp_path)
    assert (kernel_times(seen), seen.stdout) == ((1, STEP), "0")
    assert re.fullmatch("cupatch: CUPATCH_GPU_TIME has no time for 1 of .*\n", seen.stderr)


def test_a_capture_gets_no_events_and_others_are_read_in_relaxed_mode(tmp_path):
    body = f"""
        void *graph;
        cuStreamBeginCapture_v2(stream, 0);
        for (int i = 0; i < 40; i++) {{ LAUNCH_ON(stream); {LAUNCH} }}
        cuStreamEndCapture(stream, &graph);
    """
    seen, driver = timed_run(body, tmp_path)
    assert kernel_times(seen) == (40, 40 * STEP)
    assert {call[2] for call in driver if call[0] == "cuEventRecord"} == {0}
    assert {call[4] for call in driver if call[0] == "cuEventElapsedTime"} == {2}


def test_code_is_loaded_once_before_the_first_event(tmp_path):
    _, driver = timed_run(LAUNCH * 2, tmp_path)
    order = [call[0] for call in driver if re.search("FuncLoad|Record|Launch", call[0])]
    assert order == ["cuFuncLoad", *["cuEventRecord", "cuLaunchKernel", "cuEventRecord"] * 2]


def test_the_time_that_an_idle_gpu_waits_for_a_launch_is_left_out(tmp_path):
    seen, _ = timed_run(LAUNCH, tmp_path, CUDA_LAUNCH_BLOCKING=0)
    assert kernel_times(seen) < (1, STEP)


def test_a_failed_launch_has_no_time(tmp_path):
    body = "return cuLaunchKernel(kernel, 0, 0, 0, 1, 1, 1, 0, NULL, parameters, NULL) != 1;"
    seen, _ = timed_run(body, tmp_path)
    assert (kernel_times(seen), seen.stderr) == ((None, None), "")


@pytest.mark.parametrize(
    "env", [{"CUPATCH_GPU_TIME": 1}, {"CUPATCH_GPU_TIME": 0, "CUPATCH_STATS": "stderr"}]
)
def test_no_event_is_made_unless_times_are_wanted(tmp_path, env):
    app = patch(timed_program(f"{LAUNCH} return test_driver_event_count();"), tmp_path)
    assert run(app, env=env, status=None).returncode == 0
