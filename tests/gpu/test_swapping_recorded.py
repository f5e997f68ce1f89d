"""Swapped kernels are recorded, and `replay --kernel` shares variables as swapping does."""

import pytest

from support import patch
from support.replacing import ADD, CONSTANT, STATE, Bench, record_swaps
from support.swapping import adding_source, images_program


@pytest.fixture
def bench(tmp_path):
    return Bench(patch(images_program(on_gpu=True), tmp_path), tmp_path, on_gpu=True)


@pytest.mark.parametrize("in_graph", [False, True], ids=["stream", "graph"])
@pytest.mark.parametrize("how", ["data", "library"])
@pytest.mark.parametrize("variable", [STATE, CONSTANT], ids=["state", "constant"])
def test_a_run_with_swaps_replays_equal(bench, variable, how, in_graph):
    record_swaps(bench, variable, how, in_graph)
    bench.assert_equal()
    if not in_graph:
        bench.command("extract", bench.recording, "--launch", "3", "-o", bench.folder / "one.rec")


@pytest.mark.parametrize(
    ("variable", "capture"),
    [(STATE, "capture"), (CONSTANT, "capture"), (CONSTANT, "capture-memset")],
)
def test_another_kernel_has_the_recorded_variables(bench, variable, capture):
    with bench.record() as job:
        job.ask(capture, job.load(bench.image(adding_source(variable, "bias")), "library"), ADD)
        job.ask("set", 0, "bias")
        assert job.ask("launch", 0, ADD) == 11
        assert job.ask("graph") == (11 if capture == "capture" else 33)
    bench.assert_equal(*bench.kernel("same.cu", adding_source(variable, "bias")))
    wrong = bench.kernel("wrong.cu", adding_source(variable, "bias", 1))
    assert bench.replay(*wrong, status=1)["different"] == 2
