"""The test driver orders work as a real one does, so that a tool's wrong order shows on it."""

import pytest

from support import run
from support.objects import objects_program
from support.ordering import ORDERS

pytestmark = pytest.mark.toolkit


def tell(story, **settings):
    env = {f"TEST_DRIVER_{name}": value for name, value in settings.items()}
    return run(objects_program("ordering"), story, env=env).stdout.strip()


@pytest.mark.parametrize("lag", ["", "7", "late"])
@pytest.mark.parametrize("story", ORDERS)
def test_work_follows_only_what_it_must(story, lag):
    assert tell(story, LAG=lag) == ORDERS[story]


def test_freeing_unloading_and_a_large_upload_wait():
    assert tell("waits") == "upload 1 free 1 host 1 unload 1"


def test_lazy_loading_waits_once_for_each_function():
    assert tell("loading", LAZY="1") == "module 1 function 1 again 0"
    assert tell("loading") == "module 0 function 0 again 0"


def test_late_work_runs_only_when_something_waits():
    assert tell("lateness", LAG="late") == "value 0, released 0, value 1"
    assert tell("lateness") == "value 1, released 0, value 1"


def test_limits_and_textures_end_with_their_context():
    assert tell("state") == "heap 1, texture 1; heap 0, texture 1;"


def test_each_adding_kernel_obeys_the_skew():
    assert tell("kernels", SKEW="0.5") == "value 3, stashed 1"
