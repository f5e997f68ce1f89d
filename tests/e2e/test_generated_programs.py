"""Random programs with no races replay equal, and differ when one kernel is changed."""

import sys

import pytest

from support import patch, run
from support.generated import Trial, assert_holds, assert_series_holds, generator

pytestmark = pytest.mark.toolkit

LAGS = ["", "5", "late"]
SEEDS = 6
RARE = [
    (38, "5"),  # a load in one context while another waits at a gate
    (44, "5"),  # a host node that was launched before any memory was shared
    (89, ""),  # a graph's launch that waits for its host node
    (90, "late"),  # a green context's wait for a stream that is gone
    (95, "late"),  # a result that is freed while a gate is open
    (199, "late"),  # a green context's wait beside a gate
    (257, "3"),  # two gates in one stream
    (969, "late"),  # a host node that overwrites another stream's result
]


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    return patch(generator(), tmp_path_factory.mktemp("generator"))


def plain_run(trial, *options, status=0, **env):
    return run(generator(), *trial.arguments(), *options, env=trial.env() | env, status=status)


@pytest.mark.parametrize(
    ("seed", "lag"), [(seed, LAGS[seed % len(LAGS)]) for seed in range(SEEDS * len(LAGS))]
)
def test_a_program_replays_equal_unless_a_kernel_is_wrong(seed, lag, patched, tmp_path):
    assert_holds(Trial(seed, lag), patched, tmp_path)


@pytest.mark.parametrize(("seed", "lag"), RARE)
def test_a_program_with_a_rare_order_holds_too(seed, lag, patched, tmp_path):
    assert_holds(Trial(seed, lag, changes=sys.maxsize), patched, tmp_path)


@pytest.mark.parametrize("lag", LAGS)
def test_programs_hold_one_after_another_in_one_process(lag, patched, tmp_path, capsys):
    assert_series_holds(Trial(100, lag, series=SEEDS, few_contexts=True), patched, tmp_path)
    assert capsys.readouterr().out.count("is tried alone") < SEEDS / 4


def test_a_seed_gives_one_correct_program_however_work_lags():
    for seed in range(SEEDS):
        assert len({plain_run(Trial(seed, lag, ()), "--print").stdout for lag in LAGS}) == 1


def test_a_program_notices_a_wrong_result():
    assert ", not " in plain_run(Trial(1), status=1, TEST_DRIVER_SKEW="1").stderr


def test_late_work_shows_a_missing_wait():
    trials = [Trial(seed, "late", ("ordering",)) for seed in range(SEEDS)]
    failures = [trial for trial in trials if plain_run(trial, status=None).returncode != 0]
    assert len(failures) > SEEDS / 2
