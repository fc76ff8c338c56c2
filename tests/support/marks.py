"""CI has twenty minutes. Further variants of what it tests run in `make soak`."""

import pytest


def with_thorough(values, in_ci):
    """Parameters for a test, of which CI runs only those `in_ci`."""
    return [value if value in in_ci else thorough(value) for value in values]


def thorough(*arguments):
    """One case of a test, which CI leaves out."""
    return pytest.param(*arguments, marks=pytest.mark.thorough)
