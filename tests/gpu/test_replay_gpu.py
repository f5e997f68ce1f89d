"""Real programs replay without the program. REPLAYS=20 replays each that many times."""

import json
import shutil

import pytest

from support import FIXTURES, compile_cuda, cupatch, patch, require_package, run, stripped
from support.finding import assert_replays
from support.venvs import make_venv, patch_interpreter

WALK = """
struct chain { chain *next; int *values; };
__device__ int calls;
__constant__ int factor;
extern "C" __global__ void walk(const chain *each, int *out) {
    for (; each; each = each->next)
        out[threadIdx.x] += each->values[threadIdx.x] * factor + calls%s;
}
"""


def record(app, folder, *arguments):
    """Returns the recording and the program's output, and deletes the program."""
    file = folder / "run.rec"
    done = run(app, *arguments, env={"CUPATCH_RECORD": file, "TRITON_CACHE_DIR": folder / "cache"})
    said = [line for line in done.stderr.splitlines() if "cupatch" in line]
    assert [line for line in said if "pools" not in arguments or "adds waits" not in line] == []
    app.unlink()
    shutil.rmtree(app.parent / "cupatch.libs")
    return file, done.stdout


def scenes():
    return stripped(compile_cuda(FIXTURES / "programs/recorded.cu"))


def replay(file, *options, status=0):
    return json.loads(cupatch("replay", file, "--json", *options, status=status).stdout)


@pytest.mark.parametrize(
    "scene", ["everything", "managed", "pools", "graph", "loop", "textures", "reset"]
)
def test_a_stripped_program_is_unchanged_and_replays(scene, tmp_path):
    file, output = record(patch(scenes(), tmp_path), tmp_path, scene)
    assert output == run(scenes(), scene).stdout
    assert_replays(file)


def test_threads_that_race_on_one_stream_replay_in_their_order(tmp_path):
    assert_replays(record(patch(scenes(), tmp_path), tmp_path, "threads")[0])


def test_cublas_and_cufft_replay(tmp_path):
    app = compile_cuda(FIXTURES / "programs/math_libraries.cu", "-lcublas", "-lcufft")
    assert_replays(record(patch(app, tmp_path), tmp_path)[0])


@pytest.mark.parametrize(
    ("package", "script"),
    [("torch", "torch_step.py"), ("triton", "triton_add.py"), ("cupy", "cupy_square.py")],
)
def test_frameworks_and_their_run_time_compiled_kernels_replay(package, script, tmp_path):
    require_package(package)
    python = patch_interpreter(make_venv(tmp_path / "venv"))
    assert_replays(record(python, tmp_path, FIXTURES / "python" / script)[0])


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_pytorch_graphs_replay_on_mapped_memory_and_on_pools(allocator, tmp_path):
    require_package("torch")
    python = patch_interpreter(make_venv(tmp_path / "venv"))
    assert_replays(record(python, tmp_path, FIXTURES / "python/torch_graph.py", allocator)[0])


def test_a_fault_happens_again_at_its_launch(tmp_path):
    file, _ = record(patch(scenes(), tmp_path), tmp_path, "fault")
    fault = {"error": "CUDA_ERROR_ILLEGAL_ADDRESS", "launch": 2, "kernel": "add"}
    assert replay(file)["fault"] == fault


def test_a_launch_that_needs_a_texture_is_extracted_with_it(tmp_path):
    file, _ = record(patch(scenes(), tmp_path), tmp_path, "textures")
    cupatch("extract", file, "--launch", "1", "-o", tmp_path / "one.rec")


@pytest.mark.parametrize(("change", "status"), [("", 0), (" + 1", 1)])
def test_another_kernel_is_judged_in_the_run_and_alone(change, status, tmp_path):
    file, _ = record(patch(scenes(), tmp_path), tmp_path, "everything")
    (tmp_path / "walk.cu").write_text(WALK % change)
    cupatch("extract", file, "--launch", "2", "-o", tmp_path / "one.rec")
    for recording in (file, tmp_path / "one.rec"):
        result = replay(recording, "--kernel", tmp_path / "walk.cu", status=status)
        assert result["kernels"]["walk"]["recorded_mean_ns"] > 0
    assert result["launches"] == 1
