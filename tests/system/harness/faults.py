"""Faults for the recipes to find."""

import sys


def python(code):
    """A command line that starts quickly."""
    return [sys.executable, "-ISc", code]


# Python's own start makes lseek calls that fail too, but with another errno.
FAILING_SEEKS = python("import ctypes\nseek = ctypes.CDLL(None).lseek\nfor _ in range(5000): seek(-1, 0, 0)")
