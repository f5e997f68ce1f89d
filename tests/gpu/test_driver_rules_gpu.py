"""A real driver follows the rules that the test driver imitates."""

import pytest

from support.driver_rules import RULES, assert_follows_rules


@pytest.mark.parametrize("story", RULES)
def test_the_driver_ends_things_as_the_test_driver_does(story):
    assert_follows_rules(story, on_gpu=True)
