"""Random programs with no races replay equal, and differ when one kernel is changed."""

import pytest

from support import patch, run
from support.generated import Trial, assert_holds, generator

pytestmark = pytest.mark.toolkit

LAGS = ["", "5", "late"]
SEEDS = 12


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


def test_a_seed_gives_one_correct_program_however_work_lags():
    for seed in range(SEEDS):
        assert len({plain_run(Trial(seed, lag, ()), "--print").stdout for lag in LAGS}) == 1


def test_a_program_notices_a_wrong_result():
    assert ", not " in plain_run(Trial(1), status=1, TEST_DRIVER_SKEW="1").stderr


def test_late_work_shows_a_missing_wait():
    trials = [Trial(seed, "late", ("ordering",)) for seed in range(SEEDS)]
    failures = [trial for trial in trials if plain_run(trial, status=None).returncode != 0]
    assert len(failures) > SEEDS / 2
