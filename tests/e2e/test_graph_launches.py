"""The kernels of a graph count at each launch of it, as the graph then stands."""

from collections import Counter

import pytest

from support import observe, patch, run
from support.driver import kernels_run
from support.graphs import STORIES, counted_launches, sums
from support.objects import adding_program, name_of, objects_program

pytestmark = pytest.mark.toolkit


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return patch(objects_program("graphs"), tmp_path_factory.mktemp("app"))


@pytest.mark.parametrize("story", STORIES)
def test_the_table_of_stories_is_true(story, tmp_path):
    result = run(objects_program("graphs"), story, env={"TEST_DRIVER_FOLDER": tmp_path})
    ran = [name_of(symbol) for (symbol,) in kernels_run(tmp_path)]
    assert result.stdout == sums(story)
    assert ran == [kernel for _, *kernels in STORIES[story] for kernel in kernels]


@pytest.mark.parametrize("story", STORIES)
def test_the_stats_have_the_kernels_that_ran(app, story):
    launches = observe(app, story, log=False).launches
    assert Counter({name_of(key): count for key, count in launches.items()}) == counted_launches(
        story
    )


def test_allocations_on_branches_count_together_as_they_were_added(tmp_path):
    body = """
        use_primary();
        CUgraph graph;
        CUgraphNode made[2], freed;
        CUDA_MEM_ALLOC_NODE_PARAMS block = {.bytesize = MIB};
        block.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        block.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        CUDA_MEM_ALLOC_NODE_PARAMS blocks[] = {block, block};
        CHECK(cuGraphCreate(&graph, 0));
        for (int i = 0; i < 2; i++)
            CHECK(cuGraphAddMemAllocNode(&made[i], graph, NULL, 0, &blocks[i]));
        for (int i = 0; i < 2; i++)
            CHECK(cuGraphAddMemFreeNode(&freed, graph, &made[i], 1, blocks[i].dptr));
        CHECK(cuGraphLaunch(instantiate(graph), NULL));
    """
    seen = observe(patch(adding_program(body), tmp_path), log=False)
    assert seen.stats["memory"]["0"]["peak_bytes"] == 2 << 20
