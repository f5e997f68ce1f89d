"""Recording leaves a run's concurrency alone, and replay keeps its order."""

import pytest

from support import FIXTURES, compile_cuda, cupatch, patch, require_package, run
from support.objects import objects_program
from support.sharing import HELD, ORDERED, SHARED_CASES, WRONG, Stories
from support.venvs import make_venv, patch_interpreter


@pytest.fixture
def stories(tmp_path):
    return Stories(patch(objects_program("sharing", on_gpu=True), tmp_path), tmp_path, {})


@pytest.mark.parametrize(("story", "kind"), SHARED_CASES)
def test_shared_memory_is_recorded_without_waits_and_replays_equal(stories, story, kind):
    stories.replays_equal_with_no_wait_added(story, SHARED=kind)


@pytest.mark.parametrize("story", ORDERED)
def test_replay_orders_work_as_the_program_did(stories, story):
    stories.replays_equal_with_no_wait_added(story)


@pytest.mark.parametrize(("story", "name", "more"), WRONG)
def test_a_kernel_that_writes_shared_memory_otherwise_never_passes(stories, story, name, more):
    stories.judges_a_replacement(story, name, more)


def test_a_wait_that_cannot_end_is_reported_with_its_launch(stories):
    stories.names_the_launch_that_never_ends_a_wait()


@pytest.mark.parametrize("story", HELD)
def test_replay_adds_no_wait_for_a_stream_that_later_work_releases(stories, story):
    stories.never_waits_for_a_held_stream(story)


def test_extract_says_why_it_cannot_stop_beside_a_held_stream(stories):
    stories.refuses_to_extract_beside_a_held_stream()


def test_a_program_that_polls_replays_once_it_is_waited_for(stories):
    assert "adds waits" in stories.record("polls", CUPATCH_RECORD_WAITS=1)
    assert stories.replay()["compared"]


LAUNCHES_A_GRAPH = """
__global__ void fill(int *to) { *to = 7; }
__global__ void start(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphTailLaunch); }
template <class Send> cudaGraphExec_t built(cudaStream_t stream, Send send) {
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    send();
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&runnable, graph, cudaGraphInstantiateFlagDeviceLaunch);
    cudaGraphUpload(runnable, stream);
    return runnable;
}
int main() {
    int *value, result = 0;
    cudaStream_t stream;
    cudaMalloc(&value, sizeof *value);
    cudaStreamCreate(&stream);
    cudaGraphExec_t inner = built(stream, [&] { fill<<<1, 1, 0, stream>>>(value); });
    cudaGraphLaunch(built(stream, [&] { start<<<1, 1, 0, stream>>>(inner); }), stream);
    cudaMemcpy(&result, value, sizeof result, cudaMemcpyDeviceToHost);
    return result != 7;
}
"""


def test_a_graph_that_a_kernel_launches_replays(tmp_path):
    file = tmp_path / "run.rec"
    run(patch(compile_cuda(LAUNCHES_A_GRAPH), tmp_path), env={"CUPATCH_RECORD": file})
    assert "all equal" in cupatch("replay", file).stdout


def test_a_missing_wait_in_pytorch_shows_while_it_is_recorded(tmp_path):
    require_package("torch")
    python, file = patch_interpreter(make_venv(tmp_path / "venv")), tmp_path / "run.rec"
    done = run(python, FIXTURES / "python/torch_race.py", env={"CUPATCH_RECORD": file})
    assert int(done.stdout) > 0
    assert "adds waits" not in cupatch("replay", file, "--list").stdout
