"""Real programs make the same calls for us as for strace, with the same paths, arguments and results."""

import pytest
from harness.strace import PROGRAMS


@pytest.mark.parametrize("compare", PROGRAMS)
def test_calls_equal_those_of_strace(sandbox, daemon, compare):
    compare(sandbox, daemon)
