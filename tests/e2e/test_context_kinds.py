"""Green contexts, and attach and detach, under the tools that keep something in each context."""

import pytest

from support import observe, patch, run
from support.device_malloc import WRAPPER, device_code
from support.driver import kernels_run
from support.objects import SKEW, adding_program, name_of, replacement, symbol_of
from support.swapping import save

pytestmark = pytest.mark.toolkit

# Each story is a start, which leaves a context current and a `sum` in it, and then a step that
# ends nothing, after which the sum's stream works in a context that has all the same things.
STARTS = {
    "attached": """
        CUcontext context = new_context();
        struct sum sum = new_sum(new_stream(0), NULL);
        CHECK(cuCtxAttach(&context, 0));
    """,
    "attached-primary": """
        CUcontext context = use_primary();
        struct sum sum = new_sum(new_stream(0), NULL);
        CHECK(cuCtxAttach(&context, 0));
    """,
    "in-green": """
        CUcontext context = use_primary();
        CUgreenCtx green = new_green_context();
        struct sum sum = new_sum(new_green_stream(green), NULL);
    """,
    "beside-green": """
        CUgreenCtx green = new_green_context();
        CUcontext context = use_primary();
        struct sum sum = new_sum(new_stream(0), NULL);
    """,
    "held-by-green": """
        use_primary();
        CUgreenCtx green = new_green_context();
        struct sum sum = new_sum(new_green_stream(green), NULL);
    """,
}
STEPS = {
    "attached": "CHECK(cuCtxDetach(context));",
    "attached-primary": "CHECK(cuCtxDetach(context));",
    "in-green": """
        CHECK(cuCtxSetCurrent(context));
        CHECK(cuGreenCtxDestroy(green));
        sum.stream = new_stream(0);
    """,
    "beside-green": "CHECK(cuGreenCtxDestroy(green));",
    "held-by-green": "CHECK(cuDevicePrimaryCtxRelease(0));",
}


@pytest.fixture(params=[None, 1], ids=["one-handle", "two-handles"])
def env(request, tmp_path):
    """CUDA does not promise that a green context's two handles are the same."""
    return {"TEST_DRIVER_GREEN_APART": request.param, "TEST_DRIVER_FOLDER": tmp_path}


def around(story, before, after, folder):
    return patch(adding_program(f"{STARTS[story]} {before} {STEPS[story]} {after}"), folder)


def launches_around(story, folder):
    return around(
        story, "CUfunction kernel = LOAD(add); show(&sum, kernel);", "show(&sum, kernel);", folder
    )


@pytest.mark.parametrize("story", STARTS)
def test_a_kernel_stays_swapped(story, env, tmp_path):
    save(tmp_path / "swap/add.ptx", replacement("add"))
    result = run(launches_around(story, tmp_path), env=env | {"CUPATCH_SWAP": tmp_path / "swap"})
    assert result.stdout == f"{1 + SKEW} " * 2
    assert all("swapped in add(" in line for line in result.stderr.splitlines())


def wrapped(env):
    return env | {
        "CUPATCH_DEVICE_MALLOC": device_code(WRAPPER, "-ptx", "-arch=compute_75", "-rdc=true")
    }


def kernels_and_wrapper(folder):
    """The name of each kernel that ran, with a + if the program's kernel called the wrapper."""
    return [
        name_of(symbol) + "+" * (symbol.startswith("_Z") and "=__wrap_malloc" in " ".join(calls))
        for symbol, *calls in kernels_run(folder)
    ]


@pytest.mark.parametrize("story", STARTS)
def test_one_wrapper_serves_before_and_after_and_reports_at_the_end(story, env, tmp_path):
    assert run(launches_around(story, tmp_path), env=wrapped(env)).stderr == ""
    assert kernels_and_wrapper(tmp_path) == ["cupatch_setup", "add+", "add+", "cupatch_report"]


ENDS = {
    "attached": "CHECK(cuCtxDetach(context)); CHECK(cuCtxDetach(context));",
    "held-by-green": "CHECK(cuDevicePrimaryCtxRelease(0)); CHECK(cuGreenCtxDestroy(green));",
}


@pytest.mark.parametrize("story", ENDS)
def test_the_wrapper_reports_before_its_context_ends(story, tmp_path):
    app = patch(adding_program(f"{STARTS[story]} show(&sum, LOAD(add)); {ENDS[story]}"), tmp_path)
    assert run(app, env=wrapped({"TEST_DRIVER_FOLDER": tmp_path})).stderr == ""
    assert kernels_and_wrapper(tmp_path) == ["cupatch_setup", "add+", "cupatch_report"]


@pytest.mark.parametrize(
    ("start", "end"),
    [("use_primary()", "cuDevicePrimaryCtxRelease(0)"), ("new_context()", "cuCtxDestroy(context)")],
)
def test_totals_outlast_a_context_that_ends_after_the_driver_has_shut_down(start, end, tmp_path):
    """cudart releases its context from such a destructor."""
    before = f"""
        static CUcontext context;
        __attribute__((destructor)) static void end(void) {{ printf("%d", {end}); }}
    """
    body = f"context = {start}; struct sum sum = new_sum(NULL, NULL); show(&sum, LOAD(add));"
    app = patch(adding_program(body, before=before), tmp_path)
    seen = observe(app, env={"CUPATCH_DEVICE_MALLOC": "stats", "CUPATCH_GPU_TIME": 1}, log=False)
    assert (seen.stdout, seen.stderr) == ("1 4", "")
    assert seen.stats["device_malloc"]["complete"]
    assert seen.stats["kernels"][symbol_of("add")]["timed"] == 1


def timed_launches(app, env):
    seen = observe(app, env=env | {"CUPATCH_GPU_TIME": 1}, log=False)
    return seen.stats["kernels"][symbol_of("add")].get("timed"), seen.stderr


@pytest.mark.parametrize("story", STARTS)
def test_launches_are_timed_before_and_after(story, env, tmp_path):
    assert timed_launches(launches_around(story, tmp_path), env) == (2, "")


# The launch of "in-green" is on a stream that ends.
RUNNING_ON = [story for story in STARTS if story != "in-green"]


@pytest.mark.parametrize("story", RUNNING_ON)
def test_a_launch_that_is_still_running_keeps_its_time(story, tmp_path):
    before = "test_driver_hold_events(true); add(&sum, LOAD(add), 1);"
    app = around(story, before, "test_driver_hold_events(false); take(&sum);", tmp_path)
    assert timed_launches(app, {}) == (1, "")


ALLOCATE = 'printf("%d ", cuMemAlloc(&(CUdeviceptr){0}, 4 * MIB));'


@pytest.mark.parametrize("story", STARTS)
def test_memory_stays_in_the_account(story, env, tmp_path):
    app = around(story, ALLOCATE, ALLOCATE, tmp_path)
    assert run(app, env=env | {"CUPATCH_MEMORY_LIMIT": "6M"}).stdout == "0 2 "


@pytest.mark.parametrize("story", ENDS)
def test_memory_leaves_the_account_with_its_context(story, tmp_path):
    app = adding_program(f"{STARTS[story]} {ALLOCATE} {ENDS[story]} new_context(); {ALLOCATE * 2}")
    assert run(patch(app, tmp_path), env={"CUPATCH_MEMORY_LIMIT": "6M"}).stdout == "0 0 2 "
