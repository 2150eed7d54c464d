"""Received + lost = produced, for features in combinations that nobody chose. The soak test draws more."""

import pytest
from harness.combination import Combination


@pytest.mark.parametrize("seed", range(56))
def test_every_call_is_received_or_reported_lost(sandbox, daemon, seed):
    combination = Combination(sandbox, daemon, seed)
    print(combination)
    assert combination.run() > 0
