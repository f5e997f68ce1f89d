"""A real driver orders work as the test driver does."""

import pytest

from support import run
from support.objects import objects_program
from support.ordering import ORDERS


@pytest.mark.parametrize("story", ORDERS)
def test_work_follows_only_what_it_must(story):
    assert run(objects_program("ordering", on_gpu=True), story).stdout.strip() == ORDERS[story]
