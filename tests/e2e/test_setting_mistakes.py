"""A setting that would do nothing gives one warning, and the job goes on."""

import pytest

from support import cupatch, patch, read_stats, run
from support.snippets import driver_program

BODY = "return cuInit(0) ? 9 : 5;"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return patch(driver_program(BODY), tmp_path_factory.mktemp("app"))


def said(app, folder, **settings):
    return run(app, env=settings, cwd=folder, status=5).stderr.splitlines()


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("cupatch_log", "LOG"),
        ("CUPATCH_Stats", "STATS"),
        ("CUPATCH_STAT", "STATS"),
        ("CUPATCH_TARCE", "TRACE"),
        ("CUPATCH_HOOK", "HOOKS"),
        ("CUPATCH_GPUTIME", "GPU_TIME"),
        ("CUPATCH_MEMROY_LIMT", "MEMORY_LIMIT"),
        ("CUPATCH_MEM_LIMIT", "MEMORY_LIMIT"),
        ("CUPATCH_GPU_MEMORY_LIMIT", "MEMORY_LIMIT"),
        ("CUPATCH_TRACE_LIM", "TRACE_LIMIT"),
        ("CUPATCH_HEAP", "DEVICE_HEAP"),
        ("CUPATCH_LOG_FILE", "LOG"),
        ("CUPATCH_TRACING", "TRACE"),
        ("CUPATCH_DISABLED", "DISABLE"),
        ("CUPTACH_SWAP", "SWAP"),
        ("CUDAPATCH_RECORD", "RECORD"),
        ("CUPATCH_FAIL ", "FAIL"),
        ("\ufeffCUPATCH_LOG", "LOG"),
    ],
)
def test_a_misspelt_name_is_told_the_right_one(app, tmp_path, name, meant):
    (line,) = said(app, tmp_path, **{name: "1"})
    assert line.endswith(f"did you mean CUPATCH_{meant}?")
    assert said(app, tmp_path, **{name: "1"}, CUPATCH_DISABLE="1") == []


def test_names_that_resemble_no_setting_are_left_alone(app, tmp_path):
    ours = "PREFIX SYSROOT FUZZ_SECONDS SANITIZE NVCC VERSION HOME PATH DIR"
    hooks = "MYHOOK_LOG HOOK_OUT COUNTER_OUT TAG FILE MODE LEVEL DEVICE_ID " + "X" * 999
    names = [f"CUPATCH_{word}" for word in f"{ours} {hooks}".split()]
    names += ["CUPATCH", "CUPATCH_", "CUDA_PATH", "CUDA_LOG", "CUPY_CACHE_DIR", "CUPTI_TRACE"]
    assert said(app, tmp_path, **dict.fromkeys(names, "1")) == []


@pytest.mark.parametrize(
    ("name", "value", "needed"),
    [("GPU_TIME", "1", "STATS"), ("TRACE_LIMIT", "1M", "TRACE"), ("FILTER", "cuInit", "LOG")],
)
def test_a_setting_with_nothing_to_act_on_names_what_it_needs(app, tmp_path, name, value, needed):
    alone = {f"CUPATCH_{name}": value}
    (line,) = said(app, tmp_path, **alone)
    assert f"CUPATCH_{name}={value}: it has nothing to act on" in line
    assert f"CUPATCH_{needed}" in line
    assert said(app, tmp_path, **alone, **{f"CUPATCH_{needed}": "out"}) == []

    for stored, settings in ((f"{name}={value}", {}), (f"{needed}=out", alone)):
        assert (
            said(patch(driver_program(BODY), tmp_path, "--set", stored), tmp_path, **settings) == []
        )


def test_a_setting_that_is_off_needs_nothing(app, tmp_path):
    assert said(app, tmp_path, CUPATCH_GPU_TIME=0, CUPATCH_TRACE_LIMIT=0, CUPATCH_FILTER="") == []


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("CUPATCH_FILTER", "cuNothing*", "'cuNothing*' matches no CUDA function"),
        ("CUPATCH_FILTER", "cuInit,!cudaNothing", "'cudaNothing' matches no CUDA function"),
        ("CUPATCH_FILTER", "cuMemAlloc,!cuMem*", "excludes every function"),
        ("CUPATCH_FAIL", "cuMem*,!cuMemNothing:when=2", "'cuMemNothing' matches no CUDA function"),
    ],
)
def test_a_pattern_that_matches_nothing_is_named(app, tmp_path, name, value, warning):
    (line,) = said(app, tmp_path, **{name: value}, CUPATCH_LOG="log")
    assert warning in line


DIRTY = ["%s\r", " %s\t", '"%s"\r', "'%s'", "%s\u00a0"]


@pytest.mark.parametrize("form", DIRTY)
def test_what_surrounds_a_value_is_no_part_of_it(app, tmp_path, form):
    values = {"STATS": "s.json", "LOG": "log", "TRACE": "t", "SOURCES": "dir", "RECORD": ""}
    values |= {"FILTER": "cuInit", "MEMORY_LIMIT": "1G", "GPU_TIME": "1", "HOOKS": ""}
    assert said(app, tmp_path, **{f"CUPATCH_{k}": form % v for k, v in values.items()}) == []
    assert sorted(file.name for file in tmp_path.iterdir()) == ["dir", "log", "s.json", "t"]
    assert list(read_stats(tmp_path / "s.json")["calls"]) == ["cuInit"]


@pytest.mark.parametrize("form", DIRTY)
def test_nor_is_it_stored(tmp_path, form):
    (tmp_path / "kernels").mkdir(mode=0o755)
    outputs = []
    for each in ("%s", form):
        (tmp_path / str(len(outputs))).mkdir()
        options = ("--set", f" stats ={each % 's.json'}", "--set", f"SWAP={each % 'kernels'}")
        cupatch(driver_program(BODY), "-o", f"{len(outputs)}/app", *options, cwd=tmp_path)
        outputs.append((tmp_path / f"{len(outputs)}/app").read_bytes())
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("name", ["PALS_RANKID", "FLUX_TASK_RANK"])
def test_the_rank_of_a_launcher_inside_slurm_names_the_file(app, tmp_path, name):
    said(app, tmp_path, CUPATCH_LOG="%r.log", SLURM_PROCID="3", **{name: "7"})
    assert [file.name for file in tmp_path.iterdir()] == ["7.log"]


@pytest.mark.parametrize("pattern", ["cuinit", "cuMemAloc", "Malloc", "cuInit;cuMemAlloc", "!"])
def test_a_pattern_that_is_plainly_wrong_stops_the_program(app, tmp_path, pattern):
    env = {"CUPATCH_LOG": "log", "CUPATCH_FILTER": pattern}
    (line,) = run(app, env=env, cwd=tmp_path, status=2).stderr.splitlines()
    assert f"'{pattern}'" in line
