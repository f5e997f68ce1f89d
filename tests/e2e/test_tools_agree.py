"""The stats, the trace, GPU time and a recording of one run agree on how many kernels ran."""

import pytest

from support import patch, read_stats, run
from support.driver import kernels_run
from support.objects import adding_program, recorded_launches
from support.traces import totals

pytestmark = pytest.mark.toolkit

START = """
    CUcontext context = new_context();
    CUgraph graph = NULL;
    CUfunction kernel = LOAD(add);
    struct sum sum = new_sum(new_stream(0), NULL);
    #define THRICE for (int i = 0; i < 3; i++) add(&sum, kernel, 1);
    #define CAPTURE CHECK(cuStreamBeginCapture(sum.stream, 0)); THRICE
"""

# Each story, and the kernels that run in it.
STORIES = {
    "launch": ("THRICE", 3),
    "capture": ("CAPTURE end_capture(sum.stream);", 0),
    "capture-to-graph": (
        """CHECK(cuGraphCreate(&graph, 0));
        CHECK(cuStreamBeginCaptureToGraph(sum.stream, graph, NULL, NULL, 0, 0));
        THRICE end_capture(sum.stream);""",
        0,
    ),
    "recapture": (
        """CAPTURE graph = end_capture(sum.stream);
        CHECK(cuStreamBeginRecaptureToGraph(sum.stream, 0, graph, NULL, NULL));
        THRICE end_capture(sum.stream);""",
        0,
    ),
    "capture-after-recapture": (
        """CHECK(cuGraphCreate(&graph, 0));
        CHECK(cuStreamBeginRecaptureToGraph(sum.stream, 0, graph, NULL, NULL));
        end_capture(sum.stream);
        CAPTURE end_capture(sum.stream);""",
        0,
    ),
    "destroyed-capture": (
        "CAPTURE CHECK(cuStreamDestroy(sum.stream)); sum.stream = new_stream(0); THRICE",
        3,
    ),
    "detach": ("CHECK(cuCtxAttach(&context, 0)); CHECK(cuCtxDetach(context)); THRICE", 3),
}


def added_up(report, key):
    return sum(row.get(key, 0) for row in report["kernels"].values())


@pytest.mark.parametrize("story", STORIES)
def test_each_tool_counts_the_kernels_that_ran(story, tmp_path):
    body, count = STORIES[story]
    app = patch(adding_program(f"{START} {body} take(&sum);"), tmp_path)
    files = {"CUPATCH_STATS": "s.json", "CUPATCH_TRACE": "t.trace", "CUPATCH_RECORD": "r.rec"}
    run(app, env=files | {"CUPATCH_GPU_TIME": 1, "TEST_DRIVER_FOLDER": tmp_path}, cwd=tmp_path)
    stats = read_stats(tmp_path / "s.json")
    counts = {
        "the driver": len(kernels_run(tmp_path)),
        "the stats": added_up(stats, "launches"),
        "GPU time": added_up(stats, "timed"),
        "the trace": added_up(totals(tmp_path / "t.trace"), "launches"),
        "the recording": recorded_launches(tmp_path / "r.rec").total(),
    }
    assert counts == dict.fromkeys(counts, count)
